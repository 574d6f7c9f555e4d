"""The layers that the networks share."""

from collections.abc import Container, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from monai.networks.layers import Conv, Norm, Pool
from monai.utils import ensure_tuple_rep
from torch import Tensor, nn

from monai_ext.networks.strides import PerAxisSize
from monai_ext.runtime.private_apis import ConvolutionBase


def make_conv(
    spatial_dims: int,
    in_channels: int,
    out_channels: int,
    kernel_size: PerAxisSize = 3,
    bias: bool = True,
    groups: int = 1,
    stride: PerAxisSize = 1,
) -> Any:
    """Return a convolution that is padded to keep the spatial size, or to divide it by ``stride``."""
    padding = [(size - 1) // 2 for size in ensure_tuple_rep(kernel_size, spatial_dims)]
    conv_type = Conv[Conv.CONV, spatial_dims]
    return conv_type(in_channels, out_channels, kernel_size, stride, padding, bias=bias, groups=groups)


def make_transposed_conv(
    spatial_dims: int, in_channels: int, out_channels: int, stride: Sequence[int], kernel_size: int = 2
) -> nn.Module:
    """Return a transposed convolution that doubles each axis of ``stride`` 2, and has size 1 along the others."""
    kernel_shape = [kernel_size if axis_stride > 1 else 1 for axis_stride in stride]
    padding = [(size - 1) // 2 for size in kernel_shape]
    conv_type = Conv[Conv.CONVTRANS, spatial_dims]
    return conv_type(in_channels, out_channels, kernel_shape, stride, padding=padding, output_padding=padding)


def make_batch_norm(spatial_dims: int, channel_count: int) -> nn.Module:
    return Norm[Norm.BATCH, spatial_dims](channel_count)


def make_norm_relu(spatial_dims: int, channel_count: int) -> list[nn.Module]:
    return [make_batch_norm(spatial_dims, channel_count), nn.ReLU(inplace=True)]


def make_average_pool(spatial_dims: int, factors: Sequence[int]) -> nn.Module:
    return Pool[Pool.AVG, spatial_dims](tuple(factors))


def make_conv_stage(
    spatial_dims: int,
    in_channels: int,
    out_channels: int,
    conv_count: int = 2,
    use_batch_norm: bool = True,
    **conv_options: Any,
) -> nn.Sequential:
    """Return ``conv_count`` repetitions of convolution, batch norm and ReLU. ``conv_options`` go to ``make_conv``."""
    layers: list[nn.Module] = []
    for _ in range(conv_count):
        layers.append(make_conv(spatial_dims, in_channels, out_channels, **conv_options))
        if use_batch_norm:
            layers.append(make_batch_norm(spatial_dims, out_channels))
        layers.append(nn.ReLU(inplace=True))
        in_channels = out_channels
    return nn.Sequential(*layers)


def make_preactivated_conv(
    spatial_dims: int, in_channels: int, out_channels: int, kernel_size: PerAxisSize = 3
) -> nn.Sequential:
    """Return a batch norm, a ReLU and a convolution, in that order."""
    conv = make_conv(spatial_dims, in_channels, out_channels, kernel_size)
    return nn.Sequential(*make_norm_relu(spatial_dims, in_channels), conv)


def make_residual_stem(
    spatial_dims: int, in_channels: int, out_channels: int, kernel_size: PerAxisSize = 3
) -> nn.Module:
    """Return the stem of a pre-activated network. It ends in a convolution, since the next block starts with a norm."""
    return nn.Sequential(
        make_conv_stage(spatial_dims, in_channels, out_channels, conv_count=1, kernel_size=kernel_size),
        make_conv(spatial_dims, out_channels, out_channels, kernel_size),
    )


def initialize_glorot_weights(network: nn.Module) -> None:
    """Give every convolution of ``network`` Glorot normal weights and a zero bias."""
    for layer in network.modules():
        if isinstance(layer, ConvolutionBase):
            nn.init.xavier_normal_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def get_strided_views(x: Tensor, factors: list[int]) -> list[Tensor]:
    """Return one view of ``x`` with stride ``factors`` for each offset. ``factors`` must divide the spatial shape."""
    views = [x]
    for axis, factor in enumerate(factors):
        split_views: list[Tensor] = []
        for view in views:
            split_views.extend(view.unflatten(2 + axis, [-1, factor]).unbind(3 + axis))
        views = split_views
    return views


class MaxPool(nn.Module):
    """Max pooling with a faster path for inference on a CPU.

    torch's pooling also computes the index of each maximum, which takes a CPU ten times as long. Only the backward
    pass needs those indices.
    """

    def __init__(self, spatial_dims: int, factors: Sequence[int]) -> None:
        super().__init__()
        self.factors = list(factors)
        self.pool = Pool[Pool.MAX, spatial_dims](tuple(factors))

    def forward(self, x: Tensor) -> Tensor:
        if self.training or x.is_cuda:
            return self.pool(x)
        views = get_strided_views(x, self.factors)
        maximum = views[0]
        for view in views[1:]:
            maximum = torch.maximum(maximum, view)
        return maximum


class Upsample(nn.Module):
    """Upsampling by one factor per axis: linear with aligned corners, or nearest-neighbor."""

    def __init__(self, factors: Sequence[int], linear: bool = True) -> None:
        super().__init__()
        linear_mode = "bilinear" if len(factors) == 2 else "trilinear"
        self.factors = [float(factor) for factor in factors]
        self.mode = linear_mode if linear else "nearest"
        self.align_corners = True if linear else None

    def forward(self, x: Tensor) -> Tensor:
        upsampled = F.interpolate(x, scale_factor=self.factors, mode=self.mode, align_corners=self.align_corners)
        # CUDA's autocast interpolates in float32, which would promote every tensor that is combined with the result.
        return upsampled.to(x.dtype)


class ResidualBlock(nn.Module):
    """Two pre-activated convolutions plus a shortcut, which is projected if the channel count changes."""

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxisSize = 3,
        always_project: bool = False,
    ) -> None:
        super().__init__()
        first_conv = make_preactivated_conv(spatial_dims, in_channels, out_channels, kernel_size)
        second_conv = make_preactivated_conv(spatial_dims, out_channels, out_channels, kernel_size)
        self.body = first_conv + second_conv
        self.shortcut: nn.Module
        if always_project or in_channels != out_channels:
            self.shortcut = make_preactivated_conv(spatial_dims, in_channels, out_channels, kernel_size=1)
        else:
            self.shortcut = nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)


class Encoder(nn.Module):
    """Stages with max pooling between them. Returns every stage's features, finest first.

    A stage at one of ``external_levels`` reads ``external_features[level]`` in place of the pooled features.
    """

    def __init__(
        self,
        spatial_dims: int,
        stages: Sequence[nn.Module],
        strides: Sequence[Sequence[int]],
        external_levels: Container[int] = (),
    ) -> None:
        super().__init__()
        self.stages = nn.ModuleList()
        for level, stage in enumerate(stages):
            if level == 0 or level in external_levels:
                self.stages.append(stage)
            else:
                self.stages.append(nn.Sequential(MaxPool(spatial_dims, strides[level - 1]), stage))

    def forward(self, x: Tensor, external_features: dict[int, Tensor] | None = None) -> list[Tensor]:
        features = []
        for level, stage in enumerate(self.stages):
            if external_features is not None:
                x = external_features.get(level, x)
            x = stage(x)
            features.append(x)
        return features


class SpatialGate(nn.Sequential):
    """Layers that output one coefficient per voxel. ``SegmentationNet.attention_maps`` collects these outputs."""
