"""Selecting a device, and the precision and memory format that are fastest on it."""

from __future__ import annotations

import gc
import os
import re
import shutil
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from monai_ext.runtime.errors import InputError, iter_error_chain
from monai_ext.runtime.mps import has_mps_kernels
from monai_ext.runtime.private_apis import foreach_norm, has_avx512_bfloat16, has_triton

MIN_BFLOAT16_COMPUTE_CAPABILITY = 8  # Ampere
CHANNELS_LAST_FORMATS_BY_NDIM = {4: torch.channels_last, 5: torch.channels_last_3d}
CUDA_ARCHITECTURE_PATTERN = re.compile(r"(sm|compute)_(\d+)(\d)")
# torch's CPU and MPS allocators raise a plain RuntimeError, so only its text identifies a failed allocation.
OUT_OF_MEMORY_MESSAGE_PATTERN = re.compile("can't allocate memory|not enough memory|MPS backend out of memory")


def _has_cuda_kernels(architectures: list[str], capability: tuple[int, int]) -> bool:
    """Return whether a torch build for ``architectures``, such as ``sm_80``, runs on a GPU of ``capability``.

    Machine code (``sm_``) runs on later GPUs of the same major version, and PTX (``compute_``) on all later GPUs.
    """
    matches = CUDA_ARCHITECTURE_PATTERN.findall(" ".join(architectures))
    if not matches:  # not a build for NVIDIA GPUs
        return True
    for code_type, major, minor in matches:
        is_capability_supported = (int(major), int(minor)) <= capability
        if is_capability_supported and (code_type == "compute" or int(major) == capability[0]):
            return True
    return False


def _validate_cuda_device(device: torch.device) -> None:
    gpu_count = torch.cuda.device_count()
    if (device.index or 0) >= gpu_count:
        raise InputError(f"--device {device} is unavailable: PyTorch detects {gpu_count} GPUs. Use --device cpu.")
    architectures = torch.cuda.get_arch_list()
    major, minor = torch.cuda.get_device_capability(device)
    if not _has_cuda_kernels(architectures, (major, minor)):
        raise InputError(
            f"PyTorch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(device)} "
            f"(sm_{major}{minor}), only for {', '.join(architectures)}. "
            "Install a build for this GPU from pytorch.org, or use --device cpu."
        )


def _can_use_mps(spatial_dims: int | None) -> bool:
    if not torch.backends.mps.is_available() or "RANK" in os.environ:  # mps has no collective operations
        return False
    required_dims = [spatial_dims] if spatial_dims else [2, 3]
    return all(map(has_mps_kernels, required_dims))


def _detect_device_type(spatial_dims: int | None) -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if _can_use_mps(spatial_dims) else "cpu"


def select_device(name: str | torch.device = "auto", spatial_dims: int | None = None) -> torch.device:
    """Resolve a device name, and check that the device is usable.

    Args:
        name: ``"cpu"``, ``"mps"``, ``"cuda:N"``, ``"cuda"`` for the GPU of this process's ``LOCAL_RANK``, or
            ``"auto"`` for the first that is available of ``"cuda"``, ``"mps"`` and ``"cpu"``.
        spatial_dims: the network's number of spatial axes. ``"auto"`` selects ``"mps"`` only if torch has its
            kernels for that number or, with ``None``, for both 2 and 3.

    Returns:
        The device. A CUDA device always has an index.

    Raises:
        InputError: if ``name`` is invalid, the device is absent, or torch has no kernels for the CUDA GPU.
    """
    if name == "auto":
        name = _detect_device_type(spatial_dims)
    if str(name) == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"'{name}' is not a device. Use --device auto, cpu, mps, cuda or cuda:N.") from error
    if device.type == "cuda":
        _validate_cuda_device(device)
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise InputError("--device mps is unavailable: it requires a Mac with Apple silicon. Use --device cpu.")
    return device


def get_amp_dtype(device: torch.device) -> torch.dtype | None:
    """Return the half-precision dtype that is fast on ``device``, or ``None`` if there is none."""
    if device.type == "cuda":
        major_capability, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major_capability >= MIN_BFLOAT16_COMPUTE_CAPABILITY else torch.float16
    if device.type == "cpu" and has_avx512_bfloat16():
        return torch.bfloat16
    return None


def make_autocast_context(device: torch.device, dtype: torch.dtype | None) -> torch.autocast:
    """Return a context that autocasts to ``dtype``, if any. It has no weight cache, which a CUDA graph cannot use."""
    return torch.autocast(device.type, dtype, enabled=dtype is not None, cache_enabled=False)


@contextmanager
def enable_cudnn_benchmark() -> Iterator[None]:
    """Enable cuDNN's kernel autotuning. It is faster for training's fixed shape, but slower if shapes vary by case."""
    cudnn = torch.backends.cudnn
    was_enabled = cudnn.benchmark
    cudnn.benchmark = not cudnn.deterministic
    try:
        yield
    finally:
        cudnn.benchmark = was_enabled


def can_compile(device: torch.device) -> bool:
    """Return whether this machine has the tools with which ``torch.compile`` builds kernels for ``device``."""
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return False
    if not shutil.which(os.environ.get("CXX", "g++")):
        return False
    return device.type == "cpu" or has_triton()


def release_memory(device: torch.device) -> None:
    """Return the unused memory of a GPU's caching allocator to the driver."""
    if device.type in ("cuda", "mps"):
        gc.collect()
        torch.get_device_module(device).empty_cache()


def convert_to_channels_last(tensor: torch.Tensor) -> torch.Tensor:
    """Return ``tensor`` in the memory format in which convolutions are fastest on its device."""
    memory_format = torch.preserve_format
    if tensor.device.type != "mps":  # several mps kernels accept only contiguous tensors
        memory_format = CHANNELS_LAST_FORMATS_BY_NDIM.get(tensor.dim(), torch.preserve_format)
    return tensor.to(memory_format=memory_format)


def move_network_to_device(network: torch.nn.Module, device: torch.device) -> torch.nn.Module:
    """Move ``network`` to ``device`` in place, with channels-last weights. An existing optimizer remains valid."""
    for parameter in network.to(device).parameters():
        parameter.data = convert_to_channels_last(parameter.data)
    return network


def are_all_finite(tensors: Iterable[torch.Tensor]) -> bool:
    """Return whether every element of ``tensors`` is finite, with one device synchronization."""
    float_tensors = [tensor.detach() for tensor in tensors if tensor.is_floating_point()]
    max_magnitudes = torch.stack(foreach_norm(float_tensors, float("inf")))
    return bool(max_magnitudes.isfinite().all())


def is_out_of_memory_error(error: BaseException) -> bool:
    """Return whether ``error`` or one of its causes is a failed allocation, on any device."""
    for cause in iter_error_chain(error):
        if isinstance(cause, MemoryError | torch.OutOfMemoryError) or OUT_OF_MEMORY_MESSAGE_PATTERN.search(str(cause)):
            return True
    return False
