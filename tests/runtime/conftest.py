from unittest.mock import Mock

import pytest
import torch


@pytest.fixture
def mock_hardware(monkeypatch):
    """A function that simulates a machine's accelerators, and the CUDA architectures of its torch build."""

    def apply_mocks(gpu_count=0, capability=(8, 6), architectures=("sm_75", "sm_80", "sm_90a"), has_mps=False):
        return_values = {
            "is_available": gpu_count > 0,
            "device_count": gpu_count,
            "get_device_capability": capability,
            "get_arch_list": architectures,
            "get_device_name": "Mock GPU",
            "set_device": None,
        }
        for function_name, return_value in return_values.items():
            monkeypatch.setattr(torch.cuda, function_name, Mock(return_value=return_value))
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: has_mps)
        monkeypatch.setattr("monai_ext.runtime.device.has_mps_kernels", lambda spatial_dims: has_mps)

    return apply_mocks
