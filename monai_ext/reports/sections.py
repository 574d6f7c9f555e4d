"""The sections that score reports, comparisons and studies have in common."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np

from monai_ext.cases.grouping import group_by_key
from monai_ext.metrics import compute_case_mean_scores, compute_optional_mean
from monai_ext.metrics.summary import ScoreRows
from monai_ext.reports.images import build_class_legend
from monai_ext.reports.overlays import OVERLAY_DESCRIPTION
from monai_ext.reports.page import CASE_TABLE_INSTRUCTIONS, CaptionedImages, CaseTable, Section
from monai_ext.reports.plots import plot_series

ThumbnailsByCase = Mapping[str, CaptionedImages]
MAX_DETAIL_ROW_COUNT = 60_000  # over all cases of a case table
SIZE_BIN_EDGES = {"ml": (0, 0.1, 1, 10, 100, np.inf), "px": (0, 100, 1e3, 1e4, 1e5, np.inf)}
_SIZE_TABLE_DESCRIPTION = "Cases are binned by the total size of the region, and lesions by their individual size."
_ATTENTION_DESCRIPTION = "The network's spatial attention gates, finest first, on the slice with the largest label."


def group_rows_by_key(rows: ScoreRows, key: str) -> dict[str, list[Mapping[str, Any]]]:
    """Group ``rows`` by their value of ``key``, in order of first occurrence."""
    return group_by_key(rows, itemgetter(key))


def select_example_cases(rows: ScoreRows) -> list[dict[str, Any]]:
    """Return the ``rank``, ``case`` and ``dice`` of the worst, the median and the best case, without repetition."""
    dice_by_case = compute_case_mean_scores(rows)
    if not dice_by_case:
        return []
    sorted_ids = sorted(dice_by_case, key=dice_by_case.__getitem__)
    rank_by_index = {len(sorted_ids) // 2: "Median", len(sorted_ids) - 1: "Best", 0: "Worst"}  # a later rank overrides
    examples = []
    for index, rank in sorted(rank_by_index.items()):
        case_id = sorted_ids[index]
        examples.append({"rank": rank, "case": case_id, "dice": dice_by_case[case_id]})
    return examples


def build_example_sections(examples: ScoreRows, class_names: Sequence[str], title_suffix: str = "") -> list[Section]:
    """Return a section for each example's overlays, and another for its attention maps. The first has the legend."""
    sections: list[Section] = []
    for example in examples:
        title = f"{example['rank']} case{title_suffix}: {example['case']}, Dice {example['dice']:.3f}"
        section = Section(title, images=example["pictures"])
        if not sections:
            section.text = OVERLAY_DESCRIPTION
            section.legend = build_class_legend(class_names)
        sections.append(section)
        if example.get("gates"):
            sections.append(Section(text=_ATTENTION_DESCRIPTION, images=example["gates"]))
    return sections


def build_cases_section(case_table: CaseTable, class_names: Sequence[str]) -> Section:
    """Return the section for a table of scored cases."""
    text = f"{CASE_TABLE_INSTRUCTIONS} {OVERLAY_DESCRIPTION}"
    return Section("Each case", text, legend=build_class_legend(class_names), case_table=case_table)


def _group_labeled_rows_by_region(rows: ScoreRows) -> dict[str, list[Mapping[str, Any]]]:
    return group_rows_by_key([row for row in rows if row["true_size"]], "region")


def _build_size_bin_rows(region_name: str, rows: ScoreRows, unit: str) -> list[dict[str, Any]]:
    """Return a table row for each size bin that contains a case or a lesion of one region."""
    lesions = [lesion for row in rows for lesion in row["each_lesion"]]
    table = []
    for min_size, max_size in pairwise(SIZE_BIN_EDGES[unit]):
        dice_scores = [row["dice"] for row in rows if min_size <= row["true_size"] < max_size]
        detections = [is_detected for size, is_detected in lesions if min_size <= size < max_size]
        if not dice_scores and not detections:
            continue
        size_range = f"{min_size:,g} to {max_size:,g}" if max_size < np.inf else f"over {min_size:,g}"
        table.append(
            {
                "Region": region_name,
                f"Size ({unit})": size_range,
                "Cases": len(dice_scores),
                "Mean Dice": compute_optional_mean(dice_scores),
                "Lesions": len(detections),
                "Detected": sum(detections),
            }
        )
    return table


def build_size_section(rows: ScoreRows, unit: str, title: str = "By size") -> Section:
    """Return the table of Dice and detected lesions by size. ``unit`` is "ml" or "px"."""
    table = []
    for region_name, region_rows in _group_labeled_rows_by_region(rows).items():
        table += _build_size_bin_rows(region_name, region_rows, unit)
    return Section(title, _SIZE_TABLE_DESCRIPTION, table=table)


def plot_dice_by_size(rows: ScoreRows, unit: str) -> list[tuple[str, str]]:
    """Return a list with the captioned scatter plot of Dice against true size. It is empty if no row has a size."""
    series = {}
    for region_name, region_rows in _group_labeled_rows_by_region(rows).items():
        series[region_name] = [(row["true_size"], row["dice"]) for row in region_rows]
    if not series:
        return []
    return [("Dice by size", plot_series(series, f"True size ({unit})", "Dice", scatter=True))]
