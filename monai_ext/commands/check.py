"""``check``: the statistics of a data set, and all its errors."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from monai_ext.cases.discovery import CaseList, make_absolute_path
from monai_ext.cases.duplicates import group_cases
from monai_ext.cases.grouping import list_group_members
from monai_ext.cases.patients import group_by_patient
from monai_ext.commands.check_config import list_case_warnings, open_check_config, raise_dataset_errors
from monai_ext.config import DEFAULT_BUNDLE
from monai_ext.data.cache import SliceCache
from monai_ext.data.cache_entry import CacheEntry
from monai_ext.data.datasets import collect_entry_warnings, find_outlier_entries
from monai_ext.io.atomic import write_csv
from monai_ext.io.case_reader import read_case
from monai_ext.jobs.data_validation import describe_label_errors
from monai_ext.reports.images import build_class_legend
from monai_ext.reports.overlays import OverlayRenderer
from monai_ext.reports.page import REPORT_FILENAME, Section, SummaryMetric, format_dimensions, write_html_page
from monai_ext.runtime.console import get_logger
from monai_ext.runtime.errors import InputError, unwrap_input_errors
from monai_ext.runtime.threads import map_in_parallel
from monai_ext.store import records
from monai_ext.store.manifest import OutputManifest
from monai_ext.store.output_directory import open_report_directory
from monai_ext.task import BACKGROUND, Task
from monai_ext.validation.input_validator import OUT_OF_DISTRIBUTION_HINT

logger = get_logger(__name__)

MAX_OVERLAY_CASE_COUNT = 24
LABEL_OVERLAY_DESCRIPTION = (
    "Each label, zoomed to its largest and its smallest region. Volumes are axial, coronal and sagittal."
)
_OVERLAY_MIN_DECODE_SIZE = (512, 512)
_GROUPS_FILENAME = "groups.csv"
_PIXEL_PERCENTAGE_KEY = "share of pixels (%)"
_IMAGE_IDENTITY_KEYS = ("id", "digest", "signature")


@dataclass
class _CheckResult:
    """The outcome of a check. ``statistics`` and ``class_balance`` have the keys of ``check.json``."""

    entries: list[CacheEntry]
    statistics: dict[str, Any]
    class_balance: list[dict[str, Any]]
    group_by_case: dict[str, str]
    errors: list[str]
    warnings: list[str]


def _format_vector_range(vectors: Sequence[Sequence[float]]) -> str:
    """Format the minimum and the maximum on each axis."""
    minimum = format_dimensions(np.min(vectors, axis=0))
    maximum = format_dimensions(np.max(vectors, axis=0))
    return minimum if minimum == maximum else f"{minimum} to {maximum}"


def _compute_class_balance(entries: Sequence[CacheEntry], task: Task) -> list[dict[str, Any]]:
    """Return, for the background and each class, the number of cases that have it and its percentage of all voxels."""
    if not entries:
        return []
    class_names = [BACKGROUND, *task.classes]
    voxel_counts = np.zeros((len(entries), len(class_names)), np.int64)
    for case_counts, entry in zip(voxel_counts, entries):
        voxel_counts_by_class = entry.metadata["class_voxel_counts"]  # it ends at the highest class that occurs
        stored_counts = voxel_counts_by_class[: len(class_names)]
        case_counts[: len(stored_counts)] = stored_counts
    return [
        {
            "class": class_name,
            "cases": int(np.count_nonzero(class_counts)),
            _PIXEL_PERCENTAGE_KEY: float(100 * class_counts.sum() / voxel_counts.sum()),
        }
        for class_name, class_counts in zip(class_names, voxel_counts.T)
    ]


def _group_near_duplicates(entries: Sequence[CacheEntry], task: Task) -> dict[str, str]:
    """Return the group of each case id by image content alone, ignoring patients."""
    image_records = []
    for entry in entries:
        identity_record = entry.get_identity_record()
        image_records.append({key: identity_record[key] for key in _IMAGE_IDENTITY_KEYS})
    return group_cases(image_records, task.duplicate_similarity)


def _list_multi_case_groups(group_by_case: Mapping[str, str]) -> list[list[str]]:
    return [case_ids for case_ids in list_group_members(group_by_case).values() if len(case_ids) > 1]


def _compute_statistics(
    cases: CaseList, entries: Sequence[CacheEntry], duplicate_groups: Sequence[Sequence[str]]
) -> dict[str, Any]:
    layouts = dict.fromkeys(case.layout for case in cases if case.layout is not None)
    statistics: dict[str, Any] = {
        "layout": ", ".join(layouts),
        "cases": len(cases),
        "readable": len(entries),
        "patients": cases.patient_grouping.summary,
    }
    if not entries:
        return statistics
    axis_count = 2 if cases.task.is_2d else 3
    statistics["sizes"] = _format_vector_range([entry.metadata["original_shape"][:axis_count] for entry in entries])
    if not cases.task.is_2d:
        statistics["spacings (mm)"] = _format_vector_range([entry.metadata["original_spacing"] for entry in entries])
    statistics["cases with no lesion"] = sum(not entry.has_foreground for entry in entries)
    duplicate_count = sum(map(len, duplicate_groups))
    statistics["duplicates"] = f"{duplicate_count} cases in {len(duplicate_groups)} groups of near-duplicates"
    return statistics


def _check_cases(bundle: str, cases: CaseList, cache: SliceCache, accept_unfamiliar: bool) -> _CheckResult:
    task = cases.task
    # The pairing hint refers the user to this command, so it is omitted from the errors.
    entries, errors = cache.get_or_build_entries([replace(case, pairing_hint=None) for case in cases])
    warnings = list(dict.fromkeys([*list_case_warnings(cases), *collect_entry_warnings(entries)]))
    outlier_reasons, header_warnings = find_outlier_entries(entries, task, cache)
    plausibility_messages = [
        f"{case_id} is unfamiliar: {reason}. {OUT_OF_DISTRIBUTION_HINT}" for case_id, reason in outlier_reasons.items()
    ]
    plausibility_messages += describe_label_errors(entries)
    if accept_unfamiliar:
        warnings += plausibility_messages
    else:
        errors += plausibility_messages
    duplicate_group_by_case = _group_near_duplicates(entries, task)
    statistics = _compute_statistics(cases, entries, _list_multi_case_groups(duplicate_group_by_case))
    return _CheckResult(
        entries=entries,
        statistics={"bundle": bundle, **statistics},
        class_balance=_compute_class_balance(entries, task),
        group_by_case=group_by_patient([entry.case for entry in entries], duplicate_group_by_case.items()),
        errors=errors,
        warnings=[*warnings, *header_warnings],
    )


def _render_label_overlays(entries: Sequence[CacheEntry], task: Task, workers: int | None) -> list[tuple[str, str]]:
    """Return the captioned overlays of up to ``MAX_OVERLAY_CASE_COUNT`` evenly spaced entries."""

    def render_entry(entry: CacheEntry) -> tuple[str, str]:
        image, label = read_case(entry.case, task, _OVERLAY_MIN_DECODE_SIZE)
        assert label is not None
        renderer = OverlayRenderer(task, label.grid, list(label.array), image.array)
        return renderer.render_label_overview(entry.case.id)

    stride = max(1, math.ceil(len(entries) / MAX_OVERLAY_CASE_COUNT))
    return list(map_in_parallel(render_entry, entries[::stride], workers))


def _build_sections(result: _CheckResult, task: Task, workers: int | None) -> list[Section]:
    summary_metrics = [SummaryMetric(key.capitalize(), result.statistics[key]) for key in ("cases", "readable")]
    overlays = _render_label_overlays(result.entries, task, workers)
    group_rows = [{"cases": ", ".join(case_ids)} for case_ids in _list_multi_case_groups(result.group_by_case)]
    return [
        Section(summary_metrics=summary_metrics),
        Section("Overlays", LABEL_OVERLAY_DESCRIPTION, legend=build_class_legend(task.classes), images=overlays),
        Section("Statistics", table=[result.statistics]),
        Section("Class balance", "On the model's working grid.", table=result.class_balance),
        Section("Warnings", table=[{"warning": warning} for warning in result.warnings]),
        Section("Groups that no split separates", table=group_rows),
    ]


def _write_result(
    result: _CheckResult, cases: CaseList, sections: Sequence[Section], dataset_path: Path, output_directory: Path
) -> None:
    """Write the report, ``check.json`` and ``groups.csv``. If the user has edited the last, add a warning instead."""
    header_fields = {"Bundle": result.statistics["bundle"], "Data": dataset_path}
    page_errors = list(dict.fromkeys(result.errors))
    if cases.patient_grouping.ambiguity_message:
        page_errors.append(cases.patient_grouping.ambiguity_message)
    record = {
        **result.statistics,
        "balance": result.class_balance,
        "groups": _list_multi_case_groups(result.group_by_case),
        "faults": result.errors,
    }
    groups_path = output_directory / _GROUPS_FILENAME
    has_edited_groups = OutputManifest(output_directory).is_untracked_or_modified(_GROUPS_FILENAME)
    filenames = [REPORT_FILENAME, "check.json"]
    if has_edited_groups:
        result.warnings.append(f"Kept your edited {groups_path}.")
    else:
        filenames.append(_GROUPS_FILENAME)
    with open_report_directory(output_directory, {"job": "check"}, {}, False, filenames):
        write_html_page(output_directory / REPORT_FILENAME, "Data check", header_fields, page_errors, sections)
        if not has_edited_groups:
            write_csv(groups_path, [{"case": case_id, "group": name} for case_id, name in result.group_by_case.items()])
        records.save_record(output_directory / "check.json", record)


def _print_result(result: _CheckResult, output_directory: Path) -> None:
    for key, value in result.statistics.items():
        logger.info(f"{key.capitalize()}: {value}")
    for row in result.class_balance:
        logger.info(f"Class {row['class']}: {row[_PIXEL_PERCENTAGE_KEY]:.2f}% of pixels, in {row['cases']} cases")
    for warning in result.warnings:
        logger.warning(warning)
    logger.info(f"Overlays and groups: {output_directory / REPORT_FILENAME}")


def check_dataset(
    dataset_dir: str,
    output_dir: str = "runs/check",
    bundle: str = DEFAULT_BUNDLE,
    overlays: Sequence[str] = (),
    **options: Any,
) -> None:
    """Read every case as training does, which fills the cache, and write a report on the data set.

    Args:
        dataset_dir: a data set, one case's directory, or one file.
        output_dir: the directory for ``report.html``, ``check.json`` and ``groups.csv``.
        bundle: the bundle whose task and preprocessing apply.
        overlays: config files to merge into the bundle's.
        options: the data options, ``cache_dir``, ``workers`` and ``accept_unfamiliar``.

    Raises:
        InputError: if any case has an error, or if the patients are ambiguous. It lists the errors of all cases.
    """
    dataset_path = make_absolute_path(dataset_dir)
    output_directory = make_absolute_path(output_dir)
    parser = open_check_config(dataset_path, output_directory, bundle, overlays, options)
    with unwrap_input_errors():
        cases = parser.get_parsed_content("cases")
        cache = parser.get_parsed_content("cache")
    result = _check_cases(bundle, cases, cache, parser.get_parsed_content("accept_unfamiliar", default=False))
    sections = _build_sections(result, cases.task, cache.worker_count)
    _write_result(result, cases, sections, dataset_path, output_directory)
    _print_result(result, output_directory)
    raise_dataset_errors(result.errors, cases, dataset_path, output_directory)
    if cases.patient_grouping.ambiguity_message:
        raise InputError(cases.patient_grouping.ambiguity_message)
