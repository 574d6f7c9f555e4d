"""Building cases from the rows of a data list."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any

from monai.utils import ensure_tuple

from monai_ext.cases.channels import assign_channels, get_stored_channel_names
from monai_ext.cases.columns import IGNORED_COLUMN_PREFIX, STRUCTURE_COLUMN_PREFIX, DatalistRow
from monai_ext.cases.dataset_json import DatasetJsonFinder
from monai_ext.cases.filenames import ParsedFilename, parse_filenames
from monai_ext.cases.id_disambiguation import disambiguate_by_directory, group_by_case_key
from monai_ext.cases.label_maps import read_mask_label_map
from monai_ext.cases.layouts import assign_layout_and_scheme
from monai_ext.cases.names import SUBSET_ALIASES, casefold_name, get_case_key, get_file_stem
from monai_ext.io.case import Case
from monai_ext.io.case_reader import get_case_paths, get_label_key
from monai_ext.runtime.errors import InputError, make_unknown_name_error, raise_input_errors
from monai_ext.task import Task, canonicalize_name

PATH_LIST_SEPARATOR = "|"


def _parse_subset(cell: Any) -> str | None:
    subset_name = casefold_name(str(cell))
    if subset_name not in SUBSET_ALIASES:
        raise make_unknown_name_error("part in the data list,", cell, SUBSET_ALIASES)
    return SUBSET_ALIASES[subset_name]


def _parse_group(cell: Any) -> str:
    """Return the normalized group name. Spreadsheets write the same integer as 7, 07, 7.0 or 7E+00."""
    group_name = casefold_name(str(cell))
    if not re.fullmatch(r"\d+([.,]\d+)?(e\+\d\d?)?", group_name):
        return group_name
    number = Decimal(group_name.replace(",", "."))
    return str(int(number)) if number == int(number) else group_name


def _parse_fold(cell: Any) -> int:
    match = re.fullmatch(r"(\d+)(?:[.,]0+)?", str(cell))
    if not match:
        raise InputError(f"The data list has the fold '{cell}'. A fold must be an integer from 0.")
    return int(match[1])


def _apply_row_metadata(case: Case, row: DatalistRow) -> Case:
    """Return a copy of ``case`` with the subset, group, fold and series that ``row`` specifies."""
    case = replace(case)
    if row.get("part") is not None:
        case.subset = _parse_subset(row["part"])
    if row.get("group") is not None:
        case.group = _parse_group(row["group"])
    if row.get("fold") is not None:
        case.fold = _parse_fold(row["fold"])
    if row.get("series"):
        case.reader_options = replace(case.reader_options, series=str(row["series"]))
    return case


def _canonicalize_columns(row: DatalistRow) -> DatalistRow:
    return {
        canonicalize_name(column): cell for column, cell in row.items() if not column.startswith(IGNORED_COLUMN_PREFIX)
    }


def has_path_columns(rows: Sequence[DatalistRow], task: Task) -> bool:
    """Return whether ``rows`` have image paths, rather than the ids of cases in a directory."""
    path_columns = {"image", *map(canonicalize_name, task.channels)}
    return any(path_columns.intersection(_canonicalize_columns(row)) for row in rows)


def select_listed_cases(cases: Sequence[Case], rows: Sequence[DatalistRow]) -> list[Case]:
    """Return the ``cases`` whose ids are in ``rows``, with the subset, group, fold and series of their rows.

    Raises:
        InputError: if a row matches no case, or has an invalid cell.
    """
    cases_by_key = {get_case_key(case.id): case for case in cases}
    listed_cases = []
    errors = []
    for row in rows:
        listed_id = str(row.get("id", ""))
        case_key = get_case_key(get_file_stem(Path(listed_id)))
        if case_key in cases_by_key:
            listed_cases.append(_apply_row_metadata(cases_by_key[case_key], row))
        else:
            errors.append(f"'{listed_id}' is not among the cases found, such as '{cases[0].id}'.")
    raise_input_errors(errors, "The data list names cases that are missing:")
    return listed_cases


def _parse_paths(cell: Any, base_directory: Path) -> list[Path]:
    """Return the paths in ``cell``: one path, a sequence, or text with ``PATH_LIST_SEPARATOR`` between them."""
    paths = []
    for item in filter(None, ensure_tuple(cell)):
        text = str(item).replace("\\", "/")
        if "\0" in text:
            raise InputError(f"The path {cell!r} in the data list contains a null character. Remove it.")
        is_single_path = os.path.exists(base_directory / text)  # a filename may contain the separator
        path_texts = [text] if is_single_path else text.split(PATH_LIST_SEPARATOR)
        paths += [base_directory / os.path.expanduser(path_text) for path_text in path_texts]
    return paths


def _parse_listed_path(path: Path, task: Task) -> ParsedFilename:
    return parse_filenames([path], path.parent, () if task.is_2d else task.channels)[0]


def _parse_image_files(
    row: DatalistRow, base_directory: Path, task: Task, channels: Sequence[str] | None
) -> list[ParsedFilename]:
    """Return the files in the row's channel columns, or else in its ``image`` column."""
    cells = _canonicalize_columns(row)
    files = []
    for channel_name in map(canonicalize_name, task.channels):
        for path in _parse_paths(cells.get(channel_name), base_directory):
            files.append(replace(_parse_listed_path(path, task), channel=channel_name))
    if files:
        return files

    files = [_parse_listed_path(path, task) for path in _parse_paths(row.get("image"), base_directory)]
    has_unknown_channel = any(file.channel is None for file in files)
    if len(files) > 1 and (channels or has_unknown_channel):  # the order in the list identifies the channels
        return [replace(file, channel=index) for index, file in enumerate(files)]
    return files


def _assign_listed_masks(case: Case, row: DatalistRow, base_directory: Path) -> None:
    """Set ``case.label`` and ``case.segment_names`` from the columns ``label`` and ``label:STRUCTURE``."""
    names_by_path: dict[Path, str | dict[str, str]] = {}
    for path in _parse_paths(row.get("label"), base_directory):
        names_by_path[path] = read_mask_label_map(path)
    for column, cell in row.items():
        if column.startswith(STRUCTURE_COLUMN_PREFIX):
            for path in _parse_paths(cell, base_directory):
                names_by_path[path] = column.removeprefix(STRUCTURE_COLUMN_PREFIX)
    case.label = [str(path) for path in names_by_path]
    segment_names = {get_label_key(path): names for path, names in names_by_path.items() if names}
    case.segment_names = segment_names or None


def _disambiguate_case_ids(cases: Sequence[Case]) -> None:
    """Prepend directory names to the ids of the ``cases`` that have the same filename."""
    files = [ParsedFilename(get_case_paths(case, "image")[0], case.id, casefold_name(case.id)) for case in cases]
    for colliding_files in group_by_case_key(files).values():
        anchors = {file.path.anchor for file in colliding_files}
        if len(anchors) > 1:  # paths on different Windows drives have no common directory
            continue
        common_directory = os.path.commonpath([file.path.parent for file in colliding_files])
        disambiguate_by_directory(colliding_files, Path(common_directory))
    for case, file in zip(cases, files):
        case.id = file.id
        case.patient = file.patient or case.patient


def build_cases_from_rows(
    rows: Sequence[DatalistRow], base_directory: Path, task: Task, channels: Sequence[str] | None
) -> list[Case]:
    """Return one case for each of ``rows``, whose paths may be relative to ``base_directory``.

    Raises:
        InputError: if a row has no image or an invalid cell.
    """
    cases = []
    finder = DatasetJsonFinder()
    for row_number, row in enumerate(rows, 1):
        files = _parse_image_files(row, base_directory, task, channels)
        if not files:
            raise InputError(f"Entry {row_number} of the data list has no image. Add one, or remove the entry.")
        dataset_json = finder.find_for_path(files[0].path)
        case = Case(id=str(row.get("id") or files[0].id))
        if re.search(r"[/\\\0]", case.id):
            raise InputError(f"The case id {case.id!r} is not a valid filename. Remove its slashes and nulls.")
        assign_channels(case, files, task, get_stored_channel_names(channels, dataset_json))
        assign_layout_and_scheme(case, files[0].path, task, dataset_json)
        _assign_listed_masks(case, row, base_directory)
        cases.append(_apply_row_metadata(case, row))
    _disambiguate_case_ids([case for case, row in zip(cases, rows) if any(case.image) and not row.get("id")])
    return cases
