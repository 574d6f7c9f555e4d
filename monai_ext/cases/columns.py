"""The columns of a data list: their standard names, and the validation of the unused ones."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from typing import Any

from monai_ext.cases.names import SUBSET_ALIASES, casefold_name, tokenize_name
from monai_ext.io.case import Case
from monai_ext.runtime.errors import InputError, format_truncated_list, raise_input_errors
from monai_ext.task import canonicalize_name

DatalistRow = dict[str, Any]
DATALIST_COLUMN_ALIASES = {
    "id": ["case", "caseid", "name"],
    "label": ["mask", "seg", "segmentation", "labels", "masks"],
    "image": ["images"],
    "group": ["patient", "patientid", "subject", "subjectid", "groups", "groupid"],
    "fold": ["folds", "cvfold", "kfold"],
    "part": ["split", "set", "subset", "partition"],
    "series": [],
}
IGNORED_COLUMN_PREFIX = "#"
STRUCTURE_COLUMN_PREFIX = "label:"

_MAX_DISPLAYED_COLUMN_COUNT = 20
_MAX_DISPLAYED_VALUE_COUNT = 4
_MAX_DISPLAYED_TEXT_LENGTH = 200
_ROW_IDENTIFIER_WORDS = frozenset(("image", "file", "scan", "row"))
_PATIENT_OR_SPLIT_WORD = re.compile(
    r"pat(?!h)|subj|person|particip|donor|animal|mrn|nhs|study|exam|visit|cohort|group|split|fold(?!er)|train|test"
    r"|val(id|$)|hold|held|.{0,2}id$|set$"
)
_DESCRIPTIVE_WORD = re.compile(
    r"(age|sex|gender|notes?|comments?|remarks?|description|diagnosis|dx|pathology|histology|grade|stage|birads|class"
    r"|category|side|laterality|view|modality|scanner|vendor|manufacturer|width|height|size|spacing|weight|licen[cs]e)"
)


def normalize_column_name(name: str) -> str:
    """Return the standard name of a column. An unknown column keeps its spelling, for use in messages."""
    if match := re.fullmatch(r"(?:label|mask)\s*:\s*(?P<structure_name>.+)", name, re.IGNORECASE):
        return STRUCTURE_COLUMN_PREFIX + match["structure_name"]
    if name.startswith(IGNORED_COLUMN_PREFIX):
        return name
    canonical_name = canonicalize_name(name)
    for standard_name, aliases in DATALIST_COLUMN_ALIASES.items():
        if canonical_name == standard_name or canonical_name in aliases:
            return standard_name
    return name


def _convert_case_to_row(case: Case) -> DatalistRow:
    """Return the fields of ``case`` that a user specifies. Discovery derives the others."""
    return {
        "id": case.id or None,
        "label": list(case.label) or None,
        "image": list(case.image),
        "group": case.group,
        "fold": case.fold,
        "part": case.subset,
        "series": case.reader_options.series,
    }


def _is_empty_cell(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))  # pandas writes NaN


def normalize_datalist_row(entry: Case | Mapping[str, Any]) -> DatalistRow:
    """Return the nonempty cells of ``entry`` under their standard column names.

    Raises:
        InputError: if two aliases of one column have different values.
    """
    cells = _convert_case_to_row(entry) if isinstance(entry, Case) else entry
    row: DatalistRow = {}
    for name, value in cells.items():
        if _is_empty_cell(value):
            continue
        column = normalize_column_name(str(name))
        if column in row and row[column] != value:
            raise InputError(f"Two columns of the data list both mean '{column}'. Prefix one with # to ignore it.")
        row[column] = value
    return row


def _may_define_split(column: str, values: Sequence[str]) -> bool:
    """Return whether a column may identify patients or subsets, so that ignoring it could leak test data."""
    words = tokenize_name(column)
    distinct_values = set(values)
    if _ROW_IDENTIFIER_WORDS.intersection(words) and len(distinct_values) == len(values):
        return False
    if any(map(_PATIENT_OR_SPLIT_WORD.match, words)) and not _DESCRIPTIVE_WORD.fullmatch(words[-1]):
        return True
    if distinct_values - {""} <= SUBSET_ALIASES.keys():
        return True
    forms_groups = 1 < len(distinct_values) < len(values)
    return forms_groups and not any(map(_DESCRIPTIVE_WORD.fullmatch, words))


def _list_unused_columns(rows: Sequence[DatalistRow], channels: Collection[str]) -> list[str]:
    used_names = {*DATALIST_COLUMN_ALIASES, *map(canonicalize_name, channels)}
    columns = dict.fromkeys(chain.from_iterable(rows))
    return [
        column
        for column in columns
        if not column.startswith((IGNORED_COLUMN_PREFIX, STRUCTURE_COLUMN_PREFIX))
        and canonicalize_name(column) not in used_names
    ]


def _describe_ambiguous_column(column: str, values: Sequence[str]) -> str:
    distinct_values = [value for value in dict.fromkeys(values) if value]
    value_list = format_truncated_list(distinct_values, _MAX_DISPLAYED_VALUE_COUNT)[:_MAX_DISPLAYED_TEXT_LENGTH]
    return (
        f"'{column}' contains {value_list}. Rename it to 'group' if it identifies patients, to 'split' if it contains "
        f"train, validation or test, to 'fold', or to '#{column}' to ignore it."
    )


def validate_unused_columns(rows: Sequence[DatalistRow], channels: Collection[str], will_split: bool) -> list[str]:
    """Return the warnings about the columns of ``rows`` that are neither standard nor one of ``channels``.

    Raises:
        InputError: if ``will_split``, and such a column may identify patients or subsets.
    """
    unused_columns = _list_unused_columns(rows, channels)
    if not unused_columns:
        return []
    if will_split:
        errors = []
        for column in unused_columns:
            values = [casefold_name(str(row.get(column, ""))) for row in rows]
            if any(values) and _may_define_split(column, values):
                errors.append(_describe_ambiguous_column(column, values))
        raise_input_errors(errors, "The data list has unused columns that may identify patients or a split:")
    column_list = format_truncated_list(unused_columns, _MAX_DISPLAYED_COLUMN_COUNT)
    return [f"These columns of the data list are not used: {column_list}."]
