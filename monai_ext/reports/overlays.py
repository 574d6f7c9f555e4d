"""Overlays of masks on their image: zoomed to a region, in three planes, on the channel that shows it best."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np
from PIL import Image
from scipy import ndimage

from monai_ext.io.class_colors import make_class_colors
from monai_ext.io.grid import Grid, compute_bounding_box, reorient_array
from monai_ext.metrics import compute_region_mask
from monai_ext.reports.images import THUMBNAIL_SIZE, encode_image_data_uri
from monai_ext.reports.planes import PlaneSelector, sample_image
from monai_ext.task import Task, canonicalize_name

OVERLAY_DESCRIPTION = "The label is tinted and the prediction outlined. Volumes are shown axial, coronal and sagittal."
SOFT_TISSUE_WINDOW_HU = (-200, 300)
_CONVENTIONAL_CHANNELS = {"oedema": "flair", "enhancing": "t1ce", "necrosis": "t1ce"}  # by class, in priority order
_DISPLAY_PERCENTILES = (0.5, 99.8)
_PERCENTILE_PIXEL_STRIDE = 7
_CONTRAST_PIXEL_STRIDE = 4
_LABEL_OPACITY = 0.3
_MASK_ONLY_LABEL_OPACITY = 0.5
_THICK_OUTLINE_KERNEL_SIZE = 5
_THIN_OUTLINE_KERNEL_SIZE = 3
_LABEL_OVERVIEW_SIZE = 200


class OverlayOptions(NamedTuple):
    """The level of detail of a case's overlays. ``image_size`` is in pixels; ``is_mask_only`` omits the image."""

    max_region_count: int = 3
    plane_count: int = 3
    image_size: int = THUMBNAIL_SIZE
    is_mask_only: bool = False

    @staticmethod
    def from_case_count(case_count: int) -> OverlayOptions:
        """Return the options that limit a report with ``case_count`` cases to a few megabytes."""
        for max_case_count, options in _OPTIONS_BY_MAX_CASE_COUNT.items():
            if case_count <= max_case_count:
                return options
        return OverlayOptions(max_region_count=1, plane_count=1, image_size=32, is_mask_only=True)


DEFAULT_OVERLAY_OPTIONS = OverlayOptions()
_OPTIONS_BY_MAX_CASE_COUNT = {
    60: OverlayOptions(max_region_count=3, plane_count=3, image_size=160),
    400: OverlayOptions(max_region_count=1, plane_count=3, image_size=128),
    1500: OverlayOptions(max_region_count=1, plane_count=1, image_size=96),
}


class Overlay(NamedTuple):
    """The planes of a region, from left to right. ``channel_name`` is "" unless one of several channels is shown."""

    image: Image.Image
    channel_name: str

    def format_caption(self, region_name: str) -> str:
        return f"{region_name} on {self.channel_name}" if self.channel_name else region_name


class OverlayRenderer:
    """Renders the overlays of one case.

    Args:
        task: defines the classes, regions and channels.
        grid: the grid of ``masks``.
        masks: class indices ``(X, Y, Z)``: the true mask, which is tinted, then the predicted mask, which is outlined.
            A single mask is both tinted and outlined.
        image: ``(C, X, Y, Z)``, or ``None`` for a black background.
        image_affine: the image's voxel-to-world matrix. By default the image spans ``grid``, at any resolution.
    """

    def __init__(
        self, task: Task, grid: Grid, masks: Sequence[np.ndarray], image: np.ndarray | None, image_affine: Any = None
    ) -> None:
        orientation = nib.io_orientation(grid.affine)
        ras_affine = grid.affine @ nib.orientations.inv_ornt_aff(orientation, grid.shape)
        ras_masks = [reorient_array(mask[None], orientation)[0] for mask in masks]
        if image_affine is None:
            scale = np.divide(grid.shape, grid.shape if image is None else image.shape[1:])
            image_affine = grid.affine @ nib.affines.from_matvec(np.diag(scale), (scale - 1) / 2)
        self.task = task
        self.image = image
        self.true_mask = ras_masks[0]
        self.predicted_mask = ras_masks[-1]
        self.colors = make_class_colors(len(task.classes))
        self.mask_to_image_affine = np.linalg.inv(np.asarray(image_affine)) @ ras_affine
        self.foreground_box = compute_bounding_box(self.true_mask | self.predicted_mask)
        self.plane_selector = PlaneSelector(self.true_mask.shape, nib.affines.voxel_sizes(ras_affine), task.is_2d)

    def render_region(self, class_indices: Sequence[int], options: OverlayOptions = DEFAULT_OVERLAY_OPTIONS) -> Overlay:
        """Render the planes through the region that consists of ``class_indices``."""
        coordinates = self._compute_voxel_coordinates(class_indices, options)
        nearest_indices = np.rint(coordinates).astype(int)
        max_indices = np.reshape(self.true_mask.shape, (3, 1, 1)) - 1
        is_inside = ((nearest_indices >= 0) & (nearest_indices <= max_indices)).all(0)
        mask_index = tuple(nearest_indices.clip(0, max_indices))
        true_classes = self.true_mask[mask_index] * is_inside
        predicted_classes = self.predicted_mask[mask_index] * is_inside

        pixels = np.zeros((*true_classes.shape, 3), np.float32)
        channel_name = ""
        if self.image is not None and not options.is_mask_only and is_inside.any():
            true_region = compute_region_mask(true_classes, class_indices)
            region = true_region | compute_region_mask(predicted_classes, class_indices)
            channels = self.image
            if len(channels) > 1 and not self.task.is_2d:
                channel_index = self._select_channel(channels, class_indices, coordinates, region)
                channels = channels[channel_index : channel_index + 1]
                channel_name = self.task.channels[channel_index]
            pixels += self._apply_display_window(self._sample_channels(channels, coordinates), region, is_inside)

        opacity = _MASK_ONLY_LABEL_OPACITY if options.is_mask_only else _LABEL_OPACITY
        pixels += (self.colors[true_classes] - pixels) * (true_classes > 0)[..., None] * opacity
        self._paint_outlines(pixels, predicted_classes, options.image_size)
        pixels[:, options.image_size :: options.image_size] = 255  # a white separator between the planes
        return Overlay(Image.fromarray(pixels.astype(np.uint8)), channel_name)

    def render_worst_regions(
        self, rows: Sequence[Mapping[str, Any]], options: OverlayOptions = DEFAULT_OVERLAY_OPTIONS
    ) -> list[tuple[str, str]]:
        """Return a caption and a data URI for the regions with the lowest Dice, in the order of the case's ``rows``."""
        nonempty_rows = [row for row in rows if row["true_voxels"] or row["predicted_voxels"]] or rows[:1]
        worst_rows = sorted(nonempty_rows, key=lambda row: row["dice"])[: options.max_region_count]
        region_names = [row["region"] for row in nonempty_rows if row in worst_rows]
        return [self.render_thumbnail(region_name, options) for region_name in region_names]

    def render_thumbnail(self, region_name: str, options: OverlayOptions) -> tuple[str, str]:
        """Return the caption and the data URI of one region's overlay."""
        overlay = self.render_region(self.task.regions[region_name], options)
        return overlay.format_caption(region_name), encode_image_data_uri(overlay.image, options.is_mask_only)

    def render_label_overview(self, case_id: str) -> tuple[str, str]:
        """Return a caption and a data URI that show the label's largest region above its smallest region."""
        foreground = self.true_mask[self.foreground_box or (slice(0),)]
        class_sizes = np.bincount(foreground.ravel("K"), minlength=len(self.colors))
        region_sizes = {name: class_sizes[class_indices].sum() for name, class_indices in self.task.regions.items()}
        nonempty_names = [name for name, size in region_sizes.items() if size]
        names_by_size = sorted(nonempty_names, key=region_sizes.__getitem__) or list(region_sizes)[:1]
        options = OverlayOptions(image_size=_LABEL_OVERVIEW_SIZE)
        captions = []
        image_rows = []
        for region_name in dict.fromkeys((names_by_size[-1], names_by_size[0])):
            overlay = self.render_region(self.task.regions[region_name], options)
            captions.append(overlay.format_caption(region_name))
            image_rows.append(np.asarray(overlay.image))
        description = "; ".join(captions) if self.foreground_box else "no label"
        return f"{case_id}: {description}", encode_image_data_uri(Image.fromarray(np.vstack(image_rows)))

    def _compute_voxel_coordinates(self, class_indices: Sequence[int], options: OverlayOptions) -> np.ndarray:
        box = self.foreground_box or tuple(slice(0, size) for size in self.true_mask.shape)
        return self.plane_selector.compute_voxel_coordinates(
            true_region=compute_region_mask(self.true_mask[box], class_indices),
            predicted_region=compute_region_mask(self.predicted_mask[box], class_indices),
            box_start=[axis_range.start for axis_range in box],
            plane_count=options.plane_count,
            image_size=options.image_size,
        )

    def _sample_channels(self, channels: np.ndarray, mask_coordinates: np.ndarray) -> np.ndarray:
        """Return the intensities ``(H, W, C)`` of the image's ``channels`` at ``mask_coordinates`` ``(3, H, W)``."""
        image_coordinates = nib.affines.apply_affine(self.mask_to_image_affine, np.moveaxis(mask_coordinates, 0, -1))
        return sample_image(channels, image_coordinates)

    def _select_channel(
        self, image: np.ndarray, class_indices: Sequence[int], coordinates: np.ndarray, region: np.ndarray
    ) -> int:
        """Return the channel on which radiologists read the region, or else the one with the highest contrast."""
        class_names = [canonicalize_name(self.task.classes[class_index - 1]) for class_index in class_indices]
        conventional_names = [channel for name, channel in _CONVENTIONAL_CHANNELS.items() if name in class_names]
        sparse_coordinates = coordinates[:, ::_CONTRAST_PIXEL_STRIDE, ::_CONTRAST_PIXEL_STRIDE]
        sparse_region = region[::_CONTRAST_PIXEL_STRIDE, ::_CONTRAST_PIXEL_STRIDE]

        def compute_rank(channel_index: int) -> tuple[bool, float]:
            intensities = self._sample_channels(image[channel_index : channel_index + 1], sparse_coordinates)[..., 0]
            standard_deviation = intensities.std()
            if not standard_deviation:  # a constant channel, such as a missing modality, ranks last
                return False, -1
            is_conventional = canonicalize_name(self.task.channels[channel_index]) in conventional_names[:1]
            if not sparse_region.any():
                return is_conventional, 0
            return is_conventional, abs(intensities[sparse_region].mean() - intensities.mean()) / standard_deviation

        return max(range(len(image)), key=compute_rank)

    def _apply_display_window(self, intensities: np.ndarray, region: np.ndarray, is_inside: np.ndarray) -> np.ndarray:
        """Scale ``intensities`` to [0, 255]. CT gets the soft tissue window, unless the region is bone or air."""
        if self.task.modality == "ct":
            region_median = np.median(intensities[region]) if region.any() else 0
            if abs(region_median) < SOFT_TISSUE_WINDOW_HU[1]:
                intensities = intensities.clip(*SOFT_TISSUE_WINDOW_HU)
        low, high = np.percentile(intensities[is_inside][::_PERCENTILE_PIXEL_STRIDE], _DISPLAY_PERCENTILES)
        return 255 * np.clip((intensities - low) / (high - low or 1), 0, 1) * is_inside[..., None]

    def _paint_outlines(self, pixels: np.ndarray, classes: np.ndarray, image_size: int) -> None:
        """Paint the inner boundary of each class onto ``pixels`` in place, plane by plane."""
        kernel_size = _THICK_OUTLINE_KERNEL_SIZE if image_size >= THUMBNAIL_SIZE else _THIN_OUTLINE_KERNEL_SIZE
        for first_column in range(0, classes.shape[1], image_size):
            columns = slice(first_column, first_column + image_size)
            plane = classes[:, columns]
            is_boundary = ndimage.minimum_filter(plane, kernel_size) != ndimage.maximum_filter(plane, kernel_size)
            is_outline = (plane > 0) & is_boundary
            pixels[:, columns][is_outline] = self.colors[plane[is_outline]]
