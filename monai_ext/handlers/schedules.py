"""Schedules for a trainer. Each depends only on the position in the run, so it has no state to checkpoint."""

from __future__ import annotations

from ignite.engine import Engine, Events
from torch import nn
from torch.optim import Optimizer

from monai_ext.engines.trainer import FastTrainer
from monai_ext.losses import FocalTverskyLoss

MIN_RAMP_FACTOR = 0.01  # keeps the learning rate above zero at the start of warm-up and at the end of cool-down


class ExponentSchedule:
    """Increases the exponent of each ``FocalTverskyLoss`` in steps, up to 1. It works with any ignite engine.

    The defaults are those of the thesis.

    Args:
        loss: a ``FocalTverskyLoss``, or a module that contains some. Terms whose exponent is initially 1, which are
            plain Tversky or Dice losses, are not scheduled.
        start: the exponent in the first epoch.
        step: the increment of the exponent.
        every: the number of epochs between increments.
    """

    def __init__(self, loss: nn.Module, start: float = 0.7, step: float = 0.05, every: int = 5) -> None:
        self.focal_losses = [
            module for module in loss.modules() if isinstance(module, FocalTverskyLoss) and module.exponent != 1
        ]
        self.initial_exponent = start
        self.exponent_increment = step
        self.epoch_interval = every

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self)

    def __call__(self, engine: Engine) -> None:
        increment_count = (engine.state.epoch - 1) // self.epoch_interval
        exponent = min(1.0, self.initial_exponent + self.exponent_increment * increment_count)
        for focal_loss in self.focal_losses:
            focal_loss.exponent.fill_(exponent)


class RateSchedule:
    """Sets the learning rates before each step of a ``FastTrainer``. The factors of all options are multiplied.

    Args:
        optimizer: the optimizer. Its learning rates at construction are the base rates.
        warm_up: the initial fraction of the run over which the rate rises linearly from near zero.
        cool_down: the final fraction of the run over which the rate falls linearly to near zero.
        step_decay: divides the rate by ``1 + step_decay * completed_steps``.
        epoch_decay: multiplies the rate after each ``every`` epochs.
        every: the number of epochs between applications of ``epoch_decay``.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        warm_up: float = 0.0,
        cool_down: float = 0.0,
        step_decay: float = 0.0,
        epoch_decay: float = 1.0,
        every: int = 1,
    ) -> None:
        self.optimizer = optimizer
        self.base_learning_rates = [group["lr"] for group in optimizer.param_groups]
        self.warmup_fraction = warm_up
        self.decay_fraction = cool_down
        self.step_decay = step_decay
        self.epoch_decay = epoch_decay
        self.epoch_interval = every

    def attach(self, engine: FastTrainer) -> None:
        engine.add_event_handler(Events.ITERATION_STARTED, self)

    def __call__(self, engine: FastTrainer) -> None:
        progress = engine.progress
        decay_count = (engine.state.epoch - 1) // self.epoch_interval
        completed_steps = engine.state.iteration - 1
        factor = self.epoch_decay**decay_count / (1 + self.step_decay * completed_steps)
        if self.warmup_fraction:
            factor *= min(1.0, MIN_RAMP_FACTOR + progress / self.warmup_fraction)
        if self.decay_fraction:
            factor *= min(1.0, MIN_RAMP_FACTOR + (1 - progress) / self.decay_fraction)
        for group, base_learning_rate in zip(self.optimizer.param_groups, self.base_learning_rates):
            group["lr"] = base_learning_rate * factor
