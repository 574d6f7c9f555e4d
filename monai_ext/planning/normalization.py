"""Choosing each channel's intensity normalization, and whether to crop the background."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from monai_ext.planning.fingerprint import ChannelStatistics, Fingerprint
from monai_ext.planning.modality_detection import ModalitySource
from monai_ext.planning.plan import Plan, round_significant
from monai_ext.task import Task, canonicalize_name

DECLARED_NORMALIZATIONS = {"nonorm": "none", "rescaleto01": "min_max"}
"""The normalization method that each of nnU-Net's special channel names requests."""
MIN_MASKED_BACKGROUND_FRACTION = 0.4
MAX_PET_INTENSITY_RATIO = 20  # cases that differ by more are in different units
# A CT window's margin is the larger of these fractions of the labeled range and of the full range.
LABELED_RANGE_MARGIN = 0.5
FULL_RANGE_MARGIN = 0.05


class _Normalization(NamedTuple):
    config: dict[str, Any]
    reason: str


def _get_declared_method(channel: ChannelStatistics) -> str | None:
    return DECLARED_NORMALIZATIONS.get(canonicalize_name(channel.name))


def _choose_ct_window(channel: ChannelStatistics) -> _Normalization:
    labeled_low, labeled_high = channel.labeled_intensity_range
    full_low, full_high = channel.intensity_range
    margin = max(LABELED_RANGE_MARGIN * (labeled_high - labeled_low), FULL_RANGE_MARGIN * (full_high - full_low))
    config = {
        "method": "window",
        "low": round_significant(labeled_low - margin, 3),
        "high": round_significant(labeled_high + margin, 3),
    }
    return _Normalization(config, "CT has a fixed scale, so it is windowed around the labeled intensities")


def _is_pet_with_common_scale(channel: ChannelStatistics) -> bool:
    return (
        channel.modality == "pet"
        and channel.modality_source != ModalitySource.PET_HEURISTIC
        and channel.tissue_intensity > 0
        and channel.tissue_intensity_ratio < MAX_PET_INTENSITY_RATIO
    )


def _choose_channel_normalization(channel: ChannelStatistics, is_cropped: bool) -> _Normalization:
    if method := _get_declared_method(channel):
        return _Normalization({"method": method}, f"dataset.json declares {channel.name}")
    if channel.modality == "ct":
        return _choose_ct_window(channel)
    if _is_pet_with_common_scale(channel):
        config = {"method": "uptake", "scale": round_significant(channel.tissue_intensity, 3)}
        return _Normalization(config, "PET keeps its scale, with peaks compressed")
    if is_cropped:
        return _Normalization({"method": "foreground"}, "each case is standardized inside its constant background")
    return _Normalization({"method": "tissue"}, "each case is standardized by the voxels brighter than air")


def _is_masked_mri(channel: ChannelStatistics) -> bool:
    return channel.modality == "mri" and channel.background_fraction > MIN_MASKED_BACKGROUND_FRACTION


def choose_normalization(plan: Plan, fingerprint: Fingerprint, task: Task) -> None:
    """Record ``crop`` and ``normalisation`` in ``plan``."""
    first_channel, *other_channels = fingerprint.channels
    channels = [replace(first_channel, modality=task.modality), *other_channels]
    declared_methods = [_get_declared_method(channel) for channel in channels]

    # Cropping also shifts the background to zero, which would alter a declared normalization.
    if all(map(_is_masked_mri, channels)) and not any(declared_methods):
        is_cropped = plan.resolve_value("crop", True, "the background is constant")
    else:
        is_cropped = plan.resolve_value("crop", False, "not MRI with a constant background")

    if fingerprint.is_2d and not all(declared_methods):
        normalizations = [_Normalization({"method": "picture"}, "each 2D image is standardized")]
    else:
        normalizations = [_choose_channel_normalization(channel, is_cropped) for channel in channels]
    unique_reasons = dict.fromkeys(normalization.reason for normalization in normalizations)
    configs = [normalization.config for normalization in normalizations]
    plan.resolve_value("normalisation", configs, "; ".join(unique_reasons))
