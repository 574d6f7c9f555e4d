"""A network's channel counts, strides and kernel sizes for a patch, and the cost of training it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from monai.utils import ensure_tuple_rep
from torch import Tensor

from monai_ext.planning.architectures import MAX_DEPTH, Architecture, SpaceToDepthMode
from monai_ext.runtime.errors import InputError
from monai_ext.runtime.private_apis import ConvolutionBase
from monai_ext.task import Task

CHANNEL_MULTIPLIERS = {2: (1, 1.5, 3, 4, 6, 6), 3: (1, 2, 4, 6, 8, 8)}
"""Each level's channel count relative to the first level's, by ``spatial_dims``."""
MIN_DOWNSAMPLED_AXIS_SIZE = 8
FULL_RESOLUTION_WIDTH_DIVISOR = 2  # without space-to-depth, each channel costs more
FLOPS_PER_PRODUCT = 6  # a multiplication and an addition, once in the forward pass and twice in the backward pass
BYTES_PER_ACTIVATION = 2
# Per voxel of each input and output channel. The augmentation and the loss do little arithmetic, but many passes.
OVERHEAD_FLOPS = 400
OVERHEAD_BYTES = 32


class VoxelCost(NamedTuple):
    """A training step's floating-point operations and half-precision activation bytes, per voxel."""

    flops: float
    activation_bytes: float


def compute_strides_and_kernels(
    patch_size: np.ndarray, spacing: np.ndarray, max_depth: int = MAX_DEPTH
) -> tuple[list[list[int]], list[list[int]]]:
    """Return the stride of each downsampling step, and the kernel size before the first step and after each.

    An axis is downsampled while it has at least 8 voxels and less than twice the finest spacing. Its kernel size is 1
    while its spacing is coarser than that.
    """
    level_shape = np.array(patch_size, float)
    level_spacing = np.array(spacing, float)
    strides: list[list[int]] = []
    kernels: list[list[int]] = []
    while True:
        is_fine_axis = level_spacing < 2 * level_spacing.min()
        kernels.append(np.where(is_fine_axis, 3, 1).tolist())
        stride = np.where(is_fine_axis & (level_shape >= MIN_DOWNSAMPLED_AXIS_SIZE), 2, 1)
        if stride.max() == 1 or len(strides) == max_depth:
            return strides, kernels
        strides.append(stride.tolist())
        level_shape = level_shape / stride
        level_spacing = level_spacing * stride


def _choose_space_to_depth_factors(
    architecture: Architecture, patch_size: np.ndarray, spacing: np.ndarray, block: int | Sequence[int] | None
) -> list[int]:
    """Return ``block`` for each axis or, by default, the stride of the first downsampling step."""
    is_supported = architecture.space_to_depth is not SpaceToDepthMode.UNSUPPORTED
    if block:
        factors = list(ensure_tuple_rep(block, len(patch_size)))
        if max(factors) > 1 and not is_supported:
            raise InputError(f"--block is {block}, but {architecture.target} has no space-to-depth. Remove --block.")
        return factors
    strides, _ = compute_strides_and_kernels(patch_size, spacing)
    return strides[0] if strides and is_supported else [1] * len(patch_size)


def _resize_list(items: list[list[int]], length: int, fill_value: list[int]) -> list[list[int]]:
    padding = [fill_value] * (length - len(items))
    return items[:length] + padding


@dataclass
class NetworkTopology:
    """The ``channels``, ``strides`` and ``kernels`` arguments of a network, and its space-to-depth factor per axis."""

    architecture: Architecture
    channels: list[int]
    strides: list[list[int]]
    kernels: list[list[int]]
    space_to_depth_factors: list[int]

    @staticmethod
    def from_patch(
        architecture: Architecture,
        base_channel_count: int,
        patch_size: np.ndarray,
        spacing: np.ndarray,
        channels: list[int] | None = None,
        block: int | Sequence[int] | None = None,
    ) -> NetworkTopology:
        """Return the topology for a patch.

        Args:
            architecture: the network to size.
            base_channel_count: the first level's channel count, before the architecture's ``width_divisor``.
            patch_size: voxels per axis.
            spacing: the voxel size per axis.
            channels: fixed channel counts, which also determine the depth.
            block: a fixed space-to-depth factor. By default, space-to-depth replaces the first downsampling step.
        """
        spatial_dims = len(patch_size)
        unit_stride = [1] * spatial_dims
        factors = _choose_space_to_depth_factors(architecture, patch_size, spacing, block)
        has_space_to_depth = factors != unit_stride
        max_depth = MAX_DEPTH - 1 if has_space_to_depth else MAX_DEPTH
        strides, kernels = compute_strides_and_kernels(patch_size / factors, spacing * factors, max_depth)

        bottleneck_level_count = int(architecture.has_bottleneck_level)
        if channels:
            depth = len(channels) - bottleneck_level_count
        else:
            depth = min(max(architecture.min_depth, len(strides)), architecture.max_depth)
        level_count = depth + bottleneck_level_count
        strides = _resize_list(strides, depth, unit_stride)
        kernels = _resize_list(kernels, level_count, kernels[-1])
        if architecture.is_first_stride_space_to_depth:
            strides = [factors, *strides]

        if not channels:
            width_divisor = architecture.width_divisor
            if not has_space_to_depth:
                width_divisor = max(width_divisor, FULL_RESOLUTION_WIDTH_DIVISOR)
            first_channel_count = base_channel_count // width_divisor
            multipliers = CHANNEL_MULTIPLIERS[spatial_dims][:level_count]
            channels = [round(first_channel_count * multiplier) for multiplier in multipliers]
        return NetworkTopology(architecture, channels, strides, kernels, factors)

    @property
    def divisors(self) -> list[int]:
        """The total downsampling factor of each axis."""
        factors = list(self.strides)
        if not self.architecture.is_first_stride_space_to_depth:
            factors.append(self.space_to_depth_factors)
        return np.prod(factors, 0).tolist()

    def _build_network(self, task: Task) -> torch.nn.Module:
        network_class = self.architecture.resolve_network_class()
        return network_class(
            spatial_dims=task.spatial_dims,
            in_channels=task.in_channels,
            out_channels=task.out_channels,
            channels=self.channels,
            strides=self.strides,
            kernels=self.kernels,
            **self.architecture.make_options(self.channels, task.softmax, self.space_to_depth_factors),
        )

    def estimate_cost(self, task: Task) -> VoxelCost:
        """Return the cost of a training step, counted in a forward pass on the smallest valid batch."""
        total_flops = 0
        total_bytes = 0

        def count_convolution(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            nonlocal total_flops, total_bytes
            kernel_application_count = (inputs[0] if layer.transposed else output).numel()
            total_flops += FLOPS_PER_PRODUCT * kernel_application_count * layer.weight[0].numel()
            total_bytes += BYTES_PER_ACTIVATION * (inputs[0].numel() + 2 * output.numel())

        batch_size = 2  # batch normalization needs two values per channel at the coarsest level
        with torch.random.fork_rng([]), torch.no_grad():
            network = self._build_network(task)
            for layer in network.modules():
                if isinstance(layer, ConvolutionBase):
                    layer.register_forward_hook(count_convolution)
            network(torch.zeros(batch_size, task.in_channels, *self.divisors))
        voxel_count = batch_size * math.prod(self.divisors)
        channel_count = task.in_channels + task.out_channels
        return VoxelCost(
            flops=total_flops / voxel_count + OVERHEAD_FLOPS * channel_count,
            activation_bytes=total_bytes / voxel_count + OVERHEAD_BYTES * channel_count,
        )
