"""Whole cases from the cache, for validation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import torch
from monai.data import MetaTensor
from torch import Tensor

from monai_ext.data.datasets import SliceDataset
from monai_ext.data.device_cache import fits_in_gpu_memory
from monai_ext.runtime.device import select_device
from monai_ext.runtime.distributed import get_rank, get_world_size

MAX_BATCH_VOXEL_COUNT = 2**20
MAX_GPU_MEMORY_FRACTION = 0.2


class VolumeLoader:
    """Yields this rank's whole cases as ``image`` and ``label`` ``(B, C, X, Y, Z)``.

    Small cases with the same shape and slice spacing share a batch. No case is repeated to balance the ranks, and a
    rank with no cases gets one empty batch.

    Args:
        dataset: the validation cases.
        device: the device of the batches. They stay on a GPU if they need under 20% of its free memory.
    """

    def __init__(self, dataset: SliceDataset, device: str | torch.device = "auto") -> None:
        self.dataset = dataset
        self.device = select_device(device)

    def release_resources(self) -> None:
        """Free the cases on the device."""
        vars(self).pop("_resident_batches", None)

    @cached_property
    def _batch_indices(self) -> list[list[int]]:
        """The case indices of each batch."""
        indices_by_geometry = defaultdict(list)
        for index in range(get_rank(), len(self.dataset), get_world_size()):
            entry = self.dataset.entries[index]
            indices_by_geometry[entry.shape, entry.slice_spacing].append(index)
        batches = []
        for indices in indices_by_geometry.values():
            batch_size = max(1, MAX_BATCH_VOXEL_COUNT // self.dataset.entries[indices[0]].voxel_count)
            batches += [indices[start : start + batch_size] for start in range(0, len(indices), batch_size)]
        return batches

    def _stack_on_device(self, volumes: list[Tensor]) -> Tensor:
        """Return ``(B, C, X, Y, Z)``, with Z outermost in each case's memory, as in the cache."""
        return torch.stack([volume.movedim(-1, 0) for volume in volumes]).to(self.device).movedim(1, -1)

    def _load_batch(self, indices: list[int]) -> dict[str, Tensor]:
        cases = [self.dataset[index] for index in indices]
        image = self._stack_on_device([case["image"] for case in cases])
        label = self._stack_on_device([case["label"] for case in cases])
        affine = torch.diag(torch.tensor([1, 1, self.dataset.entries[indices[0]].slice_spacing, 1]))
        return {"image": MetaTensor(image, affine=affine), "label": label}

    @cached_property
    def _resident_batches(self) -> list[dict[str, Tensor]] | None:
        if not fits_in_gpu_memory(self.device, self.dataset.entries, MAX_GPU_MEMORY_FRACTION):
            return None
        return [self._load_batch(indices) for indices in self._batch_indices]

    def __len__(self) -> int:
        return max(1, len(self._batch_indices))

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        if not self._batch_indices:
            return iter([{}])
        return iter(self._resident_batches or map(self._load_batch, self._batch_indices))
