"""Format 2 to format 3: new names, a confidence filter for components, and PET in SUV."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from monai_ext import inferers, networks, transforms
from monai_ext.store.export_metadata import get_record_fields, is_exported_state_dict
from monai_ext.store.model_config import iter_component_configs

# The keys have no module, since a ``_target_`` may be a short name, or name the package or the defining module.
_RENAMED_TARGETS = {
    "Cases": "monai_ext.cases.CaseList",
    "Corpus": "monai_ext.data.SplitDataset",
    "Criteria": "monai_ext.metrics.MetricOptions",
    "Evaluation": "monai_ext.jobs.EvaluationJob",
    "Inference": "monai_ext.jobs.InferenceJob",
    "KeepComponentsd": "monai_ext.transforms.RemoveSmallComponentsd",
    "Normalised": "monai_ext.transforms.NormalizeChannelsd",
    "Progress": "monai_ext.handlers.ProgressHandler",
    "SliceLoader": "monai_ext.data.PatchLoader",
    "StandardiseForegroundd": "monai_ext.transforms.StandardizeForegroundd",
    "TensorBoard": "monai_ext.handlers.TensorBoardHandler",
    "TrainedModel": "monai_ext.store.ModelLoader",
    "Training": "monai_ext.jobs.TrainingJob",
    "Validation": "monai_ext.handlers.BestEpochHandler",
    "output_folder": "monai_ext.bundle.get_default_output_directory",
    "pick_device": "monai_ext.runtime.device.select_device",
    "pick_preset": "monai_ext.bundle.select_preset",
    "stop": "monai_ext.runtime.distributed.stop_process_group",
}
# The attributes of config entries, as in the expression ``$@task.flat``.
_RENAMED_MEMBERS = {
    "@corpus.part": "@corpus.get_subset",
    "@corpus.parts": "@corpus.case_ids_by_subset",
    "@task.class_numbers": "@task.map_values_to_class_indices",
    "@task.decode": "@task.decode_probabilities",
    "@task.encode": "@task.encode_label",
    "@task.flat": "@task.is_2d",
    "@task.fold": "@task.arrange_slice_stacks",
    "@task.gap": "@task.compute_slice_stride",
    "@task.label_values": "@task.get_output_label_values",
    "@task.neighbours": "@task.compute_context_indices",
    "@task.number_of": "@task.get_class_index",
    "@task.outputs": "@task.output_names",
    "@task.region_masks": "@task.compute_region_masks",
    "@task.structures": "@task.class_index_by_structure",
}
_MEMBER_REFERENCE = re.compile(r"@\w+\.\w+")
_RENAMED_MODEL_KEYS = {
    "always_mirrors": "has_forced_mirroring",
    "any_subset": "supports_missing_channels",
    "components": "min_component_ratio",
    "demo": "is_demo",
    "fingerprint": "input_profile",
    "mirrors": "has_auto_mirroring",
    "recipe": "model_config",
    "seen": "training_cases",
    "seen_all": "has_all_training_cases",
    "validation": "validation_summary",
}
_RENAMED_PROFILE_KEYS = {
    "anatomy": "anatomy_ranges",
    "brain_swaps": "is_swap_check_brain_only",
    "dicom": "dicom_modalities",
    "swaps": "channel_swap_weights",
    "traits": "expected_properties",
    "uptake": "uptake_levels",
}
_FORMAT_2_AUGMENTATION_DIVISOR = 32
_MAX_TYPICAL_SUV = 100


def _rename_keys(record: dict[str, Any], new_keys: Mapping[str, str]) -> None:
    for old_key, new_key in new_keys.items():
        if old_key in record:
            record[new_key] = record.pop(old_key)


def _get_new_target(target: str) -> str:
    module_name, _, name = target.rpartition(".")
    if module_name and not target.startswith("monai_ext."):
        return target
    if name in _RENAMED_TARGETS:
        return _RENAMED_TARGETS[name]
    for package in (inferers, networks, transforms):  # the defining module may have been renamed
        if module_name.startswith(f"{package.__name__}.") and name in package.__all__:
            return f"{package.__name__}.{name}"
    return target


def _rename_targets(config: Any) -> None:
    for component in iter_component_configs(config):
        component["_target_"] = _get_new_target(component["_target_"])


def _rename_members_in_expressions(config: Any) -> None:
    if not isinstance(config, dict | list):
        return
    entries = config.items() if isinstance(config, dict) else enumerate(config)
    for key, value in list(entries):
        if isinstance(value, str) and value.startswith("$"):
            config[key] = _MEMBER_REFERENCE.sub(lambda match: _RENAMED_MEMBERS.get(match[0], match[0]), value)
        else:
            _rename_members_in_expressions(value)


def _use_confidence_filter(config: Any) -> None:
    """Replace ``solid``, and ultrasound's threshold for a whole mask, with the confidence filter for components."""
    config.pop("solid", None)
    if "solid" in config.get("planned", ()):
        config["planned"].remove("solid")
    for preset in [config.get("sizes"), *config.get("presets", {}).values()]:
        if isinstance(preset, dict) and preset.get("min_confidence") == "auto":
            del preset["min_confidence"]

    is_training_config = "train" in config and "ckpt" not in config
    for component in iter_component_configs(config):
        if component["_target_"] == "monai_ext.jobs.Training":
            component.pop("solid", None)
        if component["_target_"] == "monai_ext.transforms.ToOriginalGridd" and is_training_config:
            threshold = component.get("min_confidence")
            has_fixed_threshold = isinstance(threshold, int | float) and threshold > 0
            if not has_fixed_threshold:
                component["_target_"] = "monai_ext.transforms.ToConfidentMaskd"
                component |= {"components": "@components", "min_confidence": "auto"}


def _add_group_pattern(config: Any) -> None:
    if "train" not in config:
        return
    for component in iter_component_configs(config):
        if component["_target_"] == "monai_ext.cases.Cases" and "group_pattern" not in component:
            component["group_pattern"] = "@group_pattern"
            config.setdefault("group_pattern", None)


def _keep_augmentation_divisor(config: Any) -> None:
    for component in iter_component_configs(config):
        if component["_target_"] == "monai_ext.transforms.BatchAugment":
            component.setdefault("divisor", _FORMAT_2_AUGMENTATION_DIVISOR)


def upgrade_config(config: Any) -> None:
    """Update the config of a bundle, or the settings of a run, in place."""
    _use_confidence_filter(config)
    _add_group_pattern(config)
    _rename_targets(config)
    _rename_members_in_expressions(config)
    _keep_augmentation_divisor(config)


def _upgrade_run_record(record: dict[str, Any]) -> None:
    upgrade_config(record["settings"])
    _rename_keys(record, {"recipe": "model_config"})
    model_config = record.get("model_config") or {}
    _rename_targets(model_config)
    # The weights do not depend on the postprocessing, so a run resumes with the current one.
    record["settings"].pop("components", None)
    model_config.pop("postprocessing", None)


def _keep_pet_units(model_config: Any, input_profile: Mapping[str, Any]) -> None:
    """Disable the conversion of PET DICOM to SUV, which format 2 lacked, unless the model was trained on SUV."""
    task_config = model_config.get("task") if isinstance(model_config, dict) else None
    if not isinstance(task_config, dict):
        return
    uptake_levels = input_profile.get("uptake_levels", {}).values()
    if uptake_levels:
        has_stored_units = max(uptake_levels) > _MAX_TYPICAL_SUV
    else:
        has_stored_units = "PT" in input_profile.get("dicom_modalities", ())
    if has_stored_units:
        task_config["suv"] = False


def _upgrade_model_record(record: dict[str, Any]) -> None:
    _rename_keys(record, _RENAMED_MODEL_KEYS)
    _rename_targets(record.get("model_config"))
    input_profile = record.get("input_profile")
    if isinstance(input_profile, dict):
        _rename_keys(input_profile, _RENAMED_PROFILE_KEYS)
        _keep_pet_units(record.get("model_config"), input_profile)


def upgrade_record(content: Any) -> None:
    """Update a file's ``content`` in place. Checkpoints, summaries, splits and studies have no changed keys."""
    if is_exported_state_dict(content):
        _upgrade_model_record(get_record_fields(content))
    elif isinstance(content.get("settings"), dict):
        _upgrade_run_record(content)
    elif "recipe" in content or isinstance(content.get("model"), Mapping):
        _upgrade_model_record(content)
