"""The out-of-fold scores and the ensemble that ``crossval`` produces."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from monai_ext.__main__ import main
from tests.support import (
    AUTO,
    BUS,
    assert_raises_input_error,
    evaluate_bundle,
    export_without_onnx,
    load_mask,
    make_small_run_overrides,
    read_csv_rows,
    read_json,
    run_bundle_inference,
)

FOLD_NAMES = ("fold0", "fold1")


def run_crossval(bundle, dataset_directory, output_directory, fold_count=2):
    arguments = ["crossval", str(dataset_directory), "--bundle", bundle, "--output_dir", str(output_directory)]
    arguments += ["--folds", str(fold_count), "--epochs", "6", "--tolerance", "1", "--set", "learning_rate=0.02"]
    for key, value in make_small_run_overrides(bundle).items():
        arguments += ["--set", f"{key}={value}"]
    main(arguments)


@pytest.fixture(scope="module")
def get_crossval(get_dataset_directory, tmp_path_factory):
    """A function that returns a bundle's cross-validation, and an evaluation of each of its folds alone."""
    results = {}

    def get_or_run_crossval(bundle):
        if bundle not in results:
            root = tmp_path_factory.mktemp("crossval")
            dataset_directory = get_dataset_directory(bundle)
            run_crossval(bundle, dataset_directory, root / "run")
            for fold_name in FOLD_NAMES:
                model_directory = root / "run" / fold_name
                evaluate_bundle(
                    bundle, dataset_directory, model_directory, root / fold_name, tolerance=1, save_masks=True
                )
            results[bundle] = SimpleNamespace(
                bundle=bundle,
                dataset_directory=dataset_directory,
                directory=root / "run",
                evaluations_directory=root,
                rows=read_csv_rows(root / "run/test/scores.csv"),
                summary=read_json(root / "run/test/summary.json"),
            )
        return results[bundle]

    return get_or_run_crossval


@pytest.fixture(params=[BUS, AUTO])
def crossval(request, get_crossval):
    return get_crossval(request.param)


def select_fold_rows(crossval, fold_name):
    return [row for row in crossval.rows if row["models"] == fold_name]


@pytest.mark.parametrize("bundle", [BUS, AUTO])
def test_more_folds_than_patients_are_rejected(bundle, get_dataset_directory):
    with assert_raises_input_error("patients", "11"):
        run_crossval(bundle, get_dataset_directory(bundle), "run", fold_count=11)


def test_every_case_is_scored_out_of_fold(crossval):
    assert crossval.summary["cases"] == 10
    assert crossval.summary["out_of_fold"]


def test_scoring_options_apply(crossval):
    assert crossval.summary["criteria"]["tolerance"] == 1


def test_interval_contains_the_mean(crossval):
    low, high = crossval.summary["mean_dice_interval"]
    assert low < crossval.summary["mean_dice"] < high


@pytest.mark.parametrize("fold_name", FOLD_NAMES)
def test_fold_scores_its_test_cases(crossval, fold_name):
    case_ids = sorted({row["case"] for row in select_fold_rows(crossval, fold_name)})
    assert case_ids == read_json(crossval.directory / fold_name / "split.json")["test"]


@pytest.mark.parametrize("fold_name", FOLD_NAMES)
def test_scores_equal_those_of_the_fold_alone(crossval, fold_name):
    fold_rows = read_csv_rows(crossval.evaluations_directory / fold_name / "scores.csv")
    assert select_fold_rows(crossval, fold_name) == [row | {"models": fold_name} for row in fold_rows]


@pytest.mark.parametrize("fold_name", FOLD_NAMES)
def test_masks_equal_those_of_the_fold_alone(crossval, fold_name):
    for row in select_fold_rows(crossval, fold_name):
        expected_mask = load_mask(crossval.evaluations_directory / fold_name / row["mask"])
        np.testing.assert_array_equal(load_mask(crossval.directory / "test" / row["mask"]), expected_mask)


def test_output_directory_predicts_as_an_ensemble(crossval):
    masks_directory = run_bundle_inference(crossval.bundle, crossval.dataset_directory, crossval.directory)
    assert len(list(masks_directory.glob("*_pred.*"))) == 10


def test_overwriting_an_evaluation_removes_its_masks(get_crossval):
    crossval = get_crossval(BUS)
    shutil.copytree(crossval.evaluations_directory / "fold1", "scores")
    evaluate_bundle(BUS, crossval.dataset_directory, crossval.directory / "fold0", "scores", overwrite=True)
    assert not list(Path("scores").glob("masks/*_pred.*"))


def test_repeated_command_reuses_the_folds(get_crossval):
    crossval = get_crossval(BUS)
    model_path = crossval.directory / "fold1/model.pt"
    modification_time = model_path.stat().st_mtime_ns
    run_crossval(BUS, crossval.dataset_directory, crossval.directory)
    assert model_path.stat().st_mtime_ns == modification_time
    assert read_csv_rows(crossval.directory / "test/scores.csv") == crossval.rows


def test_model_card_reports_out_of_fold_scores(get_crossval):
    export_without_onnx(get_crossval(BUS).directory, "--output_dir", "export")
    assert "members of the ensemble that held it out" in Path("export/docs/README.md").read_text(encoding="utf-8")
