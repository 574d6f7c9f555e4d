"""A model's confidence in its mask."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from monai_ext.inferers.tiling import LogitTile
from monai_ext.networks.probabilities import convert_to_probabilities
from monai_ext.task import Task
from monai_ext.transforms.geometry import CHUNK_ELEMENT_COUNT

MASK_THRESHOLD = 0.5
PROBABILITY_NOISE_FLOOR = 0.02  # smaller probabilities are noise, which would accumulate over a large background


class ConfidenceEstimator:
    """Accumulates a case's logit tiles, and estimates the Dice of each region if the probabilities are calibrated.

    The estimate is ``2 Σ(p · mask) / (Σp + Σmask)``. It is 0 for an empty mask, which may be a false negative.
    """

    def __init__(self, task: Task) -> None:
        self.task = task
        self._sums = np.zeros((3, len(task.regions)))
        class_regions = [[class_index] for class_index in range(1, task.out_channels)]
        self._has_one_region_per_class = list(task.regions.values()) == class_regions

    def _compute_region_probabilities(self, logits: Tensor) -> Tensor:
        """Return ``(regions, voxels)`` for ``logits`` ``(C, ...)``."""
        probabilities = convert_to_probabilities(logits[None], self.task.softmax)[0].flatten(1)
        if not self.task.softmax:
            return probabilities
        if self._has_one_region_per_class:
            return probabilities[1:]
        return torch.stack([probabilities[class_indices].sum(0) for class_indices in self.task.regions.values()])

    def __call__(self, tile: LogitTile) -> LogitTile:
        """Accumulate ``tile``, and return it unchanged."""
        logits, _ = tile.get_logits_in_memory_order()
        chunk_size = max(1, CHUNK_ELEMENT_COUNT // logits[:, 0].numel())
        for chunk in logits.split(chunk_size, 1):
            probabilities = self._compute_region_probabilities(chunk)
            mask_probabilities = torch.threshold(probabilities, MASK_THRESHOLD, 0)
            expected_overlaps = mask_probabilities.sum(1)
            expected_sizes = torch.threshold(probabilities, PROBABILITY_NOISE_FLOOR, 0).sum(1)
            predicted_sizes = mask_probabilities.ceil_().sum(1)
            self._sums += torch.stack([expected_overlaps, expected_sizes, predicted_sizes]).cpu().numpy()
        return tile

    @property
    def region_confidences(self) -> dict[str, float]:
        """The estimated Dice of each region."""
        expected_overlaps, expected_sizes, predicted_sizes = self._sums
        confidences = 2 * expected_overlaps / np.maximum(expected_sizes + predicted_sizes, 1)
        return dict(zip(self.task.regions, confidences.tolist()))

    @property
    def case_confidence(self) -> float:
        """The mean estimated Dice of the regions whose masks are not empty, or 0 if all are."""
        confidences = [confidence for confidence in self.region_confidences.values() if confidence]
        return float(np.mean(confidences)) if confidences else 0.0
