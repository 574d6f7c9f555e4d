"""``ConvMuon``'s update in a CUDA graph."""

import copy
from unittest.mock import Mock

import pytest
import torch

from monai_ext.optimizers import ConvMuon
from tests.gpu.support import requires_gpu
from tests.trainer_helpers import read_single_stdout_line

pytestmark = requires_gpu
STEP_COUNT = 6
CHANGE_STEP_INDEX = 2


def change_learning_rate(optimizer, first_step_state):
    optimizer.param_groups[0]["lr"] = 0.2


def change_momentum(optimizer, first_step_state):
    optimizer.param_groups[0]["betas"] = (0.0, 0.99)


def load_first_step_state(optimizer, first_step_state):
    optimizer.load_state_dict(first_step_state)


def run_optimizer(device, apply_change, step_count=STEP_COUNT):
    """Apply seeded random gradients to kernels of ten shapes, and return the optimizer and the final weights."""
    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(8 + index, 16, kernel_size=1 + index % 3) for index in range(10)]
    network = torch.nn.Sequential(*layers).to(device)
    generator = torch.Generator().manual_seed(0)
    optimizer = ConvMuon(network, lr=0.1)
    for step_index in range(step_count):
        for parameter in network.parameters():
            parameter.grad = torch.randn(parameter.shape, generator=generator).to(device)
        optimizer.step()
        if step_index == 0:
            first_step_state = copy.deepcopy(optimizer.state_dict())
        if step_index == CHANGE_STEP_INDEX:
            apply_change(optimizer, first_step_state)
    return optimizer, network.cpu().state_dict()


@pytest.mark.parametrize("apply_change", [change_learning_rate, change_momentum, load_first_step_state])
def test_the_captured_update_matches_the_cpu_update_after_a_change(apply_change):
    _, expected_weights = run_optimizer("cpu", apply_change)
    optimizer, weights = run_optimizer("cuda", apply_change)
    assert optimizer._replayer.graph is not None
    torch.testing.assert_close(weights, expected_weights, atol=0.02, rtol=0)


@pytest.fixture
def failing_capture(monkeypatch):
    monkeypatch.setattr("monai_ext.optimizers.capture_cuda_graph", Mock(side_effect=RuntimeError("no capture")))


def test_the_eager_update_matches_the_cpu_update_after_a_failed_capture(failing_capture):
    _, expected_weights = run_optimizer("cpu", change_learning_rate)
    optimizer, weights = run_optimizer("cuda", change_learning_rate)
    assert optimizer._replayer.graph is None
    torch.testing.assert_close(weights, expected_weights, atol=0.02, rtol=0)


def test_a_failed_capture_logs_one_warning(failing_capture, capsys):
    run_optimizer("cuda", change_learning_rate, step_count=4)
    assert "ConvMuon steps eagerly" in read_single_stdout_line(capsys)
