"""Perceptual hashes: signs of random projections of a thumbnail, from which the image cannot be reconstructed."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import nibabel as nib
import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from monai_ext.io.case import Case
from monai_ext.io.case_reader import get_case_paths
from monai_ext.io.grid import Scan, reorient_array
from monai_ext.io.scan_reader import read_image

# Models store hashes, so none of these parameters may change.
HASH_THUMBNAIL_SIZE = 48
HASH_BIT_COUNT = 2048
HASH_MIN_DECODE_SIZE = (2 * HASH_THUMBNAIL_SIZE, 2 * HASH_THUMBNAIL_SIZE)
"""A JPEG is hashed at its smallest decoding scale of at least this size, so that the plan cannot affect its hash."""
BACKGROUND_TOLERANCE = 0.02  # as a fraction of the thumbnail's range, to allow for compression noise
_MAX_JPEG_REDUCTION = 8
_BLUR_SIGMA = 2  # in thumbnail pixels
_MIN_BACKGROUND_BORDER_FRACTION = 0.1
_MIN_INTERIOR_COVERAGE = 0.95
_MIN_BLUR_WEIGHT = 1e-6


@cache
def _get_hyperplane_normals() -> np.ndarray:
    """Return fixed vectors of +1 and -1, shaped ``(HASH_BIT_COUNT, thumbnail pixel count)``."""
    byte_count = HASH_BIT_COUNT * HASH_THUMBNAIL_SIZE * HASH_THUMBNAIL_SIZE // 8
    random_bytes = np.random.RandomState(0).bytes(byte_count)  # NumPy guarantees that this stream never changes
    bits = np.unpackbits(np.frombuffer(random_bytes, np.uint8))
    return bits.reshape(HASH_BIT_COUNT, -1).astype(np.float32) * 2 - 1


def _needs_jpeg_decoding(scan: Scan) -> bool:
    """Return whether a JPEG that was decoded as ``scan`` has another scale than ``HASH_MIN_DECODE_SIZE`` selects."""
    decoded_size = min(scan.array.shape[1:3])
    stored_size = min(scan.grid.shape[:2])
    target_size = min(HASH_MIN_DECODE_SIZE)
    can_be_halved = decoded_size >= 2 * target_size and _MAX_JPEG_REDUCTION * decoded_size >= 2 * stored_size
    is_too_small = decoded_size < min(target_size, stored_size)
    return can_be_halved or is_too_small


def _project_to_plane(case: Case, scan: Scan, is_2d: bool) -> np.ndarray:
    """Return a 2D image in grayscale, or the axial mean of a volume's first nonzero channel, in RAS orientation."""
    path = get_case_paths(case, "image")[0]
    if is_2d and path.suffix.lower() in (".jpg", ".jpeg") and _needs_jpeg_decoding(scan):
        scan = read_image(path, len(scan.array), HASH_MIN_DECODE_SIZE)
    array = reorient_array(scan.array, nib.io_orientation(scan.grid.affine))
    if is_2d:
        return array[..., 0].mean(0, dtype=np.float32)
    for channel in array:
        plane = channel.mean(2, dtype=np.float32)
        if plane.any():
            return plane
    return np.zeros((1, 1), np.float32)


def _make_thumbnail(plane: np.ndarray) -> np.ndarray:
    return np.asarray(Image.fromarray(plane).resize((HASH_THUMBNAIL_SIZE, HASH_THUMBNAIL_SIZE), Image.Resampling.BOX))


def _is_constant(thumbnail: np.ndarray) -> bool:
    return thumbnail.min() == thumbnail.max()


def _hash_high_pass_image(detail: np.ndarray) -> str:
    """Return the sign of the projection of ``detail`` onto each hyperplane normal, as hexadecimal bits."""
    if not detail.any():
        return ""
    projections = np.einsum("ij,j->i", _get_hyperplane_normals(), detail.ravel())
    return np.packbits(projections > 0).tobytes().hex()


def _hash_thumbnail(thumbnail: np.ndarray) -> str:
    if _is_constant(thumbnail):
        return ""
    return _hash_high_pass_image(thumbnail - gaussian_filter(thumbnail, _BLUR_SIGMA))


def _compute_interior_mask(plane: np.ndarray, thumbnail: np.ndarray) -> np.ndarray:
    """Return the thumbnail pixels inside the image's outline, such as an ultrasound sector."""
    border_values = np.concatenate([plane[0], plane[-1], plane[:, 0], plane[:, -1]])
    levels, counts = np.unique(border_values, return_counts=True)
    if counts.max() <= _MIN_BACKGROUND_BORDER_FRACTION * border_values.size:
        return np.ones(thumbnail.shape, bool)
    background_level = levels[counts.argmax()]
    is_foreground = np.abs(plane - background_level) > BACKGROUND_TOLERANCE * np.ptp(thumbnail)
    return _make_thumbnail(is_foreground.astype(np.float32)) > _MIN_INTERIOR_COVERAGE


def _hash_interior(plane: np.ndarray, thumbnail: np.ndarray) -> str:
    if _is_constant(thumbnail):
        return ""
    is_interior = _compute_interior_mask(plane, thumbnail)
    blur_weights = gaussian_filter(is_interior.astype(np.float32), _BLUR_SIGMA)
    local_mean = gaussian_filter(thumbnail * is_interior, _BLUR_SIGMA) / np.maximum(blur_weights, _MIN_BLUR_WEIGHT)
    return _hash_high_pass_image(np.where(is_interior, thumbnail - local_mean, 0))


def compute_perceptual_hash(case: Case, scan: Scan, is_2d: bool) -> str:
    """Return the hash of the high-frequency detail of ``scan``, the image of ``case``. It is empty if that is blank."""
    plane = _project_to_plane(case, scan, is_2d)
    return _hash_thumbnail(_make_thumbnail(plane))


def compute_perceptual_hashes(case: Case, scan: Scan, is_2d: bool) -> dict[str, str]:
    """Return ``compute_perceptual_hash`` as ``signature``, and a hash without the outline as ``interior_signature``."""
    plane = _project_to_plane(case, scan, is_2d)
    thumbnail = _make_thumbnail(plane)
    return {"signature": _hash_thumbnail(thumbnail), "interior_signature": _hash_interior(plane, thumbnail)}


def unpack_perceptual_hashes(hashes: Sequence[str]) -> np.ndarray:
    """Return ``hashes`` as rows ``(len(hashes), HASH_BIT_COUNT)`` of +1 and -1. An empty hash gives zeros."""
    rows = np.zeros((len(hashes), HASH_BIT_COUNT), np.float32)
    for row, hex_digits in zip(rows, hashes):
        if hex_digits:
            bits = np.unpackbits(np.frombuffer(bytes.fromhex(hex_digits), np.uint8))
            row[:] = bits * 2.0 - 1
    return rows
