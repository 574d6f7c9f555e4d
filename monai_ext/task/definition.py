"""The ``Task`` class."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from monai_ext.runtime.errors import InputError, make_unknown_name_error
from monai_ext.runtime.one_hot import encode_one_hot
from monai_ext.task import label_values, slice_stacks
from monai_ext.task.names import BACKGROUND, canonicalize_name, has_glioma_classes, map_structures_to_class_indices
from monai_ext.task.regions import (
    decode_sigmoid_probabilities,
    decode_softmax_probabilities,
    order_sigmoid_outputs,
    resolve_regions,
)

MODALITIES = ("mri", "ct", "pet", "image")
MAX_CLASSES = 255  # class indices are uint8
MISSING_CHANNEL_HINT = (
    "Supply it, or pass --missing_modalities true, unless the model was trained with --drop_sequences 0."
)


class Task:
    """The inputs and outputs of a model. In the pipeline, a label holds class indices, with 0 for the background.

    Args:
        modality: ``"mri"``, ``"ct"`` or ``"pet"`` for volumes, or ``"image"`` for grayscale or color 2D images.
        channels: the names of the input channels, in the model's order. A 2D image has one or three.
        classes: the foreground class names, or a mapping from each to the structure names that it includes.
        regions: the class names of each scored region. By default, each class is one region.
        softmax: predict the background and each class with a softmax. Otherwise, predict one sigmoid per region.
        context: the number of slices before and after a slice that are stacked with it as channels.
        context_mm: the target distance between stacked slices, in mm. By default, they are adjacent.
        missing_channels: accept cases that lack some channels, which are then filled with zeros.
        duplicate_similarity: the minimum similarity, from 0 to 1, at which two cases are near-duplicates.
        spatial_dims: 2 for a network that reads 2D images or slices, or 3 for one that reads 3D patches.
        suv: convert PET DICOM to body-weight SUV. Otherwise, the values keep the units of each file.

    Raises:
        InputError: if ``modality`` is unknown; if there are more than 255 ``classes``; if ``spatial_dims`` is not 2
            or 3, or is 3 for 2D images or with ``context``; if 2D images have neither one nor three ``channels``; if
            a region lists an unknown class; or if, without ``softmax``, a region does not add exactly one class to
            the regions nested in it.
    """

    def __init__(
        self,
        modality: str,
        channels: Sequence[str],
        classes: Sequence[str] | Mapping[str, Sequence[str]],
        regions: Mapping[str, Sequence[str]] | None = None,
        softmax: bool = False,
        context: int = 0,
        context_mm: float | None = None,
        missing_channels: bool = False,
        duplicate_similarity: float = 0.97,
        spatial_dims: int = 2,
        suv: bool = True,
    ) -> None:
        if modality not in MODALITIES:
            raise make_unknown_name_error("modality", modality, MODALITIES)
        self.modality = modality
        self.channels = list(channels)
        self.classes = list(classes)
        self.softmax = softmax
        self.context = context
        self.context_mm = context_mm
        self.missing_channels = missing_channels
        self.duplicate_similarity = duplicate_similarity
        self.spatial_dims = spatial_dims
        self.suv = suv
        self.is_2d = modality == "image"
        self._validate_arguments()

        self.class_index_by_structure = map_structures_to_class_indices(classes)
        self.is_glioma = has_glioma_classes(self.classes)
        self.regions = resolve_regions(self.classes, regions)
        self.output_names = [BACKGROUND, *self.classes] if softmax else list(self.regions)
        self.in_channels = len(channels) * (2 * context + 1)
        self.out_channels = len(self.output_names)
        self._sigmoid_outputs = [] if softmax else order_sigmoid_outputs(self.regions)

    def _validate_arguments(self) -> None:
        if len(self.classes) > MAX_CLASSES:
            raise InputError(
                f"The task has {len(self.classes)} classes, but the limit is {MAX_CLASSES}. With --labels, merge some "
                "classes or map them to background."
            )
        valid_spatial_dims = (2,) if self.is_2d or self.context else (2, 3)
        if self.spatial_dims not in valid_spatial_dims:
            raise InputError(
                "spatial_dims must be 2, or 3 for volumes with a context of 0, but got "
                f"spatial_dims={self.spatial_dims!r}, modality={self.modality!r} and context={self.context}."
            )
        if self.is_2d and len(self.channels) not in (1, 3):
            raise InputError(f"A 2D image has one channel or three, but channels is {self.channels}.")

    def get_class_index(self, name: str) -> int | None:
        """Return the index of the class that includes the structure ``name``, or ``None`` if there is none.

        An exact class name takes precedence over any synonym.
        """
        if name in self.classes:
            return self.classes.index(name) + 1
        return self.class_index_by_structure.get(canonicalize_name(name))

    def compute_region_masks(self, label: Tensor) -> Tensor:
        """Return boolean masks ``(B, region_count, ...)`` from the class indices ``label`` ``(B, 1, ...)``."""
        region_masks = []
        for class_indices in self.regions.values():
            class_masks = [label == class_index for class_index in class_indices]
            region_masks.append(reduce(torch.logical_or, class_masks))
        return torch.cat(region_masks, 1)

    def encode_label(self, label: Tensor) -> Tensor:
        """Return the float target ``(B, out_channels, ...)`` from the class indices ``label`` ``(B, 1, ...)``."""
        if self.softmax:
            return encode_one_hot(label, self.out_channels).float()
        return self.compute_region_masks(label).float()

    def decode_probabilities(self, probabilities: Tensor) -> Tensor:
        """Return uint8 class indices ``(B, 1, ...)`` from ``probabilities`` ``(B, out_channels, ...)``."""
        if self.softmax:
            return decode_softmax_probabilities(probabilities)
        return decode_sigmoid_probabilities(probabilities, self._sigmoid_outputs)

    def arrange_slice_stacks(self, stacks: Tensor) -> Tensor:
        """Return ``stacks`` ``(B, Z, C, X, Y)`` in the network's input layout. In 2D, the slices become channels."""
        return slice_stacks.arrange_slice_stacks(stacks, self.spatial_dims)

    def compute_slice_stride(self, slice_spacing_mm: float) -> int:
        """Return the distance between stacked slices, in slices."""
        return slice_stacks.compute_slice_stride(self.context_mm, slice_spacing_mm)

    def compute_context_indices(self, slice_count: int, slice_spacing_mm: float) -> np.ndarray:
        """Return the slice indices ``(slice_count, 2 * context + 1)`` of each slice's input. End slices repeat."""
        slice_stride = self.compute_slice_stride(slice_spacing_mm)
        return slice_stacks.compute_stack_indices(slice_count, self.context, slice_stride)

    def map_values_to_class_indices(self, scheme: Mapping[int, str]) -> dict[int, int]:
        """Return the class index of each label value of a dataset.

        Args:
            scheme: the structure name of each label value.

        Raises:
            InputError: if a structure belongs to no class.
        """
        return label_values.map_values_to_class_indices(scheme, self.classes, self.get_class_index)

    def get_output_label_values(self, scheme: Mapping[int, str]) -> list[int]:
        """Return the value of each class index in a saved mask: the dataset's, or 0 and 255 for a binary 2D task.

        Args:
            scheme: the structure name of each label value.

        Raises:
            InputError: if a structure belongs to no class, a class has no value, or a PNG cannot store a 2D value.
        """
        if self.is_2d and len(self.classes) == 1:
            return list(label_values.BINARY_PNG_LABEL_VALUES)
        class_index_by_value = self.map_values_to_class_indices(scheme)
        output_values = label_values.select_output_label_values(scheme, self.classes, class_index_by_value)
        if self.is_2d:
            label_values.validate_png_label_values(output_values)
        return output_values
