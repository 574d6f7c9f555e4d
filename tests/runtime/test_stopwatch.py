"""Measuring elapsed time."""

from types import SimpleNamespace

import pytest

from monai_ext.runtime.stopwatch import TICK_SECONDS, Stopwatch


@pytest.mark.parametrize(
    ("wall_seconds", "cpu_seconds", "expected_seconds"),
    [(0.2, 0.0, 0.2), (3600.0, 0.0, TICK_SECONDS), (5.0, 5.0, 5.0)],
    ids=["waiting for a GPU", "suspended", "holding the interpreter lock"],
)
def test_only_suspended_time_is_not_counted(wall_seconds, cpu_seconds, expected_seconds, monkeypatch):
    clock = SimpleNamespace(monotonic=iter([0, wall_seconds]).__next__, process_time=iter([0, cpu_seconds]).__next__)
    monkeypatch.setattr("monai_ext.runtime.stopwatch.time", clock)
    assert Stopwatch().read_seconds() == expected_seconds
