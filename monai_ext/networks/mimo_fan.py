"""MIMO-FAN: a network that keeps a pyramid of features at every depth."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monai_ext.networks.base import SegmentationNet
from monai_ext.networks.blocks import (
    MaxPool,
    ResidualBlock,
    Upsample,
    make_average_pool,
    make_conv,
    make_preactivated_conv,
    make_residual_stem,
)
from monai_ext.networks.pretrained import PretrainedEncoder
from monai_ext.networks.probabilities import convert_to_logits, convert_to_probabilities
from monai_ext.networks.space_to_depth import SpaceToDepth
from monai_ext.networks.strides import (
    PerAxisSize,
    PerLevelSizes,
    compute_total_stride,
    resolve_kernel_sizes,
    resolve_strides,
)


def fuse_scales(fine_logits: Tensor, coarse_logits: Tensor, softmax: bool = True) -> Tensor:
    """Return the logits of the mean of two heads' probabilities, at the size of ``fine_logits``."""
    mode = "bilinear" if fine_logits.dim() == 4 else "trilinear"
    coarse_probabilities = convert_to_probabilities(coarse_logits, softmax)
    coarse_probabilities = F.interpolate(coarse_probabilities, fine_logits.shape[2:], mode=mode, align_corners=True)
    fine_probabilities = convert_to_probabilities(fine_logits, softmax)
    return convert_to_logits((fine_probabilities + coarse_probabilities) / 2, softmax)


class _FeatureMap(NamedTuple):
    """One entry of the list of features that the forward pass fills: the stem's outputs, then each node's."""

    feature_index: int
    scale: int
    channel_count: int


class _Node(nn.Module):
    """A residual block at ``scale``, which reads the ``sources`` resampled to that scale and concatenated."""

    def __init__(
        self,
        spatial_dims: int,
        scale: int,
        out_channels: int,
        sources: Sequence[_FeatureMap],
        strides: list[list[int]],
        kernel_size: list[int],
    ) -> None:
        super().__init__()
        self.source_indices = [source.feature_index for source in sources]
        self.resizers = nn.ModuleList()
        for source in sources:
            finer_scale, coarser_scale = sorted([source.scale, scale])
            factors = compute_total_stride(strides[finer_scale:coarser_scale], spatial_dims)
            if source.scale < scale:
                self.resizers.append(MaxPool(spatial_dims, factors))
            elif source.scale > scale:
                self.resizers.append(Upsample(factors))
            else:
                self.resizers.append(nn.Identity())
        in_channels = sum(source.channel_count for source in sources)
        self.block = ResidualBlock(spatial_dims, in_channels, out_channels, kernel_size)

    def forward(self, features: list[Tensor]) -> Tensor:
        inputs: list[Tensor] = []
        for index, resize in enumerate(self.resizers):
            inputs.append(resize(features[self.source_indices[index]]))
        return self.block(inputs[0] if len(inputs) == 1 else torch.cat(inputs, 1))


class _NodeGraphBuilder:
    """Constructs MIMO-FAN's nodes in execution order. A pyramid is a list of feature maps, finest first."""

    def __init__(
        self,
        spatial_dims: int,
        channels: Sequence[int],
        strides: list[list[int]],
        kernels: list[list[int]],
        is_dense: bool,
    ) -> None:
        self.spatial_dims = spatial_dims
        self.channels = channels
        self.strides = strides
        self.kernels = kernels
        self.is_dense = is_dense
        self.nodes = nn.ModuleList()

    def build_graph(self, deep_supervision: bool) -> list[_FeatureMap]:
        """Fill ``nodes``, and return the pyramid that the heads read."""
        scale_count = len(self.channels)
        pyramid = [_FeatureMap(scale, scale, self.channels[0]) for scale in range(scale_count)]
        skips = [pyramid[0]]
        for depth in range(1, scale_count):
            pyramid = self._add_encoder_nodes(depth, pyramid)
            skips.append(pyramid[0])
        for depth in reversed(range(scale_count - 1)):
            # The coarser scales are computed only if a head or a later node reads them.
            keep_coarser_scales = deep_supervision or (self.is_dense and depth > 0)
            pyramid = self._add_decoder_nodes(skips[depth], pyramid, keep_coarser_scales)
        return pyramid

    def _add_encoder_nodes(self, depth: int, pyramid: list[_FeatureMap]) -> list[_FeatureMap]:
        outputs = []
        for index in range(1, len(pyramid)):
            reads_finer_scales = self.is_dense or index == 1
            sources = pyramid[: index + 1] if reads_finer_scales else [pyramid[index]]
            outputs.append(self._add_node(pyramid[index].scale, self.channels[depth], sources))
        return outputs

    def _add_decoder_nodes(
        self, skip: _FeatureMap, pyramid: list[_FeatureMap], keep_coarser_scales: bool
    ) -> list[_FeatureMap]:
        channel_count = self.channels[max(skip.scale - 1, 0)]
        coarser_sources = pyramid if self.is_dense else pyramid[:1]
        outputs = [self._add_node(skip.scale, channel_count, [skip, *coarser_sources])]
        if keep_coarser_scales:
            for index, feature_map in enumerate(pyramid):
                sources = pyramid[index:] if self.is_dense else [feature_map]
                outputs.append(self._add_node(feature_map.scale, channel_count, sources))
        return outputs

    def _add_node(self, scale: int, channel_count: int, sources: list[_FeatureMap]) -> _FeatureMap:
        feature_index = len(self.channels) + len(self.nodes)
        self.nodes.append(_Node(self.spatial_dims, scale, channel_count, sources, self.strides, self.kernels[scale]))
        return _FeatureMap(feature_index, scale, channel_count)


class MimoFan(SegmentationNet):
    """The multi-input, multi-output feature abstraction network of Fang et al. The defaults are the paper's.

    Args:
        spatial_dims: 2 or 3.
        in_channels: the number of input channels.
        out_channels: the number of logit channels.
        channels: the encoder channel count at each depth. There are as many scales as depths, and at least two.
        dense_connections: whether each node reads every finer scale in the encoder, and every coarser one in the
            decoder (the paper's DCC).
        deep_supervision: whether to return one head's logits per scale in training (for the paper's DPS).
        scale_fusing: whether to average the two finest heads' probabilities in eval mode (the paper's SF).
            The default is ``deep_supervision``, which trains both heads.
        softmax: whether scale fusing applies a softmax or a sigmoid to the logits. The default is a softmax, unless
            ``out_channels`` is 1.
        strides: for each of the ``len(channels) - 1`` poolings, a stride of 1 or 2 per axis. The default is 2.
        kernels: for each scale, a kernel size of 1 or 3 per axis. The default is 3. The stem, which all scales share,
            uses the first.
        block: the space-to-depth factor of the input, 1 or 2: one number, or one per axis. In 2D, a factor of 2
            takes about a quarter of the arithmetic.
        encoder: a timm encoder whose features are added to the stem's at the coarser scales, in 2D.
            See ``PretrainedEncoder``.
        pretrained: whether to load that encoder's pretrained weights.

    Raises:
        ValueError: if ``scale_fusing`` is set without ``deep_supervision``, or if ``channels``, ``strides`` or
            ``kernels`` has the wrong length.
    """

    FORMER_SUBMODULE_NAMES = {
        "folding": "space_to_depth",
        "borrowed": "pretrained_encoder",
        "narrowers": "pretrained_projections",
    }

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        out_channels: int,
        channels: Sequence[int] = (64, 128, 256, 512, 512),
        dense_connections: bool = True,
        deep_supervision: bool = True,
        scale_fusing: bool | None = None,
        softmax: bool | None = None,
        strides: PerLevelSizes = None,
        kernels: PerLevelSizes = None,
        block: PerAxisSize = 1,
        encoder: str | None = None,
        pretrained: bool = True,
    ) -> None:
        strides = resolve_strides(strides, len(channels) - 1, spatial_dims)
        kernels = resolve_kernel_sizes(kernels, len(channels), spatial_dims)
        space_to_depth = SpaceToDepth(spatial_dims, block)
        level_strides = [space_to_depth.factors, *strides]
        super().__init__(spatial_dims, in_channels, compute_total_stride(level_strides, spatial_dims))
        if scale_fusing and not deep_supervision:
            raise ValueError(
                "scale_fusing=True reads a second head, which deep_supervision=False omits. Set deep_supervision=True."
            )
        if len(channels) < 2:
            raise ValueError(f"channels must have at least 2 entries, got {list(channels)}.")
        self.scale_count = len(channels)
        self.scale_fusing = deep_supervision if scale_fusing is None else scale_fusing
        self.softmax = out_channels > 1 if softmax is None else softmax

        self.space_to_depth = space_to_depth
        self.pretrained_encoder = PretrainedEncoder(encoder, pretrained, in_channels, level_strides)
        self.pretrained_projections = nn.ModuleList()
        for channel_count in self.pretrained_encoder.channels_by_level.values():
            self.pretrained_projections.append(make_conv(spatial_dims, channel_count, channels[0], kernel_size=1))
        self.pools = nn.ModuleList(make_average_pool(spatial_dims, stride) for stride in strides)
        image_channels = in_channels * space_to_depth.channel_multiplier
        self.stem = make_residual_stem(spatial_dims, image_channels, channels[0], kernels[0])

        builder = _NodeGraphBuilder(spatial_dims, channels, strides, kernels, dense_connections)
        output_pyramid = builder.build_graph(deep_supervision)
        self.nodes = builder.nodes
        self.first_output_index = output_pyramid[0].feature_index

        logit_channels = out_channels * space_to_depth.channel_multiplier
        self.heads = nn.ModuleList()
        for _ in output_pyramid:
            self.heads.append(make_preactivated_conv(spatial_dims, channels[0], logit_channels, kernel_size=1))

    def compute_logits(self, x: Tensor) -> list[Tensor]:
        pretrained_features = self.pretrained_encoder(x)
        x = self.space_to_depth(x)
        features = [self.stem(x)]
        for pool in self.pools:
            x = pool(x)
            features.append(self.stem(x))
        for index, projection in enumerate(self.pretrained_projections):
            scale = self.pretrained_encoder.levels[index]
            features[scale] = features[scale] + projection(pretrained_features[scale])

        eval_head_count = 2 if self.scale_fusing else 1
        head_count = self.scale_count if self.training else eval_head_count
        for node in self.nodes:
            if len(features) < self.first_output_index + head_count:  # TorchScript cannot break out of this loop
                features.append(node(features))

        outputs: list[Tensor] = []
        for scale, head in enumerate(self.heads):
            if scale < head_count:
                logits = head(features[self.first_output_index + scale])
                outputs.append(self.space_to_depth.apply_inverse(logits))
        if self.scale_fusing and not self.training:
            return [fuse_scales(outputs[0], outputs[1], self.softmax)]
        return outputs
