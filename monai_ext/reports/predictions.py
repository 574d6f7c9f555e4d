"""The tables and the report of a directory of predictions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from monai_ext.io.atomic import write_csv
from monai_ext.reports.formatting import describe_removals, format_column_title, round_for_display
from monai_ext.reports.images import build_class_legend
from monai_ext.reports.overlays import OverlayOptions, OverlayRenderer
from monai_ext.reports.page import (
    CASE_TABLE_INSTRUCTIONS,
    REPORT_FILENAME,
    CaseRow,
    CaseTable,
    Section,
    write_html_page,
)
from monai_ext.task import Task

PredictedCases = Mapping[str, Mapping[str, Any]]
"""The entries of ``results.jsonl``, by case id: rows in ``regions``, ``lesions`` and ``removed``, and ``pictures``."""

PREDICTION_REPORT_FILENAMES = ("cases.csv", "lesions.csv", "removed.csv", REPORT_FILENAME)
PREVIEW_CASE_COUNT = 6
MAX_DISPLAYED_REMOVAL_COUNT = 20
CONFIDENCE_DESCRIPTION = (
    "Confidence is the expected Dice of the mask under the model's probabilities, before components are removed. "
    "It ranks the cases, but overestimates the true Dice, and it cannot account for a lesion that was missed entirely."
)
_INPUT_VALIDATION_KEYS = ("unfamiliar", "outlier")
_CASE_LEVEL_KEYS = ("case", "confidence", *_INPUT_VALIDATION_KEYS)
_CASE_TABLE_COLUMNS = ("Case", "Confidence", "Predicted regions", "Lesions", "Removed components", "Outlier")


def render_prediction_thumbnails(
    data: Mapping[str, Any], region_rows: Sequence[Mapping[str, Any]], task: Task, options: OverlayOptions
) -> list[tuple[str, str]]:
    """Return a caption and a data URI for each of the least confident regions of the predicted case ``data``."""
    image = data["image"]
    renderer = OverlayRenderer(task, data["grid"], [data["classes"]], image.as_tensor().numpy(), image.affine)
    predicted_rows = [row for row in region_rows if row["lesions"]]
    if not predicted_rows:
        _, data_uri = renderer.render_thumbnail(region_rows[0]["region"], options)
        return [("Empty mask", data_uri)]
    predicted_rows.sort(key=lambda row: row["region_confidence"])
    return [renderer.render_thumbnail(row["region"], options) for row in predicted_rows[: options.max_region_count]]


def _get_confidence(case: Mapping[str, Any]) -> float:
    """Return the confidence of the whole case, which each of its region rows repeats."""
    return case["regions"][0]["confidence"]


def _collect_rows(cases: PredictedCases, rows_key: str, case_keys: Sequence[str] = ()) -> list[dict[str, Any]]:
    """Concatenate each case's rows under ``rows_key``, adding its id and its values of ``case_keys``."""
    rows = []
    for case_id, case in cases.items():
        case_values = {key: case.get(key) for key in case_keys}
        rows += [{"case": case_id, **row, **case_values} for row in case.get(rows_key, ())]
    return rows


def _build_case_row(case_id: str, case: Mapping[str, Any], detail_keys: Sequence[str]) -> CaseRow:
    lesion_counts = [row["lesions"] for row in case["regions"]]
    values = [
        case_id,
        round_for_display(_get_confidence(case)),
        sum(count > 0 for count in lesion_counts),
        sum(lesion_counts),
        len(case.get("removed", ())),
        case.get("outlier") or "",
    ]
    detail_rows = []
    for row in case["regions"]:
        if row["lesions"] or row.get("removed_components"):
            detail_rows.append([round_for_display(row.get(key)) for key in detail_keys])
    return CaseRow(values, detail_rows, case["pictures"])


def _build_cases_section(cases: PredictedCases, column_keys: Sequence[str]) -> Section:
    detail_keys = [key for key in column_keys if key not in _CASE_LEVEL_KEYS]
    case_table = CaseTable(
        columns=_CASE_TABLE_COLUMNS,
        detail_columns=[format_column_title(key) for key in detail_keys],
        rows=[_build_case_row(case_id, case, detail_keys) for case_id, case in cases.items()],
    )
    return Section("Each case", CASE_TABLE_INSTRUCTIONS, case_table=case_table)


def _build_preview_section(cases: PredictedCases, class_names: Sequence[str]) -> Section:
    images = []
    for case_id in list(cases)[:PREVIEW_CASE_COUNT]:
        caption, data_uri = cases[case_id]["pictures"][0]
        confidence = round_for_display(_get_confidence(cases[case_id]))
        images.append((f"{case_id}, {confidence}: {caption}", data_uri))
    return Section("Check these first", CONFIDENCE_DESCRIPTION, legend=build_class_legend(class_names), images=images)


def _build_removals_section(
    removal_rows: Sequence[Mapping[str, Any]], region_rows: Sequence[Mapping[str, Any]]
) -> Section:
    rows_by_size = sorted(removal_rows, key=lambda row: row.get("voxels", row.get("area_px", 0)), reverse=True)
    text = f"{describe_removals(region_rows, 'lesions')} These are the largest, and removed.csv lists them all."
    return Section("Removed components", text, table=rows_by_size[:MAX_DISPLAYED_REMOVAL_COUNT])


def write_prediction_report(
    output_directory: Path, cases: PredictedCases, task: Task, header_fields: Mapping[str, Any], warnings: Sequence[str]
) -> None:
    """Write the files ``PREDICTION_REPORT_FILENAMES``, with the least confident case first."""
    sorted_ids = sorted(cases, key=lambda case_id: (_get_confidence(cases[case_id]), case_id))
    sorted_cases = {case_id: cases[case_id] for case_id in sorted_ids}
    region_rows = _collect_rows(sorted_cases, "regions", _INPUT_VALIDATION_KEYS)
    removal_rows = _collect_rows(sorted_cases, "removed")
    # The first row determines the CSV header, but the rows can differ in their keys.
    widest_row = max(region_rows, key=len)
    empty_row = dict.fromkeys(widest_row)
    write_csv(output_directory / "cases.csv", [empty_row | row for row in region_rows])
    write_csv(output_directory / "removed.csv", removal_rows, ("case", "region", "confidence"))
    write_csv(output_directory / "lesions.csv", _collect_rows(sorted_cases, "lesions"), ("case", "region", "lesion"))

    sections = [
        _build_preview_section(sorted_cases, task.classes),
        _build_cases_section(sorted_cases, list(empty_row)),
        _build_removals_section(removal_rows, region_rows),
    ]
    header_fields = {**header_fields, "Cases": len(cases)}
    write_html_page(output_directory / REPORT_FILENAME, "Predictions", header_fields, warnings, sections)
