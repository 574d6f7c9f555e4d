"""From logits to a mask that has only confident components."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from torch import Tensor

from monai_ext.options import AUTO
from monai_ext.runtime.errors import InputError
from monai_ext.task import Task
from monai_ext.transforms.components import (
    PROBABILITY_LEVELS,
    VoxelConfidences,
    compute_small_component_size,
    remove_low_confidence_components,
)
from monai_ext.transforms.geometry import get_grid_record
from monai_ext.transforms.inverse import ToOriginalGridd, is_probability, restore_orientation
from monai_ext.transforms.tile_resampling import PredictionChunk


class _ProbabilityCollector:
    """Assembles each region's uint8 probabilities from a case's chunks, as ``(Z, Y, X)`` in the working orientation."""

    def __init__(self, task: Task, shape: Sequence[int]) -> None:
        self.task = task
        self.probabilities_by_region: dict[str, np.ndarray] = {}
        # The maximum of a softmax serves every single-class region. Zeros that are never written take no memory.
        max_probabilities = np.zeros(shape, np.uint8)
        for region, class_indices in task.regions.items():
            is_shared = task.softmax and len(class_indices) == 1
            self.probabilities_by_region[region] = max_probabilities if is_shared else np.zeros(shape, np.uint8)
        region_by_array_id = {id(array): region for region, array in self.probabilities_by_region.items()}
        self._regions_to_write = list(region_by_array_id.values())

    def _select_probabilities(self, chunk: PredictionChunk, region: str) -> Tensor:
        if not self.task.softmax:
            return chunk.probabilities[self.task.output_names.index(region)]
        class_indices = self.task.regions[region]
        if len(class_indices) == 1:
            return chunk.probabilities.amax(0)
        rows = [row for row, channel_index in enumerate(chunk.channel_indices) if channel_index in class_indices]
        return chunk.probabilities[rows].sum(0)

    def __call__(self, chunk: PredictionChunk) -> None:
        for region in self._regions_to_write:
            levels = self._select_probabilities(chunk, region).mul(PROBABILITY_LEVELS).round_().to(torch.uint8)
            destination = torch.from_numpy(self.probabilities_by_region[region])
            destination[chunk.box[::-1]] = levels.permute(2, 1, 0).cpu()


class ToConfidentMaskd(ToOriginalGridd):
    """``ToOriginalGridd``, followed by the removal of each connected component whose confidence is low.

    A component's confidence is its mean probability. It must reach ``min_confidence``, plus a margin that grows as
    its size on the working grid decreases. The sizes of other components have no effect. The transform adds the list
    ``removed_components``, and the ``voxel_confidences`` from which their confidence was computed.

    Args:
        task: the classes and regions of the logits.
        mode: the interpolation of probabilities, ``"bilinear"`` or ``"nearest-exact"``.
        probabilities: also add ``probabilities``, as ``ToOriginalGridd`` does.
        min_confidence: a number from 0 to 1, or one for each region. 0 keeps every component. So does ``"auto"``,
            until training replaces it with the model's calibrated thresholds.
        components: the value of ``--components``. Any value but ``"auto"`` selects ``RemoveSmallComponentsd``
            instead, so this transform then removes nothing.
        keys: the key of the logits.
        allow_missing_keys: do nothing if that key is missing, instead of raising ``KeyError``.
        image_key: the key of the image that ``ToWorkingGridd`` resampled.

    Raises:
        InputError: if ``min_confidence`` is out of range, or does not have one value for each region.
    """

    def __init__(
        self,
        task: Task,
        mode: str = "bilinear",
        probabilities: bool = False,
        min_confidence: float | Sequence[float] | str = AUTO,
        components: Any = AUTO,
        keys: KeysCollection = "pred",
        allow_missing_keys: bool = False,
        image_key: Hashable = "image",
    ) -> None:
        super().__init__(task, mode, probabilities, AUTO, keys, allow_missing_keys, image_key)
        self.set_min_confidence(min_confidence)
        self.is_enabled = components == AUTO

    def get_settings(self) -> dict[str, Any]:
        """Return the settings, with ``is_enabled`` for ``components``, whose other values are all equivalent."""
        return super().get_settings() | {"is_enabled": self.is_enabled}

    def set_min_confidence(self, min_confidence: Any) -> None:
        regions = self.task.regions
        thresholds = 0.0 if min_confidence == AUTO else min_confidence
        if not isinstance(thresholds, list | tuple):
            thresholds = [thresholds] * len(regions)
        if len(thresholds) != len(regions) or not all(map(is_probability, thresholds)):
            raise InputError(
                f"min_confidence must be auto, a number from 0 to 1, or one for each of {', '.join(regions)}; "
                f"got {min_confidence!r}."
            )
        self.min_confidence = list(thresholds)

    def transform_entry(self, data: Mapping[Any, Any], key: Hashable) -> dict[Any, Any]:
        if not self.is_enabled:
            return self.restore_mask(data, key)
        record = get_grid_record(data[self.image_key])
        collector = _ProbabilityCollector(self.task, record["shape"][::-1])
        entries = self.restore_mask(data, key, on_chunk=collector)

        probabilities_by_region = {
            region: restore_orientation(probabilities[None], record)[0]
            for region, probabilities in collector.probabilities_by_region.items()
        }
        cropped_voxel_count = math.prod(stop - start for start, stop in record["box"])
        working_voxels_per_voxel = math.prod(record["working_shape"]) / cropped_voxel_count
        small_component_size = compute_small_component_size(working_voxels_per_voxel, self.task.is_2d)
        confidences = VoxelConfidences(probabilities_by_region, small_component_size)
        classes = entries[key].as_tensor().numpy()[0]
        removals = remove_low_confidence_components(classes, confidences, self.min_confidence, self.task)
        return entries | {"voxel_confidences": confidences, "removed_components": removals}
