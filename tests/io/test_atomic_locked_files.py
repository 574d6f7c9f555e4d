"""Replacing a file that another process has open, which Windows denies. It is simulated on any platform."""

import os
from pathlib import Path
from unittest.mock import Mock

import pytest

from monai_ext.io import atomic

replace_file = os.replace  # before any test patches it


@pytest.fixture
def locked_path(monkeypatch):
    path = Path("entry.slices")
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "replace", Mock(side_effect=PermissionError(13, "Access is denied")))
    monkeypatch.setattr(atomic, "REPLACE_RETRY_DELAYS", (0, 0))
    return path


def test_rewriting_a_locked_file_with_the_same_content_succeeds(locked_path):
    atomic.write_bytes(locked_path, b"old")
    assert list(Path().iterdir()) == [locked_path]


def test_a_locked_file_is_replaced_once_it_is_closed(locked_path, monkeypatch):
    monkeypatch.setattr(atomic.time, "sleep", lambda seconds: setattr(os, "replace", replace_file))
    atomic.write_bytes(locked_path, b"new")
    assert locked_path.read_bytes() == b"new"


def test_a_file_that_stays_locked_keeps_its_content(locked_path):
    with pytest.raises(PermissionError, match=locked_path.name):
        atomic.write_bytes(locked_path, b"new")
    assert locked_path.read_bytes() == b"old"
