"""The registry of plannable networks."""

import numpy as np
import pytest
from torch import nn

from monai_ext.planning import ARCHITECTURES, Architecture
from monai_ext.planning.architectures import get_architecture_options
from monai_ext.runtime.errors import InputError
from tests.planning.helpers import make_ct_fingerprint, plan_fingerprint


class EncoderDecoder(nn.Sequential):
    """A 3D network with only the arguments that every architecture receives."""

    def __init__(self, spatial_dims, in_channels, out_channels, channels, strides, kernels):
        layers = [nn.Conv3d(in_channels, channels[0], kernels[0], padding="same")]
        for level, stride in enumerate(strides):
            layers.append(nn.Conv3d(channels[level], channels[level + 1], stride, stride))
            layers.append(nn.Conv3d(channels[level + 1], channels[level + 1], kernels[level + 1], padding="same"))
        total_stride = np.prod(strides, 0).tolist()
        layers.append(nn.ConvTranspose3d(channels[-1], out_channels, total_stride, total_stride))
        super().__init__(*layers)


@pytest.fixture
def architecture_name(monkeypatch):
    monkeypatch.setitem(ARCHITECTURES, "encoder_decoder", Architecture(EncoderDecoder))
    return "encoder_decoder"


@pytest.fixture
def planned_values(architecture_name):
    return plan_fingerprint(make_ct_fingerprint(), architecture=architecture_name, max_minutes=1)


def test_a_plain_network_gets_one_more_level_than_strides(planned_values):
    level_count = len(planned_values["network_def::strides"]) + 1
    assert len(planned_values["network_def::channels"]) == len(planned_values["network_def::kernels"]) == level_count


def test_a_plain_network_gets_a_patch_that_its_strides_divide(planned_values):
    total_stride = np.prod(planned_values["network_def::strides"], 0)
    assert not np.remainder(planned_values["patch_size"], total_stride).any()


def test_a_plain_network_is_planned_without_space_to_depth(planned_values):
    assert planned_values["block"] == [1, 1, 1]


def test_a_plain_network_rejects_a_block_override(architecture_name):
    with pytest.raises(InputError, match="--block"):
        plan_fingerprint(make_ct_fingerprint(), architecture=architecture_name, block=2)


def test_a_plain_network_has_only_its_target_as_options(architecture_name):
    options = get_architecture_options(architecture_name, [8, 16], False, [1, 1, 1])
    assert options == {"_target_": f"{__name__}.EncoderDecoder"}


def test_an_unknown_architecture_is_rejected_with_a_suggestion():
    with pytest.raises(InputError, match="mgf_net"):
        plan_fingerprint(make_ct_fingerprint(), architecture="mgfnet")


def test_a_target_that_is_not_importable_is_rejected():
    with pytest.raises(InputError, match="MissingNet"):
        Architecture("monai_ext.networks.MissingNet").resolve_network_class()


def test_a_depth_beyond_the_planners_limit_is_rejected():
    with pytest.raises(ValueError, match="max_depth=6"):
        Architecture(EncoderDecoder, max_depth=6)
