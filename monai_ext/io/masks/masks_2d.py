"""Extraction of label values from grayscale, palette and single-color 2D masks."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.ndimage import maximum_filter, minimum_filter

from monai_ext.io.deep_color import LUMA_WEIGHTS
from monai_ext.io.images_2d import has_high_bit_depth
from monai_ext.io.masks.colors import (
    BLACK,
    find_dominant_colors,
    format_hex_color,
    is_lossy,
    list_dominant_colors,
    make_ambiguous_color_error,
    split_rgb_and_alpha,
)
from monai_ext.runtime.errors import InputError, format_truncated_list

_MAX_CLASS_LEVELS = 32
_MIN_ANTIALIASED_PEAK = 128
_MIN_BLACK_CLASS_FRACTION = 0.05  # of the visible pixels of a transparent layer
_MAX_BORDER_FOREGROUND_FRACTION = 0.75
_MAX_HUE_ERROR = 4
_JPEG_NOISE_LEVEL = 24
_MAX_SPARSE_FOREGROUND_FRACTION = 0.2
# The sizes of square windows, in pixels:
_EDGE_WINDOW = 7  # each intermediate value must have foreground within this window
_EDGE_TAIL_WINDOW = 33  # in a lossless file, each nonzero value must have foreground within this one
_PLATEAU_WINDOW = 9  # intermediate values that fill this window are not an edge


class BinarizedMask(NamedTuple):
    """A mask ``(H, W)`` of 0 and 1, and its ``#rrggbb`` foreground color unless that is gray or unknown."""

    array: np.ndarray
    color: str | None


def _compute_lossy_intensity(image: Image.Image, rgb: np.ndarray, max_channel: np.ndarray) -> np.ndarray | None:
    """Return ``_compute_foreground_intensity`` for a JPEG, which blurs the hue but keeps the luminance sharp."""
    foreground_colors = [color for color in list_dominant_colors(rgb, is_lossy_file=True) if color != BLACK]
    if len(foreground_colors) > 1:
        return None
    is_sparse = np.mean(max_channel > _JPEG_NOISE_LEVEL) < _MAX_SPARSE_FOREGROUND_FRACTION
    if not foreground_colors and not is_sparse:
        return max_channel
    is_bright = max_channel > 0.75 * max_channel.max()
    foreground_rgb = np.median(rgb[is_bright], axis=0)
    relative_luminance = np.asarray(image.convert("L"), np.float32) / max(1, foreground_rgb @ LUMA_WEIGHTS)
    relative_intensity = max_channel / foreground_rgb.max()
    return np.uint8(255) * (relative_luminance + relative_intensity > 1)


def _has_single_hue(rgb: np.ndarray, max_channel: np.ndarray) -> bool:
    """Return whether every pixel is a scaled copy of the brightest one."""
    is_nonzero = max_channel > 0
    colors = rgb[is_nonzero]
    intensities = max_channel[is_nonzero]
    peak = intensities.max()
    hue = colors[intensities.argmax()] / peak
    hue_error = np.abs(colors - intensities[:, None] * hue).max()
    return hue_error <= min(_MAX_HUE_ERROR, peak / 8)


def _may_have_black_class(visible_colors: np.ndarray, alpha: np.ndarray) -> bool:
    """Return whether black may be a class on a transparent layer, instead of the background."""
    is_mostly_transparent = 2 * len(visible_colors) < alpha.size
    if not is_mostly_transparent:
        return False
    black_fraction = np.mean(~visible_colors.any(-1))
    is_visible_at_top_or_bottom = alpha[[0, -1]].any()
    return bool(black_fraction > _MIN_BLACK_CLASS_FRACTION) and not is_visible_at_top_or_bottom


def _compute_foreground_intensity(image: Image.Image) -> np.ndarray | None:
    """Return each pixel's intensity if the mask has one color on black or on transparency, and otherwise ``None``."""
    rgb, alpha = split_rgb_and_alpha(image)
    if alpha.min() < alpha.max():
        visible_colors = rgb[alpha > 0]
        if not np.ptp(visible_colors, axis=0).any():
            return alpha
        if _may_have_black_class(visible_colors, alpha):
            return None
    red, green, blue = np.moveaxis(rgb, -1, 0)
    max_channel = np.maximum(np.maximum(red, green), blue)
    if np.array_equal(red, green) and np.array_equal(red, blue):
        return max_channel
    if is_lossy(image):
        return _compute_lossy_intensity(image, rgb, max_channel)
    return max_channel if _has_single_hue(rgb, max_channel) else None


def _is_binary_colormap(palette_image: Image.Image) -> bool:
    """Return whether only the indices 0 and 1 occur and neither is black, so that index 0 is the background."""
    indices = set(np.unique(np.asarray(palette_image)))
    return indices <= {0, 1} and BLACK not in find_dominant_colors(palette_image)


def extract_mask_values(path: Path, image: Image.Image, use_palette_indices: bool = True) -> np.ndarray:
    """Return one value per pixel: the gray level, the palette index, or the intensity of the mask's single color."""
    if image.mode == "1":
        return (np.asarray(image) != 0).view(np.uint8)
    if image.mode == "L" or has_high_bit_depth(image):
        return np.asarray(image)
    if image.mode == "P" and (use_palette_indices or _is_binary_colormap(image)):
        return np.asarray(image)
    intensity = _compute_foreground_intensity(image)
    if intensity is None:
        raise make_ambiguous_color_error(path, image, "is not a mask in one color on black")
    return intensity


def _has_class_levels(array: np.ndarray, levels: np.ndarray, is_lossy_file: bool) -> bool:
    """Return whether ``levels``, the sorted unique values of ``array``, appear to be classes."""
    peak = levels[-1]
    if len(levels) == 3 or (peak < _MIN_ANTIALIASED_PEAK and array.dtype.kind != "f"):
        return True
    if len(levels) > _MAX_CLASS_LEVELS or is_lossy_file:
        return False
    if np.array_equal(levels[:-1], np.arange(len(levels) - 1)):
        return True
    # An antialiased edge with so few levels is thin, so it has no uniform neighborhoods.
    is_uniform = maximum_filter(array, 3) == minimum_filter(array, 3)
    return (is_uniform & (array > 0) & (array < peak)).any()


def _has_values_off_edges(array: np.ndarray, is_foreground: np.ndarray, is_lossy_file: bool) -> bool:
    """Return whether intermediate values occur far from the foreground, or fill an area."""
    peak = array.max()
    is_intermediate = (array > 0.1 * peak) & (array < 0.9 * peak)
    is_isolated = is_intermediate & ~maximum_filter(is_foreground, _EDGE_WINDOW)
    if not is_lossy_file:
        is_isolated |= (array > 0) & ~maximum_filter(is_foreground, _EDGE_TAIL_WINDOW)
    return is_isolated.any() or minimum_filter(is_intermediate, _PLATEAU_WINDOW).any()


def _check_intermediate_values(path: Path, image: Image.Image, array: np.ndarray, is_foreground: np.ndarray) -> None:
    """Reject intermediate values that are not an antialiased edge: they indicate classes or a photograph."""
    levels = np.unique(array)
    is_lossy_file = is_lossy(image)
    if _has_class_levels(array, levels, is_lossy_file) or _has_values_off_edges(array, is_foreground, is_lossy_file):
        if image.mode == "P":
            raise make_ambiguous_color_error(path, image, "is not a black and white mask")
        raise InputError(
            f"{path} is not a black and white mask: it has {len(levels)} values ({format_truncated_list(levels, 6)}). "
            "If they are classes, name them with --labels '1=name,2=background'."
        )


def _check_not_inverted(path: Path, image: Image.Image, is_foreground: np.ndarray) -> None:
    """Reject a mask that appears inverted. Even a large lesion covers more of the image than of its border."""
    border = np.concatenate([is_foreground[0], is_foreground[-1], is_foreground[:, 0], is_foreground[:, -1]])
    border_fraction = border.mean()
    if border_fraction > _MAX_BORDER_FOREGROUND_FRACTION and border_fraction > is_foreground.mean():
        problem = "has more foreground on its border than inside, so its background may not be black"
        raise make_ambiguous_color_error(path, image, problem)


def _find_foreground_color(image: Image.Image, array: np.ndarray) -> str | None:
    """Return the color at the maximum of ``array``, or ``None`` if it is gray or the file is lossy."""
    if image.mode not in ("P", "RGB", "RGBA") or is_lossy(image):
        return None
    row, column = divmod(int(array.argmax()), image.width)
    pixel = image.crop((column, row, column + 1, row + 1)).convert("RGB")
    rgb = np.asarray(pixel)[0, 0]
    return format_hex_color(rgb) if np.ptp(rgb) else None


def binarize_mask(path: Path, image: Image.Image) -> BinarizedMask:
    """Threshold a single-class mask, and raise ``InputError`` if it appears to have several classes or be inverted."""
    array = extract_mask_values(path, image, use_palette_indices=False)
    peak = array.max()
    if not np.isfinite(peak):
        raise InputError(f"{path} has NaN or infinite pixels. Replace them with the background value.")
    if peak <= 0:
        return BinarizedMask(np.zeros(array.shape, np.uint8), color=None)
    is_foreground = array > peak / 2
    if np.count_nonzero(array) != np.count_nonzero(array == peak):
        _check_intermediate_values(path, image, array, is_foreground)
    _check_not_inverted(path, image, is_foreground)
    return BinarizedMask(is_foreground.view(np.uint8), _find_foreground_color(image, array))


def find_mask_color_conflicts(mask_colors: Iterable[str]) -> list[str]:
    """Return an error message if the ``Scan.mask_colors`` of a dataset differ, because they may be separate classes."""
    colors = sorted(set(mask_colors))
    if len(colors) <= 1:
        return []
    example = ",".join(f"{color}=name" for color in colors[:3])
    color_list = format_truncated_list(colors)
    return [f"The masks have the colors {color_list}. Map each to a class, as in --labels '{example}'."]
