"""The collective operations for training under ``torchrun``. They also work without a process group."""

from __future__ import annotations

import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from monai_ext.runtime.device import select_device
from monai_ext.runtime.errors import InputError

Value = TypeVar("Value")

# A rank may wait for as long as another takes to build its cache or to score the validation cases.
COLLECTIVE_TIMEOUT = timedelta(hours=6)


def is_launched_by_torchrun() -> bool:
    return "RANK" in os.environ


def start_process_group(device: str | torch.device = "auto") -> None:
    """Join the process group that ``torchrun``'s environment variables describe.

    Args:
        device: this rank's device, as for ``select_device``. CUDA uses NCCL if torch has it; the fallback is gloo.

    Raises:
        InputError: if ``torchrun`` did not start this process, or the device is ``mps``.
    """
    if not is_launched_by_torchrun():
        raise InputError("multi_gpu_train.json needs a launcher: torchrun --nproc_per_node N -m monai.bundle run ...")
    rank_device = select_device(device)
    if rank_device.type == "mps":
        raise InputError("Distributed training does not support mps. Omit multi_gpu_train.json, or use --device cpu.")
    if rank_device.type == "cuda":
        torch.cuda.set_device(rank_device)
    if not dist.is_initialized():
        backend = "nccl" if rank_device.type == "cuda" and dist.is_nccl_available() else "gloo"
        dist.init_process_group(backend, timeout=COLLECTIVE_TIMEOUT)


def stop_process_group() -> None:
    """Destroy the process group, if there are several ranks."""
    if get_world_size() > 1:
        dist.destroy_process_group()


def get_world_size() -> int:
    """Return the number of ranks, which is 1 without a process group."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def get_rank() -> int:
    """Return this process's rank, which is 0 without a process group."""
    return dist.get_rank() if get_world_size() > 1 else 0


def gather_from_all_ranks(value: Value) -> list[Value]:
    """Return every rank's ``value``, in rank order, on every rank."""
    values = [value] * get_world_size()
    if get_world_size() > 1:
        dist.all_gather_object(values, value)
    return values


def run_on_rank_zero(function: Callable[[], Value]) -> Value:
    """Call ``function`` on rank 0 only. Return its result, or raise its ``InputError``, on every rank."""
    if get_world_size() == 1:
        return function()
    broadcast_buffer: list[Any] = [None]
    if get_rank() == 0:
        try:
            broadcast_buffer[0] = function()
        except InputError as error:
            broadcast_buffer[0] = error
    dist.broadcast_object_list(broadcast_buffer)
    (result,) = broadcast_buffer
    if isinstance(result, InputError):
        raise result
    return result
