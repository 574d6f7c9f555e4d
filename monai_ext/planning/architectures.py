"""The registry of the networks that the planner can size."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pydoc import locate
from typing import Any

from torch import nn

from monai_ext.runtime.errors import InputError, make_unknown_name_error

MAX_DEPTH = 5
"""The maximum number of downsampling steps in a planned network, including a space-to-depth step."""


class SpaceToDepthMode(Enum):
    """How a network's constructor receives its space-to-depth factor."""

    UNSUPPORTED = auto()
    BLOCK_ARGUMENT = auto()
    FIRST_STRIDE = auto()


@dataclass(frozen=True)
class Architecture:
    """A network that the planner can size. Add an instance to ``ARCHITECTURES`` to make it an ``--architecture``.

    The constructor is called with the keywords ``spatial_dims``, ``in_channels``, ``out_channels``, ``channels``,
    ``strides`` and ``kernels``. By default, a network of depth N receives N strides, and N + 1 channel counts and
    kernel sizes. Each stride and kernel size is a list with one integer per axis. The planner estimates the cost of a
    training step from the network's convolution layers.

    Args:
        network: the network's class, or its full ``_target_`` path. Either must be importable.
        options: further constant arguments of the constructor.
        derive_options: a function from the planned ``channels`` to further arguments of the constructor.
        space_to_depth: how the constructor receives the space-to-depth factor, which the ``block`` option sets.
        accepts_softmax: whether the constructor receives the task's ``softmax``.
        accepts_encoder: whether the constructor receives the ``encoder`` option.
        min_depth: the minimum number of downsampling steps, excluding space-to-depth. Strides of 1 fill any that the
            patch is too small for.
        max_depth: the maximum number of downsampling steps, excluding space-to-depth. At most 5.
        has_bottleneck_level: whether ``channels`` and ``kernels`` have an entry after the last stride.
        width_divisor: divides the planned channel counts of a network with space-to-depth, to offset a higher cost
            per channel than ``FoldingUnet``. Without space-to-depth, they are divided by at least 2.
    """

    network: type[nn.Module] | str
    options: Mapping[str, Any] = field(default_factory=dict)
    derive_options: Callable[[Sequence[int]], Mapping[str, Any]] | None = None
    space_to_depth: SpaceToDepthMode = SpaceToDepthMode.UNSUPPORTED
    accepts_softmax: bool = False
    accepts_encoder: bool = False
    min_depth: int = 1
    max_depth: int = 4
    has_bottleneck_level: bool = True
    width_divisor: int = 2

    def __post_init__(self) -> None:
        if not 0 <= self.min_depth <= self.max_depth <= MAX_DEPTH:
            raise ValueError(
                f"Expected 0 <= min_depth <= max_depth <= {MAX_DEPTH}, "
                f"got min_depth={self.min_depth} and max_depth={self.max_depth}."
            )

    @property
    def target(self) -> str:
        """The network's ``_target_`` in a config."""
        if isinstance(self.network, str):
            return self.network
        return f"{self.network.__module__}.{self.network.__qualname__}"

    @property
    def is_first_stride_space_to_depth(self) -> bool:
        return self.space_to_depth is SpaceToDepthMode.FIRST_STRIDE

    def resolve_network_class(self) -> type[nn.Module]:
        """Return the network's class, and import it if ``network`` is a path."""
        network_class = locate(self.network) if isinstance(self.network, str) else self.network
        if not isinstance(network_class, type):
            raise InputError(f"Architecture network={self.network!r} is not an importable class. Give its full path.")
        return network_class

    def make_options(self, channels: Sequence[int], softmax: bool, block: int | Sequence[int]) -> dict[str, Any]:
        """Return the constructor's arguments other than the six that every network receives, and ``encoder``."""
        options = dict(self.derive_options(channels)) if self.derive_options else {}
        options.update(self.options)
        if self.accepts_softmax:
            options["softmax"] = softmax
        if self.space_to_depth is SpaceToDepthMode.BLOCK_ARGUMENT:
            options["block"] = block
        return options


def _derive_decoder_channels(channels: Sequence[int]) -> dict[str, list[int]]:
    return {"decoder_channels": [2 * channel_count for channel_count in reversed(channels)]}


DEFAULT_ARCHITECTURE = "folding_unet"
ARCHITECTURES: dict[str, Architecture] = {
    DEFAULT_ARCHITECTURE: Architecture(
        "monai_ext.networks.FoldingUnet",
        space_to_depth=SpaceToDepthMode.FIRST_STRIDE,
        accepts_softmax=True,
        accepts_encoder=True,
        min_depth=0,
        max_depth=MAX_DEPTH,
        width_divisor=1,
    ),
    "mgf_net": Architecture(
        "monai_ext.networks.MGFNet",
        options={"decoder_convs": 1, "fusion": "mgf_smooth"},
        derive_options=_derive_decoder_channels,
        space_to_depth=SpaceToDepthMode.BLOCK_ARGUMENT,
        accepts_encoder=True,
        has_bottleneck_level=False,
    ),
    "attention_unet": Architecture(
        "monai_ext.networks.MultiScaleAttentionUnet",
        options={"decoder_blocks": "inline", "norm_momentum": 0.1},
        space_to_depth=SpaceToDepthMode.BLOCK_ARGUMENT,
        accepts_encoder=True,
        min_depth=4,
    ),
    "mimo_fan": Architecture(
        "monai_ext.networks.MimoFan",
        space_to_depth=SpaceToDepthMode.BLOCK_ARGUMENT,
        accepts_softmax=True,
        accepts_encoder=True,
    ),
}
"""The architectures by their ``--architecture`` name."""


def get_architecture(name: str) -> Architecture:
    """Return the registered architecture ``name``, or raise an ``InputError`` that suggests a valid name."""
    if name not in ARCHITECTURES:
        raise make_unknown_name_error("architecture", name, ARCHITECTURES)
    return ARCHITECTURES[name]


def get_architecture_options(
    name: str, channels: Sequence[int], softmax: bool, block: int | Sequence[int]
) -> dict[str, Any]:
    """Return the ``_target_`` of the architecture ``name``, and the arguments that are specific to it."""
    architecture = get_architecture(name)
    return {"_target_": architecture.target, **architecture.make_options(channels, softmax, block)}
