"""Losses. Each sums in float32 or wider, and compiles to one graph."""

from monai_ext.losses.cross_entropy import FocalCrossEntropyLoss
from monai_ext.losses.deep_supervision import DeepFocalTverskyLoss, DeepPyramidLoss, MultiHeadLoss
from monai_ext.losses.factory import LOSSES, LossOptions, make_loss
from monai_ext.losses.tversky import FocalTverskyLoss

__all__ = [
    "LOSSES",
    "DeepFocalTverskyLoss",
    "DeepPyramidLoss",
    "FocalCrossEntropyLoss",
    "FocalTverskyLoss",
    "LossOptions",
    "MultiHeadLoss",
    "make_loss",
]
