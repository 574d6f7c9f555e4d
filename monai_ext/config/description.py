"""Extracting what a run stores from its config: its settings, and the config of its model."""

from __future__ import annotations

import json
from typing import Any

from monai.bundle import ConfigParser

from monai_ext.config.entries import is_expression_or_reference, iter_entries
from monai_ext.runtime.errors import InputError
from monai_ext.store.config_escaping import escape_config_value
from monai_ext.store.model_config import (
    ALLOWED_CONFIG_REFERENCES,
    MODEL_COMPONENT_IDS,
    replace_encoder_paths_with_names,
)

RUNTIME_KEYS = frozenset(
    (
        # Locations. A resumed run compares its data by content.
        *("bundle_root", "dataset_dir", "datalist", "output_dir", "cache_dir", "tracking_uri", "run_name", "encoder"),
        # Hardware. The values of the selected preset are compared, not its name.
        *("device", "preset", "workers", "resident", "compile", "cuda_graph"),
        # Control of the command.
        *("_meta_", "run", "training", "traceback", "trust", "overwrite", "accept_unfamiliar"),
    )
)
"""The keys that are not stored with a run, so that it can resume with other values of them."""


def _is_plain_value(value: Any) -> bool:
    leaves = (leaf for _, leaf in iter_entries(value) if not isinstance(leaf, dict | list))
    return all(leaf is None or isinstance(leaf, bool | int | float | str | tuple) for leaf in leaves)


def inline_references(parser: ConfigParser, config_id: str) -> Any:
    """Return the entry ``config_id`` with values in place of its expressions and references. Components stay configs.

    Raises:
        InputError: if an expression gives an object, which no config can store.
    """
    config = parser[config_id]
    if isinstance(config, dict):
        return {key: inline_references(parser, f"{config_id}::{key}") for key in config}
    if isinstance(config, list):
        return [inline_references(parser, f"{config_id}::{index}") for index in range(len(config))]
    if not is_expression_or_reference(config) or config in ALLOWED_CONFIG_REFERENCES:
        return config
    value = parser.ref_resolver.get_resolved_content(config_id)
    if _is_plain_value(value):
        return escape_config_value(value)
    if config.startswith("@"):
        return inline_references(parser, config.removeprefix("@"))
    raise InputError(
        f"{config_id} is the expression {config!r}, which cannot be stored with a model. Write it as a _target_."
    )


def _inline_optional_preset_values(parser: ConfigParser, config_id: str) -> Any:
    """Return the entry ``config_id`` with the values of the preset entries that have a default.

    A run then compares as equal whether its config states such a value or reads it from the preset.
    """
    config = parser[config_id]
    if isinstance(config, dict) and all(str(key).isidentifier() for key in config):
        return {key: _inline_optional_preset_values(parser, f"{config_id}::{key}") for key in config}
    if isinstance(config, str) and config.startswith("$@sizes.get("):
        return inline_references(parser, config_id)
    return config


def extract_run_config(parser: ConfigParser, network_id: str = "network_def") -> dict[str, Any]:
    """Return the ``settings`` that a resumed run must repeat, and the ``model_config`` that rebuilds its model.

    Args:
        parser: a resolved training config that has been parsed.
        network_id: the entry that defines the network to train.
    """
    stored_keys = [key for key in parser.get() if key not in RUNTIME_KEYS]
    settings = {key: _inline_optional_preset_values(parser, key) for key in stored_keys}
    settings["sizes"] = parser.ref_resolver.get_resolved_content("sizes", default=None)
    model_config = {}
    for component_id in MODEL_COMPONENT_IDS:
        source_id = network_id if component_id == "network_def" else component_id
        model_config[component_id] = inline_references(parser, source_id)
    replace_encoder_paths_with_names(model_config)
    description = {"settings": settings, "model_config": model_config}
    return json.loads(json.dumps(description, default=lambda value: type(value).__name__))
