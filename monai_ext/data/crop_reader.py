"""Reading crops from the memory maps of cached cases."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from monai_ext.data.cache_entry import CachedArrays
from monai_ext.data.datasets import SliceDataset
from monai_ext.inferers.tiling import translate_box


class CropReader:
    """Copies each batch of crops to the device, for cases that are not in a ``DeviceCache``.

    Args:
        dataset: the cases.
        open_case: returns the memory maps for a case's index.
        crop_size: the size of each crop along X, Y and Z.
        device: the device of the batches.
    """

    def __init__(
        self,
        dataset: SliceDataset,
        open_case: Callable[[int], CachedArrays],
        crop_size: Sequence[int],
        device: torch.device,
    ) -> None:
        self.dataset = dataset
        self.open_case = open_case
        self.crop_size = crop_size
        self.device = device

    def _copy_crop(
        self, case_index: int, corner: Sequence[int], image_crop: np.ndarray, label_crop: np.ndarray
    ) -> None:
        """Fill the parts of ``image_crop`` and ``label_crop`` ``(Z, C, X, Y)`` that lie inside the case."""
        image, label, _ = self.open_case(case_index)
        slice_count, _, x_size, y_size = image.shape
        source_box = tuple(
            slice(max(start, 0), min(start + crop_size, case_size))
            for start, crop_size, case_size in zip(corner, self.crop_size, (x_size, y_size, slice_count))
        )
        source_x, source_y, source_z = source_box
        crop_x, crop_y, crop_z = translate_box(source_box, [-start for start in corner])
        label_crop[crop_z, :, crop_x, crop_y] = label[source_z, :, source_x, source_y]
        task = self.dataset.task
        if not task.context:
            image_crop[crop_z, :, crop_x, crop_y] = image[source_z, :, source_x, source_y]
            return
        context_indices = task.compute_context_indices(slice_count, self.dataset.entries[case_index].slice_spacing)
        for position, slice_index in enumerate(context_indices[source_z.start].tolist()):
            image_crop[position, :, crop_x, crop_y] = image[slice_index, :, source_x, source_y]

    def _read_batch(self, case_indices: list[int], corners: list[list[int]]) -> tuple[Tensor, Tensor]:
        x_size, y_size, z_size = self.crop_size
        batch_size = len(case_indices)
        image_slice_count = z_size + 2 * self.dataset.task.context
        image_shape = (batch_size, image_slice_count, self.dataset.entries[0].channel_count, x_size, y_size)
        is_cuda = self.device.type == "cuda"
        images = torch.zeros(image_shape, dtype=torch.float16, pin_memory=is_cuda)
        labels = torch.zeros(batch_size, z_size, 1, x_size, y_size, dtype=torch.uint8, pin_memory=is_cuda)
        # NumPy copies slices faster than torch.
        for case_index, corner, image_crop, label_crop in zip(case_indices, corners, images.numpy(), labels.numpy()):
            self._copy_crop(case_index, corner, image_crop, label_crop)
        return images.to(self.device, non_blocking=is_cuda), labels.to(self.device, non_blocking=is_cuda)

    def iter_crops(self, case_indices: np.ndarray, corners: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the same crops as ``DeviceCache.iter_crops``."""
        return map(self._read_batch, case_indices.tolist(), corners.tolist())
