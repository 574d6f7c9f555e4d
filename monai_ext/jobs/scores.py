"""The result of an evaluation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monai_ext.store import records


@dataclass(frozen=True, repr=False)
class Scores:
    """The scores of a model on a data set, as they are saved in ``output_dir``.

    Attributes:
        mean_dice: the mean Dice over the regions, or ``None`` if no region has a score.
        regions: the statistics of each metric by region name, as in ``summary.json``.
        cases: the rows of ``scores.csv``, one per case and region. An undefined score is ``None``.
        summary: the content of ``summary.json``.
        output_dir: the directory that contains those files and ``report.html``.
    """

    mean_dice: float | None
    regions: dict[str, dict[str, Any]]
    cases: list[dict[str, Any]]
    summary: dict[str, Any]
    output_dir: Path

    @classmethod
    def from_directory(cls, output_directory: Path, rows: Sequence[Mapping[str, Any]]) -> Scores:
        """Return the scores of an evaluation that has just saved ``rows`` and its summary in ``output_directory``."""
        summary = records.load_record(output_directory / "summary.json")
        return cls(
            summary["mean_dice"], summary["regions"], records.select_csv_columns(rows), summary, output_directory
        )

    def __repr__(self) -> str:
        mean_dice = "None" if self.mean_dice is None else f"{self.mean_dice:.4f}"
        case_count = len({row["case"] for row in self.cases})
        return f"Scores(mean_dice={mean_dice}, regions={list(self.regions)}, case_count={case_count})"
