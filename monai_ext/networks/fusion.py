"""Operators that fuse one feature map per modality into a single feature map."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from monai.networks.blocks import ChannelSELayer
from torch import Tensor, nn

from monai_ext.networks.blocks import SpatialGate, make_conv
from monai_ext.runtime.errors import make_unknown_name_error

CHANNEL_REDUCTION_RATIO = 16
MIN_SMOOTH_GATE_CHANNELS = 4


def split_modalities(features: Tensor, modality_count: int) -> list[Tensor]:
    """Return a copy of each modality's channels. Arithmetic on strided views would cost more than the copies."""
    return [chunk.clone() for chunk in features.chunk(modality_count, 1)]


def _make_channel_gate(spatial_dims: int, channel_count: int, is_enabled: bool = True) -> Any:
    """Return a squeeze-and-excitation layer, or the identity unless ``is_enabled``."""
    if not is_enabled:
        return nn.Identity()
    return ChannelSELayer(spatial_dims, channel_count, r=min(CHANNEL_REDUCTION_RATIO, channel_count))


def _compute_weighted_sum(features: list[Tensor], weights: Tensor | None) -> Tensor:
    total = features[0] if weights is None else features[0] * weights[0]
    for index in range(1, len(features)):
        term = features[index] if weights is None else features[index] * weights[index]
        total = total + term
    return total


def _make_presence_masks(features: list[Tensor], present: Tensor) -> Tensor:
    """Return ``present`` ``(B, K)`` as masks ``(K, B, 1, ...)`` that broadcast against ``features``."""
    mask_shape = [len(features), -1] + [1] * (features[0].dim() - 1)
    return present.t().reshape(mask_shape).to(features[0].dtype)


def _compute_squared_deviations(features: list[Tensor], mean: Tensor) -> list[Tensor]:
    deviations = [feature - mean for feature in features]
    # CUDA's autocast computes powers in float32, which would promote every tensor that is combined with the result.
    return [deviation * deviation for deviation in deviations]


def compute_moments(features: list[Tensor], present: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Return the mean and the unbiased variance over the present modalities. A single modality has zero variance."""
    if present is None:
        mean = _compute_weighted_sum(features, None) / len(features)
        squared_deviations = _compute_squared_deviations(features, mean)
        return mean, _compute_weighted_sum(squared_deviations, None) / max(len(features) - 1, 1)
    masks = _make_presence_masks(features, present)
    present_count = masks.sum(0, dtype=masks.dtype)
    mean = _compute_weighted_sum(features, masks / present_count.clamp_min(1))
    squared_deviations = _compute_squared_deviations(features, mean)
    return mean, _compute_weighted_sum(squared_deviations, masks / (present_count - 1).clamp_min(1))


class Fusion(nn.Module):
    """The base class of the fusion operators.

    ``forward(features, present=None)`` takes one tensor ``(B, C, ...)`` for each of ``K`` modalities, and an optional
    boolean tensor ``(B, K)`` of the modalities that each sample has. It returns ``(B, out_channels, ...)``.

    Args:
        out_channels: the channel count of the output.
    """

    def __init__(self, out_channels: int) -> None:
        super().__init__()
        self.out_channels = out_channels


class ConcatFusion(Fusion):
    """Concatenation, with absent modalities set to zero, and a channel gate if ``excite``."""

    def __init__(self, spatial_dims: int, channels: int, modalities: int, excite: bool = False) -> None:
        super().__init__(channels * modalities)
        self.gate = _make_channel_gate(spatial_dims, self.out_channels, is_enabled=excite)

    def forward(self, features: list[Tensor], present: Tensor | None = None) -> Tensor:
        if present is not None:
            masks = _make_presence_masks(features, present)
            features = [feature * masks[index] for index, feature in enumerate(features)]
        return self.gate(torch.cat(features, 1))


class MaximumFusion(Fusion):
    """The elementwise maximum over the present modalities, or zero if none is present."""

    def forward(self, features: list[Tensor], present: Tensor | None = None) -> Tensor:
        stacked = torch.stack(features)
        if present is None:
            return stacked.amax(0)
        masks = _make_presence_masks(features, present)
        maximum = stacked.masked_fill(masks == 0, float("-inf")).amax(0)
        return maximum.masked_fill(masks.sum(0) == 0, 0.0)


class SingleMomentFusion(Fusion):
    """Either the mean or the variance over the present modalities."""

    def __init__(self, channels: int, variance: bool) -> None:
        super().__init__(channels)
        self.is_variance = variance

    def forward(self, features: list[Tensor], present: Tensor | None = None) -> Tensor:
        mean, variance = compute_moments(features, present)
        return variance if self.is_variance else mean


class HemisFusion(Fusion):
    """The concatenated mean and variance, as in HeMIS, each with a channel gate if ``excite``."""

    def __init__(self, spatial_dims: int, channels: int, excite: bool = False) -> None:
        super().__init__(2 * channels)
        self.mean_gate = _make_channel_gate(spatial_dims, channels, is_enabled=excite)
        self.variance_gate = _make_channel_gate(spatial_dims, channels, is_enabled=excite)

    def forward(self, features: list[Tensor], present: Tensor | None = None) -> Tensor:
        mean, variance = compute_moments(features, present)
        return torch.cat([self.mean_gate(mean), self.variance_gate(variance)], 1)


class MomentGatedFusion(Fusion):
    """The mean gated per voxel, concatenated with the variance gated per channel, for any number of modalities.

    Args:
        spatial_dims: 2 or 3.
        channels: the channel count of each modality's features. The output has twice as many.
        smooth: whether the spatial gate has at least four hidden units, and SiLU in place of ReLU. Under 32 channels
            the thesis's gate has one hidden unit. Training can make it negative everywhere, and the gate is then
            constant.
    """

    def __init__(self, spatial_dims: int, channels: int, smooth: bool = False) -> None:
        super().__init__(2 * channels)
        min_hidden_channels = MIN_SMOOTH_GATE_CHANNELS if smooth else 1
        hidden_channels = max(min_hidden_channels, channels // CHANNEL_REDUCTION_RATIO)
        hidden_conv = make_conv(spatial_dims, channels, hidden_channels, kernel_size=1)
        self.variance_gate = _make_channel_gate(spatial_dims, channels)
        # The features are non-negative, so a single hidden unit with negative weights would never get a gradient.
        for hidden_layer in (hidden_conv, self.variance_gate.fc[0]):
            for parameter in hidden_layer.parameters():
                parameter.data[0].abs_()
        activation = nn.SiLU() if smooth else nn.ReLU()
        output_conv = make_conv(spatial_dims, hidden_channels, 1, kernel_size=1)
        self.mean_gate = SpatialGate(hidden_conv, activation, output_conv, nn.Sigmoid())

    def forward(self, features: list[Tensor], present: Tensor | None = None) -> Tensor:
        mean, variance = compute_moments(features, present)
        return torch.cat([mean * self.mean_gate(mean), self.variance_gate(variance)], 1)


FUSIONS: dict[str, Callable[[int, int, int], Fusion]] = {
    "concat": ConcatFusion,
    "concat_se": partial(ConcatFusion, excite=True),
    "mean": lambda spatial_dims, channels, modalities: SingleMomentFusion(channels, variance=False),
    "maximum": lambda spatial_dims, channels, modalities: MaximumFusion(channels),
    "variance": lambda spatial_dims, channels, modalities: SingleMomentFusion(channels, variance=True),
    "hemis": lambda spatial_dims, channels, modalities: HemisFusion(spatial_dims, channels),
    "hemis_se": lambda spatial_dims, channels, modalities: HemisFusion(spatial_dims, channels, excite=True),
    "mgf": lambda spatial_dims, channels, modalities: MomentGatedFusion(spatial_dims, channels),
    "mgf_smooth": lambda spatial_dims, channels, modalities: MomentGatedFusion(spatial_dims, channels, smooth=True),
}


def make_fusion(name: str, spatial_dims: int, channels: int, modalities: int) -> Fusion:
    """Construct a fusion operator by name.

    Args:
        name: a key of ``FUSIONS``.
        spatial_dims: 2 or 3.
        channels: the channel count of each modality's features.
        modalities: the number of modalities.

    Returns:
        The operator. Its ``out_channels`` is the channel count of the fused features.

    Raises:
        InputError: if ``name`` is unknown.
    """
    if name not in FUSIONS:
        raise make_unknown_name_error("fusion", name, FUSIONS)
    return FUSIONS[name](spatial_dims, channels, modalities)
