"""The configs of an exported bundle: the run's settings, without any string that could name a case or a path."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monai_ext.bundle.adapter import ADD_PACKAGE_TO_PATH_EXPRESSION
from monai_ext.config import DEFAULT_BUNDLE, find_bundle
from monai_ext.config.description import RUNTIME_KEYS
from monai_ext.config.entries import Config, find_reachable_keys, iter_entries
from monai_ext.store import ModelLoader
from monai_ext.store.preprocessing_merge import ADAPTER_TARGET
from monai_ext.store.run_record import PLANNED_IDS_KEY

_WEIGHTS_PATH_EXPRESSION = "$@bundle_root + '/models/model.pt'"
_INFERENCE_ENTRY_POINTS = ("initialize", "inference", "run", "save_execute_config", "bundle_root")
_OMITTED_TRAINING_KEYS = (
    "preset",
    "presets",
    "finalize",
    "ranks",
    "planned",
    PLANNED_IDS_KEY,
    "architecture",
    "block",
    "encoder",
)
# The settings whose string values cannot identify a case or a path.
_PUBLIC_SETTING_KEYS = ("loss", "coarse_loss", "labels", "channels", "geometry", "exif", "fold", "normalisation")
# A reference, or an expression without a string literal.
_PUBLIC_SYNTAX_PATTERN = re.compile(r"@[\w:]+|\$[^'\"]*")
_BUNDLES_BY_VOLUME_MODALITY = {"mri": "brats_mgf", "ct": "lits_mimo_fan"}


def find_template_bundle(run_record: Mapping[str, Any]) -> Path:
    """Return the directory of the shipped bundle that is most similar to the run's."""
    task_config = run_record["model_config"]["task"]
    is_planned = "normalisation" in run_record["settings"]
    if is_planned:
        return find_bundle(DEFAULT_BUNDLE)
    if task_config["modality"] == "image":
        return find_bundle("bus_attention_unet" if len(task_config["channels"]) == 1 else "isic_attention_unet")
    return find_bundle(_BUNDLES_BY_VOLUME_MODALITY.get(task_config["modality"], DEFAULT_BUNDLE))


def _collect_strings(config: Any) -> set[str]:
    """Return every key and every string value in ``config``."""
    strings = set()
    for config_id, value in iter_entries(config):
        strings.update(config_id.split("::"))
        if isinstance(value, str):
            strings.add(value)
    return strings


def _is_component(config: Any) -> bool:
    return isinstance(config, dict) and "_target_" in config


def _has_only_allowed_strings(config: Any, allowed_strings: set[str]) -> bool:
    """Return whether each string in ``config`` is allowed, names a component or its argument, or is config syntax."""
    if isinstance(config, dict):
        has_public_keys = _is_component(config) or config.keys() <= allowed_strings
        values = (value for key, value in config.items() if key != "_target_")
        return has_public_keys and all(_has_only_allowed_strings(value, allowed_strings) for value in values)
    if isinstance(config, list):
        return all(_has_only_allowed_strings(item, allowed_strings) for item in config)
    if isinstance(config, str):
        return config in allowed_strings or bool(_PUBLIC_SYNTAX_PATTERN.fullmatch(config))
    return True


def _redact_config(config: Any, template: Any, allowed_strings: set[str]) -> Any:
    """Return ``config`` with the value from ``template`` in place of each value that is not public.

    Such a value is omitted if it is a component in a list, or if ``template`` lacks its key.
    """
    if _has_only_allowed_strings(config, allowed_strings):
        return config
    if isinstance(config, list) and all(map(_is_component, config)):
        return [component for component in config if _has_only_allowed_strings(component, allowed_strings)]
    if not isinstance(config, dict) or not isinstance(template, dict):
        return template
    defaults = template if config.get("_target_") == template.get("_target_") else {}
    redacted = {}
    for key, value in config.items():
        is_public_key = _is_component(config) or key in allowed_strings
        if key == "_target_":
            redacted[key] = value
        elif key in defaults or (is_public_key and _has_only_allowed_strings(value, allowed_strings)):
            redacted[key] = _redact_config(value, defaults.get(key), allowed_strings)
    return redacted


def _read_config(path: Path) -> Config:
    return json.loads(path.read_bytes())


def _make_training_config(template_directory: Path, settings: Config, model_entries: Config) -> Config:
    """Return ``train.json``: the run's redacted ``settings``, with the model's network and postprocessing values."""
    template = _read_config(template_directory / "configs" / "train.json")
    shipped_configs = [_read_config(path) for path in template_directory.glob("configs/**/*.json")]
    public_settings = {key: settings.get(key) for key in _PUBLIC_SETTING_KEYS}
    allowed_strings = _collect_strings([shipped_configs, model_entries, public_settings])
    config = {key: value for key, value in template.items() if key in RUNTIME_KEYS}
    config |= _redact_config(settings, template, allowed_strings)
    for key in _OMITTED_TRAINING_KEYS:
        config.pop(key, None)
    config["initialize"] = template["initialize"]
    config |= {key: model_entries[key] for key in ("network_def", "components", "label_scheme")}
    for section in (config["train"], config["validate"]):  # --tracking adds its handlers to both
        section["handlers"] = [handler for handler in section["handlers"] if "MLFlow" not in str(handler)]
    return config


def _select_first_member(training_config: Config) -> None:
    """Make the training config of an ensemble train one network, ``member_def``, like its first member."""
    member_config = training_config["network_def"]["networks"][0]
    if member_config["_target_"] == ADAPTER_TARGET:
        member_config = member_config["network"]
    training_config["member_def"] = member_config
    training_config["network"] = "$@member_def.to(@device)"
    training_config["job"]["description"]["network_id"] = "member_def"


def make_export_configs(
    template_directory: Path, loader: ModelLoader, run_record: Mapping[str, Any]
) -> dict[str, Config]:
    """Return the configs of the exported bundle, by file stem."""
    config_directory = template_directory / "configs"
    model_entries = loader.build_bundle_config()
    weight_entries = {
        "ckpt": _WEIGHTS_PATH_EXPRESSION,
        "demo": model_entries.pop("demo"),
        "mirror": loader.default_mirror,
    }
    training = _make_training_config(template_directory, run_record["settings"], model_entries)
    evaluation = _read_config(config_directory / "evaluate.json")
    trained_network_id = "network_def"
    if len(loader.members) > 1:
        _select_first_member(training)
        trained_network_id = "member_def"
    if training[trained_network_id].get("encoder"):  # only a new training downloads the encoder's weights
        training[trained_network_id] = training[trained_network_id] | {"pretrained": True}
        evaluation[f"{trained_network_id}::pretrained"] = False
    evaluation |= weight_entries
    evaluation |= {key: model_entries[key] for key in ("label_choices", "postprocessing")}
    inference = _read_config(config_directory / "inference.json") | model_entries | weight_entries
    used_keys = find_reachable_keys(inference, *_INFERENCE_ENTRY_POINTS)
    configs = {
        "train": training,
        "inference": {key: value for key, value in inference.items() if key in used_keys},
        "evaluate": evaluation,
        "multi_gpu_train": _read_config(config_directory / "multi_gpu_train.json"),
    }
    for config in configs.values():
        if "initialize" in config:
            config["initialize"] = [ADD_PACKAGE_TO_PATH_EXPRESSION, *config["initialize"]]
    return configs
