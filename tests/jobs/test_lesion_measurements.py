"""The measurements of shapes whose size and position are known."""

import numpy as np
import pytest
import torch

from monai_ext.inferers.tiling import LogitTile
from monai_ext.io.grid import Grid
from monai_ext.jobs.lesion_measurements import measure_predicted_lesions
from monai_ext.task import Task
from monai_ext.transforms.confidence import ConfidenceEstimator

TASK = Task("ct", ["ct"], ["lesion"])
AFFINE = np.array([[-2.0, 0, 0, 100], [0, 2, 0, 0], [0, 0, 5, 0], [0, 0, 0, 1]])


def measure_mask(mask, affine):
    """Measure ``mask`` as a prediction whose foreground has the probability 0.75."""
    confidence = ConfidenceEstimator(TASK)
    box = tuple(slice(0, size) for size in mask.shape)
    logits = torch.tensor(np.where(mask, np.log(3), -20))
    confidence(LogitTile(box, box, logits[None, None]))
    return measure_predicted_lesions({"classes": mask, "grid": Grid(mask.shape, affine)}, TASK, confidence)


@pytest.fixture
def mask():
    """A plate of 31 x 41 x 1 voxels, and a rod of 1 x 1 x 5."""
    mask = np.zeros((60, 50, 20), np.uint8)
    mask[10:41, 5:46, 3] = 1
    mask[50, 7, 10:15] = 1
    return mask


def test_volume_is_in_milliliters(mask):
    plate, _ = measure_mask(mask, AFFINE)["lesions"]
    assert plate["volume_ml"] == 31 * 41 * 0.02


def test_diameter_includes_one_voxel_size(mask):
    assert [row["diameter_mm"] for row in measure_mask(mask, AFFINE)["lesions"]] == [102, 22]


def test_centroid_is_in_voxel_and_patient_coordinates(mask):
    _, rod = measure_mask(mask, AFFINE)["lesions"]
    assert [rod[key] for key in ("i", "j", "k", "right_mm", "anterior_mm", "superior_mm")] == [50, 7, 12, 0, 14, 60]


def test_confidence_is_the_expected_dice(mask):
    assert measure_mask(mask, AFFINE)["regions"][0]["confidence"] == pytest.approx(1.5 / 1.75, abs=1e-4)


def test_placeholder_geometry_gives_no_volume(mask):
    assert measure_mask(mask, np.eye(4))["regions"][0]["volume_ml"] is None


def test_sizes_on_small_voxels_keep_their_significant_digits():
    mask = np.zeros((9, 9, 9), np.uint8)
    mask[2, 2, 2:5] = 1
    measurements = measure_mask(mask, np.diag([0.02, 0.02, 0.02, 1]))
    assert measurements["regions"][0]["volume_ml"] == pytest.approx(2.4e-8, abs=0)
    assert measurements["lesions"][0]["diameter_mm"] == 0.06
