"""Resolving a run's config. Every front end calls ``resolve_config``, which reads no model, run or data."""

from __future__ import annotations

import copy
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from monai.bundle import ConfigParser

from monai_ext.config.entries import Config, create_temporary_parser, normalize_id
from monai_ext.config.overrides import apply_overrides
from monai_ext.options import AUTO
from monai_ext.planning.architectures import ARCHITECTURES, DEFAULT_ARCHITECTURE, get_architecture_options
from monai_ext.runtime.errors import InputError
from monai_ext.store.config_escaping import escape_config_value
from monai_ext.store.migrations import migrate_config
from monai_ext.store.model_config import ModelConfig, iter_component_configs
from monai_ext.store.run_record import PLANNED_IDS_KEY

# For these entries, the override "auto" stands for the value that is stored with the model.
_CALIBRATED_ID_SUFFIXES = ("min_confidence", "components")
_OPTIONS_FIXED_BY_TRAINING = ("spacing", "spatial_dims", "architecture", "block", "encoder")
_OPTIONS_FIXED_BY_FINETUNING = ("block", "encoder")
_NETWORK_SIZE_REFERENCE = re.compile(r"@(sizes|block|encoder)\b")


@dataclass(frozen=True)
class StoredModel:
    """What the model that ``ckpt`` names contributes to a config.

    Attributes:
        entries: the config entries that rebuild the model.
        default_mirror: the value of ``mirror`` where the config has ``"auto"``.
        is_exported_with_config: the config is an export's, and already describes this model.
    """

    entries: Config
    default_mirror: bool | str = False
    is_exported_with_config: bool = False


@dataclass(frozen=True)
class ConfigSources:
    """What has been read from files to complete a config.

    Attributes:
        model: the model to evaluate or to predict with.
        resumed_settings: the settings of the run that is being resumed.
        plan: the planner's value for each id that the config lists under ``planned``.
        initial_model_config: the config of the model that is being fine-tuned.
    """

    model: StoredModel | None = None
    resumed_settings: Config = field(default_factory=dict)
    plan: Mapping[str, Any] | None = None
    initial_model_config: ModelConfig | None = None


def resolve_config(bundle_config: Config, overrides: Mapping[str, Any], sources: ConfigSources | None = None) -> Config:
    """Return the config of one job. The arguments are not modified.

    Each value comes from the first of these that has one:

    1. ``overrides``;
    2. the model that is being evaluated or applied, the run that is being resumed, or the model that is being
       fine-tuned, for the entries that its weights depend on;
    3. ``bundle_config``, unless it has ``"auto"``;
    4. the plan.

    Args:
        bundle_config: a bundle's config files, merged with any overlays.
        overrides: values by option name, or by config id such as ``network_def#channels``.
        sources: what has been read from files. Without it, only ``overrides`` are applied.

    Raises:
        InputError: if an override is unknown, is invalid, or has no effect on the job.
    """
    sources = sources or ConfigSources()
    parser = create_temporary_parser(bundle_config)
    migrate_config(parser.get(), parser.get("_meta_::format_version", 1))
    override_entries = apply_overrides(parser, overrides)
    if "train" not in parser:
        _reject_overrides(override_entries, _OPTIONS_FIXED_BY_TRAINING, "on inference: the model defines it")
    if "ckpt" in parser:
        _apply_model(parser, sources.model, override_entries)
        return parser.get()
    _apply_resumed_preset(parser, sources.resumed_settings, override_entries)
    _apply_plan(parser, sources.plan)
    if not list_unplanned_ids(parser):
        _apply_architecture(parser)
        _apply_initial_model(parser, sources.initial_model_config, override_entries)
    return parser.get()


def list_unplanned_ids(parser: ConfigParser) -> list[str]:
    """Return the ids of the entries that await the planner's values."""
    return [config_id for config_id in parser.get("planned", ()) if parser.get(config_id) == AUTO]


def is_plannable_network(network_config: Any, architecture: str) -> bool:
    """Return whether ``network_config`` is the network of ``architecture``, or the default one that it replaces."""
    names = {DEFAULT_ARCHITECTURE, architecture} & ARCHITECTURES.keys()
    targets = [ARCHITECTURES[name].target for name in names]
    return isinstance(network_config, dict) and network_config.get("_target_") in targets


def merge_preprocessing_arguments(model_config: ModelConfig) -> dict[str, Any]:
    """Return the arguments of all the preprocessing transforms, by argument name."""
    arguments: dict[str, Any] = {}
    for transform_config in iter_component_configs(model_config["preprocessing"]):
        arguments.update(transform_config)
    return arguments


def _reject_overrides(override_entries: Mapping[str, Any], names: tuple[str, ...], reason: str) -> None:
    for name in names:
        if name in override_entries:
            raise InputError(f"--{name} has no effect {reason}. Remove it.")


def _apply_model(parser: ConfigParser, model: StoredModel | None, override_entries: Mapping[str, Any]) -> None:
    """Replace the bundle's task, network, transforms and inferer with those of ``model``."""
    if model is None:
        return
    if model.is_exported_with_config:
        if override_entries.get("components") == AUTO:
            parser["components"] = model.entries["components"]
        return
    parser.update(copy.deepcopy(model.entries))
    if parser.get("mirror") == AUTO:
        parser["mirror"] = model.default_mirror
    for config_id, value in override_entries.items():
        requests_stored_value = config_id.endswith(_CALIBRATED_ID_SUFFIXES) and value == AUTO
        if config_id != "demo" and not requests_stored_value:
            parser[config_id] = value


def _apply_resumed_preset(parser: ConfigParser, settings: Config, override_entries: Mapping[str, Any]) -> None:
    """Keep the preset that a run started with, on any device, even if the bundle's preset has gained entries."""
    if "presets" not in parser:
        return
    for name, stored_preset in settings.get("presets", {}).items():
        if stored_preset.keys() < parser["presets"].get(name, {}).keys():
            parser["presets"][name] = escape_config_value(stored_preset)
        if stored_preset == settings["sizes"] and parser["preset"] == AUTO:
            parser["preset"] = name
    for config_id, value in override_entries.items():
        if config_id.startswith("presets"):
            parser[config_id] = value


def _apply_plan(parser: ConfigParser, plan: Mapping[str, Any] | None) -> None:
    unplanned_ids = list_unplanned_ids(parser)
    if plan is None or not unplanned_ids:
        return
    for config_id in unplanned_ids:
        parser[config_id] = escape_config_value(plan[config_id])
    parser[PLANNED_IDS_KEY] = unplanned_ids


def _apply_architecture(parser: ConfigParser) -> None:
    """Give ``network_def`` the class and the arguments of the planned ``architecture``."""
    if "planned" not in parser:
        return
    architecture = parser.get_parsed_content("architecture")
    network_config = parser["network_def"]
    if not is_plannable_network(network_config, architecture):
        return
    channels = parser.get_parsed_content("network_def::channels")
    is_softmax = parser.get_parsed_content("task").softmax
    block = parser.get_parsed_content("block")
    architecture_arguments = get_architecture_options(architecture, channels, is_softmax, block)
    if not ARCHITECTURES[architecture].accepts_encoder:
        if parser.get_parsed_content("encoder", default=None):
            raise InputError(f"--architecture {architecture} takes no pretrained encoder. Remove --encoder.")
        network_config.pop("encoder", None)
    parser["network_def"] = architecture_arguments | network_config | {"_target_": architecture_arguments["_target_"]}


def _apply_initial_model(
    parser: ConfigParser, model_config: ModelConfig | None, override_entries: Mapping[str, Any]
) -> None:
    """For fine-tuning a network of the same class, take from it what a preset or ``--encoder`` would select."""
    if not model_config or model_config["network_def"]["_target_"] != parser.get("network_def::_target_"):
        return
    _reject_overrides(override_entries, _OPTIONS_FIXED_BY_FINETUNING, "with --finetune: the initial model defines it")
    for component_id in ("task", "network_def"):
        parser[component_id] = _inherit_network_size_arguments(parser[component_id], model_config[component_id])
    _inherit_preset_grids(parser, merge_preprocessing_arguments(model_config), override_entries)
    if parser["network_def"].get("encoder"):
        parser["network_def::pretrained"] = False  # the initial model has the encoder's weights


def _inherit_network_size_arguments(component_config: Config, initial_config: Config) -> Config:
    """Return ``component_config``, with the arguments that depend on the network's size as in ``initial_config``."""
    arguments = {}
    for name, value in component_config.items():
        if not (isinstance(value, str) and _NETWORK_SIZE_REFERENCE.search(value)):
            arguments[name] = value
        elif name in initial_config:
            arguments[name] = copy.deepcopy(initial_config[name])
    return arguments


def _inherit_preset_grids(
    parser: ConfigParser, preprocessing_arguments: Mapping[str, Any], override_entries: Mapping[str, Any]
) -> None:
    """Give every preset the initial model's ``size`` or ``spacing``, unless an override sets that of a preset."""
    override_ids = [normalize_id(config_id) for config_id in override_entries if config_id.startswith("presets")]
    for key in ("size", "spacing"):
        is_overridden = any(config_id.endswith(f"::{key}") for config_id in override_ids)
        if is_overridden or not preprocessing_arguments.get(key):
            continue
        for preset_name, preset in parser.get("presets", {}).items():
            if key in preset:
                parser[f"presets::{preset_name}::{key}"] = copy.deepcopy(preprocessing_arguments[key])
