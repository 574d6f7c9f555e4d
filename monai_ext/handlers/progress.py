"""Reporting a run's progress on the console and to TensorBoard."""

from __future__ import annotations

from pathlib import Path

from ignite.engine import Engine, Events
from monai.handlers import TensorBoardStatsHandler
from tqdm import tqdm

from monai_ext.engines.trainer import FastTrainer
from monai_ext.runtime.console import create_progress_bar, get_logger
from monai_ext.runtime.distributed import get_rank

logger = get_logger(__name__)

BAR_FORMAT = "Training {percentage:3.0f}%|{bar}| {elapsed} elapsed, {remaining} remaining{postfix}"
MAX_DISPLAYED_PROGRESS = 0.999  # validation follows the last step
LOG_INTERVAL_COUNT = 10


class ProgressHandler:
    """Displays a ``FastTrainer``'s progress bar with the remaining time, and logs one line per tenth of the run.

    List it after ``BestEpochHandler``, so that it reports the current epoch's validation Dice.
    """

    def attach(self, engine: FastTrainer) -> None:
        engine.add_event_handler(Events.STARTED, self._open_bar)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._update_bar)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._report_epoch)
        engine.add_event_handler(Events.COMPLETED, self._close_bar)

    def _open_bar(self, engine: FastTrainer) -> None:
        self._bar: tqdm = create_progress_bar(
            total=1.0, initial=engine.progress, bar_format=BAR_FORMAT, smoothing=0, leave=False, delay=0
        )
        self._last_logged_interval = -1

    def _update_bar(self, engine: FastTrainer) -> None:
        self._bar.update(min(engine.progress, MAX_DISPLAYED_PROGRESS) - self._bar.n)

    def _close_bar(self) -> None:
        self._bar.close()

    def _report_epoch(self, engine: FastTrainer) -> None:
        metrics = engine.state.metrics
        summary = f"{engine.state.epoch}, loss {metrics['loss']:.3f}"
        if "val_mean_dice" in metrics:
            summary += f", latest validation Dice {metrics['val_mean_dice']:.3f}"
        self._bar.set_postfix_str(f"epoch {summary}", refresh=False)
        interval_index = int(LOG_INTERVAL_COUNT * engine.progress)
        if interval_index > self._last_logged_interval or engine.is_last_epoch:
            self._last_logged_interval = interval_index
            logger.info(f"Epoch {summary}")


class TensorBoardHandler:
    """Writes each epoch's metrics with MONAI's ``TensorBoardStatsHandler``, on rank 0.

    The event file is created at the end of the first epoch, so parsing a config writes nothing.

    Args:
        log_dir: the directory of the event file.
    """

    def __init__(self, log_dir: str | Path) -> None:
        self.log_dir = log_dir

    def attach(self, engine: Engine) -> None:
        self._stats_handler: TensorBoardStatsHandler | None = None
        if get_rank() == 0:
            engine.add_event_handler(Events.EPOCH_COMPLETED, self._write_metrics)
            engine.add_event_handler(Events.COMPLETED, self._close_writer)

    def _write_metrics(self, engine: Engine) -> None:
        if self._stats_handler is None:
            self._stats_handler = TensorBoardStatsHandler(log_dir=str(self.log_dir), iteration_log=False)
        self._stats_handler.epoch_completed(engine)

    def _close_writer(self) -> None:
        if self._stats_handler is not None:
            self._stats_handler.close()
