"""Comparing a predicted mask, and the body around it, with the labels that a model was trained on."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np

from monai_ext.io.grid import compute_bounding_box, reorient_array
from monai_ext.task import Task
from monai_ext.transforms.outline import OUTLINE_MEASUREMENT_NAMES

AnatomyMeasurements = dict[str, dict[str, float]]
"""The ``size`` of each region in a mask, and the ``outline`` measurements of the body in the mask's slices."""
AnatomyRanges = Mapping[str, Mapping[str, Sequence[float]]]
"""The minimum and maximum of each of those values over the training cases. They are stored in ``model.pt``."""

MIN_CASE_COUNT = 4
MIN_MARGINS = {"size": 3.0, "outline": 1.25}
"""By category, the factor by which a value may always exceed its training range."""
MAX_DISPLAYED_OUTLIER_COUNT = 10
CUBIC_MM_PER_ML = 1000


class _OutlyingValue(NamedTuple):
    name: str
    value: float
    minimum: float
    maximum: float


def _measure_outline_at_mask(label: np.ndarray, data: Mapping[str, Any]) -> dict[str, float]:
    """Return the median outline in the slices of ``label`` or, if it is empty, that of the largest body slice."""
    ras_label = reorient_array(label[None], nib.io_orientation(data["grid"].affine))[0]
    outlines = data["outline"]  # one row for each group of axial slices
    if box := compute_bounding_box(ras_label):
        slices_per_row = ras_label.shape[2] / len(outlines)
        start = int(box[2].start / slices_per_row)
        stop = math.ceil(box[2].stop / slices_per_row)
    else:
        start = np.nan_to_num(outlines.prod(1)).argmax()
        stop = start + 1
    outlines = outlines[start:stop]
    outlines = outlines[np.isfinite(outlines).all(1)]
    if not len(outlines):
        return {}
    return dict(zip(OUTLINE_MEASUREMENT_NAMES, np.median(outlines, 0).tolist()))


def measure_anatomy(label: np.ndarray, data: Mapping[str, Any], task: Task) -> AnatomyMeasurements:
    """Measure the class indices ``(X, Y, Z)`` of a loaded case. Sizes are in milliliters, or percent of a 2D image."""
    grid = data["grid"]
    if not (task.is_2d or grid.has_known_spacing):
        return {"size": {}, "outline": {}}
    voxels = label.ravel(order="K")
    voxel_counts = np.bincount(voxels[voxels > 0], minlength=len(task.classes) + 1)
    size_per_voxel = 100 / label.size if task.is_2d else float(grid.spacing.prod()) / CUBIC_MM_PER_ML
    sizes = {}
    for name, class_indices in task.regions.items():
        if size := int(voxel_counts[class_indices].sum()) * size_per_voxel:
            sizes[name] = size
    return {"size": sizes, "outline": {} if task.is_2d else _measure_outline_at_mask(label, data)}


def summarize_anatomy(cases: Sequence[AnatomyMeasurements]) -> dict[str, dict[str, list[float]]]:
    """Return the ``AnatomyRanges`` of the measurements that at least ``MIN_CASE_COUNT`` of ``cases`` have."""
    ranges = {}
    for category in MIN_MARGINS:
        values_by_name = defaultdict(list)
        for case in cases:
            for name, value in case[category].items():
                values_by_name[name].append(float(f"{value:.3g}"))
        ranges[category] = {
            name: [min(values), max(values)] for name, values in values_by_name.items() if len(values) >= MIN_CASE_COUNT
        }
    return ranges


def _find_outlying_values(
    anatomy: AnatomyMeasurements, ranges: AnatomyRanges, category: str
) -> Iterator[_OutlyingValue]:
    """Yield the values outside their range by more than a margin, which grows with the range's width."""
    for name, value in anatomy[category].items():
        if name not in ranges[category]:
            continue
        minimum, maximum = ranges[category][name]
        margin = max(MIN_MARGINS[category], math.sqrt(maximum / minimum))
        if not minimum / margin <= value <= maximum * margin:
            yield _OutlyingValue(name, value, minimum, maximum)


def describe_outlier(anatomy: AnatomyMeasurements, ranges: AnatomyRanges, task: Task) -> str | None:
    """Return which values of ``anatomy`` are far outside ``ranges``, or ``None`` if there are none."""
    unit = "% of the image" if task.is_2d else " ml"
    reasons = []
    for name, value, minimum, maximum in _find_outlying_values(anatomy, ranges, "size"):
        reasons.append(f"{name} is {value:.4g}{unit}, but was {minimum:.4g} to {maximum:.4g} in training")
    for name, value, minimum, maximum in _find_outlying_values(anatomy, ranges, "outline"):
        if name == "fill":
            measurement = f"the body's largest component fills {value:.2f} of its bounding box"
        else:
            measurement = f"the body's {name} is {value:.3g} mm"
        reasons.append(f"{measurement}, against {minimum:.3g} to {maximum:.3g} in training")
    return "; ".join(reasons) or None


def format_outliers(reasons_by_id: Mapping[str, str]) -> list[str]:
    """Return a warning for each of the first outliers, and one that counts the others."""
    displayed_ids = sorted(reasons_by_id)[:MAX_DISPLAYED_OUTLIER_COUNT]
    warnings = [f"Check the mask of {case_id}: {reasons_by_id[case_id]}." for case_id in displayed_ids]
    if omitted_count := len(reasons_by_id) - len(displayed_ids):
        warnings.append(f"{omitted_count} more masks are unlike the training labels.")
    return warnings
