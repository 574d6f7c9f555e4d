"""The registry of named losses, from which the bundles' ``--loss`` option selects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from torch import Tensor, nn

from monai_ext.losses.cross_entropy import FocalCrossEntropyLoss
from monai_ext.losses.inputs import NetworkOutput, select_finest_head
from monai_ext.losses.tversky import FocalTverskyLoss
from monai_ext.runtime.errors import make_unknown_name_error


@dataclass(frozen=True)
class LossOptions:
    """The arguments of ``make_loss``, as each factory in ``LOSSES`` receives them. A factory reads those it needs.

    Args:
        softmax: whether the classes are exclusive, with the background in channel 0.
        class_weights: one weight per class, or two: for the background and for all other classes.
        batch: whether overlap losses sum over the whole batch.
        ignore_empty: whether overlap losses ignore a class that the target lacks.
        to_onehot_y: whether the target holds class indices ``(B, 1, ...)``.
    """

    softmax: bool
    class_weights: Sequence[float]
    batch: bool
    ignore_empty: bool
    to_onehot_y: bool


def _make_overlap_loss(options: LossOptions, **tversky_options: float) -> nn.Module:
    return FocalTverskyLoss(
        sigmoid=not options.softmax,
        softmax=options.softmax,
        include_background=not options.softmax,
        to_onehot_y=options.to_onehot_y,
        batch=options.batch,
        ignore_empty=options.ignore_empty,
        reduction="mean",
        **tversky_options,
    )


def _make_cross_entropy_loss(options: LossOptions, gamma: float = 0.0, is_weighted: bool = False) -> nn.Module:
    weight = options.class_weights if is_weighted else None
    return FocalCrossEntropyLoss(gamma, weight, options.softmax, options.to_onehot_y)


LOSSES: dict[str, Callable[[LossOptions], nn.Module]] = {
    "dice": partial(_make_overlap_loss, fn_weight=0.5, fp_weight=0.5, exponent=1.0, smooth=0.5),
    "tversky": partial(_make_overlap_loss, exponent=1.0),
    "focal_tversky": _make_overlap_loss,
    "cross_entropy": _make_cross_entropy_loss,
    "weighted_cross_entropy": partial(_make_cross_entropy_loss, is_weighted=True),
    "focal": partial(_make_cross_entropy_loss, gamma=2.0),
}
"""A factory for each lowercase name. Its module maps logits ``(B, C, ...)`` and a target to a scalar loss."""


class _LossSum(nn.ModuleList):
    """The sum of several losses on the finest head."""

    def forward(self, input: NetworkOutput, target: Tensor) -> Tensor:
        logits = select_finest_head(input)
        return sum([term(logits, target) for term in self])  # type: ignore[return-value]


def _make_terms(expression: str, options: LossOptions) -> list[nn.Module]:
    terms = []
    for term_name in expression.split("+"):
        name = term_name.strip().lower()
        if name not in LOSSES:
            raise make_unknown_name_error("loss", name, LOSSES)
        terms.append(LOSSES[name](options))
    return terms


def make_loss(
    name: str | nn.Module,
    softmax: bool = False,
    class_weights: Sequence[float] = (0.2, 1.2),
    batch: bool = True,
    ignore_empty: bool = False,
    to_onehot_y: bool = False,
) -> nn.Module:
    """Construct a loss by name.

    Args:
        name: a key of ``LOSSES``, or a sum such as ``"dice+cross_entropy"``. A module is returned unchanged, so a
            config can specify any loss in place of a name.
        softmax: whether the classes are exclusive, with the background in channel 0, which overlap losses exclude.
            Otherwise each channel has a sigmoid.
        class_weights: the ``weight`` of ``"weighted_cross_entropy"``. See ``FocalCrossEntropyLoss``.
        batch: whether overlap losses sum over the whole batch. Otherwise each image has the same weight, whatever the
            size of its lesions.
        ignore_empty: whether overlap losses ignore a class that the target lacks. It applies only in a sum with
            another kind of loss, such as cross-entropy, which then penalizes those false positives.
        to_onehot_y: whether the target holds class indices ``(B, 1, ...)``.

    Returns:
        A module that maps logits ``(B, C, ...)`` and a target to a scalar. Of a list of heads, it scores the finest.

    Raises:
        InputError: if a name is unknown.
    """
    if isinstance(name, nn.Module):
        return name
    options = LossOptions(softmax, class_weights, batch, ignore_empty, to_onehot_y)
    terms = _make_terms(name, options)
    if ignore_empty and all(isinstance(term, FocalTverskyLoss) for term in terms):
        terms = _make_terms(name, replace(options, ignore_empty=False))
    return _LossSum(terms)
