"""The attention U-Net with an input pyramid and deep supervision."""

from collections.abc import Sequence

import torch
from monai.utils import ensure_tuple_rep
from torch import Tensor, nn

from monai_ext.networks.base import SegmentationNet
from monai_ext.networks.batch_norm import KERAS_BATCH_NORM_EPSILON, KERAS_BATCH_NORM_MOMENTUM, configure_batch_norm
from monai_ext.networks.blocks import (
    MaxPool,
    SpatialGate,
    Upsample,
    initialize_glorot_weights,
    make_average_pool,
    make_batch_norm,
    make_conv,
    make_conv_stage,
    make_norm_relu,
    make_transposed_conv,
)
from monai_ext.networks.pretrained import PretrainedEncoder
from monai_ext.networks.space_to_depth import SpaceToDepth
from monai_ext.networks.strides import (
    PerAxisSize,
    PerLevelSizes,
    compute_total_stride,
    resolve_kernel_sizes,
    resolve_strides,
)
from monai_ext.networks.weight_keys import KeyMigratingModule

LEVEL_COUNT = 5
DECODER_BLOCK_MODES = ("side", "inline", "none")
# Channel counts by level, as multiples of channels[0].
PYRAMID_CHANNEL_FACTORS = {1: 2, 2: 4, 3: 8}
UPSAMPLED_CHANNEL_FACTORS = {0: 1, 1: 1, 2: 2, 3: 1}


class AttentionGate(KeyMigratingModule):
    """Multiplies skip features by one coefficient per voxel, computed from them and from coarser gating features.

    Args:
        spatial_dims: 2 or 3.
        channels: the channel count of the skip features, and of the output.
        guide_channels: the channel count of the gating features.
        hidden_channels: the channel count to which both are projected.
        stride: the size of the skip features divided by that of the gating features: one number, or one per axis.
        kernel: the kernel size of the last convolution of the gating features.
    """

    FORMER_SUBMODULE_NAMES = {
        "guide": "gating_projection",
        "shrink": "skip_projection",
        "enlarge": "upsample",
        "project": "output_projection",
    }

    def __init__(
        self,
        spatial_dims: int,
        channels: int,
        guide_channels: int,
        hidden_channels: int,
        stride: PerAxisSize = 2,
        kernel: PerAxisSize = 3,
    ) -> None:
        super().__init__()
        self.gating_projection = nn.Sequential(
            make_conv(spatial_dims, guide_channels, guide_channels, kernel_size=1),
            *make_norm_relu(spatial_dims, guide_channels),
            make_conv(spatial_dims, guide_channels, hidden_channels, kernel_size=1),
            # The authors use a transposed convolution, which at stride 1 is equivalent.
            make_conv(spatial_dims, hidden_channels, hidden_channels, kernel),
        )
        self.skip_projection = make_conv(spatial_dims, channels, hidden_channels, kernel_size=stride, stride=stride)
        self.upsample = Upsample(ensure_tuple_rep(stride, spatial_dims), linear=False)
        self.coefficients = SpatialGate(
            nn.ReLU(inplace=True), make_conv(spatial_dims, hidden_channels, 1, kernel_size=1), nn.Sigmoid()
        )
        self.output_projection = nn.Sequential(
            make_conv(spatial_dims, channels, channels, kernel_size=1), make_batch_norm(spatial_dims, channels)
        )

    def forward(self, skip: Tensor, gating_features: Tensor) -> Tensor:
        """Return the gated features, with the shape of ``skip``, ``(B, channels, ...)``."""
        coefficients = self.coefficients(self.skip_projection(skip) + self.gating_projection(gating_features))
        return self.output_projection(skip * self.upsample(coefficients))


class _DecoderLevel(KeyMigratingModule):
    """Upsamples features, and concatenates the gated skip. Returns the result and, if requested, its logits."""

    FORMER_SUBMODULE_NAMES = {"up": "upsample", "refine": "convs"}

    def __init__(self, upsample: nn.Module, gate: nn.Module | None, convs: nn.Module, head: nn.Module | None) -> None:
        super().__init__()
        self.upsample = upsample
        self.gate = gate
        self.convs = convs
        self.head = head

    def forward(self, x: Tensor, skip: Tensor, needs_logits: bool) -> tuple[Tensor, Tensor | None]:
        if self.gate is not None:
            skip = self.gate(skip, x)
        x = self.convs(torch.cat([self.upsample(x), skip], 1))
        logits: Tensor | None = None
        if self.head is not None:  # noqa: SIM102 (TorchScript drops the branch only if it tests nothing else)
            if needs_logits:
                logits = self.head(x)
        return x, logits


class MultiScaleAttentionUnet(SegmentationNet):
    """The multi-input attention U-Net of Abraham (2019). The defaults are the thesis's.

    Args:
        spatial_dims: 2 or 3.
        in_channels: the number of input channels.
        out_channels: the number of logit channels.
        channels: the five encoder channel counts, finest first. All other channel counts are multiples of the first.
        attention: whether to gate the three coarser skip connections. See ``attention_maps``.
        input_pyramid: whether encoder stages 2 to 4 also read the average-pooled image.
        deep_supervision: whether to return the logits of four heads in training.
        decoder_blocks: the position of each decoder level's two convolutions: on a ``"side"`` branch that only its
            head reads, ``"inline"`` so that finer levels read them too, or ``"none"``.
        norm_momentum: the momentum of batch norm. With the authors' 0.01, its statistics take hundreds of steps to
            converge.
        strides: for each of the four poolings, a stride of 1 or 2 per axis. The default is 2.
        kernels: for each level, a kernel size of 1 or 3 per axis. The default is 3.
        block: the space-to-depth factor of the input, 1 or 2: one number, or one per axis. In 2D, a factor of 2
            takes about a quarter of the arithmetic.
        encoder: a timm encoder for the coarser levels, in 2D. See ``PretrainedEncoder``.
        pretrained: whether to load that encoder's pretrained weights.

    Raises:
        ValueError: if ``channels``, ``strides`` or ``kernels`` has the wrong length, or an argument is invalid.
    """

    FORMER_SUBMODULE_NAMES = {"borrowed": "pretrained_encoder", "folding": "space_to_depth"}

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        out_channels: int,
        channels: Sequence[int] = (32, 64, 128, 64, 512),
        attention: bool = True,
        input_pyramid: bool = True,
        deep_supervision: bool = True,
        decoder_blocks: str = "side",
        norm_momentum: float = KERAS_BATCH_NORM_MOMENTUM,
        strides: PerLevelSizes = None,
        kernels: PerLevelSizes = None,
        block: PerAxisSize = 1,
        encoder: str | None = None,
        pretrained: bool = True,
    ) -> None:
        strides = resolve_strides(strides, LEVEL_COUNT - 1, spatial_dims)
        kernels = resolve_kernel_sizes(kernels, LEVEL_COUNT, spatial_dims)
        space_to_depth = SpaceToDepth(spatial_dims, block)
        level_strides = [space_to_depth.factors, *strides]
        super().__init__(spatial_dims, in_channels, compute_total_stride(level_strides, spatial_dims))
        if len(channels) != LEVEL_COUNT:
            raise ValueError(f"channels must have {LEVEL_COUNT} entries, one per level; got {list(channels)}.")
        if decoder_blocks not in DECODER_BLOCK_MODES:
            raise ValueError(f"decoder_blocks must be one of {DECODER_BLOCK_MODES}, got {decoder_blocks!r}.")

        self.space_to_depth = space_to_depth
        pretrained_encoder = PretrainedEncoder(encoder, pretrained, in_channels, level_strides)
        self._build_encoder(channels, strides, kernels, input_pyramid, pretrained_encoder.channels_by_level)
        self._build_decoder(out_channels, channels, strides, kernels, attention, deep_supervision, decoder_blocks)
        initialize_glorot_weights(self)
        configure_batch_norm(self, eps=KERAS_BATCH_NORM_EPSILON, momentum=norm_momentum)
        self.pretrained_encoder = pretrained_encoder  # registered last, so that initialization skips it

    def _build_encoder(
        self,
        channels: Sequence[int],
        strides: list[list[int]],
        kernels: list[list[int]],
        input_pyramid: bool,
        pretrained_channels: dict[int, int],
    ) -> None:
        spatial_dims = self.spatial_dims
        image_channels = self.in_channels * self.space_to_depth.channel_multiplier
        pyramid_factors = PYRAMID_CHANNEL_FACTORS if input_pyramid else {}
        pyramid_channels = {level: factor * channels[0] for level, factor in pyramid_factors.items()}

        self.max_pools = nn.ModuleList([nn.Identity()])
        self.max_pools.extend(MaxPool(spatial_dims, stride) for stride in strides)
        self.average_pools = nn.ModuleList()
        self.pyramid = nn.ModuleList()
        for level, channel_count in pyramid_channels.items():
            pyramid_stage = make_conv_stage(
                spatial_dims, image_channels, channel_count, 1, use_batch_norm=False, kernel_size=kernels[level]
            )
            self.average_pools.append(make_average_pool(spatial_dims, strides[level - 1]))
            self.pyramid.append(pyramid_stage)

        self.encoder = nn.ModuleList()
        previous_channels = image_channels
        for level, channel_count in enumerate(channels):
            input_channels = pretrained_channels.get(level, previous_channels) + pyramid_channels.get(level, 0)
            if level in pretrained_channels:
                stage = make_conv_stage(spatial_dims, input_channels, channel_count, conv_count=1, kernel_size=1)
            else:
                stage = make_conv_stage(spatial_dims, input_channels, channel_count, kernel_size=kernels[level])
            self.encoder.append(stage)
            previous_channels = channel_count

    def _build_decoder(
        self,
        out_channels: int,
        channels: Sequence[int],
        strides: list[list[int]],
        kernels: list[list[int]],
        attention: bool,
        deep_supervision: bool,
        decoder_blocks: str,
    ) -> None:
        spatial_dims = self.spatial_dims
        logit_channels = out_channels * self.space_to_depth.channel_multiplier
        is_inline = decoder_blocks == "inline"
        self.decoder = nn.ModuleList()
        input_channels = channels[-1]
        for level in reversed(range(LEVEL_COUNT - 1)):
            level_channels = channels[0] * 2**level
            upsampled_channels = channels[0] * UPSAMPLED_CHANNEL_FACTORS[level]
            concatenated_channels = upsampled_channels + channels[level]
            upsample = nn.Sequential(
                make_transposed_conv(spatial_dims, input_channels, upsampled_channels, strides[level], kernel_size=3),
                nn.ReLU(inplace=True),
            )
            gate = None
            if attention and level > 0:
                hidden_channels = level_channels // 2
                gate = AttentionGate(
                    spatial_dims, channels[level], input_channels, hidden_channels, strides[level], kernels[level + 1]
                )

            convs: nn.Module
            if decoder_blocks == "none":
                convs = nn.Identity()
                head_channels = concatenated_channels
            else:
                convs = make_conv_stage(spatial_dims, concatenated_channels, level_channels, kernel_size=kernels[level])
                head_channels = level_channels
            inline_convs = convs if is_inline else nn.Identity()
            side_convs = nn.Identity() if is_inline else convs
            # An unused head is constructed too: seeded weights depend on the random numbers that it draws.
            head = nn.Sequential(side_convs, make_conv(spatial_dims, head_channels, logit_channels, kernel_size=1))
            is_supervised = deep_supervision or level == 0
            self.decoder.append(_DecoderLevel(upsample, gate, inline_convs, head if is_supervised else None))
            input_channels = head_channels if is_inline else concatenated_channels

    def compute_logits(self, x: Tensor) -> list[Tensor]:
        pretrained_features = self.pretrained_encoder(x)
        x = self.space_to_depth(x)

        image = x
        pyramid_features: list[Tensor] = []
        for average_pool, pyramid_stage in zip(self.average_pools, self.pyramid):
            image = average_pool(image)
            pyramid_features.append(pyramid_stage(image))

        skips: list[Tensor] = []
        for level, (max_pool, encoder_stage) in enumerate(zip(self.max_pools, self.encoder)):
            if level > 0:
                skips.append(x)
                x = pretrained_features[level] if level in pretrained_features else max_pool(x)
                if len(pyramid_features) > 0:
                    x = torch.cat([pyramid_features.pop(0), x], 1)
            x = encoder_stage(x)

        outputs: list[Tensor] = []
        for decoder_level in self.decoder:
            skip = skips.pop()
            needs_logits = self.training or len(skips) == 0
            x, logits = decoder_level(x, skip, needs_logits)
            if logits is not None:
                outputs.insert(0, self.space_to_depth.apply_inverse(logits))
        return outputs
