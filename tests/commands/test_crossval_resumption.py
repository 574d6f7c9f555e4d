"""Repeating an interrupted cross-validation, on any machine, loses no work."""

from pathlib import Path
from unittest.mock import patch

import pytest

from monai_ext.__main__ import main
from monai_ext.jobs import TrainingJob
from tests.jobs.planned_runs import FAST_HARDWARE, SLOW_HARDWARE, simulate_hardware, write_large_images
from tests.support import read_json


@pytest.fixture(autouse=True)
def write_dataset(isolate_test):
    write_large_images("data")


def run_crossval(hardware, *flags):
    with simulate_hardware(hardware):
        main(["crossval", "data", "--output_dir=cv", "--folds=2", "--epochs=1", "--device=cpu", *flags])


def interrupt_second_fold(hardware, *flags):
    finish_run = TrainingJob._finish_run

    def interrupt_or_finish_run(job, run_record):
        if job.run_directory.path.name == "fold1":
            raise KeyboardInterrupt
        finish_run(job, run_record)

    with pytest.raises(KeyboardInterrupt), patch.object(TrainingJob, "_finish_run", interrupt_or_finish_run):
        run_crossval(hardware, *flags)


def read_planned_size(run_directory):
    return read_json(Path(run_directory, "run.json"))["settings"]["size"]


@pytest.mark.parametrize("flags", [(), ("--overwrite=true",)])
def test_resumed_crossval_completes_the_plan_of_its_finished_fold(flags):
    interrupt_second_fold(SLOW_HARDWARE, *flags)
    Path("cv/fold1/checkpoint.pt").unlink()
    Path("cv/fold1/model.pt").unlink()
    modification_time = Path("cv/fold0/model.pt").stat().st_mtime_ns
    run_crossval(FAST_HARDWARE, *flags)
    assert Path("cv/fold0/model.pt").stat().st_mtime_ns == modification_time
    assert read_planned_size("cv/fold0") == read_planned_size("cv/fold1")
    assert read_json("cv/test/summary.json")["cases"] == 6


def test_overwrite_replaces_an_unfinished_crossval_of_another_command():
    interrupt_second_fold(SLOW_HARDWARE)
    initial_size = read_planned_size("cv/fold0")
    run_crossval(FAST_HARDWARE, "--overwrite=true", "--set=seed=1")
    assert read_planned_size("cv/fold0") == read_planned_size("cv/fold1") != initial_size


def test_extended_folds_are_scored_again():
    run_crossval(SLOW_HARDWARE)
    initial_digests = read_json("cv/test/summary.json")["weights"]
    run_crossval(SLOW_HARDWARE, "--epochs=2")
    assert read_json("cv/test/summary.json")["weights"] != initial_digests
