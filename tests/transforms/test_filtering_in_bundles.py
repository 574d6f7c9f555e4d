"""The component filter in the bundles' jobs, reports and stored models."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import monai_ext
from monai_ext.config import open_bundle
from tests.support import (
    BUNDLES,
    BUS,
    evaluate_bundle,
    export_without_onnx,
    load_mask,
    read_csv_rows,
    read_json,
    run_bundle_inference,
)

REMOVE_ALL_COMPONENTS = {"postprocessing#transforms#0#min_confidence": 1}


def parse_inference_config(bundle, **overrides):
    return open_bundle(bundle, ["inference.json"], **overrides).parser


@pytest.mark.parametrize("bundle", BUNDLES)
def test_every_bundle_has_the_same_postprocessing(bundle):
    config = parse_inference_config(bundle)
    assert config["components"] == "auto"
    assert config["postprocessing"] == parse_inference_config(BUS)["postprocessing"]


@pytest.fixture(scope="module")
def empty_mask_directory(get_trained_run, get_dataset_directory, tmp_path_factory):
    """The output directory of an inference job that removes every component."""
    output_directory = tmp_path_factory.mktemp("empty_masks")
    dataset_directory = get_dataset_directory(BUS)
    return run_bundle_inference(BUS, dataset_directory, get_trained_run(BUS), output_directory, **REMOVE_ALL_COMPONENTS)


def test_inference_reports_the_removed_area(empty_mask_directory, get_trained_run, get_dataset_directory):
    unfiltered_directory = run_bundle_inference(BUS, get_dataset_directory(BUS), get_trained_run(BUS), components=0)
    expected_area = np.count_nonzero(load_mask(unfiltered_directory / "patient000_pred.png"))
    rows_by_case = {row["case"]: row for row in read_csv_rows(empty_mask_directory / "cases.csv")}
    assert float(rows_by_case["patient000"]["area_px"]) == 0
    assert float(rows_by_case["patient000"]["removed_area_px"]) == expected_area


def test_inference_lists_the_removed_components_of_each_case(empty_mask_directory):
    assert len({row["case"] for row in read_csv_rows(empty_mask_directory / "removed.csv")}) == 10


def test_the_inference_report_counts_the_emptied_masks(empty_mask_directory):
    assert "left 10 masks empty" in (empty_mask_directory / "report.html").read_text(encoding="utf-8")


def test_evaluation_reports_removed_components(get_trained_run, get_dataset_directory):
    evaluate_bundle(BUS, get_dataset_directory(BUS), get_trained_run(BUS), **REMOVE_ALL_COMPONENTS)
    assert all(int(row["removed_voxels"]) for row in read_csv_rows("scores/scores.csv"))
    assert "Postprocessing removed" in Path("scores/report.html").read_text(encoding="utf-8")


@pytest.fixture
def run_with_size_ratio(get_trained_run):
    shutil.copytree(get_trained_run(BUS), "run")
    torch.save(torch.load("run/model.pt") | {"min_component_ratio": 0.5}, "run/model.pt")
    return "run"


def test_components_auto_keeps_a_stored_size_ratio_in_a_bundle(run_with_size_ratio):
    assert parse_inference_config(BUS, ckpt=run_with_size_ratio, components="auto")["components"] == 0.5


def test_components_auto_keeps_a_stored_size_ratio_in_a_loaded_model(run_with_size_ratio):
    model = monai_ext.load(run_with_size_ratio, components="auto")
    assert model._predictor.postprocessing.transforms[1].share == 0.5


def test_validation_scores_are_those_of_the_stored_postprocessing(get_trained_run, get_dataset_directory):
    run_directory = get_trained_run(BUS)
    torch.save(torch.load(run_directory / "model.pt") | {"training_cases": []}, "model.pt")
    evaluate_bundle(BUS, get_dataset_directory(BUS), "model.pt")
    validation_ids = read_json(run_directory / "split.json")["validation"]
    expected_rows = [row for row in read_csv_rows("scores/scores.csv") if row["case"] in validation_ids]
    assert read_csv_rows(run_directory / "scores.csv") == expected_rows


def test_a_model_copied_into_an_export_uses_its_stored_postprocessing(get_trained_run, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))  # an exported config extends it
    export_without_onnx(get_trained_run(BUS), "--output_dir", "zoo")
    record = torch.load(get_trained_run(BUS) / "model.pt")
    record["model"] = {name: 2 * weights for name, weights in record["model"].items()}
    record["model_config"]["postprocessing"]["transforms"][0]["min_confidence"] = [0.51]
    torch.save(record, "zoo/models/model.pt")
    postprocessing = parse_inference_config("zoo").get_parsed_content("postprocessing")
    assert postprocessing.transforms[0].min_confidence == [0.51]
