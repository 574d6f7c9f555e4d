"""Each way of building a model's components gives the trained model."""

import numpy as np
import pytest
import torch
from monai.bundle import ConfigWorkflow, create_workflow

from monai_ext.config import find_bundle, open_bundle
from monai_ext.store import ModelLoader
from tests.support import BUS, CPU_FLOAT32, load_mask, run_bundle_inference, train_bundle

INFERENCE_CONFIG = str(find_bundle(BUS) / "configs" / "inference.json")


def build_with_create_workflow(run_directory):
    workflow = create_workflow(config_file=INFERENCE_CONFIG, ckpt=str(run_directory), **CPU_FLOAT32)
    return workflow.parser.get_parsed_content


def build_with_config_workflow(run_directory):
    workflow = ConfigWorkflow(INFERENCE_CONFIG, workflow_type="infer", ckpt=str(run_directory), **CPU_FLOAT32)
    workflow.initialize()
    return workflow.parser.get_parsed_content


def build_with_model_loader(run_directory):
    return ModelLoader(run_directory).build_components(amp=False).get


@pytest.fixture(scope="module")
def image_path(get_dataset_directory):
    return get_dataset_directory(BUS) / "imagesTr/patient000_0000.png"


@pytest.fixture(scope="module")
def expected_mask(image_path, get_trained_run, tmp_path_factory):
    mask_directory = run_bundle_inference(BUS, image_path, get_trained_run(BUS), tmp_path_factory.mktemp("masks"))
    (mask_path,) = mask_directory.glob("*_pred.png")
    return load_mask(mask_path)


@pytest.mark.parametrize("build", [build_with_create_workflow, build_with_config_workflow, build_with_model_loader])
def test_components_predict_the_saved_mask(build, image_path, expected_mask, get_trained_run):
    get_component = build(get_trained_run(BUS))
    data = get_component("preprocessing")({"image": image_path})
    with torch.no_grad():
        logits = get_component("inferer")(data["image"][None], get_component("network_def"))[0]
    mask = get_component("postprocessing")(data | {"pred": logits})["pred"].numpy()[0, ..., 0].T
    assert mask.any()
    assert np.mean(mask != expected_mask) < 0.002


def test_model_trained_with_mirror_true_mirrors_by_default(get_dataset_directory):
    train_bundle(BUS, get_dataset_directory(BUS), "run", mirror=True)
    assert open_bundle(BUS, ["inference.json"], ckpt="run").parser.get_parsed_content("inferer").mirror is True
