"""Every private name of PyTorch and ignite that the package uses.

These can change in any release, so no other module refers to them, and each has a test in
``tests/runtime/test_private_apis.py``.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm as BatchNormBase
from torch.nn.modules.conv import _ConvNd as ConvolutionBase
from torch.nn.modules.loss import _Loss as LossBase
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils._triton import has_triton

if TYPE_CHECKING:
    from ignite.engine import Engine

__all__ = [
    "BatchNormBase",
    "ConvolutionBase",
    "LossBase",
    "disable_fused_amp_scaling",
    "end_cuda_pool_allocation",
    "foreach_add_",
    "foreach_copy_",
    "foreach_mul_",
    "foreach_norm",
    "get_backward_hooks",
    "get_buffer_registry",
    "get_state_dict_metadata",
    "get_tensor_version",
    "has_avx512_bfloat16",
    "has_event_handlers",
    "has_triton",
    "list_child_modules",
    "set_state_dict_metadata",
    "tree_leaves",
    "tree_map_only",
]


def foreach_add_(tensors: Sequence[Tensor], addends: Sequence[Tensor]) -> None:
    """Add each of ``addends`` to the corresponding tensor, in place and with fused kernels."""
    torch._foreach_add_(tuple(tensors), tuple(addends))


def foreach_copy_(destinations: Sequence[Tensor], sources: Sequence[Any]) -> None:
    """Copy each tensor of ``sources`` to the corresponding destination, with fused kernels."""
    torch._foreach_copy_(tuple(destinations), tuple(sources))


def foreach_mul_(tensors: Sequence[Tensor], factor: Any) -> None:
    """Multiply each tensor by ``factor``, a number or a scalar tensor, in place and with fused kernels."""
    torch._foreach_mul_(tuple(tensors), factor)


def foreach_norm(tensors: Sequence[Tensor], order: float) -> tuple[Tensor, ...]:
    """Return each tensor's vector norm of the given ``order``, computed with fused kernels."""
    return tuple(torch._foreach_norm(tuple(tensors), order))


def list_child_modules(module: nn.Module) -> list[tuple[str, nn.Module | None]]:
    """Return the names and children of ``module``. Unlike ``named_children``, this repeats a reused child."""
    return list(module._modules.items())


def get_buffer_registry(module: nn.Module) -> dict[str, Tensor | None]:
    """Return the mutable dictionary in which ``module`` keeps its own buffers."""
    return module._buffers


def get_backward_hooks(tensor: Tensor) -> Mapping[int, Any] | None:
    """Return the hooks that ``register_hook`` added to ``tensor``, or ``None`` if it never had one."""
    return tensor._backward_hooks


def get_tensor_version(tensor: Tensor) -> int:
    """Return the counter that each in-place operation on ``tensor`` increments."""
    return tensor._version


def get_state_dict_metadata(state_dict: Any) -> dict[str, Any]:
    """Return the metadata that ``torch.save`` stores with a state dictionary. It is empty for a plain ``dict``."""
    return getattr(state_dict, "_metadata", {})


def set_state_dict_metadata(state_dict: Any, metadata: dict[str, Any]) -> None:
    """Replace the metadata of ``state_dict``, which must be an ``OrderedDict``."""
    state_dict._metadata = metadata


def disable_fused_amp_scaling(optimizer: Any) -> None:
    """Make ``GradScaler`` unscale the gradients and skip overflowed steps itself, even if ``optimizer`` is fused."""
    optimizer._step_supports_amp_scaling = False


def has_avx512_bfloat16() -> bool:
    """Return whether the CPU has the AVX-512 bfloat16 instructions."""
    return torch.cpu._is_avx512_bf16_supported()


def end_cuda_pool_allocation(device: torch.device, pool: Any) -> None:
    """Stop directing allocations on ``device`` to the memory ``pool`` of a CUDA graph."""
    torch._C._cuda_endAllocateToPool(device.index, pool)


def has_event_handlers(engine: Engine, event: Any) -> bool:
    """Return whether any handler is attached to ``event`` of ``engine``."""
    return bool(engine._event_handlers.get(event))
