"""Whole processes: the time to the first training step, and the time and memory for large data sets."""

import json
import os
import subprocess
import sys
import time
from functools import partial

import psutil
from ignite.engine import Events

from benchmarks.environment import BRATS, ISIC, get_isic_input_size
from benchmarks.generated_data import DatasetSpec
from benchmarks.monai_baseline import MEMORY_CACHE
from benchmarks.timing import TableRow, format_shape, format_timing_row, measure_median_seconds, run_python_subprocess
from monai_ext.config import find_bundle

STARTUP_DATASETS = [DatasetSpec(BRATS, 50, (240, 240, 155)), DatasetSpec(ISIC, 400, (3000, 2000, 1))]
SCALING_DATASETS = [
    DatasetSpec(BRATS, 30, (240, 240, 39)),
    DatasetSpec(BRATS, 300, (240, 240, 39)),
    DatasetSpec(ISIC, 440, (256, 192, 1)),
    DatasetSpec(ISIC, 4400, (256, 192, 1)),
]
SCALING_STEP_COUNT = 20
MEMORY_POLL_SECONDS = 0.1


class ExitAtFirstStep:
    """A handler that ends the process, without cleanup, when the first batch has been loaded."""

    def attach(self, engine):
        engine.add_event_handler(Events.ITERATION_STARTED, lambda: os._exit(0))


def make_training_arguments(context, spec, cache_directory, *extra_config_files):
    """Return the interpreter's arguments for training on the data set ``spec``, into a new directory."""
    config_files = [find_bundle(spec.bundle) / "configs" / "train.json", *extra_config_files]
    arguments = ["-m", "monai.bundle", "run", "training", "--config_file", list(map(str, config_files))]
    arguments += ["--dataset_dir", context.get_or_create_dataset(spec), "--cache_dir", cache_directory]
    return [*arguments, "--output_dir", context.make_temporary_directory()]


def measure_baseline_startup(dataset_directory, cache_location):
    arguments = ["-m", "benchmarks.monai_baseline", dataset_directory, cache_location, *get_isic_input_size()]
    return measure_median_seconds(partial(run_python_subprocess, *arguments))


def measure_bundle_startup(context, spec, cache_directory):
    exit_config_path = context.make_temporary_directory() / "exit.json"
    exit_config_path.write_text(json.dumps({"+train::handlers": [{"_target_": "benchmarks.startup.ExitAtFirstStep"}]}))
    arguments = make_training_arguments(context, spec, cache_directory, exit_config_path)
    return measure_median_seconds(partial(run_python_subprocess, *arguments))


def iter_startup_rows(context):
    for spec in STARTUP_DATASETS:
        if spec.bundle not in context.options.bundles:
            continue
        dataset_directory = context.get_or_create_dataset(spec)
        baseline_cold_seconds = measure_baseline_startup(dataset_directory, MEMORY_CACHE)
        baseline_cache_directory = context.make_temporary_directory()
        measure_baseline_startup(dataset_directory, baseline_cache_directory)  # fills the cache
        baseline_warm_seconds = measure_baseline_startup(dataset_directory, baseline_cache_directory)

        cache_directory = context.make_temporary_directory()
        cold_seconds = measure_bundle_startup(context, spec, cache_directory)
        warm_seconds = measure_bundle_startup(context, spec, cache_directory)

        description = f"To the first step, first run, {spec.case_count} cases of {format_shape(spec.shape)}"
        yield format_timing_row(description, "`CacheDataset`", baseline_cold_seconds, cold_seconds)
        yield format_timing_row("The same, later runs", "`PersistentDataset`", baseline_warm_seconds, warm_seconds)


def measure_peak_private_bytes(arguments):
    """Run Python with ``arguments``, and return its peak memory without mapped files, which the kernel can reclaim."""
    command = [sys.executable, *map(str, arguments)]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peak_bytes = 0
    while process.poll() is None:
        memory = process.memory_info()
        shared_bytes = memory.shared if psutil.LINUX else 0
        peak_bytes = max(peak_bytes, memory.rss - shared_bytes)
        time.sleep(MEMORY_POLL_SECONDS)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak_bytes


def iter_scaling_rows(context):
    for spec in SCALING_DATASETS:
        if spec.bundle not in context.options.bundles:
            continue
        cache_directory = context.make_temporary_directory()
        arguments = make_training_arguments(context, spec, cache_directory)
        arguments += ["--epochs", 1, "--train#dataloader#max_steps", SCALING_STEP_COUNT]
        start_time = time.perf_counter()
        peak_bytes = measure_peak_private_bytes(arguments)
        elapsed_seconds = time.perf_counter() - start_time
        cache_bytes = sum(path.stat().st_size for path in cache_directory.rglob("*"))
        description = f"A whole run of {SCALING_STEP_COUNT} steps, `{spec.bundle}`, {spec.case_count} cases"
        result = f"{elapsed_seconds:.0f} s, {peak_bytes / 1e9:.1f} GB peak, {cache_bytes / 1e9:.2f} GB cache"
        yield TableRow(description, monai_ext_result=result)
