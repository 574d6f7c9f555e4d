"""A pipeline's settings as JSON-serializable values, to compare two pipelines or to hash one."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum
from typing import Any

from monai_ext.protocols import Configurable
from monai_ext.task import Task


def _get_task_settings(task: Task) -> dict[str, Any]:
    """Return the part of ``task`` that affects the values that are read from files."""
    return {
        "is_2d": task.is_2d,
        "channels": task.channels,
        "classes": task.classes,
        "structures": task.class_index_by_structure,
    }


def _get_component_settings(component: Any) -> dict[str, Any]:
    """Return the settings that ``component`` declares, or its attributes as far as its class declares none."""
    if not isinstance(component, Configurable):
        return vars(component)
    component_class = type(component)
    is_builtin = component_class.__module__.partition(".")[0] == "monai_ext"
    if is_builtin or "get_settings" in vars(component_class):
        return component.get_settings()
    return vars(component) | component.get_settings()  # an inherited declaration omits the subclass's attributes


def serialize_settings(value: Any) -> Any:
    """Return ``value`` as plain data. A transform or an inferer becomes its ``class`` name and its settings.

    The result is stored in ``results.jsonl``: a change to it needs a migration in ``store.migrations.provenance``.
    """
    if isinstance(value, Task):
        return _get_task_settings(value)
    if isinstance(value, Enum):
        return str(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Mapping):
        return {str(key): serialize_settings(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [serialize_settings(item) for item in value]
    if hasattr(value, "__qualname__"):  # a class or a function
        return value.__qualname__
    if hasattr(value, "tolist"):  # an array, a tensor or a NumPy scalar
        return value.tolist()
    if hasattr(value, "__dict__"):
        return {"class": type(value).__name__, **serialize_settings(_get_component_settings(value))}
    return str(value).split(" at 0x")[0]  # without the memory address
