"""Saving the scores and the report of a training run or an evaluation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monai_ext.jobs.scoring import Scorer
from monai_ext.reports.formatting import format_score_summary, get_summary_warnings
from monai_ext.reports.scores import write_score_report
from monai_ext.store import records

DEMO_WARNING = (
    "This is a DEMO on generated phantoms. Its model is of no use on real scans: give --dataset_dir for those."
)


@dataclass(frozen=True)
class ScoreReport:
    """The results that a job reports.

    Attributes:
        title: the title of ``report.html``.
        model_paths: the model files.
        split_description: which cases were scored.
        summary: the content of ``summary.json``.
        rows: the rows of ``scores.csv``.
        job_warnings: the warnings that do not follow from ``summary``.
        histories: the training history of each model, by name.
        run_statistics: the size and duration of a training run.
    """

    title: str
    model_paths: Sequence[Path]
    split_description: str
    summary: Mapping[str, Any]
    rows: Sequence[Mapping[str, Any]]
    job_warnings: Sequence[str]
    histories: Mapping[str, Any]
    run_statistics: Mapping[str, Any] | None = None

    def list_warnings(self) -> list[str]:
        return [*self.job_warnings, *get_summary_warnings(self.summary)]

    def format_summary_line(self) -> str:
        """Return the main scores in one line, for the console."""
        return f"{self.summary['scored'].capitalize()}: {format_score_summary(self.summary)}"

    def save_files(self, directory: Path, scorer: Scorer, should_save_details: bool = False) -> None:
        """Write ``report.html``, optionally ``details.json``, ``scores.csv`` and, last of all, ``summary.json``."""
        details = scorer.build_report_details()
        header_fields = {
            "Model": ", ".join(map(str, self.model_paths)),
            "Data": details["data"],
            "Split": self.split_description,
        }
        write_score_report(
            directory,
            self.title,
            header_fields,
            self.summary,
            details,
            self.list_warnings(),
            self.histories,
            self.run_statistics,
        )
        if should_save_details:
            records.save_record(directory / "details.json", details)
        records.save_scores(directory, self.rows, self.summary)
