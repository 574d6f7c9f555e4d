"""Format 1 to format 2. All names in this module are those of the two formats, not the current ones."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monai_ext.io.atomic import read_json
from monai_ext.store.export_metadata import is_exported_state_dict
from monai_ext.store.model_config import MODEL_COMPONENT_IDS, iter_component_configs

_MOVED_TARGETS = {
    "monai_ext.hardware.pick_device": "monai_ext.runtime.device.pick_device",
    "monai_ext.hardware.pick_preset": "monai_ext.bundle.pick_preset",
    "monai_ext.distributed.stop": "monai_ext.runtime.distributed.stop",
    "monai_ext.models.TrainedModel": "monai_ext.store.TrainedModel",
    "monai_ext.data.Cases": "monai_ext.cases.Cases",
    "monai_ext.data.Split": "monai_ext.cases.Split",
}
_ADDED_TRAINING_ARGUMENTS = {
    "monai_ext.data.SliceLoader": {"augmentation": "@train::augmentation"},
    "monai_ext.transforms.KeepComponentsd": {"task": "@task"},
}
_EXPORTED_RECORD_KEYS = ("components", "label_scheme", "label_choices", "demo")


def _add_training_arguments(component: dict[str, Any]) -> None:
    for name, value in _ADDED_TRAINING_ARGUMENTS.get(component["_target_"], {}).items():
        component.setdefault(name, value)
    if component["_target_"] == "monai_ext.transforms.BatchAugment" and "drop_channels" in component:
        component.setdefault("sequences", "$len(@task.channels)")


def upgrade_config(config: Any) -> None:
    """Update ``config`` in place. A config with a ``ckpt`` gets no new arguments, so its predictions do not change."""
    for component in iter_component_configs(config):
        component["_target_"] = _MOVED_TARGETS.get(component["_target_"], component["_target_"])
        if "ckpt" not in config:
            _add_training_arguments(component)


def _build_exported_record(weights: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """Return the model record of an export, whose model config format 1 stored only in the inference config."""
    record: dict[str, Any] = {"model": weights}
    config_path = path.absolute().parents[1] / "configs" / "inference.json"
    config = read_json(config_path) if config_path.is_file() else None
    if not isinstance(config, dict):
        return record
    model_config: dict[str, Any] = {component_id: config.get(component_id) for component_id in MODEL_COMPONENT_IDS}
    if not all(isinstance(component, dict) for component in model_config.values()):
        return record

    task_config = model_config["task"]
    supports_missing_channels = task_config.get("missing_channels") == "@missing_modalities"
    if supports_missing_channels:
        task_config["missing_channels"] = config.get("missing_modalities", False)
    record |= {key: config[key] for key in _EXPORTED_RECORD_KEYS if key in config}
    return record | {"recipe": model_config, "any_subset": supports_missing_channels}


def upgrade_record(content: Any, path: Path) -> Any:
    """Return the ``content`` of the file ``path`` in format 2."""
    if is_exported_state_dict(content):
        return _build_exported_record(content, path)
    if "settings" in content:  # run.json
        upgrade_config(content)
    return content
