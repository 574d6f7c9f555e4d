"""Print a table of speed benchmarks, with baselines measured in the same run: ``python -m benchmarks [ROW ...]``."""

import argparse
import os
import platform
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_all_start_methods, get_context, set_start_method
from pathlib import Path

import monai
import torch

from benchmarks import components, inference, interfaces, startup, training
from benchmarks.environment import ALL_BUNDLES, HAS_CUDA
from benchmarks.generated_data import BenchmarkContext
from monai_ext.runtime.threads import retain_freed_memory

ROW_GENERATORS = {
    "training": training.iter_training_rows,
    "memory": training.iter_memory_rows,
    "startup": startup.iter_startup_rows,
    "inference": inference.iter_inference_rows,
    "interfaces": interfaces.iter_interface_rows,
    "scoring": components.iter_scoring_rows,
    "losses": components.iter_loss_rows,
    "study": components.iter_study_rows,
    "scale": startup.iter_scaling_rows,
}


def print_benchmark_rows(benchmark_name, options):
    warnings.simplefilter("ignore")
    retain_freed_memory()  # give the baselines the allocator settings that monai_ext's jobs apply
    default_start_method = get_all_start_methods()[0]
    set_start_method(default_start_method, force=True)  # the baselines' loader workers would inherit "spawn"
    with tempfile.TemporaryDirectory() as temporary_directory:
        scratch_directory = Path(temporary_directory)
        context = BenchmarkContext(options.work_dir or scratch_directory, scratch_directory, options)
        for row in ROW_GENERATORS[benchmark_name](context):
            print(f"| {' | '.join(row)} |", flush=True)


def parse_options():
    row_names = ", ".join(ROW_GENERATORS)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {row_names} (default: all)")
    parser.add_argument("--bundles", nargs="+", default=ALL_BUNDLES, choices=ALL_BUNDLES)
    parser.add_argument("--batch_size", type=int, help="overrides each bundle's batch size")
    parser.add_argument(
        "--compile", choices=("true", "false"), default=str(HAS_CUDA).lower(), help="baselines are never compiled"
    )
    parser.add_argument("--work_dir", type=Path, help="a directory that keeps the generated data for later runs")
    options = parser.parse_args()
    unknown_names = [name for name in options.rows if name not in ROW_GENERATORS]
    if unknown_names:
        parser.error(f"unknown rows: {', '.join(unknown_names)} (choose from {row_names})")
    return options


def main():
    options = parse_options()
    hardware = torch.cuda.get_device_name() if HAS_CUDA else f"{os.cpu_count()} {platform.machine()} cores"
    print(f"{hardware}, torch {torch.__version__}, MONAI {monai.__version__}\n")
    print("| Measurement | Baseline | Baseline result | monai_ext result | Ratio |\n|---|---|---|---|---|", flush=True)
    # Each benchmark has its own process, so that it inherits no memory or compiled code from another.
    for benchmark_name in options.rows or ROW_GENERATORS:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            pool.submit(print_benchmark_rows, benchmark_name, options).result()
