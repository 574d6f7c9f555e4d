"""From logits on the working grid to a mask on the scan's original grid."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import nibabel as nib
import numpy as np
import torch
from monai.config import KeysCollection
from torch import Tensor

from monai_ext.inferers.tiling import LogitTile, make_full_box, translate_box
from monai_ext.io.grid import reorient_array
from monai_ext.metrics import compute_region_mask
from monai_ext.options import AUTO
from monai_ext.runtime.errors import InputError
from monai_ext.task import Task
from monai_ext.transforms.base import SingleKeyTransform, make_meta_tensor
from monai_ext.transforms.components import describe_removed_components, find_padded_region_boxes
from monai_ext.transforms.confidence import ConfidenceEstimator
from monai_ext.transforms.geometry import MAX_WORKING_ELEMENT_COUNT, GridRecord, get_grid_record
from monai_ext.transforms.tile_resampling import PredictionChunk, TileResampler


def is_probability(value: Any) -> bool:
    return isinstance(value, int | float) and 0 <= value <= 1


def restore_orientation(array: np.ndarray, record: GridRecord) -> np.ndarray:
    """Return a view ``(C, X, Y, Z)`` in the file's orientation of an array ``(C, Z, Y, X)`` in the working one."""
    working_orientation = nib.orientations.axcodes2ornt(record["axis_codes"])
    original_orientation = nib.io_orientation(np.array(record["affine"]))
    reorientation = nib.orientations.ornt_transform(working_orientation, original_orientation)
    return reorient_array(array.transpose(0, 3, 2, 1), reorientation)


class ToOriginalGridd(SingleKeyTransform):
    """Converts logits ``(C, X, Y, Z)`` to uint8 class indices ``(1, X, Y, Z)`` on the image's original grid.

    Probabilities are resampled before they are thresholded. Voxels outside the crop are background. The mask of a 2D
    image keeps one slice, because MONAI Label writes a mask without that axis as a single column. In place of a
    tensor, the logits may be the iterator that ``monai_ext.inferers.iter_logit_tiles`` returns.

    Args:
        task: the classes and regions of the logits.
        mode: the interpolation of probabilities, ``"bilinear"`` or ``"nearest-exact"``.
        probabilities: also add ``probabilities``, a float32 array ``(C, X, Y, Z)`` on the original grid. A true
            ``with_probabilities`` entry requests the same for one case.
        min_confidence: the whole mask is cleared if its estimated Dice (see ``ConfidenceEstimator``) is lower, and
            its components are listed in ``removed_components``. The probabilities are unchanged.
        keys: the key of the logits.
        allow_missing_keys: do nothing if that key is missing, instead of raising ``KeyError``.
        image_key: the key of the image that ``ToWorkingGridd`` resampled.

    Raises:
        InputError: if ``min_confidence`` is out of range; when called, if the image has no valid record of
            ``ToWorkingGridd``, the logits are not finite, or the probabilities would be too large.
        ValueError: when called, if the logits and the image differ in spatial shape.
    """

    def __init__(
        self,
        task: Task,
        mode: str = "bilinear",
        probabilities: bool = False,
        min_confidence: float | str = 0.0,
        keys: KeysCollection = "pred",
        allow_missing_keys: bool = False,
        image_key: Hashable = "image",
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.task = task
        self.mode = mode
        self.probabilities = probabilities
        self.image_key = image_key
        self.set_min_confidence(min_confidence)

    def get_settings(self) -> dict[str, Any]:
        return super().get_settings() | {
            "task": self.task,
            "mode": self.mode,
            "probabilities": self.probabilities,
            "min_confidence": self.min_confidence,
            "image_key": self.image_key,
        }

    def set_min_confidence(self, min_confidence: Any) -> None:
        """Validate and set ``min_confidence``. ``"auto"`` means 0."""
        threshold = 0.0 if min_confidence == AUTO else min_confidence
        if not is_probability(threshold):
            raise InputError(f"min_confidence must be auto or a number from 0 to 1; got {min_confidence!r}.")
        self.min_confidence: Any = threshold

    def _get_tiles(self, data: Mapping[Any, Any], key: Hashable) -> Iterator[LogitTile]:
        logits = data[key]
        if isinstance(logits, Iterator):
            return logits
        working_shape = data[self.image_key].shape[1:]
        if logits.shape[1:] != working_shape:
            raise ValueError(
                f"{key!r} has the spatial shape {tuple(logits.shape[1:])}, but {self.image_key!r} has "
                f"{tuple(working_shape)}. {type(self).__name__} needs logits (C, X, Y, Z) on the working grid."
            )
        box = make_full_box(working_shape)
        return iter([LogitTile(box, box, torch.as_tensor(logits)[None])])

    def _allocate_probabilities(self, mask: Tensor) -> Tensor:
        """Return the probabilities of background everywhere on the grid of ``mask``."""
        if self.task.out_channels * mask.numel() > MAX_WORKING_ELEMENT_COUNT:
            raise InputError(
                f"The probabilities would have over {MAX_WORKING_ELEMENT_COUNT:,} values. Omit --probabilities."
            )
        probabilities = torch.zeros(self.task.out_channels, *mask.shape[1:])
        if self.task.softmax:
            probabilities[0] = 1
        return probabilities

    def restore_mask(
        self,
        data: Mapping[Any, Any],
        key: Hashable,
        on_tile: Callable[[LogitTile], LogitTile] = lambda tile: tile,
        on_chunk: Callable[[PredictionChunk], None] = lambda chunk: None,
    ) -> dict[Any, Any]:
        """Return the unfiltered mask under ``key``, and the ``probabilities`` if they are requested.

        ``on_chunk`` receives boxes of the uncropped original grid, in the working orientation.
        """
        record = get_grid_record(data[self.image_key])
        tiles = self._get_tiles(data, key)
        needs_probabilities = bool(self.probabilities or data.get("with_probabilities", False))
        mask = torch.zeros(1, *record["shape"][::-1], dtype=torch.uint8)
        probabilities = self._allocate_probabilities(mask) if needs_probabilities else None
        crop_starts = [start for start, _ in record["box"]]
        cropped_shape = [stop - start for start, stop in record["box"]]
        for tile in map(on_tile, tiles):
            resampler = TileResampler(tile, self.task, self.mode, record["working_shape"], cropped_shape)
            for chunk in resampler.iter_chunks(include_background=needs_probabilities):
                box = translate_box(chunk.box, crop_starts)
                mask[0][box[::-1]] = chunk.classes[0].permute(2, 1, 0).cpu()
                if probabilities is not None:
                    probabilities[(slice(None), *box[::-1])] = chunk.probabilities.permute(0, 3, 2, 1).cpu()
                on_chunk(chunk._replace(box=box))
            del tile, resampler  # frees the logits before the next tile is computed

        affine = torch.tensor(record["affine"], dtype=torch.float64)
        entries: dict[Any, Any] = {key: make_meta_tensor(restore_orientation(mask.numpy(), record), affine)}
        if probabilities is not None:
            entries["probabilities"] = restore_orientation(probabilities.numpy(), record)
        return entries

    def transform_entry(self, data: Mapping[Any, Any], key: Hashable) -> dict[Any, Any]:
        if not self.min_confidence:
            return self.restore_mask(data, key)
        estimator = ConfidenceEstimator(self.task)
        entries = self.restore_mask(data, key, on_tile=estimator)
        if estimator.case_confidence >= self.min_confidence:
            return entries
        classes = entries[key].as_tensor().numpy()[0]
        removals = []
        for region, box in find_padded_region_boxes(classes, self.task).items():
            region_mask = compute_region_mask(classes[box], self.task.regions[region])
            removals += describe_removed_components(region, region_mask, box)
        classes.fill(0)
        return entries | {"removed_components": removals}
