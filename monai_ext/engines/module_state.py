"""Detecting changes in a module's Python state, which compilation and CUDA graphs treat as constant."""

from __future__ import annotations

import numbers
from collections.abc import Collection, Iterable
from enum import Enum
from functools import cached_property, partial
from inspect import isclass, ismethod, ismodule, isroutine
from itertools import chain
from operator import is_
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from monai_ext.runtime.private_apis import get_backward_hooks, get_tensor_version
from monai_ext.transforms.augmentations import Augmentation

# The layers and losses of these libraries depend only on their inputs and attributes.
SUPPORTED_LIBRARIES = ("torch", "monai", "monai_ext", "timm")

_IMMUTABLE_TYPES = (type(None), numbers.Number, str, bytes, Enum, slice, range, np.generic, torch.dtype, torch.device)
_MISSING = object()


class _TrackedContainer(NamedTuple):
    """A dictionary, list or set, the object that it belongs to, and its entries when the snapshot was taken."""

    owner: Any
    container: Any
    saved_entries: dict[Any, Any]


def _is_from_supported_library(definition: Any) -> bool:
    module_name = getattr(definition, "__module__", None) or ""
    library_name, _, _ = module_name.partition(".")
    return library_name in SUPPORTED_LIBRARIES and not module_name.startswith("torch.jit")


def _copy_entries(container: Any) -> dict[Any, Any]:
    return dict(container) if isinstance(container, dict) else dict(enumerate(container))


def _get_live_values(container: Any) -> Collection[Any]:
    """Return the values of ``container``, as a view that reflects later changes."""
    return container.values() if isinstance(container, dict) else container


def _is_unchanged(old_value: Any, new_value: Any) -> bool:
    if isinstance(old_value, Tensor) and old_value.grad_fn is not None:
        return True  # an activation that the forward pass stores in an attribute, as DynUNet does
    if old_value is new_value:
        return True
    return isinstance(old_value, _IMMUTABLE_TYPES) and type(old_value) is type(new_value) and old_value == new_value


def _find_changed_entry(tracked: _TrackedContainer) -> str | None:
    """Return the name of the first entry that was added, removed or replaced."""
    owner_class = type(tracked.owner)
    current_entries = _copy_entries(tracked.container)
    for key in tracked.saved_entries | current_entries:
        is_new = key not in tracked.saved_entries
        if is_new and isinstance(getattr(owner_class, str(key), None), cached_property):
            continue
        if not _is_unchanged(tracked.saved_entries.get(key, _MISSING), current_entries.get(key, _MISSING)):
            return f"{owner_class.__name__}.{key}" if isinstance(key, str) else owner_class.__name__
    return None


class ModuleStateSnapshot:
    """Records all state that is reachable from ``root``.

    It excludes the values of tensors on ``device``, because a CUDA graph reads those again at each replay.

    Attributes:
        unsupported_name: the first class or function found outside ``SUPPORTED_LIBRARIES``. It may depend on state
            that is not reachable, such as a global variable.
    """

    def __init__(self, root: nn.Module, device: torch.device) -> None:
        self.unsupported_name: str | None = None
        self._device = device
        self._visited_ids: set[int] = set()
        self._containers: list[_TrackedContainer] = []
        self._tensors: list[Tensor] = []
        self._tensor_owners: list[Any] = []
        self._constants: list[Tensor | np.ndarray] = []  # those whose values a graph does not read again
        self._constant_owners: list[Any] = []
        self._visit_value(root, owner=root)

        self._live_values = [_get_live_values(tracked.container) for tracked in self._containers]
        self._saved_lengths = list(map(len, self._live_values))
        self._saved_values = list(chain.from_iterable(self._live_values))
        self._saved_signatures = self._compute_tensor_signatures()

    def find_change(self) -> str | None:
        """Return the name of something that has changed, or ``None``. This runs at every step, so it must be fast."""
        signatures = self._compute_tensor_signatures()
        if signatures != self._saved_signatures:
            owners = self._tensor_owners + self._constant_owners
            for owner, signature, saved_signature in zip(owners, signatures, self._saved_signatures):
                if signature != saved_signature:
                    return f"a tensor of {type(owner).__name__}"
        if self._are_containers_identical():
            return None
        for tracked in self._containers:
            changed_name = _find_changed_entry(tracked)
            if changed_name:
                return changed_name
        return None

    def _are_containers_identical(self) -> bool:
        """Return whether all containers hold the same objects as before. It has no Python loop, for speed."""
        if list(map(len, self._live_values)) != self._saved_lengths:
            return False
        return all(map(is_, chain.from_iterable(self._live_values), self._saved_values))

    def _compute_tensor_signatures(self) -> list[Any]:
        """Return a comparable summary of each of ``_tensors``, then of each of ``_constants``."""
        signatures: list[Any] = [
            (tensor.data_ptr(), tensor.requires_grad, get_backward_hooks(tensor) is None) for tensor in self._tensors
        ]
        for constant in self._constants:
            signatures.append(get_tensor_version(constant) if isinstance(constant, Tensor) else constant.tobytes())
        return signatures

    def _visit_value(self, value: Any, owner: Any) -> None:
        """Track ``value`` and all that it refers to. ``owner`` is the nearest object that holds it in an attribute."""
        if isinstance(value, _IMMUTABLE_TYPES) or id(value) in self._visited_ids:
            return
        self._visited_ids.add(id(value))
        children: Iterable[Any] = ()
        if isinstance(value, Tensor):
            self._tensors.append(value)
            self._tensor_owners.append(owner)
            if value.device.type != self._device.type:
                self._track_constant(value, owner)
            children = [get_backward_hooks(value)]
        elif isinstance(value, np.ndarray):
            self._track_constant(value, owner)
        elif isinstance(value, dict | list | set):
            entries = _copy_entries(value)
            self._containers.append(_TrackedContainer(owner, value, entries))
            children = entries.values()
        elif isinstance(value, tuple | frozenset):
            children = value
        elif isinstance(value, partial):
            children = [value.func, value.args, value.keywords]
        elif ismethod(value):
            children = [value.__func__, value.__self__]
        elif isroutine(value) or isclass(value):
            self._record_if_unsupported(value)
        else:
            if not isinstance(value, Augmentation):  # by contract, it depends only on its inputs and attributes
                self._record_if_unsupported(type(value))
            if hasattr(value, "__dict__") and not ismodule(value):
                children = [vars(value)]
                owner = value
        for child in children:
            self._visit_value(child, owner)

    def _track_constant(self, constant: Tensor | np.ndarray, owner: Any) -> None:
        self._constants.append(constant)
        self._constant_owners.append(owner)

    def _record_if_unsupported(self, definition: Any) -> None:
        """Record ``definition``, a class or a function, if it is the first from an unsupported library."""
        if not self.unsupported_name and not _is_from_supported_library(definition):
            self.unsupported_name = getattr(definition, "__qualname__", repr(definition))
