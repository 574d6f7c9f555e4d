"""Space-to-depth, which moves neighboring voxels into channels so that no convolution runs at full resolution."""

import math

import torch
from monai.utils import ensure_tuple_rep
from torch import Tensor, nn

from monai_ext.networks.blocks import get_strided_views
from monai_ext.networks.strides import PerAxisSize, resolve_strides


def apply_space_to_depth(x: Tensor, factors: list[int]) -> Tensor:
    """Divide the spatial axes of ``x`` by ``factors``, and multiply its channels by their product.

    The result is channels-last in memory.
    """
    channels_last_views = [view.movedim(1, -1) for view in get_strided_views(x, factors)]
    stacked = torch.stack(channels_last_views, -1)  # copying one permuted view is far slower
    return stacked.flatten(len(factors) + 1).movedim(-1, 1)


def apply_depth_to_space(x: Tensor, factors: list[int], axis_order: list[int]) -> Tensor:
    """Invert ``apply_space_to_depth``, and permute the spatial axes to ``axis_order`` in the same copy."""
    permutation = [0, 1]
    for axis in axis_order:
        permutation += [2 + len(factors) + axis, 2 + axis]
    spatial_shape = [x.shape[2 + axis] * factors[axis] for axis in axis_order]
    x = x.unflatten(1, [-1] + factors).permute(permutation)
    return x.reshape(list(x.shape[:2]) + spatial_shape)


class SpaceToDepth(nn.Module):
    """Space-to-depth for a network's input, with ``apply_inverse`` for its logits. A factor of 1 is the identity."""

    def __init__(self, spatial_dims: int, factor: PerAxisSize) -> None:
        super().__init__()
        self.factors = resolve_strides([ensure_tuple_rep(factor, spatial_dims)], 1, spatial_dims)[0]
        self.channel_multiplier = math.prod(self.factors)
        self.axis_order = list(range(spatial_dims))

    def forward(self, x: Tensor) -> Tensor:
        return apply_space_to_depth(x, self.factors) if self.channel_multiplier > 1 else x

    def apply_inverse(self, x: Tensor) -> Tensor:
        return apply_depth_to_space(x, self.factors, self.axis_order) if self.channel_multiplier > 1 else x
