"""The types of option values: each parses command-line text, and validates Python values."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from monai_ext.runtime.errors import InputError

AUTO = "auto"
BOOLEAN_WORDS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}


@dataclass(frozen=True)
class ValueType:
    """A set of valid values.

    Attributes:
        description: the valid values, for help texts and error messages.
        convert: returns the typed value, or raises ``ValueError``, ``KeyError`` or ``TypeError``.
        is_literal: the value is a path or a name, which a config must never interpret as its own syntax.
        is_boolean: the bare flag, with no value, means true.
    """

    description: str
    convert: Callable[[Any], Any]
    is_literal: bool = False
    is_boolean: bool = False


def parse_value(name: str, value_type: ValueType, value: Any) -> Any:
    """Return ``value`` as a ``value_type``.

    Raises:
        InputError: if it is not one. The message calls it ``--name``.
    """
    try:
        return value_type.convert(value)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"--{name} needs {value_type.description}, but got {value!r}.") from error


def split_list(value: Any) -> list[Any]:
    """Return the items of comma-separated text, of a sequence or of an array. Any other value is one item."""
    if isinstance(value, str):
        items = [item.strip() for item in value.strip("[]() ").split(",")]
        return [item.strip("'\"") for item in items if item]
    if isinstance(value, Iterable) and not isinstance(value, Mapping):
        return list(value)
    return [value]


def make_number_type(description: str, minimum: float, maximum: float = math.inf, integer: bool = False) -> ValueType:
    """Return the type of the finite numbers from ``minimum`` to ``maximum``, inclusive."""

    def convert_number(value: Any) -> float:
        number = float(value)
        if isinstance(value, bool) or not math.isfinite(number) or not minimum <= number <= maximum:
            raise ValueError(value)
        if integer and not number.is_integer():
            raise ValueError(value)
        return int(number) if integer else number

    return ValueType(description, convert_number)


def allow_keyword(keyword: str, value_type: ValueType) -> ValueType:
    """Return ``value_type`` extended by a keyword, such as ``"auto"``. The keyword ``"none"`` stands for ``None``."""
    spellings = ("none", "null") if keyword == "none" else (keyword,)
    keyword_value = None if keyword == "none" else keyword

    def convert_with_keyword(value: Any) -> Any:
        if str(value).lower() in spellings:
            return keyword_value
        return value_type.convert(value)

    description = f"{value_type.description}, or {keyword}"
    return ValueType(description, convert_with_keyword, value_type.is_literal, value_type.is_boolean)


def _convert_path(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not str(value).strip():
        raise ValueError(value)
    return os.path.abspath(os.path.expanduser(value))


def _convert_paths(value: Any) -> list[str]:
    if isinstance(value, str) and os.path.exists(value):  # its name may contain a comma
        return [_convert_path(value)]
    return [_convert_path(path) for path in split_list(value)]


def _convert_datalist(value: Any) -> str | list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    return _convert_path(value)


def _convert_text(value: Any) -> Any:
    if isinstance(value, bool):  # the flag was given with no value
        raise ValueError(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _convert_boolean(value: Any) -> bool:
    return BOOLEAN_WORDS[str(value).lower()]


def _convert_shape(value: Any) -> list[int]:
    if isinstance(value, str):
        value = value.replace("x", ",")
    sizes = [POSITIVE_INTEGER.convert(size) for size in split_list(value)]
    if len(sizes) not in (1, 2, 3):
        raise ValueError(value)
    return sizes * 2 if len(sizes) == 1 else sizes


def _make_per_axis_type(description: str, item_type: ValueType, axis_counts: tuple[int, ...]) -> ValueType:
    """Return the type of one value for all axes, or of a list whose length is in ``axis_counts``."""

    def convert_per_axis(value: Any) -> Any:
        items = [item_type.convert(item) for item in split_list(value)]
        if len(items) == 1:
            return items[0]
        if len(items) not in axis_counts:
            raise ValueError(value)
        return items

    return ValueType(description, convert_per_axis)


def _convert_region_fractions(value: Any) -> float | dict[str, float]:
    if isinstance(value, Mapping):
        return {region: FRACTION.convert(fraction) for region, fraction in value.items()}
    return FRACTION.convert(value)


PATH = ValueType("a path", _convert_path, is_literal=True)
PATHS = ValueType("comma-separated paths", _convert_paths, is_literal=True)
DATALIST = ValueType("a path", _convert_datalist, is_literal=True)
TEXT = ValueType("text", _convert_text)
LITERAL_TEXT = ValueType("text", _convert_text, is_literal=True)
NAMES = ValueType("comma-separated names", split_list)
BOOLEAN = ValueType("true or false", _convert_boolean, is_boolean=True)
POSITIVE_INTEGER = make_number_type("an integer from 1", 1, integer=True)
NON_NEGATIVE_INTEGER = make_number_type("an integer from 0", 0, integer=True)
POSITIVE_NUMBER = make_number_type("a number above 0", 1e-12)
NON_NEGATIVE_NUMBER = make_number_type("a number from 0", 0)
FRACTION = make_number_type("a number from 0 to 1", 0, 1)
REGION_FRACTIONS = ValueType("a number from 0 to 1", _convert_region_fractions)
SHAPE = ValueType("up to three integers, as in 128,128 or 96,96,32", _convert_shape)
SPACING = _make_per_axis_type("one or three voxel sizes", allow_keyword("none", POSITIVE_NUMBER), (3,))
BLOCK_SIZE = _make_per_axis_type("1 or 2, or one for each axis", make_number_type("1 or 2", 1, 2, integer=True), (2, 3))
