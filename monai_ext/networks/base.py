"""The base class of the segmentation networks."""

import math

import torch
import torch.nn.functional as F
from monai.utils import ensure_tuple_rep
from torch import Tensor, nn

from monai_ext.networks.blocks import SpatialGate
from monai_ext.networks.strides import PerAxisSize
from monai_ext.networks.weight_keys import KeyMigratingModule

INITIAL_BACKGROUND_LOG_ODDS = 3.0  # for the bias of a head, since foreground is rare


def pad_to_multiple(x: Tensor, divisor: int | list[int]) -> Tensor:
    """Zero-pad the end of each spatial axis of ``x`` to a multiple of ``divisor``: one number, or one per axis."""
    divisors = [divisor] * (x.dim() - 2) if isinstance(divisor, int) else divisor
    padding: list[int] = []
    for size, axis_divisor in zip(x.shape[2:], divisors):
        padded_size = (size + axis_divisor - 1) // axis_divisor * axis_divisor
        padding = [0, padded_size - size] + padding  # F.pad lists the last axis first
    return F.pad(x, padding)


class SegmentationNet(KeyMigratingModule):
    """A network for images of any size: it pads its input, calls ``compute_logits``, and crops the logits.

    Args:
        spatial_dims: 2 or 3.
        in_channels: the number of input channels.
        divisor: the multiple to which the input is padded: one number, or one per axis.

    Attributes:
        divisors: that multiple for each axis.
        divisor: their least common multiple. A size that it divides needs no padding on any axis.

    Raises:
        ValueError: if ``spatial_dims`` is not 2 or 3.
    """

    def __init__(self, spatial_dims: int, in_channels: int, divisor: PerAxisSize) -> None:
        super().__init__()
        if spatial_dims not in (2, 3):
            raise ValueError(f"spatial_dims must be 2 or 3, got {spatial_dims}.")
        self.spatial_dims = spatial_dims
        self.in_channels = in_channels
        self.divisors = list(ensure_tuple_rep(divisor, spatial_dims))
        self.divisor = math.lcm(*self.divisors)

    def compute_logits(self, x: Tensor) -> list[Tensor]:
        """Return each head's logits for the padded input ``x``, finest first. In eval mode, return only the finest."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor | list[Tensor]:
        """Segment a batch.

        Args:
            x: images ``(B, in_channels, ...)`` of any spatial size.

        Returns:
            Logits ``(B, out_channels, ...)`` at the spatial size of ``x``. In training, a network with several heads
            returns a list, finest first. Each has the previous one's size divided by the stride between them,
            rounded up.

        Raises:
            ValueError: if ``x`` has the wrong number of channels or axes.
        """
        if x.dim() != self.spatial_dims + 2 or x.shape[1] != self.in_channels:
            raise ValueError(
                f"Expected a batch with in_channels={self.in_channels} and spatial_dims={self.spatial_dims}, "
                f"got shape {list(x.shape)}."
            )
        padded = pad_to_multiple(x, self.divisors)
        outputs: list[Tensor] = []
        for logits in self.compute_logits(padded):
            for axis in range(2, x.dim()):
                head_stride = padded.shape[axis] // logits.shape[axis] if len(outputs) > 0 else 1
                cropped_size = (x.shape[axis] + head_stride - 1) // head_stride
                logits = logits.narrow(axis, 0, cropped_size)
            outputs.append(logits)
        if len(outputs) > 1:
            return outputs
        return outputs[0]

    def restore_axis_order(self, features: Tensor) -> Tensor:
        """Return internal ``features`` with their spatial axes in the input's order."""
        return features

    def attention_maps(self, x: Tensor) -> list[Tensor]:
        """Compute the coefficients of each spatial attention gate, in eval mode.

        Args:
            x: images ``(B, in_channels, ...)``.

        Returns:
            One tensor ``(B, 1, *x.shape[2:])`` per gate, finest first, with values from 0 to 1.
        """
        padded = pad_to_multiple(x, self.divisors)
        gate_outputs = self._collect_gate_outputs(padded)
        gate_outputs.sort(key=Tensor.numel, reverse=True)
        crop = (slice(None), slice(None), *(slice(size) for size in x.shape[2:]))
        return [F.interpolate(coefficients, padded.shape[2:])[crop] for coefficients in gate_outputs]

    def _collect_gate_outputs(self, x: Tensor) -> list[Tensor]:
        gate_outputs: list[Tensor] = []

        def record_output(gate: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            gate_outputs.append(self.restore_axis_order(output))

        gates = [layer for layer in self.modules() if isinstance(layer, SpatialGate)]
        hooks = [gate.register_forward_hook(record_output) for gate in gates]
        was_training = self.training
        try:
            self.eval()
            with torch.no_grad():
                self(x)
        finally:
            self.train(was_training)
            for hook in hooks:
                hook.remove()
        return gate_outputs
