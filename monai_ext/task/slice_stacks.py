"""Stacks of neighboring slices, which give a 2D network through-plane context."""

from __future__ import annotations

import numpy as np
from torch import Tensor


def compute_slice_stride(context_mm: float | None, slice_spacing_mm: float) -> int:
    """Return the stride, in slices, that is closest to ``context_mm``, or 1 if that is not set."""
    if not context_mm:
        return 1
    return max(1, round(context_mm / slice_spacing_mm))


def compute_stack_indices(slice_count: int, context: int, slice_stride: int) -> np.ndarray:
    """Return the slice indices ``(slice_count, 2 * context + 1)`` of each slice's stack, clipped to the volume."""
    center_indices = np.arange(slice_count)[:, None]
    offsets = slice_stride * np.arange(-context, context + 1)
    return np.clip(center_indices + offsets, 0, slice_count - 1)


def arrange_slice_stacks(stacks: Tensor, spatial_dims: int) -> Tensor:
    """Return ``stacks`` ``(B, Z, C, X, Y)`` as ``(B, Z * C, X, Y)`` in 2D, or as ``(B, C, X, Y, Z)`` in 3D."""
    if spatial_dims == 2:
        return stacks.flatten(1, 2)
    return stacks.movedim(1, -1)
