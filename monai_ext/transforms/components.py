"""Filtering the connected components of a predicted mask by their confidence and size."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from monai_ext import metrics
from monai_ext.inferers.tiling import Box, expand_box, make_full_box
from monai_ext.io.grid import compute_bounding_box
from monai_ext.metrics import compute_region_mask
from monai_ext.task import Task
from monai_ext.transforms.confidence import MASK_THRESHOLD

PROBABILITY_LEVELS = 255
SMALL_RADIUS_VOXELS = 10
MAX_SMALL_COMPONENT_MARGIN = 0.55  # as a fraction of the distance from a large component's threshold to 1
MAX_SHARED_BOX_REGION_COUNT = 4
RemovedComponent = dict[str, Any]
"""A removed component: its ``region``, count of ``voxels``, ``confidence``, and center ``i``, ``j``, ``k``."""


@dataclass
class VoxelConfidences:
    """The probabilities from which the confidence of components is computed.

    Attributes:
        probabilities_by_region: uint8 ``(X, Y, Z)``, valid inside the region's mask. Regions may share one array.
        small_component_size: the result of ``compute_small_component_size`` for the case.
    """

    probabilities_by_region: Mapping[str, np.ndarray]
    small_component_size: float

    def compute_size_weights(self, sizes: np.ndarray) -> np.ndarray:
        """Return about 1 for a single voxel, 0.5 at ``small_component_size``, and about 0 for a large component."""
        return self.small_component_size / (self.small_component_size + sizes)


def compute_small_component_size(working_voxels_per_voxel: float, is_2d: bool) -> float:
    """Return the size, in original voxels, of a disc or ball of ``SMALL_RADIUS_VOXELS`` on the working grid."""
    working_voxel_count = math.pi * SMALL_RADIUS_VOXELS**2 if is_2d else 4 / 3 * math.pi * SMALL_RADIUS_VOXELS**3
    return working_voxel_count / working_voxels_per_voxel


def compute_required_confidence(min_confidence: float, size_weights: np.ndarray) -> np.ndarray:
    """Return the mean probability that components need. The smallest need to be up to twice as far above 0.5."""
    margin = min(min_confidence - MASK_THRESHOLD, MAX_SMALL_COMPONENT_MARGIN * (1 - min_confidence))
    return min_confidence + max(0.0, margin) * size_weights


def _add_voxel_margin(box: Box, shape: Sequence[int]) -> Box:
    return expand_box(box, (1, 1, 1), make_full_box(shape))


class ConnectedComponents:
    """The 26-connected components of a mask.

    Args:
        mask: a boolean ``(X, Y, Z)``, cropped to ``box``.
        box: the position of ``mask`` in its case.
        probabilities: the whole case's uint8 probabilities, from which ``confidences`` are computed.
    """

    def __init__(self, mask: np.ndarray, box: Box, probabilities: np.ndarray | None = None) -> None:
        # Masks are stored with Z outermost, so their transposes are traversed in memory order.
        transposed_ids, self.component_count = ndimage.label(mask.T, np.ones((3, 3, 3)))
        self.box = box
        self.ids = transposed_ids.T
        self._transposed_mask = mask.T
        self._component_index_by_voxel = transposed_ids[mask.T] - 1
        self.sizes = np.bincount(self._component_index_by_voxel, minlength=self.component_count)
        self.confidences = None
        if probabilities is not None:
            self.confidences = self.sum_values(probabilities[box]) / self.sizes / PROBABILITY_LEVELS

    def sum_values(self, values: np.ndarray) -> np.ndarray:
        """Return each component's sum of ``values``, an array with the shape of the mask."""
        return np.bincount(self._component_index_by_voxel, values.T[self._transposed_mask], self.component_count)

    def iterate_masks(self, is_selected: np.ndarray) -> Iterator[tuple[int, Box, np.ndarray]]:
        """Yield each selected component's index, its box in the mask with a margin, and its mask in that box."""
        if not is_selected.any():
            return
        transposed_boxes = ndimage.find_objects(self.ids.T)
        for index in np.flatnonzero(is_selected).tolist():
            component_box = _add_voxel_margin(transposed_boxes[index][::-1], self.ids.shape)
            yield index, component_box, self.ids[component_box] == index + 1

    def describe_component(self, region: str, index: int, component_box: Box, mask: np.ndarray) -> RemovedComponent:
        """Return the record of a component that ``iterate_masks`` yielded."""
        corner = [outer_span.start + inner_span.start for outer_span, inner_span in zip(self.box, component_box)]
        center = np.argwhere(mask).mean(0) + corner
        confidence = None if self.confidences is None else round(float(self.confidences[index]), 3)
        record = {"region": region, "voxels": int(self.sizes[index]), "confidence": confidence}
        return record | dict(zip("ijk", center.round(1).tolist()))


def describe_removed_components(region: str, mask: np.ndarray, box: Box) -> list[RemovedComponent]:
    """Return a record of each component of ``mask``, which is cropped to ``box``."""
    components = ConnectedComponents(mask, box)
    return [
        components.describe_component(region, index, component_box, component_mask)
        for index, component_box, component_mask in components.iterate_masks(components.sizes > 0)
    ]


def find_padded_region_boxes(classes: np.ndarray, task: Task) -> dict[str, Box]:
    """Return a box around each region that ``classes`` may contain, with a margin of one voxel."""
    foreground_box = compute_bounding_box(classes)
    if foreground_box is None:
        return {}
    if len(task.regions) <= MAX_SHARED_BOX_REGION_COUNT:
        return dict.fromkeys(task.regions, _add_voxel_margin(foreground_box, classes.shape))
    tight_boxes = metrics.find_region_boxes(classes, task)
    return {region: _add_voxel_margin(box, classes.shape) for region, box in tight_boxes.items()}


def find_enclosing_class(task: Task, region: str) -> int | None:
    """Return the class that the smallest region around ``region`` adds to it, or ``None`` if none encloses it."""
    region_classes = set(task.regions[region])
    enclosing_regions = [set(classes) for classes in task.regions.values() if set(classes) > region_classes]
    if not enclosing_regions:
        return None
    return min(min(enclosing_regions, key=len) - region_classes)


def _find_surrounding_class(classes: np.ndarray, mask: np.ndarray) -> int:
    """Return the most frequent class among the voxels that touch ``mask``."""
    shell = ndimage.binary_dilation(mask) & ~mask
    return int(np.bincount(classes[shell], minlength=1).argmax())


def _list_inner_classes(region_classes: Sequence[int], other_regions: Sequence[Sequence[int]]) -> list[int]:
    """Return the classes of those ``other_regions`` that are proper subsets of ``region_classes``."""
    inner_classes: list[int] = []
    for other_classes in other_regions:
        if set(other_classes) < set(region_classes):
            inner_classes += other_classes
    return inner_classes


def remove_low_confidence_components(
    classes: np.ndarray, confidences: VoxelConfidences, min_confidences: Sequence[float], task: Task
) -> list[RemovedComponent]:
    """Remove from ``classes``, in place, each component whose mean probability is too low for its size.

    A removed component takes the class around it. One that contains a confident component of an inner region is kept.

    Args:
        classes: class indices ``(X, Y, Z)``.
        confidences: the probabilities on the same grid.
        min_confidences: for each region, the mean probability that a large component needs.
        task: defines the regions.

    Returns:
        A record of each removed component.
    """
    thresholds = dict(zip(task.regions, min_confidences))
    boxes = find_padded_region_boxes(classes, task)
    removals = []
    filtered_regions: list[list[int]] = []
    for region in sorted(boxes, key=lambda region: len(task.regions[region])):
        if thresholds[region] <= MASK_THRESHOLD:
            continue
        region_classes = task.regions[region]
        cropped_classes = classes[boxes[region]]
        region_mask = compute_region_mask(cropped_classes, region_classes)
        components = ConnectedComponents(region_mask, boxes[region], confidences.probabilities_by_region[region])
        size_weights = confidences.compute_size_weights(components.sizes)
        is_removed = components.confidences < compute_required_confidence(thresholds[region], size_weights)
        if inner_classes := _list_inner_classes(region_classes, filtered_regions):
            is_removed &= components.sum_values(compute_region_mask(cropped_classes, inner_classes)) == 0
        enclosing_class = find_enclosing_class(task, region)
        for index, component_box, mask in components.iterate_masks(is_removed):
            removals.append(components.describe_component(region, index, component_box, mask))
            neighborhood = cropped_classes[component_box]
            neighborhood[mask] = enclosing_class or _find_surrounding_class(neighborhood, mask)
        filtered_regions.append(region_classes)
    return removals
