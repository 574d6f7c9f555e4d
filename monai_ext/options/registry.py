"""Looking up declared options by name, and parsing their values."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import Field, dataclass, fields
from typing import Any

from monai_ext.options.declarations import OPTION_GROUPS, DatasetOptions, ReaderOptions, ScoringOptions
from monai_ext.options.value_types import ValueType, parse_value
from monai_ext.runtime.errors import make_unknown_name_error


@dataclass(frozen=True)
class Option:
    """One declared option."""

    name: str
    default: Any
    value_type: ValueType
    help_text: str


def _list_fields(*groups: type) -> list[Field]:
    return [field for group in groups for field in fields(group)]


def list_option_names(*groups: type) -> tuple[str, ...]:
    """Return the names that the dataclasses ``groups`` declare."""
    return tuple(field.name for field in _list_fields(*groups))


OPTIONS = {field.name: Option(field.name, field.default, **field.metadata) for field in _list_fields(*OPTION_GROUPS)}
DATA_OPTION_NAMES = list_option_names(DatasetOptions, ReaderOptions)
SCORING_OPTION_NAMES = list_option_names(ScoringOptions)


def parse_option(name: str, value: Any) -> Any:
    """Return the typed value of the option ``name``, from command-line text or from a Python value.

    The option's default is always valid, and parsing a result again does not change it.

    Raises:
        InputError: if ``value`` is not valid for the option.
    """
    option = OPTIONS[name]
    if type(value) is type(option.default) and value == option.default:
        return value
    return parse_value(name, option.value_type, value)


def parse_options(values: Mapping[str, Any], valid_names: Collection[str]) -> dict[str, Any]:
    """Return the typed ``values`` of keyword arguments.

    Raises:
        InputError: if a name is not in ``valid_names``, or if a value is not valid for its option.
    """
    for name in values:
        if name not in valid_names:
            raise make_unknown_name_error("option", name, valid_names)
    return {name: parse_option(name, value) for name, value in values.items()}
