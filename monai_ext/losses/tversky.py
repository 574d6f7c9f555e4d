"""The Focal Tversky loss."""

import torch
import torch.nn.functional as F
from monai.utils import LossReduction
from torch import Tensor

from monai_ext.losses.inputs import NetworkOutput, prepare_loss_inputs
from monai_ext.runtime.private_apis import LossBase

ZERO_LOSS_THRESHOLD = 1e-7
MIN_DENOMINATOR = 1e-12  # used if smooth is 0


class FocalTverskyLoss(LossBase):
    """Focal Tversky loss: the class mean of ``(1 - TI) ** exponent``. The defaults are the paper's.

    ``TI = (TP + smooth) / (TP + fn_weight * FN + fp_weight * FP + smooth)``. Where ``1 - TI`` is 1e-7 or less, the
    loss and its gradient are zero, since exponents below one have infinite slope at zero.

    As with MONAI's losses, set ``sigmoid`` or ``softmax`` to pass a network's logits.

    Args:
        fn_weight: the cost of a false negative. The thesis calls this alpha; MONAI calls it beta.
        fp_weight: the cost of a false positive.
        exponent: the thesis's ``1 / gamma``. It is a buffer, so a schedule causes no recompilation.
        include_background: whether to include channel 0.
        to_onehot_y: whether the target holds class indices ``(B, 1, ...)``.
        sigmoid: whether the input holds logits of independent classes.
        softmax: whether the input holds logits of exclusive classes. With neither, it holds probabilities.
        reduction: ``"mean"``, ``"sum"``, or ``"none"`` for shape ``(C,)``, or ``(B, C)`` without ``batch``.
        smooth: the voxel count that is added to the numerator and the denominator.
        batch: whether to sum over the whole batch before dividing, which keeps empty slices informative.
        ignore_empty: whether a class that the target lacks has zero loss. Otherwise a few false positives in an empty
            image cost as much as a missed lesion, which biases the network toward empty predictions.

    Raises:
        ValueError: if both ``sigmoid`` and ``softmax`` are set, or a number is out of range.
    """

    exponent: Tensor

    def __init__(
        self,
        fn_weight: float = 0.7,
        fp_weight: float = 0.3,
        exponent: float = 0.75,
        *,
        include_background: bool = True,
        to_onehot_y: bool = False,
        sigmoid: bool = False,
        softmax: bool = False,
        reduction: LossReduction | str = "mean",
        smooth: float = 1.0,
        batch: bool = True,
        ignore_empty: bool = False,
    ) -> None:
        super().__init__(reduction=LossReduction(reduction).value)
        if sigmoid and softmax:
            raise ValueError("sigmoid=True and softmax=True are mutually exclusive. Set only one.")
        if exponent <= 0:
            raise ValueError(f"exponent must be positive, got {exponent}.")
        for name, value in {"fn_weight": fn_weight, "fp_weight": fp_weight, "smooth": smooth}.items():
            if value < 0:
                raise ValueError(f"{name} must not be negative, got {value}.")
        self.fn_weight = fn_weight
        self.fp_weight = fp_weight
        self.smooth = smooth
        self.include_background = include_background
        self.to_onehot_y = to_onehot_y
        self.sigmoid = sigmoid
        self.softmax = softmax
        self.batch = batch
        self.ignore_empty = ignore_empty
        self.register_buffer("exponent", torch.tensor(exponent, dtype=torch.float32))

    def forward(self, input: NetworkOutput, target: Tensor) -> Tensor:
        """Compute the loss.

        Args:
            input: predictions ``(B, C, ...)``. Of a list of heads, only the first, which is the finest, is scored.
            target: masks ``(B, C, ...)``, or class indices ``(B, 1, ...)`` with ``to_onehot_y``.

        Returns:
            The loss, reduced by ``reduction``.

        Raises:
            ValueError: if the shapes do not match, or one channel is combined with ``softmax`` or
                ``include_background=False``.
        """
        input, target = prepare_loss_inputs(input, target, self.to_onehot_y)
        if input.shape[1] == 1 and (self.softmax or not self.include_background):
            raise ValueError(
                "softmax=True and include_background=False need two or more channels, but input has 1. "
                "Use sigmoid=True and include_background=True."
            )
        if self.sigmoid:
            input = input.sigmoid()
        elif self.softmax:
            input = input.softmax(1)
        if not self.include_background:
            input = input[:, 1:]
            target = target[:, 1:]

        # FN and FP follow from three sums, so neither needs a full-size tensor.
        spatial_axes = list(range(2, input.dim()))
        reduced_axes = [0, *spatial_axes] if self.batch else spatial_axes
        true_positives = (input * target).sum(reduced_axes)
        predicted_sum = input.sum(reduced_axes)
        target_sum = target.sum(reduced_axes)
        weighted_false_negatives = self.fn_weight * (target_sum - true_positives)
        false_positives = predicted_sum - true_positives
        weighted_errors = torch.add(weighted_false_negatives, false_positives, alpha=self.fp_weight)
        tversky_loss = weighted_errors / (true_positives + weighted_errors + (self.smooth or MIN_DENOMINATOR))

        loss = F.threshold(tversky_loss, ZERO_LOSS_THRESHOLD, 0.0) ** self.exponent.to(tversky_loss.dtype)
        if self.ignore_empty:
            loss = loss * (target_sum > 0)
        if self.reduction == "none":
            return loss
        return loss.mean() if self.reduction == "mean" else loss.sum()
