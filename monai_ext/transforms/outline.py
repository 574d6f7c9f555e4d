"""The outline of the body in each axial slice of a volume."""

from __future__ import annotations

import math

import nibabel as nib
import numpy as np
from scipy import ndimage

from monai_ext.io.grid import Scan, reorient_array
from monai_ext.transforms.background import TISSUE_THRESHOLD_FRACTION, subsample_array

OUTLINE_MEASUREMENT_NAMES = ("width", "depth", "fill")
"""The size of the body's bounding box in millimeters, and the fraction of it that the largest component covers."""
AIR_HOUNSFIELD = -500
MAX_SAMPLED_SHAPE = (64, 64, 16)
MIN_BODY_AREA_RATIO = 0.25  # to the largest component: includes both legs, but neither the arms nor the table
_IN_PLANE_STRUCTURE = ndimage.generate_binary_structure(2, 1)[..., None]


def _measure_slice(is_body: np.ndarray, spacing: np.ndarray) -> list[float]:
    component_ids, _ = ndimage.label(is_body)
    areas = np.bincount(component_ids.ravel())[1:]
    if not areas.size:
        return [np.nan] * len(OUTLINE_MEASUREMENT_NAMES)
    is_kept = np.r_[False, areas >= MIN_BODY_AREA_RATIO * areas.max()]
    box = ndimage.find_objects(is_kept[component_ids].view(np.uint8))[0]
    box_size = np.array([span.stop - span.start for span in box])
    return [*(box_size * spacing), areas.max() / box_size.prod()]


def _segment_body(volume: np.ndarray) -> np.ndarray:
    low, high = np.percentile(volume, (1, 99))
    is_ct = low < AIR_HOUNSFIELD < high
    threshold = AIR_HOUNSFIELD if is_ct else low + TISSUE_THRESHOLD_FRACTION * (high - low)
    filled_body = ndimage.binary_fill_holes(volume > threshold, _IN_PLANE_STRUCTURE)
    return ndimage.binary_opening(filled_body, _IN_PLANE_STRUCTURE)


def measure_outline(scan: Scan) -> np.ndarray:
    """Return a row of ``OUTLINE_MEASUREMENT_NAMES`` for evenly spaced slices, from inferior to superior.

    The first channel that is not blank is measured. The row of an empty slice is NaN.
    """
    orientation = nib.io_orientation(scan.grid.affine)
    present_channels = (
        channel for channel in reorient_array(scan.array, orientation) if subsample_array(channel)[0].any()
    )
    channel = next(present_channels, None)
    if channel is None:
        return np.full((1, len(OUTLINE_MEASUREMENT_NAMES)), np.nan)
    strides = [math.ceil(size / max_size) for size, max_size in zip(channel.shape, MAX_SAMPLED_SHAPE)]
    volume = channel[tuple(slice(stride // 2, None, stride) for stride in strides)].astype(np.float32)
    in_plane_spacing = (scan.grid.spacing[np.argsort(orientation[:, 0])] * strides)[:2]
    body_slices = np.moveaxis(_segment_body(volume), 2, 0)
    return np.array([_measure_slice(is_body, in_plane_spacing) for is_body in body_slices])
