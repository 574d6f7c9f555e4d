"""``CaseList``: the cases that the data options describe."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from monai_ext.cases.columns import DatalistRow, normalize_datalist_row, validate_unused_columns
from monai_ext.cases.datalist_files import read_datalist_rows
from monai_ext.cases.datalists import build_cases_from_rows, has_path_columns, select_listed_cases
from monai_ext.cases.directory_search import SearchResult, find_cases_in_directory
from monai_ext.cases.label_resolution import LabelResolver
from monai_ext.cases.names import casefold_name
from monai_ext.cases.patients import PatientGrouping, assign_patients
from monai_ext.cases.phantoms import ensure_demo_directory
from monai_ext.cases.public_datasets import parse_patient_id
from monai_ext.cases.schemes import parse_labels
from monai_ext.io.cache_directory import get_cache_directory
from monai_ext.io.case import Case
from monai_ext.io.case_reader import get_case_paths
from monai_ext.io.digests import compute_short_hash
from monai_ext.options import ReaderOptions, list_option_names, parse_options
from monai_ext.runtime.errors import InputError, format_truncated_list, make_unknown_name_error, raise_input_errors
from monai_ext.task import Task

PAIRING_HINT = "If files are paired wrongly, run check: it writes a data list to correct and pass to --datalist."
_EXIF_CHOICES = ("displayed", "stored")


class UnpairedFilesError(InputError):
    """The files in a directory cannot be paired into cases, and a data list could fix that."""


def raise_case_errors(cases: Sequence[Case], heading: str) -> None:
    """Raise one error that lists the discovery errors of ``cases`` under ``heading``, if there are any.

    Raises:
        UnpairedFilesError: if a data list could fix the errors of any case.
        InputError: if there are only other errors.
    """
    messages = []
    for case in cases:
        messages += case.format_errors()
    has_unpaired_files = any(case.pairing_hint for case in cases)
    raise_input_errors(messages, heading, UnpairedFilesError if has_unpaired_files else InputError)


def make_absolute_path(path: str | Path) -> Path:
    """Return ``path`` as an absolute path with ``~`` expanded, without resolving symbolic links."""
    return Path(os.path.abspath(Path(path).expanduser()))


def _compile_group_pattern(group_pattern: str | None) -> re.Pattern[str] | None:
    if not group_pattern:
        return None
    try:
        return re.compile(str(group_pattern))
    except re.error as error:
        raise InputError(f"--group_pattern '{group_pattern}' is not a regular expression: {error}.") from error


def _parse_reader_options(values: Mapping[str, Any]) -> ReaderOptions:
    exif = values.get("exif")
    if exif is not None and exif not in _EXIF_CHOICES:
        raise make_unknown_name_error("--exif choice", exif, _EXIF_CHOICES)
    return ReaderOptions(**parse_options(values, list_option_names(ReaderOptions)))


def _add_warnings(cases: Sequence[Case], warnings: Sequence[str]) -> list[Case]:
    """Return copies of ``cases`` that each have the dataset's ``warnings``, so that any selection reports them."""
    return [replace(case, warnings=[*case.warnings, *warnings]) for case in cases]


def _describe_excluded_cases(all_cases: Sequence[Case], kept_cases: Sequence[Case], description: str) -> list[str]:
    kept_ids = {case.id for case in kept_cases}
    excluded_ids = [case.id for case in all_cases if case.id not in kept_ids]
    if not excluded_ids:
        return []
    return [f"Excluded {len(excluded_ids)} {description}: {format_truncated_list(excluded_ids)}."]


def _exclude_unlabeled_held_out_cases(cases: Sequence[Case]) -> list[Case]:
    kept_cases = [case for case in cases if case.label or not case.subset]
    return _add_warnings(kept_cases, _describe_excluded_cases(cases, kept_cases, "unlabelled test or validation cases"))


def _report_missing_label(case: Case, orphan_mask_paths: Collection[Path]) -> None:
    image_path = get_case_paths(case, "image")[0]
    if image_path not in orphan_mask_paths:  # those already have an error
        case.errors.append(f"Case {case.id} ({image_path}) has no label. Add a mask, or remove the image.")
        case.unpaired_files = case.unpaired_files or []


def _report_id_collisions(cases: Sequence[Case]) -> None:
    """Add an error to each case whose id equals an earlier one on a case-insensitive file system."""
    first_case_by_id: dict[str, Case] = {}
    for case in cases:
        first_case = first_case_by_id.setdefault(casefold_name(case.id), case)
        if first_case is not case and any(case.image) and any(first_case.image):
            first_path = get_case_paths(first_case, "image")[0]
            second_path = get_case_paths(case, "image")[0]
            case.errors.append(
                f"{first_path} and {second_path} are both case {case.id}, so their outputs would have the same "
                "filename. Rename or remove one."
            )


class _DiscoveredDataset(NamedTuple):
    cases: list[Case]
    patient_grouping: PatientGrouping


class LazyCaseList(Sequence):
    """A sequence of cases that reads no files until it is accessed, so that a config can be built without data."""

    @cached_property
    def items(self) -> list[Case]:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: Any) -> Any:
        return self.items[index]

    def __iter__(self) -> Iterator[Case]:
        return iter(self.items)


class CaseList(LazyCaseList):
    """The cases in a directory or a data list, sorted by id. With neither, the demo's phantoms.

    The files are searched on first access. An invalid case stays in the list, with its messages in ``Case.errors``.

    Args:
        task: the channels and classes to read.
        dataset_dir: a dataset in any supported layout, one case's directory, or one file.
        datalist: a JSON or CSV file, or a list of ``{"image": ..., "label": ...}``.
        labels: the structure name of each label value, segment name or color, or the name of a label scheme. It
            overrides the detected scheme.
        channels: the channel names of 4D or indexed files, in stored order, as a list or comma-separated.
        labelled: require a label for each case. Otherwise, labels are not read.
        label_choices: pairs of a detected scheme and the ``labels`` that overrode it, as a trained model stores them.
        cache_dir: the directory for the demo's phantoms. By default, ``monai_ext`` in the user's cache directory.
        group_pattern: a regular expression whose match in a case's id or path identifies its patient.
        reader_options: any fields of :class:`monai_ext.options.ReaderOptions`, such as ``aligned`` or ``series``.
            Each case receives them as ``Case.reader_options``. A data list's ``series`` column overrides ``series``.

    Raises:
        InputError: if ``labels``, ``group_pattern`` or a reader option is invalid. On first access, if the data
            source does not exist, cannot be parsed or has no cases.
    """

    def __init__(
        self,
        task: Task,
        dataset_dir: str | Path | None = None,
        datalist: str | Path | Sequence[Case | Mapping[str, Any]] | None = None,
        labels: str | Mapping[Any, str] | None = None,
        channels: str | Sequence[str] | None = None,
        labelled: bool = True,
        label_choices: Sequence[Sequence[str]] = (),
        cache_dir: str | Path | None = None,
        group_pattern: str | None = None,
        **reader_options: Any,
    ) -> None:
        self.task = task
        self.dataset_dir = dataset_dir
        self.datalist = datalist
        self.channels = channels.split(",") if isinstance(channels, str) else channels
        self.requires_labels = labelled
        self.cache_dir = cache_dir
        self.group_pattern = _compile_group_pattern(group_pattern)
        self.reader_options = _parse_reader_options(reader_options)
        user_labels = parse_labels({} if labels is None else labels)
        stored_choices = {choice[0]: choice[1] for choice in label_choices}
        self._label_resolver = LabelResolver(task, user_labels, stored_choices, labelled)

    @cached_property
    def items(self) -> list[Case]:
        return self._dataset.cases

    @property
    def patient_grouping(self) -> PatientGrouping:
        """The number of patients among the labeled cases, and the source of their identifiers."""
        return self._dataset.patient_grouping

    @cached_property
    def source_hash(self) -> str:
        """A hash of the dataset's directory, which identifies the dataset without disclosing its path."""
        directory = self.dataset_dir
        if not directory and isinstance(self.datalist, str | Path):
            directory = make_absolute_path(self.datalist).parent
        return compute_short_hash(os.path.realpath(make_absolute_path(directory or ".")))

    def resolve_label_scheme(self, case: Case) -> None:
        """Set the label scheme of ``case`` from ``labels``, or else ``label_choices``, or else the detected one."""
        self._label_resolver.resolve_case(case)

    @cached_property
    def _dataset(self) -> _DiscoveredDataset:
        search_result = self._find_cases()
        cases = search_result.cases
        if self.requires_labels and any(case.label for case in cases):
            cases = _exclude_unlabeled_held_out_cases(cases)
        if all(case.subset for case in cases):  # without training cases, the subsets define no split
            cases = [replace(case, subset=None) for case in cases]
        for case in cases:
            self._apply_options(case, search_result)
        _report_id_collisions(cases)
        cases.sort(key=lambda case: case.id)
        labeled_cases = cases if self.requires_labels else []
        return _DiscoveredDataset(cases, assign_patients(labeled_cases, self.group_pattern))

    def _find_cases(self) -> SearchResult:
        dataset_path = None if self.dataset_dir is None else make_absolute_path(self.dataset_dir)
        if dataset_path is not None and not os.path.exists(dataset_path):
            raise InputError(f"The data directory {dataset_path} does not exist. Check --dataset_dir.")
        if self.datalist is None:
            source = dataset_path or ensure_demo_directory(self.task, get_cache_directory(self.cache_dir))
            return find_cases_in_directory(source, self.task, self.channels, self.requires_labels)
        if isinstance(self.datalist, str | Path):
            return self._read_datalist_file(make_absolute_path(self.datalist), dataset_path)
        rows = [normalize_datalist_row(row) for row in self.datalist]
        return self._build_listed_cases(rows, dataset_path or Path.cwd())

    def _build_listed_cases(self, rows: Sequence[DatalistRow], base_directory: Path) -> SearchResult:
        warnings = validate_unused_columns(rows, self.task.channels, self.requires_labels)
        cases = build_cases_from_rows(rows, base_directory, self.task, self.channels)
        return SearchResult(_add_warnings(cases, warnings))

    def _read_datalist_file(self, datalist_path: Path, dataset_path: Path | None) -> SearchResult:
        """Return the cases of a data list that has either their paths, or their ids in the dataset directory."""
        rows = read_datalist_rows(datalist_path)
        if not rows:
            raise InputError(f"The data list {self.datalist} has no cases.")
        base_directory = dataset_path or datalist_path.parent
        if has_path_columns(rows, self.task):
            return self._build_listed_cases(rows, base_directory)

        warnings = validate_unused_columns(rows, self.task.channels, self.requires_labels)
        search_result = find_cases_in_directory(base_directory, self.task, self.channels, self.requires_labels)
        listed_cases = select_listed_cases(search_result.cases, rows)
        description = f"cases that {self.datalist} does not list"
        warnings += _describe_excluded_cases(search_result.cases, listed_cases, description)
        return replace(search_result, cases=_add_warnings(listed_cases, warnings))

    def _apply_options(self, case: Case, search_result: SearchResult) -> None:
        series = case.reader_options.series or self.reader_options.series
        if input_series_uid := search_result.input_series_uid:
            series = f"{input_series_uid},{series}" if series else input_series_uid
        case.reader_options = replace(self.reader_options, series=series)
        case.dataset_id = self.source_hash
        case.patient = case.patient or parse_patient_id(case.id)
        self.resolve_label_scheme(case)
        if not self.requires_labels:
            case.label = []
        elif any(case.image) and not case.label:
            _report_missing_label(case, search_result.orphan_mask_paths)
        if case.unpaired_files is not None and self.datalist is None:
            case.pairing_hint = PAIRING_HINT
