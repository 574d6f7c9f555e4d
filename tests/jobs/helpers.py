"""Helpers for the tests of the jobs."""

import pytest
from ignite.engine import Events

import monai_ext
from monai_ext.config import open_bundle
from tests.support import BUS, CPU_FLOAT32, make_small_run_overrides


def load_model(runs, **options):
    return monai_ext.load(runs, **CPU_FLOAT32, **options)


def open_small_training(dataset_directory, run_directory, **overrides):
    """Return the workflow and the trainer of a small ultrasound run."""
    overrides = make_small_run_overrides(BUS) | overrides
    workflow = open_bundle(BUS, dataset_dir=dataset_directory, output_dir=run_directory, **overrides)
    return workflow, workflow.parser.get_parsed_content("train::trainer")


def simulate_crash():
    raise RuntimeError("simulated crash")


def crash_training(dataset_directory, run_directory, crash_epoch, **overrides):
    """Train a small ultrasound model until the start of ``crash_epoch``."""
    workflow, trainer = open_small_training(dataset_directory, run_directory, **overrides)
    trainer.add_event_handler(Events.EPOCH_STARTED(once=crash_epoch), simulate_crash)
    with pytest.raises(RuntimeError):
        workflow.run()
    assert trainer.state.epoch == crash_epoch
