"""Detecting the changes to a module that compiled code or a CUDA graph would ignore."""

import pytest
import torch
from monai.networks.nets import DynUNet

from monai_ext.engines.module_state import ModuleStateSnapshot

CPU = torch.device("cpu")


def make_small_network():
    return torch.nn.Sequential(torch.nn.Conv2d(2, 2, 1), torch.nn.LeakyReLU(0.25))


def make_dynunet_with_stored_heads():
    network = DynUNet(2, 1, 2, [3] * 4, [1, 2, 2, 2], [2] * 3, filters=[4] * 4, deep_supervision=True)
    network(torch.rand(1, 1, 16, 16))
    return network


@pytest.mark.parametrize(
    ("apply_change", "expected_name"),
    [
        (lambda network: setattr(network[1], "negative_slope", 0.5), "LeakyReLU.negative_slope"),
        (lambda network: network[0].requires_grad_(False), "a tensor of Conv2d"),
        (lambda network: setattr(network[0].bias, "data", torch.ones(2)), "a tensor of Conv2d"),
        (lambda network: network[0].weight.register_hook(torch.neg), "a tensor of Conv2d"),
        (lambda network: network[0].register_forward_hook(print), "Conv2d"),
        (lambda network: network.append(torch.nn.ReLU()), "Sequential.2"),
    ],
    ids=["attribute", "frozen layer", "new storage", "tensor hook", "forward hook", "new layer"],
)
def test_a_change_is_reported_by_name(apply_change, expected_name):
    network = make_small_network()
    snapshot = ModuleStateSnapshot(network, CPU)
    apply_change(network)
    assert snapshot.find_change() == expected_name


def test_assigning_an_equal_value_is_not_a_change():
    network = make_small_network()
    snapshot = ModuleStateSnapshot(network, CPU)
    network[1].negative_slope = float("0.25")  # a different object from the literal
    assert snapshot.find_change() is None


def test_an_in_place_weight_update_is_not_a_change():
    network = make_small_network()
    snapshot = ModuleStateSnapshot(network, CPU)
    network[0].weight.data.zero_()
    assert snapshot.find_change() is None


def test_the_activations_that_dynunet_stores_are_not_a_change():
    network = make_dynunet_with_stored_heads()
    snapshot = ModuleStateSnapshot(network, CPU)
    network(torch.rand(1, 1, 16, 16))
    assert snapshot.find_change() is None


@pytest.mark.parametrize("make_network", [make_small_network, make_dynunet_with_stored_heads])
def test_torch_and_monai_layers_are_supported(make_network):
    assert ModuleStateSnapshot(make_network(), CPU).unsupported_name is None
