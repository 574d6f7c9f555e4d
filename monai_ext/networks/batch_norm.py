"""Operations on all the batch norms of a network."""

import copy
from itertools import pairwise
from typing import Any

from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from monai_ext.runtime.private_apis import BatchNormBase, ConvolutionBase, list_child_modules

KERAS_BATCH_NORM_EPSILON = 0.001
KERAS_BATCH_NORM_MOMENTUM = 0.01


def configure_batch_norm(network: nn.Module, eps: float, momentum: float) -> None:
    """Set ``eps`` and ``momentum`` of every batch norm in ``network``."""
    for layer in network.modules():
        if isinstance(layer, BatchNormBase):
            layer.eps = eps
            layer.momentum = momentum


def _can_fuse(conv: nn.Module | None, norm: nn.Module | None) -> bool:
    if not isinstance(conv, ConvolutionBase) or not isinstance(norm, BatchNormBase):
        return False
    is_grouped_transposed_conv = conv.transposed and conv.groups > 1
    return norm.track_running_stats and not is_grouped_transposed_conv


def fuse_batch_norm(network: nn.Module) -> nn.Module:
    """Return a copy of ``network`` in eval mode, with each batch norm fused into a directly preceding convolution."""
    network = copy.deepcopy(network).eval()
    for parent in network.modules():
        if type(parent).forward is not nn.Sequential.forward:  # elsewhere, the order of the children means nothing
            continue
        children: list[tuple[str, Any]] = list_child_modules(parent)
        for (conv_name, conv), (norm_name, norm) in pairwise(children):
            if _can_fuse(conv, norm):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm, transpose=conv.transposed))
                setattr(parent, norm_name, nn.Identity())
    return network
