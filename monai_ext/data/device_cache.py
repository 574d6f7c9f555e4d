"""Cases that stay on the device, from which a few kernels gather a whole batch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from monai_ext.data.cache_entry import CacheEntry
from monai_ext.runtime.device import release_memory
from monai_ext.task import Task

OUT_OF_BOUNDS_OFFSET = -(2**60)  # makes a row's index negative, which is then clamped to the leading row of zeros


def fits_in_gpu_memory(device: torch.device, entries: Sequence[CacheEntry], max_fraction: float) -> bool:
    """Return whether ``device`` is a GPU, and ``entries`` need less than ``max_fraction`` of its free memory."""
    release_memory(device)
    if device.type != "cuda":
        return False
    free_bytes, _ = torch.cuda.mem_get_info(device)
    return sum(entry.byte_count for entry in entries) < max_fraction * free_bytes


class DeviceCache:
    """Holds all images in one flat tensor and all labels in another, each with a row of zeros at both ends.

    A row is a crop's extent along Y, which is contiguous in memory.

    Args:
        entries: the cases.
        task: determines the neighboring slices of a 2D sample.
        crop_size: the size of each crop along X, Y and Z.
        device: where the cases are stored.
    """

    def __init__(
        self, entries: Sequence[CacheEntry], task: Task, crop_size: Sequence[int], device: torch.device
    ) -> None:
        self.crop_size = crop_size
        self.device = device
        self.context_slice_count = task.context
        self._row_length = crop_size[1]
        self._channel_count = entries[0].channel_count
        self._shapes = np.array([entry.shape for entry in entries])
        self._slice_strides = np.array([task.compute_slice_stride(entry.slice_spacing) for entry in entries])
        self._voxel_offsets = np.cumsum([0, *(entry.voxel_count for entry in entries)])
        images = (entry.open_memory_maps().image for entry in entries)
        labels = (entry.open_memory_maps().label for entry in entries)
        self._image_rows = self._upload_rows(images, self._channel_count, torch.float16)
        self._label_rows = self._upload_rows(labels, 1, torch.uint8)

    def _upload_rows(self, arrays: Iterator[np.ndarray], channel_count: int, dtype: torch.dtype) -> Tensor:
        """Concatenate ``arrays`` on the device. Return a view whose row ``i`` begins at value ``i``."""
        value_count = int(self._voxel_offsets[-1]) * channel_count
        values = torch.zeros(value_count + 2 * self._row_length, dtype=dtype, device=self.device)
        start = self._row_length
        for array in arrays:
            values[start : start + array.size].copy_(torch.tensor(array).flatten())
            start += array.size
        return values.unfold(0, self._row_length, 1)

    def _compute_plane_offsets(
        self, case_indices: np.ndarray, slice_indices: np.ndarray, channel_count: int
    ) -> np.ndarray:
        """Return the index ``(steps, B, Z, C, 1)`` of each plane's first value, for ``(steps, B, Z)`` slices."""
        slice_counts, _, x_sizes, y_sizes = np.moveaxis(self._shapes[case_indices], -1, 0)[..., None]
        plane_sizes = x_sizes * y_sizes
        voxel_offsets = self._voxel_offsets[case_indices, None] + slice_indices * plane_sizes
        slice_offsets = voxel_offsets * channel_count + self._row_length
        is_in_bounds = (slice_indices >= 0) & (slice_indices < slice_counts)
        slice_offsets = np.where(is_in_bounds, slice_offsets, OUT_OF_BOUNDS_OFFSET)
        channel_offsets = plane_sizes * np.arange(channel_count)
        return (slice_offsets[..., None] + channel_offsets[..., None, :])[..., None]

    def iter_crops(self, case_indices: np.ndarray, corners: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each step's images and labels ``(B, Z, C, X, Y)``, with zeros outside the cases.

        Args:
            case_indices: ``(steps, B)``.
            corners: ``(steps, B, 3)``, the X, Y and Z of each crop's first voxel.
        """
        slice_counts, _, x_sizes, y_sizes = np.moveaxis(self._shapes[case_indices], -1, 0)[..., None]
        x_indices, y_indices, z_indices = (
            corners[..., axis, None] + np.arange(size) for axis, size in enumerate(self.crop_size)
        )
        image_z_indices = z_indices
        if self.context_slice_count:
            context_offsets = np.arange(-self.context_slice_count, self.context_slice_count + 1)
            neighbor_indices = z_indices + self._slice_strides[case_indices, None] * context_offsets
            image_z_indices = neighbor_indices.clip(0, slice_counts - 1)
        is_x_in_bounds = (x_indices >= 0) & (x_indices < x_sizes)
        row_offsets = np.where(is_x_in_bounds, x_indices * y_sizes + y_indices[..., :1], OUT_OF_BOUNDS_OFFSET)
        is_y_out_of_bounds = (y_indices < 0) | (y_indices >= y_sizes)
        epoch_arrays = (
            row_offsets[:, :, None, None],
            is_y_out_of_bounds[:, :, None, None, None],
            self._compute_plane_offsets(case_indices, image_z_indices, self._channel_count),
            self._compute_plane_offsets(case_indices, z_indices, 1),
        )
        epoch_tensors = [torch.tensor(array, device=self.device) for array in epoch_arrays]
        for step_row_offsets, is_padding, image_plane_offsets, label_plane_offsets in zip(*epoch_tensors):
            yield (
                _gather_rows(self._image_rows, image_plane_offsets + step_row_offsets, is_padding),
                _gather_rows(self._label_rows, label_plane_offsets + step_row_offsets, is_padding),
            )


def _gather_rows(rows: Tensor, row_indices: Tensor, is_padding: Tensor) -> Tensor:
    return rows[row_indices.clamp_min_(0)].masked_fill_(is_padding, 0)
