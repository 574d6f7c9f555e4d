"""Cross-entropy in its plain, weighted and focal forms."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monai_ext.losses.inputs import NetworkOutput, prepare_loss_inputs

MIN_FOCAL_BASE = 1e-12  # a gamma below one has infinite slope at zero


def _expand_class_weights(weight: Tensor, class_count: int) -> Tensor:
    """Return one weight per class, given those or a pair for the background and for all other classes."""
    if len(weight) == 2 and class_count > 2:
        return torch.cat([weight[:1], weight[1:].expand(class_count - 1)])
    if len(weight) != class_count:
        raise ValueError(f"weight must have 2 entries or one for each of {class_count} classes, got {len(weight)}.")
    return weight


class FocalCrossEntropyLoss(nn.Module):
    """The voxel mean of ``-w * (1 - p) ** gamma * log(p)``, where ``p`` is the probability of the true class.

    Targets may be soft. Without ``softmax``, ``|p - target|`` then replaces ``1 - p``, and the target gets no gradient.

    Args:
        gamma: the focal exponent. 0 gives cross-entropy; the focal loss uses 2.
        weight: one weight per class, or two: for the background and for all other classes.
            Without ``softmax`` it must be two: for negative and for positive voxels.
        softmax: whether the classes are exclusive. Otherwise each channel is a binary task, and they are averaged.
        to_onehot_y: whether the target holds class indices ``(B, 1, ...)``.
        normalise: whether to divide by the sum of the voxels' weights instead of the voxel count.

    Raises:
        ValueError: if ``weight`` does not have two entries, without ``softmax``.
    """

    weight: Tensor | None

    def __init__(
        self,
        gamma: float = 0.0,
        weight: Sequence[float] | None = None,
        softmax: bool = False,
        to_onehot_y: bool = False,
        normalise: bool = False,
    ) -> None:
        super().__init__()
        if weight is not None and not softmax and len(weight) != 2:
            raise ValueError(f"With softmax=False, weight must be a (negative, positive) pair, got {list(weight)}.")
        self.gamma = gamma
        self.softmax = softmax
        self.to_onehot_y = to_onehot_y
        self.normalize = normalise
        self.register_buffer("weight", None if weight is None else torch.tensor(weight, dtype=torch.float32))

    def forward(self, input: NetworkOutput, target: Tensor) -> Tensor:
        """Compute the loss.

        Args:
            input: logits ``(B, C, ...)``. Of a list of heads, only the first, which is the finest, is scored.
            target: masks ``(B, C, ...)``, or class indices ``(B, 1, ...)`` with ``to_onehot_y``.

        Returns:
            The scalar loss.

        Raises:
            ValueError: if the shapes do not match, or the channel count does not fit ``softmax`` or ``weight``.
        """
        logits, target = prepare_loss_inputs(input, target, self.to_onehot_y)
        weight = None if self.weight is None else self.weight.to(logits)
        if self.softmax:
            return self._compute_softmax_loss(logits, target, weight)
        return self._compute_binary_loss(logits, target.detach(), weight)

    def _compute_softmax_loss(self, logits: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
        class_count = logits.shape[1]
        if class_count == 1:
            raise ValueError("softmax=True needs two or more channels, but input has 1. Set softmax=False.")
        voxel_count = logits.numel() // class_count
        log_probabilities = logits.log_softmax(1)
        focal_target = target
        if self.gamma:
            error_probabilities = -log_probabilities.expm1()
            focal_target = target * error_probabilities.clamp_min(MIN_FOCAL_BASE) ** self.gamma
        if weight is None:
            return (focal_target * log_probabilities).sum() / -voxel_count

        weight = _expand_class_weights(weight, class_count)
        reduced_axes = [0, *range(2, logits.dim())]
        denominator = (weight * target.sum(reduced_axes)).sum() if self.normalize else voxel_count
        class_sums = (focal_target * log_probabilities).sum(reduced_axes)
        return (class_sums * (weight / -denominator)).sum()

    def _compute_binary_loss(self, logits: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
        voxel_weights = None
        if weight is not None:
            voxel_weights = torch.lerp(weight[0], weight[1], target)
            if self.normalize:
                voxel_weights = voxel_weights / voxel_weights.mean()
        if not self.gamma:
            return F.binary_cross_entropy_with_logits(logits, target, voxel_weights)
        focal_factors = (logits.sigmoid() - target).abs().clamp_min(MIN_FOCAL_BASE) ** self.gamma
        voxel_losses = F.binary_cross_entropy_with_logits(logits, target, voxel_weights, reduction="none")
        return (focal_factors * voxel_losses).mean()
