"""A U-Net that runs no convolution at full resolution."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from monai_ext.networks.base import INITIAL_BACKGROUND_LOG_ODDS, SegmentationNet
from monai_ext.networks.blocks import Upsample, make_conv, make_conv_stage
from monai_ext.networks.fusion import make_fusion, split_modalities
from monai_ext.networks.pretrained import PretrainedEncoder
from monai_ext.networks.space_to_depth import apply_depth_to_space, apply_space_to_depth
from monai_ext.networks.strides import (
    PerAxisSize,
    PerLevelSizes,
    compute_total_stride,
    resolve_kernel_sizes,
    resolve_strides,
)


def _make_conv_layer(
    spatial_dims: int,
    in_channels: int,
    out_channels: int,
    kernel_size: PerAxisSize,
    stride: PerAxisSize = 1,
    groups: int = 1,
) -> nn.Sequential:
    """Return one convolution without bias, a batch norm and a ReLU."""
    return make_conv_stage(
        spatial_dims, in_channels, out_channels, 1, kernel_size=kernel_size, stride=stride, groups=groups, bias=False
    )


def _permute_axes(per_axis_values: Sequence[int], axis_order: Sequence[int]) -> list[int]:
    return [per_axis_values[axis] for axis in axis_order]


class _PostActivatedResidualBlock(nn.Module):
    """Two convolutions plus their input. Each batch norm follows a convolution, so inference can fuse the two."""

    def __init__(self, spatial_dims: int, channel_count: int, kernel_size: Sequence[int]) -> None:
        super().__init__()
        stage = make_conv_stage(spatial_dims, channel_count, channel_count, kernel_size=kernel_size, bias=False)
        self.body = stage[:-1]  # the last ReLU follows the sum

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.body(x)).relu_()


class _FusedStems(nn.Module):
    """A separate convolution for each modality, then a fusion of their features. Channel counts are per modality."""

    def __init__(
        self,
        spatial_dims: int,
        modality_count: int,
        in_channels: int,
        stem_channels: int,
        kernel_size: Sequence[int],
        fusion: str,
    ) -> None:
        super().__init__()
        self.modality_count = modality_count
        total_in_channels = modality_count * in_channels
        total_stem_channels = modality_count * stem_channels
        self.stems = _make_conv_layer(
            spatial_dims, total_in_channels, total_stem_channels, kernel_size, groups=modality_count
        )
        self.fusion = make_fusion(fusion, spatial_dims, stem_channels, modality_count)

    def forward(self, x: Tensor) -> Tensor:
        return self.fusion(split_modalities(self.stems(x), self.modality_count))


class FoldingUnet(SegmentationNet):
    """A residual U-Net with space-to-depth on its input, and depth-to-space on its logits.

    That takes a fraction of the arithmetic, and gives every convolution enough channels to run efficiently.

    Args:
        spatial_dims: 2 or 3.
        in_channels: the number of input channels.
        out_channels: the number of logit channels.
        channels: the channel count of each level, finest first.
        strides: for each level, a stride of 1 or 2 per axis. The first is the space-to-depth factor, and each later
            one leads into its level. The default is 2.
        kernels: for each level, a kernel size of 1 or 3 per axis. The default is 3.
        fusion: a name in ``FUSIONS``, to give each input channel a separate stem and fuse the stems.
        softmax: whether channel 0 is the background of a softmax. This affects only the initial bias. By default it
            is, unless ``out_channels`` is 1.
        encoder: a timm encoder for the coarser levels, in 2D. See ``PretrainedEncoder``.
        pretrained: whether to load that encoder's pretrained weights.

    Raises:
        ValueError: if ``strides`` or ``kernels`` does not match ``channels``, or ``fusion`` or ``encoder`` is unknown.
    """

    FORMER_SUBMODULE_NAMES = {"borrowed": "pretrained_encoder", "ups": "upsamplers", "mix": "hidden_layer"}

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        out_channels: int,
        channels: Sequence[int],
        strides: PerLevelSizes = None,
        kernels: PerLevelSizes = None,
        fusion: str | None = None,
        softmax: bool | None = None,
        encoder: str | None = None,
        pretrained: bool = True,
    ) -> None:
        strides = resolve_strides(strides, len(channels), spatial_dims)
        kernels = resolve_kernel_sizes(kernels, len(channels), spatial_dims)
        super().__init__(spatial_dims, in_channels, compute_total_stride(strides, spatial_dims))
        self.pretrained_encoder = PretrainedEncoder(encoder, pretrained, in_channels, strides)

        axis_order = list(range(spatial_dims))
        if not encoder:
            # An axis with a small total stride is short, and convolutions are faster with the short axis outermost.
            axis_order.sort(key=lambda axis: self.divisors[axis])
        strides = [_permute_axes(stride, axis_order) for stride in strides]
        kernels = [_permute_axes(kernel_size, axis_order) for kernel_size in kernels]
        self.input_permutation = [0, 1] + [2 + axis for axis in axis_order]
        self.output_axis_order = [axis_order.index(axis) for axis in range(spatial_dims)]
        self.space_to_depth_factors = strides[0]
        self.channel_multiplier = math.prod(strides[0])

        self.encoder = nn.ModuleList([self._make_stem(channels[0], kernels[0], fusion)])
        self.upsamplers = nn.ModuleList()
        self.decoder = nn.ModuleList()
        for level in range(1, len(channels)):
            self._add_level(level, channels, strides[level], kernels)
        self._build_head(channels[0], out_channels, softmax)

    def _make_stem(self, channel_count: int, kernel_size: list[int], fusion: str | None) -> nn.Module:
        spatial_dims = self.spatial_dims
        if fusion is None:
            image_channels = self.in_channels * self.channel_multiplier
            first_layer = _make_conv_layer(spatial_dims, image_channels, channel_count, kernel_size)
            return first_layer + _make_conv_layer(spatial_dims, channel_count, channel_count, kernel_size)
        stem_channels = max(1, channel_count // 2)
        stems = _FusedStems(spatial_dims, self.in_channels, self.channel_multiplier, stem_channels, kernel_size, fusion)
        fused_channels = stems.fusion.out_channels
        return nn.Sequential(stems, _make_conv_layer(spatial_dims, fused_channels, channel_count, kernel_size))

    def _add_level(self, level: int, channels: Sequence[int], stride: list[int], kernels: list[list[int]]) -> None:
        """Add the encoder stage of ``level``, and the decoder stage that returns from it to the finer level."""
        spatial_dims = self.spatial_dims
        channel_count = channels[level]
        finer_channels = channels[level - 1]
        pretrained_channels = self.pretrained_encoder.channels_by_level
        if level in pretrained_channels:
            encoder_stage = _make_conv_layer(spatial_dims, pretrained_channels[level], channel_count, kernel_size=1)
        else:
            encoder_stage = nn.Sequential(
                _make_conv_layer(spatial_dims, finer_channels, channel_count, kernels[level], stride),
                _PostActivatedResidualBlock(spatial_dims, channel_count, kernels[level]),
            )
        self.encoder.append(encoder_stage)
        projection = make_conv(spatial_dims, channel_count, finer_channels, kernel_size=1)
        self.upsamplers.insert(0, nn.Sequential(projection, Upsample(stride, linear=False)))
        self.decoder.insert(0, _make_conv_layer(spatial_dims, finer_channels, finer_channels, kernels[level - 1]))

    def _build_head(self, feature_channels: int, out_channels: int, softmax: bool | None) -> None:
        concatenated_channels = feature_channels + self.in_channels * self.channel_multiplier
        self.hidden_layer: nn.Module
        if self.spatial_dims == 3:  # a hidden layer raised Dice in 3D, and lowered it in 2D
            head_channels = 2 * feature_channels
            self.hidden_layer = _make_conv_layer(self.spatial_dims, concatenated_channels, head_channels, kernel_size=1)
        else:
            head_channels = concatenated_channels
            self.hidden_layer = nn.Identity()
        self.head = make_conv(self.spatial_dims, head_channels, out_channels * self.channel_multiplier, kernel_size=1)

        bias = torch.full((out_channels,), -INITIAL_BACKGROUND_LOG_ODDS)
        if out_channels > 1 and softmax is not False:
            bias[0] = math.log(out_channels - 1)  # the odds are against all foreground classes together
        self.head.bias = nn.Parameter(bias.repeat_interleave(self.channel_multiplier))

    def restore_axis_order(self, features: Tensor) -> Tensor:
        return features.permute([0, 1] + [2 + axis for axis in self.output_axis_order])

    def compute_logits(self, x: Tensor) -> list[Tensor]:
        pretrained_features = self.pretrained_encoder(x)
        image = apply_space_to_depth(x.permute(self.input_permutation), self.space_to_depth_factors)
        x = image
        skips: list[Tensor] = []
        for level, encoder_stage in enumerate(self.encoder):
            x = encoder_stage(pretrained_features.get(level, x))
            skips.append(x)
        x = skips.pop()
        for upsample, decoder_stage in zip(self.upsamplers, self.decoder):
            x = decoder_stage(upsample(x) + skips.pop())
        x = self.hidden_layer(torch.cat([x, image.to(x.dtype)], 1))
        return [apply_depth_to_space(self.head(x), self.space_to_depth_factors, self.output_axis_order)]
