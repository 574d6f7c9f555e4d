"""Selecting the best epoch, and failures during training."""

import shutil
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import pytest
import torch
from ignite.engine import Events

from monai_ext.engines import FastTrainer
from tests.jobs.helpers import crash_training, load_model, open_small_training
from tests.store.helpers import overwrite_with_zeros
from tests.support import BUS, assert_raises_input_error, evaluate_bundle, read_json, run_bundle_inference, train_bundle

# Every epoch has the same validation score, so the first one that may be selected is the best.
FROZEN_WEIGHTS = {"network_def#norm_momentum": 0.0, "learning_rate": 1e-12, "val_interval": 1}


def test_run_returns_its_directory_also_when_it_has_already_finished(get_dataset_directory):
    for _ in range(2):
        workflow, _ = open_small_training(get_dataset_directory(BUS), "run", epochs=1)
        assert workflow.run() == Path("run").absolute()


def test_non_finite_loss_keeps_the_last_finite_weights(get_dataset_directory):
    workflow, trainer = open_small_training(get_dataset_directory(BUS), "run", epochs=3, val_interval=1)
    first_parameter = next(trainer.network.parameters())
    trainer.add_event_handler(Events.EPOCH_STARTED(once=2), lambda: first_parameter.data.fill_(torch.nan))
    with assert_raises_input_error("finite", "epoch 2"):
        workflow.run()
    for filename in ("model.pt", "checkpoint.pt"):
        assert all(tensor.isfinite().all() for tensor in torch.load(f"run/{filename}")["model"].values())


def test_out_of_memory_error_names_the_batch_size(get_dataset_directory, monkeypatch):
    monkeypatch.setattr(FastTrainer, "_iteration", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with assert_raises_input_error("--batch_size"):
        train_bundle(BUS, get_dataset_directory(BUS), "run")


def test_early_stopping_keeps_its_state_across_a_resume(get_dataset_directory, capsys):
    overrides = FROZEN_WEIGHTS | {"train#handlers#1#patience": 2, "epochs": 20}
    crash_training(get_dataset_directory(BUS), "run", crash_epoch=3, **overrides)
    preset = "small" if torch.cuda.is_available() else "auto"
    train_bundle(BUS, get_dataset_directory(BUS), "run", **overrides, preset=preset)
    run_record = read_json("run/run.json")
    assert "Resuming" in capsys.readouterr().out
    assert (run_record["best_epoch"], run_record["epochs"]) == (1, 3)


def test_best_epoch_is_selected_after_the_settled_fraction(get_dataset_directory):
    train_bundle(BUS, get_dataset_directory(BUS), "run", epochs=6, **FROZEN_WEIGHTS)
    assert read_json("run/run.json")["best_epoch"] == 5


class TestWithoutValidation:
    @pytest.fixture(scope="class")
    def console_output(self):
        return StringIO()

    @pytest.fixture(scope="class")
    def run_directory(self, console_output, get_dataset_directory, tmp_path_factory):
        run_directory = tmp_path_factory.mktemp("no_validation")
        with redirect_stdout(console_output):
            train_bundle(BUS, get_dataset_directory(BUS), run_directory, epochs=6, validation=0, **FROZEN_WEIGHTS)
        return run_directory

    def test_all_cases_outside_the_test_set_are_training_cases(self, run_directory):
        split = read_json(run_directory / "run.json")["split"]
        assert [len(case_ids) for case_ids in split.values()] == [8, 0, 2]
        assert len(torch.load(run_directory / "model.pt")["training_cases"]) == 8

    def test_nothing_is_selected_on_the_training_cases(self, run_directory):
        run_record = read_json(run_directory / "run.json")
        assert (run_record["best_epoch"], run_record["components"]) == (6, "auto")

    def test_scores_are_marked_as_training_scores(self, run_directory, console_output):
        assert read_json(run_directory / "summary.json")["scored"] == "training cases"
        assert "Training cases:" in console_output.getvalue()

    def test_evaluation_scores_the_test_set(self, run_directory, get_dataset_directory):
        assert evaluate_bundle(BUS, get_dataset_directory(BUS), run_directory)["cases"] == 2

    def test_model_predicts(self, run_directory, get_dataset_directory):
        image_path = get_dataset_directory(BUS) / "imagesTr/patient000_0000.png"
        assert load_model(run_directory).predict(image_path).shape == (40, 48)


class TestUnfinishedRun:
    OVERRIDES = {"epochs": 3, "val_interval": 1}

    @pytest.fixture(scope="class")
    def run_directory(self, get_dataset_directory, tmp_path_factory):
        run_directory = tmp_path_factory.mktemp("unfinished")
        crash_training(get_dataset_directory(BUS), run_directory, crash_epoch=2, **self.OVERRIDES)
        return run_directory

    def test_evaluation_marks_it_as_unfinished(self, run_directory, get_dataset_directory):
        assert evaluate_bundle(BUS, get_dataset_directory(BUS), run_directory)["unfinished"]
        assert "unfinished run" in Path("scores/report.html").read_text(encoding="utf-8")

    def test_inference_warns_that_it_is_unfinished(self, run_directory, get_dataset_directory, capsys):
        run_bundle_inference(BUS, get_dataset_directory(BUS), run_directory)
        assert "unfinished run" in capsys.readouterr().out

    def test_damaged_checkpoint_falls_back_to_the_model_file(self, run_directory, get_dataset_directory, capsys):
        shutil.copytree(run_directory, "run")
        overwrite_with_zeros("run/checkpoint.pt", 20_000, 5000)
        train_bundle(BUS, get_dataset_directory(BUS), "run", **self.OVERRIDES)
        assert "model's weights, after epoch 1" in capsys.readouterr().out
        assert [row["epoch"] for row in read_json("run/run.json")["history"]] == [1, 2, 3]
