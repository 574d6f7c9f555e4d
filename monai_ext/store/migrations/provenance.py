"""Migration of the provenance (``made_by``) in a ``results.jsonl`` from before format 3.

Those formats stored each component's instance attributes. Format 3 stores the result of its ``get_settings``.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_RENAMED_CLASSES = {
    "KeepComponentsd": "RemoveSmallComponentsd",
    "Normalised": "NormalizeChannelsd",
    "StandardiseForegroundd": "StandardizeForegroundd",
}
_TASK_ATTRIBUTES = {"flat", "channels", "classes", "structures"}
_IMAGE_AND_LABEL_KEYS = {"keys": ["image", "label"], "allow_missing_keys": True}
_IMAGE_KEYS = {"keys": ["image"], "allow_missing_keys": False}
_PREDICTION_KEYS = {"keys": ["pred"], "allow_missing_keys": False}


@dataclass(frozen=True)
class _ComponentMigration:
    """The changes to one class's record. It is identified by its attributes, so that users' subclasses match too."""

    attributes: set[str]
    added_settings: Mapping[str, Any] = field(default_factory=dict)
    removed_attributes: tuple[str, ...] = ()
    renamed_attributes: Mapping[str, str] = field(default_factory=dict)


_COMPONENT_MIGRATIONS = {
    "LoadImageCased": _ComponentMigration({"task", "draft"}, _IMAGE_AND_LABEL_KEYS),
    "ToWorkingGridd": _ComponentMigration({"spacing", "crop", "codes", "field"}, _IMAGE_AND_LABEL_KEYS, ("codes",)),
    "NormalizeChannelsd": _ComponentMigration({"task", "methods", "joint"}, _IMAGE_KEYS, ("joint",)),
    "ToOriginalGridd": _ComponentMigration(
        {"task", "mode", "probabilities", "min_confidence"}, _PREDICTION_KEYS | {"image_key": "image"}
    ),
    "RemoveSmallComponentsd": _ComponentMigration({"task", "share"}, _PREDICTION_KEYS),
    "ToLabelValuesd": _ComponentMigration({"task", "scheme"}, _PREDICTION_KEYS),
    "SaveImageMaskd": _ComponentMigration({"task", "output_dir", "output_format"}, _PREDICTION_KEYS),
    "SliceStackInferer": _ComponentMigration(
        {"task", "views", "halvings"}, removed_attributes=("halvings",), renamed_attributes={"views": "tta_transforms"}
    ),
}


def _migrate_component(record: dict[str, Any]) -> dict[str, Any]:
    settings = record | {"class": _RENAMED_CLASSES.get(record["class"], record["class"])}
    for class_name, migration in _COMPONENT_MIGRATIONS.items():
        if not migration.attributes <= record.keys():
            continue
        if class_name == "ToWorkingGridd":
            settings["slice_axis"] = "RAS".index(record["codes"][-1])
        for attribute in migration.removed_attributes:
            del settings[attribute]
        for attribute, setting_name in migration.renamed_attributes.items():
            settings[setting_name] = settings.pop(attribute)
        return {**migration.added_settings, **settings}
    return settings


def _migrate_value(value: Any) -> Any:
    if isinstance(value, list):
        return [_migrate_value(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    record = {key: _migrate_value(item) for key, item in value.items()}
    if record.keys() == _TASK_ATTRIBUTES:
        record["is_2d"] = record.pop("flat")
    return _migrate_component(record) if isinstance(record.get("class"), str) else record


def migrate_provenance(made_by: Mapping[str, Any]) -> dict[str, Any]:
    """Return the provenance that format 3 records for the same model and settings. ``made_by`` is not modified."""
    return _migrate_value(made_by)
