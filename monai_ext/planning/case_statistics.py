"""The measurements of one case, before any preprocessing. Axes are in RAS order."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import nibabel as nib
import numpy as np
from scipy import ndimage

from monai_ext.cases.perceptual_hashes import compute_perceptual_hash
from monai_ext.io.case import Case
from monai_ext.io.case_reader import read_case
from monai_ext.io.grid import reorient_array
from monai_ext.metrics import compute_region_mask, find_region_boxes
from monai_ext.planning.round_trip import MIN_COMPONENT_VOXELS, RoundTrip, find_max_spacing
from monai_ext.task import Task
from monai_ext.transforms.background import (
    compute_foreground_box,
    estimate_background_levels,
    sample_intensities,
    select_tissue_intensities,
)

RANGE_PERCENTILES = (0.5, 99.5)
CORNER_CELL_FRACTION = 0.25  # of each axis
ASYMMETRY_SAMPLE_SIZE = 64  # pixels per axis
MAX_OBJECT_SIZE_RATIO = 10  # a component counts as an object if the largest one is at most this many times its size

# A region is compact, and otherwise tubular, if the ball of equal volume has less than this many times its thickness.
MAX_COMPACT_RADIUS_RATIO = 4
COMPACT_VOXELS_PER_THICKNESS = 2
TUBULAR_VOXELS_PER_THICKNESS = 6  # about five voxels across


@dataclass
class ChannelMeasurements:
    """One channel of one case. Each range holds the ``RANGE_PERCENTILES``."""

    intensity_range: list[float]
    labeled_intensity_range: list[float] | None
    background_fraction: float
    tissue_intensity: float
    has_integer_values: bool


@dataclass
class RegionMeasurements:
    """One region of one case. Lengths are in millimeters or pixels.

    Attributes:
        volume_fraction: its fraction of the case's voxels.
        thickness: its volume over the area of its voxel faces, scaled to approximate the radius of a ball.
        max_voxel_size: the largest voxel size that preserves its shape, estimated from its thickness.
        max_round_trip_spacing: the largest voxel size at which resampling preserves it, or ``None`` if it is tiny.
        object_count: the number of its connected components, excluding small ones.
        center: its centroid, from -0.5 to 0.5 of the image along each axis.
    """

    volume_fraction: float
    thickness: float
    max_voxel_size: float
    max_round_trip_spacing: float | None
    object_count: int
    center: list[float]


@dataclass
class CaseStatistics:
    """The measurements of one case. They are cached as JSON, so a change of fields needs a new cache key.

    Attributes:
        shape: voxels per axis.
        foreground_shape: the shape of the bounding box of what differs from the background.
        spacing: the voxel size per axis.
        dicom_modality: the DICOM Modality attribute, if any.
        channels: each channel's measurements, or ``None`` for a blank channel of a volume.
        asymmetry: for the first two axes, the intensity difference between the halves, in standard deviations.
        regions: the measurements of each region that the case contains.
        labeled_fraction: the fraction of voxels that are labeled.
        corner_labeled_fraction: that fraction in the four corner cells of a 2D image, and 0 for a volume.
        perceptual_hash: the hash by which near-duplicates are grouped.
    """

    shape: list[int]
    foreground_shape: list[int]
    spacing: list[float]
    dicom_modality: str | None
    channels: list[ChannelMeasurements | None]
    asymmetry: list[float]
    regions: dict[str, RegionMeasurements]
    labeled_fraction: float
    corner_labeled_fraction: float
    perceptual_hash: str

    @staticmethod
    def from_dict(serialized: Mapping[str, Any]) -> CaseStatistics:
        """Invert ``dataclasses.asdict``."""
        fields = dict(serialized)
        fields["channels"] = [ChannelMeasurements(**channel) if channel else None for channel in fields["channels"]]
        fields["regions"] = {name: RegionMeasurements(**region) for name, region in fields["regions"].items()}
        return CaseStatistics(**fields)


def _measure_channel(
    channel: np.ndarray, background_level: float, is_labeled: np.ndarray, is_2d: bool
) -> ChannelMeasurements | None:
    intensities = sample_intensities(channel)
    if not is_2d and not intensities.any():  # a color channel of a 2D image may be all zero
        return None
    foreground = intensities[intensities != background_level]
    labeled_intensities = channel.T[is_labeled.T]  # transposed to index in memory order
    labeled_range = None
    if labeled_intensities.size:
        labeled_range = np.percentile(sample_intensities(labeled_intensities), RANGE_PERCENTILES).tolist()
    return ChannelMeasurements(
        intensity_range=np.percentile(intensities, RANGE_PERCENTILES).tolist(),
        labeled_intensity_range=labeled_range,
        background_fraction=1 - foreground.size / intensities.size,
        tissue_intensity=float(np.median(select_tissue_intensities(foreground))) if foreground.size else 0.0,
        has_integer_values=bool((intensities % 1 == 0).all()),
    )


def _compute_thickness(mask: np.ndarray, voxel_count: int, spacing: np.ndarray, axes: Sequence[int]) -> float:
    """Return the volume over the area of the boundary faces, times 4 in 3D or 3 in 2D."""
    area_per_voxel_volume = 0
    for axis in axes:
        face_count = np.count_nonzero(np.diff(mask, axis=axis, prepend=False, append=False))
        area_per_voxel_volume += face_count / spacing[axis]
    return (len(axes) + 1) * voxel_count / area_per_voxel_volume


def _compute_max_voxel_size(component_sizes: np.ndarray, thickness: float, spacing: np.ndarray) -> float:
    """Return the largest voxel size that resolves a region's thickness, and the radius of its median component."""
    spatial_dims = len(spacing)
    unit_ball_volume = math.pi if spatial_dims == 2 else 4 / 3 * math.pi
    min_component_size = min(MIN_COMPONENT_VOXELS, component_sizes.max())
    median_component_size = np.median(component_sizes[component_sizes >= min_component_size])
    voxel_counts = np.array([component_sizes.sum(), median_component_size])
    region_radius, component_radius = (voxel_counts * (spacing.prod() / unit_ball_volume)) ** (1 / spatial_dims)
    is_compact = thickness > region_radius / MAX_COMPACT_RADIUS_RATIO
    voxels_per_thickness = COMPACT_VOXELS_PER_THICKNESS if is_compact else TUBULAR_VOXELS_PER_THICKNESS
    return min(thickness / voxels_per_thickness, component_radius)


def _compute_relative_center(mask: np.ndarray, box_start: Sequence[int], image_shape: Sequence[int]) -> list[float]:
    center = []
    for axis, start in enumerate(box_start):
        profile = np.count_nonzero(mask, tuple({0, 1, 2} - {axis}))
        center.append(start + 0.5 + np.average(np.arange(len(profile)), weights=profile))
    return (np.divide(center, image_shape) - 0.5).tolist()


def _measure_region(
    mask: np.ndarray, box_start: Sequence[int], image_shape: Sequence[int], spacing: np.ndarray
) -> RegionMeasurements:
    """Measure a region's boolean ``mask``, which is cropped to the bounding box that begins at ``box_start``."""
    axes = [axis for axis in range(3) if image_shape[axis] > 1] or [0]
    voxel_count = int(np.count_nonzero(mask))
    thickness = _compute_thickness(mask, voxel_count, spacing, axes)
    components = ndimage.label(mask.T)[0].T
    component_sizes = np.bincount(components.ravel(order="K"))[1:]
    max_round_trip_spacing = None
    if voxel_count >= MIN_COMPONENT_VOXELS:
        round_trip = RoundTrip(components, box_start, image_shape)
        max_round_trip_spacing = find_max_spacing(round_trip, spacing, component_sizes, thickness)
    min_object_size = max(MIN_COMPONENT_VOXELS, component_sizes.max() / MAX_OBJECT_SIZE_RATIO)
    return RegionMeasurements(
        volume_fraction=voxel_count / math.prod(image_shape),
        thickness=thickness,
        max_voxel_size=_compute_max_voxel_size(component_sizes, thickness, spacing[axes]),
        max_round_trip_spacing=max_round_trip_spacing,
        object_count=int(np.count_nonzero(component_sizes >= min_object_size)),
        center=_compute_relative_center(mask, box_start, image_shape),
    )


def _measure_regions(label: np.ndarray, spacing: np.ndarray, task: Task) -> dict[str, RegionMeasurements]:
    regions = {}
    for name, box in find_region_boxes(label, task).items():
        mask = compute_region_mask(label[box], task.regions[name])
        regions[name] = _measure_region(mask, [span.start for span in box], label.shape, spacing)
    return regions


def _measure_asymmetry(image: np.ndarray) -> list[float]:
    """Return the mean intensity of the first half minus the second, in standard deviations, for the first two axes."""
    x_stride, y_stride = (math.ceil(size / ASYMMETRY_SAMPLE_SIZE) for size in image.shape[1:3])
    middle_slice = image[:, ::x_stride, ::y_stride, image.shape[3] // 2].mean(0)
    asymmetry = [0.0, 0.0]
    for axis in range(2):
        if middle_slice.shape[axis] > 1:
            first_half, second_half = np.array_split(middle_slice, 2, axis)
            asymmetry[axis] = float((first_half.mean() - second_half.mean()) / (middle_slice.std() or 1))
    return asymmetry


def _measure_corner_fraction(mask: np.ndarray) -> float:
    """Return the fraction of the four corner cells of a 2D boolean ``mask`` that is set."""
    cell_width, cell_height = (max(1, round(CORNER_CELL_FRACTION * size)) for size in mask.shape[:2])
    labeled_count = 0
    for strip in (mask[:cell_width], mask[-cell_width:]):
        for cell in (strip[:, :cell_height], strip[:, -cell_height:]):
            labeled_count += int(np.count_nonzero(cell))
    return labeled_count / (4 * cell_width * cell_height)


def compute_case_statistics(case: Case, task: Task) -> CaseStatistics:
    """Read a labeled case, and measure its geometry, intensities and regions."""
    scan, mask = read_case(case, task)
    assert mask is not None
    orientation = nib.io_orientation(scan.grid.affine)
    image = reorient_array(scan.array, orientation)
    label = reorient_array(mask.array, orientation)[0]
    spacing = scan.grid.spacing[np.argsort(orientation[:, 0])]
    is_labeled = label > 0
    if task.is_2d:
        foreground_shape = list(label.shape)
    else:
        foreground_shape = [span.stop - span.start for span in compute_foreground_box(image)]
    channels = [
        _measure_channel(channel, background_level, is_labeled, task.is_2d)
        for channel, background_level in zip(image, estimate_background_levels(image))
    ]
    return CaseStatistics(
        shape=list(label.shape),
        foreground_shape=foreground_shape,
        spacing=spacing.tolist(),
        dicom_modality=scan.modality,
        channels=channels,
        asymmetry=_measure_asymmetry(image),
        regions=_measure_regions(label, spacing, task),
        labeled_fraction=np.count_nonzero(is_labeled) / is_labeled.size,
        corner_labeled_fraction=_measure_corner_fraction(is_labeled) if task.is_2d else 0.0,
        perceptual_hash=compute_perceptual_hash(case, scan, task.is_2d),
    )
