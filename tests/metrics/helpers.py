"""Grids and reference implementations that the tests of the metrics share."""

import numpy as np
import pytest
import torch
from monai.metrics import compute_hausdorff_distance

from monai_ext.io.grid import Grid
from monai_ext.metrics import score_case

parametrize_grids = pytest.mark.parametrize(
    ("shape", "spacing"), [((50, 40, 30), (0.8, 1.0, 2.5)), ((90, 70, 1), (1, 1, 1))], ids=["3d", "2d"]
)


def convert_to_batch(mask):
    return torch.tensor(mask)[None, None]


def compute_monai_hd95(predicted, true, spacing):
    distance = compute_hausdorff_distance(
        convert_to_batch(predicted), convert_to_batch(true), include_background=True, percentile=95, spacing=spacing
    )
    return distance.item()


def score_boxes(task, spacing, true_box, predicted_box):
    """Return the last region's row, for a true and a predicted box of the last class."""
    true = np.zeros((24, 24, 24), np.uint8)
    predicted = true.copy()
    true[true_box] = len(task.classes)
    predicted[predicted_box] = len(task.classes)
    grid = Grid(true.shape, np.diag([spacing, spacing, spacing, 1]))
    return score_case("", predicted, true, grid, task)[-1]
