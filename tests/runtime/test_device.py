"""Selecting a device and its settings, on mocked hardware."""

from types import SimpleNamespace

import pytest
import torch

from monai_ext.runtime.device import (
    convert_to_channels_last,
    get_amp_dtype,
    is_out_of_memory_error,
    make_autocast_context,
    select_device,
)
from tests.support import assert_raises_input_error

MPS = torch.device("mps")
HARDWARE_AND_BEST_DEVICES = [({"gpu_count": 1, "has_mps": True}, "cuda:0"), ({"has_mps": True}, "mps"), ({}, "cpu")]


@pytest.mark.parametrize(("hardware", "expected_name"), HARDWARE_AND_BEST_DEVICES)
def test_auto_prefers_cuda_to_mps_to_the_cpu(hardware, expected_name, mock_hardware):
    mock_hardware(**hardware)
    assert str(select_device("auto")) == expected_name


@pytest.mark.parametrize(("hardware", "name"), HARDWARE_AND_BEST_DEVICES)
def test_an_available_device_is_selected_by_name(hardware, name, mock_hardware):
    mock_hardware(**hardware)
    assert str(select_device(name)) == name


def test_auto_avoids_mps_under_torchrun(mock_hardware, monkeypatch):
    mock_hardware(has_mps=True)
    monkeypatch.setenv("RANK", "0")
    assert select_device("auto").type == "cpu"


@pytest.mark.parametrize("name", ["mps", "cuda:0"])
def test_an_unavailable_device_is_rejected(name, mock_hardware):
    mock_hardware()
    with assert_raises_input_error(f"--device {name}", "--device cpu"):
        select_device(name)


@pytest.mark.parametrize(
    ("capability", "architectures"),
    [((8, 9), ["sm_80"]), ((12, 0), ["sm_90", "compute_90"]), ((12, 1), ["sm_120"]), ((9, 4), ["gfx942"])],
)
def test_a_gpu_with_compatible_kernels_is_selected(capability, architectures, mock_hardware):
    mock_hardware(1, capability, architectures)
    assert select_device().type == "cuda"


@pytest.mark.parametrize(
    ("capability", "architectures"),
    [((6, 1), ["sm_75", "sm_80", "compute_80"]), ((7, 0), ["sm_75"]), ((12, 0), ["sm_80", "sm_90a"])],
)
def test_a_gpu_without_compatible_kernels_is_rejected_by_name(capability, architectures, mock_hardware):
    mock_hardware(1, capability, architectures)
    major, minor = capability
    with assert_raises_input_error(f"Mock GPU (sm_{major}{minor})", architectures[0], "--device cpu"):
        select_device()


def test_mps_does_not_autocast():
    with make_autocast_context(MPS, get_amp_dtype(MPS)):
        assert not torch.is_autocast_enabled("mps")


def test_an_mps_tensor_keeps_its_memory_format():
    volume = SimpleNamespace(device=MPS, dim=lambda: 5, to=lambda memory_format: memory_format)
    assert convert_to_channels_last(volume) == torch.preserve_format


@pytest.mark.parametrize(
    "message",
    [
        "MPS backend out of memory (MPS allocated: 9 GB)",
        "DefaultCPUAllocator: not enough memory: you tried to allocate 9 bytes.",
    ],
    ids=["mps", "Windows"],
)
def test_an_allocator_failure_is_an_out_of_memory_error(message):
    assert is_out_of_memory_error(RuntimeError(message))
