"""Grouping cases by patient, from DICOM headers, directories, filenames and the user's options."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from monai_ext.cases.grouping import link_by_shared_key, list_group_members, merge_linked_ids
from monai_ext.cases.identifiers import parse_patient_ids_from_directories, parse_patient_ids_from_names
from monai_ext.cases.names import casefold_name, get_image_extension
from monai_ext.cases.patient_evidence import (
    DICOM_SOURCE,
    MIN_PATIENT_COUNT,
    NAME_SOURCE,
    PATTERN_SOURCE,
    EvidenceLevel,
    PatientIdCandidate,
    classify_group_evidence,
)
from monai_ext.cases.public_datasets import is_lits_name
from monai_ext.io.case import Case
from monai_ext.io.case_reader import get_case_paths
from monai_ext.io.dicom.files import read_patient_id
from monai_ext.io.digests import compute_short_hash
from monai_ext.runtime.errors import InputError, format_truncated_list

_MAX_DISPLAYED_GROUP_COUNT = 6
_MAX_DISPLAYED_MEMBER_COUNT = 3


@dataclass
class PatientGrouping:
    """The patients of a dataset.

    Attributes:
        summary: the number of patients and the sources of their identifiers, or ``"ambiguous"``.
        ambiguity_message: the ambiguous groups and the remedy, if the patients could not be determined.
    """

    summary: str
    ambiguity_message: str | None = None


def get_patient_keys(case: Case) -> list[tuple[str, str]]:
    """Return the ``(type, value)`` of each identifier of ``case``. Cases that share one have the same patient."""
    keys = []
    if case.patient:
        keys.append(("patient", case.patient))
    if case.group:
        keys.append(("group", case.group))
    return keys + [("identifier", identifier) for identifier in case.patient_ids or ()]


def group_by_patient(cases: Sequence[Case], links: Iterable[tuple[str, str]] = ()) -> dict[str, str]:
    """Return the group of each case id, named after its first member. ``links`` are further pairs of ids to merge."""
    keyed_ids = []
    for case in cases:
        keyed_ids += [(case.id, key) for key in get_patient_keys(case)]
    return merge_linked_ids([case.id for case in cases], [*link_by_shared_key(keyed_ids), *links])


def _get_relative_paths(cases: Sequence[Case]) -> dict[str, tuple[str, ...]]:
    """Return the parts of each case's image path below the directory that contains all ``cases``."""
    parts_by_case = {case.id: get_case_paths(case, "image")[0].parts for case in cases}
    common_length = len(os.path.commonprefix([parts[:-1] for parts in parts_by_case.values()]))
    return {case_id: parts[common_length:] for case_id, parts in parts_by_case.items()}


def _match_group_pattern(cases: Sequence[Case], pattern: re.Pattern[str]) -> PatientIdCandidate:
    identifiers = {}
    for case_id, parts in _get_relative_paths(cases).items():
        if match := pattern.search(case_id) or pattern.search("/".join(parts)):
            captured_text = "_".join(filter(None, match.groups()))
            identifiers[case_id] = casefold_name(captured_text or match[0])
    unmatched_ids = [case.id for case in cases if not identifiers.get(case.id)]
    if unmatched_ids:
        raise InputError(
            f"--group_pattern '{pattern.pattern}' matches neither the name nor the path of "
            f"{format_truncated_list(unmatched_ids)}. Its match, or its capture groups, must identify the patient of "
            "every case."
        )
    return PatientIdCandidate(PATTERN_SOURCE, identifiers, EvidenceLevel.EXPLICIT)


def _read_dicom_patient_ids(cases: Sequence[Case]) -> list[PatientIdCandidate]:
    identifiers = {}
    for case in cases:
        path = get_case_paths(case, "image")[0]
        if get_image_extension(path):
            continue
        with suppress(InputError):  # reading the case reports the error
            if patient_id := read_patient_id(path):
                identifiers[case.id] = patient_id
    if len(set(identifiers.values())) <= 1:  # an anonymizer's constant
        return []
    evidence = classify_group_evidence(identifiers, MIN_PATIENT_COUNT, EvidenceLevel.EXPLICIT)
    return [PatientIdCandidate(DICOM_SOURCE, identifiers, evidence)]


def _parse_patient_ids_from_paths(cases: Sequence[Case]) -> list[PatientIdCandidate]:
    if all(case.group or case.patient or is_lits_name(case.id) for case in cases):
        return []
    directory_candidates = parse_patient_ids_from_directories(_get_relative_paths(cases))
    return directory_candidates + parse_patient_ids_from_names([case.id for case in cases])


def _is_informative(candidate: PatientIdCandidate) -> bool:
    """Return whether ``candidate`` is explicit, or is likely and groups some cases."""
    if candidate.evidence is EvidenceLevel.LIKELY:
        return candidate.has_shared_identifiers
    return candidate.evidence is EvidenceLevel.EXPLICIT


def _assign_patient_ids(cases: Sequence[Case], candidates: Sequence[PatientIdCandidate]) -> None:
    """Set ``patient_ids`` to hashes of the identifiers, since a model must not store a DICOM PatientID."""
    stored_candidates = [
        candidate for candidate in candidates if candidate.has_shared_identifiers or candidate.source == DICOM_SOURCE
    ]
    for case in cases:
        case.patient_ids = [
            compute_short_hash([candidate.source, candidate.identifiers[case.id]])
            for candidate in stored_candidates
            if case.id in candidate.identifiers
        ]


def _assign_default_groups(cases: Sequence[Case], candidate: PatientIdCandidate) -> None:
    for case in cases:
        if case.group is None:
            case.group = candidate.identifiers[case.id]


def _list_sources(cases: Sequence[Case], candidates: Sequence[PatientIdCandidate]) -> list[str]:
    """Return the distinct sources of ``candidates`` and of the patient names in ``cases``."""
    sources = [candidate.source for candidate in candidates]
    if any(case.patient for case in cases):
        sources.append(NAME_SOURCE)
    return list(dict.fromkeys(sources))


def _find_candidate(candidates: Sequence[PatientIdCandidate], evidence: EvidenceLevel) -> PatientIdCandidate | None:
    return next((candidate for candidate in candidates if candidate.evidence is evidence), None)


def _make_ambiguous_grouping(candidate: PatientIdCandidate) -> PatientGrouping:
    members = list_group_members(candidate.identifiers)
    largest_first = sorted(members, key=lambda identifier: -len(members[identifier]))
    lines = [f"By {candidate.source}, the cases form {len(members)} groups, which may be patients or other categories:"]
    for identifier in largest_first[:_MAX_DISPLAYED_GROUP_COUNT]:
        member_list = format_truncated_list(members[identifier], _MAX_DISPLAYED_MEMBER_COUNT)
        lines.append(f"  - {identifier} ({len(members[identifier])} cases): {member_list}")
    if len(members) > _MAX_DISPLAYED_GROUP_COUNT:
        lines.append(f"  - and {len(members) - _MAX_DISPLAYED_GROUP_COUNT} more")
    lines.append(
        "A patient must not be in both training and testing. Set --group_pattern to a regular expression that matches "
        "the patient in a case's name or path, as '^[^_]+' matches up to the first underscore, or add a 'group' column "
        "to --datalist. If each case is a different patient, pass --group_pattern '.+'."
    )
    return PatientGrouping("ambiguous", "\n".join(lines))


def _summarize_grouping(patient_count: int, case_count: int, sources: Sequence[str]) -> PatientGrouping:
    if sources:
        origin = f"from {' and '.join(sources)}"
    else:
        origin = "since no DICOM PatientID, directory or leading identifier is shared"
    return PatientGrouping(f"{patient_count} in {case_count} cases, {origin}")


def assign_patients(cases: Sequence[Case], pattern: re.Pattern[str] | None = None) -> PatientGrouping:
    """Set the ``patient_ids`` of ``cases`` from DICOM headers, directories and filenames.

    An ambiguous candidate is never applied. It is reported unless another source identifies the patients.

    Args:
        cases: the cases to update. Those without an image are skipped.
        pattern: matches the patient in a case's id or path, and sets any missing ``group``. With it, or with a
            ``group`` for every case, directories and filenames are not parsed.

    Raises:
        InputError: if ``pattern`` does not match every case.
    """
    cases = [case for case in cases if get_case_paths(case, "image")]
    has_group_column = any(case.group for case in cases)
    candidates = _read_dicom_patient_ids(cases)
    if pattern:
        pattern_candidate = _match_group_pattern(cases, pattern)
        candidates.append(pattern_candidate)
        _assign_default_groups(cases, pattern_candidate)
    else:
        candidates += _parse_patient_ids_from_paths(cases)
    applied_candidates = list(filter(_is_informative, candidates))
    _assign_patient_ids(cases, applied_candidates)
    groups = group_by_patient(cases)

    # Likely candidates that contradict each other merge most cases when they are combined.
    likely_candidate = _find_candidate(applied_candidates, EvidenceLevel.LIKELY)
    combined_evidence = classify_group_evidence(groups, MIN_PATIENT_COUNT, EvidenceLevel.LIKELY)
    if likely_candidate and combined_evidence is EvidenceLevel.AMBIGUOUS:
        _assign_patient_ids(cases, [])
        return _make_ambiguous_grouping(likely_candidate)

    sources = _list_sources(cases, applied_candidates)
    are_patients_identified = bool(sources) or all(case.group for case in cases)
    ambiguous_candidate = _find_candidate(candidates, EvidenceLevel.AMBIGUOUS)
    if ambiguous_candidate and not are_patients_identified:
        return _make_ambiguous_grouping(ambiguous_candidate)
    if has_group_column:
        sources.append("the group column")
    return _summarize_grouping(len(set(groups.values())), len(cases), sources)
