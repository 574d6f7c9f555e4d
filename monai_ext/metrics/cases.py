"""All the metrics of one predicted mask."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from monai_ext.io.grid import Grid, compute_bounding_box
from monai_ext.metrics.lesions import LesionComponents
from monai_ext.metrics.masks import (
    FALLBACK_BOUNDING_BOX,
    BoundingBox,
    compute_dice_from_counts,
    count_overlap_voxels,
    iter_region_mask_pairs,
)
from monai_ext.metrics.surfaces import SurfaceDistances
from monai_ext.options import AUTO, SCORING_OPTION_NAMES, ScoringOptions, parse_option
from monai_ext.task import Task

METRIC_NAMES = (
    "dice",
    "precision",
    "recall",
    "jaccard",
    "hd95",
    "nsd",
    "lesionwise_dice",
    "lesionwise_hd95",
    "lesion_f1",
    "volume_error",
)
SPACING_DEPENDENT_KEYS = ("hd95", "nsd", "lesionwise_hd95", "true_size", "predicted_size")
BRATS_METRIC_OPTIONS: dict[str, Any] = {"tolerance": 2.0, "min_lesion_size": 50.0}
AUTO_TOLERANCE = 2.0
MAX_AUTO_TOLERANCE_VOXELS = 3
AUTO_MIN_LESION_VOXELS = 1.0
CUBIC_MM_PER_ML = 1000


@dataclass(frozen=True)
class MetricOptions:
    """The parameters of the metrics. For the BraTS classes, ``"auto"`` is that challenge's 2 mm and 50 cubic mm.

    Args:
        tolerance: the tolerance of surface Dice, in mm, or in pixels for 2D images. ``"auto"`` is 2, clamped to
            between one and three times a case's smallest spacing.
        min_lesion_size: lesion metrics exclude lesions of at most this many cubic mm, or pixels for 2D images.
            ``"auto"`` excludes only single voxels.
        lesion_margin: the dilation, in voxels, with which lesion-wise metrics merge and match lesions.
    """

    tolerance: float | str = ScoringOptions.tolerance
    min_lesion_size: float | str = ScoringOptions.min_lesion_size
    lesion_margin: int = ScoringOptions.lesion_margin

    @staticmethod
    def from_flags(flags: Mapping[str, Any]) -> MetricOptions:
        """Parse the scoring options among a command's ``flags``, and ignore the others."""
        values = {name: parse_option(name, flags[name]) for name in SCORING_OPTION_NAMES if name in flags}
        return MetricOptions(**values)

    def apply_conventions(self, task: Task) -> MetricOptions:
        """Return these options with the BraTS values in place of ``"auto"``, if ``task`` has the BraTS classes."""
        if not task.is_glioma:
            return self
        values = {name: value for name, value in BRATS_METRIC_OPTIONS.items() if getattr(self, name) == AUTO}
        return replace(self, **values)

    def get_tolerance(self, spacing: Sequence[float]) -> float:
        """Return the tolerance of surface Dice, in the units of ``spacing``."""
        if isinstance(self.tolerance, str):
            min_spacing = min(spacing)
            return float(np.clip(AUTO_TOLERANCE, min_spacing, MAX_AUTO_TOLERANCE_VOXELS * min_spacing))
        return self.tolerance

    def get_min_lesion_voxels(self, spacing: Sequence[float]) -> float:
        """Return ``min_lesion_size`` as a voxel count."""
        if isinstance(self.min_lesion_size, str):
            return AUTO_MIN_LESION_VOXELS
        return self.min_lesion_size / math.prod(spacing)


DEFAULT_METRIC_OPTIONS = MetricOptions()


def _crop_and_transpose(mask: np.ndarray, box: BoundingBox, is_2d: bool) -> np.ndarray:
    """Return the ``box`` of ``mask`` as a contiguous array ``(Z, Y, X)``, or ``(Y, X)`` if ``is_2d``."""
    transposed = mask[box].T
    return np.ascontiguousarray(transposed[0] if is_2d else transposed)


def score_region(
    predicted: np.ndarray,
    true: np.ndarray,
    spacing: Iterable[float],
    is_2d: bool,
    miss_distance: float,
    options: MetricOptions = DEFAULT_METRIC_OPTIONS,
) -> dict[str, Any]:
    """Compute all the metrics of one region.

    Args:
        predicted: the predicted boolean mask ``(X, Y, Z)``.
        true: the true boolean mask ``(X, Y, Z)``.
        spacing: the voxel size along each axis, in mm.
        is_2d: whether the masks are 2D images, with a Z size of 1.
        miss_distance: the HD95 if exactly one mask is empty.
        options: the parameters of the metrics.

    Returns:
        A value for each of ``METRIC_NAMES``, the lesion counts, the voxel counts and the sizes. ``each_lesion`` lists
        ``[size, is_detected]`` for each true lesion. Sizes are in ml, or in pixels if ``is_2d``.
    """
    box = compute_bounding_box(predicted | true) or FALLBACK_BOUNDING_BOX
    predicted = _crop_and_transpose(predicted, box, is_2d)
    true = _crop_and_transpose(true, box, is_2d)
    transposed_spacing = list(spacing)[: true.ndim][::-1]
    size_per_voxel = 1.0 if is_2d else float(np.prod(transposed_spacing)) / CUBIC_MM_PER_ML

    overlap_count, predicted_count, true_count = count_overlap_voxels(predicted, true)
    union_count = predicted_count + true_count - overlap_count
    empty_mask_score = 0.0 if union_count else 1.0
    if predicted_count and true_count:
        surfaces = SurfaceDistances(predicted, true, transposed_spacing)
        hd95 = surfaces.compute_hausdorff95()
        surface_dice = surfaces.compute_surface_dice(options.get_tolerance(transposed_spacing))
    else:
        surfaces = None
        hd95 = float(miss_distance) if union_count else 0.0
        surface_dice = empty_mask_score

    lesions = LesionComponents(predicted, true, options.get_min_lesion_voxels(transposed_spacing))
    lesion_detections = []
    for voxel_count, lesion_overlap_count in zip(lesions.true_voxel_counts, lesions.true_overlap_counts):
        lesion_detections.append([float(voxel_count * size_per_voxel), bool(lesion_overlap_count)])

    return {
        "dice": compute_dice_from_counts(overlap_count, predicted_count, true_count),
        "precision": overlap_count / predicted_count if predicted_count else empty_mask_score,
        "recall": overlap_count / true_count if true_count else empty_mask_score,
        "jaccard": overlap_count / union_count if union_count else empty_mask_score,
        "hd95": hd95,
        "nsd": surface_dice,
        **lesions.compute_lesionwise_metrics(options.lesion_margin, surfaces, miss_distance),
        **lesions.compute_detection_metrics(),
        "volume_error": abs(predicted_count - true_count) / max(predicted_count, true_count, 1),
        "true_size": true_count * size_per_voxel,
        "predicted_size": predicted_count * size_per_voxel,
        "true_voxels": true_count,
        "predicted_voxels": predicted_count,
        "shared_voxels": overlap_count,
        "each_lesion": lesion_detections,
    }


def score_case(
    case_id: str,
    predicted: np.ndarray,
    true: np.ndarray,
    grid: Grid,
    task: Task,
    options: MetricOptions = DEFAULT_METRIC_OPTIONS,
) -> list[dict]:
    """Compute all the metrics of one case.

    Args:
        case_id: the value of each row's ``case``.
        predicted: the predicted class indices ``(X, Y, Z)``.
        true: the true class indices ``(X, Y, Z)``.
        grid: the geometry of both arrays.
        task: defines the regions.
        options: the parameters of the metrics.

    Returns:
        One row per region: ``case``, ``region``, ``has_lesion`` and the result of ``score_region``. For a volume of
        unknown spacing, distances and sizes are ``None``.
    """
    extent = (grid.spacing * grid.shape)[: 2 if task.is_2d else 3]
    diagonal_length = float(math.ceil(np.linalg.norm(extent)))
    options = options.apply_conventions(task)
    spacing = grid.spacing
    has_units = task.is_2d or grid.has_known_spacing
    has_lesion = bool(true.any())

    rows = []
    for region, (predicted_mask, true_mask) in zip(task.regions, iter_region_mask_pairs(predicted, true, task)):
        row: dict[str, Any] = {"case": case_id, "region": region, "has_lesion": has_lesion}
        row |= score_region(predicted_mask, true_mask, spacing, task.is_2d, diagonal_length, options)
        if not has_units:
            row |= dict.fromkeys(SPACING_DEPENDENT_KEYS)
            row["each_lesion"] = []
        rows.append(row)
    return rows
