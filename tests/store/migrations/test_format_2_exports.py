"""Exports in format 2 keep working, and runs in format 2 can be exported."""

import pytest
from monai.bundle import create_workflow

from monai_ext.config.workflow import open_bundle
from tests.store.migrations.format_2_helpers import (
    COMMON_OVERRIDES,
    DATASETS,
    FIXTURE_DIRECTORY,
    assert_masks_equal,
    copy_fixture,
    evaluate_model,
    load_dice_scores,
    load_parameters,
    needs_utf8_locale,
    predict_masks,
)
from tests.support import export_without_onnx, read_json


def test_export_predicts_the_stored_masks_as_a_checkpoint():
    assert_masks_equal(predict_masks(FIXTURE_DIRECTORY / "export", "multimodal"), FIXTURE_DIRECTORY / "masks/auto_3d")


@needs_utf8_locale
def test_export_predicts_the_stored_masks_through_its_inference_config():
    config_path = copy_fixture("export") / "configs/inference.json"
    dataset_directory = str(FIXTURE_DIRECTORY / "inputs/multimodal")
    create_workflow(
        config_file=str(config_path), dataset_dir=dataset_directory, output_dir="masks", **COMMON_OVERRIDES
    ).run()
    assert_masks_equal("masks", FIXTURE_DIRECTORY / "masks/auto_3d")


def test_export_gives_the_stored_scores_as_a_checkpoint():
    evaluate_model(FIXTURE_DIRECTORY / "export", FIXTURE_DIRECTORY / "data/multimodal")
    scores = load_dice_scores("scores")
    expected_scores = load_dice_scores(FIXTURE_DIRECTORY / "runs/auto_3d/test")
    # An export lists no training cases, so it also scores those.
    assert {key: scores[key] for key in expected_scores} == pytest.approx(expected_scores)


@needs_utf8_locale
def test_export_trains_the_same_architecture_through_its_training_config():
    paths = {"dataset_dir": FIXTURE_DIRECTORY / "data/multimodal", "output_dir": "run"}
    open_bundle(copy_fixture("export"), epochs=1, **paths, **COMMON_OVERRIDES).run()
    shapes = {key: value.shape for key, value in load_parameters("run").items()}
    assert shapes == {key: value.shape for key, value in load_parameters(FIXTURE_DIRECTORY / "export").items()}


@pytest.fixture(scope="module", params=["auto_3d", "crossval"])
def new_export(request, tmp_path_factory):
    """The name of a stored run, and the bundle that the current code exports from it."""
    bundle_directory = tmp_path_factory.mktemp("export") / "bundle"
    export_without_onnx(FIXTURE_DIRECTORY / "runs" / request.param, f"--output_dir={bundle_directory}")
    return request.param, bundle_directory


def test_new_export_predicts_the_stored_masks(new_export):
    name, bundle_directory = new_export
    paths = {"dataset_dir": FIXTURE_DIRECTORY / "inputs" / DATASETS[name], "output_dir": "masks"}
    open_bundle(bundle_directory, ["inference.json"], **paths, **COMMON_OVERRIDES).run()
    assert_masks_equal("masks", FIXTURE_DIRECTORY / "masks" / name)


def test_new_export_reports_the_stored_held_out_scores(new_export):
    name, bundle_directory = new_export
    metadata = read_json(bundle_directory / "configs/metadata.json")
    expected_dice = read_json(FIXTURE_DIRECTORY / "runs" / name / "test/summary.json")["mean_dice"]
    assert metadata["eval_metrics"]["mean_dice"] == pytest.approx(expected_dice, abs=1e-4)
    assert metadata["eval_cases"].startswith("held-out")


def test_new_export_trains_with_the_stored_settings(new_export):
    name, bundle_directory = new_export
    paths = {"dataset_dir": FIXTURE_DIRECTORY / "data" / DATASETS[name], "output_dir": "run"}
    open_bundle(bundle_directory, epochs=1, **paths, **COMMON_OVERRIDES).run()
    assert read_json("run/run.json")["settings"]["learning_rate"] == 0.03
