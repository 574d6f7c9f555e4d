"""Pretrained encoders. A directory of random weights replaces the model hub, and nothing is downloaded."""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from huggingface_hub.errors import LocalEntryNotFoundError
from safetensors.torch import save_file

import monai_ext
from monai_ext.__main__ import main
from monai_ext.config.workflow import open_bundle
from monai_ext.networks import FoldingUnet, MGFNet, MimoFan, MultiScaleAttentionUnet
from monai_ext.optimizers import ConvMuon
from tests.networks.small_networks import backpropagate_heads, list_heads, list_parameters_without_gradient
from tests.support import (
    AUTO,
    BRATS,
    BUS,
    LIVER,
    assert_raises_input_error,
    evaluate_bundle,
    make_bundle_phantom,
    read_json,
    run_bundle_inference,
    train_bundle,
)

ENCODER_NAME = "test_convnext"
ENCODER_DIRECTORY_NAME = "my weights $1"
NEGLIGIBLE_LEARNING_RATE = 1e-12
LEVEL_COUNTS = {FoldingUnet: 3, MGFNet: 3, MimoFan: 3, MultiScaleAttentionUnet: 5}


class SavedEncoder(NamedTuple):
    directory: str
    sample_kernel: torch.Tensor


def find_sample_kernel(state_dict):
    """Return one kernel of the encoder, whose key in a feature extractor differs from that in the saved model."""
    return next(value for key, value in state_dict.items() if key.endswith("stages_0.blocks.0.conv_dw.weight"))


@pytest.fixture(scope="module", autouse=True)
def disable_downloads():
    def raise_connection_error(*_, **__):
        raise LocalEntryNotFoundError("no connection")

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("timm.models._hub.hf_hub_download", raise_connection_error)
        yield


@pytest.fixture(scope="module")
def saved_encoder(tmp_path_factory):
    torch.manual_seed(0)
    model = timm.create_model(ENCODER_NAME)
    directory = tmp_path_factory.mktemp("encoder") / ENCODER_DIRECTORY_NAME
    directory.mkdir()
    save_file(model.state_dict(), directory / "model.safetensors")
    config = {"architecture": ENCODER_NAME, "pretrained_cfg": model.pretrained_cfg}
    (directory / "config.json").write_text(json.dumps(config))
    return SavedEncoder(str(directory), model.state_dict()["stages.0.blocks.0.conv_dw.weight"])


@pytest.fixture(params=LEVEL_COUNTS, ids=lambda network_type: network_type.__name__)
def network(request, saved_encoder):
    network_type = request.param
    return network_type(2, 2, 1, [8] * LEVEL_COUNTS[network_type], encoder=saved_encoder.directory)


@pytest.fixture
def images():
    return torch.randn(2, 2, 37, 22)


def test_the_network_starts_from_the_saved_weights(network, saved_encoder):
    assert find_sample_kernel(network.state_dict()).equal(saved_encoder.sample_kernel)


def test_every_parameter_gets_a_gradient(network, images):
    backpropagate_heads(list_heads(network(images)))
    assert list_parameters_without_gradient(network) == []


def test_conv_muon_gives_the_encoder_a_group_with_encoder_lr(network):
    main_group, encoder_group = ConvMuon(network, lr=0.1, encoder_lr=0.001).param_groups
    assert (main_group["lr"], encoder_group["lr"]) == (0.1, 0.001)
    assert set(encoder_group["params"]) == set(network.pretrained_encoder.parameters())


def test_conv_muon_updates_the_whole_encoder_with_adamw(network, images):
    optimizer = ConvMuon(network)
    backpropagate_heads(list_heads(network(images)))
    optimizer.step()
    assert all("exp_avg" in optimizer.state[parameter] for parameter in network.pretrained_encoder.parameters())


@torch.no_grad()
def test_torchscript_gives_the_same_logits(network, images):
    network.eval()
    torch.testing.assert_close(torch.jit.script(network)(images), network(images))


@pytest.fixture(scope="module")
def dataset_directory(get_dataset_directory):
    return get_dataset_directory(BUS)


@pytest.fixture(scope="module")
def run_directory(saved_encoder, dataset_directory, tmp_path_factory):
    """A finished run, whose encoder directory was given as a relative path and has since been deleted."""
    working_directory = tmp_path_factory.mktemp("pretrained")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(working_directory)
        shutil.copytree(saved_encoder.directory, ENCODER_DIRECTORY_NAME)
        options = {"encoder": ENCODER_DIRECTORY_NAME, "encoder_rate": NEGLIGIBLE_LEARNING_RATE}
        train_bundle(BUS, dataset_directory, "run", **options)
        shutil.rmtree(ENCODER_DIRECTORY_NAME)
    return working_directory / "run"


@pytest.fixture(scope="module")
def export_directory(run_directory):
    directory = run_directory.parent / "export"
    main(["export", str(run_directory), "--output_dir", str(directory)])
    return directory


def test_training_starts_from_the_saved_weights(run_directory, saved_encoder):
    weights = torch.load(run_directory / "model.pt")["model"]
    torch.testing.assert_close(find_sample_kernel(weights), saved_encoder.sample_kernel)


def test_inference_does_not_need_the_encoder_directory(run_directory, dataset_directory):
    mask_directory = run_bundle_inference(BUS, dataset_directory, run_directory)
    assert len(list(mask_directory.glob("*.png"))) == 10


def test_evaluation_does_not_need_the_encoder_directory(run_directory, dataset_directory):
    assert evaluate_bundle(BUS, dataset_directory, run_directory)["cases"]


def test_finetuning_takes_the_encoder_from_the_model(run_directory, dataset_directory, saved_encoder):
    train_bundle(BUS, dataset_directory, "tuned", finetune=str(run_directory), encoder_rate=NEGLIGIBLE_LEARNING_RATE)
    weights = torch.load("tuned/model.pt")["model"]
    torch.testing.assert_close(find_sample_kernel(weights), saved_encoder.sample_kernel)


def test_an_export_does_not_name_the_encoder_directory(export_directory):
    paths = [path for path in export_directory.rglob("*.*") if path.is_file()]
    assert [path for path in paths if b"my weights" in path.read_bytes()] == []


def test_an_export_requires_timm(export_directory):
    assert "timm" in read_json(export_directory / "configs/metadata.json")["required_packages_version"]


def test_an_export_evaluates_without_a_download(export_directory, dataset_directory):
    config_names = ["train.json", "evaluate.json"]
    open_bundle(str(export_directory), config_names, dataset_dir=dataset_directory, output_dir="scores").run()
    assert Path("scores/summary.json").exists()


def test_an_export_predicts_the_same_mask_as_its_run(export_directory, run_directory):
    image = make_bundle_phantom(BUS)[0][0, ..., 0]
    expected_mask = monai_ext.load(run_directory).predict(image)
    np.testing.assert_array_equal(monai_ext.load(export_directory).predict(image), expected_mask)


def test_exported_onnx_matches_exported_torchscript(export_directory):
    image = torch.randn(1, 1, 45, 70)
    session = onnxruntime.InferenceSession(str(export_directory / "models/model.onnx"))
    (onnx_logits,) = session.run(None, {"image": image.numpy()})
    torchscript_logits = torch.jit.load(export_directory / "models/model.ts")(image).detach()
    np.testing.assert_allclose(onnx_logits, torchscript_logits, atol=1e-3)


def test_training_an_export_from_scratch_requires_the_pretrained_weights(export_directory, dataset_directory):
    with assert_raises_input_error("could not be downloaded", ENCODER_NAME):
        open_bundle(str(export_directory), dataset_dir=dataset_directory, output_dir="run")


@pytest.fixture(scope="module", params=[BRATS, LIVER, AUTO])
def volume_run(request, saved_encoder, get_dataset_directory, tmp_path_factory):
    """The name of a bundle for volumes, and the directory of its finished run with an encoder."""
    bundle = request.param
    directory = tmp_path_factory.mktemp("pretrained") / "run"
    train_bundle(bundle, get_dataset_directory(bundle), directory, encoder=saved_encoder.directory, patch_size=32)
    return bundle, directory


def test_a_volume_bundle_stores_a_2d_network_with_the_encoder_name(volume_run):
    _, directory = volume_run
    network_config = read_json(directory / "run.json")["model_config"]["network_def"]
    assert (network_config["encoder"], network_config["spatial_dims"]) == (ENCODER_NAME, 2)


def test_a_volume_bundle_with_an_encoder_evaluates(volume_run, get_dataset_directory):
    bundle, directory = volume_run
    assert evaluate_bundle(bundle, get_dataset_directory(bundle), directory)["cases"]


@pytest.mark.parametrize(
    ("options", "expected_fragments"),
    [
        ({"encoder": "resnet18"}, ["hf download timm/resnet18", "--encoder DIRECTORY"]),
        ({"encoder": "resnet_18"}, ["'resnet_18'", "such as resnet18"]),
        ({"encoder": "hf-hub:timm/resnet18"}, ["'hf-hub:timm/resnet18'", "timm model"]),
        ({"encoder": "."}, ["config.json"]),
        ({"encoder": ENCODER_NAME, "overlays": ["3d.json"], "patch_size": "auto"}, ["is 2D"]),
        ({"encoder": ENCODER_NAME, "overlays": ["variants/dynunet.json"]}, ["--encoder has no effect"]),
    ],
)
def test_an_unusable_encoder_raises_with_a_remedy(options, expected_fragments, get_dataset_directory):
    with assert_raises_input_error(*expected_fragments):
        train_bundle(BRATS, get_dataset_directory(BRATS), "run", **options)
