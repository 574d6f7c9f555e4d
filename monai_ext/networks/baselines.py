"""The baseline networks that the papers compare with."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from monai.networks.layers import Dropout
from monai.networks.nets import DenseNet
from torch import Tensor, nn

from monai_ext.networks.base import SegmentationNet
from monai_ext.networks.batch_norm import KERAS_BATCH_NORM_EPSILON, KERAS_BATCH_NORM_MOMENTUM, configure_batch_norm
from monai_ext.networks.blocks import (
    Encoder,
    ResidualBlock,
    Upsample,
    initialize_glorot_weights,
    make_conv,
    make_conv_stage,
    make_norm_relu,
    make_preactivated_conv,
    make_residual_stem,
    make_transposed_conv,
)
from monai_ext.networks.space_to_depth import SpaceToDepth
from monai_ext.networks.strides import (
    PerAxisSize,
    PerLevelSizes,
    compute_total_stride,
    resolve_kernel_sizes,
    resolve_strides,
)

ENCODER_CONV_COUNT = 2
DENSE_BLOCK_COUNT = 4
DENSENET_TOTAL_STRIDE = 32
# Indices into DenseNet.features: the stem, then each dense block with the pooling before it. The last norm is omitted.
DENSENET_STAGE_BOUNDARIES = (0, 3, 5, 7, 9, 11)
DENSE_HEAD_CHANNELS = 64
DENSE_HEAD_DROPOUT = 0.3


class PlainUnet(SegmentationNet):
    """A max-pooling U-Net whose options give the papers' three U-Nets and their ResU-Net.

    Args:
        spatial_dims: 2 or 3.
        in_channels: the number of input channels.
        out_channels: the number of logit channels.
        channels: the encoder channel counts, finest first.
        decoder_convs: the convolutions per decoder level: one number, or one per level, coarsest first.
        decoder_norm: whether the bottleneck and the decoder use batch norm.
        interpolate: whether to upsample by interpolation and reduce the channel count one level early, as the liver
            baselines do. Otherwise a transposed convolution upsamples to the skip connection's channel count.
        residual: whether to use pre-activated residual blocks with projected shortcuts.
        keras_defaults: whether to use the lesion baseline's Glorot weights and batch norm settings.
        strides: for each of the ``len(channels) - 1`` poolings, a stride of 1 or 2 per axis. The default is 2.
        kernels: for each level, a kernel size of 1 or 3 per axis. The default is 3.
        block: the space-to-depth factor of the input, 1 or 2: one number, or one per axis.

    Raises:
        ValueError: if ``decoder_convs``, ``strides`` or ``kernels`` does not match ``channels``.
    """

    FORMER_SUBMODULE_NAMES = {"folding": "space_to_depth", "ups": "upsamplers"}

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        out_channels: int,
        channels: Sequence[int] = (32, 64, 128, 256, 512),
        decoder_convs: int | Sequence[int] = 2,
        decoder_norm: bool = True,
        interpolate: bool = False,
        residual: bool = False,
        keras_defaults: bool = False,
        strides: PerLevelSizes = None,
        kernels: PerLevelSizes = None,
        block: PerAxisSize = 1,
    ) -> None:
        depth = len(channels) - 1
        strides = resolve_strides(strides, depth, spatial_dims)
        kernel_sizes = resolve_kernel_sizes(kernels, depth + 1, spatial_dims)
        space_to_depth = SpaceToDepth(spatial_dims, block)
        divisors = compute_total_stride([space_to_depth.factors, *strides], spatial_dims)
        super().__init__(spatial_dims, in_channels, divisors)
        conv_counts = [decoder_convs] * depth if isinstance(decoder_convs, int) else decoder_convs
        if len(conv_counts) != depth:
            raise ValueError(f"decoder_convs must have {depth} entries, one per decoder level; got {decoder_convs}.")
        self.space_to_depth = space_to_depth

        def make_stage(level: int, in_channels: int, out_channels: int, conv_count: int, use_norm: bool) -> nn.Module:
            kernel_size = kernel_sizes[level]
            if residual:
                return ResidualBlock(spatial_dims, in_channels, out_channels, kernel_size, always_project=True)
            return make_conv_stage(
                spatial_dims, in_channels, out_channels, conv_count, use_norm, kernel_size=kernel_size
            )

        make_stem = make_residual_stem if residual else make_conv_stage
        image_channels = in_channels * space_to_depth.channel_multiplier
        stages = [make_stem(spatial_dims, image_channels, channels[0], kernel_size=kernel_sizes[0])]
        for level in range(1, depth + 1):
            use_norm = decoder_norm or level < depth
            stages.append(make_stage(level, channels[level - 1], channels[level], ENCODER_CONV_COUNT, use_norm))
        self.encoder = Encoder(spatial_dims, stages, strides)

        self.upsamplers = nn.ModuleList()
        self.decoder = nn.ModuleList()
        channel_count = channels[-1]
        for level, conv_count in zip(reversed(range(depth)), conv_counts):
            skip_channels = channels[level]
            if interpolate:
                self.upsamplers.append(Upsample(strides[level]))
                concatenated_channels = skip_channels + channel_count
                channel_count = channels[max(level - 1, 0)]
            else:
                self.upsamplers.append(make_transposed_conv(spatial_dims, channel_count, skip_channels, strides[level]))
                concatenated_channels = 2 * skip_channels
                channel_count = skip_channels
            self.decoder.append(make_stage(level, concatenated_channels, channel_count, conv_count, decoder_norm))

        make_head = make_preactivated_conv if residual else make_conv
        logit_channels = out_channels * space_to_depth.channel_multiplier
        self.head = make_head(spatial_dims, channel_count, logit_channels, kernel_size=1)
        if keras_defaults:
            initialize_glorot_weights(self)
            configure_batch_norm(self, eps=KERAS_BATCH_NORM_EPSILON, momentum=KERAS_BATCH_NORM_MOMENTUM)

    def compute_logits(self, x: Tensor) -> list[Tensor]:
        skips = self.encoder(self.space_to_depth(x))
        x = skips.pop()
        for upsample, decoder_stage in zip(self.upsamplers, self.decoder):
            x = decoder_stage(torch.cat([upsample(x), skips.pop()], 1))
        return [self.space_to_depth.apply_inverse(self.head(x))]


class DenseUnet(SegmentationNet):
    """A DenseNet encoder with a decoder that adds its skip connections. The defaults are DenseNet-161's.

    Args:
        spatial_dims: 2 or 3.
        in_channels: the number of input channels.
        out_channels: the number of logit channels.
        init_features: the channel count of the stem.
        growth_rate: the channels that each dense layer adds.
        block_config: the number of layers in each of the four dense blocks.

    Raises:
        ValueError: if ``block_config`` does not have four entries.
    """

    FORMER_SUBMODULE_NAMES = {"bridge": "skip_projection", "up": "upsample"}

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        out_channels: int,
        init_features: int = 96,
        growth_rate: int = 48,
        block_config: Sequence[int] = (6, 12, 36, 24),
    ) -> None:
        super().__init__(spatial_dims, in_channels, DENSENET_TOTAL_STRIDE)
        if len(block_config) != DENSE_BLOCK_COUNT:
            raise ValueError(f"block_config must have {DENSE_BLOCK_COUNT} entries, got {list(block_config)}.")
        layers = list(DenseNet(spatial_dims, in_channels, 1, init_features, growth_rate, block_config).features)
        self.encoder = nn.ModuleList()
        for start, stop in pairwise(DENSENET_STAGE_BOUNDARIES):
            self.encoder.append(nn.Sequential(*layers[start:stop]))

        channels = [init_features, init_features + block_config[0] * growth_rate]
        for layer_count in block_config[1:]:
            transition_channels = channels[-1] // 2
            channels.append(transition_channels + layer_count * growth_rate)
        self.skip_projection = make_conv(spatial_dims, channels[3], channels[4], kernel_size=1, bias=False)
        self.upsample = Upsample([2] * spatial_dims)

        self.decoder = nn.ModuleList()
        decoder_channels = [channels[4], channels[2], channels[1], channels[0], channels[0]]
        for input_channels, output_channels in pairwise(decoder_channels):
            self.decoder.append(make_conv_stage(spatial_dims, input_channels, output_channels, 1, bias=False))
        self.head = nn.Sequential(
            make_conv(spatial_dims, channels[0], DENSE_HEAD_CHANNELS, bias=False),
            Dropout[Dropout.DROPOUT, spatial_dims](DENSE_HEAD_DROPOUT),
            *make_norm_relu(spatial_dims, DENSE_HEAD_CHANNELS),
            make_conv(spatial_dims, DENSE_HEAD_CHANNELS, out_channels, kernel_size=1),
        )
        for weight in self.parameters():
            if weight.dim() > 1:
                nn.init.kaiming_normal_(weight)

    def compute_logits(self, x: Tensor) -> list[Tensor]:
        skips: list[Tensor] = []
        for encoder_stage in self.encoder:
            x = encoder_stage(x)
            skips.append(x)
        x = skips.pop()
        skips[-1] = self.skip_projection(skips[-1])
        for decoder_stage in self.decoder:
            x = decoder_stage(self.upsample(x) + skips.pop())
        return [self.head(self.upsample(x))]
