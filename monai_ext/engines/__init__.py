"""MONAI engines for training, validation and prediction."""

from monai_ext.engines.predictor import Predictor
from monai_ext.engines.trainer import FastTrainer
from monai_ext.engines.validator import Validator

__all__ = ["FastTrainer", "Predictor", "Validator"]
