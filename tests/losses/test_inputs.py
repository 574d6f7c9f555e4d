"""Every loss accepts the output of every network, and rejects a target that it would misread."""

from functools import partial

import pytest
import torch

from monai_ext.losses import (
    LOSSES,
    DeepFocalTverskyLoss,
    DeepPyramidLoss,
    FocalCrossEntropyLoss,
    FocalTverskyLoss,
    MultiHeadLoss,
    make_loss,
)
from monai_ext.optimizers import ConvMuon
from monai_ext.runtime.one_hot import encode_one_hot
from tests.networks.small_networks import DEFAULT_NETWORKS, make_network


def make_focal_tversky_loss(softmax, to_onehot_y):
    return FocalTverskyLoss(sigmoid=not softmax, softmax=softmax, to_onehot_y=to_onehot_y)


def make_deep_focal_tversky_loss(softmax, to_onehot_y):
    return DeepFocalTverskyLoss(sigmoid=not softmax, softmax=softmax, to_onehot_y=to_onehot_y)


def make_deep_pyramid_loss(softmax, to_onehot_y):
    return DeepPyramidLoss(to_onehot_y=to_onehot_y)


def make_multi_head_loss(softmax, to_onehot_y):
    return MultiHeadLoss(make_loss("dice+focal", softmax), matching="average", to_onehot_y=to_onehot_y)


SINGLE_HEAD_LOSSES = {
    "FocalTverskyLoss": make_focal_tversky_loss,
    "FocalCrossEntropyLoss": FocalCrossEntropyLoss,
    **{name: partial(make_loss, name) for name in LOSSES},
}
MULTI_HEAD_LOSSES = {
    "DeepFocalTverskyLoss": make_deep_focal_tversky_loss,
    "DeepPyramidLoss": make_deep_pyramid_loss,
    "MultiHeadLoss": make_multi_head_loss,
}
LOSS_FACTORIES = SINGLE_HEAD_LOSSES | MULTI_HEAD_LOSSES


@pytest.mark.parametrize("network_name", DEFAULT_NETWORKS)
@pytest.mark.parametrize("spatial_shape", [(9, 7), (9, 7, 3)], ids=["2d", "3d"])
@pytest.mark.parametrize("out_channels", [1, 3])
def test_every_loss_trains_the_network_in_a_plain_loop(network_name, spatial_shape, out_channels):
    network = make_network(network_name, len(spatial_shape), out_channels)
    optimizer = ConvMuon(network)
    softmax = out_channels > 1
    class_indices = torch.randint(max(out_channels, 2), (2, 1, *spatial_shape))
    masks = encode_one_hot(class_indices, out_channels) if softmax else class_indices.bool()
    output = network(torch.randn(2, 3, *spatial_shape))  # shared by the losses, since the network is the slow part
    finest_head = output[0] if isinstance(output, list) else output

    losses = []
    for loss_name, make_loss_function in LOSS_FACTORIES.items():
        for to_onehot_y, target in ((False, masks), (True, class_indices)):
            loss = make_loss_function(softmax=softmax, to_onehot_y=to_onehot_y)(output, target)
            (gradient,) = torch.autograd.grad(loss, finest_head, retain_graph=True)
            assert 0 < gradient.abs().sum() < torch.inf, loss_name
            losses.append(loss)
    sum(losses).backward()
    optimizer.step()
    assert all(parameter.isfinite().all() for parameter in network.parameters())


@pytest.fixture
def heads():
    return [torch.randn(2, 3, 4, 4), torch.randn(2, 3, 2, 2)]


@pytest.fixture
def class_indices():
    return torch.randint(3, (2, 1, 4, 4))


def make_softmax_loss(name, to_onehot_y):
    return LOSS_FACTORIES[name](softmax=True, to_onehot_y=to_onehot_y)


@pytest.mark.parametrize("name", SINGLE_HEAD_LOSSES)
def test_a_single_head_loss_scores_the_finest_of_several_heads(name, heads, class_indices):
    loss_function = make_softmax_loss(name, to_onehot_y=True)
    assert loss_function(heads, class_indices) == loss_function(heads[0], class_indices)


@pytest.mark.parametrize("name", MULTI_HEAD_LOSSES)
def test_a_multi_head_loss_treats_a_tensor_as_one_head(name, heads, class_indices):
    loss_function = make_softmax_loss(name, to_onehot_y=True)
    assert loss_function(heads[0], class_indices) == loss_function(heads[:1], class_indices)


@pytest.mark.parametrize("name", LOSS_FACTORIES)
def test_class_indices_give_the_same_loss_as_one_hot_masks(name, heads, class_indices):
    expected = make_softmax_loss(name, to_onehot_y=False)(heads, encode_one_hot(class_indices, 3))
    assert make_softmax_loss(name, to_onehot_y=True)(heads, class_indices) == expected


@pytest.mark.parametrize("name", LOSS_FACTORIES)
def test_class_indices_without_to_onehot_y_raise(name, heads, class_indices):
    with pytest.raises(ValueError, match="set to_onehot_y=True"):
        make_softmax_loss(name, to_onehot_y=False)(heads, class_indices)


@pytest.mark.parametrize("name", LOSS_FACTORIES)
def test_one_hot_masks_with_to_onehot_y_raise(name, heads, class_indices):
    with pytest.raises(ValueError, match="to_onehot_y=False"):
        make_softmax_loss(name, to_onehot_y=True)(heads, encode_one_hot(class_indices, 3))


@pytest.mark.parametrize("name", LOSS_FACTORIES)
@pytest.mark.parametrize("to_onehot_y", [False, True])
@pytest.mark.parametrize("is_list", [False, True])
def test_a_target_without_a_channel_axis_raises(name, to_onehot_y, is_list, heads, class_indices):
    output = heads if is_list else heads[0]
    with pytest.raises(ValueError, match=r"target has shape \[2, 4, 4\]"):
        make_softmax_loss(name, to_onehot_y)(output, class_indices[:, 0])
