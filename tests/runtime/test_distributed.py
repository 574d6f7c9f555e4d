"""Starting a process group, on mocked hardware."""

from unittest.mock import Mock

import pytest
import torch

from monai_ext.runtime.distributed import start_process_group
from tests.support import assert_raises_input_error


@pytest.fixture(autouse=True)
def simulate_torchrun(monkeypatch):
    monkeypatch.setenv("RANK", "0")


def test_mps_is_rejected(mock_hardware):
    mock_hardware(has_mps=True)
    with assert_raises_input_error("mps", "multi_gpu_train.json", "--device cpu"):
        start_process_group("mps")


@pytest.mark.parametrize(("has_nccl", "expected_backend"), [(True, "nccl"), (False, "gloo")])
def test_gpus_use_nccl_if_it_is_available(has_nccl, expected_backend, mock_hardware, monkeypatch):
    mock_hardware(gpu_count=1)
    initialization_mock = Mock()
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: has_nccl)
    monkeypatch.setattr(torch.distributed, "init_process_group", initialization_mock)
    start_process_group()
    assert initialization_mock.call_args.args == (expected_backend,)
