"""Measuring the time of a training run, consistently across ranks and across resumptions."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist

from monai_ext.runtime.distributed import get_world_size
from monai_ext.runtime.stopwatch import Stopwatch

BROADCAST_STEP_INTERVAL = 10


class TrainingTimer:
    """Counts a run's seconds at the end of each step.

    Attributes:
        elapsed_seconds: the total, including the time before the run was resumed.
        setup_seconds: the part of the total up to the end of each process's first step, which may compile.
    """

    def __init__(self) -> None:
        self.elapsed_seconds = 0.0
        self.setup_seconds = 0.0

    @property
    def seconds_excluding_setup(self) -> float:
        """The seconds that count toward a time limit."""
        return self.elapsed_seconds - self.setup_seconds

    @contextmanager
    def measure_time(self) -> Iterator[None]:
        """Continue counting from ``elapsed_seconds`` for the duration of the block."""
        self._stopwatch = Stopwatch(self.elapsed_seconds)
        self._is_first_step = True
        with self._stopwatch:
            yield

    def record_step(self, iteration: int, device: torch.device, has_time_limit: bool) -> bool:
        """Update the counts after step number ``iteration``, and return whether they were updated.

        Under a time limit, all ranks must agree on the learning rate and on the last step. They then use the time
        of rank 0, which is broadcast only every ``BROADCAST_STEP_INTERVAL`` steps.
        """
        seconds = self._stopwatch.read_seconds()
        if has_time_limit and get_world_size() > 1:
            if iteration % BROADCAST_STEP_INTERVAL != 1 and not self._is_first_step:
                return False
            seconds_tensor = torch.tensor(seconds, device=device)
            dist.broadcast(seconds_tensor, 0)
            seconds = float(seconds_tensor)
        if self._is_first_step:
            self.setup_seconds += seconds - self.elapsed_seconds
            self._is_first_step = False
        self.elapsed_seconds = seconds
        return True
