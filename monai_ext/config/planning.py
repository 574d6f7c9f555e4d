"""Calling the planner for a config, with the values that the config or an initial model has already fixed."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from monai.bundle import ConfigParser

from monai_ext.cases import Split
from monai_ext.cases.phantoms import ensure_demo_directory
from monai_ext.cases.schemes import STORED_VALUES_SCHEME_NAME
from monai_ext.config.devices import set_device_spatial_dims
from monai_ext.config.entries import Config
from monai_ext.config.resolution import (
    ConfigSources,
    is_plannable_network,
    list_unplanned_ids,
    merge_preprocessing_arguments,
)
from monai_ext.io.cache_directory import get_cache_directory
from monai_ext.options import AUTO, DATA_OPTION_NAMES
from monai_ext.planning import Fingerprint, Hardware, Plan, compute_fingerprint, make_plan
from monai_ext.planning.architectures import ARCHITECTURES
from monai_ext.runtime.console import get_logger
from monai_ext.store.config_escaping import escape_config_value, unescape_config_value
from monai_ext.store.model_config import ModelConfig
from monai_ext.task import Task

logger = get_logger(__name__)

DEMO_TASK = Task("mri", ["t1", "t2"], ["lesion"])
DEMO_BUDGET_MINUTES = 0.1


def get_data_options(parser: ConfigParser) -> dict[str, Any]:
    """Return the config's arguments for ``CaseList``, other than the task."""
    names = ("dataset_dir", *DATA_OPTION_NAMES, "cache_dir")
    return {name: parser.get_parsed_content(name) for name in names if name in parser}


def _get_inherited_values(model_config: ModelConfig | None) -> dict[str, Any]:
    """Return the planned values that an initial model's weights were trained with, which fine-tuning must keep."""
    if model_config is None:
        return {}
    network = model_config["network_def"]
    names_by_target = {architecture.target: name for name, architecture in ARCHITECTURES.items()}
    if network["_target_"] not in names_by_target or not network.get("strides"):
        return {}
    name = names_by_target[network["_target_"]]
    preprocessing = merge_preprocessing_arguments(model_config)
    values = {key: value for key, value in preprocessing.items() if key in ("spacing", "size", "slice_axis", "crop")}
    if "methods" in preprocessing:
        values["normalisation"] = preprocessing["methods"]
    for key in ("channels", "strides", "kernels"):
        values[f"network_def::{key}"] = network[key]
    default_block = network["strides"][0] if ARCHITECTURES[name].is_first_stride_space_to_depth else 1
    values["block"] = network.get("block", default_block)
    values["architecture"] = name
    values["spatial_dims"] = network["spatial_dims"]
    return unescape_config_value(values)


def _collect_fixed_values(parser: ConfigParser, initial_model_config: ModelConfig | None) -> dict[str, Any]:
    """Return the values that the planner must take as given, by config id."""
    is_custom_network = not is_plannable_network(parser["network_def"], parser["architecture"])
    fixed_values = _get_inherited_values(initial_model_config)
    for config_id in ("epochs", "missing_modalities", "encoder", *parser["planned"]):
        if is_custom_network and config_id.startswith("network_def"):
            continue
        if config_id in parser and parser[config_id] != AUTO:
            fixed_values[config_id] = parser.get_parsed_content(config_id)
    fixed_values["is_custom_network"] = is_custom_network
    return fixed_values


def _compute_config_fingerprint(
    parser: ConfigParser, data_options: dict[str, Any], fixed_values: dict[str, Any]
) -> Fingerprint:
    task_ids = [config_id for config_id in fixed_values if config_id.startswith("task::")]
    task_arguments = {config_id.removeprefix("task::"): fixed_values[config_id] for config_id in task_ids}
    task_arguments["missing_channels"] = parser.get_parsed_content("missing_modalities", default=False)
    task_arguments["suv"] = parser.get_parsed_content("task::suv", default=True)
    # The validation fraction is itself planned, and does not affect which cases are test cases.
    split = replace(parser.get_parsed_content("split"), validation=Split.validation)
    return compute_fingerprint(data_options, task_arguments, parser.get_parsed_content("workers"), split)


def _plan_for_device(parser: ConfigParser, fingerprint: Fingerprint, fixed_values: dict[str, Any]) -> Plan:
    hardware = Hardware.from_device(parser.get_parsed_content("device"))
    plan = make_plan(fingerprint, hardware, fixed_values)
    set_device_spatial_dims(parser, plan.values["spatial_dims"])
    final_hardware = Hardware.from_device(parser.get_parsed_content("device"))
    if final_hardware == hardware:
        return plan
    return make_plan(fingerprint, final_hardware, fixed_values)  # mps has the kernels for this plan's dimensions


def plan_config(parser: ConfigParser, sources: ConfigSources) -> tuple[Fingerprint, Plan]:
    """Return the fingerprint of a config's data, and the plan that completes the config."""
    fixed_values = _collect_fixed_values(parser, sources.initial_model_config)
    data_options = get_data_options(parser)
    if sources.resumed_settings and not data_options["labels"]:  # its labels have already passed the checks
        data_options["labels"] = STORED_VALUES_SCHEME_NAME
    is_demo = not data_options["dataset_dir"] and not data_options["datalist"]
    if is_demo:
        task = DEMO_TASK if AUTO in parser["task"].values() else parser.get_parsed_content("task")
        data_options["dataset_dir"] = ensure_demo_directory(task, get_cache_directory(data_options["cache_dir"]))
    has_default_demo_length = is_demo and not (fixed_values["epochs"] or fixed_values.get("max_minutes"))
    if has_default_demo_length:
        fixed_values["max_minutes"] = DEMO_BUDGET_MINUTES
    fingerprint = _compute_config_fingerprint(parser, data_options, fixed_values)
    plan = _plan_for_device(parser, fingerprint, fixed_values)
    if has_default_demo_length:
        plan.values["max_minutes"] = None  # the budget only sizes the network: the demo trains for a step count
    return fingerprint, plan


def _get_resumed_plan_values(parser: ConfigParser, plan: Plan, settings: Config) -> dict[str, Any] | None:
    """Return the plan of the resumed run, unless that run had other fixed values or another task."""
    stored = ConfigParser(settings)
    if not stored.get("planned"):
        return None
    unplanned_ids = list_unplanned_ids(parser)
    fixed_ids = set(parser["planned"]) - {*unplanned_ids, "max_minutes"}
    if any(parser.get(config_id) != stored.get(config_id) for config_id in fixed_ids):
        return None
    task_ids = [config_id for config_id in unplanned_ids if config_id.startswith("task::")]
    if any(stored.get(config_id) != escape_config_value(plan.values[config_id]) for config_id in task_ids):
        return None
    values = {config_id: unescape_config_value(stored.get(config_id)) for config_id in unplanned_ids}
    if plan.overrides["epochs"]:
        values.pop("max_minutes", None)
    return plan.values | values


def _log_plan(plan: Plan) -> None:
    values = plan.values
    network_name = "network" if plan.overrides["is_custom_network"] else values["architecture"]
    patch_size = "x".join(map(str, values["patch_size"] or ())) or "whole samples"
    classes = json.dumps(values["task::classes"], ensure_ascii=False)
    message = f"Planned a {values['spatial_dims']}D {network_name} on {patch_size} for the classes {classes}."
    if values["max_minutes"]:
        message += f" It trains for {values['max_minutes']:g} minutes."
    logger.info(message)


def compute_plan_values(parser: ConfigParser, sources: ConfigSources) -> dict[str, Any]:
    """Return the value of each planned id. A resumed run keeps its plan, on any hardware."""
    _, plan = plan_config(parser, sources)
    resumed_values = _get_resumed_plan_values(parser, plan, sources.resumed_settings)
    if resumed_values is not None:
        return resumed_values
    _log_plan(plan)
    return plan.values
