"""Training batches from the cache: held on the GPU if they fit, and otherwise read from memory maps."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from monai_ext.data.cache_entry import CachedArrays
from monai_ext.data.crop_reader import CropReader
from monai_ext.data.datasets import SliceDataset
from monai_ext.data.device_cache import DeviceCache, fits_in_gpu_memory
from monai_ext.options import AUTO
from monai_ext.runtime.device import select_device
from monai_ext.runtime.distributed import get_rank, get_world_size
from monai_ext.runtime.errors import InputError
from monai_ext.transforms import BatchAugment

MAX_OPEN_CASE_COUNT = 128  # each memory map holds a file descriptor
MAX_GPU_MEMORY_FRACTION = 0.4
JITTER_DIVISOR = 4  # a patch's center is up to a quarter of its size from the sampled voxel
_CASE_AND_SLICE_COLUMNS = [0, 3]  # of a row of case index, X, Y and Z


def _pad_to_three_axes(size: list[int]) -> list[int]:
    return size if len(size) == 3 else [*size, 1]


class PatchLoader:
    """Yields batches of crops: each is a patch with the margin that its augmentation needs, padded with zeros.

    A batch has a float16 ``image`` and a uint8 ``label`` with the task's spatial dimensions, and each patch's
    ``centre`` ``(B, spatial_dims)`` in its crop. No other part of a case is copied. The batches of an epoch depend
    only on the seed and the epoch.

    Args:
        dataset: the training cases.
        batch_size: the number of samples in a step, on each rank.
        device: the device of the batches.
        foreground: the fraction of samples near a labeled voxel, with cases and classes equally likely. The others
            iterate over all slices, labeled or not, in random order.
        max_steps: the maximum length of an epoch. With ``None``, an epoch always has one sample for each slice or,
            in 3D, as many as it takes to tile the cases.
        one_per_case: an epoch has one sample for each case. Any ``foreground`` then selects only its slice.
        drop_ends: the number of slices that are excluded at each end of a volume.
        resident: keep all cases on the device. ``"auto"`` does on a GPU, if they need under 40% of its free memory.
        seed: the seed of the sampling.
        augmentation: determines the patch size and the margin. With ``None``, samples are whole.

    Raises:
        InputError: if the augmentation's patch size does not have the task's number of spatial dimensions.
    """

    def __init__(
        self,
        dataset: SliceDataset,
        batch_size: int,
        device: str | torch.device = "auto",
        foreground: float = 0.0,
        max_steps: int | None = 250,
        one_per_case: bool = False,
        drop_ends: int = 0,
        resident: bool | str = "auto",
        seed: int = 0,
        augmentation: BatchAugment | None = None,
    ) -> None:
        self.dataset = dataset
        self.batch_size = batch_size
        self.device = select_device(device)
        self.foreground_fraction = foreground
        self.max_steps = max_steps
        self.has_one_sample_per_case = one_per_case
        self.excluded_end_slice_count = drop_ends
        self.device_cache_mode = resident
        self.seed = seed
        self.epoch = 1
        self.augmentation = augmentation or BatchAugment()
        self.spatial_dims = dataset.task.spatial_dims
        patch_size = self.augmentation.patch_size
        if patch_size and len(patch_size) != self.spatial_dims:
            raise InputError(
                f"A {self.spatial_dims}D network needs a --patch_size with {self.spatial_dims} values; "
                f"got {list(patch_size)}."
            )
        self._open_case = lru_cache(MAX_OPEN_CASE_COUNT)(self._open_memory_maps)
        self._crop_source: DeviceCache | CropReader | None = None

    def _open_memory_maps(self, case_index: int) -> CachedArrays:
        return self.dataset.entries[case_index].open_memory_maps()

    @property
    def open_case_count(self) -> int:
        """The number of cases whose memory maps are open."""
        return self._open_case.cache_info().currsize

    def release_resources(self) -> None:
        """Free the cases on the device, and close their memory maps: macOS allows only 256 open files by default."""
        self._crop_source = None
        self._open_case.cache_clear()

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    @cached_property
    def _case_shapes(self) -> np.ndarray:
        """Each case's size along X, Y and Z."""
        return np.array([entry.shape for entry in self.dataset.entries])[:, [2, 3, 0]]

    @cached_property
    def patch_shape(self) -> list[int]:
        """The size of a patch's label along X, Y and Z. For a 2D network it has one slice."""
        max_case_shape = self._case_shapes.max(0)[: self.spatial_dims].tolist()
        return _pad_to_three_axes(self.augmentation.compute_patch_size(max_case_shape))

    @cached_property
    def _crop_shape(self) -> np.ndarray:
        crop_size = self.augmentation.compute_crop_size_with_margin(self.patch_shape[: self.spatial_dims])
        max_useful_shape = np.maximum(self._case_shapes.max(0), self.patch_shape)
        return np.minimum(_pad_to_three_axes(crop_size), max_useful_shape)

    @cached_property
    def _eligible_slices(self) -> np.ndarray:
        """The slices that are not excluded, as rows of case index and slice index."""
        rows = []
        for case_index, slice_count in enumerate(self._case_shapes[:, 2]):
            excluded_count = min(self.excluded_end_slice_count, (slice_count - 1) // 2)
            slice_indices = np.arange(excluded_count, slice_count - excluded_count)
            rows.append(np.column_stack([np.full(len(slice_indices), case_index), slice_indices]))
        return np.concatenate(rows)

    @cached_property
    def _foreground_points(self) -> np.ndarray:
        """The cached foreground voxels in eligible slices, as rows of case index, X, Y and Z."""
        rows = []
        for case_index in range(len(self._case_shapes)):
            coordinates = self._open_case(case_index).points[:, [1, 2, 0]]
            rows.append(np.insert(coordinates, 0, case_index, axis=1))
        points = np.concatenate(rows)
        slice_id_weights = [self._case_shapes[:, 2].max(), 1]
        point_slice_ids = points[:, _CASE_AND_SLICE_COLUMNS] @ slice_id_weights
        return points[np.isin(point_slice_ids, self._eligible_slices @ slice_id_weights)]

    def _count_full_epoch_samples(self) -> int:
        if self.has_one_sample_per_case:
            return len(self._case_shapes)
        if self.spatial_dims == 2:
            return len(self._eligible_slices)
        tile_counts = np.ceil(self._case_shapes / self.patch_shape)
        return int(tile_counts.prod(1).sum())

    def __len__(self) -> int:
        step_count = math.ceil(self._count_full_epoch_samples() / (self.batch_size * get_world_size()))
        return min(step_count, self.max_steps or step_count)

    def _sample_slices(self, generator: np.random.Generator, sample_count: int) -> np.ndarray:
        """Return ``sample_count`` rows of case index and slice index."""
        if not self.has_one_sample_per_case:
            return np.resize(generator.permutation(self._eligible_slices), (sample_count, 2))
        candidates = self._eligible_slices
        if self.foreground_fraction:
            candidates = self._foreground_points[:, _CASE_AND_SLICE_COLUMNS]
        rows = []
        for case_index in generator.permutation(len(self._case_shapes)):
            slice_indices = candidates[candidates[:, 0] == case_index, 1]
            if slice_indices.size:
                rows.append((case_index, generator.integers(slice_indices.min(), slice_indices.max() + 1)))
        return np.resize(rows, (sample_count, 2))

    def _sample_voxels(self, generator: np.random.Generator, sample_count: int) -> np.ndarray:
        """Return the voxels near which patches are centered, as rows of case index, X, Y and Z."""
        case_indices, slice_indices = self._sample_slices(generator, sample_count).T
        in_plane_coordinates = generator.integers(self._case_shapes[case_indices, :2])
        voxels = np.column_stack([case_indices, in_plane_coordinates, slice_indices])
        if self.foreground_fraction and not self.has_one_sample_per_case and len(self._foreground_points):
            foreground_count = round(sample_count * self.foreground_fraction)
            point_indices = generator.integers(len(self._foreground_points), size=foreground_count)
            voxels[:foreground_count] = self._foreground_points[point_indices]
        return voxels

    def sample_epoch_patches(self) -> np.ndarray:
        """Return this rank's samples for the epoch as ``(steps, B, 4)``: a case index, and the patch's first voxel."""
        generator = np.random.default_rng([self.seed, self.epoch])
        patch_shape = np.array(self.patch_shape)
        sample_count = len(self) * self.batch_size * get_world_size()
        samples = self._sample_voxels(generator, sample_count)
        max_jitter = patch_shape // JITTER_DIVISOR
        starts = samples[:, 1:] - patch_shape // 2 + generator.integers(-max_jitter, max_jitter + 1, (sample_count, 3))
        # On each axis, a patch lies inside its case or, if it is larger, contains the case at a random position.
        max_starts = self._case_shapes[samples[:, 0]] - patch_shape
        enclosing_starts = -generator.integers(1 + np.abs(max_starts))
        samples[:, 1:] = np.where(max_starts < 0, enclosing_starts, starts.clip(0, max_starts))
        samples_by_rank = generator.permutation(samples).reshape(len(self), get_world_size(), self.batch_size, 4)
        return samples_by_rank[:, get_rank()]

    def _create_crop_source(self) -> DeviceCache | CropReader:
        entries = self.dataset.entries
        is_resident = self.device_cache_mode
        if self.device_cache_mode == AUTO:
            is_resident = fits_in_gpu_memory(self.device, entries, MAX_GPU_MEMORY_FRACTION)
        if is_resident:
            return DeviceCache(entries, self.dataset.task, self._crop_shape.tolist(), self.device)
        return CropReader(self.dataset, self._open_case, self._crop_shape.tolist(), self.device)

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        samples = self.sample_epoch_patches()
        case_indices = samples[..., 0]
        patch_starts = samples[..., 1:]
        patch_shape = np.array(self.patch_shape)
        size_differences = self._case_shapes[case_indices] - self._crop_shape
        centered_corners = patch_starts - (self._crop_shape - patch_shape) // 2
        corners = centered_corners.clip(np.minimum(size_differences, 0), np.maximum(size_differences, 0))
        centers = (patch_starts - corners + (patch_shape - 1) / 2)[..., : self.spatial_dims]
        if self._crop_source is None:
            self._crop_source = self._create_crop_source()
        crops = self._crop_source.iter_crops(case_indices, corners)
        for center, (images, labels) in zip(torch.tensor(centers, dtype=torch.float32, device=self.device), crops):
            yield {
                "image": self.dataset.task.arrange_slice_stacks(images),
                "label": self.dataset.task.arrange_slice_stacks(labels),
                "centre": center,
            }
