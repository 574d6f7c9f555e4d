"""Running a network on input that was preprocessed for another grid or intensity window."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monai_ext.networks.probabilities import convert_to_logits, convert_to_probabilities


class InputAdapter(nn.Module):
    """Windows and resamples the input of ``network``, and resamples its probabilities back, in eval mode.

    With it, models that were planned on different training cases can form an ensemble.

    Args:
        network: a network that accepts any image size, and has a ``divisor``.
        softmax: whether the logits are those of exclusive classes.
        zoom: for each spatial axis, the number of network voxels per input voxel.
        gains: for each input channel, the factor that multiplies it.
        offsets: for each input channel, the value that is added after that.
        limits: for each input channel, the minimum and maximum to which it is then clamped.
    """

    coefficients: Tensor

    def __init__(
        self,
        network: nn.Module,
        softmax: bool,
        zoom: Sequence[float],
        gains: Sequence[float],
        offsets: Sequence[float],
        limits: Sequence[Sequence[float]],
    ) -> None:
        super().__init__()
        spatial_dims = len(zoom)
        self.network = network
        self.softmax = softmax
        self.divisor = network.divisor
        self.scale_factors = [float(factor) for factor in zoom]
        self.is_resampled = any(factor != 1 for factor in zoom)
        self.interpolation_mode = "bilinear" if spatial_dims == 2 else "trilinear"
        minimums, maximums = zip(*limits)
        coefficients = torch.tensor([gains, offsets, minimums, maximums], dtype=torch.float32)
        broadcast_shape = [*coefficients.shape, *[1] * spatial_dims]
        self.register_buffer("coefficients", coefficients.view(broadcast_shape), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        gains, offsets, minimums, maximums = self.coefficients.unbind(0)
        adapted = torch.minimum(torch.maximum(x * gains + offsets, minimums), maximums)
        if self.is_resampled:
            adapted = F.interpolate(
                adapted, scale_factor=self.scale_factors, mode=self.interpolation_mode, recompute_scale_factor=True
            )
        logits = self.network(adapted)
        assert isinstance(logits, Tensor), "InputAdapter requires eval mode. Call eval() first."
        if self.is_resampled:
            probabilities = convert_to_probabilities(logits, self.softmax)
            probabilities = F.interpolate(probabilities, size=x.shape[2:], mode=self.interpolation_mode)
            logits = convert_to_logits(probabilities, self.softmax)
        return logits
