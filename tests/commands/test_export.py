"""Exported bundles: MONAI's checks, the network formats, privacy, and running without this package."""

import os
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import monai.bundle
import numpy as np
import onnxruntime
import pytest
import torch
from monai.bundle import ConfigParser, ConfigWorkflow

from monai_ext.__main__ import main
from monai_ext.config import find_bundle
from tests.isolated_python import run_isolated_python
from tests.support import (
    BUNDLES,
    BUS,
    REPOSITORY_ROOT,
    assert_raises_input_error,
    evaluate_bundle,
    load_bundle_task,
    load_mask,
    read_json,
    run_bundle_inference,
    train_bundle,
)

SCHEMA_PATH = Path(os.environ.get("MONAI_EXT_SCHEMA") or "none").absolute()
MAX_DIFFERING_VOXEL_FRACTION = 0.001
# Batch sizes and spatial shapes by spatial_dims. The second shape of each needs padding.
TEST_INPUT_SIZES = {2: [(3, (240, 240)), (1, (157, 201))], 3: [(2, (64, 64, 16)), (1, (37, 41, 9))]}


@pytest.fixture(scope="module", params=BUNDLES)
def export_directory(request, get_trained_run, tmp_path_factory):
    """An export whose directory has the name of the bundle that trained it."""
    directory = tmp_path_factory.mktemp("export") / request.param
    main(["export", str(get_trained_run(request.param)), "--output_dir", str(directory)])
    return directory


def get_config_arguments(export_directory):
    return {
        "meta_file": str(export_directory / "configs/metadata.json"),
        "config_file": str(export_directory / "configs/inference.json"),
    }


def test_monai_verifies_the_network_input_and_output(export_directory):
    monai.bundle.verify_net_in_out("network_def", device="cpu", **get_config_arguments(export_directory))


def test_monai_exports_torchscript(export_directory):
    weights_path = str(export_directory / "models/model.pt")
    monai.bundle.ckpt_export("network_def", "model.ts", weights_path, **get_config_arguments(export_directory))
    assert Path("model.ts").is_file()


def test_monai_exports_onnx(export_directory):
    weights_path = str(export_directory / "models/model.pt")
    monai.bundle.onnx_export("network_def", "model.onnx", weights_path, **get_config_arguments(export_directory))
    input_shape = onnxruntime.InferenceSession("model.onnx").get_inputs()[0].shape
    assert input_shape[1] == load_bundle_task(export_directory.name).in_channels


@pytest.mark.parametrize(("filename", "workflow_type"), [("train.json", "train"), ("inference.json", "infer")])
def test_config_has_the_properties_that_monai_requires(export_directory, filename, workflow_type):
    workflow = ConfigWorkflow(str(export_directory / "configs" / filename), workflow_type=workflow_type)
    workflow.initialize()
    assert workflow.check_properties() == []


def test_monai_loads_the_weights(export_directory):
    network = monai.bundle.load(export_directory.name, bundle_dir=export_directory.parent, device="cpu")
    torch.testing.assert_close(network.state_dict(), torch.load(export_directory / "models/model.pt"))


@pytest.mark.skipif(not SCHEMA_PATH.is_file(), reason="MONAI_EXT_SCHEMA does not name the zoo's metadata schema")
def test_metadata_follows_the_schema(export_directory):
    for bundle_directory in (export_directory, find_bundle(export_directory.name)):
        monai.bundle.verify_metadata(str(bundle_directory / "configs/metadata.json"), str(SCHEMA_PATH))


def test_metadata_has_the_dice_of_the_run(export_directory, get_trained_run):
    mean_dice = read_json(export_directory / "configs/metadata.json")["eval_metrics"]["mean_dice"]
    expected_dice = read_json(get_trained_run(export_directory.name) / "summary.json")["mean_dice"]
    assert mean_dice == pytest.approx(expected_dice, abs=1e-4)
    assert mean_dice > 0.5


@pytest.fixture(scope="module")
def pipeline(export_directory, get_dataset_directory):
    """The four standard components of ``inference.json``, applied to one case without a workflow."""
    parser = ConfigParser()
    parser.read_config(export_directory / "configs/inference.json")
    parser["amp"] = False
    network = parser.get_parsed_content("network_def").eval()
    network.load_state_dict(torch.load(export_directory / "models/model.pt"))
    inferer = parser.get_parsed_content("inferer")
    image_paths = sorted(get_dataset_directory(export_directory.name).glob("imagesTr/patient000_*"))
    data = parser.get_parsed_content("preprocessing")({"image": list(map(str, image_paths))})
    image_batch = data["image"][None]
    with torch.no_grad():
        data["pred"] = inferer(image_batch, network)[0]
        mask = parser.get_parsed_content("postprocessing")(data)["pred"].numpy()[0]
    return SimpleNamespace(network=network, inferer=inferer, image_batch=image_batch, mask=mask)


def test_standard_components_reproduce_the_mask(export_directory, pipeline, get_dataset_directory, get_trained_run):
    bundle = export_directory.name
    masks_directory = run_bundle_inference(bundle, get_dataset_directory(bundle), get_trained_run(bundle))
    expected_mask = load_mask(next(masks_directory.glob("patient000_pred*")))
    mask = pipeline.mask.T[0] if load_bundle_task(bundle).is_2d else pipeline.mask
    assert mask.any()
    assert np.mean(mask != expected_mask) < MAX_DIFFERING_VOXEL_FRACTION


def test_metadata_defines_each_mask_value(export_directory, pipeline):
    data_format = read_json(export_directory / "configs/metadata.json")["network_data_format"]
    label_names = data_format["post_processed_outputs"]["pred"]["label_def"]
    assert {str(value) for value in np.unique(pipeline.mask)} <= label_names.keys()


def load_exported_network(path):
    """Return a function from an image batch to logits."""
    if path.suffix == ".ts":
        return torch.jit.load(path)
    session = onnxruntime.InferenceSession(path)
    return lambda batch: torch.tensor(session.run(None, {"image": batch.contiguous().numpy()})[0])


@pytest.mark.parametrize("filename", ["model.ts", "model.onnx"])
@torch.no_grad()
def test_exported_network_matches_the_original_at_any_size(export_directory, pipeline, filename):
    exported_network = load_exported_network(export_directory / "models" / filename)
    spatial_dims = load_bundle_task(export_directory.name).spatial_dims
    for batch_size, spatial_shape in TEST_INPUT_SIZES[spatial_dims]:
        if spatial_dims == 3:
            batch = pipeline.image_batch.as_tensor().expand(batch_size, -1, -1, -1, -1)
        else:
            batch = pipeline.inferer.build_slice_batch(pipeline.image_batch, torch.zeros(batch_size, dtype=torch.long))
        batch = torch.nn.functional.interpolate(batch, spatial_shape)
        expected = pipeline.network(batch).sigmoid()
        torch.testing.assert_close(exported_network(batch).sigmoid(), expected, atol=0.001, rtol=0)


def read_decompressed_bytes(path):
    if not zipfile.is_zipfile(path):
        return path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        return b"".join(map(archive.read, archive.namelist()))


def test_no_file_contains_a_case_id_or_a_path(export_directory, get_dataset_directory):
    temporary_root = get_dataset_directory(export_directory.name).parents[1]
    private_strings = ["patient00", str(temporary_root), str(REPOSITORY_ROOT), f"{sys.prefix}/lib"]
    for path in export_directory.rglob("*"):
        if path.is_file() and path.suffix != ".pyc":
            content = read_decompressed_bytes(path)
            assert [text for text in private_strings if text.encode() in content] == [], path


def test_package_copy_omits_the_command_line(export_directory):
    names = {path.name for path in (export_directory / "monai_ext").iterdir()}
    assert "__init__.py" in names
    assert names.isdisjoint({"__main__.py", "bundles", "cli", "commands", "studies"})


@pytest.fixture(scope="module")
def segresnet_run(get_dataset_directory, tmp_path_factory):
    """A run of a stock network, which does not pad its input, on the data of ``get_trained_run(BUS)``."""
    directory = tmp_path_factory.mktemp("segresnet")
    train_bundle(BUS, get_dataset_directory(BUS), directory, ["variants/segresnet.json"], fold=1)
    return directory


def test_scores_of_other_weights_are_rejected(segresnet_run, get_dataset_directory, get_trained_run):
    evaluate_bundle(BUS, get_dataset_directory(BUS), segresnet_run, "scores")
    with assert_raises_input_error("other weights", Path("scores").absolute()):
        main(["export", str(get_trained_run(BUS)), "--scores", "scores", "--output_dir", "export"])


def test_exported_ensemble_predicts_without_this_package(segresnet_run, get_dataset_directory, get_trained_run):
    run_directories = [get_trained_run(BUS), segresnet_run]
    dataset_directory = get_dataset_directory(BUS)
    main(["export", *map(str, run_directories), "--output_dir", "export"])
    flags = ["--dataset_dir", dataset_directory, "--output_dir", "standalone", "--amp", "false", "--device", "cpu"]
    run_isolated_python("-m", "monai.bundle", "run", "--config_file", "export/configs/inference.json", *flags)
    expected_paths = list(run_bundle_inference(BUS, dataset_directory, run_directories).glob("*.png"))
    assert len(expected_paths) == 10
    for path in expected_paths:
        assert np.mean(load_mask(path) != load_mask(Path("standalone", path.name))) < MAX_DIFFERING_VOXEL_FRACTION
