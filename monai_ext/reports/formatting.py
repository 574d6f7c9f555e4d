"""Formatting of numbers, metric names and score summaries, for reports and the console."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from monai_ext.metrics.summary import ScoreRows
from monai_ext.runtime.errors import format_truncated_list

MISSING_VALUE = "–"
MAX_DISPLAYED_REGION_COUNT = 6
_SMALL_VALUE_THRESHOLD = 0.01  # three decimals would leave a smaller value one significant digit or none
_LARGE_VALUE_THRESHOLD = 10
_METRIC_TITLES = {"nsd": "Surface Dice", "lesion_f1": "Lesion F1", "hd95_undefined": "One mask empty"}
_TITLE_SPELLINGS = {"dice": "Dice", "Hd95": "HD95", "hd95": "HD95", "jaccard": "Jaccard"}


def round_with_min_digits(value: float, decimals: int, min_digits: int = 3) -> float:
    """Round to ``decimals``, or to more if that would leave fewer than ``min_digits`` significant digits."""
    if abs(value) >= 10 ** (min_digits - 1 - decimals):
        return round(value, decimals)
    return float(f"{value:.{min_digits}g}")


def round_for_display(value: Any) -> Any:
    """Round a float to the digits that a table shows. Return any other value unchanged."""
    if not isinstance(value, float):
        return value
    if value.is_integer():
        return int(value)
    return round_with_min_digits(value, decimals=3, min_digits=2)


def format_cell(value: Any) -> str:
    """Format a table cell: a float with a precision that suits its magnitude, and ``None`` as a dash."""
    if value is None:
        return MISSING_VALUE
    if not isinstance(value, float):
        return str(value)
    if 0 < abs(value) < _SMALL_VALUE_THRESHOLD:
        return f"{value:.2g}"
    if abs(value) < _LARGE_VALUE_THRESHOLD:
        return f"{value:.3f}"
    return f"{value:,.1f}"


def format_interval(bounds: Sequence[float | None] | None) -> str:
    """Format an interval as "LOW to HIGH", or as a dash if a bound is missing."""
    if not bounds or None in bounds:
        return MISSING_VALUE
    return " to ".join(map(format_cell, bounds))


def replace_unprintable(text: str) -> str:
    """Replace each line break and control character with a space."""
    return "".join(character if character.isprintable() else " " for character in text)


def format_column_title(key: str) -> str:
    """Convert a snake_case key to a capitalized title."""
    return key.replace("_", " ").capitalize()


def format_metric_title(key: str, units: Mapping[str, str]) -> str:
    """Return the display name of the metric ``key``, with its unit if it is a distance or a size."""
    title = _METRIC_TITLES.get(key) or format_column_title(key.replace("lesionwise", "lesion-wise"))
    for word, spelling in _TITLE_SPELLINGS.items():
        title = title.replace(word, spelling)
    if key.endswith("hd95"):
        return f"{title} ({units['hd95']})"
    if "size" in key:
        return f"{title} ({units['size']})"
    return title


def format_score_summary(summary: Mapping[str, Any]) -> str:
    """Format the contents of a ``summary.json`` as one line."""
    regions = summary["regions"]
    if len(regions) <= MAX_DISPLAYED_REGION_COUNT:
        region_text = ", ".join(f"{name} {format_cell(scores['dice'])}" for name, scores in regions.items())
    else:
        region_text = f"{len(regions)} regions"
    negative_case_count = summary["cases_without_lesion"]
    positive_case_count = summary["cases"] - negative_case_count
    mean_dice = format_cell(summary["mean_dice"])
    line = f"mean Dice {mean_dice} ({region_text}) over {positive_case_count} cases"
    if summary.get("mean_dice_interval"):
        line += f", 95% interval {format_interval(summary['mean_dice_interval'])}"
    labeled_dice = format_cell(summary.get("mean_dice_where_labelled", summary["mean_dice"]))
    if labeled_dice != mean_dice:
        line += f"; {labeled_dice} where each region is labelled"
    if negative_case_count:
        line += f"; false alarms in {summary['false_alarm_rate']:.0%} of {negative_case_count} with no lesion"
    return f"{line}."


def get_summary_warnings(summary: Mapping[str, Any]) -> list[str]:
    """Return a warning for each kind of region or case that the means of ``summary`` exclude."""
    warnings = []
    absent_regions = [name for name, scores in summary["regions"].items() if scores["dice"] is None]
    if absent_regions:
        warnings.append(f"No case is labelled with these regions, so they have no score: {', '.join(absent_regions)}.")
    unmeasured_count = summary["cases_without_geometry"]
    if unmeasured_count:
        warnings.append(f"{unmeasured_count} cases have a placeholder header, so they have no distances or sizes.")
    return warnings


def describe_removals(rows: ScoreRows, remaining_count_key: str) -> str:
    """Describe the components that postprocessing removed. Return "" if there are none.

    ``rows`` has a row per case and region, whose ``remaining_count_key`` is 0 if the region's final mask is empty.
    """
    changed_ids = {row["case"] for row in rows if row.get("removed_components")}
    if not changed_ids:
        return ""
    component_count = sum(row.get("removed_components", 0) for row in rows)
    text = f"Postprocessing removed {component_count} components from {len(changed_ids)} cases."
    nonempty_ids = {row["case"] for row in rows if row[remaining_count_key]}
    emptied_ids = sorted(changed_ids - nonempty_ids)
    if emptied_ids:
        text += f" That left {len(emptied_ids)} masks empty: {format_truncated_list(emptied_ids)}."
    return text
