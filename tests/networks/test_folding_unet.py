import pytest
import torch

from tests.networks.small_networks import make_folding_unet


def make_anisotropic_network(**options):
    """Return a one-level network that internally moves the last axis first."""
    return make_folding_unet(3, 2, 1, channels=(8,), strides=[[2, 2, 1]], **options).eval()


def compute_impulse_response(function):
    """Return the coordinates at which the output of ``function`` depends on the voxel ``(5, 2, 1)``."""
    zeros = torch.zeros(1, 2, 8, 6, 3)
    impulse = zeros.clone()
    impulse[0, :, 5, 2, 1] = 100
    return (function(impulse) != function(zeros))[0, 0].nonzero()


def test_attention_maps_have_the_axis_order_of_the_input():
    network = make_anisotropic_network(kernels=[[1, 1, 1]], fusion="mgf")
    coordinates = compute_impulse_response(lambda images: network.attention_maps(images)[0])
    assert coordinates.tolist() == [[4, 2, 1], [4, 3, 1], [5, 2, 1], [5, 3, 1]]


def test_logits_and_kernels_have_the_axis_order_of_the_input():
    coordinates = compute_impulse_response(make_anisotropic_network(kernels=[[1, 3, 1]]))
    assert coordinates.amin(0).tolist() == [4, 0, 1]
    assert coordinates.amax(0).tolist() == [5, 5, 1]


@pytest.mark.parametrize(("out_channels", "softmax"), [(1, None), (3, False), (2, None), (100, True)])
def test_the_initial_foreground_probability_is_low(out_channels, softmax):
    logits = make_folding_unet(3, 1, out_channels, softmax=softmax)(torch.randn(2, 1, 16, 16, 16))
    is_sigmoid = out_channels == 1 or softmax is False
    foreground_probabilities = logits.sigmoid() if is_sigmoid else 1 - logits.softmax(1)[:, 0]
    assert 0.02 < foreground_probabilities.mean() < 0.1
