"""Each bundle's default GPU configuration fits an 8 GB GPU. ``pytest -s`` prints the estimates."""

from dataclasses import replace

import pytest
import torch

from monai_ext.config import open_bundle
from monai_ext.planning import Hardware, compute_fingerprint
from monai_ext.planning.budget import GPU_FLOPS
from tests.gpu_memory import WEIGHT_COPY_COUNT, estimate_peak_gpu_bytes, get_first_batch_shape
from tests.support import AUTO, PAPER_BUNDLES

pytestmark = [
    pytest.mark.skipif(not torch.version.cuda, reason="needs the CUDA build of torch"),
    pytest.mark.skipif(torch.__version__ < "2.14", reason="older fake CUDA tensors can need a driver"),
]

# The rest of 8 GB is for the CUDA context, the backward pass's gradients and workspaces, and data on the device.
MAX_BYTES = 5.5 * 2**30
VALIDATION_BATCH_SIZE_2D = 64


def test_the_estimate_follows_the_cuda_autocast_rules():
    network = torch.nn.Sequential(
        torch.nn.Conv2d(1, 64, 1, bias=False), torch.nn.Upsample(scale_factor=2.0, mode="bilinear")
    )
    estimated_bytes = estimate_peak_gpu_bytes(network, torch.nn.MSELoss(), (1, 1, 1, 1), (1, 1, 1024, 1024))
    # The input, the convolution's output in bfloat16, its copy in float32, and the upsampled copy.
    bytes_per_pixel = 4 + 64 * 2 + 64 * 4 + 4 * 64 * 4
    weight_bytes = 64 * 4
    assert estimated_bytes == pytest.approx(1024**2 * bytes_per_pixel + WEIGHT_COPY_COUNT * weight_bytes, rel=0.001)


def estimate_bundle_bytes(parser, patch_size, volume_shape):
    """Return the peak bytes of training on ``patch_size`` and validating on ``volume_shape``, or on 2D images."""
    task = parser.get_parsed_content("task")
    if task.is_2d:
        validation_shape = (VALIDATION_BATCH_SIZE_2D, len(task.channels), *patch_size, 1)
    else:
        validation_shape = (1, len(task.channels), *volume_shape)
    training_shape = (parser.get_parsed_content("batch_size"), task.in_channels, *patch_size)
    inference_shape = get_first_batch_shape(parser.get_parsed_content("inferer"), validation_shape)
    network = parser.get_parsed_content("network_def")
    criterion = parser.get_parsed_content("criterion")
    peak_bytes = estimate_peak_gpu_bytes(network, criterion, training_shape, inference_shape)
    print(f"{peak_bytes / 2**30:.2f} GiB for {training_shape} and {inference_shape}")
    return peak_bytes


@pytest.mark.parametrize("bundle", PAPER_BUNDLES)
def test_the_full_preset_fits_in_8_gb_during_validation(bundle):
    parser = open_bundle(bundle, preset="full", device="cpu").parser
    sizes = parser.get_parsed_content("sizes")
    patch_size = sizes.get("patch_size") or sizes["size"]
    assert estimate_bundle_bytes(parser, patch_size, (256, 256, 200)) < MAX_BYTES


def compute_large_fingerprint(*arguments):
    """Return the fingerprint of 500 volumes of 384³ voxels."""
    extent = [384.0] * 3
    spacing = [1.0] * 3
    return replace(
        compute_fingerprint(*arguments),
        case_count=500,
        extent=extent,
        foreground_extent=extent,
        spacing=spacing,
        spacing_10th_percentile=spacing,
    )


@pytest.mark.parametrize("time_limit", [{}, {"max_minutes": 1440}], ids=["default", "one day"])
def test_a_plan_for_large_volumes_fits_in_8_gb_during_validation(time_limit, get_dataset_directory, monkeypatch):
    monkeypatch.setattr("monai_ext.config.planning.compute_fingerprint", compute_large_fingerprint)
    monkeypatch.setattr(Hardware, "from_device", lambda device: Hardware("a GPU", GPU_FLOPS))
    dataset_directory = get_dataset_directory(AUTO)
    parser = open_bundle(AUTO, dataset_dir=dataset_directory, output_dir="run", device="cpu", **time_limit).parser
    assert estimate_bundle_bytes(parser, parser.get_parsed_content("patch_size"), (256, 256, 256)) < MAX_BYTES
