"""Comparing a stored config with the current one."""

from __future__ import annotations

import copy
import inspect
from typing import Any

from monai_ext.options import OPTIONS
from monai_ext.store.model_config import iter_component_configs
from monai_ext.store.trust import resolve_target


def _pair_children(old: Any, new: Any) -> list[tuple[Any, Any, Any]] | None:
    """Return each key with its old and new value, or ``None`` if ``old`` and ``new`` are compared as single values."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [(key, old.get(key), new.get(key)) for key in old | new]
    is_list_pair = isinstance(old, list) and isinstance(new, list) and len(old) == len(new)
    if is_list_pair and any(isinstance(item, dict) for item in old):
        return list(zip(range(len(old)), old, new))
    return None


def describe_config_differences(old: Any, new: Any, config_id: str = "") -> list[str]:
    """Return a line for each entry in which two nested configs differ. A missing key counts as ``None``."""
    children = _pair_children(old, new)
    if children is None:
        return [] if old == new else [f"{config_id} was {old!r:.80}, and is now {new!r:.80}"]
    prefix = f"{config_id}::" if config_id else ""
    differences = []
    for key, old_child, new_child in children:
        differences += describe_config_differences(old_child, new_child, f"{prefix}{key}")
    return differences


def _remove_defaults_present_in_one_config(old: Any, new: Any) -> None:
    """Remove each key that only one config has, if its value is the default of the option with that name."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in (old.keys() ^ new.keys()) & OPTIONS.keys():
            config = old if key in old else new
            if config[key] == OPTIONS[key].default:
                del config[key]
    for _, old_child, new_child in _pair_children(old, new) or ():
        _remove_defaults_present_in_one_config(old_child, new_child)


def _remove_default_arguments(config: Any) -> None:
    """Remove each argument that equals the default in its component's signature."""
    for component in iter_component_configs(config):
        target = resolve_target(component["_target_"])
        if not (inspect.isclass(target) or inspect.isfunction(target)):
            continue
        for name, parameter in inspect.signature(target).parameters.items():
            if name in component and component[name] == parameter.default:
                del component[name]


def describe_effective_differences(old: Any, new: Any) -> list[str]:
    """Describe the differences of two configs, except where one omits a value and the other states its default."""
    old = copy.deepcopy(old)
    new = copy.deepcopy(new)
    # This comes first, since afterwards a key would also be missing where it had the default of a signature.
    _remove_defaults_present_in_one_config(old, new)
    _remove_default_arguments(old)
    _remove_default_arguments(new)
    return describe_config_differences(old, new)
