"""Resampling from a scan's original grid to the model's working grid."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import nibabel as nib
import numpy as np
import torch
import torch.nn.functional as F
from monai.config import KeysCollection
from monai.data import MetaTensor
from torch import Tensor

from monai_ext.inferers.tiling import make_full_box
from monai_ext.io.grid import Grid, reorient_array
from monai_ext.runtime.errors import InputError
from monai_ext.transforms.background import compute_foreground_box, denoise_background, estimate_background_levels
from monai_ext.transforms.base import ConfigurableMapTransform, make_meta_tensor

CHUNK_ELEMENT_COUNT = 2**22
MAX_WORKING_ELEMENT_COUNT = 2**30
SPATIAL_TRANSFORM_HINT = (
    "A mask could then not be restored to its image's grid. Remove that transform: ToWorkingGridd reorients, crops "
    "and resamples according to its spacing, size and crop, and the inferer pads."
)
_MONAI_SPATIAL_MODULES = ("monai.transforms.spatial", "monai.transforms.croppad")


class GridRecord(TypedDict):
    """What ``ToWorkingGridd`` records in an image's ``applied_operations``, so that it can be inverted."""

    affine: list[list[float]]  # of the original grid
    shape: list[int]  # of the original grid, in the working orientation
    box: list[list[int]]  # the start and the stop of the crop on each axis of that shape
    axis_codes: str  # of the working orientation, such as "RAS"
    working_affine: list[list[float]]
    working_shape: list[int]


def get_working_axes(slice_axis: int) -> list[int]:
    """Return the RAS axes in the order of the working grid, which ends with ``slice_axis``."""
    in_plane_axes = [axis for axis in range(3) if axis != slice_axis]
    return [*in_plane_axes, slice_axis]


def compute_nearest_indices(target_size: int, source_size: int) -> np.ndarray:
    """Return, for each target voxel along an axis, the index of the source voxel that contains its center."""
    target_centers = np.arange(target_size) + 0.5
    return (target_centers * source_size / target_size).astype(int)


def get_grid_record(image: MetaTensor) -> GridRecord:
    """Return the record that ``ToWorkingGridd`` attached to ``image``.

    Raises:
        InputError: if there is not exactly one record, or a later transform has changed the image's grid.
    """
    operations = [operation for operation in image.applied_operations if operation["class"] == ToWorkingGridd.__name__]
    if len(operations) != 1:
        raise InputError("The preprocessing needs one ToWorkingGridd, whose record restores each mask to its grid.")
    record = operations[0]["extra_info"]
    if list(image.shape[1:]) != record["working_shape"] or not np.allclose(image.affine, record["working_affine"]):
        raise InputError(f"A transform after ToWorkingGridd has changed the image's grid. {SPATIAL_TRANSFORM_HINT}")
    return record


def check_no_spatial_transforms(transforms: Sequence[Any]) -> None:
    """Raise ``InputError`` for any of MONAI's spatial transforms, even one that leaves the training cases unchanged."""
    for transform in transforms:
        if any(parent.__module__.startswith(_MONAI_SPATIAL_MODULES) for parent in type(transform).__mro__):
            name = type(transform).__name__
            raise InputError(f"The preprocessing has the spatial transform {name}. {SPATIAL_TRANSFORM_HINT}")


def _convert_to_volume(tensor: MetaTensor) -> np.ndarray:
    """Return ``(C, X, Y, Z)``, with one slice if ``tensor`` is 2D."""
    array = tensor.as_tensor().cpu().numpy()
    return array[..., None] if array.ndim == 3 else array


def _get_original_shape(image: MetaTensor, decoded_shape: Sequence[int], grid: Grid | None) -> Sequence[int]:
    """Return the spatial shape of the image's file, which exceeds ``decoded_shape`` for a JPEG at a reduced scale."""
    if grid and decoded_shape[2] == 1 and "spatial_shape" in image.meta:
        return grid.shape
    return decoded_shape


def _resample_label(label: np.ndarray, record: GridRecord) -> np.ndarray:
    """Crop a reoriented ``label`` ``(X, Y, Z)``, and resample it to the working grid by nearest neighbor."""
    box = tuple(slice(start, stop) for start, stop in record["box"])
    transposed_label = label[box].T  # files store Z outermost
    for axis, (span, working_size) in enumerate(zip(box[::-1], record["working_shape"][::-1])):
        cropped_size = span.stop - span.start
        if working_size != cropped_size:
            transposed_label = transposed_label.take(compute_nearest_indices(working_size, cropped_size), axis)
    return transposed_label.T


class ToWorkingGridd(ConfigurableMapTransform):
    """Reorients an image and its labels to RAS, crops them and resamples them. ``ToOriginalGridd`` is the inverse.

    The inputs are MetaTensors ``(C, X, Y, Z)`` or ``(C, X, Y)``. The output image is float32 ``(C, X, Y, Z)``.

    Args:
        spacing: the voxel size in millimeters: one number for the in-plane axes, or one for each axis of the working
            grid, with ``None`` for an axis that is not resampled.
        size: the in-plane size in voxels, which overrides the in-plane spacing. For a 2D image: width, height.
        crop: crop to the voxels that differ from the background, and shift the background to zero. A channel's
            background level is the median of its eight corners, and includes the noise around that value.
        clip: the range to which intensities are clipped before resampling.
        mode: the image's interpolation: ``"bilinear"``, with antialiasing when downsampling, or ``"nearest-exact"``.
        slice_axis: the RAS axis that comes last: 0 for sagittal, 1 for coronal and 2 for axial slices.
        field: the range of plausible in-plane fields of view, in millimeters. Outside it, the header must be wrong.
        keys: the key of the image, followed by those of any single-channel labels on its grid, which are resampled
            by nearest neighbor. A label that is not a MetaTensor, such as a path that was not loaded, is skipped.
        allow_missing_keys: accept a dictionary that lacks labels. The image is always required.

    Raises:
        InputError: if ``spacing`` or ``slice_axis`` is invalid; when called, if the field of view is outside
            ``field``, the working grid would be too large, or an earlier transform has changed the grid.
    """

    def __init__(
        self,
        spacing: float | Sequence[float | None] | None = None,
        size: Sequence[int] | None = None,
        crop: bool = False,
        clip: Sequence[float] | None = None,
        mode: str = "bilinear",
        slice_axis: int = 2,
        field: Sequence[float] = (10, 2000),
        keys: KeysCollection = ("image", "label"),
        allow_missing_keys: bool = True,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.spacing = list(spacing) if isinstance(spacing, Sequence) else [spacing, spacing, None]
        if len(self.spacing) != 3:
            raise InputError(f"spacing must be one number or three; got {spacing}.")
        if slice_axis not in range(3):
            raise InputError(f"slice_axis must be 0, 1 or 2; got {slice_axis}.")
        self.size = size
        self.crop = crop
        self.clip = clip
        self.mode = mode
        self.slice_axis = slice_axis
        self.field = field

    def get_settings(self) -> dict[str, Any]:
        return super().get_settings() | {
            "spacing": self.spacing,
            "size": self.size,
            "crop": self.crop,
            "clip": self.clip,
            "mode": self.mode,
            "slice_axis": self.slice_axis,
            "field": self.field,
        }

    @property
    def axis_codes(self) -> str:
        """The orientation of the working grid, such as ``"RAS"``."""
        return "".join("RAS"[axis] for axis in get_working_axes(self.slice_axis))

    def _resize_planes(self, planes: Tensor, size: tuple[int, ...]) -> Tensor:
        if planes.shape[2:] == size:
            return planes
        return F.interpolate(planes, size, mode=self.mode, antialias=self.mode == "bilinear")

    def _resample_in_plane(self, array: np.ndarray, size: Sequence[int], background_levels: np.ndarray) -> Tensor:
        """Return ``array`` ``(C, X, Y, Z)``, minus its background, clipped and resized, as ``(Z, C, *size)``."""
        needs_resizing = array.shape[1:3] != tuple(size)
        # Planes are resized as files store them, with Y outermost, and are transposed afterwards.
        planes = array.transpose(3, 0, 2, 1) if needs_resizing else array.transpose(3, 0, 1, 2)
        result = torch.empty(*planes.shape[:2], *size)
        levels = torch.from_numpy(background_levels.astype(np.float32))[:, None, None]
        chunk_size = max(1, CHUNK_ELEMENT_COUNT // planes[0].size)
        for start in range(0, len(planes), chunk_size):
            source = planes[start : start + chunk_size]
            destination = result[start : start + chunk_size]
            chunk = torch.empty(source.shape) if needs_resizing else destination
            chunk.numpy()[...] = source
            chunk.sub_(levels)
            if self.clip:
                chunk.clamp_(*self.clip)
            if needs_resizing:
                destination.copy_(self._resize_planes(chunk, (size[1], size[0])).mT)
        return result

    def _resample_image(self, array: np.ndarray, shape: Sequence[int], background_levels: np.ndarray) -> Tensor:
        planes = self._resample_in_plane(array, shape[:2], background_levels)
        rows = planes.view(1, 1, len(planes), -1)  # one row for each slice, so that only the third axis is resized
        resized_rows = self._resize_planes(rows, (shape[2], rows.shape[-1]))
        return resized_rows.view(-1, *planes.shape[1:]).permute(1, 2, 3, 0)

    def _check_field_of_view(self, image_name: str, shape: Sequence[int], spacing: np.ndarray) -> None:
        if self.size or not any(self.spacing):
            return
        field_of_view = shape[:2] * spacing[:2]
        if not self.field[0] <= field_of_view.max() <= self.field[1]:
            raise InputError(
                f"{image_name} has a field of view of {field_of_view[0]:.4g} by {field_of_view[1]:.4g} mm, outside "
                f"the range field={list(self.field)}. Correct its voxel size or units."
            )

    def _compute_working_shape(
        self, image_name: str, channel_count: int, cropped_shape: Sequence[int], spacing: np.ndarray
    ) -> list[int]:
        working_shape = [
            max(1, round(size * original_spacing / working_spacing)) if working_spacing else size
            for size, original_spacing, working_spacing in zip(cropped_shape, spacing, self.spacing)
        ]
        if self.size:
            working_shape[:2] = self.size
        max_slice_count = max(working_shape[2], cropped_shape[2])  # the slice axis is resampled last
        if channel_count * working_shape[0] * working_shape[1] * max_slice_count > MAX_WORKING_ELEMENT_COUNT:
            raise InputError(
                f"{image_name} would be {'x'.join(map(str, working_shape))} voxels on the model's grid, which is over "
                f"{MAX_WORKING_ELEMENT_COUNT:,} values. Correct its voxel size or units, or crop it."
            )
        return working_shape

    def _transform_image(self, image: MetaTensor, grid: Grid | None) -> tuple[MetaTensor, GridRecord, np.ndarray]:
        """Return the image on the working grid, its record, and the nibabel orientation transform that was applied."""
        decoded_array = _convert_to_volume(image)
        affine = np.asarray(image.affine, dtype=np.float64)
        if grid and not (np.allclose(affine, grid.affine) and grid.shape[2] in (1, decoded_array.shape[3])):
            raise InputError(f"A transform before ToWorkingGridd has changed the grid. {SPATIAL_TRANSFORM_HINT}")

        working_orientation = nib.orientations.axcodes2ornt(self.axis_codes)
        reorientation = nib.orientations.ornt_transform(nib.io_orientation(affine), working_orientation)
        array = reorient_array(denoise_background(decoded_array) if self.crop else decoded_array, reorientation)
        original_shape = _get_original_shape(image, decoded_array.shape[1:], grid)
        reoriented_affine = affine @ nib.orientations.inv_ornt_aff(reorientation, original_shape)
        reoriented_shape = [original_shape[axis] for axis in np.argsort(reorientation[:, 0])]

        decoded_box = compute_foreground_box(array) if self.crop else make_full_box(array.shape[1:])
        box = [
            [round(span.start * size / decoded_size), round(span.stop * size / decoded_size)]
            for span, size, decoded_size in zip(decoded_box, reoriented_shape, array.shape[1:])
        ]
        cropped_shape = [stop - start for start, stop in box]
        image_name = image.meta.get("filename_or_obj", "The image")
        spacing = nib.affines.voxel_sizes(reoriented_affine)
        self._check_field_of_view(image_name, reoriented_shape, spacing)
        working_shape = self._compute_working_shape(image_name, len(array), cropped_shape, spacing)

        scale = np.divide(cropped_shape, working_shape)
        first_voxel_center = [start for start, _ in box] + (scale - 1) / 2
        working_affine = reoriented_affine @ nib.affines.from_matvec(np.diag(scale), first_voxel_center)
        record = GridRecord(
            affine=affine.tolist(),
            shape=reoriented_shape,
            box=box,
            axis_codes=self.axis_codes,
            working_affine=working_affine.tolist(),
            working_shape=working_shape,
        )
        background_levels = estimate_background_levels(array) if self.crop else np.zeros(len(array), np.float32)
        working_image = MetaTensor(
            self._resample_image(array[(slice(None), *decoded_box)], working_shape, background_levels),
            meta={**image.meta, "affine": torch.tensor(working_affine)},
            applied_operations=[{"class": type(self).__name__, "extra_info": record}],
        )
        return working_image, record, reorientation

    def __call__(self, data: Mapping[Any, Any]) -> dict[Any, Any]:
        image_key = self.keys[0]
        working_image, record, reorientation = self._transform_image(data[image_key], data.get("grid"))
        result = {**data, image_key: working_image}
        for key in self.key_iterator(data):
            if key != image_key and isinstance(data[key], MetaTensor):
                label = reorient_array(_convert_to_volume(data[key]), reorientation)[0]
                result[key] = make_meta_tensor(_resample_label(label, record)[None], working_image.affine)
        return result
