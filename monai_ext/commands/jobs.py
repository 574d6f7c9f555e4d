"""``train``, ``evaluate`` and ``predict``: a bundle's three jobs. The keywords are those of ``open_job``."""

from __future__ import annotations

from typing import Any

from monai_ext.config import open_job


def train_model(**keywords: Any) -> None:
    """Train a model on ``dataset_dir``."""
    open_job("training", **keywords).run()


def evaluate_model(**keywords: Any) -> None:
    """Score the model ``ckpt`` on the held-out cases of ``dataset_dir``."""
    open_job("evaluation", **keywords).run()


def predict_masks(**keywords: Any) -> None:
    """Save the masks that the model ``ckpt`` predicts for ``dataset_dir``."""
    open_job("inference", **keywords).run()
