"""NRRD and MetaImage files, read with ITK. ITK takes seconds to load, so it is imported only when needed."""

from __future__ import annotations

import math
import re
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from monai_ext.io.grid import LPS_TO_RAS, Grid, Scan, check_declared_shape
from monai_ext.io.read_errors import check_file_size, translate_read_errors
from monai_ext.runtime.errors import InputError

ITK_LOCK = threading.Lock()  # ITK loads its modules on first use, which is not thread-safe
NRRD_EXTENSIONS = (".nrrd", ".nhdr")

_MAX_HEADER_BYTES = 2**22
_HEADER_END_PATTERN = re.compile(rb"\r?\n\r?\n|(?<=ElementDataFile = LOCAL)")
_HEADER_FIELD_PATTERN = re.compile(r"(?m)^(\w[\w ]{0,80}?)(?::=|: | ?= )(.*)$")
_MILLIMETERS_PER_UNIT = {
    **dict.fromkeys(("", "mm", "millimeter", "millimeters", "millimetre", "millimetres"), 1.0),
    **dict.fromkeys(("um", "µm", "micron", "microns"), 0.001),
    "cm": 10.0,
    "m": 1000.0,
}


def read_header_fields(path: Path) -> dict[str, str]:
    """Return the key-value pairs in the text header of an NRRD or MetaImage file."""
    with translate_read_errors(path), path.open("rb") as file:
        leading_bytes = file.read(_MAX_HEADER_BYTES)
    header_text = _HEADER_END_PATTERN.split(leading_bytes, maxsplit=1)[0].decode(errors="replace")
    return {key: value.strip() for key, value in _HEADER_FIELD_PATTERN.findall(header_text)}


def compute_itk_affine(image: Any, direction: np.ndarray) -> np.ndarray:
    """Return the voxel-to-RAS affine of an ITK or SimpleITK image, whose direction cosines are ``direction``."""
    axis_vectors = direction * np.array(image.GetSpacing())
    origin = np.array(image.GetOrigin())
    return LPS_TO_RAS @ nib.affines.from_matvec(axis_vectors[:3, :3], origin[:3])


def _get_millimeters_per_unit(path: Path, header_fields: Mapping[str, str]) -> np.ndarray:
    """Return the length of the header's unit on each spatial axis. ITK ignores the units."""
    units_text = header_fields.get("space units") or header_fields.get("units", "")
    units = re.findall(r'"(.*?)"', units_text.lower())
    if "space units" not in header_fields:  # "units" also lists the nonspatial axes
        units = [unit for unit in units if unit and unit in _MILLIMETERS_PER_UNIT]
    spatial_units = units[:3]
    unknown_units = set(spatial_units) - _MILLIMETERS_PER_UNIT.keys()
    if unknown_units:
        raise InputError(f"{path} has the unsupported spatial unit '{unknown_units.pop()}'. Save it in millimeters.")
    if len(spatial_units) < 3:
        return np.ones(3)
    return np.array([_MILLIMETERS_PER_UNIT[unit] for unit in spatial_units])


def _check_voxel_data_file(path: Path, header_fields: Mapping[str, str], declared_bytes: int) -> None:
    """Reject voxel data that has an unsupported encoding, or is too small for ``declared_bytes``."""
    is_compressed_metaimage = header_fields.get("CompressedData", "").lower() == "true"
    encoding = header_fields.get("encoding", "gzip" if is_compressed_metaimage else "raw")
    if encoding in ("bz2", "bzip2"):
        raise InputError(f"{path} has the unsupported encoding bzip2. Save it with gzip.")

    nrrd_filename = header_fields.get("data file") or header_fields.get("datafile")
    data_filename = nrrd_filename or header_fields.get("ElementDataFile", "LOCAL")
    if re.match(r"LIST|.*%", data_filename):  # the voxels are split over several files
        return
    data_path = path if data_filename.upper() == "LOCAL" else path.parent / data_filename
    check_file_size(data_path, declared_bytes, is_compressed=encoding != "raw")


def _read_validated_shape(path: Path, image_io: Any, header_fields: Mapping[str, str]) -> tuple[int, ...]:
    """Read the header into ``image_io``, and return the shape without the components of each voxel."""
    with translate_read_errors(path):
        image_io.SetFileName(str(path))
        image_io.ReadImageInformation()
    shape = tuple(image_io.GetDimensions(axis) for axis in range(image_io.GetNumberOfDimensions()))
    component_count = image_io.GetNumberOfComponents()
    check_declared_shape(path, (*shape, component_count))
    axis_count = len(shape) + 1 if component_count > 1 else len(shape)
    if len(shape) < 3 or axis_count > 4:
        raise InputError(f"{path} has {axis_count} axes, but a volume has three spatial axes and optional channels.")
    _check_voxel_data_file(path, header_fields, math.prod(shape) * component_count * image_io.GetComponentSize())
    return shape


def _select_image_type(image_io: Any) -> Any:
    """Return the ITK type to read into. ITK's Python build lacks some pixel types, but converts them on reading."""
    import itk

    pixel_types = {"unsigned_char": itk.UC, "short": itk.SS, "unsigned_short": itk.US, "double": itk.D}
    stored_type_name = image_io.GetComponentTypeAsString(image_io.GetComponentType())
    pixel_type = pixel_types.get(stored_type_name, itk.F)
    if image_io.GetNumberOfComponents() == 1:
        return itk.Image[pixel_type, image_io.GetNumberOfDimensions()]
    component_type = itk.UC if pixel_type is itk.UC else itk.F
    return itk.VectorImage[component_type, 3]


def read_itk(path: Path) -> Scan:
    """Read an NRRD or MetaImage volume. Its channels are either a fourth axis or the components of each voxel."""
    header_fields = read_header_fields(path)
    with ITK_LOCK:
        import itk

        io_class = itk.NrrdImageIO if path.suffix.lower() in NRRD_EXTENSIONS else itk.MetaImageIO
        image_io = io_class.New()
        shape = _read_validated_shape(path, image_io, header_fields)
        reader = itk.ImageFileReader[_select_image_type(image_io)].New(FileName=str(path), ImageIO=image_io)
        with translate_read_errors(path):
            reader.Update()
        image = reader.GetOutput()
        array = itk.array_from_image(image).T
        affine = compute_itk_affine(image, itk.array_from_matrix(image.GetDirection()))
    affine[:3] *= _get_millimeters_per_unit(path, header_fields)[:, None]
    channel_first_array = array.reshape(-1, *shape) if len(shape) == 3 else np.moveaxis(array, -1, 0)
    return Scan(channel_first_array, Grid(shape[:3], affine))
