"""A model config: the configs of the five components that a model file stores with its weights."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from monai_ext.networks.pretrained import resolve_encoder_name
from monai_ext.runtime.errors import InputError
from monai_ext.store.config_escaping import escape_config_value, is_safe_config_key, unescape_config_value

ModelConfig = dict[str, Any]
MODEL_COMPONENT_IDS = ("task", "network_def", "preprocessing", "inferer", "postprocessing")
ALLOWED_CONFIG_REFERENCES = ("@task", "@amp", "@mirror", "@probabilities", "@components", "@label_scheme")
"""The only references that a model config may contain."""


def _sanitize_component_config(config: Mapping[str, Any]) -> dict[str, Any]:
    target = config["_target_"]
    arguments = {key: value for key, value in config.items() if key not in ("_target_", "_desc_")}
    if not all(map(is_safe_config_key, [target, *arguments])):
        raise InputError(f"The component {target!r} must have a plain name and plain arguments, with no config syntax.")
    return {"_target_": target} | _sanitize_config(arguments)


def _sanitize_config(config: Any) -> Any:
    """Return a copy of ``config`` in which MONAI's parser evaluates only literals and the allowed references."""
    if isinstance(config, list | tuple):
        return [_sanitize_config(item) for item in config]
    if isinstance(config, Mapping) and "_target_" in config:
        return _sanitize_component_config(config)
    if isinstance(config, Mapping) and all(map(is_safe_config_key, config)):
        return {key: _sanitize_config(value) for key, value in config.items()}
    if isinstance(config, str) and config in ALLOWED_CONFIG_REFERENCES:
        return config
    return escape_config_value(unescape_config_value(config))


def parse_model_config(stored_config: Any) -> ModelConfig:
    """Return the five component configs, rebuilt from their names and values.

    Raises:
        InputError: if ``stored_config`` has other keys, or contains an expression that is not a literal.
    """
    if not isinstance(stored_config, Mapping) or set(stored_config) != set(MODEL_COMPONENT_IDS):
        raise InputError(f"A model config must contain {', '.join(MODEL_COMPONENT_IDS)}, and nothing else.")
    return {component_id: _sanitize_config(stored_config[component_id]) for component_id in MODEL_COMPONENT_IDS}


def iter_component_configs(config: Any) -> Iterator[dict[str, Any]]:
    """Yield each entry of ``config`` that has a ``_target_``, parents first. The caller may modify the entries."""
    if isinstance(config, dict):
        if isinstance(config.get("_target_"), str):
            yield config
        children = list(config.values())
    elif isinstance(config, list):
        children = list(config)
    else:
        return
    for child in children:
        yield from iter_component_configs(child)


def find_component_configs(config: Any, class_name: str) -> list[dict[str, Any]]:
    """Return the entries of ``config`` whose ``_target_`` ends with ``class_name``."""
    return [component for component in iter_component_configs(config) if component["_target_"].endswith(class_name)]


def find_postprocessing_configs(model_config: ModelConfig, class_name: str) -> list[dict[str, Any]]:
    return find_component_configs(model_config["postprocessing"], class_name)


def replace_encoder_paths_with_names(model_config: ModelConfig) -> None:
    """Replace each pretrained encoder's directory, which a trained model does not need, with the encoder's name."""
    for component in iter_component_configs(model_config):
        if not component["_target_"].startswith("monai_ext.networks."):
            continue
        component.pop("pretrained", None)
        if component.get("encoder"):
            encoder_name = resolve_encoder_name(unescape_config_value(component["encoder"]))
            component["encoder"] = escape_config_value(encoder_name)
