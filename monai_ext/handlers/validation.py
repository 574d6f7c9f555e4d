"""Periodic validation, selection of the best epoch, and early stopping."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

from monai.engines import Evaluator
from monai.handlers import ValidationHandler

from monai_ext.inferers import SliceStackInferer
from monai_ext.runtime.console import get_logger
from monai_ext.runtime.distributed import get_world_size
from monai_ext.runtime.errors import InputError, make_unknown_name_error

logger = get_logger(__name__)

# One epoch's "epoch", "seconds", "progress" and "loss", and its validation metrics if it has any. The keys are stored.
HistoryRow = dict[str, Any]

MONITOR_NAMES = ("dice", "loss")
TRAINING_TO_VALIDATION_VOXEL_RATIO = 8


@runtime_checkable
class HasLossFunction(Protocol):
    """An evaluator that computes ``val_loss`` if its ``loss_function`` is not ``None``."""

    loss_function: Any


@runtime_checkable
class HasInferer(Protocol):
    """An evaluator that calls its network through an inferer."""

    inferer: Any


def _has_region_dice(row: HistoryRow) -> bool:
    return any(name.startswith("val_dice_") for name in row)


class BestEpochHandler(ValidationHandler):
    """Validates a ``FastTrainer`` periodically and after its last epoch, records the history, and stops early.

    Args:
        validator: the evaluator to run. It must compute ``val_mean_dice``.
        interval: the number of epochs between validations. ``"auto"`` is the smallest in which training processes
            eight times as many voxels as one validation.
        monitor: ``"dice"`` selects the epoch with the highest validation Dice, and ``"loss"`` the lowest loss.
        patience: stop after this many validations without a new best epoch. ``None`` never stops early.
        settled: once this fraction of the run is complete, only later epochs can be the best. Scores are noisy while
            the learning rate is high, so a small validation set could otherwise select a worse epoch by chance.

    Attributes:
        history: one row for each epoch.

    Raises:
        InputError: if ``monitor`` is unknown, or is ``"loss"`` and ``validator`` has no ``loss_function``.
    """

    def __init__(
        self,
        validator: Evaluator,
        interval: int | str = "auto",
        monitor: str = "dice",
        patience: int | None = None,
        settled: float = 0.0,
    ) -> None:
        if monitor not in MONITOR_NAMES:
            raise make_unknown_name_error("monitor", monitor, MONITOR_NAMES)
        has_loss_function = isinstance(validator, HasLossFunction) and validator.loss_function is not None
        if monitor == "loss" and not has_loss_function:
            raise InputError("monitor='loss' requires a validation loss. Set the loss_function of validate::evaluator.")
        super().__init__(1, validator)  # this handler runs after every epoch, and applies the interval itself
        self.evaluator = validator
        self.epoch_interval = interval
        self.monitor = monitor
        self.patience = patience
        self.best_epoch_start_fraction = settled
        self.history: list[HistoryRow] = []

    @property
    def validation_rows(self) -> list[HistoryRow]:
        """The rows of ``history`` that have validation metrics."""
        return [row for row in self.history if "val_mean_dice" in row]

    @property
    def best_row(self) -> HistoryRow | None:
        """The best epoch's row of ``history``, or ``None`` before the first validation."""
        validation_rows = self.validation_rows
        late_rows = [row for row in validation_rows if row["progress"] >= self.best_epoch_start_fraction]
        candidate_rows = late_rows or validation_rows
        if self.monitor == "loss":
            return min(candidate_rows, key=lambda row: row["val_loss"], default=None)
        if not any(map(_has_region_dice, candidate_rows)):
            candidate_rows = candidate_rows[::-1]  # every validation label is empty, so the last epoch wins the tie
        return max(candidate_rows, key=lambda row: row["val_mean_dice"], default=None)

    def __call__(self, engine: Any) -> None:
        epoch = engine.state.epoch
        row = {
            "epoch": epoch,
            "seconds": engine.elapsed_seconds,
            "progress": engine.progress,
            "loss": engine.state.metrics["loss"],
        }
        if engine.is_last_epoch or epoch % self._resolve_epoch_interval(engine) == 0:
            row |= self._run_validation(epoch)
        self.history.append(row)
        self._apply_early_stopping(engine)
        engine.state.metrics.update({name: value for name, value in row.items() if name.startswith("val_")})

    def state_dict(self) -> dict[str, Any]:
        """Return the state for ``checkpoint.pt``. Its keys are part of that file's format."""
        return {"history": self.history}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self.history = list(state_dict["history"])

    def _run_validation(self, epoch: int) -> dict[str, float]:
        """Run the evaluator, and return its scalar metrics."""
        self.evaluator.run(epoch)
        metrics = self.evaluator.state.metrics
        return {name: value for name, value in metrics.items() if isinstance(value, int | float)}

    def _apply_early_stopping(self, engine: Any) -> None:
        best_row = self.best_row
        if not best_row or not self.patience:
            return
        best_epoch = best_row["epoch"]
        validations_since_best = sum(row["epoch"] > best_epoch for row in self.validation_rows)
        if validations_since_best >= self.patience:
            logger.info(f"Stopping early: no improvement over epoch {best_epoch} in {self.patience} validations.")
            engine.stop_after_epoch()

    def _resolve_epoch_interval(self, engine: Any) -> int:
        if self.epoch_interval == "auto":
            loader = engine.data_loader
            voxels_per_step = math.prod(loader.patch_shape) * loader.batch_size * get_world_size()
            voxels_per_epoch = voxels_per_step * engine.state.epoch_length
            voxels_per_interval = TRAINING_TO_VALIDATION_VOXEL_RATIO * self._count_validation_voxels()
            self.epoch_interval = math.ceil(voxels_per_interval / voxels_per_epoch)
        return int(self.epoch_interval)

    def _count_validation_voxels(self) -> int:
        """Return the number of voxels that the network processes in one validation."""
        inferer = self.evaluator.inferer if isinstance(self.evaluator, HasInferer) else None
        entries = self.evaluator.data_loader.dataset.entries  # type: ignore[union-attr]
        voxel_counts = [entry.voxel_count for entry in entries]
        if isinstance(inferer, SliceStackInferer):
            return sum(voxel_count * inferer.count_forward_passes(voxel_count) for voxel_count in voxel_counts)
        return sum(voxel_counts)
