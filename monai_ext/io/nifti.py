"""NIfTI files. nibabel parses the header, and ISA-L's fast gzip decompresses the voxels and verifies the checksum."""

from __future__ import annotations

import io
import math
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip

from monai_ext.io.atomic import write_bytes
from monai_ext.io.grid import Grid, Scan, check_declared_shape, get_spatial_unit_code
from monai_ext.io.read_errors import check_file_size, translate_read_errors
from monai_ext.runtime.errors import InputError

_METER_CODE = 1
_MILLIMETER_CODE = 2
_MICROMETER_CODE = 3
_MILLIMETERS_BY_UNIT_CODE = {_METER_CODE: 1000.0, _MICROMETER_CODE: 0.001}
_GEOMETRY_FIELD_PREFIXES = ("srow", "quatern", "qoffset", "sform", "qform")
_GZIP_MAGIC = b"\x1f\x8b"
_READ_CHUNK_BYTES = 2**20
_PIXDIM_RELATIVE_TOLERANCE = 0.01


def find_voxel_data_file(header_path: Path) -> Path | None:
    """Return the ``.img`` file of a ``.hdr`` file, or ``None`` if there is none."""
    candidates = (header_path.with_suffix(extension) for extension in (".img", ".IMG", ".img.gz"))
    return next((candidate for candidate in candidates if candidate.exists()), None)


def _is_detached_header(path: Path) -> bool:
    return path.suffix.lower() == ".hdr"


def _open_decompressed(path: Path) -> Any:
    """Open ``path``, detecting gzip by content, because browsers decompress files without renaming them."""
    with path.open("rb") as file:
        is_compressed = file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
    return igzip.open(path) if is_compressed else path.open("rb")


def _read_header(path: Path) -> Any:
    with translate_read_errors(path), _open_decompressed(path) as file:
        leading_bytes = file.read(nib.Nifti2Header.sizeof_hdr)
        header_class = nib.Nifti2Header if nib.Nifti2Header.may_contain_header(leading_bytes) else nib.Nifti1Header
        header_bytes = leading_bytes[: header_class.sizeof_hdr]
        is_analyze = _is_detached_header(path) and not header_class.may_contain_header(leading_bytes)
        if is_analyze:  # this format has no orientation
            return header_class.from_header(nib.Spm2AnalyzeHeader(header_bytes))
        return header_class(header_bytes)


def _read_voxels(path: Path, offset: int, voxel_count: int, dtype: np.dtype) -> np.ndarray:
    """Return the stored values from the byte ``offset``, as a 1D array in native byte order."""
    with translate_read_errors(path), _open_decompressed(path) as file:
        check_file_size(path, voxel_count * dtype.itemsize, is_compressed=isinstance(file, igzip.IGzipFile))
        file.seek(offset)
        array = np.empty(voxel_count, dtype)
        if file.readinto(array.view(np.uint8).data) != array.nbytes:
            raise EOFError("it ends before its last voxel")
        while file.read(_READ_CHUNK_BYTES):  # gzip verifies the checksum only at the end of the file
            pass
    return array.astype(dtype.newbyteorder("="), copy=False)


def convert_affine_to_millimeters(header: Any, affine: np.ndarray) -> np.ndarray:
    """Convert ``affine`` from the spatial unit of a NIfTI ``header`` to millimeters."""
    scale = _MILLIMETERS_BY_UNIT_CODE.get(get_spatial_unit_code(header), 1.0)
    return np.diag([scale, scale, scale, 1.0]) @ affine


def read_nifti(path: Path) -> Scan:
    """Read a ``.nii`` or ``.nii.gz`` file, or a NIfTI or Analyze pair by its ``.hdr`` file."""
    header = _read_header(path)
    data_path = find_voxel_data_file(path) if _is_detached_header(path) else path
    if data_path is None:
        raise InputError(f"{path} is only a header. Put its .img file in the same directory.")
    with translate_read_errors(path):
        shape = header.get_data_shape()
        dtype = header.get_data_dtype()
        affine = header.get_best_affine()
        offset = header.get_data_offset()
        slope, intercept = header.get_slope_inter()
    check_declared_shape(path, shape)
    if dtype.kind not in "iuf":
        raise InputError(f"{path} has color or complex voxels. Save it with one real number per voxel.")

    if not _is_detached_header(path):
        offset = max(offset, header.single_vox_offset)
    array = _read_voxels(data_path, offset, math.prod(shape), dtype)
    if slope is not None and (slope, intercept) != (1, 0):
        array = (array * slope + intercept).astype(np.float32)
    spatial_shape = (*shape, 1, 1)[:3]
    array = np.moveaxis(array.reshape((*spatial_shape, -1), order="F"), -1, 0)

    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise InputError(f"{path} has no usable geometry: its affine is singular or not finite. Repair the header.")
    warnings = []
    if not np.allclose(nib.affines.voxel_sizes(affine), header["pixdim"][1:4], rtol=_PIXDIM_RELATIVE_TOLERANCE):
        warnings.append(f"{path}: pixdim differs from the sform; using the sform.")
    grid = Grid(spatial_shape, convert_affine_to_millimeters(header, affine), header)
    return Scan(array, grid, warnings)


def _set_header_geometry(header: Any, grid: Grid) -> None:
    if grid.header is None:
        header.set_qform(grid.source_affine, code="scanner")
        header.set_sform(grid.source_affine, code="scanner")
        header.set_xyzt_units("mm")
        return
    for field_name in header:
        if field_name.startswith(_GEOMETRY_FIELD_PREFIXES):
            header[field_name] = grid.header[field_name]
    header["pixdim"][:4] = grid.header["pixdim"][:4]
    header["xyzt_units"] = get_spatial_unit_code(grid.header) or _MILLIMETER_CODE


def write_nifti(path: Path, array: np.ndarray, grid: Grid, slope: float = 1.0) -> None:
    """Write ``(X, Y, Z)`` or ``(X, Y, Z, C)`` as ``.nii.gz``, with the source's geometry but no text fields."""
    header = nib.Nifti1Header() if grid.header is None else type(grid.header)()
    header.set_data_dtype(array.dtype)
    header.set_data_shape(array.shape)
    header.set_slope_inter(slope, 0)
    _set_header_geometry(header, grid)
    buffer = io.BytesIO()
    header.write_to(buffer)
    buffer.write(array.ravel(order="F").data)
    write_bytes(path, igzip.compress(buffer.getbuffer(), compresslevel=1, mtime=0), durable=False)
