"""Seeding the global random generators, and restoring their state."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

CPU = torch.device("cpu")


def seed_random_generators(*entropy: int, device: torch.device = CPU) -> None:
    """Seed Python, NumPy, and torch on the CPU and on ``device``, which must be the current device of its type."""
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


@contextmanager
def preserve_rng_state(device: torch.device = CPU) -> Iterator[None]:
    """Restore, on exit, the state of every generator that ``seed_random_generators`` seeds."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    accelerator_devices = [] if device.type == "cpu" else [device]
    try:
        with torch.random.fork_rng(accelerator_devices, device_type=device.type):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
