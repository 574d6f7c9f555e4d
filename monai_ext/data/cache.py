"""Preprocessed cases on disk, keyed by the content of their files and by the preprocessing."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.transforms import Compose, Randomizable

from monai_ext.data.cache_entry import CachedArrays, CacheEntry, compute_class_centers, sample_foreground_points
from monai_ext.io.atomic import remove_partial_files
from monai_ext.io.cache_directory import get_cache_directory
from monai_ext.io.case import Case, make_data_dict
from monai_ext.io.case_reader import get_case_paths, get_reader_hash_inputs
from monai_ext.io.digests import CACHE_VERSION, compute_content_digest, compute_short_hash
from monai_ext.io.masks.masks_2d import find_mask_color_conflicts
from monai_ext.io.settings_serialization import serialize_settings
from monai_ext.planning.round_trip import compute_round_trip_dice
from monai_ext.runtime.console import create_progress_bar, get_logger
from monai_ext.runtime.distributed import get_rank, get_world_size
from monai_ext.runtime.errors import InputError, describe_error, iter_error_chain
from monai_ext.runtime.threads import map_in_parallel, retain_freed_memory
from monai_ext.task import Task
from monai_ext.transforms import LoadImageCased, NormalizeChannelsd
from monai_ext.transforms.geometry import check_no_spatial_transforms
from monai_ext.transforms.pipelines import find_transforms
from monai_ext.validation.outliers import measure_anatomy
from monai_ext.validation.sparse_labels import is_labeled_on_alternate_slices

logger = get_logger(__name__)

PARTIAL_FILE_MIN_AGE_SECONDS = 3600  # a newer one may belong to a run in progress


class SliceCache:
    """Runs ``preprocessing`` once for each case, in parallel, and stores the result. Concurrent runs can share it.

    Args:
        preprocessing: deterministic transforms that begin with ``LoadImageCased`` and include ``ToWorkingGridd``.
        cache_dir: the cache's root directory, or ``None`` for the user's default.
        workers: the number of threads, or ``None`` to choose it from the machine's resources.
    """

    def __init__(self, preprocessing: Compose, cache_dir: str | Path | None = None, workers: int | None = None) -> None:
        self.preprocessing = preprocessing
        self.cache_dir = cache_dir
        self.worker_count = workers
        self._entries_by_case_repr: dict[str, CacheEntry] = {}

    @cached_property
    def root_directory(self) -> Path:
        return get_cache_directory(self.cache_dir)

    @cached_property
    def entry_directory(self) -> Path:
        """The directory of the entries for this preprocessing."""
        transforms = self.preprocessing.flatten().transforms
        for transform in transforms:
            if isinstance(transform, Randomizable):
                raise InputError(
                    f"The preprocessing has the random transform {type(transform).__name__}. It runs once and is "
                    "cached, so it cannot be random. Use train::augmentation."
                )
        check_no_spatial_transforms(transforms)
        hash_inputs = [CACHE_VERSION, serialize_settings(transforms), self._task.suv, self._task.regions]
        return self.root_directory / "slices" / compute_short_hash(hash_inputs)

    @cached_property
    def _task(self) -> Task:
        loaders = find_transforms(self.preprocessing.flatten(), LoadImageCased)
        if not loaders:
            raise InputError("The preprocessing must begin with monai_ext.transforms.LoadImageCased.")
        return loaders[0].task

    @cached_property
    def _allows_blank_channels(self) -> bool:
        normalizers = find_transforms(self.preprocessing.flatten(), NormalizeChannelsd)
        return all(normalizer.task.missing_channels for normalizer in normalizers)

    def _make_empty_entry(self, case: Case) -> CacheEntry:
        """Return the entry of ``case`` with its path, but no metadata."""
        image_digest = compute_content_digest(get_case_paths(case, "image"), self.root_directory)
        label_digest = compute_content_digest(get_case_paths(case, "label"), self.root_directory)
        key = compute_short_hash([image_digest, label_digest, get_reader_hash_inputs(case)])
        return CacheEntry(case, self.entry_directory / f"{key}.slices", image_digest, label_digest, {})

    def _find_entry(self, case: Case) -> CacheEntry | None:
        """Return the stored entry of ``case``, if it exists and is valid."""
        with suppress(OSError, ValueError, KeyError):  # building the entry either repairs or reports the problem
            entry = self._make_empty_entry(case)
            entry.load_metadata()
            has_required_channels = self._allows_blank_channels or entry.metadata["image_statistics"].get(
                "complete", True
            )
            if not case.errors and has_required_channels and entry.has_valid_checksum():
                with suppress(OSError):
                    os.utime(entry.path)  # pruning removes the least recently used entries
                return entry
        return None

    def _measure_case(self, data: Mapping[str, Any]) -> dict[str, Any]:
        """Return the metadata that comes from a preprocessed case's dictionary."""
        return {
            "slice_spacing_mm": float(data["image"].pixdim[2]),
            "original_shape": list(data["grid"].shape),
            "original_spacing": data["grid"].spacing.tolist(),
            "signature": data["signature"],
            "interior_signature": data["interior_signature"],
            "warnings": data["read_warnings"],
            "mask_colors": data["mask_colors"],
            "is_suv": data["is_suv"],
            "image_statistics": data["image_statistics"],
            "anatomy": measure_anatomy(data["original_label"], data, self._task),
            "is_sparse": is_labeled_on_alternate_slices(data["original_label"]),
        }

    def _build_entry(self, case: Case) -> CacheEntry | str:
        """Preprocess and store ``case``. Return its entry, or an error message if the case is invalid."""
        if entry := self._find_entry(case):  # another process may have built it in the meantime
            return entry
        try:
            data = self.preprocessing(make_data_dict(case))
            round_trip_dice = compute_round_trip_dice(data)
        except Exception as error:
            if not any(isinstance(cause, InputError) for cause in iter_error_chain(error)):
                raise
            return describe_error(error)
        image = data["image"].as_tensor().permute(3, 0, 1, 2).to(torch.float16, memory_format=torch.contiguous_format)
        label = np.ascontiguousarray(data["label"].as_tensor()[0].permute(2, 0, 1).to(torch.uint8).numpy())
        if not torch.stack(image.aminmax()).isfinite().all():
            return (
                f"Case {case.id} has values beyond 65,504, the limit of float16, after preprocessing. "
                "Add a transform that scales them."
            )
        class_voxel_counts = torch.bincount(torch.from_numpy(label).flatten()).tolist()
        measurements = self._measure_case(data) | {
            "class_voxel_counts": class_voxel_counts,
            "round_trip_dice": round_trip_dice,
            "centers": compute_class_centers(label),
        }
        points = sample_foreground_points(label, class_voxel_counts)
        entry = self._make_empty_entry(case)
        entry.write_files(CachedArrays(image.numpy(), label[:, None], points), measurements)
        return entry

    def _check_disk_space(self, sample_entry: CacheEntry, case_count: int) -> None:
        """Log the size that ``case_count`` entries like ``sample_entry`` need, and raise if they will not fit."""
        required_bytes = sample_entry.byte_count * case_count
        free_bytes = shutil.disk_usage(self.entry_directory).free
        logger.info(
            f"Caching {case_count} cases needs about {required_bytes / 1e6:,.0f} MB in {self.root_directory} "
            f"({free_bytes / 1e9:,.1f} GB free)."
        )
        if required_bytes > free_bytes:
            raise InputError(
                f"The cache will not fit in {self.root_directory}. Free some space, or give another --cache_dir."
            )

    def _select_unloaded_cases(self, cases: Sequence[Case]) -> list[Case]:
        return [case for case in cases if repr(case) not in self._entries_by_case_repr]

    def _build_entries(self, cases: list[Case]) -> list[str]:
        """Build the entries of ``cases``, and return the error messages of the invalid ones."""
        start = len(cases) * get_rank() // get_world_size()  # ranks that share the directory start at different cases
        remove_partial_files(self.entry_directory, min_age_seconds=PARTIAL_FILE_MIN_AGE_SECONDS)
        retain_freed_memory()
        results = map_in_parallel(self._build_entry, cases[start:] + cases[:start], self.worker_count)
        errors = []
        is_disk_space_checked = False
        for result in create_progress_bar(results, "Preprocessing", len(cases), leave=False):
            if isinstance(result, str):
                errors.append(result)
                continue
            if not is_disk_space_checked:
                self._check_disk_space(result, len(cases))
                is_disk_space_checked = True
            self._entries_by_case_repr[repr(result.case)] = result
        return errors

    def get_or_build_entries(self, cases: Sequence[Case]) -> tuple[list[CacheEntry], list[str]]:
        """Return the entries of the valid ``cases`` in their order, and error messages for the others.

        Raises:
            InputError: if the preprocessing cannot be cached, or the entries will not fit on the disk.
        """
        if self.entry_directory.exists():
            for entry in map_in_parallel(self._find_entry, self._select_unloaded_cases(cases), self.worker_count):
                if entry:
                    self._entries_by_case_repr[repr(entry.case)] = entry
        missing_cases = self._select_unloaded_cases(cases)
        errors = self._build_entries(missing_cases) if missing_cases else []
        entries = [self._entries_by_case_repr[key] for key in map(repr, cases) if key in self._entries_by_case_repr]
        mask_colors = []
        for entry in entries:
            mask_colors += entry.metadata["mask_colors"]
        return entries, errors + find_mask_color_conflicts(mask_colors)
