"""Timing the steps and epochs of an ignite trainer."""

from typing import NamedTuple

import numpy as np
from ignite.engine import Events

from benchmarks.environment import HAS_CUDA
from benchmarks.timing import get_synchronized_time


class TrainingTimes(NamedTuple):
    """The duration of one step, and of one epoch including its validation and any checkpoint."""

    step_seconds: float
    epoch_seconds: float


def aggregate_epoch_times(durations):
    """Return the mean without the first epoch, which includes setup, on a GPU; and on a shared CPU, the minimum."""
    return np.mean(durations[1:]) if HAS_CUDA else np.min(durations)


class EpochTimer:
    """Times each epoch of ``trainer``. ``before_epoch``, if given, runs before each epoch and is not timed."""

    def __init__(self, trainer, before_epoch=None):
        self.steps_per_epoch = trainer.state.epoch_length
        self.before_epoch = before_epoch
        self._start_time = None
        self._training_durations = []
        self._epoch_durations = []
        trainer.add_event_handler(Events.EPOCH_STARTED, self._start_epoch)
        trainer.add_event_handler(Events.ITERATION_COMPLETED(every=self.steps_per_epoch), self._finish_steps)
        trainer.add_event_handler(Events.COMPLETED, self._finish_epoch)

    def compute_times(self):
        step_seconds = aggregate_epoch_times(self._training_durations) / self.steps_per_epoch
        return TrainingTimes(step_seconds, aggregate_epoch_times(self._epoch_durations))

    def _start_epoch(self):
        # An epoch ends only here, because handlers that are attached later can still run at EPOCH_COMPLETED.
        self._finish_epoch()
        if self.before_epoch:
            self.before_epoch()
        self._start_time = get_synchronized_time()

    def _finish_steps(self):
        self._training_durations.append(get_synchronized_time() - self._start_time)

    def _finish_epoch(self):
        if self._start_time is not None:
            self._epoch_durations.append(get_synchronized_time() - self._start_time)
