"""Candidate patient identifiers, and the strength of the evidence for them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

MIN_PATIENT_COUNT = 3  # one each for training, validation and testing

# The names of the sources are hashed into the ``patient_ids`` that models store, so they must not change.
DICOM_SOURCE = "DICOM PatientID"
PATTERN_SOURCE = "--group_pattern"
NAME_SOURCE = "names"
DIRECTORY_SOURCE = "directories"


class EvidenceLevel(Enum):
    """The confidence that a candidate's identifiers are those of patients."""

    EXPLICIT = auto()
    LIKELY = auto()
    AMBIGUOUS = auto()


@dataclass
class PatientIdCandidate:
    """The patient identifier of each case id according to one source. Cases without an identifier are absent."""

    source: str
    identifiers: dict[str, str]
    evidence: EvidenceLevel

    @property
    def has_shared_identifiers(self) -> bool:
        return len(set(self.identifiers.values())) < len(self.identifiers)


def classify_group_evidence(
    identifiers: Mapping[str, str], min_group_count: int, evidence: EvidenceLevel
) -> EvidenceLevel:
    """Return ``evidence``, or ``AMBIGUOUS`` if the cases share too few identifiers or most have the same one."""
    group_sizes = Counter(identifiers.values())
    largest_size = max(group_sizes.values(), default=0)
    has_majority_group = largest_size > max(1, len(identifiers) / 2)
    has_few_groups = largest_size > 1 and len(group_sizes) < min_group_count
    return EvidenceLevel.AMBIGUOUS if has_majority_group or has_few_groups else evidence
