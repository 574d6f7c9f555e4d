"""Saving the state of a training run, and restoring it."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from torch import Tensor

from monai_ext.engines import FastTrainer
from monai_ext.handlers import BestEpochHandler
from monai_ext.protocols import Stateful
from monai_ext.runtime.console import get_logger
from monai_ext.store import records
from monai_ext.store.weights import copy_weights_to_cpu

logger = get_logger(__name__)

MAX_CHECKPOINT_TIME_FRACTION = 0.05


@runtime_checkable
class SchedulerHandler(Protocol):
    """A handler whose state is in its learning rate scheduler, such as MONAI's ``LrScheduleHandler``."""

    lr_scheduler: Any


def _list_stateful_handlers(handlers: Sequence[Any]) -> list[Stateful]:
    candidates = [handler.lr_scheduler if isinstance(handler, SchedulerHandler) else handler for handler in handlers]
    return [candidate for candidate in candidates if isinstance(candidate, Stateful)]


class CheckpointManager:
    """Keeps the best weights, and saves a checkpoint after each epoch for which that takes under 5% of the time.

    Args:
        trainer: the trainer whose state is saved.
        handlers: the trainer's handlers. Those with a ``state_dict`` are saved too.
        validation_handler: the handler that selects the best epoch.
        path: the checkpoint file.
        save_best_weights: called after a checkpoint, if the best weights have changed since the last one.
    """

    def __init__(
        self,
        trainer: FastTrainer,
        handlers: Sequence[Any],
        validation_handler: BestEpochHandler,
        path: Path,
        save_best_weights: Callable[[Mapping[str, Tensor]], None],
    ) -> None:
        self.trainer = trainer
        self.stateful_handlers = _list_stateful_handlers(handlers)
        self.validation_handler = validation_handler
        self.path = path
        self.save_best_weights = save_best_weights
        self._best_weights: dict[str, Tensor] | None = None
        self._has_unsaved_best_weights = False
        self._next_save_time = 0.0

    def get_best_weights(self) -> dict[str, Tensor]:
        """Return the best epoch's weights, or the current ones if no epoch has been selected."""
        return self._best_weights or copy_weights_to_cpu(self.trainer.network)

    def save_checkpoint(self) -> None:
        """Handle the end of an epoch."""
        if self.validation_handler.best_row is self.validation_handler.history[-1]:
            self._best_weights = copy_weights_to_cpu(self.trainer.network)
            self._has_unsaved_best_weights = True
        start_time = time.monotonic()
        if start_time < self._next_save_time and not self.trainer.is_last_epoch:
            return

        handler_states = [handler.state_dict() for handler in self.stateful_handlers]
        checkpoint = self.trainer.create_snapshot() | {"best": self._best_weights, "handlers": handler_states}
        records.save_record(self.path, checkpoint)
        if self._has_unsaved_best_weights:
            self.save_best_weights(self.get_best_weights())
            self._has_unsaved_best_weights = False
        save_seconds = time.monotonic() - start_time
        self._next_save_time = start_time + save_seconds / MAX_CHECKPOINT_TIME_FRACTION

    def _restore_from_model_file(self, record: Mapping[str, Any]) -> None:
        """Restore a model file's weights and history. The optimizer keeps its initial state."""
        last_row = record["history"][-1]
        epoch = last_row["epoch"]
        snapshot = self.trainer.create_snapshot()
        snapshot["model"] = record["model"]
        snapshot["position"] = {"epoch": epoch, "iteration": epoch * self.trainer.state.epoch_length}
        snapshot["seconds"] = [last_row["seconds"], 0.0]
        self.trainer.restore_snapshot(snapshot)
        self.validation_handler.history = [
            row | {"progress": row["progress"] * self.trainer.progress} for row in record["history"]
        ]
        if self.trainer.progress >= 1:
            self.trainer.stop_after_epoch()
        self._best_weights = record["model"]
        logger.info(f"Continuing from the model's weights, after epoch {epoch}.")

    def restore_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        """Restore the content of a checkpoint, or of a model file."""
        if "optimizer" not in checkpoint:
            self._restore_from_model_file(checkpoint)
            return
        self.trainer.restore_snapshot(checkpoint)
        for handler, state in zip(self.stateful_handlers, checkpoint["handlers"]):
            handler.load_state_dict(state)
        self._best_weights = checkpoint["best"]
        self._has_unsaved_best_weights = self._best_weights is not None
        logger.info(f"Resuming after epoch {self.trainer.state.epoch}.")
