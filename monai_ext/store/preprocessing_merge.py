"""Merging the preprocessing of an ensemble's members, whose plans differ in what their training labels determine."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from monai_ext.store.model_config import ModelConfig, find_component_configs
from monai_ext.transforms.intensities import WINDOW_OUTPUT_MAX

ADAPTER_TARGET = "monai_ext.networks.InputAdapter"
_NO_LIMITS = [-1e30, 1e30]


def _get_transform_config(model_config: ModelConfig, class_name: str) -> dict[str, Any]:
    """Return the config of the first preprocessing transform of a class, or an empty dictionary."""
    transform_configs = find_component_configs(model_config["preprocessing"], class_name)
    return transform_configs[0] if transform_configs else {}


def _merge_sizes(model_configs: Sequence[ModelConfig], grid_configs: Sequence[dict[str, Any]]) -> np.ndarray:
    sizes = np.array([grid_config["size"] for grid_config in grid_configs])
    merged_size = sizes.max(0)
    for model_config, grid_config in zip(model_configs, grid_configs):
        grid_config["size"] = merged_size.tolist()
        loader_config = _get_transform_config(model_config, "LoadImageCased")
        if loader_config.get("draft"):
            loader_config["draft"] = grid_config["size"]
    return sizes / merged_size


def _merge_grids(model_configs: Sequence[ModelConfig]) -> np.ndarray:
    """Set each working grid to the finest one, and return the zoom ``(members, axes)`` back to each member's grid."""
    grid_configs = [_get_transform_config(model_config, "ToWorkingGridd") for model_config in model_configs]
    axis_count = model_configs[0]["task"].get("spatial_dims", 2)
    if all(grid_config.get("size") for grid_config in grid_configs):
        return _merge_sizes(model_configs, grid_configs)
    has_sizes = any(grid_config.get("size") for grid_config in grid_configs)
    has_spacings = all(isinstance(grid_config.get("spacing"), list) for grid_config in grid_configs)
    if has_spacings and not has_sizes:
        spacings = np.array([grid_config["spacing"][:axis_count] for grid_config in grid_configs], float)
        if np.isfinite(spacings).all():
            merged_spacing = spacings.min(0)
            for grid_config in grid_configs:
                grid_config["spacing"][:axis_count] = merged_spacing.tolist()
            return merged_spacing / spacings
    return np.ones((len(model_configs), axis_count))


def _merge_windows(model_configs: Sequence[ModelConfig]) -> list[dict[str, list[Any]]]:
    """Set each intensity window to the union of all, and return the adapter arguments that restore each member's."""
    channel_count = len(model_configs[0]["task"]["channels"])
    adapter_arguments: list[dict[str, list[Any]]] = [
        {"gains": [1.0] * channel_count, "offsets": [0.0] * channel_count, "limits": [_NO_LIMITS] * channel_count}
        for _ in model_configs
    ]
    methods_by_member = [
        _get_transform_config(model_config, "NormalizeChannelsd").get("methods", []) for model_config in model_configs
    ]
    for channel_index, channel_methods in enumerate(zip(*methods_by_member)):
        if any(method["method"] != "window" for method in channel_methods):
            continue
        merged_low = min(method["low"] for method in channel_methods)
        merged_high = max(method["high"] for method in channel_methods)
        for method, arguments in zip(channel_methods, adapter_arguments):
            window_width = method["high"] - method["low"]
            arguments["gains"][channel_index] = (merged_high - merged_low) / window_width
            arguments["offsets"][channel_index] = WINDOW_OUTPUT_MAX * (merged_low - method["low"]) / window_width
            arguments["limits"][channel_index] = [0, WINDOW_OUTPUT_MAX]
            method |= {"low": merged_low, "high": merged_high}
    return adapter_arguments


def _supports_adapter(model_config: ModelConfig) -> bool:
    if model_config["task"].get("context"):
        return False
    is_built_in_network = model_config["network_def"]["_target_"].startswith("monai_ext.networks.")
    return is_built_in_network and bool(_get_transform_config(model_config, "NormalizeChannelsd"))


def merge_preprocessing(model_configs: Sequence[ModelConfig]) -> list[ModelConfig]:
    """Return configs with one working grid and one window per channel, and each network in an ``InputAdapter``.

    Configs that already have the same preprocessing, or that an adapter does not support, are returned unchanged.
    """
    first_config = model_configs[0]
    has_same_task = all(config["task"] == first_config["task"] for config in model_configs)
    has_same_preprocessing = all(config["preprocessing"] == first_config["preprocessing"] for config in model_configs)
    if has_same_preprocessing or not has_same_task or not all(map(_supports_adapter, model_configs)):
        return list(model_configs)

    merged_configs = copy.deepcopy(list(model_configs))
    zooms = _merge_grids(merged_configs).tolist()
    window_arguments = _merge_windows(merged_configs)
    for config, zoom, arguments in zip(merged_configs, zooms, window_arguments):
        config["network_def"] = {
            "_target_": ADAPTER_TARGET,
            "network": config["network_def"],
            "softmax": config["task"].get("softmax", False),
            "zoom": zoom,
            **arguments,
        }
    return merged_configs
