"""A run that is killed at any moment, or that fills the disk, resumes without losing reproducibility."""

import errno
import os
import signal
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import torch

from monai_ext.engines import FastTrainer
from tests.support import (
    BRATS,
    kill_process,
    make_bundle_arguments,
    make_small_run_overrides,
    read_json,
    run_python_module,
)

MAX_FILE_BYTES = 200_000


def interrupt_at_step(interrupt, step):
    """Patch the trainer to call ``interrupt`` before the step with that index."""
    run_iteration = FastTrainer._iteration
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs start with it ignored

    def interrupt_or_run_iteration(self, engine, batch):
        if engine.state.iteration >= step:
            interrupt()
        return run_iteration(self, engine, batch)

    FastTrainer._iteration = interrupt_or_run_iteration


def kill_before_rename(filename_suffix, occurrence):
    """Patch atomic writes to kill the process when a matching file is written, but not yet renamed."""
    replace_file = os.replace
    matching_paths = []

    def kill_or_replace_file(source, destination):
        if str(destination).endswith(filename_suffix):
            matching_paths.append(destination)
        if len(matching_paths) == occurrence:
            kill_process()
        replace_file(source, destination)

    os.replace = kill_or_replace_file


def simulate_full_disk():
    """Make large writes fail. Without POSIX's limit on a file's size, make every durable write fail."""
    try:
        import resource
    except ImportError:
        os.fsync = Mock(side_effect=OSError(errno.ENOSPC, "No space left on device"))
        return
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_FILE_BYTES, MAX_FILE_BYTES))


# Each interruption in the order of the run, with a fragment of the output that it must give.
INTERRUPTIONS = [
    (partial(kill_before_rename, ".slices", 3), ""),
    (simulate_full_disk, "Free some space"),
    (partial(interrupt_at_step, partial(signal.raise_signal, signal.SIGINT), 7), "Run the same command again"),
    (partial(kill_before_rename, "checkpoint.pt", 1), "Resuming"),
    (partial(interrupt_at_step, partial(signal.raise_signal, signal.SIGTERM), 19), "Run the same command again"),
    (partial(interrupt_at_step, kill_process, 20), "Resuming"),
    (partial(kill_before_rename, "report.html", 1), "Resuming"),
]


def read_learning_curve(run_directory):
    return [(row["loss"], row["val_mean_dice"]) for row in read_json(f"{run_directory}/run.json")["history"]]


def test_repeatedly_interrupted_run_equals_an_uninterrupted_one(get_dataset_directory):
    overrides = make_small_run_overrides(BRATS) | {"epochs": 5, "val_interval": 1}
    arguments = make_bundle_arguments("training", BRATS, dataset_dir=get_dataset_directory(BRATS), **overrides)
    exit_code, output = run_python_module(*arguments, "--output_dir", "reference")
    assert exit_code == 0, output

    arguments += ["--output_dir", "interrupted", "--cache_dir", "cache"]
    for install_interruption, expected_fragment in INTERRUPTIONS:
        exit_code, output = run_python_module(*arguments, prepare=install_interruption)
        assert exit_code != 0, output
        assert expected_fragment in output
        assert "Traceback" not in output
    exit_code, output = run_python_module(*arguments)
    assert exit_code == 0, output

    expected_weights = torch.load("reference/model.pt")["model"]
    torch.testing.assert_close(torch.load("interrupted/model.pt")["model"], expected_weights, rtol=0, atol=0)
    assert read_learning_curve("interrupted") == read_learning_curve("reference")
    assert list(Path("interrupted").glob(".partial*")) == []
