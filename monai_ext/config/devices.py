"""The config entries that depend on the device: ``device`` itself, and the preset."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from monai.bundle import ConfigParser

from monai_ext.config.entries import is_expression_or_reference
from monai_ext.options import AUTO
from monai_ext.runtime.device import select_device
from monai_ext.runtime.errors import make_unknown_name_error

_DEVICE_TARGET = f"{select_device.__module__}.{select_device.__name__}"


def wrap_device_name(parser: ConfigParser) -> None:
    """Replace a device name, such as ``cuda:1``, with the component that validates it."""
    name = parser.get("device")
    if isinstance(name, str) and not is_expression_or_reference(name):
        parser["device"] = {"_target_": _DEVICE_TARGET, "name": name}


def set_device_spatial_dims(parser: ConfigParser, spatial_dims: int) -> None:
    """Let ``--device auto`` select a device that has the kernels for ``spatial_dims`` axes.

    The config cannot refer to the task for this, because the task depends on the device through the preset.
    """
    device_config = parser.get("device")
    if isinstance(device_config, dict) and device_config.get("_target_") == _DEVICE_TARGET:
        parser["device::spatial_dims"] = spatial_dims


def resolve_preset_name(name: str, device: str | torch.device) -> str:
    """Return ``name``, with ``"auto"`` resolved to ``"full"`` on a CUDA GPU and to ``"small"`` elsewhere."""
    if name != AUTO:
        return name
    return "full" if select_device(device).type == "cuda" else "small"


def select_preset(name: str, device: str | torch.device, presets: Mapping[str, Any]) -> Any:
    """Return the entry ``name`` of ``presets``. ``"auto"`` selects one by ``device``.

    Raises:
        InputError: if there is no such preset.
    """
    name = resolve_preset_name(name, device)
    if name not in presets:
        raise make_unknown_name_error("preset", name, [AUTO, *presets])
    return presets[name]
