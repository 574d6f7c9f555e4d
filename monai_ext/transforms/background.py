"""Separating a scan's background from its foreground."""

from __future__ import annotations

import math

import numpy as np

from monai_ext.inferers.tiling import make_full_box
from monai_ext.io.grid import compute_bounding_box

DEFAULT_SAMPLE_COUNT = 2**16
TISSUE_THRESHOLD_FRACTION = 0.1  # of the intensity range, above its minimum
CORNER_MEDIAN_INDEX = 3  # the lower median of eight sorted values

BACKGROUND_NOISE_FRACTION = 0.02  # of the tissue intensity: a smaller offset from the background level is noise
MAX_NOISE_FRACTION = 5 * BACKGROUND_NOISE_FRACTION
MIN_BACKGROUND_FRACTION = 0.2  # of all voxels
MIN_NOISY_VOXEL_RATIO = 0.05  # to the foreground's voxel count
MIN_NEGATIVE_VOXEL_RATIO = 0.02  # to the foreground's voxel count, in a scan that is already standardized


def subsample_array(array: np.ndarray, sample_count: int = DEFAULT_SAMPLE_COUNT) -> tuple[np.ndarray, int]:
    """Return a strided view with about ``sample_count`` values of ``array``, and its stride in voxels."""
    axis_count = max(1, sum(size > 1 for size in array.shape))
    stride = math.ceil((array.size / sample_count) ** (1 / axis_count))
    index = tuple(slice(min(stride, size) // 2, None, stride) for size in array.shape)
    return array[index], stride


def sample_intensities(array: np.ndarray) -> np.ndarray:
    """Return a float32 vector of evenly spaced values of ``array``."""
    samples, _ = subsample_array(array)
    return samples.astype(np.float32).ravel()


def select_tissue_intensities(intensities: np.ndarray) -> np.ndarray:
    """Return the intensities that are brighter than air and its noise."""
    low, high = np.percentile(intensities, (1, 99.9))
    return intensities[intensities >= low + TISSUE_THRESHOLD_FRACTION * (high - low)]


def estimate_background_levels(array: np.ndarray) -> np.ndarray:
    """Return the median of the eight corners of each channel of ``array`` ``(C, X, Y, Z)``."""
    ends = [0, -1]
    corners = array[np.ix_(range(len(array)), ends, ends, ends)].reshape(len(array), -1)
    return np.sort(corners)[:, CORNER_MEDIAN_INDEX]


def estimate_tissue_intensity(offsets: np.ndarray) -> float:
    """Return the typical distance of tissue from the background level, given each voxel's offset from that level."""
    return float(np.median(select_tissue_intensities(np.abs(offsets))))


def _find_background_voxels(channel: np.ndarray, is_standardized: bool, tissue_intensity: float) -> np.ndarray:
    if is_standardized:  # negative values are tissue too
        return np.abs(channel) < BACKGROUND_NOISE_FRACTION * tissue_intensity
    return channel < MAX_NOISE_FRACTION * tissue_intensity


def denoise_background(array: np.ndarray) -> np.ndarray:
    """Return ``array`` ``(C, X, Y, Z)`` with each nearly constant background, as cubic resampling leaves it, at zero.

    ``array`` is not modified. It is returned itself if no channel has such a background.
    """
    result = array
    for channel_index, level in enumerate(estimate_background_levels(array).astype(np.float32)):
        offsets = sample_intensities(array[channel_index]) - level
        tissue_intensity = estimate_tissue_intensity(offsets)
        is_background = np.abs(offsets) < BACKGROUND_NOISE_FRACTION * tissue_intensity
        foreground_count = np.count_nonzero(~is_background)

        edges = array[channel_index][np.ix_([0, -1], [0, -1])]
        has_uniform_edges = np.percentile(np.abs(edges - level), 99) < MAX_NOISE_FRACTION * tissue_intensity
        has_large_background = is_background.mean() > MIN_BACKGROUND_FRACTION
        is_noisy = np.count_nonzero(offsets[is_background]) > MIN_NOISY_VOXEL_RATIO * foreground_count
        if not (has_uniform_edges and has_large_background and is_noisy):
            continue

        if result is array:
            result = array.astype(np.float32, order="K")
        channel = np.subtract(result[channel_index], level, out=result[channel_index])
        negative_count = np.count_nonzero(offsets < -0.5 * tissue_intensity)
        is_standardized = bool(negative_count > MIN_NEGATIVE_VOXEL_RATIO * foreground_count)
        channel[_find_background_voxels(channel, is_standardized, tissue_intensity)] = 0
    return result


def compute_foreground_box(array: np.ndarray) -> tuple[slice, ...]:
    """Return the bounding box of the voxels of ``(C, X, Y, Z)`` that differ from the background in any channel."""
    levels = estimate_background_levels(array)
    is_foreground = array[0] != levels[0]
    for channel, level in zip(array[1:], levels[1:]):
        is_foreground |= channel != level
    return compute_bounding_box(is_foreground) or make_full_box(is_foreground.shape)
