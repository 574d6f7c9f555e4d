"""The tables and the report of a study."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from monai_ext.reports.comparison import COMPARISON_METHOD_DESCRIPTION, Comparison, format_comparison_message
from monai_ext.reports.formatting import format_cell, format_column_title, format_score_summary
from monai_ext.reports.page import REPORT_FILENAME, CaptionedImages, Section, write_html_page
from monai_ext.reports.plots import plot_learning_curves
from monai_ext.reports.sections import build_example_sections, build_size_section, plot_dice_by_size
from monai_ext.runtime.console import get_logger
from monai_ext.store import records
from monai_ext.store.locks import hold_lock
from monai_ext.studies.aggregation import (
    RUN_COST_KEYS,
    RunResult,
    StudyResults,
    aggregate_runs,
    concatenate_score_rows,
    find_failed_runs,
    load_study_results,
)
from monai_ext.studies.definition import Study, StudyRun

logger = get_logger(__name__)

STUDY_METHOD_DESCRIPTION = (
    f"{COMPARISON_METHOD_DESCRIPTION} A case that several runs scored is averaged over them first, so the test ignores "
    "the variance between training runs. ± is the sample standard deviation over runs."
)
TABLES_LOCK_TIMEOUT = 600  # seconds
_FAILURE_MARKER = "†"
_LESION_COUNT_KEYS = ("lesions", "lesions_detected", "false_alarms")


def _format_with_deviation(row: Mapping[str, Any], key: str) -> str:
    deviation = row[f"{key}_sd"]
    return format_cell(row[key]) if deviation is None else f"{format_cell(row[key])} ± {format_cell(deviation)}"


def _mark_failure(name: str, has_failed: bool) -> str:
    return f"{name} {_FAILURE_MARKER}" if has_failed else name


def _merge_thumbnails(results: Collection[RunResult]) -> dict[str, CaptionedImages]:
    """Return each case's thumbnails from the first of ``results`` that scored it."""
    thumbnails: dict[str, CaptionedImages] = {}
    for result in results:
        thumbnails = result.details["pictures"] | thumbnails
    return thumbnails


class _StudyReport:
    """The comparison of a study's variants, from the nonempty ``results`` of its finished runs."""

    def __init__(self, study: Study, results: StudyResults, has_paper_config: bool) -> None:
        self.study = study
        self.results = results
        self.all_results = [result for runs in results.values() for result in runs.values()]
        self.failed_runs = find_failed_runs(results)
        case_count = sum(map(len, self.all_results[0].record["split"].values()))
        self.is_comparable_to_published = has_paper_config and case_count == study.published_results.get("cases")
        self.comparison = self._compare_variants()
        self.summary_cells = self._format_summary_table()
        self.warnings = self._list_warnings()

    def write_files(self, study_directory: Path) -> None:
        """Write the tables, ``study.json`` and the report."""
        title = self.study.title
        self.comparison.write_tables(study_directory, self.summary_cells, [*self.warnings, STUDY_METHOD_DESCRIPTION])
        record = {"title": title, "results": self.comparison.summary_table, "notes": self.warnings}
        records.save_record(study_directory / "study.json", record)
        repeat_names = dict.fromkeys(run.repeat_name for run in self.study.runs)
        header_fields = {
            "Models": f"{self.study.bundle_directory.name}: {', '.join(self.results)}",
            "Data": self.study.runs[0].settings.get("dataset_dir") or self.all_results[0].details["data"],
            "Split": f"held-out cases of {', '.join(repeat_names)}",
        }
        write_html_page(study_directory / REPORT_FILENAME, title, header_fields, self.warnings, self._build_sections())

    def _compare_variants(self) -> Comparison:
        """Return the comparison, with the aggregates over runs and the published Dice added to its summary table."""
        groups: dict[str, str] = {}
        for result in self.all_results:
            groups.update(result.details["groups"])
        rows_by_variant = {variant: concatenate_score_rows(runs.values()) for variant, runs in self.results.items()}
        comparison = Comparison(rows_by_variant, groups, self.all_results[0].summary["units"])
        published_dice = self.study.published_results.get("dice", {})
        for row in comparison.summary_table:
            variant = row["variant"]
            row.update(aggregate_runs(self.results[variant], self.failed_runs[variant]))
            row["published_comparable"] = self.is_comparable_to_published
            row["published_dice"], row["published_dice_sd"] = published_dice.get(variant, (None, None))
        return comparison

    def _format_summary_table(self) -> list[dict[str, str]]:
        rows = self.comparison.summary_table
        has_subsets = any(row["subsets_dice"] is not None for row in rows)
        published_title = "Published Dice" if self.is_comparable_to_published else "Published Dice (not comparable)"
        table = self.comparison.format_summary_table()
        for cells, row in zip(table, rows):
            cells["Variant"] = _mark_failure(row["variant"], row["failed_runs"] > 0)
            for key in ("dice", "precision", "recall"):
                cells[format_column_title(key)] = _format_with_deviation(row, key)
            if has_subsets:
                cells["Dice over subsets"] = format_cell(row["subsets_dice"])
            for key in ("runs", *RUN_COST_KEYS):
                cells[format_column_title(key)] = f"{row[key]:,.0f}"
            if self.study.published_results:
                cells[published_title] = _format_with_deviation(row, "published_dice")
        return table

    def _list_warnings(self) -> list[str]:
        warnings = []
        if len(self.all_results) < len(self.study.runs):
            warnings.append(f"Only {len(self.all_results)} of {len(self.study.runs)} runs have finished.")
        for row in self.comparison.summary_table:
            failed_names = ", ".join(self.failed_runs[row["variant"]])
            if not failed_names:
                continue
            warning = f"{_FAILURE_MARKER} {row['variant']} failed to learn in {failed_names}. Its scores include that"
            if row["dice_without_failed"] is not None:
                warning += f"; its other runs give Dice {row['dice_without_failed']:.3f}"
            warnings.append(f"{warning}.")
        if self.study.published_results and not self.is_comparable_to_published:
            dataset = self.study.published_results.get("data")
            warnings.append(f"The published scores come from {dataset}, with another training config or other cases.")
        return warnings

    def _build_run_table(self) -> list[dict[str, Any]]:
        table = []
        for variant, runs in self.results.items():
            for repeat_name, result in runs.items():
                row: dict[str, Any] = {
                    "Variant": variant,
                    "Run": _mark_failure(repeat_name, repeat_name in self.failed_runs[variant]),
                    "Scores": format_score_summary(result.summary),
                }
                for key in _LESION_COUNT_KEYS:
                    row[format_column_title(key)] = sum(scores[key] for scores in result.summary["regions"].values())
                table.append(row)
        return table

    def _build_size_section(self, variant: str) -> Section:
        rows = concatenate_score_rows(self.results[variant].values())
        unit = self.comparison.units["size"]
        section = build_size_section(rows, unit, f"By size, for {variant}")
        section.images = plot_dice_by_size(rows, unit)
        return section

    def _build_sections(self) -> list[Section]:
        best_variant = max(self.comparison.summary_table, key=lambda row: row["dice"] or 0)["variant"]
        first_results = {variant: next(iter(runs.values())) for variant, runs in self.results.items()}
        histories = {variant: result.record["history"] for variant, result in first_results.items()}
        thumbnails = {variant: _merge_thumbnails(runs.values()) for variant, runs in self.results.items()}
        best_details = first_results[best_variant].details
        class_names = best_details["classes"]
        return [
            *self.comparison.build_overview_sections(),
            Section("Learning curves of each variant's first run", images=plot_learning_curves(histories)),
            *build_example_sections(best_details["examples"], class_names, f" of {best_variant}'s first run"),
            Section("Results", STUDY_METHOD_DESCRIPTION, table=self.summary_cells),
            *self.comparison.build_detail_sections(thumbnails, class_names),
            Section("Each run", "The directory of each run contains its full report.", table=self._build_run_table()),
            self._build_size_section(best_variant),
        ]


def write_study_results(
    study: Study, study_directory: Path, has_paper_config: bool, excluded_runs: Sequence[StudyRun] = ()
) -> None:
    """Write the tables and the report of the finished runs, other than ``excluded_runs``, if there are any.

    ``has_paper_config`` states that the runs trained as in the paper, which the published scores need to be comparable.
    """
    with hold_lock(study_directory / ".tables.lock", TABLES_LOCK_TIMEOUT):
        results = load_study_results((run for run in study.runs if run not in excluded_runs), study_directory)
        if not results:
            return
        report = _StudyReport(study, results, has_paper_config)
        report.write_files(study_directory)
    logger.info(format_comparison_message(report.summary_cells, report.warnings, study_directory))
