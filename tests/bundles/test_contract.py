"""The contract of every shipped bundle, from its configs to its saved masks."""

from functools import cache
from pathlib import Path
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser, ConfigWorkflow

from monai_ext.__main__ import main
from monai_ext.config import find_bundle
from monai_ext.config.description import inline_references
from monai_ext.store.model_config import MODEL_COMPONENT_IDS
from tests.support import (
    AUTO,
    BRATS,
    BUNDLES,
    LIVER,
    PAPER_BUNDLES,
    compute_binary_dice,
    evaluate_bundle,
    load_bundle_task,
    load_mask,
    read_csv_rows,
    read_json,
    run_bundle_inference,
)

WORKFLOW_TYPES = {"train.json": "train", "inference.json": "infer"}


def initialize_monai_workflow(bundle, filename):
    workflow = ConfigWorkflow(str(find_bundle(bundle) / "configs" / filename), workflow_type=WORKFLOW_TYPES[filename])
    workflow.initialize()
    return workflow


@pytest.mark.parametrize("filename", WORKFLOW_TYPES)
@pytest.mark.parametrize("bundle", BUNDLES)
def test_config_has_monai_properties_without_data(bundle, filename):
    assert initialize_monai_workflow(bundle, filename).check_properties() == []


@pytest.mark.parametrize("filename", WORKFLOW_TYPES)
def test_bundle_root_is_found_from_another_working_directory(filename):
    assert initialize_monai_workflow(BRATS, filename).bundle_root == str(find_bundle(BRATS))


@pytest.mark.parametrize("bundle", BUNDLES)
def test_initialization_writes_nothing_to_working_directory(bundle):
    initialize_monai_workflow(bundle, "train.json")
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("bundle", PAPER_BUNDLES)
def test_inference_config_defines_the_model_of_the_training_config(bundle):
    training_parser = initialize_monai_workflow(bundle, "train.json").parser
    inference_parser = initialize_monai_workflow(bundle, "inference.json").parser
    inference_parser.parse()
    for component_id in MODEL_COMPONENT_IDS:
        assert inline_references(inference_parser, component_id) == inline_references(training_parser, component_id)


def test_bare_parser_builds_the_network():
    parser = ConfigParser()
    parser.read_config(find_bundle(BRATS) / "configs" / "inference.json")
    network = parser.get_parsed_content("network_def").eval()
    assert network(torch.ones(1, 12, 9, 9)).shape == (1, 3, 9, 9)


@pytest.fixture(scope="module")
def get_outputs(get_dataset_directory, get_trained_run, tmp_path_factory):
    @cache
    def evaluate_and_predict(bundle):
        directory = tmp_path_factory.mktemp(bundle)
        dataset_directory = get_dataset_directory(bundle)
        model_path = get_trained_run(bundle) / "model.pt"
        return SimpleNamespace(
            dataset_directory=dataset_directory,
            split=read_json(get_trained_run(bundle) / "split.json"),
            summary=evaluate_bundle(bundle, dataset_directory, model_path, directory / "scores"),
            rows=read_csv_rows(directory / "scores" / "scores.csv"),
            mask_directory=run_bundle_inference(bundle, dataset_directory, model_path, directory / "masks"),
        )

    return evaluate_and_predict


def find_mask_and_label(outputs, case_id):
    mask_path = next(outputs.mask_directory.glob(f"{case_id}_pred.*"))
    label_path = next(outputs.dataset_directory.glob(f"labelsTr/{case_id}.*"))
    return mask_path, label_path


@pytest.mark.parametrize("bundle", BUNDLES)
class TestTrainedBundle:
    def test_model_learns_the_phantoms(self, bundle, get_outputs):
        assert get_outputs(bundle).summary["mean_dice"] > 0.5

    def test_evaluation_scores_the_test_fold(self, bundle, get_outputs):
        outputs = get_outputs(bundle)
        assert sorted({row["case"] for row in outputs.rows}) == outputs.split["test"]

    def test_evaluation_lists_the_excluded_cases(self, bundle, get_outputs):
        outputs = get_outputs(bundle)
        assert sorted(outputs.summary["left_out"]) == sorted(outputs.split["train"] + outputs.split["validation"])

    def test_mean_dice_is_the_mean_of_the_rows(self, bundle, get_outputs):
        outputs = get_outputs(bundle)
        assert outputs.summary["mean_dice"] == pytest.approx(np.mean([float(row["dice"]) for row in outputs.rows]))

    def test_saved_masks_give_the_reported_dice(self, bundle, get_outputs):
        outputs = get_outputs(bundle)
        task = load_bundle_task(bundle)
        for row in outputs.rows:
            mask_path, label_path = find_mask_and_label(outputs, row["case"])
            class_indices = task.regions[row["region"]]
            predicted_region = np.isin(load_mask(mask_path), 255 if task.is_2d else class_indices)
            true_region = np.isin(load_mask(label_path), class_indices)
            assert compute_binary_dice(predicted_region, true_region) == pytest.approx(float(row["dice"]))

    def test_saved_mask_is_uint8_of_the_label_shape(self, bundle, get_outputs):
        mask, label = map(load_mask, find_mask_and_label(get_outputs(bundle), "patient000"))
        assert (mask.dtype, mask.shape) == (np.uint8, label.shape)

    def test_score_command_reproduces_the_evaluation(self, bundle, get_outputs):
        outputs = get_outputs(bundle)
        main(["score", str(outputs.mask_directory), str(outputs.dataset_directory), "--bundle", bundle])
        rescored_rows = read_csv_rows("runs/score/scores.csv")
        for row in outputs.rows:
            assert {column: row[column] for column in rescored_rows[0]} in rescored_rows

    def test_model_file_loads_with_weights_only(self, bundle, get_trained_run):
        assert torch.load(get_trained_run(bundle) / "model.pt", weights_only=True)["format_version"] == 3

    def test_run_has_tensorboard_events(self, bundle, get_trained_run):
        assert list(get_trained_run(bundle).glob("tensorboard/events*"))

    def test_run_report_shows_the_worst_case(self, bundle, get_trained_run):
        assert "Worst case" in (get_trained_run(bundle) / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("bundle", [BRATS, LIVER, AUTO])
def test_saved_volume_has_the_input_affine(bundle, get_outputs):
    mask_path, label_path = find_mask_and_label(get_outputs(bundle), "patient000")
    np.testing.assert_array_equal(nib.load(mask_path).affine, nib.load(label_path).affine)
