"""Comparison of methods on the same cases: the variants of a study, or directories of masks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from monai_ext.io.atomic import write_csv, write_text
from monai_ext.metrics import METRIC_NAMES, compute_case_mean_scores, compute_optional_mean, select_scored_rows
from monai_ext.metrics.statistics import (
    STATISTICAL_TEST_DESCRIPTION,
    CaseGroups,
    apply_holm_correction,
    compute_bootstrap_intervals,
    compute_group_indices,
    compute_paired_t_test,
)
from monai_ext.metrics.summary import ScoreRows
from monai_ext.reports.formatting import (
    MAX_DISPLAYED_REGION_COUNT,
    MISSING_VALUE,
    format_cell,
    format_interval,
    format_metric_title,
    round_for_display,
)
from monai_ext.reports.page import REPORT_FILENAME, CaseRow, CaseTable, Section, SummaryMetric
from monai_ext.reports.plots import list_case_ids, plot_paired_scores
from monai_ext.reports.sections import MAX_DETAIL_ROW_COUNT, ThumbnailsByCase, build_cases_section, group_rows_by_key
from monai_ext.reports.tables import TextTable, escape_markdown, format_latex_table, format_markdown_table

ScoresByMethod = Mapping[str, Mapping[str, float]]
"""A score by method name, then by case id."""

COMPARISON_TABLE_FILENAMES = ("results.md", "results.tex", "results.csv", "regions.csv")
COMPARISON_METHOD_DESCRIPTION = (
    "Scores are means over cases. Their 95% intervals resample patients or groups. "
    "Each difference in Dice is from the first row, on the same cases, with its uncorrected 95% t-interval; "
    f"p is from a {STATISTICAL_TEST_DESCRIPTION}."
)
MAX_THUMBNAIL_BYTES = 10_000_000  # over all cases; the worst cases have priority
_MAX_REGION_COLUMN_COUNT = 2 * MAX_DISPLAYED_REGION_COUNT
_MIN_DISPLAYED_P_VALUE = 0.001
_DISPLAYED_METRICS = ("nsd", "hd95", "lesionwise_dice", "precision", "recall")


def _compute_dice_statistics(dice_by_case: Mapping[str, float], groups: CaseGroups) -> dict[str, Any]:
    """Return the case count, and the mean Dice with its bootstrap interval."""
    scores = np.reshape(list(dice_by_case.values()), (-1, 1, 1))
    group_indices = compute_group_indices(list(dice_by_case), groups)
    low, high = compute_bootstrap_intervals(scores, group_indices)[-1, 0]
    return {
        "cases": len(dice_by_case),
        "dice": compute_optional_mean(dice_by_case.values()),
        "dice_low": None if np.isnan(low) else float(low),
        "dice_high": None if np.isnan(high) else float(high),
    }


def _compare_to_baseline(dice_by_method: ScoresByMethod, groups: CaseGroups) -> list[dict[str, Any]]:
    """Return a row per method: its Dice, and a paired test against the first method with a Holm-corrected p."""
    baseline_name = next(iter(dice_by_method))
    rows = []
    for name, dice_by_case in dice_by_method.items():
        baseline_dice = {} if name == baseline_name else dice_by_method[baseline_name]
        statistics = _compute_dice_statistics(dice_by_case, groups)
        rows.append({"variant": name, **statistics, **compute_paired_t_test(dice_by_case, baseline_dice, groups)})
    corrected_p_values = apply_holm_correction([row["p"] for row in rows])
    for row, p_value in zip(rows, corrected_p_values):
        row.update(p=p_value, test=STATISTICAL_TEST_DESCRIPTION)
    return rows


def _format_difference(difference: float | None) -> str:
    return MISSING_VALUE if difference is None else f"{difference:+.3f}"


def _format_p_value(p_value: float | None) -> str:
    if p_value is not None and p_value < _MIN_DISPLAYED_P_VALUE:
        return f"< {_MIN_DISPLAYED_P_VALUE}"
    return format_cell(p_value)


def _format_test_cells(row: Mapping[str, Any]) -> dict[str, str]:
    """Format a row of ``_compare_to_baseline``."""
    return {
        "Variant": row["variant"],
        "Dice": format_cell(row["dice"]),
        "95% interval": format_interval([row["dice_low"], row["dice_high"]]),
        "Difference": _format_difference(row["difference"]),
        "Its 95% interval": format_interval([row["difference_low"], row["difference_high"]]),
        "p": _format_p_value(row["p"]),
    }


def _build_summary_metric(row: Mapping[str, Any]) -> SummaryMetric:
    annotation = format_interval([row["dice_low"], row["dice_high"]])
    if row["difference"] is not None:
        difference_interval = format_interval([row["difference_low"], row["difference_high"]])
        annotation += f"; difference {_format_difference(row['difference'])} ({difference_interval})"
    return SummaryMetric(f"{row['variant']}: Dice", format_cell(row["dice"]), annotation)


def _plot_scored_methods(
    caption: str, scores_by_method: ScoresByMethod, x_label: str, zero_line: bool = False
) -> list[tuple[str, str]]:
    """Return a list with the captioned chart of the methods that have scores. It is empty if none has."""
    scored_methods = {name: scores for name, scores in scores_by_method.items() if scores}
    if not scored_methods:
        return []
    return [(caption, plot_paired_scores(scored_methods, x_label, zero_line))]


def _list_case_scores(scores_by_method: ScoresByMethod, case_id: str) -> list[Any]:
    return [round_for_display(scores.get(case_id)) for scores in scores_by_method.values()]


def _collect_case_images(thumbnails_by_method: Mapping[str, ThumbnailsByCase], case_id: str) -> list[tuple[str, str]]:
    images = []
    for name, thumbnails in thumbnails_by_method.items():
        images += [(f"{name}: {caption}", data_uri) for caption, data_uri in thumbnails.get(case_id, ())]
    return images


def format_comparison_message(summary_cells: TextTable, warnings: Sequence[str], output_directory: Path) -> str:
    """Return the console output of a comparison that was written to ``output_directory``."""
    lines = [
        "",
        format_markdown_table(summary_cells),
        *warnings,
        COMPARISON_METHOD_DESCRIPTION,
        f"Saved the tables and {REPORT_FILENAME} in {output_directory}.",
    ]
    return "\n".join(lines)


class Comparison:
    """Statistics, tables and report sections that compare methods to the first one.

    Args:
        rows_by_method: each method's score rows. The rows of a case that was scored several times are averaged.
        groups: the patient or group of each case, which is the unit of resampling and testing.
        units: the units of ``hd95`` and ``size``.
    """

    def __init__(self, rows_by_method: Mapping[str, ScoreRows], groups: CaseGroups, units: Mapping[str, str]) -> None:
        self.units = units
        scored_rows = {name: select_scored_rows(rows) for name, rows in rows_by_method.items()}
        self._dice_by_method = {name: compute_case_mean_scores(rows) for name, rows in scored_rows.items()}
        self._region_rows_by_method = {name: group_rows_by_key(rows, "region") for name, rows in scored_rows.items()}
        region_names = dict.fromkeys(row["region"] for rows in scored_rows.values() for row in rows)
        self._dice_by_region = {region_name: self._compute_region_dice(region_name) for region_name in region_names}

        self.region_table: list[dict[str, Any]] = []
        for region_name, dice_by_method in self._dice_by_region.items():
            self.region_table += [{"region": region_name} | row for row in _compare_to_baseline(dice_by_method, groups)]
        self.summary_table = _compare_to_baseline(self._dice_by_method, groups)
        for row in self.summary_table:
            row.update(self._compute_mean_scores(row["variant"]))

    def format_summary_table(self) -> list[dict[str, str]]:
        """Return the displayed columns of ``summary_table``, formatted."""
        has_region_columns = 1 < len(self._dice_by_region) <= _MAX_REGION_COLUMN_COUNT
        table = []
        for row in self.summary_table:
            cells = _format_test_cells(row)
            if has_region_columns:
                cells |= {f"Dice, {name}": format_cell(row[f"{name}: dice"]) for name in self._dice_by_region}
            cells |= {format_metric_title(key, self.units): format_cell(row[key]) for key in _DISPLAYED_METRICS}
            table.append(cells)
        return table

    def write_tables(self, output_directory: Path, summary_cells: TextTable, footnotes: Sequence[str]) -> None:
        """Write the files ``COMPARISON_TABLE_FILENAMES``. Each of them names the statistical test."""
        tables = (summary_cells, self._format_region_table())
        markdown_blocks = [format_markdown_table(table).rstrip() for table in tables if table]
        markdown_blocks += map(escape_markdown, footnotes)
        write_text(output_directory / "results.md", "\n\n".join(markdown_blocks) + "\n")
        write_text(output_directory / "results.tex", format_latex_table(summary_cells, footnotes))
        write_csv(output_directory / "results.csv", self.summary_table)
        write_csv(output_directory / "regions.csv", self.region_table)

    def build_overview_sections(self) -> list[Section]:
        """Return the sections with the summary metrics and the charts."""
        baseline_name, *other_names = self._dice_by_method
        differences = {name: self._compute_dice_differences(name, baseline_name) for name in other_names}
        charts = _plot_scored_methods("Each line is a case, and each bar a mean", self._dice_by_method, "Dice")
        charts += _plot_scored_methods(
            f"Each case's difference from {baseline_name}", differences, "Difference in Dice", zero_line=True
        )
        if 1 < len(self._dice_by_region) <= MAX_DISPLAYED_REGION_COUNT:
            for region_name, dice_by_method in self._dice_by_region.items():
                charts += _plot_scored_methods(region_name, dice_by_method, "Dice")
        summary_metrics = [_build_summary_metric(row) for row in self.summary_table]
        return [Section(summary_metrics=summary_metrics), Section("Case by case", images=charts)]

    def build_detail_sections(
        self, thumbnails_by_method: Mapping[str, ThumbnailsByCase], class_names: Sequence[str]
    ) -> list[Section]:
        """Return the sections with the table by region and the table by case."""
        return [
            Section("By region", table=self._format_region_table()),
            build_cases_section(self._build_case_table(thumbnails_by_method), class_names),
        ]

    def _compute_region_dice(self, region_name: str) -> ScoresByMethod:
        return {
            name: compute_case_mean_scores(rows_by_region.get(region_name, ()))
            for name, rows_by_region in self._region_rows_by_method.items()
        }

    def _compute_mean_scores(self, method_name: str) -> dict[str, Any]:
        """Return the mean Dice of each region, and the mean over regions of each other metric."""
        means = {}
        for region_name, dice_by_method in self._dice_by_region.items():
            means[f"{region_name}: dice"] = compute_optional_mean(dice_by_method[method_name].values())
        rows_by_region = self._region_rows_by_method[method_name]
        for key in METRIC_NAMES:
            if key != "dice":
                region_scores = [compute_case_mean_scores(rows, key) for rows in rows_by_region.values()]
                means[key] = compute_optional_mean(compute_optional_mean(scores.values()) for scores in region_scores)
        return means

    def _compute_dice_differences(self, method_name: str, baseline_name: str) -> dict[str, float]:
        baseline = self._dice_by_method[baseline_name]
        dice_by_case = self._dice_by_method[method_name]
        return {case_id: dice - baseline[case_id] for case_id, dice in dice_by_case.items() if case_id in baseline}

    def _format_region_table(self) -> list[dict[str, str]]:
        """Return ``region_table`` formatted, or no rows if it would repeat the summary of a single region."""
        if len(self._dice_by_region) <= 1:
            return []
        return [{"Region": row["region"]} | _format_test_cells(row) for row in self.region_table]

    def _get_lowest_dice(self, case_id: str) -> float:
        return min(dice_by_case.get(case_id, 1) for dice_by_case in self._dice_by_method.values())

    def _build_case_table(self, thumbnails_by_method: Mapping[str, ThumbnailsByCase]) -> CaseTable:
        case_ids = sorted(list_case_ids(self._dice_by_method), key=self._get_lowest_dice)
        has_region_details = len(case_ids) * len(self._dice_by_region) <= MAX_DETAIL_ROW_COUNT
        dice_by_region = self._dice_by_region if has_region_details else {}
        thumbnail_bytes = 0
        rows = []
        for case_id in case_ids:
            values = [case_id, *_list_case_scores(self._dice_by_method, case_id)]
            detail_rows = [[name, *_list_case_scores(dice, case_id)] for name, dice in dice_by_region.items()]
            images = _collect_case_images(thumbnails_by_method, case_id)
            thumbnail_bytes += sum(len(data_uri) for _, data_uri in images)
            rows.append(CaseRow(values, detail_rows, images if thumbnail_bytes < MAX_THUMBNAIL_BYTES else ()))
        method_names = list(self._dice_by_method)
        return CaseTable(columns=["Case", *method_names], detail_columns=["Dice of", *method_names], rows=rows)
