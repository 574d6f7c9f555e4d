"""Plausibility checks of the default interpretation of mask values: 0 is background, and each other value a class."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from monai_ext.cases.schemes import STORED_VALUES_SCHEME_NAME
from monai_ext.io.masks.colors import BLACK
from monai_ext.runtime.errors import format_truncated_list
from monai_ext.validation.label_ambiguity import LabelAmbiguity
from monai_ext.validation.value_statistics import ZERO_KEY, MaskStatistics, ValueStatistics

BACKGROUND_KEYS = frozenset({ZERO_KEY, BLACK})
SINGLE_CLASS_LABELS = "*=foreground"

IGNORE_VALUES = (255, 65535)
MIN_IGNORE_VALUE_RATIO = 4  # a positive ignore value is at least this many times the largest class value

MAX_SPURIOUS_VOXEL_COUNT = 4
MAX_OUT_OF_SEQUENCE_VOXEL_COUNT = 40
MIN_CASES_FOR_RECURRENCE = 6

MIN_INSTANCE_EVIDENCE_COUNT = 3  # of values, of masks, and of distinct instance counts
INSTANCE_VALUE_COUNT_THRESHOLD = 5
MIN_CONSECUTIVE_FRACTION = 0.8
# A value is no class if it explains less than these fractions of the variance in size or position.
LOW_EXPLAINED_VARIANCE = 0.3
MEDIUM_EXPLAINED_VARIANCE = 0.5
HIGH_EXPLAINED_VARIANCE = 0.8
MIN_TOTAL_VARIANCE = 1e-12

MIN_FIELD_OF_VIEW_MASK_COUNT = 3
MIN_FIELD_OF_VIEW_FRACTION = 0.5
MAX_FIELD_OF_VIEW_RANGE = 0.05


def _is_color(key: str) -> bool:
    return key.startswith("#")


def _sort_keys(keys: Iterable[str]) -> list[str]:
    """Sort by magnitude, with negative values after the others and colors last. A leading ``-`` parses as a flag."""
    return sorted(keys, key=lambda key: (2, key) if _is_color(key) else (key.startswith("-"), abs(int(key))))


def _format_labels(keys: Iterable[str], background_keys: Sequence[str]) -> str:
    """Return the ``--labels`` value that makes each of ``keys`` a class, except ``background_keys``."""
    entries = []
    for key in _sort_keys(keys):
        name = "background" if key in background_keys else f"class_{key.lstrip('#')}"
        entries.append(f"{key}={name}")
    return ",".join(entries)


def _compute_explained_variance(sample_groups: Iterable[Sequence[float] | Sequence[Sequence[float]]]) -> float:
    """Return the fraction of the samples' variance that their group explains, corrected for the number of groups."""
    groups = [np.array(group, float).reshape(len(group), -1) for group in sample_groups if len(group) > 1]
    if len(groups) < 2:
        return 1.0
    total_variance = np.concatenate(groups).var(0, ddof=1).sum()
    within_variance = np.mean([group.var(0, ddof=1).sum() for group in groups])
    return float(1 - within_variance / total_variance) if total_variance > MIN_TOTAL_VARIANCE else 0.0


class _MaskSet:
    """The value statistics of a dataset's masks. Each ``find_`` method returns an ambiguity or ``None``."""

    def __init__(self, masks: Sequence[MaskStatistics]) -> None:
        self.mask_count = len(masks)
        self.class_keys_by_mask = [mask.keys() - BACKGROUND_KEYS for mask in masks]
        self.occurrences_by_key: dict[str, list[ValueStatistics]] = defaultdict(list)
        for mask in masks:
            for key, statistics in mask.items():
                self.occurrences_by_key[key].append(statistics)
        self.class_keys = _sort_keys(key for key in self.occurrences_by_key if key not in BACKGROUND_KEYS)

    def _compute_border_fraction(self, key: str) -> float:
        return sum(occurrence.border_fraction for occurrence in self.occurrences_by_key[key]) / self.mask_count

    def find_nonzero_background(self) -> LabelAmbiguity | None:
        border_key = max(self.occurrences_by_key, key=self._compute_border_fraction)
        if border_key in BACKGROUND_KEYS:
            return None
        has_zero = not BACKGROUND_KEYS.isdisjoint(self.occurrences_by_key)
        default_condition = "0 is the background" if has_zero else "every value is a class"
        return LabelAmbiguity(
            f"The most frequent value at the masks' borders is {border_key} "
            f"({self._compute_border_fraction(border_key):.0%} of the border voxels), not 0.",
            {
                f"{border_key} is the background": _format_labels(self.occurrences_by_key, [border_key]),
                default_condition: STORED_VALUES_SCHEME_NAME,
            },
        )

    def find_ignore_value(self) -> LabelAmbiguity | None:
        values = [int(key) for key in self.class_keys if not _is_color(key)]
        ignore_values = [value for value in values if value < 0 or value in IGNORE_VALUES]
        class_values = [value for value in values if value not in ignore_values]
        if not ignore_values or not class_values:
            return None
        has_negative_value = min(ignore_values) < 0
        if not has_negative_value and min(ignore_values) < MIN_IGNORE_VALUE_RATIO * max(class_values):
            return None
        ignore_keys = [str(value) for value in ignore_values]
        return LabelAmbiguity(
            f"The masks have the values {format_truncated_list(class_values)}, and also "
            f"{format_truncated_list(ignore_keys)}, which commonly marks voxels to ignore.",
            {
                "those voxels can count as background": _format_labels(self.class_keys, ignore_keys),
                "they are a class": _format_labels(self.class_keys, []),
                "all the values are one class": SINGLE_CLASS_LABELS,
            },
        )

    def _are_values_enumerated(self, key_sets: Sequence[set[str]]) -> bool:
        """Return whether the masks have consecutive values from the first one, up to varying counts."""
        ranks = {key: rank for rank, key in enumerate(self.class_keys, 1)}
        last_ranks = [max(map(ranks.__getitem__, keys)) for keys in key_sets]
        are_consecutive = [len(keys) >= MIN_CONSECUTIVE_FRACTION * rank for keys, rank in zip(key_sets, last_ranks)]
        has_varying_counts = len(set(last_ranks)) >= MIN_INSTANCE_EVIDENCE_COUNT
        return has_varying_counts and float(np.mean(are_consecutive)) >= MIN_CONSECUTIVE_FRACTION

    def _compute_size_and_position_consistency(self) -> tuple[float, float]:
        """Return the fractions of the variance in log size and in position that the value explains."""
        size_groups = []
        center_groups = []
        for key in self.class_keys:
            occurrences = self.occurrences_by_key[key]
            size_groups.append([np.log(occurrence.voxel_count) for occurrence in occurrences])
            center_groups.append([occurrence.center for occurrence in occurrences if occurrence.center])
        return _compute_explained_variance(size_groups), _compute_explained_variance(center_groups)

    def _are_instance_ids(self) -> bool:
        key_sets = [keys for keys in self.class_keys_by_mask if keys]
        if min(len(self.class_keys), len(key_sets)) < MIN_INSTANCE_EVIDENCE_COUNT:
            return False
        has_many_values = len(self.class_keys) >= INSTANCE_VALUE_COUNT_THRESHOLD
        unique_key_count = sum(len(self.occurrences_by_key[key]) == 1 for key in self.class_keys)
        if has_many_values and unique_key_count > len(self.class_keys) / 2:
            return True
        size_consistency, position_consistency = self._compute_size_and_position_consistency()
        is_position_random = position_consistency < LOW_EXPLAINED_VARIANCE
        if not self._are_values_enumerated(key_sets):
            return has_many_values and is_position_random and size_consistency < LOW_EXPLAINED_VARIANCE
        if has_many_values:
            return is_position_random or size_consistency < HIGH_EXPLAINED_VARIANCE
        return size_consistency < MEDIUM_EXPLAINED_VARIANCE

    def find_instance_ids(self) -> LabelAmbiguity | None:
        if not self._are_instance_ids():
            return None
        value_counts = [len(keys) for keys in self.class_keys_by_mask]
        return LabelAmbiguity(
            f"The masks have {min(value_counts)} to {max(value_counts)} values each, which do not recur across cases "
            "with similar sizes. They appear to be instance identifiers.",
            {
                "they are instances of one class": SINGLE_CLASS_LABELS,
                "each value is a class": STORED_VALUES_SCHEME_NAME,
            },
        )

    def _is_spurious(self, key: str) -> bool:
        occurrences = self.occurrences_by_key[key]
        if len(occurrences) == 1 and self.mask_count >= MIN_CASES_FOR_RECURRENCE:
            return True
        is_out_of_sequence = key.isdecimal() and int(key) > len(self.class_keys) + 1
        max_voxel_count = MAX_OUT_OF_SEQUENCE_VOXEL_COUNT if is_out_of_sequence else MAX_SPURIOUS_VOXEL_COUNT
        is_tiny = all(occurrence.voxel_count <= max_voxel_count for occurrence in occurrences)
        return is_tiny and len(occurrences) <= self.mask_count / 2

    def _describe_occurrences(self, key: str) -> str:
        occurrences = self.occurrences_by_key[key]
        voxel_count = sum(occurrence.voxel_count for occurrence in occurrences)
        return f"{key} ({voxel_count} voxels in {len(occurrences)})"

    def find_spurious_values(self) -> LabelAmbiguity | None:
        spurious_keys = [key for key in self.class_keys if self._is_spurious(key)]
        if not 0 < len(spurious_keys) < len(self.class_keys):
            return None
        descriptions = [self._describe_occurrences(key) for key in spurious_keys]
        return LabelAmbiguity(
            f"Some values occur in few of the {self.mask_count} masks: {format_truncated_list(descriptions)}.",
            {
                "they are annotation errors": _format_labels(self.class_keys, spurious_keys),
                "they are classes": STORED_VALUES_SCHEME_NAME,
            },
        )

    def detect_field_of_view_masks(self) -> LabelAmbiguity | None:
        if len(self.class_keys) != 1:
            return None
        occurrences = self.occurrences_by_key[self.class_keys[0]]
        if len(occurrences) < max(MIN_FIELD_OF_VIEW_MASK_COUNT, self.mask_count):
            return None
        fractions = [round(occurrence.volume_fraction, 3) for occurrence in occurrences]
        min_fraction = min(fractions)
        if min_fraction <= MIN_FIELD_OF_VIEW_FRACTION or max(fractions) - min_fraction >= MAX_FIELD_OF_VIEW_RANGE:
            return None
        return LabelAmbiguity(
            f"Every mask covers about {min_fraction:.0%} of its image, as a field-of-view mask does. If the labels "
            "are in other files, list them in a --datalist.",
            {"these masks are the labels": STORED_VALUES_SCHEME_NAME},
        )


def check_label_values(masks: Sequence[MaskStatistics]) -> None:
    """Raise an ``InputError`` with the ``--labels`` of each interpretation, if the default one is implausible."""
    mask_set = _MaskSet(masks)
    ambiguity = (
        mask_set.find_nonzero_background()
        or mask_set.find_instance_ids()
        or mask_set.find_ignore_value()
        or mask_set.find_spurious_values()
        or mask_set.detect_field_of_view_masks()
    )
    if ambiguity:
        raise ambiguity.make_error()
