"""Statistics that identify the type of a scan, and are stable across institutions.

A boolean statistic is ``None`` where the evidence is inconclusive. The keys are stored in model files.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from scipy import ndimage

from monai_ext.io.grid import Scan
from monai_ext.transforms.background import (
    denoise_background,
    estimate_background_levels,
    estimate_tissue_intensity,
    subsample_array,
)
from monai_ext.transforms.outline import AIR_HOUNSFIELD

VOLUME_SAMPLE_COUNT = 2**18
COLOR_SAMPLE_COUNT = 2**12
INTENSITY_SAMPLE_STRIDE = 5

WATER_HOUNSFIELD = 0
UNSCALED_WATER_VALUE = 1050  # in CT whose rescale intercept was not applied
WATER_TOLERANCE = 200

BRAIN_VOLUME_RANGE_ML = (600, 2200)
SKULL_LAYER_THICKNESS_MM = 3
MAX_SKULL_LAYER_INDEX = 8
MAX_SKULL_INTENSITY_RATIO = 0.7

MAX_MASKED_FOREGROUND_FRACTION = 0.6
MIN_UNMASKED_FOREGROUND_FRACTION = 0.8
TAIL_RATIO_RANGE = (0.05, 50)
MIN_DUPLICATE_CORRELATION = 0.999

MIN_COLOR_CHANNEL_SPREAD = 8  # of the median pixel
MAX_GRAY_CHANNEL_SPREAD = 2  # of the 80th percentile


def _combine_evidence(is_supported: Any, is_contradicted: Any) -> bool | None:
    """Return whether a property holds, or ``None`` if there is evidence both ways or neither."""
    if bool(is_supported) == bool(is_contradicted):
        return None
    return bool(is_supported)


def _compute_fraction_near(values: np.ndarray, water_value: float) -> float:
    return np.count_nonzero(abs(values - water_value) <= WATER_TOLERANCE) / max(values.size, 1)


def _is_hounsfield(values: np.ndarray) -> bool | None:
    """Return whether ``values`` are in Hounsfield units: with air or fat below zero, and most tissue near water."""
    low, high = np.percentile(values, (0.5, 99))
    body_values = values[values > AIR_HOUNSFIELD]
    water_fraction = _compute_fraction_near(body_values, WATER_HOUNSFIELD)
    unscaled_water_fraction = _compute_fraction_near(body_values, UNSCALED_WATER_VALUE)
    has_ct_range = low <= -100 and 30 <= high <= 4000
    has_ct_tissue = water_fraction >= 0.3 and unscaled_water_fraction < 0.15
    lacks_ct_range = low > -20 or high < 20
    lacks_ct_tissue = water_fraction < 0.1 or unscaled_water_fraction > 0.25
    return _combine_evidence(has_ct_range and has_ct_tissue, lacks_ct_range or lacks_ct_tissue)


def _has_skull(offsets: np.ndarray, is_foreground: np.ndarray, spacing: np.ndarray) -> bool:
    """Return whether a dark layer, as bone is in MRI, lies just under a bright surface."""
    depths = ndimage.distance_transform_edt(ndimage.binary_fill_holes(is_foreground), spacing)
    layers = (depths / SKULL_LAYER_THICKNESS_MM).astype(int).clip(0, MAX_SKULL_LAYER_INDEX)[is_foreground]
    layer_means = ndimage.mean(offsets[is_foreground], layers, np.unique(layers))
    return any(
        layer_means[index] < MAX_SKULL_INTENSITY_RATIO * min(layer_means[:index].max(), layer_means[-1])
        for index in range(1, len(layer_means) - 1)
    )


def _compute_tail_lengths(values: np.ndarray) -> list[float]:
    """Return the log distances of the bright and the dark tail from the median, in interquartile ranges."""
    low, first_quartile, median, third_quartile, high = np.percentile(values, (2, 25, 50, 75, 99.5))
    tail_ratios = np.array([high - median, median - low]) / (third_quartile - first_quartile or 1)
    return np.log(np.clip(tail_ratios, *TAIL_RATIO_RANGE)).tolist()


def _compare_channels(channels: np.ndarray) -> dict[str, Any]:
    """Return the statistics of each pair of ``channels`` ``(C, N)``.

    ``contrasts`` has features that change sign if the pair is swapped. ``repeated`` is the first duplicated pair.
    """
    tail_lengths = np.array([_compute_tail_lengths(channel) for channel in channels])
    with np.errstate(invalid="ignore", divide="ignore"):
        correlations = np.nan_to_num(np.corrcoef(channels))
    contrasts = {}
    duplicate_pair = None
    for first, second in itertools.combinations(range(len(channels)), 2):
        tail_differences = tail_lengths[first] - tail_lengths[second]
        correlation_differences = np.delete(correlations[first] - correlations[second], [first, second])
        contrasts[f"{first},{second}"] = np.round([*tail_differences, *correlation_differences], 3).tolist()
        if duplicate_pair is None and correlations[first, second] > MIN_DUPLICATE_CORRELATION:
            duplicate_pair = [first, second]
    return {"contrasts": contrasts, "repeated": duplicate_pair, "distinct": duplicate_pair is None}


def _compute_shape_statistics(offsets: np.ndarray, is_foreground: np.ndarray, spacing: np.ndarray) -> dict[str, Any]:
    """Return whether the background is masked out, a skull is visible, and the foreground has a brain's volume."""
    foreground_fraction = is_foreground.mean((1, 2, 3)).max()
    volume_ml = is_foreground[0].sum() * spacing.prod() / 1000
    min_brain_volume_ml, max_brain_volume_ml = BRAIN_VOLUME_RANGE_ML
    is_masked = _combine_evidence(
        foreground_fraction < MAX_MASKED_FOREGROUND_FRACTION, foreground_fraction > MIN_UNMASKED_FOREGROUND_FRACTION
    )
    statistics = {"masked": is_masked}
    if is_masked:
        statistics["skull"] = bool(
            volume_ml > max_brain_volume_ml and _has_skull(offsets[0], is_foreground[0], spacing)
        )
    statistics["brain_sized"] = bool(min_brain_volume_ml < volume_ml < max_brain_volume_ml)
    return statistics


def _compute_volume_statistics(scan: Scan) -> dict[str, Any]:
    subsampled_channels = [subsample_array(channel, VOLUME_SAMPLE_COUNT)[0] for channel in scan.array]
    channels = np.stack(subsampled_channels).astype(np.float32)
    _, stride = subsample_array(scan.array[0], VOLUME_SAMPLE_COUNT)
    is_present = channels.any((1, 2, 3))
    intensity_samples = [channel.ravel()[::INTENSITY_SAMPLE_STRIDE] for channel in channels]
    tissue_levels = [
        estimate_tissue_intensity(samples - background_level)
        for samples, background_level in zip(intensity_samples, estimate_background_levels(channels))
    ]
    statistics: dict[str, Any] = {
        "placeholder": scan.grid.has_placeholder_geometry,
        "levels": tissue_levels,
        "complete": bool(is_present.all()),
    }
    for channel_index in np.flatnonzero(is_present):
        statistics[f"hounsfield {channel_index}"] = _is_hounsfield(intensity_samples[channel_index])

    denoised_channels = denoise_background(channels)
    background_levels = estimate_background_levels(denoised_channels).reshape(-1, 1, 1, 1)
    offsets = (denoised_channels - background_levels)[is_present]
    is_foreground = offsets != 0
    is_common_foreground = is_foreground.all(0)
    if not is_present.any() or not is_common_foreground.any():
        return statistics
    statistics |= _compute_shape_statistics(offsets, is_foreground, scan.grid.spacing * stride)
    if len(channels) > 1 and is_present.all():
        statistics |= _compare_channels(channels[:, is_common_foreground])
    return statistics


def _is_colored(image: np.ndarray) -> bool | None:
    """Return whether an RGB image's channels differ, or ``None`` for another number of channels."""
    if len(image) != 3:
        return None
    spreads = np.ptp([subsample_array(channel, COLOR_SAMPLE_COUNT)[0] for channel in image], axis=0)
    return _combine_evidence(
        np.median(spreads) > MIN_COLOR_CHANNEL_SPREAD, np.percentile(spreads, 80) <= MAX_GRAY_CHANNEL_SPREAD
    )


def compute_image_statistics(scan: Scan, is_2d: bool) -> dict[str, Any]:
    """Return JSON-serializable statistics of ``scan``, from which the image cannot be reconstructed."""
    if is_2d:
        return {"dicom": scan.modality, "coloured": _is_colored(scan.array)}
    return {"dicom": scan.modality} | _compute_volume_statistics(scan)
