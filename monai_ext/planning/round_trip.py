"""Measuring how much of a label survives resampling to a working grid and back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import nibabel as nib
import numpy as np

from monai_ext.io.grid import compute_bounding_box, reorient_array
from monai_ext.metrics import compute_dice_from_counts
from monai_ext.transforms.geometry import compute_nearest_indices, get_grid_record

MIN_PLANNED_DICE = 0.8
MIN_COMPONENT_VOXELS = 8  # a smaller component is as likely to be an annotation error
MIN_LOST_COMPONENTS = 3
MAX_LOST_FRACTION = 0.1
SPACING_SEARCH_RATIO = 1.15
INITIAL_VOXELS_PER_RADIUS = 3
# Above this radius in voxels the search is skipped: two voxels per radius then lose about 0.15 Dice.
LARGE_RADIUS_VOXELS = 16


class RoundTrip:
    """Nearest-neighbor resampling of a mask to a working grid and back, computed on its bounding box only.

    Args:
        components: the mask cropped to its bounding box, either boolean or with a positive id for each component.
        box_start: the index of the box's first voxel in the image.
        image_shape: the shape of the whole image.
    """

    def __init__(self, components: np.ndarray, box_start: Sequence[int], image_shape: Sequence[int]) -> None:
        self.components = np.pad(components, 1)  # an index outside the box is clipped to this margin
        self.mask = self.components > 0
        self.padded_box_start = np.subtract(box_start, 1)
        self.image_shape = image_shape

    def _compute_source_indices(self, axis: int, working_size: int) -> np.ndarray:
        """Return, for each image index along ``axis``, the index in the padded box that supplies its value."""
        image_size = self.image_shape[axis]
        image_indices = compute_nearest_indices(working_size, image_size)
        working_indices = compute_nearest_indices(image_size, working_size)
        box_indices = image_indices[working_indices] - self.padded_box_start[axis]
        return np.clip(box_indices, 0, self.mask.shape[axis] - 1)

    def compute_dice(self, working_shape: Sequence[int]) -> float:
        """Return the Dice score between the mask and its round trip through a grid of ``working_shape``."""
        restored_mask = self.mask
        original_box = []  # the position of the bounding box in restored_mask, which may extend beyond it
        for axis, working_size in enumerate(working_shape):
            source_indices = self._compute_source_indices(axis, working_size)
            box_start = self.padded_box_start[axis] + 1
            box_size = self.mask.shape[axis] - 2
            covered_indices = np.flatnonzero((source_indices > 0) & (source_indices <= box_size))
            start = covered_indices.min(initial=box_start)
            stop = covered_indices.max(initial=box_start + box_size - 1) + 1
            restored_mask = restored_mask.take(source_indices[start:stop], axis)
            original_box.append(slice(box_start - start, box_start - start + box_size))
        unpadded_mask = self.mask[(slice(1, -1),) * len(working_shape)]
        overlap_count = int(np.count_nonzero(restored_mask[tuple(original_box)] & unpadded_mask))
        restored_count = int(np.count_nonzero(restored_mask))
        original_count = int(np.count_nonzero(self.mask))
        return compute_dice_from_counts(overlap_count, restored_count, original_count)

    def find_preserved_components(self, working_shape: Sequence[int]) -> np.ndarray:
        """Return the ids of the components that keep at least one voxel. They may include 0."""
        indices = [np.unique(self._compute_source_indices(axis, size)) for axis, size in enumerate(working_shape)]
        return np.unique(self.components[np.ix_(*indices)])


def find_max_spacing(round_trip: RoundTrip, spacing: np.ndarray, component_sizes: np.ndarray, radius: float) -> float:
    """Return the largest voxel size at which a mask keeps its components and a Dice of ``MIN_PLANNED_DICE``.

    An axis that is already coarser keeps its ``spacing``. ``radius`` is the mask's, in the units of ``spacing``.
    """
    lesion_ids = 1 + np.flatnonzero(component_sizes >= MIN_COMPONENT_VOXELS)
    has_many_lesions = len(lesion_ids) >= MIN_LOST_COMPONENTS
    is_spatial_axis = np.array(round_trip.image_shape) > 1
    min_voxel_size = float(spacing[is_spatial_axis].min(initial=spacing.max()))
    if not has_many_lesions and radius > LARGE_RADIUS_VOXELS * min_voxel_size:
        return radius / 2

    def is_preserved(voxel_size: float) -> bool:
        scaled_shape = np.rint(round_trip.image_shape * spacing / np.maximum(spacing, voxel_size))
        working_shape = np.maximum(1, scaled_shape).astype(int).tolist()
        if has_many_lesions:
            lost_ids = np.setdiff1d(lesion_ids, round_trip.find_preserved_components(working_shape))
            if len(lost_ids) >= max(MIN_LOST_COMPONENTS, MAX_LOST_FRACTION * len(lesion_ids)):
                return False
        return round_trip.compute_dice(working_shape) >= MIN_PLANNED_DICE

    voxel_size = max(min_voxel_size, radius / INITIAL_VOXELS_PER_RADIUS)
    while voxel_size > min_voxel_size and not is_preserved(voxel_size):
        voxel_size = max(min_voxel_size, voxel_size / SPACING_SEARCH_RATIO)
    while voxel_size < radius and is_preserved(voxel_size * SPACING_SEARCH_RATIO):
        voxel_size *= SPACING_SEARCH_RATIO
    return voxel_size


def compute_round_trip_dice(data: Mapping[str, Any]) -> float:
    """Return the round-trip Dice of a preprocessed case's foreground, times the fraction that cropping kept.

    A foreground of fewer than ``MIN_COMPONENT_VOXELS`` voxels scores 1.
    """
    grid_record = get_grid_record(data["image"])
    stored_orientation = nib.io_orientation(np.array(grid_record["affine"]))
    working_orientation = nib.orientations.axcodes2ornt(grid_record["axis_codes"])
    reorientation = nib.orientations.ornt_transform(stored_orientation, working_orientation)
    label = reorient_array(data["original_label"][None], reorientation)[0]
    voxel_count = int(np.count_nonzero(label))
    if voxel_count < MIN_COMPONENT_VOXELS:
        return 1.0
    cropped_label = label[tuple(slice(*span) for span in grid_record["box"])]
    box = compute_bounding_box(cropped_label)
    if box is None:
        return 0.0
    mask = cropped_label[box] > 0
    round_trip = RoundTrip(mask, [span.start for span in box], cropped_label.shape)
    return round_trip.compute_dice(data["image"].shape[1:]) * int(np.count_nonzero(mask)) / voxel_count
