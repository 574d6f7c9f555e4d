"""Runs, cross-validations, studies and plans in format 2 can be repeated, resumed and fine-tuned."""

import pytest
import torch

from monai_ext.__main__ import main
from monai_ext.config.workflow import open_bundle
from tests.store.migrations.format_2_helpers import (
    COMMON_OVERRIDES,
    FIXTURE_DIRECTORY,
    FROZEN_TRAINING,
    INTERRUPTED,
    RUNS,
    SETTINGS,
    assert_masks_equal,
    copy_fixture,
    evaluate_model,
    is_rewritten,
    load_parameters,
    needs_utf8_locale,
    open_interrupted_training,
    open_training,
)
from tests.support import assert_raises_input_error, read_csv_rows, read_json

# Finished runs


@pytest.mark.parametrize("name", RUNS)
def test_repeated_training_leaves_a_finished_run_unchanged(name, encoder_directory):
    run_directory = copy_fixture(f"runs/{name}")
    overrides = {"encoder": encoder_directory} if RUNS[name].get("has_encoder") else {}
    open_training(name, run_directory, **overrides).run()
    assert not is_rewritten(run_directory / "model.pt")
    assert not is_rewritten(run_directory / "run.json")


def test_finished_run_continues_with_more_epochs():
    run_directory = copy_fixture("runs/auto_2d")
    stored_losses = [row["loss"] for row in read_json(run_directory / "run.json")["history"]]
    open_training("auto_2d", run_directory, epochs=len(stored_losses) + 2).run()
    losses = [row["loss"] for row in read_json(run_directory / "run.json")["history"]]
    assert losses[:-2] == stored_losses


@pytest.mark.parametrize(
    ("name", "source"), [*((name, f"runs/{name}") for name in RUNS), ("auto_3d", "export")], ids=[*RUNS, "export"]
)
def test_fine_tuning_starts_from_every_stored_parameter(name, source):
    run = RUNS[name]
    settings = {key: value for key, value in run["settings"].items() if key in ("labels", "batch_size")}
    dataset_directory = FIXTURE_DIRECTORY / "data" / run["dataset"]
    paths = {"dataset_dir": dataset_directory, "output_dir": "run", "finetune": FIXTURE_DIRECTORY / source}
    open_bundle(run["bundle"], **paths, **COMMON_OVERRIDES, **settings, **FROZEN_TRAINING).run()
    torch.testing.assert_close(load_parameters("run"), load_parameters(FIXTURE_DIRECTORY / source))


# The interrupted run


def test_interrupted_run_resumes_after_its_last_epoch(encoder_directory):
    run_directory = copy_fixture("runs/interrupted")
    stored_history = torch.load(run_directory / "model.pt", weights_only=True)["history"]
    open_interrupted_training(run_directory, encoder_directory, **INTERRUPTED["plan_overrides"]).run()
    history = read_json(run_directory / "run.json")["history"]
    retained_history = history[: INTERRUPTED["completed_epochs"]]
    assert len(history) == INTERRUPTED["settings"]["epochs"]
    assert [row["loss"] for row in retained_history] == [row["loss"] for row in stored_history]
    assert history[-1]["seconds"] > stored_history[-1]["seconds"]
    assert read_json(run_directory / "summary.json")["mean_dice"] > 0.9


def test_interrupted_run_keeps_its_stored_plan(encoder_directory):
    # The command omits plan_overrides, so these values can come only from run.json.
    run_directory = copy_fixture("runs/interrupted")
    workflow = open_interrupted_training(run_directory, encoder_directory)
    workflow.run()
    for config_id, expected_value in INTERRUPTED["plan_overrides"].items():
        assert workflow.parser[config_id] == expected_value


def test_interrupted_run_keeps_the_adamw_state_of_its_encoder(encoder_directory):
    # A flag in the stored parameter group assigns the encoder's kernels to AdamW instead of Muon.
    workflow = open_interrupted_training(copy_fixture("runs/interrupted"), encoder_directory)
    workflow.run()
    optimizer = workflow.parser.get_parsed_content("optimizer")
    trainer = workflow.parser.get_parsed_content("train::trainer")
    encoder_parameters = optimizer.param_groups[1]["params"]
    step_counts = {int(optimizer.state[parameter]["step"]) for parameter in encoder_parameters}
    assert step_counts == {trainer.state.iteration}


@pytest.mark.parametrize(("flag", "value"), [("learning_rate", 0.01), ("encoder_rate", 0.01), ("settled", 0.5)])
def test_interrupted_run_rejects_a_changed_setting(flag, value, encoder_directory):
    run_directory = copy_fixture("runs/interrupted")
    with assert_raises_input_error(flag, "--overwrite"):
        open_interrupted_training(run_directory, encoder_directory, **{flag: value}).run()
    assert not is_rewritten(run_directory / "checkpoint.pt")


# Cross-validation, studies and plans


def test_cross_validation_scores_each_case_with_the_fold_that_held_it_out():
    evaluate_model(FIXTURE_DIRECTORY / "runs/crossval", FIXTURE_DIRECTORY / "data/color")
    expected_folds = {}
    for fold in ("fold0", "fold1"):
        held_out_cases = read_json(FIXTURE_DIRECTORY / "runs/crossval" / fold / "split.json")["test"]
        expected_folds |= dict.fromkeys(held_out_cases, fold)
    assert {row["case"]: row["models"] for row in read_csv_rows("scores/scores.csv")} == expected_folds


def test_repeated_cross_validation_retrains_no_fold():
    directory = copy_fixture("runs/crossval")
    main(["crossval", str(FIXTURE_DIRECTORY / "data/color"), f"--output_dir={directory}", *SETTINGS["crossval_flags"]])
    assert not is_rewritten(directory / "fold0/model.pt")
    assert not is_rewritten(directory / "fold1/model.pt")
    assert_masks_equal(directory / "test/masks", FIXTURE_DIRECTORY / "runs/crossval/test/masks")


def test_repeated_study_rebuilds_its_table_from_the_stored_scores():
    directory = copy_fixture("study")
    (directory / "results.csv").unlink()
    flags = [f"--dataset_dir={FIXTURE_DIRECTORY / 'data/color'}", f"--output_dir={directory}"]
    main(["study", str(FIXTURE_DIRECTORY / "study.yaml"), *flags])
    assert not is_rewritten(directory / "narrow/fold0_seed0/test/summary.json")
    assert read_csv_rows(directory / "results.csv") == read_csv_rows(FIXTURE_DIRECTORY / "study/results.csv")


@needs_utf8_locale
def test_stored_plan_trains_without_replanning(monkeypatch):
    def fail_planning(*args, **kwargs):
        pytest.fail("plan.json left a planned config entry unset")

    monkeypatch.setattr("monai_ext.config.planning.make_plan", fail_planning)
    configs = ["train.json", FIXTURE_DIRECTORY / "plan/plan.json"]
    paths = {"dataset_dir": FIXTURE_DIRECTORY / "data/multimodal", "output_dir": "run"}
    workflow = open_bundle(
        "auto_seg", configs, labels=RUNS["auto_3d"]["settings"]["labels"], **paths, **COMMON_OVERRIDES
    )
    workflow.run()
    assert workflow.parser.get_parsed_content("train::dataloader").batch_size == 3
    assert read_json("run/run.json")["epochs"] == 1
    assert list(read_json("run/summary.json")["regions"]) == ["œdème", "nécrose"]


def test_repeated_planning_replaces_its_stored_plan():
    directory = copy_fixture("plan")
    main(["plan", str(FIXTURE_DIRECTORY / "data/color"), f"--output_dir={directory}", "--device=cpu"])
    assert is_rewritten(directory / "plan.json")
