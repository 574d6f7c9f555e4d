"""Resampling a tile of logits from the working grid to the original resolution, in bounded memory."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from monai_ext.inferers.tiling import Box, LogitTile, expand_box, get_box_index, get_memory_order, translate_box
from monai_ext.io.grid import compute_bounding_box
from monai_ext.networks.probabilities import convert_to_probabilities
from monai_ext.runtime.errors import InputError
from monai_ext.task import Task
from monai_ext.transforms.geometry import CHUNK_ELEMENT_COUNT, compute_nearest_indices

CLASS_PRUNING_THRESHOLD = 8  # with more softmax channels, only the classes that occur in a slab are resampled
MIN_RESAMPLED_SLAB_THICKNESS = 4  # limits the work that the margins repeat
MASK_MEMORY_ORDER = (2, 1, 0)


class PredictionChunk(NamedTuple):
    """The prediction for one box at the original resolution.

    Attributes:
        box: the position of the chunk.
        classes: class indices ``(1, X, Y, Z)``.
        probabilities: ``(C, X, Y, Z)``.
        channel_indices: the network's output channel for each row of ``probabilities``.
    """

    box: Box
    classes: Tensor
    probabilities: Tensor
    channel_indices: Sequence[int]


class TileResampler:
    """Converts one tile to chunks, a slab at a time.

    A slab is processed in the layout ``(axis_order[0], C, axis_order[1], axis_order[2])``, as a batch of planes.

    Args:
        tile: the logits of a single case.
        task: decodes probabilities to class indices.
        mode: ``"bilinear"`` or ``"nearest-exact"``.
        working_shape: the spatial shape of the working grid.
        target_shape: the shape of the same field of view at the original resolution.
    """

    def __init__(
        self, tile: LogitTile, task: Task, mode: str, working_shape: Sequence[int], target_shape: Sequence[int]
    ) -> None:
        self._tile = tile
        self._task = task
        self._mode = mode
        self._working_shape = working_shape
        self._target_shape = target_shape
        self._logits = tile.logits[0].as_subclass(Tensor)
        size_pairs = list(zip(working_shape, target_shape))
        self._margins = [int(working_size != target_size) for working_size, target_size in size_pairs]
        self._upsampling_factor = math.prod(
            max(1, target_size / working_size) for working_size, target_size in size_pairs
        )
        # A mask is stored with Z outermost, so either the logits or the upsampled mask must be transposed: the smaller.
        are_logits_larger = len(self._logits) > self._upsampling_factor
        self._axis_order = get_memory_order(self._logits) if are_logits_larger else list(MASK_MEMORY_ORDER)
        self._to_slab_layout = [1 + self._axis_order[0], 0, 1 + self._axis_order[1], 1 + self._axis_order[2]]
        self._from_slab_layout = np.argsort(self._to_slab_layout).tolist()

    def _iter_slab_boxes(self) -> Iterator[Box]:
        slab_axis = self._axis_order[0]
        plane_count = self._logits.shape[1 + slab_axis]
        max_thickness = int(CHUNK_ELEMENT_COUNT / self._upsampling_factor * plane_count / self._logits.numel())
        min_thickness = MIN_RESAMPLED_SLAB_THICKNESS if self._margins[slab_axis] else 1
        thickness = max(min_thickness, max_thickness)
        span = self._tile.inner_box[slab_axis]
        for start in range(span.start, span.stop, thickness):
            slab_box = list(self._tile.inner_box)
            slab_box[slab_axis] = slice(start, min(start + thickness, span.stop))
            yield tuple(slab_box)

    def _compute_probabilities(self, box: Box) -> Tensor:
        """Return the probabilities in ``box``, in the slab layout."""
        logits = self._logits[get_box_index(box, self._tile.outer_box)].permute(self._to_slab_layout)
        if not logits.sum(dtype=torch.float32).isfinite():
            raise InputError("The network's output is not finite. Try --amp false, and check the scan's values.")
        return convert_to_probabilities(logits, self._task.softmax)

    def _resample_axis(self, probabilities: Tensor, axis: int, span: slice, source_span: slice) -> tuple[Tensor, slice]:
        """Return the target voxels whose centers lie in the working voxels ``span``, and their span.

        ``probabilities`` covers ``source_span`` on ``axis``.
        """
        dim = self._from_slab_layout[1 + axis]
        working_size = self._working_shape[axis]
        target_size = self._target_shape[axis]
        if working_size == target_size:
            return probabilities.narrow(dim, span.start - source_span.start, span.stop - span.start), span
        nearest_indices = compute_nearest_indices(target_size, working_size)
        target_start, target_stop = np.searchsorted(nearest_indices, [span.start, span.stop]).tolist()
        if self._mode == "bilinear":
            coordinates = (np.arange(target_start, target_stop) + 0.5) * working_size / target_size - 0.5
        else:
            coordinates = nearest_indices[target_start:target_stop]
        coordinates = np.clip(coordinates, source_span.start, source_span.stop - 1) - source_span.start
        device = probabilities.device
        lower_values = probabilities.index_select(dim, torch.tensor(np.floor(coordinates).astype(int), device=device))
        upper_values = probabilities.index_select(dim, torch.tensor(np.ceil(coordinates).astype(int), device=device))
        weights = torch.tensor(coordinates % 1, dtype=probabilities.dtype, device=device)
        trailing_dims = [1] * (probabilities.dim() - 1 - dim)
        return lower_values.lerp_(upper_values, weights.view(-1, *trailing_dims)), slice(target_start, target_stop)

    def _resample_slab(
        self, probabilities: Tensor, box: Box, source_box: Box, channel_indices: Tensor | None = None
    ) -> PredictionChunk:
        """Return the chunk for ``box``. ``probabilities`` covers ``source_box``, and any given ``channel_indices``."""
        target_box = list(box)
        for axis in self._axis_order[::-1]:
            probabilities, target_box[axis] = self._resample_axis(probabilities, axis, box[axis], source_box[axis])
        classes = self._task.decode_probabilities(probabilities)
        if channel_indices is not None:
            classes = channel_indices[classes.int()]
        return PredictionChunk(
            tuple(target_box),
            classes.permute(self._from_slab_layout),
            probabilities.permute(self._from_slab_layout),
            range(len(self._logits)) if channel_indices is None else channel_indices.tolist(),
        )

    def _resample_foreground(self, slab_box: Box, source_box: Box) -> PredictionChunk | None:
        """Return the chunk around a slab's foreground, if it has any.

        Interpolation cannot raise a probability above those of its neighbors, so the rest stays background.
        """
        probabilities = self._compute_probabilities(source_box)
        classes = self._task.decode_probabilities(probabilities).permute(self._from_slab_layout)
        local_box = compute_bounding_box(classes[0].cpu().numpy())
        if not local_box:
            return None
        foreground_box = translate_box(local_box, [span.start for span in source_box])
        probabilities = probabilities.permute(self._from_slab_layout)
        if not any(self._margins):
            index = get_box_index(local_box)
            return PredictionChunk(foreground_box, classes[index], probabilities[index], range(len(self._logits)))

        box = expand_box(foreground_box, self._margins, slab_box)
        cropped_source_box = expand_box(box, self._margins, source_box)
        probabilities = probabilities[get_box_index(cropped_source_box, source_box)].permute(self._to_slab_layout)
        channel_indices = None
        if self._task.softmax and len(self._logits) > CLASS_PRUNING_THRESHOLD:
            channel_indices = classes.flatten().bincount().nonzero()[:, 0]
            probabilities = probabilities[:, channel_indices]
        return self._resample_slab(probabilities, box, cropped_source_box, channel_indices)

    def iter_chunks(self, include_background: bool) -> Iterator[PredictionChunk]:
        """Yield the chunks of the tile's inner box: all of it, or only the boxes around its foreground."""
        for slab_box in self._iter_slab_boxes():
            source_box = expand_box(slab_box, self._margins, self._tile.outer_box)
            if include_background:
                yield self._resample_slab(self._compute_probabilities(source_box), slab_box, source_box)
            elif chunk := self._resample_foreground(slab_box, source_box):
                yield chunk
