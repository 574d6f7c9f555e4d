"""Timing calls, and formatting the results as table rows."""

import contextlib
import io
import subprocess
import sys
import time
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.environment import HAS_CUDA

UNITS_PER_SECOND = {"s": 1, "ms": 1000}


class TableRow(NamedTuple):
    """One row of the speed table. A measurement without a baseline leaves those cells empty."""

    description: str
    baseline_name: str = ""
    baseline_result: str = ""
    monai_ext_result: str = ""
    ratio: str = ""


def get_synchronized_time():
    """Wait for the GPU's queued work, then return the time in seconds."""
    if HAS_CUDA:
        torch.cuda.synchronize()
    return time.perf_counter()


def measure_median_seconds(function, repeat_count=1):
    """Return the median duration of ``repeat_count`` calls of ``function``."""
    durations = []
    for _ in range(repeat_count):
        start_time = get_synchronized_time()
        function()
        durations.append(get_synchronized_time() - start_time)
    return float(np.median(durations))


def run_python_subprocess(*arguments):
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


@contextlib.contextmanager
def suppress_output():
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        yield


def format_measurement(value):
    """Return ``value`` with three significant digits or, from 100, as an integer."""
    return f"{value:.3g}" if value < 100 else f"{value:,.0f}"


def format_duration(seconds, unit):
    return f"{format_measurement(seconds * UNITS_PER_SECOND[unit])} {unit}"


def format_shape(shape):
    """Return ``shape`` as in ``240×240``, without axes of size 1."""
    return "×".join(str(size) for size in shape if size > 1)


def format_timing_row(description, baseline_name, baseline_seconds, monai_ext_seconds, unit="s"):
    """Return a row that compares two durations. Its ratio is above 1 if monai_ext is faster."""
    return TableRow(
        description,
        baseline_name,
        format_duration(baseline_seconds, unit),
        format_duration(monai_ext_seconds, unit),
        f"{baseline_seconds / monai_ext_seconds:.1f}×",
    )
