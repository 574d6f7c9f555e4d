"""The report on the scores of one model or one tool."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from monai_ext.metrics import clear_absent_region_scores, compute_case_mean_scores
from monai_ext.metrics.summary import ScoreRows
from monai_ext.options import AUTO
from monai_ext.reports.formatting import (
    describe_removals,
    format_cell,
    format_interval,
    format_metric_title,
    format_score_summary,
    round_for_display,
)
from monai_ext.reports.page import REPORT_FILENAME, CaseRow, CaseTable, Section, SummaryMetric, write_html_page
from monai_ext.reports.plots import plot_learning_curves, plot_series
from monai_ext.reports.sections import (
    MAX_DETAIL_ROW_COUNT,
    ThumbnailsByCase,
    build_cases_section,
    build_example_sections,
    build_size_section,
    group_rows_by_key,
    plot_dice_by_size,
)

_HEADLINE_METRICS = ("dice", "nsd", "hd95", "lesionwise_dice", "lesion_f1", "volume_error")
_DETAIL_METRICS = ("precision", "recall", "true_size", "predicted_size", "lesions", "lesions_detected")
_REMOVAL_KEYS = ("removed_components", "removed_voxels")


def _build_detail_rows(case_rows: ScoreRows, metric_keys: Sequence[str], max_row_count: int) -> list[list[Any]]:
    """Return the name and the metrics of a case's nonempty regions, with the lowest Dice first."""
    nonempty_rows = [
        row for row in case_rows if row["true_voxels"] or row["predicted_voxels"] or row.get("removed_voxels")
    ]
    nonempty_rows.sort(key=lambda row: row["dice"] or 0)
    detail_rows = []
    for row in nonempty_rows[:max_row_count]:
        metrics = [round_for_display(row[key]) for key in metric_keys]
        detail_rows.append([row["region"], *metrics])
    return detail_rows


def _build_case_table(rows: ScoreRows, units: Mapping[str, str], thumbnails: ThumbnailsByCase) -> CaseTable:
    """Return the table of cases. With very many cases, the details list only the worst regions of each."""
    removal_keys = _REMOVAL_KEYS if "removed_components" in rows[0] else ()
    detail_keys = [*_HEADLINE_METRICS, *_DETAIL_METRICS, *removal_keys, "false_alarms"]
    scores_by_metric = [compute_case_mean_scores(rows, key) for key in _HEADLINE_METRICS]
    rows_by_case = group_rows_by_key(clear_absent_region_scores(rows), "case")
    max_details_per_case = max(1, MAX_DETAIL_ROW_COUNT // len(rows_by_case))
    table_rows = []
    for case_id, case_rows in rows_by_case.items():
        mean_scores = [round_for_display(scores.get(case_id)) for scores in scores_by_metric]
        false_alarm_count = sum(row["false_alarms"] for row in case_rows)
        detail_rows = _build_detail_rows(case_rows, detail_keys, max_details_per_case)
        table_rows.append(CaseRow([case_id, *mean_scores, false_alarm_count], detail_rows, thumbnails.get(case_id, ())))
    return CaseTable(
        columns=[format_metric_title(key, units) for key in ("case", *_HEADLINE_METRICS, "false_alarms")],
        detail_columns=[format_metric_title(key, units) for key in ("region", *detail_keys)],
        rows=table_rows,
    )


def _build_titled_row(values: Mapping[str, Any], units: Mapping[str, str]) -> dict[str, Any]:
    return {format_metric_title(key, units): value for key, value in values.items()}


def _format_score_with_interval(region_scores: Mapping[str, Any], key: str) -> str:
    score = format_cell(region_scores[key])
    interval = region_scores[f"{key}_interval"]
    return f"{score} ({format_interval(interval)})" if interval else score


def _describe_metric_options(summary: Mapping[str, Any]) -> str:
    distance_unit = summary["units"]["hd95"]
    tolerance = summary["criteria"]["tolerance"]
    min_lesion_size = summary["criteria"]["min_lesion_size"]
    if tolerance == AUTO:
        tolerance_text = f"2 {distance_unit}, clamped to between one and three voxels"
    else:
        tolerance_text = f"{tolerance:g} {distance_unit}"
    size_unit = distance_unit.replace("mm", "mm³")
    size_text = "one voxel" if min_lesion_size == AUTO else f"{min_lesion_size:g} {size_unit}"
    return (
        f"Surface Dice has a tolerance of {tolerance_text}. "
        f"Lesion F1 and the lesion-wise scores exclude lesions of at most {size_text}. "
        f"The volume error is a fraction of the larger mask. {summary['empty_mask_rule']}"
    )


def _build_region_sections(summary: Mapping[str, Any]) -> list[Section]:
    """Return a table of each region's summary metrics with their intervals, and a table of its other values."""
    headline_table = []
    secondary_table = []
    for region_name, scores in summary["regions"].items():
        headline_values = {key: _format_score_with_interval(scores, key) for key in _HEADLINE_METRICS}
        secondary_values = {
            key: value for key, value in scores.items() if key not in headline_values and not key.endswith("_interval")
        }
        headline_table.append({"Region": region_name} | _build_titled_row(headline_values, summary["units"]))
        secondary_table.append({"Region": region_name} | _build_titled_row(secondary_values, summary["units"]))
    return [
        Section("By region, with 95% intervals", table=headline_table),
        Section(text=_describe_metric_options(summary), table=secondary_table),
    ]


def _build_summary_metric_section(summary: Mapping[str, Any]) -> Section:
    summary_metrics = [
        SummaryMetric(
            label=format_metric_title(key, summary["units"]),
            value=format_cell(summary[f"mean_{key}"]),
            annotation=format_interval(summary[f"mean_{key}_interval"]),
        )
        for key in _HEADLINE_METRICS
    ]
    text = f"{summary['scored'].capitalize()}: {format_score_summary(summary)}"
    if summary["groups"] > 1:
        text += f" The 95% intervals resample {summary['groups']} patients or groups."
    return Section(text=text, summary_metrics=summary_metrics)


def _build_charts_section(summary: Mapping[str, Any], rows: ScoreRows, histories: Mapping[str, ScoreRows]) -> Section:
    charts = plot_dice_by_size(rows, summary["units"]["size"])
    reliability_curves = {name: calibration["curve"] for name, calibration in summary.get("calibration", {}).items()}
    if reliability_curves:
        chart = plot_series(reliability_curves, "Predicted probability", "Observed frequency", diagonal=True)
        charts.append((f"Calibration: error {format_cell(summary['calibration_error'])}", chart))
    charts += plot_learning_curves(histories)
    return Section("Charts", images=charts)


def write_score_report(
    output_directory: Path,
    title: str,
    header_fields: Mapping[str, Any],
    summary: Mapping[str, Any],
    details: Mapping[str, Any],
    warnings: Sequence[str] = (),
    histories: Mapping[str, ScoreRows] | None = None,
    run_statistics: Mapping[str, Any] | None = None,
) -> None:
    """Write ``report.html``.

    Args:
        output_directory: the directory of the report.
        title: the page's heading.
        header_fields: names and values to list under the heading.
        summary: the contents of ``summary.json``.
        details: the contents of ``details.json``: ``rows``, ``classes``, ``examples`` and each case's ``pictures``.
        warnings: messages to highlight above the scores.
        histories: the rows of each run's training history, by run name.
        run_statistics: values for a final table, such as the step count.
    """
    units = summary["units"]
    rows = details["rows"]
    class_names = details["classes"]
    sections = [
        _build_summary_metric_section(summary),
        Section(text=describe_removals(rows, "predicted_voxels")),
        *build_example_sections(details["examples"], class_names),
        _build_charts_section(summary, rows, histories or {}),
        *_build_region_sections(summary),
        build_cases_section(_build_case_table(rows, units, details["pictures"]), class_names),
        build_size_section(rows, units["size"]),
        Section("Dice by available modalities", table=summary.get("subsets", ())),
    ]
    if run_statistics:
        sections.append(Section("Run", table=[_build_titled_row(run_statistics, units)]))
    write_html_page(output_directory / REPORT_FILENAME, title, header_fields, warnings, sections)
