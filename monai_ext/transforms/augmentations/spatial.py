"""Augmentations of the sampling grid."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from monai_ext.transforms.augmentations.base import RandomGate, SamplingGrid, SpatialAugmentation

AXIS_COUNT = 3  # 2D and 3D samples draw the same number of random values
SLICE_AXIS = 2
ELASTIC_RADIANS_PER_PATCH = 2.5 * math.pi
MAX_EXTENT_ROTATION_RADIANS = 1.5  # about a right angle, beyond which the sine decreases


class RandomFlip(SpatialAugmentation):
    """Mirrors each of ``axes`` with a probability of one half."""

    random_value_count = AXIS_COUNT

    def __init__(self, axes: Sequence[int]) -> None:
        self.axes = tuple(axes)

    def apply(self, grid: SamplingGrid, random_values: Tensor) -> None:
        for axis in range(AXIS_COUNT):
            if axis not in self.axes:
                continue
            is_flipped = random_values[:, axis] < 0
            if axis < len(grid.offsets):
                grid.offsets[axis] = torch.where(is_flipped, -grid.offsets[axis], grid.offsets[axis])
            else:
                grid.is_slice_order_reversed = is_flipped


class RandomCrop(SpatialAugmentation):
    """Positions each patch anywhere inside its source, unless the caller has supplied the centers."""

    random_value_count = AXIS_COUNT

    def apply(self, grid: SamplingGrid, random_values: Tensor) -> None:
        if grid.centers:
            return
        for axis, size in enumerate(grid.patch_size):
            max_start = max(grid.source_shape[axis] - size, 0)
            # The start is an integer, so a patch with no other augmentation is an exact crop.
            start = ((random_values[:, axis] + 1) / 2 * max_start).round()
            grid.centers.append(start + (size - 1) / 2)


class RandomZoom(SpatialAugmentation):
    """Scales all warped axes by one factor, within ``max_fraction`` of 1."""

    def __init__(self, max_fraction: float, gate: RandomGate | None = None) -> None:
        self.max_fraction = max_fraction
        self.gate = gate

    @property
    def is_enabled(self) -> bool:
        return bool(self.max_fraction)

    def apply(self, grid: SamplingGrid, random_values: Tensor) -> None:
        factor = 1 + self.max_fraction * random_values[:, 0]
        for axis in grid.warped_axes:
            grid.offsets[axis] = grid.offsets[axis] * factor

    def expand_extents(self, extents: list[float], patch_size: Sequence[int]) -> list[float]:
        return [extent * (1 + self.max_fraction) for extent in extents]


class RandomStretch(RandomZoom):
    """Scales each warped axis by an independent factor, within ``max_fraction`` of 1."""

    random_value_count = AXIS_COUNT

    def apply(self, grid: SamplingGrid, random_values: Tensor) -> None:
        for axis in grid.warped_axes:
            grid.offsets[axis] = grid.offsets[axis] * (1 + self.max_fraction * random_values[:, axis])


class RandomElasticDeformation(SpatialAugmentation):
    """Displaces each warped axis by one sine wave along each warped axis.

    A wave varies along a single axis, so it is cheap to compute. Its amplitude is at most ``magnitude`` times the
    patch's size on that axis.
    """

    random_value_count = 2 * AXIS_COUNT * AXIS_COUNT  # an amplitude and a phase for each pair of axes

    def __init__(self, magnitude: float, is_slice_axis_warped: bool, gate: RandomGate | None = None) -> None:
        self.magnitude = magnitude
        self.is_slice_axis_warped = is_slice_axis_warped
        self.gate = gate

    @property
    def is_enabled(self) -> bool:
        return bool(self.magnitude)

    def apply(self, grid: SamplingGrid, random_values: Tensor) -> None:
        wave_parameters = random_values.unflatten(1, (AXIS_COUNT, AXIS_COUNT, 2))
        undeformed_offsets = list(grid.offsets)
        for axis, wave_axis in itertools.product(grid.warped_axes, grid.warped_axes):
            amplitude, phase = wave_parameters[:, axis, wave_axis].unbind(1)
            size = grid.patch_size[wave_axis]
            wave = (undeformed_offsets[wave_axis] * (ELASTIC_RADIANS_PER_PATCH / size) + math.pi * phase).sin()
            grid.offsets[axis] = grid.offsets[axis] + self.magnitude * size * amplitude * wave

    def expand_extents(self, extents: list[float], patch_size: Sequence[int]) -> list[float]:
        wave_axis_sizes = patch_size if self.is_slice_axis_warped else patch_size[:SLICE_AXIS]
        max_displacement = self.magnitude * sum(wave_axis_sizes)
        return [extent + 2 * max_displacement for extent in extents]


def _rotate_offsets(offsets: list[Tensor], first_axis: int, second_axis: int, angle: Tensor) -> None:
    first_offset = offsets[first_axis]
    second_offset = offsets[second_axis]
    cosine = angle.cos()
    sine = angle.sin()
    offsets[first_axis] = cosine * first_offset - sine * second_offset
    offsets[second_axis] = sine * first_offset + cosine * second_offset


class RandomRotation(SpatialAugmentation):
    """Rotates in the plane of the first two axes and then, in 3D, out of that plane about each of them."""

    random_value_count = AXIS_COUNT

    def __init__(self, in_plane_degrees: float, out_of_plane_degrees: float, gate: RandomGate | None = None) -> None:
        self.in_plane_radians = math.radians(in_plane_degrees)
        self.out_of_plane_radians = math.radians(out_of_plane_degrees)
        self.gate = gate

    @property
    def is_enabled(self) -> bool:
        return bool(self.in_plane_radians or self.out_of_plane_radians)

    def apply(self, grid: SamplingGrid, random_values: Tensor) -> None:
        _rotate_offsets(grid.offsets, 0, 1, self.in_plane_radians * random_values[:, 0])
        if len(grid.warped_axes) == AXIS_COUNT:
            for axis in (0, 1):
                _rotate_offsets(grid.offsets, axis, SLICE_AXIS, self.out_of_plane_radians * random_values[:, 1 + axis])

    def _get_max_sine(self, first_axis: int, second_axis: int) -> float:
        if first_axis == second_axis:
            return 0.0
        radians = self.out_of_plane_radians if SLICE_AXIS in (first_axis, second_axis) else self.in_plane_radians
        return math.sin(min(radians, MAX_EXTENT_ROTATION_RADIANS))

    def expand_extents(self, extents: list[float], patch_size: Sequence[int]) -> list[float]:
        diagonal = math.hypot(*extents)
        rotated_extents = []
        for axis, extent in enumerate(extents):
            growth = sum(extents[other] * self._get_max_sine(axis, other) for other in range(len(extents)))
            rotated_extents.append(min(extent + growth, diagonal))
        return rotated_extents


class RandomShift(SpatialAugmentation):
    """Moves the center by whole voxels along each warped axis, by up to ``max_fraction`` of the patch's size."""

    random_value_count = AXIS_COUNT

    def __init__(self, max_fraction: float) -> None:
        self.max_fraction = max_fraction

    @property
    def is_enabled(self) -> bool:
        return bool(self.max_fraction)

    def apply(self, grid: SamplingGrid, random_values: Tensor) -> None:
        for axis in grid.warped_axes:
            shift = (self.max_fraction * grid.patch_size[axis] * random_values[:, axis]).round()
            grid.centers[axis] = grid.centers[axis] + shift

    def expand_extents(self, extents: list[float], patch_size: Sequence[int]) -> list[float]:
        return [extent + 2 * self.max_fraction * size for extent, size in zip(extents, patch_size)]
