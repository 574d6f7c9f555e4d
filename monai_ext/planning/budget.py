"""The compute and memory budget of a run. Throughputs are nominal, so that a plan never depends on a timing."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from monai_ext.runtime.device import get_amp_dtype, select_device
from monai_ext.runtime.resources import get_memory_limit
from monai_ext.runtime.threads import limit_thread_count

CORE_FLOPS = 40e9
MPS_FLOPS = 1e12
GPU_FLOPS = 15e12
MAX_EFFECTIVE_CORE_COUNT = 16
CORE_SCALING_EXPONENT = 0.75
CPU_AMP_SPEEDUP = 2

ACTIVATION_BYTES = 2.5 * 2**30  # leaves memory on an 8 GB GPU for the gradients, validation and some resident cases
MIN_ACTIVATION_BYTES = 2**25
PROCESS_BYTES = 2**30  # the libraries and one loaded case
HOST_BYTES_PER_ACTIVATION_BYTE = 4  # activations are counted in half precision, and without their gradients

MINUTES_PER_MILLION_VOXELS = 4  # the default training time grows with the cube root of the dataset size
MIN_DEFAULT_MINUTES = 2
MAX_DEFAULT_MINUTES = 60
MAX_DEFAULT_GPU_MINUTES = 120

REFERENCE_RUN_FLOPS = 1e13
REFERENCE_STEP_COUNT = 2200
STEP_COUNT_EXPONENT = 0.45
MIN_STEP_COUNT = 100
MAX_STEP_COUNT = 250_000


@dataclass(frozen=True)
class Hardware:
    """The nominal capacity of a training device.

    Args:
        name: a description for messages.
        flops: the floating-point operations per second that a training step achieves.
        activation_bytes: the memory available for a step's activations, counted in half precision.
    """

    name: str
    flops: float
    activation_bytes: float = ACTIVATION_BYTES

    @staticmethod
    def from_device(device: str | torch.device = "auto") -> Hardware:
        """Return the capacity of ``device``, within this process's CPU and memory limits.

        Args:
            device: a torch device, its name, or ``"auto"``.

        Raises:
            InputError: if ``device`` is not available.
        """
        device = select_device(device)
        if device.type == "cuda":
            return Hardware("a GPU", GPU_FLOPS)
        available_bytes = (get_memory_limit() - PROCESS_BYTES) / HOST_BYTES_PER_ACTIVATION_BYTE
        activation_bytes = float(np.clip(available_bytes, MIN_ACTIVATION_BYTES, ACTIVATION_BYTES))
        if device.type != "cpu":
            return Hardware("a GPU", MPS_FLOPS, activation_bytes)
        core_count = limit_thread_count()
        flops = CORE_FLOPS * min(core_count, MAX_EFFECTIVE_CORE_COUNT) ** CORE_SCALING_EXPONENT
        if get_amp_dtype(device):
            flops *= CPU_AMP_SPEEDUP
        name = "1 CPU core" if core_count == 1 else f"{core_count} CPU cores"
        return Hardware(name, flops, activation_bytes)


class StepBudget(NamedTuple):
    """The floating-point operations and the activation memory available to one training step."""

    flops: float
    activation_bytes: float


def estimate_training_minutes(total_voxel_count: float, hardware: Hardware) -> int:
    """Return the default training time for a dataset of ``total_voxel_count`` voxels."""
    minutes = MINUTES_PER_MILLION_VOXELS * (total_voxel_count / 1e6) ** (1 / 3)
    max_minutes = MAX_DEFAULT_GPU_MINUTES if hardware.flops >= GPU_FLOPS else MAX_DEFAULT_MINUTES
    return round(float(np.clip(minutes, MIN_DEFAULT_MINUTES, max_minutes)))


def compute_step_count(run_flops: float) -> int:
    """Return a run's number of steps. It grows sublinearly, so a larger budget also widens the network and patch."""
    step_count = REFERENCE_STEP_COUNT * (run_flops / REFERENCE_RUN_FLOPS) ** STEP_COUNT_EXPONENT
    return round(float(np.clip(step_count, MIN_STEP_COUNT, MAX_STEP_COUNT)))


def compute_step_budget(minutes: float, hardware: Hardware) -> StepBudget:
    """Return the budget of each step of a run that trains for ``minutes``."""
    run_flops = 60 * minutes * hardware.flops
    return StepBudget(run_flops / compute_step_count(run_flops), hardware.activation_bytes)
