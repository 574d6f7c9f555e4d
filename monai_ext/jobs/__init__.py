"""The jobs that the bundles run as ``training``, ``evaluation`` and ``inference``."""

from monai_ext.jobs.evaluation import EvaluationJob
from monai_ext.jobs.inference import InferenceJob
from monai_ext.jobs.scores import Scores
from monai_ext.jobs.training import TrainingJob

__all__ = ["EvaluationJob", "InferenceJob", "Scores", "TrainingJob"]
