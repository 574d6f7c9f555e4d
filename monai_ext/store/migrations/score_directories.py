"""Where a study stores the held-out scores of a run that may already have scores in format 1."""

from __future__ import annotations

from pathlib import Path

from monai_ext.store import records


def get_scores_directory(run_directory: Path) -> Path:
    """Return the directory for the held-out scores of a study's run: ``test``, or ``rescored`` for format 1.

    Format 1 scores have no ``criteria`` and lack metrics, so they cannot be migrated. They are kept in ``test``.
    """
    summary_path = run_directory / "test" / "summary.json"
    has_format_1_scores = summary_path.exists() and "criteria" not in records.load_record(summary_path)
    return run_directory / ("rescored" if has_format_1_scores else "test")
