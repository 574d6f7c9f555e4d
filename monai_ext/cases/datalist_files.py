"""Reading the rows of a data list from a CSV or JSON file."""

from __future__ import annotations

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from monai_ext.cases.columns import (
    DATALIST_COLUMN_ALIASES,
    IGNORED_COLUMN_PREFIX,
    DatalistRow,
    normalize_column_name,
    normalize_datalist_row,
)
from monai_ext.cases.names import SUBSET_ALIASES
from monai_ext.io.atomic import read_json
from monai_ext.io.read_errors import translate_read_errors
from monai_ext.runtime.errors import InputError, raise_input_errors

_CSV_DELIMITERS = (",", ";", "\t")
_HEADER_COLUMNS = frozenset(("id", "image", "label"))  # a header row has at least one of these
_END_SENTINEL = "\ue000"  # appended as a last line, which an unclosed quote merges into the preceding record


class _CsvRecord(NamedTuple):
    line_number: int  # of its first line, from 1
    cells: list[str]


def _parse_csv_records(path: Path, text: str, delimiter: str) -> list[_CsvRecord]:
    """Return the records in ``text`` that are not blank."""
    reader = csv.reader(io.StringIO(f"{text}\n{_END_SENTINEL}"), delimiter=delimiter, skipinitialspace=True)
    records = []
    line_number = 1
    try:
        for cells in reader:
            records.append(_CsvRecord(line_number, [cell.strip() for cell in cells]))
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path} cannot be parsed from line {line_number} ({error}). Close any open quote there."
        ) from error
    last_record = records.pop()
    if last_record.cells != [_END_SENTINEL]:
        raise InputError(f"{path} has an unclosed quote on line {last_record.line_number}. Close or remove it.")
    return [record for record in records if any(record.cells)]


def _validate_csv_records(path: Path, header: Sequence[str], records: Sequence[_CsvRecord]) -> None:
    errors = []
    for column in dict.fromkeys(header):
        if column and not column.startswith(IGNORED_COLUMN_PREFIX) and header.count(column) > 1:
            errors.append(f"Two columns both mean '{column}'. Prefix one with # to ignore it.")
    for line_number, cells in records:
        if any(cells[len(header) :]):
            errors.append(f"Line {line_number} has more cells than the header.")
    for line_number, cells in records:
        if any("\n" in cell for column, cell in zip(header, cells) if column in DATALIST_COLUMN_ALIASES):
            errors.append(f"A quote on line {line_number} spans several lines. Close or remove it.")
    raise_input_errors(errors, f"Cannot read {path}:")


def _convert_csv_records(path: Path, header: Sequence[str], records: Sequence[_CsvRecord]) -> list[DatalistRow]:
    _validate_csv_records(path, header, records)
    columns = [name or f"column {column_number}" for column_number, name in enumerate(header, 1)]
    rows = []
    for record in records:
        rows.append({column: cell for column, cell in zip(columns, record.cells) if cell})
    return rows


def _read_csv_rows(path: Path) -> list[DatalistRow]:
    with translate_read_errors(path):
        try:
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    parse_errors = []
    for delimiter in _CSV_DELIMITERS:
        try:
            records = _parse_csv_records(path, text, delimiter)
        except InputError as error:  # the wrong delimiter can also unbalance quotes
            parse_errors.append(error)
            continue
        for record_index, record in enumerate(records):  # a title may precede the header
            header = [normalize_column_name(cell) for cell in record.cells]
            # A single column parses with any delimiter, so it does not outweigh an earlier error.
            if _HEADER_COLUMNS.intersection(header) and (len(header) > 1 or not parse_errors):
                return _convert_csv_records(path, header, records[record_index + 1 :])
    if parse_errors:
        raise parse_errors[0]
    raise InputError(
        f"{path} needs a header row with the columns image and label, or case; group and fold are optional."
    )


def _is_case_list(entries: Any) -> bool:
    if not isinstance(entries, list):
        return False
    return any(isinstance(entry, dict) and "image" in normalize_datalist_row(entry) for entry in entries)


def _read_json_rows(path: Path) -> list[DatalistRow]:
    content = read_json(path)
    sections = content if isinstance(content, dict) else {"training": content}
    for section_name, entries in sections.items():
        is_known_section = section_name in SUBSET_ALIASES or section_name.startswith(IGNORED_COLUMN_PREFIX)
        if _is_case_list(entries) and not is_known_section:
            raise InputError(
                f"{path} lists cases under '{section_name}'. Rename that key to training, validation or test, "
                f"or to '#{section_name}' to ignore it."
            )
    rows = []
    for section_name in SUBSET_ALIASES:
        entries = sections.get(section_name) or []
        if not isinstance(entries, list):
            raise InputError(f"In {path}, '{section_name}' must be a list of cases.")
        for entry in entries:
            cells = entry if isinstance(entry, dict) else {"image": entry}
            rows.append({"part": section_name} | normalize_datalist_row(cells))
    return rows


def read_datalist_rows(path: Path) -> list[DatalistRow]:
    """Return the rows of the JSON or CSV file ``path``, with standard column names.

    Raises:
        InputError: if the file does not exist or is not a valid data list.
    """
    if not path.is_file():
        raise InputError(f"The data list {path} does not exist.")
    if path.suffix.lower() == ".json":
        return _read_json_rows(path)
    return _read_csv_rows(path)
