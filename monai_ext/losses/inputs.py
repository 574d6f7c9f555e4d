"""Validation and conversion of the arguments of a loss."""

from collections.abc import Sequence

import torch
from torch import Tensor

from monai_ext.runtime.one_hot import encode_one_hot

NetworkOutput = Tensor | Sequence[Tensor]  # one head, or several with the finest first


def select_finest_head(input: NetworkOutput) -> Tensor:
    return input if isinstance(input, Tensor) else input[0]


def require_channel_axis(input: Tensor, target: Tensor) -> None:
    """Raise ``ValueError`` unless ``target`` has as many axes as the head ``input``."""
    if input.dim() != target.dim():
        raise ValueError(
            f"target has shape {list(target.shape)}, but needs {input.dim()} axes like input {list(input.shape)}. "
            "If it lacks the channel axis, pass target[:, None], with to_onehot_y=True for class indices."
        )


def encode_target(target: Tensor, channel_count: int) -> Tensor:
    """Return class indices ``(B, 1, ...)`` one-hot encoded. For a single channel, they already are its binary mask."""
    if target.shape[1] != 1:
        raise ValueError(
            f"to_onehot_y=True needs a target with one channel of class indices, got shape {list(target.shape)}. "
            "Set to_onehot_y=False for a target that is already one-hot."
        )
    return encode_one_hot(target, channel_count) if channel_count > 1 else target


def prepare_loss_inputs(input: NetworkOutput, target: Tensor, to_onehot_y: bool) -> tuple[Tensor, Tensor]:
    """Return the finest head and the target, with equal shapes and in float32 or wider.

    Sums in half precision would overflow on images of ordinary size.
    """
    input = select_finest_head(input)
    require_channel_axis(input, target)
    if to_onehot_y:
        target = encode_target(target, input.shape[1])
    if input.shape != target.shape:
        raise ValueError(
            f"input has shape {list(input.shape)} and target has shape {list(target.shape)}, but they must match. "
            "For a target of class indices, set to_onehot_y=True."
        )
    dtype = torch.promote_types(input.dtype, torch.float32)
    return input.to(dtype), target.to(dtype)
