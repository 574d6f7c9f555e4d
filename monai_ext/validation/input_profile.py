"""The image properties that a model's training cases share, and how another case differs from them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from monai.transforms import Compose

from monai_ext.runtime.errors import format_truncated_list
from monai_ext.task import Task, canonicalize_name
from monai_ext.transforms import NormalizeChannelsd, ToWorkingGridd
from monai_ext.transforms.pipelines import find_transforms

TransformType = TypeVar("TransformType")
ImageStatistics = Mapping[str, Any]
"""One case's result of ``compute_image_statistics``."""

DICOM_MODALITIES = {"CT": "ct", "PT": "pet", "NM": "pet", "MR": "mri"}
UNINFORMATIVE_DICOM_MODALITIES = (None, "OT", "SC")  # OT and SC only indicate a conversion from another format

MIN_PROFILE_CASE_COUNT = 5
MIN_CONSENSUS_FRACTION = 0.8
# CT cannot share a normalization with other modalities, so a minority of any size is an outlier.
MIN_HOUNSFIELD_CONSENSUS_FRACTION = 0.5
MAX_UPTAKE_RATIO = 30

MIN_SWAP_MODEL_CASE_COUNT = 10
SWAP_LOG_ODDS_THRESHOLD = 4.0
SITE_CONTRAST_DEVIATION = 0.15  # added to the covariance, because other sites vary more than the training cases
# In a brain, the second channel has the longer bright tail: contrast agent, fluid and edema are bright.
_BRAIN_SWAP_WEIGHTS = {("t1", "t1ce"): 10.0, ("t1", "t2"): 10.0, ("t1", "flair"): 6.0}

_MISMATCH_TEMPLATES = {
    ("hounsfield", True): "{channel} is not in Hounsfield units: it was scaled, lacks its intercept, or is not CT",
    ("hounsfield", False): "{channel} looks like CT in Hounsfield units, but {profile_cases} are not",
    ("masked", True): "it has no constant background, but {profile_cases} have one. Skull-strip or mask it",
    ("skull", False): "it has a skull, but {profile_cases} are skull-stripped",
    ("coloured", True): "it is grayscale, but {profile_cases} are in color",
    ("distinct", True): "{duplicate_channels} are the same scan",
    ("placeholder", False): (
        "its header is a placeholder, with no true voxel size or orientation. Specify them, as in "
        "--geometry 0.8,0.8,2.5,LPS"
    ),
}
"""The message for a case that contradicts an expected property, by the property's type and expected value."""
_PROPERTY_TYPES = {property_type for property_type, _ in _MISMATCH_TEMPLATES}


def _find_transform(preprocessing: Compose | None, transform_class: type[TransformType]) -> TransformType | None:
    """Return the first ``transform_class`` instance in ``preprocessing``, including any nested ``Compose``."""
    transforms = find_transforms(preprocessing.flatten(), transform_class) if preprocessing else []
    return transforms[0] if transforms else None


def _get_property_type(property_name: str) -> str:
    """Return the name without the channel index that some properties have, as in ``hounsfield 0``."""
    return property_name.partition(" ")[0]


def _join_channel_names(task: Task, channel_indices: Sequence[int]) -> str:
    return " and ".join(task.channels[index] for index in channel_indices)


def _find_common_dicom_modalities(cases: Sequence[ImageStatistics]) -> list[str]:
    case_counts = Counter(case["dicom"] for case in cases if case["dicom"])
    return sorted(modality for modality, count in case_counts.items() if count >= len(cases) / 2)


def _find_consensus_properties(cases: Sequence[ImageStatistics], allow_outliers: bool) -> dict[str, bool]:
    """Return the properties on which most cases agree. Unless ``allow_outliers``, one dissenting case excludes one."""
    consensus = {}
    for name in sorted(set().union(*cases)):
        property_type = _get_property_type(name)
        if property_type not in _PROPERTY_TYPES:
            continue
        min_fraction = MIN_CONSENSUS_FRACTION
        if allow_outliers and property_type == "hounsfield":
            min_fraction = MIN_HOUNSFIELD_CONSENSUS_FRACTION
        values = [case[name] for case in cases if name in case]  # None means undetermined
        for value in (True, False):
            is_contradicted = (not value) in values
            if values.count(value) >= min_fraction * len(values) and (allow_outliers or not is_contradicted):
                consensus[name] = value
    return consensus


def _make_brain_swap_weights(task: Task) -> dict[str, list[float]]:
    """Return fixed swap weights for the task's standard brain MRI channels."""
    if task.is_2d:
        return {}
    index_by_name = {canonicalize_name(name): index for index, name in enumerate(task.channels)}
    swap_weights = {}
    for (first_name, second_name), tail_weight in _BRAIN_SWAP_WEIGHTS.items():
        if first_name not in index_by_name or second_name not in index_by_name:
            continue
        first_index = index_by_name[first_name]
        second_index = index_by_name[second_name]
        weights = [0.0] * len(index_by_name)
        weights[0] = tail_weight if first_index < second_index else -tail_weight
        swap_weights[f"{min(first_index, second_index)},{max(first_index, second_index)}"] = weights
    return swap_weights


def _fit_swap_weights(contrasts_by_case: Sequence[Mapping[str, Sequence[float]]]) -> dict[str, list[float]]:
    """Return, for each channel pair, the linear discriminant between its contrasts and their negation by a swap."""
    swap_weights = {}
    for pair in contrasts_by_case[0]:
        samples = np.array([contrasts[pair] for contrasts in contrasts_by_case])
        covariance = np.cov(samples.T) + SITE_CONTRAST_DEVIATION**2 * np.eye(samples.shape[1])
        swap_weights[pair] = np.round(-2 * np.linalg.solve(covariance, samples.mean(0)), 3).tolist()
    return swap_weights


def _compute_uptake_levels(cases: Sequence[ImageStatistics], preprocessing: Compose | None) -> dict[str, float]:
    normalization = _find_transform(preprocessing, NormalizeChannelsd)
    if normalization is None:
        return {}
    uptake_levels = {}
    for channel_index, method_config in enumerate(normalization.methods):
        if method_config["method"] == "uptake":
            levels = [case["levels"][channel_index] for case in cases if case["levels"][channel_index]]
            uptake_levels[str(channel_index)] = float(np.median(levels)) if levels else 1.0
    return uptake_levels


@dataclass
class InputProfile:
    """Aggregate statistics of a model's training cases. The field names and their keys are stored in ``model.pt``.

    Args:
        expected_properties: the value of each boolean image property on which the cases agree.
        channel_swap_weights: by pair of channel indices, as ``"0,1"``, the weights that map a case's contrasts to
            the log-odds that the two channels are swapped.
        uptake_levels: by channel index, the typical tissue intensity of each channel whose scale the model keeps.
        dicom_modalities: the cases' DICOM modalities, which are accepted in addition to the task's modality.
        is_swap_check_brain_only: whether ``channel_swap_weights`` apply only to a brain-sized foreground.
        anatomy_ranges: the range of each region's size, and of the body's outline around the labels.
    """

    expected_properties: dict[str, bool] = field(default_factory=dict)
    channel_swap_weights: dict[str, list[float]] = field(default_factory=dict)
    uptake_levels: dict[str, float] = field(default_factory=dict)
    dicom_modalities: list[str] = field(default_factory=list)
    is_swap_check_brain_only: bool = False
    anatomy_ranges: dict[str, dict[str, list[float]]] = field(default_factory=dict)

    @staticmethod
    def from_task(task: Task) -> InputProfile:
        """Return the profile that the task's modality and channels imply, for a model that stores none."""
        if task.is_2d:
            return InputProfile({"coloured": True} if len(task.channels) == 3 else {})
        properties = {f"hounsfield {index}": task.modality == "ct" for index in range(len(task.channels))}
        properties.update(placeholder=False, distinct=True)
        if task.modality == "mri":
            properties.update(masked=True, skull=False)
        return InputProfile(properties, _make_brain_swap_weights(task), is_swap_check_brain_only=True)

    @staticmethod
    def from_cases(
        cases: Sequence[ImageStatistics], task: Task, preprocessing: Compose | None, allow_outliers: bool = False
    ) -> InputProfile:
        """Return the profile of ``cases``. With ``allow_outliers``, a minority may contradict an expected property."""
        properties = _find_consensus_properties(cases, allow_outliers)
        resampling = _find_transform(preprocessing, ToWorkingGridd)
        if not (resampling and resampling.crop):  # the normalization depends on the background only after cropping
            properties.pop("masked", None)
        if task.modality != "mri":
            properties.pop("skull", None)
        contrasts_by_case = [case["contrasts"] for case in cases if "contrasts" in case]
        can_fit_swaps = len(contrasts_by_case) >= MIN_SWAP_MODEL_CASE_COUNT
        swap_weights = _fit_swap_weights(contrasts_by_case) if can_fit_swaps else _make_brain_swap_weights(task)
        return InputProfile(
            expected_properties=properties,
            channel_swap_weights=swap_weights,
            uptake_levels=_compute_uptake_levels(cases, preprocessing),
            dicom_modalities=_find_common_dicom_modalities(cases),
            is_swap_check_brain_only=not can_fit_swaps,
        )

    def _describe_modality_mismatch(self, case: ImageStatistics, task: Task, profile_cases: str) -> str | None:
        dicom_modality = case["dicom"]
        if task.is_2d or dicom_modality in (*UNINFORMATIVE_DICOM_MODALITIES, *self.dicom_modalities):
            return None
        if DICOM_MODALITIES.get(dicom_modality) == task.modality:
            return None
        expected_modalities = format_truncated_list(self.dicom_modalities) or task.modality.upper()
        return f"its DICOM modality is {dicom_modality}, but {profile_cases} are {expected_modalities}"

    def _describe_property_mismatch(self, case: ImageStatistics, task: Task, profile_cases: str) -> str | None:
        for name, expected_value in self.expected_properties.items():
            property_type, _, channel_index = name.partition(" ")
            template = _MISMATCH_TEMPLATES.get((property_type, expected_value))
            is_contradicted = case.get(name) is (not expected_value)
            if template and is_contradicted:
                is_channel_specific = channel_index and len(task.channels) > 1
                return template.format(
                    channel=f"its {task.channels[int(channel_index)]}" if is_channel_specific else "it",
                    profile_cases=profile_cases,
                    duplicate_channels=_join_channel_names(task, case.get("repeated") or ()),
                )
        return None

    def _describe_channel_swap(self, case: ImageStatistics, task: Task) -> str | None:
        if not self.channel_swap_weights or "contrasts" not in case:
            return None
        if self.is_swap_check_brain_only and not case["brain_sized"]:
            return None
        log_odds = {
            pair: np.dot(weights, case["contrasts"][pair]) for pair, weights in self.channel_swap_weights.items()
        }
        likeliest_pair = max(log_odds, key=log_odds.__getitem__)
        if log_odds[likeliest_pair] > SWAP_LOG_ODDS_THRESHOLD:
            channel_indices = [int(index) for index in likeliest_pair.split(",")]
            return f"{_join_channel_names(task, channel_indices)} look swapped"
        return None

    def _describe_uptake_mismatch(self, case: ImageStatistics, task: Task, profile_cases: str) -> str | None:
        for key, expected_level in self.uptake_levels.items():
            channel_index = int(key)
            level = case["levels"][channel_index]
            if level and not 1 / MAX_UPTAKE_RATIO < level / expected_level < MAX_UPTAKE_RATIO:
                return (
                    f"its {task.channels[channel_index]} is about {level:.3g}, "
                    f"but {profile_cases} have {expected_level:.3g}: check the units"
                )
        return None

    def describe_mismatch(
        self, case: ImageStatistics, task: Task, profile_cases: str = "the model's training cases"
    ) -> str | None:
        """Return the first way in which ``case`` contradicts this profile, or ``None``.

        ``profile_cases`` names the profile's cases in the message.
        """
        return (
            self._describe_modality_mismatch(case, task, profile_cases)
            or self._describe_property_mismatch(case, task, profile_cases)
            or self._describe_channel_swap(case, task)
            or self._describe_uptake_mismatch(case, task, profile_cases)
        )


def find_outlier_cases(
    statistics_by_id: Mapping[str, ImageStatistics], task: Task, preprocessing: Compose | None
) -> dict[str, str]:
    """Return, by case id, how each outlier of a dataset differs from the other cases."""
    cases = list(statistics_by_id.values())
    if len(cases) >= MIN_PROFILE_CASE_COUNT:
        profile = InputProfile.from_cases(cases, task, preprocessing, allow_outliers=True)
    else:
        profile = InputProfile(dicom_modalities=_find_common_dicom_modalities(cases))
    profile.expected_properties.pop("placeholder", None)  # allowed in training, because LiTS has such headers
    resampling = _find_transform(preprocessing, ToWorkingGridd)
    if task.modality == "ct" and resampling and resampling.clip:  # a fixed window requires Hounsfield units
        profile.expected_properties["hounsfield 0"] = True
    reasons_by_id = {}
    for case_id, statistics in statistics_by_id.items():
        if reason := profile.describe_mismatch(statistics, task, "the other cases"):
            reasons_by_id[case_id] = reason
    return reasons_by_id
