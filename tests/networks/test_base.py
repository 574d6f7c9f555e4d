"""The contract of ``SegmentationNet``, for every network and option."""

import math
from typing import NamedTuple

import pytest
import torch
from monai.engines import SupervisedTrainer
from monai.inferers import SlidingWindowInferer
from monai.losses import DeepSupervisionLoss, DiceLoss
from torch import Tensor, nn

from monai_ext.losses import DeepFocalTverskyLoss, DeepPyramidLoss
from monai_ext.networks.batch_norm import fuse_batch_norm
from monai_ext.networks.strides import compute_total_stride
from tests.networks.small_networks import (
    ANISOTROPIC_NETWORKS,
    DEFAULT_NETWORKS,
    NETWORK_VARIANTS,
    STRIDES,
    backpropagate_heads,
    list_heads,
    list_parameters_without_gradient,
    make_images,
    make_network,
)

NETWORKS_2D = [(name, 2) for name in DEFAULT_NETWORKS | NETWORK_VARIANTS]
NETWORKS_3D = [(name, 3) for name in DEFAULT_NETWORKS | ANISOTROPIC_NETWORKS]
COMPILED_NETWORKS = [
    *((name, 2) for name in DEFAULT_NETWORKS),
    ("mgf_skip_absent", 2),
    ("mimo", 3),
    ("folding_anisotropic", 3),
]


class NetworkRun(NamedTuple):
    """A network in eval mode, after one backward pass in training mode."""

    name: str
    network: nn.Module
    images: Tensor
    training_heads: list[Tensor]
    eval_logits: Tensor


@pytest.fixture(scope="module", params=NETWORKS_2D + NETWORKS_3D, ids=lambda param: "{}-{}d".format(*param))
def run(request):
    name, spatial_dims = request.param
    torch.manual_seed(0)
    network = make_network(name, spatial_dims)
    images = make_images(spatial_dims)
    heads = list_heads(network(images))
    backpropagate_heads(heads)
    with torch.no_grad():
        eval_logits = network.eval()(images)
    return NetworkRun(name, network, images, heads, eval_logits)


def test_each_head_has_the_input_size_divided_by_its_stride(run):
    spatial_shape = run.images.shape[2:]
    for level, head in enumerate(run.training_heads):
        if run.name in ANISOTROPIC_NETWORKS:
            head_strides = compute_total_stride(STRIDES[:level], 3)
        else:
            head_strides = [2**level] * len(spatial_shape)
        expected_shape = [math.ceil(size / stride) for size, stride in zip(spatial_shape, head_strides)]
        assert list(head.shape) == [2, 2, *expected_shape]


def test_every_parameter_gets_a_gradient(run):
    assert list_parameters_without_gradient(run.network) == []


def test_eval_mode_returns_one_tensor_of_the_input_size(run):
    assert run.eval_logits.shape == (2, 2, *run.images.shape[2:])


@torch.no_grad()
def test_torchscript_gives_the_same_logits(run):
    torch.testing.assert_close(torch.jit.script(run.network)(run.images), run.eval_logits)


@torch.no_grad()
def test_fusing_batch_norm_keeps_the_logits(run):
    torch.testing.assert_close(fuse_batch_norm(run.network)(run.images), run.eval_logits, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", DEFAULT_NETWORKS | NETWORK_VARIANTS)
@torch.no_grad()
def test_bfloat16_autocast_approximates_float32(name):
    network = make_network(name).eval()
    images = make_images()
    expected = network(images)
    with torch.autocast("cpu", torch.bfloat16):
        logits = network(images)
    assert (logits - expected).abs().mean() < 0.05 * expected.abs().mean()


@pytest.mark.parametrize(("name", "spatial_dims"), COMPILED_NETWORKS)
def test_network_compiles_to_one_graph(name, spatial_dims):
    torch.compiler.reset()
    network = make_network(name, spatial_dims)
    images = make_images(spatial_dims)
    compiled = torch.compile(network, fullgraph=True, backend="eager")
    for is_training in (True, False):
        network.train(is_training)
        torch.manual_seed(0)
        expected = network(images)
        torch.manual_seed(0)
        torch.testing.assert_close(compiled(images), expected)


@pytest.mark.parametrize("name", DEFAULT_NETWORKS)
@pytest.mark.parametrize(
    "loss_function",
    [DeepFocalTverskyLoss(sigmoid=True), DeepPyramidLoss(), DeepSupervisionLoss(DiceLoss(softmax=True), "same")],
    ids=lambda loss_function: type(loss_function).__name__,
)
def test_monai_supervised_trainer_reduces_the_loss(name, loss_function):
    network = make_network(name)
    images = make_images()
    labels = torch.cat([images[:, :1] < 0, images[:, :1] >= 0], 1).float()
    initial_loss = loss_function(network(images), labels)
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    SupervisedTrainer("cpu", 8, [{"image": images, "label": labels}], network, optimizer, loss_function).run()
    assert loss_function(network(images), labels) < initial_loss


@pytest.mark.parametrize("name", DEFAULT_NETWORKS)
@torch.no_grad()
def test_monai_sliding_window_inferer_accepts_the_network(name):
    assert SlidingWindowInferer((16, 16))(make_images(), make_network(name).eval()).shape == (2, 2, 37, 22)


@pytest.mark.parametrize("shape", [(2, 4, 16, 16), (2, 3, 16, 16, 16), (3, 16, 16)])
def test_a_batch_of_the_wrong_shape_raises(shape):
    with pytest.raises(ValueError, match="in_channels=3 and spatial_dims=2"):
        make_network("unet")(torch.zeros(shape))


@pytest.mark.parametrize("name", ["attention", "mgf"])
def test_attention_maps_have_the_input_size(name):
    attention_maps = make_network(name).attention_maps(make_images())
    assert [attention_map.shape for attention_map in attention_maps] == [(2, 1, 37, 22)] * 3


@pytest.mark.parametrize("name", ["attention", "mgf"])
def test_attention_maps_vary_between_zero_and_one(name):
    for attention_map in make_network(name).attention_maps(make_images()):
        assert 0 <= attention_map.min() < attention_map.max() <= 1


@pytest.mark.parametrize("name", ["attention", "mgf"])
def test_attention_maps_restores_training_mode(name):
    network = make_network(name)
    network.attention_maps(make_images())
    assert network.training


@pytest.mark.parametrize("name", ANISOTROPIC_NETWORKS)
def test_divisors_are_the_total_stride_of_each_axis(name):
    strides = ANISOTROPIC_NETWORKS[name].keywords["strides"]
    assert make_network(name, 3).divisors == compute_total_stride(strides, 3)


@pytest.mark.parametrize("name", ANISOTROPIC_NETWORKS)
def test_divisor_is_the_largest_of_unequal_divisors(name):
    network = make_network(name, 3)
    assert network.divisor == max(network.divisors) > min(network.divisors)


@pytest.mark.parametrize("name", [*DEFAULT_NETWORKS, "unet_residual"])
def test_features_stay_in_half_precision_if_autocast_interpolates_in_float32(name, monkeypatch):
    interpolate = nn.functional.interpolate
    monkeypatch.setattr(nn.functional, "interpolate", lambda x, **options: interpolate(x.float(), **options))
    network = make_network(name)
    input_dtypes = set()
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d | nn.Conv2d):
            layer.register_forward_pre_hook(lambda _, inputs: input_dtypes.add(inputs[0].dtype))
    with torch.autocast("cpu", torch.bfloat16):
        network(make_images().bfloat16())
    assert input_dtypes == {torch.bfloat16}
