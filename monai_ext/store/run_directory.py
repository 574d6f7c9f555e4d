"""The output directory of a training run: starting, resuming, replacing and finishing the run in it."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any, NamedTuple, cast

from monai_ext.runtime.console import get_logger
from monai_ext.runtime.errors import InputError, raise_input_errors
from monai_ext.store import records
from monai_ext.store.manifest import OutputManifest
from monai_ext.store.model_file import MODEL_FILENAME, read_model_record
from monai_ext.store.run_record import RunRecord, describe_run_differences, extends_finished_run

logger = get_logger(__name__)

CHECKPOINT_FILENAME = "checkpoint.pt"
RUN_FILENAMES = (MODEL_FILENAME, CHECKPOINT_FILENAME, "split.json", "scores.csv", "summary.json", "report.html")


class RunConflictError(InputError):
    """An output directory holds a run with other settings or other data."""


class ResumePoint(NamedTuple):
    """Where training starts.

    Attributes:
        checkpoint: the content of a checkpoint or a model file to restore, or ``None`` for a new run.
        is_finished: the run has already finished, so nothing remains to be done.
    """

    checkpoint: dict[str, Any] | None = None
    is_finished: bool = False


class RunDirectory:
    """The files of one training run."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.record_path = self.path / "run.json"
        self.model_path = self.path / MODEL_FILENAME
        self.checkpoint_path = self.path / CHECKPOINT_FILENAME

    def _read_record(self) -> RunRecord:
        """Return the content of ``run.json``, which is empty if there is no such file."""
        if not self.record_path.exists():
            return {}
        record = records.load_record(self.record_path)
        if not record.keys() >= {"settings", "finished", "demo"}:
            raise InputError(f"{self.record_path} was not written by monai_ext. Choose another --output_dir.")
        return cast(RunRecord, record)

    def _has_weights(self) -> bool:
        return self.checkpoint_path.exists() or self.model_path.exists()

    def read_settings(self) -> dict[str, Any]:
        """Return the run's settings. They are empty unless a run on real data has saved weights here."""
        record = self._read_record()
        if record and self._has_weights() and not record["demo"]:
            return record["settings"]
        return {}

    def get_task_config(self) -> dict[str, Any]:
        return self._read_record()["model_config"]["task"]

    def get_unfinished_digests(self) -> set[str]:
        """Return the digests of the images and labels of an unfinished run, or an empty set if there is none."""
        record = self._read_record()
        if not self.read_settings() or record["finished"]:
            return set()
        digests = set()
        for case_description in record["data"].values():
            digests.update(case_description.split()[:2])
        return digests

    def has_finished_model(self) -> bool:
        try:
            return not read_model_record(self.model_path).is_unfinished
        except InputError:
            return False

    def _remove_test_scores(self) -> None:
        OutputManifest(self.path / "test").remove_outputs()

    def remove_run_files(self) -> None:
        """Remove the run's outputs and its scores in ``test``. ``run.json`` stays."""
        for filename in RUN_FILENAMES:
            (self.path / filename).unlink(missing_ok=True)
        shutil.rmtree(self.path / "tensorboard", ignore_errors=True)
        self._remove_test_scores()

    def _load_checkpoint(self) -> dict[str, Any] | None:
        """Return the content of the checkpoint or, if that is missing or damaged, of the model file."""
        for path in (self.checkpoint_path, self.model_path):
            if not path.exists():
                continue
            try:
                return records.load_record(path)
            except records.DamagedFileError as error:
                logger.warning(f"{error} Training continues without it.")
        return None

    def _validate_no_run_files(self) -> None:
        existing_names = [name for name in (*RUN_FILENAMES, "tensorboard") if (self.path / name).exists()]
        if existing_names:
            raise InputError(f"{self.path} already holds {', '.join(existing_names)}. Choose another --output_dir.")

    def _should_resume(self, stored: RunRecord, requested: RunRecord, overwrite: bool) -> bool:
        """Return whether ``requested`` continues the ``stored`` run, as opposed to replacing it."""
        if not self._has_weights():
            return False
        if requested["demo"] and not stored["demo"]:
            raise InputError(f"{self.path} holds a real run, which the demo never replaces. Give --dataset_dir.")
        differences = describe_run_differences(stored, requested)
        is_replaceable = overwrite or stored["demo"]
        if is_replaceable and (differences or stored["finished"]):
            return False
        state = "a finished" if stored["finished"] else "an unfinished"
        heading = (
            f"{self.path} holds {state} run that differs from this one. "
            "Choose another --output_dir, or replace it with --overwrite true:"
        )
        raise_input_errors(differences, heading, RunConflictError)
        return True

    def _save_unfinished_record(self, record: RunRecord) -> None:
        records.save_record(self.record_path, {**record, "finished": False})
        records.save_record(self.path / "split.json", record["split"])

    def start_or_resume_run(self, requested: RunRecord, overwrite: bool = False) -> ResumePoint:
        """Record the ``requested`` run as unfinished, unless it has already finished here.

        Args:
            requested: the run to start or resume.
            overwrite: replace a finished run, or an unfinished one that differs. A demo run is always replaceable.

        Raises:
            RunConflictError: if the directory holds a different run that may not be replaced.
            InputError: if it holds output files but no ``run.json``, or if a demo would replace a real run.
        """
        stored = self._read_record()
        if not stored:
            self._validate_no_run_files()
        elif self._should_resume(stored, requested, overwrite):
            checkpoint = self._load_checkpoint()
            if checkpoint and stored["finished"] and not extends_finished_run(stored, requested):
                return ResumePoint(is_finished=True)
            # The results of a finished run stay in the record for as long as its model does.
            self._save_unfinished_record({**stored, **requested})
            return ResumePoint(checkpoint)
        else:
            self.remove_run_files()
        self._save_unfinished_record(requested)
        return ResumePoint()

    def finalize_run(self, record: RunRecord) -> None:
        """Record the run as finished, and remove its checkpoint."""
        self._remove_test_scores()  # they belong to earlier weights
        records.save_record(self.record_path, {**record, "finished": True})
        self.checkpoint_path.unlink(missing_ok=True)
