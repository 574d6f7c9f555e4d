"""The interfaces of batch augmentations."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor


class Augmentation:
    """A random transform of a batch that declares how many random values it needs.

    Subclass ``IntensityAugmentation`` or ``SpatialAugmentation``. ``BatchAugment`` draws the values, uniformly from
    -1 to 1, and passes them to ``apply``. The trainer compiles ``apply`` and captures it in a CUDA graph, so it must
    be a pure function of its arguments and the instance's attributes: it must not draw random numbers, read global
    state, or copy between the host and the device.

    Attributes:
        random_value_count: the number of random values for each sample.
        gate: limits the augmentation to a fraction of the samples. The other samples get random values of zero, for
            which ``apply`` must change nothing.
    """

    random_value_count: int = 1
    gate: RandomGate | None = None

    @property
    def is_enabled(self) -> bool:
        """Whether ``apply`` is called. Random values are drawn for a disabled augmentation too."""
        return True

    def count_random_values(self, sequence_count: int) -> int:
        """Return the number of random values for a sample that has ``sequence_count`` channels in each slice."""
        return self.random_value_count


class RandomGate:
    """Selects random samples for the augmentations that have it as their ``gate``.

    Args:
        probability: the probability that a sample is selected, from 0 to 1.
    """

    def __init__(self, probability: float) -> None:
        self.probability = probability

    def count_random_values(self, sequence_count: int) -> int:
        return 1

    def select_samples(self, random_values: Tensor) -> Tensor:
        """Return a boolean mask ``(B, 1)`` for the gate's ``random_values`` ``(B, 1)``."""
        return random_values < 2 * self.probability - 1


class IntensityAugmentation(Augmentation, ABC):
    """An augmentation of the image's values, which is applied after resampling."""

    @abstractmethod
    def apply(self, image: Tensor, random_values: Tensor) -> Tensor:
        """Return the augmented image, without modifying ``image``.

        Args:
            image: float32 ``(B, slices, sequences, *patch_size)``. ``slices`` counts the neighboring slices that a 2D
                network takes as channels, and is otherwise 1. Zero is background, and should stay zero.
            random_values: ``(B, 1, count, 1, ...)``. One value, or one for each sequence, broadcasts against ``image``.
        """


class SamplingGrid:
    """The coordinates at which patches sample their sources: a center plus an offset on each axis, in voxels.

    ``BatchAugment`` creates it on the batch's ``device``. The first ``warped_axis_count`` axes are ``warped_axes``.

    Attributes:
        source_shape: the spatial shape of the sources.
        patch_size: the spatial shape of the patches. It has two axes if a volume is resampled slice by slice.
        warped_axes: the axes along which a patch may be interpolated.
        offsets: for each axis, a tensor that broadcasts to ``(B, *patch_size)``.
        centers: for each axis, a tensor ``(B, 1, ...)``. It is empty until the patches have been positioned.
        is_slice_order_reversed: for a volume that is resampled slice by slice, a boolean ``(B, 1, 1)`` or ``None``.
    """

    def __init__(
        self, source_shape: Sequence[int], patch_size: Sequence[int], warped_axis_count: int, device: torch.device
    ) -> None:
        self.source_shape = source_shape
        self.patch_size = patch_size
        self.warped_axes = range(warped_axis_count)
        self.offsets: list[Tensor] = []
        self.centers: list[Tensor] = []
        self.is_slice_order_reversed: Tensor | None = None
        for axis, size in enumerate(patch_size):
            broadcast_shape = [1] * len(patch_size)
            broadcast_shape[axis] = size
            offset = torch.arange(size, device=device) - (size - 1) / 2
            self.offsets.append(offset.view(broadcast_shape))

    def compute_normalized_coordinates(self) -> Tensor:
        """Return the grid for ``grid_sample`` with ``align_corners=False``."""
        coordinates = [
            offset * (2 / size) + ((2 * center + 1) / size - 1)
            for offset, center, size in zip(self.offsets, self.centers, self.source_shape)
        ]
        return torch.stack(torch.broadcast_tensors(*coordinates[::-1]), -1)


class SpatialAugmentation(Augmentation, ABC):
    """An augmentation that moves the sampling grid. All of them share one resampling of the image and the label."""

    @abstractmethod
    def apply(self, grid: SamplingGrid, random_values: Tensor) -> None:
        """Replace entries of ``grid.offsets`` or ``grid.centers``.

        Args:
            grid: the sampling grid, as the earlier augmentations left it.
            random_values: ``(B, count, 1, ...)``, so that ``random_values[:, index]`` broadcasts against the offsets.
        """

    def expand_extents(self, extents: list[float], patch_size: Sequence[int]) -> list[float]:
        """Return upper bounds on the grid's extents after ``apply``, given those before it, in voxels.

        ``PatchLoader`` crops that much of a case. An augmentation that samples outside the crop reads zeros.
        """
        return extents
