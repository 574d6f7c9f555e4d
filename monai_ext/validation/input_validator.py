"""Rejecting out-of-distribution inputs, and flagging outlying predictions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from monai_ext.runtime.errors import InputError, format_truncated_list
from monai_ext.task import Task
from monai_ext.validation.input_profile import InputProfile
from monai_ext.validation.outliers import describe_outlier, format_outliers, measure_anatomy

OUT_OF_DISTRIBUTION_HINT = "--accept_unfamiliar true uses such cases as they are."


def _load_profile(stored_profile: Mapping[str, Any] | None, task: Task) -> InputProfile:
    if not stored_profile:
        return InputProfile.from_task(task)
    try:
        return InputProfile(**stored_profile)
    except TypeError as error:
        raise InputError(f"The model's input profile is damaged ({error}). Restore model.pt, or retrain.") from error


class InputValidator:
    """Compares cases with the training data of a model. In an ensemble, a case must differ for every member.

    Args:
        stored_profiles: the fields of each member's ``InputProfile``, or ``None`` for a member that stores none.
        task: the model's task.
        is_mismatch_allowed: record an out-of-distribution case instead of rejecting it.

    Attributes:
        accepted_mismatches: by case id, why each accepted case is out of distribution.
        outliers: by case id, why each flagged prediction is unlike the training labels.

    Raises:
        InputError: if a stored profile has unknown fields.
    """

    def __init__(
        self, stored_profiles: Sequence[Mapping[str, Any] | None], task: Task, is_mismatch_allowed: bool = False
    ) -> None:
        self.profiles = [_load_profile(stored_profile, task) for stored_profile in stored_profiles]
        self.task = task
        self.is_mismatch_allowed = is_mismatch_allowed
        self.accepted_mismatches: dict[str, str] = {}
        self.outliers: dict[str, str] = {}

    @property
    def warnings(self) -> list[str]:
        """The messages about the accepted cases and the outliers so far."""
        warnings = []
        if case_ids := sorted(self.accepted_mismatches):
            warnings.append(f"Accepted {len(case_ids)} unfamiliar cases: {format_truncated_list(case_ids)}.")
        return warnings + format_outliers(self.outliers)

    def check_prediction(self, data: Mapping[str, Any]) -> str | None:
        """Record and return why the predicted ``data["classes"]`` is unlike the training labels, if it is."""
        if not all(profile.anatomy_ranges for profile in self.profiles):
            return None
        anatomy = measure_anatomy(data["classes"], data, self.task)
        reasons = [describe_outlier(anatomy, profile.anatomy_ranges, self.task) for profile in self.profiles]
        if all(reasons):
            self.outliers[data["id"]] = str(reasons[0])
        return self.outliers.get(data["id"])

    def __call__(self, data: Mapping[str, Any]) -> None:
        """Raise an ``InputError`` if the loaded case is out of distribution, or record it if that is allowed."""
        if "image_statistics" not in data:
            return
        reasons = [profile.describe_mismatch(data["image_statistics"], self.task) for profile in self.profiles]
        if not reasons or not all(reasons):
            return
        if not self.is_mismatch_allowed:
            raise InputError(
                f"The case is outside the model's training distribution: {reasons[0]}. {OUT_OF_DISTRIBUTION_HINT}"
            )
        self.accepted_mismatches[data["id"]] = str(reasons[0])
