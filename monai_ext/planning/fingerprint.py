"""A dataset's fingerprint: statistics aggregated over its cases, before any preprocessing."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

MIN_MULTIMODAL_CHANNEL_COUNT = 3
MIN_LARGE_DATASET_CASE_COUNT = 100


@dataclass
class ChannelStatistics:
    """The intensity statistics of one input channel.

    Attributes:
        name: the channel's name.
        modality: ``"ct"``, ``"mri"``, ``"pet"`` or ``"image"``.
        modality_source: the evidence for ``modality``, a ``ModalitySource`` value.
        intensity_range: the median over the cases of the 0.5th and 99.5th percentiles.
        labeled_intensity_range: the lower and upper quartile over the cases of those percentiles inside the label.
        background_fraction: the median fraction of voxels with the constant background value.
        tissue_intensity: the median over the cases of the median tissue intensity.
        tissue_intensity_ratio: the 90th percentile over the cases of that intensity, divided by the 10th.
    """

    name: str
    modality: str
    modality_source: str
    intensity_range: list[float]
    labeled_intensity_range: list[float]
    background_fraction: float
    tissue_intensity: float
    tissue_intensity_ratio: float


@dataclass
class RegionStatistics:
    """The size of one region, as medians over the cases that contain it. Lengths are in millimeters or pixels.

    Attributes:
        name: the region's name.
        case_count: the number of measured cases that contain it.
        volume_fraction: its fraction of a case's voxels.
        thickness: its approximate radius.
        max_voxel_size: the largest voxel size that preserves its shape.
    """

    name: str
    case_count: int
    volume_fraction: float
    thickness: float
    max_voxel_size: float


@dataclass
class Fingerprint:
    """The statistics from which a run is planned. They identify no case.

    Axes are in RAS order, and lengths are in millimeters, or in pixels for 2D images. Statistics of labels exclude
    the test fold.

    Attributes:
        is_2d: whether the cases are 2D images.
        case_count: the number of cases.
        channels: the statistics of each input channel.
        classes: the ``classes`` argument of the ``Task``.
        regions: the ``regions`` argument of the ``Task``.
        class_source: where the classes were read from.
        region_statistics: the statistics of each region.
        spacing: the median voxel size per axis.
        spacing_10th_percentile: the 10th percentile of the voxel size per axis.
        extent: the median physical size per axis.
        foreground_extent: the median physical size of the bounding box of what differs from the background.
        asymmetry: for the first two axes, the median intensity difference between the image's halves, in standard
            deviations.
        laterality_reasons: for each axis, why the classes prohibit mirroring it, or ``None``.
        max_spacing: the largest voxel size per axis that preserves every case's label, or ``None`` for no limit.
        fixed_scale_reason: the evidence that 2D images share one magnification, or ``None``.
    """

    is_2d: bool
    case_count: int
    channels: list[ChannelStatistics]
    classes: Any
    regions: dict[str, list[str]] | None
    class_source: str
    region_statistics: list[RegionStatistics]
    spacing: list[float]
    spacing_10th_percentile: list[float]
    extent: list[float]
    foreground_extent: list[float]
    asymmetry: list[float]
    laterality_reasons: list[str | None]
    max_spacing: list[float] | None = None
    fixed_scale_reason: str | None = None

    @property
    def is_small_multimodal_dataset(self) -> bool:
        """Whether the dataset has few volumes with several channels, on which a network overfits quickly."""
        return (
            not self.is_2d
            and len(self.channels) >= MIN_MULTIMODAL_CHANNEL_COUNT
            and self.case_count < MIN_LARGE_DATASET_CASE_COUNT
        )
