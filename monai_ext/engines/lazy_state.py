"""An engine's ``batch`` and ``output`` in MONAI's form, computed only when they are read."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ignite.engine import State
from monai.data import MetaTensor
from monai.transforms import Decollated
from torch import Tensor

from monai_ext.runtime.private_apis import tree_map_only


@dataclass
class LazyValue:
    """The deferred call ``function(argument)``. The argument may be a ``LazyValue`` too."""

    function: Callable[[Any], Any]
    argument: Any


def _evaluate_lazy_value(value: Any) -> Any:
    if isinstance(value, LazyValue):
        return value.function(_evaluate_lazy_value(value.argument))
    return value


def _make_lazy_property(name: str) -> Any:
    """Return a property that evaluates a ``LazyValue`` on the first read, and caches the result."""

    def get_value(state: State) -> Any:
        value = _evaluate_lazy_value(state.__dict__[name])
        state.__dict__[name] = value
        return value

    def set_value(state: State, value: Any) -> None:
        state.__dict__[name] = value

    return property(get_value, set_value)


def _decollate_batch(batch: Any) -> Any:
    if isinstance(batch, list | dict):
        return Decollated(keys=None, detach=True)(batch)
    return batch


class LazyState(State):
    """An engine state whose ``batch`` and ``output`` accept a ``LazyValue``, and return its result when read."""

    batch = _make_lazy_property("batch")
    output = _make_lazy_property("output")

    def get_unevaluated(self, name: str) -> Any:
        """Return the attribute ``name`` as it was assigned, without evaluating a ``LazyValue``."""
        return self.__dict__[name]

    def schedule_decollation(self) -> None:
        """Decollate ``batch`` and ``output`` when they are next read."""
        self.batch = LazyValue(_decollate_batch, self.get_unevaluated("batch"))
        self.output = LazyValue(_decollate_batch, self.get_unevaluated("output"))


def _is_plain_tensor(value: Any) -> bool:
    return type(value) is Tensor


def _copy_metadata(tensor_tree: Any, source: Any) -> Any:
    """Return ``tensor_tree`` with the metadata of ``source`` on each plain tensor, if ``source`` has any."""
    if not isinstance(source, MetaTensor):
        return tensor_tree
    return tree_map_only(_is_plain_tensor, lambda tensor: MetaTensor(tensor).copy_meta_from(source), tensor_tree)


def attach_output_metadata(
    output: dict[str, Any], source_batch: Mapping[str, Any], clone: bool = False
) -> dict[str, Any]:
    """Return a step's ``output`` with the metadata that it would inherit from the ``MetaTensor``s of ``source_batch``.

    With ``clone``, the tensors are copied, so that they outlive the next replay of a CUDA graph.
    """
    if clone:
        output = tree_map_only(Tensor, Tensor.clone, output)
    output_with_metadata = {}
    for key, value in output.items():
        source_key = "label" if key == "label" else "image"
        output_with_metadata[key] = _copy_metadata(value, source_batch.get(source_key))
    return output_with_metadata
