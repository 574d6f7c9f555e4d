"""Inference on 2D images and on volumes."""

from monai_ext.inferers.tiling import iter_logit_tiles
from monai_ext.inferers.windows import EnsembleInferer, SliceStackInferer

__all__ = ["EnsembleInferer", "SliceStackInferer", "iter_logit_tiles"]
