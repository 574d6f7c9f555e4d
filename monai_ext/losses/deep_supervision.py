"""Losses over several heads: the thesis's deep supervision and MIMO-FAN's deep pyramid supervision."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monai_ext.losses.cross_entropy import FocalCrossEntropyLoss
from monai_ext.losses.inputs import NetworkOutput, encode_target, require_channel_axis
from monai_ext.losses.tversky import FocalTverskyLoss
from monai_ext.runtime.errors import make_unknown_name_error

MATCHING_MODES = ("stride", "average", "enlarge")
MIN_STACKED_HEAD_AXES = 5  # (B, heads, C, H, W)


def _list_heads(input: NetworkOutput, target: Tensor) -> Sequence[Tensor]:
    """Return the heads in ``input``, finest first, after checking that ``target`` has as many axes as they do."""
    heads: Sequence[Tensor]
    if not isinstance(input, Tensor):
        heads = input
    elif input.dim() >= MIN_STACKED_HEAD_AXES and input.dim() > target.dim():
        heads = input.unbind(1)
    else:
        heads = [input]
    require_channel_axis(heads[0], target)
    return heads


def _infer_strides(head: Tensor, target: Tensor) -> list[int]:
    """Return, for each spatial axis, the smallest power of two at which ``head`` covers ``target``."""
    strides = []
    for head_size, target_size in zip(head.shape[2:], target.shape[2:]):
        stride = 1
        while head_size * stride < target_size:
            stride *= 2
        strides.append(stride)
    return strides


def _upsample_head(head: Tensor, target: Tensor) -> Tensor:
    mode = "bilinear" if head.dim() == 4 else "trilinear"
    return F.interpolate(head, target.shape[2:], mode=mode, align_corners=True)


def _subsample_target(head: Tensor, target: Tensor) -> Tensor:
    spatial_slices = [slice(None, None, stride) for stride in _infer_strides(head, target)]
    return target[(slice(None), slice(None), *spatial_slices)]


def _average_pool_target(head: Tensor, target: Tensor) -> Tensor:
    if target.shape[1] == 1 and head.shape[1] > 1:
        raise ValueError(
            f'matching="average" cannot pool a target of class indices, with shape {list(target.shape)}. '
            "Set to_onehot_y=True on MultiHeadLoss, not on the losses inside it."
        )
    average_pool = F.avg_pool2d if head.dim() == 4 else F.avg_pool3d
    window = [min(stride, size) for stride, size in zip(_infer_strides(head, target), target.shape[2:])]
    dtype = torch.promote_types(head.dtype, torch.float32)
    return average_pool(target.to(dtype), window, ceil_mode=True)


class MultiHeadLoss(nn.Module):
    """The weighted sum of one loss on the finest head and another on each coarser head.

    The stride between two heads is inferred from their sizes, for each axis.

    Args:
        fine: the loss on the finest head.
        coarse: the loss on the other heads. The default is ``fine``.
        matching: how a coarse head and the target get the same size. ``"stride"`` subsamples the target, starting at
            its first voxel. ``"average"`` average-pools the target. ``"enlarge"`` upsamples the logits.
        decay: the weight of each head relative to the next finer one.
        mean: whether to divide by the sum of the heads' weights.
        to_onehot_y: whether the target holds class indices ``(B, 1, ...)``. They are encoded before any pooling.

    Raises:
        InputError: if ``matching`` is unknown.
    """

    def __init__(
        self,
        fine: nn.Module,
        coarse: nn.Module | None = None,
        matching: str = "stride",
        decay: float = 1.0,
        mean: bool = False,
        to_onehot_y: bool = False,
    ) -> None:
        super().__init__()
        if matching not in MATCHING_MODES:
            raise make_unknown_name_error("matching", matching, MATCHING_MODES)
        self.fine = fine
        self.coarse = fine if coarse is None else coarse
        self.matching = matching
        self.decay = decay
        self.mean = mean
        self.to_onehot_y = to_onehot_y

    def _match_sizes(self, head: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        if head.shape[2:] == target.shape[2:]:
            return head, target
        if self.matching == "enlarge":
            return _upsample_head(head, target), target
        if self.matching == "stride":
            return head, _subsample_target(head, target)
        return head, _average_pool_target(head, target)

    def forward(self, input: NetworkOutput, target: Tensor) -> Tensor:
        """Compute the loss.

        Args:
            input: one head ``(B, C, ...)``, a list of heads with the finest first, or heads stacked on axis 1 as
                ``DynUNet`` returns them.
            target: masks ``(B, C, ...)``, or class indices ``(B, 1, ...)`` with ``to_onehot_y``, at full resolution.
                The channel axis is required.

        Returns:
            The weighted sum of the heads' losses, or their weighted mean with ``mean``.

        Raises:
            ValueError: if the shape of ``target`` does not fit ``input`` and ``to_onehot_y``.
        """
        heads = _list_heads(input, target)
        if self.to_onehot_y:
            target = encode_target(target, heads[0].shape[1])
        head_weights = [self.decay**level for level in range(len(heads))]
        total_loss = self.fine(*self._match_sizes(heads[0], target))
        for level in range(1, len(heads)):
            head, target = self._match_sizes(heads[level], target)  # each target is derived from the previous one
            total_loss = torch.add(total_loss, self.coarse(head, target), alpha=head_weights[level])
        return total_loss / sum(head_weights) if self.mean else total_loss


class DeepFocalTverskyLoss(MultiHeadLoss):
    """The thesis's deep supervision: the Tversky loss on the finest head, plus Focal Tversky on each coarser head.

    Args:
        exponent: the exponent for the coarser heads.
        **options: other arguments of ``FocalTverskyLoss``, for all heads. Set ``sigmoid`` or ``softmax`` for logits.
    """

    def __init__(self, exponent: float = 0.75, **options: Any) -> None:
        fine_loss = FocalTverskyLoss(exponent=1.0, **options)
        coarse_loss = FocalTverskyLoss(exponent=exponent, **options)
        super().__init__(fine_loss, coarse_loss)


class DeepPyramidLoss(MultiHeadLoss):
    """MIMO-FAN's deep pyramid supervision: weighted softmax cross-entropy, averaged over the scales.

    A single channel is the foreground logit of a sigmoid, which equals a softmax against a background logit of zero.

    Args:
        weight: one weight per class, or two: for the background and for all other classes.
        to_onehot_y: whether the target holds class indices ``(B, 1, ...)``.
        enlarge: whether to follow the authors' code instead of their paper: upsample the logits, divide each scale's
            loss by the total weight of its voxels, and sum over the scales.
    """

    def __init__(self, weight: Sequence[float] = (0.2, 1.2), to_onehot_y: bool = False, enlarge: bool = False) -> None:
        cross_entropy = FocalCrossEntropyLoss(weight=weight, softmax=True, normalise=enlarge)
        matching = "enlarge" if enlarge else "average"
        super().__init__(cross_entropy, matching=matching, mean=not enlarge, to_onehot_y=to_onehot_y)

    def forward(self, input: NetworkOutput, target: Tensor) -> Tensor:
        heads = _list_heads(input, target)
        if heads[0].shape[1] == 1 and target.shape[1] == 1:
            heads = [torch.cat([torch.zeros_like(head), head], 1) for head in heads]
            if not self.to_onehot_y:
                foreground = target.to(torch.promote_types(target.dtype, torch.float32))
                target = torch.cat([1 - foreground, foreground], 1)
        return super().forward(heads, target)
