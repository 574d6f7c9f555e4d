"""Parsing the values of declared options."""

from pathlib import Path

import numpy as np
import pytest

from monai_ext.options import OPTION_GROUPS, OPTIONS, list_option_names, parse_option, parse_options
from tests.support import assert_raises_input_error

VALID_VALUES = [
    ("epochs", "3", 3),
    ("epochs", "none", None),
    ("fold", "all", "all"),
    ("amp", "off", False),
    ("mirror", "false", False),
    ("mirror", "AUTO", "auto"),
    ("patch_size", "96x96x32", [96, 96, 32]),
    ("patch_size", 64, [64, 64]),
    ("spacing", "1,1,none", [1.0, 1.0, None]),
    ("spacing", np.array([1, 1, 3]), [1.0, 1.0, 3.0]),
    ("components", {"liver": "1"}, {"liver": 1.0}),
    ("trust", "first, second", ["first", "second"]),
]


def test_no_option_is_declared_twice():
    assert len(list_option_names(*OPTION_GROUPS)) == len(OPTIONS)


@pytest.mark.parametrize(("name", "value", "expected"), VALID_VALUES)
def test_value_is_parsed(name, value, expected):
    assert parse_option(name, value) == expected


@pytest.mark.parametrize(("name", "value"), [(name, parsed_value) for name, _, parsed_value in VALID_VALUES])
def test_parsed_value_is_unchanged(name, value):
    assert parse_option(name, value) == value


@pytest.mark.parametrize(
    ("name", "value"),
    [("epochs", 0), ("epochs", 1.5), ("epochs", True), ("amp", "maybe"), ("max_minutes", "inf"), ("output_dir", " ")],
)
def test_error_names_the_invalid_option_value(name, value):
    with assert_raises_input_error(f"--{name}", repr(value)):
        parse_option(name, value)


def test_path_becomes_absolute():
    assert parse_option("output_dir", Path("run")) == str(Path.cwd() / "run")


def test_unknown_keyword_gets_a_suggestion():
    with assert_raises_input_error("miror", "mirror"):
        parse_options({"miror": True}, ["mirror", "amp"])
