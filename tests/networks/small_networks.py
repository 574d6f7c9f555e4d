"""Small instances of every network and option."""

from functools import partial

import torch

from monai_ext.networks import FUSIONS, DenseUnet, FoldingUnet, MGFNet, MimoFan, MultiScaleAttentionUnet, PlainUnet

make_attention_unet = partial(MultiScaleAttentionUnet, channels=(4, 4, 8, 8, 8))
make_mimo_fan = partial(MimoFan, channels=(4, 8, 8))
make_mgf_net = partial(MGFNet, channels=(4, 8, 8))
make_plain_unet = partial(PlainUnet, channels=(4, 8, 8))
make_folding_unet = partial(FoldingUnet, channels=(4, 8, 8))

DEFAULT_NETWORKS = {
    "mgf": make_mgf_net,
    "attention": make_attention_unet,
    "mimo": make_mimo_fan,
    "unet": make_plain_unet,
    "folding": make_folding_unet,
    "dense": partial(DenseUnet, init_features=8, growth_rate=4, block_config=(1, 1, 1, 1)),
}
NETWORK_VARIANTS = {
    "mgf_skip_absent": partial(make_mgf_net, skip_absent=True, decoder_convs=1),
    **{f"mgf_latent_{name}": partial(make_mgf_net, fusion=name, latent=True) for name in FUSIONS},
    "mgf_maximum": partial(make_mgf_net, fusion="maximum"),
    "mgf_space_to_depth": partial(make_mgf_net, block=2, fusion="mgf_smooth", slices=3),
    "attention_inline": partial(make_attention_unet, decoder_blocks="inline"),
    "attention_minimal": partial(
        make_attention_unet, input_pyramid=False, deep_supervision=False, decoder_blocks="none"
    ),
    "attention_without_gates": partial(make_attention_unet, attention=False),
    "attention_space_to_depth": partial(make_attention_unet, block=2),
    "mimo_dcc": partial(make_mimo_fan, deep_supervision=False),
    "mimo_dps": partial(make_mimo_fan, dense_connections=False, scale_fusing=False),
    "mimo_minimal": partial(make_mimo_fan, dense_connections=False, deep_supervision=False),
    "mimo_space_to_depth": partial(make_mimo_fan, block=(2, 1)),
    "folding_full_resolution": partial(make_folding_unet, strides=[[1, 1], [2, 2], [2, 2]], fusion="concat"),
    "unet_residual": partial(make_plain_unet, residual=True, interpolate=True),
}
STRIDES = [[2, 2, 1], [2, 1, 1], [2, 2, 2], [1, 2, 2]]
KERNELS = [[3, 3, 1], [3, 1, 1], [3, 3, 3], [3, 3, 3], [3, 3, 3]]
ANISOTROPIC_NETWORKS = {
    "mgf_anisotropic": partial(make_mgf_net, strides=STRIDES[:3], kernels=KERNELS[:3], decoder_convs=1),
    "attention_anisotropic": partial(make_attention_unet, strides=STRIDES, kernels=KERNELS),
    "mimo_anisotropic": partial(make_mimo_fan, strides=STRIDES[:2], kernels=KERNELS[:3]),
    "unet_anisotropic": partial(make_plain_unet, strides=STRIDES[:2], kernels=KERNELS[:3]),
    "folding_anisotropic": partial(make_folding_unet, strides=STRIDES[:3], kernels=KERNELS[:3], fusion="mgf"),
}
NETWORK_FACTORIES = DEFAULT_NETWORKS | NETWORK_VARIANTS | ANISOTROPIC_NETWORKS
SPATIAL_SHAPE = (37, 22, 9)


def make_network(name, spatial_dims=2, out_channels=2):
    return NETWORK_FACTORIES[name](spatial_dims, 3, out_channels)


def make_images(spatial_dims=2):
    """Return a batch of two images that every network must pad."""
    return torch.randn(2, 3, *SPATIAL_SHAPE[:spatial_dims])


def list_heads(output):
    return output if isinstance(output, list) else [output]


def backpropagate_heads(heads):
    sum(head.square().mean() for head in heads).backward()


def list_parameters_without_gradient(network):
    return [name for name, parameter in network.named_parameters() if parameter.grad is None]
