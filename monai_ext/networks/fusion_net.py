"""A network with one encoder per modality, fused at every level or only at the latent level."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from monai_ext.networks.base import INITIAL_BACKGROUND_LOG_ODDS, SegmentationNet
from monai_ext.networks.blocks import (
    Encoder,
    MaxPool,
    make_conv,
    make_conv_stage,
    make_norm_relu,
    make_transposed_conv,
)
from monai_ext.networks.fusion import make_fusion, split_modalities
from monai_ext.networks.pretrained import PretrainedEncoder
from monai_ext.networks.space_to_depth import SpaceToDepth
from monai_ext.networks.strides import (
    PerAxisSize,
    PerLevelSizes,
    compute_total_stride,
    resolve_kernel_sizes,
    resolve_strides,
)

DECODER_CHANNEL_FACTOR = 4  # the thesis's decoder channels per channel of one encoder


def _compute_default_decoder_channels(channels: Sequence[int], latent_channels: int, is_latent: bool) -> list[int]:
    """Return the thesis's decoder channel counts, coarsest first."""
    if is_latent:
        return [max(1, latent_channels // 2 ** max(index, 1)) for index in range(len(channels))]
    return [DECODER_CHANNEL_FACTOR * channel_count for channel_count in reversed(channels)]


class MGFNet(SegmentationNet):
    """The moment gated fusion network of Abraham (2019), and its latent-level baselines.

    Args:
        spatial_dims: 2 or 3.
        in_channels: the number of modalities times ``slices``. Each modality has a separate encoder.
        out_channels: the number of logit channels.
        channels: the channel counts of each encoder, finest first.
        decoder_channels: the channel counts of the decoder, coarsest first. The default is the thesis's.
        fusion: a name in ``FUSIONS``.
        latent: whether to fuse only the last pooled features, and decode without skip connections.
        decoder_convs: the number of convolutions after each upsampling. The thesis has none.
        skip_absent: whether the fusion excludes a modality that is all zero in a sample.
        strides: for each of the ``len(channels)`` poolings, a stride of 1 or 2 per axis. The default is 2.
        kernels: for each level, a kernel size of 1 or 3 per axis. The default is 3.
        block: the space-to-depth factor of the input, 1 or 2: one number, or one per axis. In 2D, a factor of 2
            takes about a quarter of the arithmetic.
        slices: the number of neighboring slices in the input. The channels list all modalities of one slice, then
            those of the next.
        encoder: a timm encoder for the coarser levels, in 2D, shared by all modalities. See ``PretrainedEncoder``.
        pretrained: whether to load that encoder's pretrained weights.

    Raises:
        ValueError: if ``decoder_channels``, ``strides`` or ``kernels`` does not match ``channels``, or ``fusion`` or
            ``encoder`` is unknown.
    """

    FORMER_SUBMODULE_NAMES = {
        "folding": "space_to_depth",
        "borrowed": "pretrained_encoder",
        "centre": "bottleneck",
        "ups": "upsamplers",
        "refiners": "decoder",
    }

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        out_channels: int,
        channels: Sequence[int] = (16, 32, 64, 128),
        decoder_channels: Sequence[int] | None = None,
        fusion: str = "mgf",
        latent: bool = False,
        decoder_convs: int = 0,
        skip_absent: bool = False,
        strides: PerLevelSizes = None,
        kernels: PerLevelSizes = None,
        block: PerAxisSize = 1,
        slices: int = 1,
        encoder: str | None = None,
        pretrained: bool = True,
    ) -> None:
        strides = resolve_strides(strides, len(channels), spatial_dims)
        kernels = resolve_kernel_sizes(kernels, len(channels), spatial_dims)
        space_to_depth = SpaceToDepth(spatial_dims, block)
        level_strides = [space_to_depth.factors, *strides]
        super().__init__(spatial_dims, in_channels, compute_total_stride(level_strides, spatial_dims))
        if decoder_channels is not None and len(decoder_channels) != len(channels):
            raise ValueError(
                f"decoder_channels must have {len(channels)} entries, as channels has; got {list(decoder_channels)}."
            )
        self.is_latent_fusion = latent
        self.skip_absent = skip_absent
        self.modality_count = in_channels // slices
        self.space_to_depth = space_to_depth
        self.pretrained_encoder = PretrainedEncoder(encoder, pretrained, slices, level_strides[:-1])
        self.encoders = self._make_encoders(slices * space_to_depth.channel_multiplier, channels, strides, kernels)
        self.pool = MaxPool(spatial_dims, strides[-1])

        fusions = []
        for channel_count in channels[-1:] if latent else channels:
            fusions.append(make_fusion(fusion, spatial_dims, channel_count, self.modality_count))
        self.fusions = nn.ModuleList(fusions)
        fused_channels = [operator.out_channels for operator in fusions]

        if decoder_channels is None:
            decoder_channels = _compute_default_decoder_channels(channels, fused_channels[-1], latent)
        head_channels = self._build_decoder(fused_channels, decoder_channels, decoder_convs, strides, kernels)
        logit_channels = out_channels * space_to_depth.channel_multiplier
        self.head = make_conv(spatial_dims, head_channels, logit_channels, kernel_size=1)
        nn.init.constant_(self.head.bias, -INITIAL_BACKGROUND_LOG_ODDS)

    def _make_encoders(
        self, modality_channels: int, channels: Sequence[int], strides: list[list[int]], kernels: list[list[int]]
    ) -> Encoder:
        """Return all encoders as one, with a convolution group per modality, which is much faster than a loop."""
        groups = self.modality_count
        grouped_channels = [groups * channel_count for channel_count in channels]
        stages = []
        input_channels = groups * modality_channels
        for output_channels, kernel_size in zip(grouped_channels, kernels):
            stage = make_conv_stage(
                self.spatial_dims, input_channels, output_channels, groups=groups, kernel_size=kernel_size
            )
            stages.append(stage)
            input_channels = output_channels

        # Stages are replaced rather than skipped: seeded weights depend on the random numbers that they draw.
        pretrained_channels = self.pretrained_encoder.channels_by_level
        for level, channel_count in pretrained_channels.items():
            stages[level] = make_conv_stage(
                self.spatial_dims, groups * channel_count, grouped_channels[level], 1, groups=groups, kernel_size=1
            )
        return Encoder(self.spatial_dims, stages, strides, external_levels=pretrained_channels)

    def _build_decoder(
        self,
        fused_channels: list[int],
        decoder_channels: Sequence[int],
        conv_count: int,
        strides: list[list[int]],
        kernels: list[list[int]],
    ) -> int:
        """Add the bottleneck and the decoder, and return the channel count of the decoder's output."""
        spatial_dims = self.spatial_dims
        self.bottleneck: nn.Module
        if self.is_latent_fusion:
            channel_count = fused_channels[-1]
            self.bottleneck = nn.Identity()
        else:
            channel_count = decoder_channels[0]
            self.bottleneck = make_conv_stage(
                spatial_dims, fused_channels[-1], channel_count, conv_count=1, kernel_size=kernels[-1]
            )

        self.upsamplers = nn.ModuleList()
        self.decoder = nn.ModuleList()
        for level, level_channels in zip(reversed(range(len(strides))), decoder_channels):
            transposed_conv = make_transposed_conv(spatial_dims, channel_count, level_channels, strides[level])
            self.upsamplers.append(nn.Sequential(transposed_conv, *make_norm_relu(spatial_dims, level_channels)))
            skip_channels = 0 if self.is_latent_fusion else fused_channels[level]
            concatenated_channels = level_channels + skip_channels
            decoder_stage = make_conv_stage(
                spatial_dims, concatenated_channels, level_channels, conv_count, kernel_size=kernels[level]
            )
            self.decoder.append(decoder_stage)
            channel_count = level_channels if conv_count else concatenated_channels
        return channel_count

    def compute_logits(self, x: Tensor) -> list[Tensor]:
        x = x.unflatten(1, [-1, self.modality_count]).transpose(1, 2)  # (B, modalities, slices, ...)
        present: Tensor | None = None
        if self.skip_absent:
            present = x.abs().flatten(2).amax(2) > 0
        pretrained_features: dict[int, Tensor] = {}
        if self.pretrained_encoder.model is not None:
            for level, features in self.pretrained_encoder(x.flatten(0, 1)).items():
                pretrained_features[level] = features.unflatten(0, [-1, self.modality_count]).flatten(1, 2)
        encoded = self.encoders(self.space_to_depth(x.flatten(1, 2)), pretrained_features)
        if self.is_latent_fusion:
            encoded = [self.pool(encoded[-1])]

        fused: list[Tensor] = []
        for level, fusion in enumerate(self.fusions):
            fused.append(fusion(split_modalities(encoded[level], self.modality_count), present))

        x = fused[-1] if self.is_latent_fusion else self.bottleneck(self.pool(fused[-1]))
        for upsample, decoder_stage in zip(self.upsamplers, self.decoder):
            x = upsample(x)
            if not self.is_latent_fusion:
                x = torch.cat([x, fused.pop()], 1)
            x = decoder_stage(x)
        return [self.space_to_depth.apply_inverse(self.head(x))]
