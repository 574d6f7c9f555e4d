"""Fast compression of the masks and confidence maps that a job keeps in memory for every case."""

from __future__ import annotations

import numpy as np
from isal import isal_zlib

COMPRESSION_LEVEL = 1


def compress_array(array: np.ndarray) -> bytes:
    """Compress a uint8 array in Fortran order, which is the memory order of masks."""
    return isal_zlib.compress(array.ravel(order="F").data, COMPRESSION_LEVEL)


def decompress_array(data: bytes, shape: tuple[int, ...]) -> np.ndarray:
    """Invert ``compress_array``. The result is read-only."""
    return np.frombuffer(isal_zlib.decompress(data), np.uint8).reshape(shape, order="F")
