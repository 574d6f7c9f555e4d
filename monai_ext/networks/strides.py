"""The per-level, per-axis strides and kernel sizes that the networks take."""

import math
from collections.abc import Sequence

from monai_ext.runtime.errors import InputError

PerAxisSize = int | Sequence[int]  # one size for all axes, or one per axis
PerLevelSizes = Sequence[Sequence[int]] | None  # for each level, one size per axis

DEFAULT_STRIDE = 2
DEFAULT_KERNEL_SIZE = 3


def _resolve_per_level_sizes(
    parameter_name: str, sizes: PerLevelSizes, level_count: int, spatial_dims: int, default_size: int
) -> list[list[int]]:
    """Return ``sizes`` as lists of integers, after checking that each size is 1 or ``default_size``."""

    def is_valid_level(level_sizes: object) -> bool:
        if not isinstance(level_sizes, Sequence) or len(level_sizes) != spatial_dims:
            return False
        return all(size in (1, default_size) for size in level_sizes)

    if sizes is None:
        return [[default_size] * spatial_dims for _ in range(level_count)]
    if not isinstance(sizes, Sequence) or len(sizes) != level_count or not all(map(is_valid_level, sizes)):
        raise InputError(
            f"{parameter_name} needs {level_count} lists of {spatial_dims} numbers, each 1 or {default_size}; "
            f"got {sizes}."
        )
    return [list(map(int, level_sizes)) for level_sizes in sizes]


def resolve_strides(strides: PerLevelSizes, level_count: int, spatial_dims: int) -> list[list[int]]:
    """Return ``level_count`` validated per-axis strides. The default is 2 on every axis."""
    return _resolve_per_level_sizes("strides", strides, level_count, spatial_dims, DEFAULT_STRIDE)


def resolve_kernel_sizes(kernels: PerLevelSizes, level_count: int, spatial_dims: int) -> list[list[int]]:
    """Return ``level_count`` validated per-axis kernel sizes. The default is 3 on every axis."""
    return _resolve_per_level_sizes("kernels", kernels, level_count, spatial_dims, DEFAULT_KERNEL_SIZE)


def compute_total_stride(strides: Sequence[Sequence[int]], spatial_dims: int) -> list[int]:
    """Return the product of ``strides`` along each axis."""
    total_stride = []
    for axis in range(spatial_dims):
        total_stride.append(math.prod(stride[axis] for stride in strides))
    return total_stride
