"""``monai_ext.train``, ``evaluate`` and ``load``."""

import logging
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import monai_ext
from monai_ext.__main__ import main
from tests.support import BUS, CPU_FLOAT32, evaluate_bundle, make_small_run_overrides, read_csv_rows, read_json

OPTIONS = {"epochs": 1, "batch_size": 2, "seed": 3, **CPU_FLOAT32}


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("api") / "run"


@pytest.fixture(scope="module")
def model(get_dataset_directory, run_directory):
    return monai_ext.train(get_dataset_directory(BUS), output_dir=run_directory, **OPTIONS)


def get_host_state():
    rng_states = (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())
    return rng_states, list(logging.root.handlers), logging.root.level, sys.excepthook, list(sys.path)


def test_import_loads_no_numerical_library():
    script = "import sys, monai_ext, monai_ext.__main__; monai_ext.InputError; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_train_returns_the_model_that_load_does(model, run_directory, get_dataset_directory):
    image_path = get_dataset_directory(BUS) / "imagesTr/patient000_0000.png"
    expected = monai_ext.load(run_directory, **CPU_FLOAT32).predict(image_path, probabilities=True).probabilities
    np.testing.assert_equal(model.predict(image_path, probabilities=True).probabilities, expected)


def test_command_line_recognizes_the_run_as_its_own(model, run_directory, get_dataset_directory):
    model_time = (run_directory / "model.pt").stat().st_mtime_ns
    flags = [f"--{name}={value}" for name, value in OPTIONS.items()]
    main(["train", str(get_dataset_directory(BUS)), "--output_dir", str(run_directory), *flags])
    assert (run_directory / "model.pt").stat().st_mtime_ns == model_time


def test_repeated_train_returns_the_finished_model(model, run_directory, get_dataset_directory):
    assert monai_ext.train(get_dataset_directory(BUS), output_dir=run_directory, **OPTIONS).paths == model.paths


def test_train_takes_a_bundle_with_an_overlay(get_dataset_directory):
    options = make_small_run_overrides(BUS) | {"epochs": 1, "output_dir": "run"}
    monai_ext.train(get_dataset_directory(BUS), bundle=BUS, overlays="variants/unet_dl.json", **options)
    assert read_json("run/run.json")["model_config"]["network_def"]["_target_"] == "monai_ext.networks.PlainUnet"


def test_calls_leave_the_host_program_unchanged(get_dataset_directory):
    dataset_directory = get_dataset_directory(BUS)
    host_state = get_host_state()
    monai_ext.evaluate(monai_ext.train(dataset_directory, **OPTIONS), dataset_directory)
    assert get_host_state() == host_state


def test_evaluate_returns_the_saved_scores(model, get_dataset_directory):
    scores = monai_ext.evaluate(model, get_dataset_directory(BUS), output_dir="scores")
    assert scores.output_dir == Path("scores").absolute()
    assert scores.mean_dice == read_json("scores/summary.json")["mean_dice"]
    assert [row["case"] for row in scores.cases] == [row["case"] for row in read_csv_rows("scores/scores.csv")]


def test_evaluate_applies_the_options_of_the_loaded_model(get_dataset_directory, get_trained_run):
    mirroring_model = monai_ext.load(get_trained_run(BUS), mirror=True, **CPU_FLOAT32)
    expected = evaluate_bundle(BUS, get_dataset_directory(BUS), get_trained_run(BUS), mirror=True)
    scores = monai_ext.evaluate(mirroring_model, get_dataset_directory(BUS))
    assert scores.regions == expected["regions"]


def test_evaluations_of_different_models_do_not_conflict(model, get_dataset_directory, get_trained_run):
    first_scores = monai_ext.evaluate(model, get_dataset_directory(BUS))
    second_scores = monai_ext.evaluate(get_trained_run(BUS), get_dataset_directory(BUS))
    assert first_scores.output_dir != second_scores.output_dir


def test_evaluate_takes_a_path(model, run_directory, get_dataset_directory):
    assert monai_ext.evaluate(run_directory, get_dataset_directory(BUS)).summary["cases"] == 2


@pytest.mark.parametrize(
    ("options", "fragment"),
    [({"max_minute": 1}, "max_minutes"), ({"epochs": "many"}, "many"), ({"bundle": "brats"}, "brats_mgf")],
)
def test_train_rejects_an_invalid_option(options, fragment, get_dataset_directory):
    with pytest.raises(monai_ext.InputError, match=fragment):
        monai_ext.train(get_dataset_directory(BUS), **options)


def test_train_raises_input_error_for_missing_data():
    with pytest.raises(monai_ext.InputError, match="nothing"):
        monai_ext.train("nothing", bundle=BUS)


def test_evaluate_rejects_an_unknown_option(model, get_dataset_directory):
    with pytest.raises(monai_ext.InputError, match="tolerance"):
        monai_ext.evaluate(model, get_dataset_directory(BUS), tolerence=1)


def test_none_stands_for_the_default(get_dataset_directory):
    model = monai_ext.train(get_dataset_directory(BUS), output_dir=None, fold=None, **OPTIONS)
    assert model.paths == [Path("runs/auto_seg").absolute()]
