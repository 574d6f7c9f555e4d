"""Inference in bounded memory: a volume whose logits would not fit is predicted one tile at a time."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from monai.data import MetaTensor
from torch import Tensor

from monai_ext.task import Task

Box = tuple[slice, ...]
MAX_TILE_ELEMENT_COUNT = 2**28
MAX_WINDOW_VOXEL_COUNT = 2**21
MIN_WINDOWS_PER_TILE = 4
HALO = 16  # voxels of context around a tile of a 3D network
IN_PLANE_HALO_FACTOR = 8  # a 2D network has a larger receptive field
_MARGIN_EPSILON = 1e-3  # avoids a division by zero


class LogitTile(NamedTuple):
    """The ``logits`` ``(B, C, X, Y, Z)`` of ``outer_box``. Only those in ``inner_box`` had their full context."""

    inner_box: Box
    outer_box: Box
    logits: Tensor

    def get_logits_in_memory_order(self) -> tuple[Tensor, list[int]]:
        """Return the first case's logits in ``inner_box`` with their spatial axes in memory order, and that order."""
        logits = self.logits.as_subclass(Tensor)[0][get_box_index(self.inner_box, self.outer_box)]
        axis_order = get_memory_order(logits)
        return logits.permute(0, *(1 + axis for axis in axis_order)), axis_order


class SliceBox(NamedTuple):
    """A rectangle in one slice of a batch of volumes."""

    case_index: int
    slice_index: int
    x_span: slice
    y_span: slice


def make_full_box(shape: Sequence[int]) -> Box:
    """Return the box that covers an array of ``shape``."""
    return tuple(slice(0, size) for size in shape)


def translate_box(box: Box, offsets: Sequence[int]) -> Box:
    return tuple(slice(span.start + offset, span.stop + offset) for span, offset in zip(box, offsets))


def expand_box(box: Box, margins: Sequence[int], bounds: Box) -> Box:
    """Return ``box`` with ``margins`` added at both ends of each axis, clipped to ``bounds``."""
    return tuple(
        slice(max(span.start - margin, bound.start), min(span.stop + margin, bound.stop))
        for span, margin, bound in zip(box, margins, bounds)
    )


def get_box_index(box: Box, outer_box: Box | None = None) -> tuple[Any, ...]:
    """Return the index of ``box`` on the last axes of an array that covers ``outer_box``, or starts at the origin."""
    if outer_box is not None:
        box = translate_box(box, [-span.start for span in outer_box])
    return (..., *box)


def get_memory_order(tensor: Tensor) -> list[int]:
    """Return the last three axes, numbered from 0, outermost first. Slabs along the first are the fastest to read."""
    return sorted(range(3), key=lambda axis: (tensor.shape[axis - 3] > 1, -tensor.stride(axis - 3)))


def compute_tile_counts(shape: Sequence[int], margins: Sequence[int], max_voxel_count: float) -> list[int]:
    """Return the number of tiles on each axis, so that a tile with its margins has at most ``max_voxel_count``."""
    tile_counts = [1] * len(shape)
    while tile_counts != list(shape):
        inner_shape = [math.ceil(size / count) for size, count in zip(shape, tile_counts)]
        outer_shape = [
            min(size, inner_size + 2 * margin) for size, inner_size, margin in zip(shape, inner_shape, margins)
        ]
        if math.prod(outer_shape) <= max_voxel_count:
            break
        # Split the axis that repeats the least work. A tie goes to the later axis, which keeps slices whole.
        gains = [(inner_size - 1) / (margin + _MARGIN_EPSILON) for inner_size, margin in zip(inner_shape, margins)]
        split_axis = len(shape) - 1 - int(np.argmax(gains[::-1]))
        tile_counts[split_axis] += 1
    return tile_counts


def _compute_padded_span(is_nonzero: np.ndarray, multiple: int) -> slice:
    """Return the span of the true entries, widened symmetrically to a ``multiple`` as far as the array allows."""
    first_index, last_index = np.flatnonzero(is_nonzero)[[0, -1]].tolist()
    size = min(math.ceil((last_index + 1 - first_index) / multiple) * multiple, len(is_nonzero))
    centered_start = (first_index + last_index + 1 - size) // 2
    start = min(max(centered_start, 0), len(is_nonzero) - size)
    return slice(start, start + size)


def find_nonzero_slice_boxes(volumes: Tensor, multiple: int) -> dict[tuple[int, int], list[SliceBox]]:
    """Return the box around the non-zero pixels of each slice of ``(B, Z, C, X, Y)``, grouped by size.

    Each box is widened to a ``multiple``, as far as the slice allows.
    """
    is_nonzero = ((volumes.amax(2) != 0) | (volumes.amin(2) != 0)).cpu().numpy()
    boxes_by_size = defaultdict(list)
    for case_index, slice_index in np.argwhere(is_nonzero.any((2, 3))).tolist():
        plane = is_nonzero[case_index, slice_index]
        x_span = _compute_padded_span(plane.any(1), multiple)
        y_span = _compute_padded_span(plane.any(0), multiple)
        size = (x_span.stop - x_span.start, y_span.stop - y_span.start)
        boxes_by_size[size].append(SliceBox(case_index, slice_index, x_span, y_span))
    return boxes_by_size


def get_slice_spacing(inputs: Tensor) -> float:
    """Return the distance between slices in millimeters, or 1 if ``inputs`` has no affine."""
    if not isinstance(inputs, MetaTensor):
        return 1.0
    return float(inputs.affine[..., :3, 2].norm(dim=-1).mean())


def _split_axis(size: int, tile_count: int) -> list[slice]:
    return [slice(size * index // tile_count, size * (index + 1) // tile_count) for index in range(tile_count)]


def iter_logit_tiles(inputs: Tensor, infer: Callable[[Any], Tensor], task: Task) -> Iterator[LogitTile]:
    """Predict ``inputs`` in overlapping tiles whose logits fit in memory. Most cases are a single tile.

    Args:
        inputs: ``(B, C, X, Y, Z)``.
        infer: maps a tile of ``inputs`` to logits with the same spatial shape.
        task: determines the number of output channels, and the context that a tile needs.

    Returns:
        A lazy iterator of tiles, whose inner boxes partition ``inputs``.
    """
    shape = inputs.shape[2:]
    max_voxel_count = MAX_TILE_ELEMENT_COUNT / len(inputs) / task.out_channels
    if task.spatial_dims == 3:
        margins = [HALO, HALO, HALO]
        if max_voxel_count < MIN_WINDOWS_PER_TILE * MAX_WINDOW_VOXEL_COUNT:
            # With only a few windows in a tile, the overlaps of windows and of tiles would add up: use one window.
            max_voxel_count = min(max_voxel_count, MAX_WINDOW_VOXEL_COUNT)
    else:
        context_margin = task.context * task.compute_slice_stride(get_slice_spacing(inputs))
        margins = [IN_PLANE_HALO_FACTOR * HALO, IN_PLANE_HALO_FACTOR * HALO, context_margin]
    tile_counts = compute_tile_counts(shape, margins, max_voxel_count)
    for inner_box in itertools.product(*map(_split_axis, shape, tile_counts)):
        outer_box = expand_box(inner_box, margins, make_full_box(shape))
        yield LogitTile(inner_box, outer_box, infer(inputs[get_box_index(outer_box)]))
