"""Quoting printed commands for POSIX and Windows shells."""

import ast
import shlex
import sys

import pytest

from monai_ext.runtime.shell import quote_argument, quote_config_files


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        (r"C:\scans\ct", r"C:\scans\ct"),
        (r"C:\my scans", r'"C:\my scans"'),
        ("D:\\R&D\\", '"D:\\R&D\\\\"'),
        ("1=liver,2=tumour", '"1=liver,2=tumour"'),
    ],
)
def test_arguments_use_double_quotes_on_windows(argument, expected, monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert quote_argument(argument) == expected


@pytest.mark.parametrize("platform", ["linux", "win32"])
def test_a_config_list_is_one_argument(platform, monkeypatch):
    paths = ["my configs/train.json", "plan.json"]
    monkeypatch.setattr(sys, "platform", platform)
    (argument,) = shlex.split(quote_config_files(paths))
    assert ast.literal_eval(argument) == paths
