"""Detecting the cases on which a model was trained or validated."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from monai_ext.cases.duplicates import find_near_duplicates
from monai_ext.cases.patients import get_patient_keys
from monai_ext.cases.perceptual_hashes import unpack_perceptual_hashes
from monai_ext.cases.public_datasets import is_public_case_id
from monai_ext.io.case import Case, convert_to_case
from monai_ext.store.model_file import ModelRecord

IdentityKey = tuple[str, str]
"""A key type, such as ``"digest"``, ``"group"`` or ``"patient"``, and its value."""

# The outline is detected slightly differently in each copy of an image, which lowers the similarity of the interiors.
MAX_INTERIOR_SIMILARITY_THRESHOLD = 0.9
_RELATION_BY_KEY_TYPE = {"digest": "the same file as", "group": "in the same listed group as"}


class LeakageDetector:
    """Recognizes the cases on which models were trained or validated, even if they were renamed.

    A group's or a patient's name identifies it only within its data set, unless it is from a public archive.

    Args:
        members: the models' records.
        min_similarity: the similarity of two perceptual hashes above which their images are near-duplicates.
        cases: the cases to be evaluated. They belong to a model's data set if they are at the same location, or if
            they share a file with it.
    """

    def __init__(self, members: Sequence[ModelRecord], min_similarity: float, cases: Sequence[Case]) -> None:
        self.has_all_training_cases = all(member.has_all_training_cases for member in members)
        self.min_similarity = min_similarity
        self.training_cases: list[dict[str, Any]] = []
        for member in members:
            self.training_cases += member.training_cases

        self._image_hashes = unpack_perceptual_hashes([record["signature"] for record in self.training_cases])
        interior_hashes = [record.get("interior_signature", "") for record in self.training_cases]
        self._interior_hashes = unpack_perceptual_hashes(interior_hashes)
        self._has_interior_hash = self._interior_hashes.any(1)

        self._training_id_by_key: dict[IdentityKey, str] = {}
        self._other_dataset_keys: set[IdentityKey] = set()
        self._index_training_cases(cases)

    def _index_training_cases(self, cases: Sequence[Case]) -> None:
        patient_ids_by_digest = {case.image_digest: case.patient_ids for case in cases if case.image_digest}
        dataset_ids: set[str | None] = {case.dataset_id for case in cases if case.dataset_id is not None}
        for record in self.training_cases:
            if record["digest"] in patient_ids_by_digest:
                dataset_ids.add(record.get("source"))

        for record in self.training_cases:
            training_case = convert_to_case(record)
            self._training_id_by_key["digest", record["digest"]] = training_case.id
            patient_keys = get_patient_keys(training_case)
            if not training_case.group:  # files that were added after training may give the patient further ids
                patient_keys += get_patient_keys(Case(patient_ids=patient_ids_by_digest.get(record["digest"])))
            for key in patient_keys:
                is_public_patient_id = key[0] == "patient" and is_public_case_id(training_case.id)
                if training_case.dataset_id in dataset_ids or is_public_patient_id:
                    self._training_id_by_key[key] = training_case.id
                else:
                    self._other_dataset_keys.add(key)

    def has_id_collision(self, case: Case) -> bool:
        """Return whether ``case`` has the patient's or group's name of a training case from another data set."""
        return not self._other_dataset_keys.isdisjoint(get_patient_keys(case))

    def match_by_identity(self, case: Case) -> str | None:
        """Return why ``case`` is not held out, given its ``image_digest``, patient and group, or ``None``."""
        for key in [("digest", case.image_digest or ""), *get_patient_keys(case)]:
            if key in self._training_id_by_key:
                relation = _RELATION_BY_KEY_TYPE.get(key[0], "the same patient as")
                return f"{relation} {self._training_id_by_key[key]}"
        return None

    def match_by_perceptual_hash(self, data: Mapping[str, Any]) -> str | None:
        """Return why a loaded case is not held out, given its image, or ``None``. A similar outline is not enough."""
        image_hash = unpack_perceptual_hashes([data["signature"]])
        is_match = find_near_duplicates(image_hash, self._image_hashes, self.min_similarity)[0]
        if data["interior_signature"]:
            interior_hash = unpack_perceptual_hashes([data["interior_signature"]])
            min_similarity = min(self.min_similarity, MAX_INTERIOR_SIMILARITY_THRESHOLD)
            is_interior_match = find_near_duplicates(interior_hash, self._interior_hashes, min_similarity)[0]
            is_match &= is_interior_match | ~self._has_interior_hash
        if not is_match.any():
            return None
        return f"a near copy of {self.training_cases[is_match.argmax()]['id']}"
