"""Rejecting, before the first training step, data that cannot give a usable model."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence

import numpy as np

from monai_ext.data.cache_entry import CacheEntry
from monai_ext.data.datasets import SliceDataset, find_outlier_entries
from monai_ext.planning.laterality import find_lateralized_class_name, is_lateralized_pair
from monai_ext.runtime.console import get_logger
from monai_ext.runtime.errors import InputError, format_truncated_list, raise_input_errors
from monai_ext.task import Task
from monai_ext.validation.input_validator import OUT_OF_DISTRIBUTION_HINT

logger = get_logger(__name__)

MIN_ROUND_TRIP_DICE = 0.5
ROUND_TRIP_DICE_WARNING_THRESHOLD = 0.7
MIN_CASES_FOR_LATERALITY = 8
MAX_MIRRORED_SIZE_RATIO = 2
LEFT_RIGHT_AXIS = 0


def describe_label_errors(entries: Sequence[CacheEntry]) -> list[str]:
    """Describe the labels that training would misinterpret, or that resampling to the working grid destroys."""
    errors = []
    for entry in entries:
        case_id = entry.case.id
        round_trip_dice = entry.metadata["round_trip_dice"]
        if entry.metadata["is_sparse"]:
            errors.append(
                f"The label of {case_id} is drawn on some slices only, and the slices between would count as "
                "background. Interpolate it in the annotation tool."
            )
        elif round_trip_dice < MIN_ROUND_TRIP_DICE:
            errors.append(
                f"The working grid loses the label of {case_id}, which has a Dice of {round_trip_dice:.2f} after "
                "resampling. Give a finer --spacing or a larger size, or let auto_seg plan the grid."
            )
    return errors


def _warn_about_coarse_grid(entries: Sequence[CacheEntry]) -> None:
    scores = sorted((entry.metadata["round_trip_dice"], entry.case.id) for entry in entries)
    low_scores = [f"{case_id} ({dice:.2f})" for dice, case_id in scores if dice < ROUND_TRIP_DICE_WARNING_THRESHOLD]
    if low_scores:
        logger.warning(
            "The working grid is coarse for these labels, by their Dice after resampling: "
            f"{format_truncated_list(low_scores)}."
        )


def _find_mirrored_classes(entries: Sequence[CacheEntry], task: Task, axis: int) -> tuple[str, str] | None:
    """Return two classes of similar size that are consistently on opposite sides along the working grid's ``axis``."""
    centers_by_class: dict[int, dict[int, list[float]]] = {index: {} for index in range(1, len(task.classes) + 1)}
    for case_index, entry in enumerate(entries):
        for class_index, center in entry.metadata["centers"].items():
            centers_by_class[int(class_index)][case_index] = center

    median_sizes = {}
    for class_index, centers in centers_by_class.items():
        if len(centers) >= MIN_CASES_FOR_LATERALITY:
            sizes = [entries[case_index].metadata["class_voxel_counts"][class_index] for case_index in centers]
            median_sizes[class_index] = np.median(sizes)

    for smaller, larger in itertools.combinations(sorted(median_sizes, key=median_sizes.__getitem__), 2):
        is_same_region = any(smaller in members and larger in members for members in task.regions.values())
        has_similar_size = median_sizes[larger] <= MAX_MIRRORED_SIZE_RATIO * median_sizes[smaller]
        if is_same_region or not has_similar_size:
            continue
        if is_lateralized_pair(centers_by_class[smaller], centers_by_class[larger], axis):
            return task.classes[smaller - 1], task.classes[larger - 1]
    return None


def describe_mirroring_errors(entries: Sequence[CacheEntry], task: Task, flip_axes: Collection[int]) -> list[str]:
    """Describe the classes that flipping along ``flip_axes`` would exchange."""
    remedy = "Give --train#augmentation#flips [] and --inferer#flips [], or with auto_seg leave flips to the plan."
    if LEFT_RIGHT_AXIS in flip_axes and len(task.classes) > 1:
        class_name = find_lateralized_class_name(task.classes)
        if class_name:
            return [f"The class {class_name} has a side in its name, but training mirrors left and right. {remedy}"]
    for axis in flip_axes:
        class_names = _find_mirrored_classes(entries, task, axis)
        if class_names:
            class_pair = " and ".join(class_names)
            return [f"{class_pair} are consistently on opposite sides, but training mirrors axis {axis}. {remedy}"]
    return []


def _validate_regions_occur(entries: Sequence[CacheEntry], task: Task) -> None:
    present_classes: set[int] = set()
    for entry in entries:
        present_classes.update(
            index for index, voxel_count in enumerate(entry.metadata["class_voxel_counts"]) if voxel_count
        )
    absent_regions = [region for region, members in task.regions.items() if present_classes.isdisjoint(members)]
    if absent_regions:
        raise InputError(
            f"No mask has any {format_truncated_list(absent_regions)}, so the model cannot learn it. "
            "Check the masks and --labels, or give --accept_unfamiliar true to train for the other classes."
        )


def validate_training_data(
    train_dataset: SliceDataset,
    all_entries: Sequence[CacheEntry],
    flip_axes: Collection[int],
    allow_out_of_distribution: bool,
) -> dict[str, str]:
    """Validate the cases of a run, and log any warnings.

    Args:
        train_dataset: the training cases.
        all_entries: the cases of all subsets.
        flip_axes: the axes along which augmentation flips.
        allow_out_of_distribution: skip every check, except that some training mask must have foreground.

    Returns:
        By case id, why each accepted outlier is one.

    Raises:
        InputError: if a region never occurs, if a case is an outlier, or if training could not learn a label.
    """
    task = train_dataset.task
    train_entries = train_dataset.entries
    if not any(entry.has_foreground for entry in train_entries):
        raise InputError("Every training mask is empty, so there is nothing to learn. Check the masks and --labels.")
    if not allow_out_of_distribution:
        _validate_regions_occur(all_entries, task)

    outlier_reasons, warnings = find_outlier_entries(all_entries, task, train_dataset.cache)
    if not allow_out_of_distribution:
        remedy = f"Nothing was trained. {OUT_OF_DISTRIBUTION_HINT}"
        outlier_errors = [f"{case_id}: {reason}." for case_id, reason in outlier_reasons.items()]
        raise_input_errors(outlier_errors, f"Some cases are outliers in this data set. {remedy}")
        label_errors = describe_label_errors(train_entries) + describe_mirroring_errors(train_entries, task, flip_axes)
        raise_input_errors(label_errors, f"Training would not learn these labels. {remedy}")
    for warning in warnings:
        logger.warning(warning)
    _warn_about_coarse_grid(all_entries)
    return outlier_reasons
