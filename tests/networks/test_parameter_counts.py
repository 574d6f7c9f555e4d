"""The papers' networks have the parameter counts of their authors' code."""

from functools import partial

import pytest

from monai_ext.networks import DenseUnet, MGFNet, MimoFan, MultiScaleAttentionUnet, PlainUnet

LIVER_UNET_OPTIONS = {"channels": (64, 128, 256, 512, 512), "interpolate": True}
MINIMAL_ATTENTION_OPTIONS = {
    "channels": (32, 32, 64, 64, 128),
    "input_pyramid": False,
    "deep_supervision": False,
    "decoder_blocks": "none",
}
AUTHORS_GATING_CHANNELS = 96


def count_gating_parameters(gating_channels):
    """Return the parameter count of the 1x1 convolution, the norm and the projection of the gating features."""
    return gating_channels * gating_channels + 3 * gating_channels + 32 * gating_channels


def count_extra_gating_parameters(gating_channels):
    """Return the difference from the authors' finest gate, whose gating features have another channel count."""
    return count_gating_parameters(gating_channels) - count_gating_parameters(AUTHORS_GATING_CHANNELS)


@pytest.mark.parametrize(
    ("make_network", "expected_count"),
    [
        (partial(MGFNet, 2, 4, 3), 4_446_260),
        (partial(MGFNet, 2, 4, 3, fusion="concat", latent=True), 2_129_347),
        (partial(MGFNet, 2, 4, 3, fusion="concat_se", latent=True), 2_162_659),
        (partial(MGFNet, 2, 4, 3, fusion="variance", latent=True), 1_236_739),
        (partial(MGFNet, 2, 4, 3, fusion="hemis", latent=True), 1_415_491),
        (partial(MGFNet, 2, 4, 3, fusion="hemis_se", latent=True), 1_419_859),
        (partial(MGFNet, 2, 4, 3, latent=True), 1_418_716),
        (partial(PlainUnet, 2, 4, 3, decoder_convs=4), 9_335_939),
        (partial(PlainUnet, 2, 1, 1, decoder_convs=(2, 2, 1, 2), decoder_norm=False), 7_724_513),
        (partial(MultiScaleAttentionUnet, 2, 1, 1), 5_631_463 + count_extra_gating_parameters(192)),
        (
            partial(MultiScaleAttentionUnet, 2, 1, 1, **MINIMAL_ATTENTION_OPTIONS),
            846_500 + count_extra_gating_parameters(128),
        ),
        (partial(MimoFan, 2, 3, 2), 34_364_490),
        (partial(MimoFan, 2, 3, 2, dense_connections=False), 27_907_082),
        (partial(PlainUnet, 2, 3, 2, **LIVER_UNET_OPTIONS), 13_395_394),
        (partial(PlainUnet, 2, 3, 2, residual=True, **LIVER_UNET_OPTIONS), 14_191_426),
        (partial(DenseUnet, 2, 3, 2), 49_519_746),
    ],
)
def test_parameter_count_matches_the_reference(make_network, expected_count):
    assert sum(parameter.numel() for parameter in make_network().parameters()) == expected_count
