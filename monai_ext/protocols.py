"""The optional capabilities of networks and other components, which users' own classes may implement too."""

from __future__ import annotations

from typing import Any, Protocol, runtime_checkable

from torch import Tensor


@runtime_checkable
class SelfPaddingNetwork(Protocol):
    """A network that accepts any input size: it pads each axis to a multiple of ``divisor``, and crops its logits."""

    divisor: int


@runtime_checkable
class AttentionNetwork(Protocol):
    """A network with spatial attention gates."""

    def attention_maps(self, x: Tensor) -> Any:
        """Return each gate's coefficients for the batch ``x``, at its spatial size."""


@runtime_checkable
class Stateful(Protocol):
    """A component whose state is saved in checkpoints."""

    def state_dict(self) -> Any: ...

    def load_state_dict(self, state_dict: Any) -> Any: ...


@runtime_checkable
class EpochAware(Protocol):
    """A data loader or sampler whose order depends on the epoch."""

    def set_epoch(self, epoch: int) -> None: ...


@runtime_checkable
class Configurable(Protocol):
    """A component that declares the settings on which its results depend."""

    def get_settings(self) -> dict[str, Any]:
        """Return those settings by name. The names are stored in ``results.jsonl``, so they are part of its format."""
