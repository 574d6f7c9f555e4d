"""Check the CUDA path and print one table. With MONAI_EXT_DATA set, the commands also run on its brats_thin."""

import argparse
import math
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import monai
import psutil
import torch

from benchmarks.environment import ALL_BUNDLES, PAPER_BUNDLES
from benchmarks.quick.commands import prepare_commands
from benchmarks.quick.scheduler import CheckJob, run_jobs
from benchmarks.quick.steps import EXECUTION_MODES, prepare_steps
from monai_ext.runtime.resources import get_cpu_count

GPU_BYTES_PER_JOB = 6 * 2**30


def make_jobs(work_directory, log_directory):
    """Return the jobs, with those that compile last: they take longest, and are the first to miss the timeout."""
    preparations = {"demo": partial(prepare_commands, dataset_directory=None)}
    data_root = os.environ.get("MONAI_EXT_DATA")
    if data_root:
        dataset_directory = Path(data_root, "brats_thin").absolute()
        preparations["brats_thin"] = partial(prepare_commands, dataset_directory=dataset_directory)
    for modes in (["eager", "graph"], ["compiled"]):
        for bundle in ALL_BUNDLES:
            preparations[f"{bundle}-{modes[-1]}"] = partial(prepare_steps, bundle=bundle, modes=modes)
    return [
        CheckJob(name, partial(prepare, work_directory / name), log_directory / f"{name}.log")
        for name, prepare in preparations.items()
    ]


def format_row(result, eager_seconds_by_bundle):
    duration = ""
    speedup = ""
    memory = ""
    if result.bundle:
        duration = f"{1000 * result.seconds:.1f} ms"
        memory = f"{result.peak_bytes / 2**30:.1f} GiB"
    elif result.seconds:
        duration = f"{result.seconds:.0f} s"
    if result.bundle in eager_seconds_by_bundle:
        speedup = f"{eager_seconds_by_bundle[result.bundle] / result.seconds:.1f}×"
    status = "passed" if result.passed else "FAILED"
    return f"| {result.name} | {status} | {duration} | {speedup} | {memory} | {result.detail} |"


def print_table(results):
    eager_seconds_by_bundle = {result.bundle: result.seconds for result in results if result.mode == "eager"}
    mode_order = [None, *EXECUTION_MODES]
    print("| Check | Result | Time | Speed-up | Peak memory | Detail |\n|---|---|---|---|---|---|")
    for result in sorted(results, key=lambda result: (result.bundle or "", mode_order.index(result.mode))):
        print(format_row(result, eager_seconds_by_bundle))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log_dir", type=Path, default=Path("runs/gpu"), help="where each job's output is written")
    parser.add_argument("--timeout", type=float, default=290, help="seconds after which unfinished jobs fail")
    options = parser.parse_args()
    elapsed_seconds = time.time() - psutil.Process().create_time()
    start_time = time.monotonic() - elapsed_seconds
    options.log_dir.mkdir(parents=True, exist_ok=True)
    cpu_count = get_cpu_count()
    free_bytes, _ = torch.cuda.mem_get_info()
    with tempfile.TemporaryDirectory() as work_directory:
        jobs = make_jobs(Path(work_directory), options.log_dir)
        worker_count = max(1, min(len(jobs), cpu_count, free_bytes // GPU_BYTES_PER_JOB))
        os.environ["OMP_NUM_THREADS"] = str(math.ceil(cpu_count / worker_count))
        concurrent_compilation_count = min(worker_count, len(PAPER_BUNDLES))
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = str(max(1, cpu_count // concurrent_compilation_count))
        results = run_jobs(jobs, worker_count, start_time + options.timeout)
    versions = f"torch {torch.__version__}, MONAI {monai.__version__}"
    print(f"{torch.cuda.get_device_name()}, {cpu_count} cores, {versions}, {time.monotonic() - start_time:.0f} s\n")
    print_table(results)
    sys.exit(not all(result.passed for result in results))


if __name__ == "__main__":
    main()
