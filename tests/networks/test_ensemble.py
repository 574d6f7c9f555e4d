import pytest
import torch
from torch import nn

from monai_ext.networks import Ensemble
from monai_ext.protocols import SelfPaddingNetwork
from tests.networks.small_networks import make_network


def predict_with_constant_members(probabilities, method):
    members = [nn.Conv2d(1, 1, 1) for _ in probabilities]
    for member, probability in zip(members, probabilities):
        member.bias.data = torch.tensor([probability]).logit()
    ensemble = Ensemble(members, softmax=False, method=method)
    return ensemble(torch.zeros(1, 1, 1, 1)).sigmoid().item()


def test_mean_averages_probabilities():
    assert predict_with_constant_members([0.55, 0.55, 0.1], "mean") == pytest.approx(0.4)


def test_vote_returns_the_fraction_of_votes():
    assert predict_with_constant_members([0.55, 0.55, 0.1], "vote") == pytest.approx(2 / 3, abs=0.001)


def test_divisor_is_the_common_multiple_of_the_members():
    assert Ensemble([make_network("unet"), make_network("attention")], softmax=True).divisor == 16


def test_an_ensemble_is_not_self_padding_if_a_member_is_not():
    ensemble = Ensemble([make_network("unet"), nn.Conv2d(3, 2, 1)], softmax=True)
    assert not isinstance(ensemble, SelfPaddingNetwork)
