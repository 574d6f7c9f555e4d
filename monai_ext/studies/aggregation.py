"""Loading the results of a study's runs, and aggregating them by variant."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import median, stdev
from typing import Any

from monai_ext.metrics import compute_case_mean_scores, compute_optional_mean
from monai_ext.store import records
from monai_ext.store.migrations.score_directories import get_scores_directory
from monai_ext.studies.definition import StudyRun

FAILED_RUN_DICE_THRESHOLD = 0.1
RUN_COST_KEYS = ("parameters", "seconds", "steps")
_METRICS_WITH_DEVIATION = ("dice", "precision", "recall", "hd95")


@dataclass
class RunResult:
    """The contents of a run's ``run.json``, and of the ``summary.json`` and ``details.json`` of its evaluation."""

    record: Mapping[str, Any]
    summary: Mapping[str, Any]
    details: Mapping[str, Any]


StudyResults = Mapping[str, Mapping[str, RunResult]]
"""The results by variant, then by repeat name."""


def load_study_results(runs: Iterable[StudyRun], study_directory: Path) -> StudyResults:
    """Return the results of those of ``runs`` that have been scored."""
    results: dict[str, dict[str, RunResult]] = {}
    for run in runs:
        run_directory = run.get_directory(study_directory)
        scores_directory = get_scores_directory(run_directory)
        if not (scores_directory / "summary.json").exists():
            continue
        results.setdefault(run.variant, {})[run.repeat_name] = RunResult(
            record=records.load_record(run_directory / "run.json"),
            summary=records.load_record(scores_directory / "summary.json"),
            details=records.load_record(scores_directory / "details.json"),
        )
    return results


def concatenate_score_rows(results: Iterable[RunResult]) -> list[dict[str, Any]]:
    """Return the rows of scores, one per case and region, of all ``results``."""
    return [row for result in results for row in result.details["rows"]]


def _compute_labeled_dice(result: RunResult) -> float | None:
    """Return the mean Dice over the labelled regions, or ``None`` if there are none."""
    labeled_rows = [row for row in result.details["rows"] if row["true_voxels"]]
    return compute_optional_mean(compute_case_mean_scores(labeled_rows).values())


def find_failed_runs(results: StudyResults) -> dict[str, list[str]]:
    """Return the repeat names of each variant's runs that failed to learn.

    Their Dice on the labelled regions is below ``FAILED_RUN_DICE_THRESHOLD``, or below half the median of all runs.
    """
    dice_by_run = {}
    for variant, runs in results.items():
        for repeat_name, result in runs.items():
            dice = _compute_labeled_dice(result)
            if dice is not None:
                dice_by_run[variant, repeat_name] = dice
    threshold = max(FAILED_RUN_DICE_THRESHOLD, median(dice_by_run.values() or [0]) / 2)
    failed_runs: dict[str, list[str]] = {variant: [] for variant in results}
    for (variant, repeat_name), dice in dice_by_run.items():
        if dice < threshold:
            failed_runs[variant].append(repeat_name)
    return failed_runs


def _compute_standard_deviation(values: Iterable[float | None]) -> float | None:
    defined_values = [value for value in values if value is not None]
    return stdev(defined_values) if len(defined_values) > 1 else None


def _compute_subsets_dice(result: RunResult) -> float | None:
    """Return the mean Dice over all subsets of the channels, or ``None`` if they were not scored."""
    return compute_optional_mean(subset["mean"] for subset in result.summary.get("subsets", ()))


def aggregate_runs(runs: Mapping[str, RunResult], failed_names: Collection[str]) -> dict[str, Any]:
    """Return the columns of ``results.csv`` that aggregate over the runs of one variant."""
    results = runs.values()
    successful_rows = concatenate_score_rows(result for name, result in runs.items() if name not in failed_names)
    columns: dict[str, Any] = {
        "runs": len(runs),
        "failed_runs": len(failed_names),
        "dice_without_failed": compute_optional_mean(compute_case_mean_scores(successful_rows).values()),
    }
    for metric in _METRICS_WITH_DEVIATION:
        columns[f"{metric}_sd"] = _compute_standard_deviation(result.summary[f"mean_{metric}"] for result in results)
    for key in RUN_COST_KEYS:
        columns[key] = compute_optional_mean(result.record[key] for result in results)
    columns["subsets_dice"] = compute_optional_mean(map(_compute_subsets_dice, results))
    return columns
