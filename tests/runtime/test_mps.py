"""Selecting a device on a simulated Mac whose torch has no 3D kernels."""

import pytest
import torch
import torch.nn.functional as F

import monai_ext
from monai_ext.__main__ import main
from monai_ext.config import open_bundle
from monai_ext.runtime import mps
from monai_ext.runtime.device import select_device
from tests.support import AUTO, BRATS, read_json


@pytest.fixture
def mps_without_3d_kernels(monkeypatch):
    """Make a 3D ``grid_sample`` fail. The other operations of the kernel detection run on the CPU."""
    grid_sample = F.grid_sample

    def sample_2d_grid(image, *args, **kwargs):
        if image.dim() == 5:
            raise NotImplementedError("The operator 'aten::grid_sampler_3d' is not implemented for the MPS device.")
        return grid_sample(image, *args, **kwargs)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(mps, "MPS", torch.device("cpu"))
    monkeypatch.setattr(F, "grid_sample", sample_2d_grid)
    mps.has_mps_kernels.cache_clear()
    yield
    mps.has_mps_kernels.cache_clear()


@pytest.mark.parametrize(("spatial_dims", "expected_type"), [(2, "mps"), (3, "cpu"), (None, "cpu")])
def test_auto_selects_mps_only_if_it_has_the_kernels(spatial_dims, expected_type, mps_without_3d_kernels):
    with torch.inference_mode():
        assert select_device("auto", spatial_dims).type == expected_type


def test_an_explicit_mps_device_is_not_replaced(mps_without_3d_kernels):
    assert select_device("mps", 3).type == "mps"


@pytest.mark.parametrize(
    ("bundle", "config_files", "overrides", "expected_type"),
    [
        (BRATS, ["train.json"], {}, "mps"),
        (BRATS, ["train.json", "3d.json"], {}, "cpu"),
        (AUTO, ["train.json"], {"spatial_dims": 2}, "mps"),
        (AUTO, ["train.json"], {"device": "auto"}, "cpu"),
    ],
)
def test_the_device_of_a_bundle_depends_on_its_spatial_dims(
    bundle, config_files, overrides, expected_type, get_dataset_directory, mps_without_3d_kernels
):
    workflow = open_bundle(bundle, config_files, dataset_dir=get_dataset_directory(bundle), **overrides)
    assert workflow.parser.get_parsed_content("device").type == expected_type


@pytest.mark.parametrize(("spatial_dims", "is_planned_for_mps"), [("2", True), ("3", False)])
def test_a_plan_is_sized_for_the_device_that_will_run_it(
    spatial_dims, is_planned_for_mps, get_dataset_directory, mps_without_3d_kernels
):
    arguments = ["plan", str(get_dataset_directory(AUTO)), "--spatial_dims", spatial_dims]
    for device in ("auto", "mps"):
        main([*arguments, "--device", device, "--output_dir", device])
    assert (read_json("auto/plan.json") == read_json("mps/plan.json")) == is_planned_for_mps


@pytest.fixture
def trained_3d_run(get_trained_run):
    """A separate fixture, so that training precedes the removal of the 3D kernels."""
    return get_trained_run(AUTO)


def test_a_loaded_3d_model_uses_the_cpu(trained_3d_run, mps_without_3d_kernels):
    assert monai_ext.load(trained_3d_run)._predictor.state.device.type == "cpu"
