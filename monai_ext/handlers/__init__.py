"""Handlers for a trainer: schedules, validation and progress reporting."""

from monai_ext.handlers.progress import ProgressHandler, TensorBoardHandler
from monai_ext.handlers.schedules import ExponentSchedule, RateSchedule
from monai_ext.handlers.validation import BestEpochHandler

__all__ = ["BestEpochHandler", "ExponentSchedule", "ProgressHandler", "RateSchedule", "TensorBoardHandler"]
