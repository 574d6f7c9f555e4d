"""A plan can be saved and edited, and it persists across resuming, fine-tuning and folds."""

import io
import json
import shutil
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from ignite.engine import Events

from monai_ext.__main__ import main
from monai_ext.config.workflow import open_bundle
from monai_ext.planning import Hardware
from monai_ext.store.model_file import read_model_record
from tests.planning.helpers import GPU, write_phantom_volumes
from tests.support import AUTO, assert_raises_input_error, read_json, run_bundle_inference


class CommandResult(NamedTuple):
    output_directory: Path
    stdout: str


@pytest.fixture(scope="module")
def dataset_directory(get_dataset_directory):
    return get_dataset_directory(AUTO)


@pytest.fixture(scope="module")
def saved_plan(dataset_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("saved") / "plan"
    with redirect_stdout(io.StringIO()) as stdout:
        main(["plan", str(dataset_directory), "--output_dir", str(directory), "--epochs", "1", "--device", "cpu"])
    return CommandResult(directory, stdout.getvalue())


@pytest.fixture
def edited_plan_path(saved_plan):
    path = shutil.copytree(saved_plan.output_directory, Path("plan").absolute()) / "plan.json"
    path.write_text(json.dumps(read_json(path) | {"spacing": [2, 2, 4]}), encoding="utf-8")
    return path


def test_the_plan_command_prints_the_reasons(saved_plan):
    assert "native resolution" in saved_plan.stdout


def test_a_saved_plan_trains_the_same_weights_as_automatic_planning(saved_plan, dataset_directory):
    options = {"dataset_dir": dataset_directory, "device": "cpu"}
    open_bundle(AUTO, **options, output_dir="automatic", epochs=1).run()
    open_bundle(AUTO, ["train.json", saved_plan.output_directory / "plan.json"], **options, output_dir="saved").run()
    expected_weights = read_model_record(Path("automatic/model.pt")).model
    torch.testing.assert_close(read_model_record(Path("saved/model.pt")).model, expected_weights)


def test_an_edited_spacing_is_applied(edited_plan_path, dataset_directory):
    workflow = open_bundle(AUTO, ["train.json", edited_plan_path], dataset_dir=dataset_directory, device="cpu")
    image = workflow.parser.get_parsed_content("train::dataset")[0]["image"]
    assert image.shape[1] < 20


def test_an_edited_plan_is_not_overwritten(edited_plan_path, dataset_directory):
    with assert_raises_input_error("plan.json", "edited"):
        main(["plan", str(dataset_directory), "--output_dir", str(edited_plan_path.parent)])


def raise_interruption():
    raise ZeroDivisionError("simulated interruption")


@pytest.fixture(scope="module")
def interrupted_run(dataset_directory, tmp_path_factory):
    """A run that stopped after the first of its two epochs."""
    run_directory = tmp_path_factory.mktemp("interrupted") / "run"
    workflow = open_bundle(AUTO, dataset_dir=dataset_directory, output_dir=run_directory, epochs=2, device="cpu")
    trainer = workflow.parser.get_parsed_content("train::trainer")
    trainer.add_event_handler(Events.EPOCH_STARTED(once=2), raise_interruption)
    with pytest.raises((RuntimeError, ZeroDivisionError)):
        workflow.run()
    return run_directory


@pytest.fixture
def resume_options(interrupted_run, dataset_directory, monkeypatch):
    """The options that resume a copy of the interrupted run, on faster hardware."""
    shutil.copytree(interrupted_run, "run")
    monkeypatch.setattr(Hardware, "from_device", lambda device: GPU)
    return {"dataset_dir": dataset_directory, "output_dir": "run", "epochs": 2, "device": "cpu"}


def test_a_resumed_run_keeps_its_plan_on_other_hardware(resume_options, capsys):
    open_bundle(AUTO, **resume_options).run()
    assert "Resuming after epoch 1" in capsys.readouterr().out


def test_a_resumed_run_rejects_another_architecture(resume_options):
    with assert_raises_input_error("architecture", "mimo_fan"):
        open_bundle(AUTO, **resume_options, architecture="mimo_fan").run()


@pytest.fixture(scope="module")
def finetuned_run(dataset_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("finetuning")
    options = {"dataset_dir": dataset_directory, "epochs": 1}
    initial_overrides = {"spacing": "2,2,4", "network_def#channels": [8, 12]}
    open_bundle(AUTO, **options, **initial_overrides, output_dir=directory / "initial").run()
    finetuning_options = {"finetune": directory / "initial", "missing_modalities": True}
    with redirect_stdout(io.StringIO()) as stdout:
        open_bundle(AUTO, **options, **finetuning_options, output_dir=directory / "finetuned").run()
    return CommandResult(directory / "finetuned", stdout.getvalue())


@pytest.fixture(scope="module")
def finetuned_settings(finetuned_run):
    return read_json(finetuned_run.output_directory / "run.json")["settings"]


def test_finetuning_keeps_the_overrides_of_the_initial_plan(finetuned_settings):
    assert finetuned_settings["spacing"] == [2, 2, 4]
    assert finetuned_settings["network_def"]["channels"] == [8, 12]


def test_finetuning_loads_every_weight(finetuned_run):
    assert "Planned a" in finetuned_run.stdout  # the log was captured
    assert "not loaded" not in finetuned_run.stdout


def test_missing_modalities_enables_channel_dropout(finetuned_settings):
    assert finetuned_settings["drop_sequences"] == 0.3


def test_a_finished_run_is_not_replanned_for_other_data(finetuned_run):
    shutil.copytree(finetuned_run.output_directory, "run")
    with assert_raises_input_error("finished run", "--overwrite"):
        open_bundle(AUTO, dataset_dir=write_phantom_volumes(), epochs=1, output_dir="run").run()


def test_the_folds_of_a_planned_study_form_an_ensemble(dataset_directory):
    Path("study.yaml").write_text("bundle: auto_seg\nfolds: [0, 1]\nvariants:\n  default: {}", encoding="utf-8")
    main(["study", "study.yaml", "--dataset_dir", str(dataset_directory), "--output_dir", "study", "--epochs", "1"])
    run_directories = sorted(Path("study/default").iterdir())
    output_directory = run_bundle_inference(AUTO, dataset_directory, run_directories)
    assert len(list(output_directory.glob("*.gz"))) == 10
