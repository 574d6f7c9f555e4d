from typing import NamedTuple

import pytest
import torch
from monai.metrics import CalibrationErrorMetric

from monai_ext.metrics.calibration import compute_calibration_bins, summarize_calibration
from monai_ext.task import Task


class CalibratedCase(NamedTuple):
    """Predictions, and a label that was sampled from them."""

    task: Task
    logits: torch.Tensor
    region_probabilities: torch.Tensor
    label: torch.Tensor

    def summarize_scaled_logits(self, scale):
        return summarize_calibration(compute_calibration_bins(scale * self.logits, self.label, self.task), self.task)


@pytest.fixture(scope="module", params=[True, False], ids=["softmax", "sigmoid"])
def case(request):
    softmax = request.param
    torch.manual_seed(0)
    task = Task("ct", ["ct"], ["a", "b"], {"both": ["a", "b"], "b": ["b"]}, softmax)
    class_probabilities = torch.randn(3, 60, 50, 20).mul(2).softmax(0)
    label = torch.distributions.Categorical(class_probabilities.movedim(0, -1)).sample()
    region_probabilities = torch.stack([class_probabilities[1:].sum(0), class_probabilities[2]])
    logits = class_probabilities.log() if softmax else region_probabilities.logit()
    return CalibratedCase(task, logits, region_probabilities, label)


def test_expected_calibration_error_matches_monai(case):
    region_masks = case.task.compute_region_masks(case.label[None, None]).float()
    expected = CalibrationErrorMetric(10)(case.region_probabilities[None], region_masks)[0].tolist()
    regions = case.summarize_scaled_logits(1)["calibration"]
    assert [scores["ece"] for scores in regions.values()] == pytest.approx(expected, abs=1e-4)


def test_calibrated_logits_have_a_small_error(case):
    assert case.summarize_scaled_logits(1)["calibration_error"] < 0.01


def test_overconfident_logits_have_a_large_error(case):
    assert case.summarize_scaled_logits(5)["calibration_error"] > 0.08
