"""Conversion of in-memory images from other libraries to scans."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import nibabel as nib
import numpy as np
import torch
from monai.data import MetaTensor
from monai.utils import MetaKeys, SpaceKeys
from PIL import Image

from monai_ext.io.grid import LPS_TO_RAS, Grid, Scan
from monai_ext.io.images_2d import convert_image_2d_to_scan
from monai_ext.io.itk_formats import compute_itk_affine
from monai_ext.io.nifti import convert_affine_to_millimeters
from monai_ext.runtime.errors import InputError

_MAX_CHANNELS_2D = 4  # RGBA


@runtime_checkable
class ItkImage(Protocol):
    """An ITK or SimpleITK image, recognized without importing either library."""

    def GetDirection(self) -> Any: ...


class _ImageData(NamedTuple):
    """The values of an image, with its voxel-to-RAS affine and its NIfTI header if it has them."""

    values: Any
    affine: np.ndarray | None = None
    header: Any = None


def _move_channels_first(array: np.ndarray, channel_count: int) -> np.ndarray:
    """Move the last axis of a 4D array to the front, unless the first already has ``channel_count`` entries."""
    if array.ndim == 4 and len(array) != channel_count:
        return np.moveaxis(array, -1, 0)
    return array


def _unpack_nibabel_image(image: Any) -> _ImageData:
    array = np.asanyarray(image.dataobj)
    spatial_shape = (*array.shape, 1)[:3]
    array = np.moveaxis(array.reshape(*spatial_shape, -1), -1, 0)
    if not isinstance(image, nib.Nifti1Pair):
        return _ImageData(array, image.affine)
    return _ImageData(array, convert_affine_to_millimeters(image.header, image.affine), image.header)


def _unpack_itk_image(image: Any) -> _ImageData:
    axis_count = len(image.GetSpacing())
    if type(image).__module__.startswith("SimpleITK"):
        from SimpleITK import GetArrayFromImage

        array = GetArrayFromImage(image)
        direction = np.reshape(image.GetDirection(), (axis_count, axis_count))
    else:
        import itk

        array = itk.array_from_image(image)
        direction = itk.array_from_matrix(image.GetDirection())
    if axis_count == 2:
        return _ImageData(array, np.eye(4))
    array = array.T  # ITK's arrays have their axes in reverse order
    if axis_count == 4:
        array = np.moveaxis(array, -1, 0)
    return _ImageData(array, compute_itk_affine(image, direction))


def _unpack_meta_tensor(image: MetaTensor, is_2d: bool, channel_count: int) -> _ImageData:
    array = image.as_tensor().detach().cpu().numpy()
    if is_2d:  # MONAI's readers return (width, height), with the channels first or last
        if array.ndim == 4:
            array = array[..., 0]
        is_channel_last = array.ndim != 2 and len(array) > _MAX_CHANNELS_2D
        return _ImageData(array.swapaxes(0, 1) if is_channel_last else array.T)
    affine = np.array(image.affine.cpu(), np.float64)
    if image.meta.get(MetaKeys.SPACE) == SpaceKeys.LPS:
        affine = LPS_TO_RAS @ affine
    return _ImageData(_move_channels_first(array, channel_count), affine)


def _unpack_image(image: Any, is_2d: bool, channel_count: int) -> _ImageData:
    if isinstance(image, nib.spatialimages.SpatialImage):
        return _unpack_nibabel_image(image)
    if isinstance(image, MetaTensor):
        return _unpack_meta_tensor(image, is_2d, channel_count)
    if isinstance(image, torch.Tensor):
        return _ImageData(image.detach().cpu().numpy())
    if isinstance(image, ItkImage):
        return _unpack_itk_image(image)
    return _ImageData(image)


def _convert_array_to_image_2d(array: np.ndarray) -> Image.Image:
    channel_shape = array.shape[2:]
    if array.ndim not in (2, 3) or channel_shape not in ((), (1,), (3,), (4,)):
        raise InputError(f"A 2D image must be shaped (height, width) or (height, width, 3): got {array.shape}.")
    if channel_shape == (1,):
        array = array[..., 0]
    if array.ndim == 3 and array.dtype != np.uint8:  # Pillow has only 8-bit color
        max_value = array.max()
        full_scale_value = 1 if max_value <= 1 else max(255, max_value)
        array = np.rint(array * (255 / full_scale_value)).clip(0).astype(np.uint8)
    if array.dtype not in (np.uint8, np.uint16):
        array = array.astype(np.float32)
    return Image.fromarray(array)


def _make_grid_from_spacing(shape: tuple[int, ...], spacing: Sequence[float] | None, axes: str) -> Grid:
    if spacing is None:
        raise InputError("An array has no voxel size. Give it in millimeters, as in spacing=(0.8, 0.8, 2.5).")
    spacing_fields = [str(voxel_size) for voxel_size in np.ravel(spacing).tolist()]
    return Grid(shape, np.eye(4)).override_geometry(",".join([*spacing_fields, axes]))


def _convert_volume_to_scan(data: _ImageData, channel_count: int, spacing: Sequence[float] | None, axes: str) -> Scan:
    array = np.asarray(data.values)
    if array.ndim not in (3, 4):
        raise InputError(f"This model reads volumes, but the image has the shape {array.shape}.")
    grid = None if data.affine is None else Grid(array.shape[-3:], data.affine, data.header)
    if grid is None or (spacing is not None and grid.has_placeholder_geometry):
        array = _move_channels_first(array, channel_count)
        grid = _make_grid_from_spacing(array.shape[-3:], spacing, axes)
    return Scan(array.reshape(-1, *grid.shape), grid)


def convert_to_scan(
    image: Any, is_2d: bool, channel_count: int, spacing: Sequence[float] | None = None, axes: str = "RAS"
) -> Scan:
    """Convert an in-memory image to a scan.

    Args:
        image: a nibabel, ITK, SimpleITK or Pillow image, a ``MetaTensor``, a tensor or an array.
        is_2d: convert to a 2D image from 0 to 255, instead of a volume.
        channel_count: the expected number of channels, which identifies the channel axis of a 4D array.
        spacing: the voxel size in millimeters, for a volume without geometry or with placeholder geometry.
        axes: the axis codes that go with ``spacing``.

    Returns:
        A scan whose array is shaped ``(C, X, Y, Z)``.

    Raises:
        InputError: if the type, the shape or the values are unsupported, or a required ``spacing`` is missing.
    """
    data = _unpack_image(image, is_2d, channel_count)
    values = data.values
    if not isinstance(values, Image.Image | np.ndarray) or np.asarray(values).dtype.kind not in "biuf":
        raise InputError(f"Cannot predict from a {type(image).__name__}. Give a path, an image or a numeric array.")
    if not np.isfinite(np.asarray(values)).all():
        raise InputError("The image has NaN or infinite values. Replace them with the background value.")
    if not is_2d:
        return _convert_volume_to_scan(data, channel_count, spacing, axes)
    image_2d = values if isinstance(values, Image.Image) else _convert_array_to_image_2d(np.asarray(values))
    return convert_image_2d_to_scan(image_2d, Grid((*image_2d.size, 1), np.eye(4)), channel_count)
