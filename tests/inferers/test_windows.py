import numpy as np
import pytest
import torch
from monai.inferers import SliceInferer, sliding_window_inference

from monai_ext.inferers import SliceStackInferer, windows
from monai_ext.networks import Ensemble, MGFNet
from monai_ext.networks.probabilities import convert_to_probabilities
from monai_ext.task import Task
from monai_ext.transforms.base import make_meta_tensor
from tests.inferers.helpers import make_convolution, make_softmax_task, record_input_shapes
from tests.support import LIVER, load_bundle_task

SIGMOID_TASK = Task("mri", list("abcd"), list("xyz"))


def compute_class_agreement(first_logits, second_logits):
    return (first_logits.argmax(1) == second_logits.argmax(1)).float().mean()


def test_2d_inference_matches_monai():
    network = torch.nn.Conv2d(4, 3, 3, padding=1)
    volume = torch.randn(2, 4, 20, 24, 5)
    expected = SliceInferer(roi_size=(20, 24), spatial_dim=2)(volume, network)
    torch.testing.assert_close(SliceStackInferer(SIGMOID_TASK, amp=False)(volume, network), expected)


def test_3d_sliding_windows_match_monai():
    task = make_softmax_task(3)
    network = make_convolution(task)
    volume = torch.randn(1, 1, 30, 24, 20)
    inferer = SliceStackInferer(task, window=(16, 16, 8), amp=False, overlap=0.25, blend="gaussian")
    expected = sliding_window_inference(volume, (16, 16, 8), 1, network, 0.25, "gaussian")
    torch.testing.assert_close(inferer(volume, network), expected)


def test_neighboring_slices_become_channels():
    slice_indices = make_meta_tensor(np.arange(6.0).reshape(1, 1, 1, 1, 6), torch.diag(torch.tensor([1, 1, 1.5, 1])))
    stacks = SliceStackInferer(load_bundle_task(LIVER), amp=False)(slice_indices, torch.nn.Identity())
    assert stacks[0, :, 0, 0].tolist() == [[0, 0, 0, 1, 2, 3], [0, 1, 2, 3, 4, 5], [2, 3, 4, 5, 5, 5]]


def test_mirroring_makes_the_prediction_flip_equivariant():
    network = torch.nn.Conv2d(4, 3, 3, padding=1)
    volume = torch.randn(2, 4, 20, 24, 5)
    inferer = SliceStackInferer(SIGMOID_TASK, mirror=True, amp=False)
    torch.testing.assert_close(inferer(volume.flip(2), network).flip(2), inferer(volume, network), atol=1e-4, rtol=0)


@pytest.mark.parametrize("spatial_dims", [2, 3])
def test_shifts_and_flips_are_inverted_before_averaging(spatial_dims):
    input_sizes = []

    def apply_pointwise_network(batch):
        input_sizes.append(batch.shape[2])
        return torch.cat([batch, -batch, 2 * batch, 0 * batch], 1)

    volume = torch.randn(1, 1, 9, 8, 7)
    task = make_softmax_task(spatial_dims)
    inferer = SliceStackInferer(task, mirror="auto", flips=[0], divisor=1, amp=False, copies=4)
    logits = inferer(volume, apply_pointwise_network)
    assert input_sizes == [9, 10, 11, 12]
    torch.testing.assert_close(logits.softmax(1), apply_pointwise_network(volume).softmax(1))


@pytest.mark.parametrize(("mirror", "voxel_count"), [("auto", 10**6), (False, 9)])
def test_copies_have_no_effect_where_mirroring_does_not_apply(mirror, voxel_count):
    assert SliceStackInferer(make_softmax_task(3), mirror=mirror, copies=4).count_forward_passes(voxel_count) == 1


def test_a_large_volume_is_predicted_in_windows_of_bounded_size(monkeypatch):
    task = make_softmax_task(3)
    network = make_convolution(task)
    volume = torch.randn(1, 1, 90, 70, 50)
    expected = SliceStackInferer(task, amp=False)(volume, network)
    monkeypatch.setattr(windows, "MAX_WINDOW_VOXEL_COUNT", 48**3)
    input_shapes = record_input_shapes(network)
    logits = SliceStackInferer(task, amp=False)(volume, network)
    voxel_counts = [shape.numel() for shape in input_shapes]
    assert max(voxel_counts) <= 2**17 < volume.numel()
    assert sum(voxel_counts) < 2.5 * volume.numel()
    assert compute_class_agreement(logits, expected) > 0.98


def simulate_memory_limit(network, max_element_count):
    def check_input_size(_, inputs):
        if inputs[0].numel() > max_element_count:
            raise torch.OutOfMemoryError

    network.register_forward_pre_hook(check_input_size)


@pytest.mark.parametrize("spatial_dims", [2, 3])
def test_the_batch_is_reduced_when_memory_runs_out(spatial_dims, monkeypatch):
    monkeypatch.setattr(windows, "MAX_WINDOW_VOXEL_COUNT", 2**18)
    task = make_softmax_task(spatial_dims)
    network = make_convolution(task)
    volume = torch.randn(1, 1, 64, 64, 40)
    expected = SliceStackInferer(task, amp=False)(volume, network)
    simulate_memory_limit(network, 100_000)
    assert compute_class_agreement(SliceStackInferer(task, amp=False)(volume, network), expected) > 0.98


@pytest.mark.parametrize("spatial_dims", [2, 3])
def test_running_out_of_memory_raises_if_no_batch_fits(spatial_dims):
    task = make_softmax_task(spatial_dims)
    network = make_convolution(task)
    simulate_memory_limit(network, 10)
    with pytest.raises(torch.OutOfMemoryError):
        SliceStackInferer(task, amp=False)(torch.randn(1, 1, 64, 64, 40), network)


@pytest.fixture(params=[False, True], ids=["sigmoid", "softmax"])
def sparse_task(request):
    return Task("mri", ["t1", "t2"], ["core", "rim"], softmax=request.param, context=1)


@pytest.fixture
def sparse_volumes():
    volumes = torch.zeros(2, 2, 40, 30, 6)
    volumes[0, 0, 3:9, 20:, 1] = 1
    volumes[0, 1, 5:, :, 2] = -2
    volumes[1, 1, 39, 0, 5] = 3
    return volumes


@pytest.fixture
def pointwise_network(sparse_task):
    return torch.nn.Conv2d(sparse_task.in_channels, sparse_task.out_channels, 1).requires_grad_(False)


def predict_sparse_volumes(task, volumes, network, skip_empty=True):
    return SliceStackInferer(task, divisor=8, amp=False, skip_empty=skip_empty)(volumes, network)


def test_skip_empty_keeps_the_logits_of_non_zero_pixels(sparse_task, sparse_volumes, pointwise_network):
    is_nonzero = sparse_volumes.any(1)
    expected = predict_sparse_volumes(sparse_task, sparse_volumes, pointwise_network, skip_empty=False)
    logits = predict_sparse_volumes(sparse_task, sparse_volumes, pointwise_network)
    torch.testing.assert_close(logits.movedim(1, -1)[is_nonzero], expected.movedim(1, -1)[is_nonzero])


def test_skip_empty_passes_only_the_padded_boxes_to_the_network(sparse_task, sparse_volumes, pointwise_network):
    input_shapes = record_input_shapes(pointwise_network)
    predict_sparse_volumes(sparse_task, sparse_volumes, pointwise_network)
    assert input_shapes == [(1, 6, 8, 16), (1, 6, 40, 32), (1, 6, 8, 8)]


def test_skipped_pixels_are_background(sparse_task, sparse_volumes, pointwise_network):
    skipped_logits = predict_sparse_volumes(sparse_task, sparse_volumes, pointwise_network)[:, :, 12:, :, :2]
    assert not sparse_task.decode_probabilities(convert_to_probabilities(skipped_logits, sparse_task.softmax)).any()


def test_an_ensemble_skips_the_same_pixels_as_its_member():
    volume = torch.zeros(1, 2, 40, 30, 2)
    volume[..., 9:18, 7:20, :] = torch.randn(2, 9, 13, 2)
    network = MGFNet(2, 2, 1, (8, 8), block=2).eval()
    ensemble = Ensemble([network, network], softmax=False)
    inferer = SliceStackInferer(Task("mri", ["t1", "t2"], ["core"]), amp=False, skip_empty=True)
    with torch.no_grad():
        torch.testing.assert_close(inferer(volume, ensemble), inferer(volume, network), atol=1e-4, rtol=0)
