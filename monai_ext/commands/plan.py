"""``plan``: a data set's fingerprint, and how ``auto_seg`` would train on it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from monai_ext.cases.discovery import make_absolute_path
from monai_ext.config import (
    DEFAULT_BUNDLE,
    ConfigSources,
    find_bundle,
    load_bundle_config,
    resolve_config,
)
from monai_ext.config.locations import list_training_config_files
from monai_ext.config.planning import plan_config
from monai_ext.config.sources import read_initial_model_config
from monai_ext.io.atomic import write_text
from monai_ext.options import DATA_OPTION_NAMES, OPTIONS
from monai_ext.planning import Fingerprint, Hardware, Plan
from monai_ext.reports.page import format_dimensions
from monai_ext.runtime.console import get_logger
from monai_ext.runtime.shell import quote_argument, quote_config_files
from monai_ext.store import records
from monai_ext.store.config_escaping import escape_config_value
from monai_ext.store.output_directory import open_report_directory

logger = get_logger(__name__)

PLAN_FILENAME = "plan.json"
FINGERPRINT_FILENAME = "fingerprint.json"


def _describe_fingerprint(fingerprint: Fingerprint) -> Iterator[str]:
    if fingerprint.is_2d:
        unit = "px"
        yield f"{fingerprint.case_count} 2D images, typically {format_dimensions(fingerprint.extent[:2])} px"
    else:
        unit = "mm"
        yield f"{fingerprint.case_count} volumes, typically {format_dimensions(fingerprint.extent)} mm"
        yield f"Voxels of {format_dimensions(fingerprint.spacing)} mm, in RAS order"
    for channel in fingerprint.channels:
        low, high = channel.intensity_range
        yield (
            f"Channel {channel.name}: {channel.modality}, by {channel.modality_source}; "
            f"values from {low:.4g} to {high:.4g}; {channel.background_fraction:.0%} constant background"
        )
    for region in fingerprint.region_statistics:
        if not region.case_count:
            yield f"Region {region.name}: absent"
            continue
        yield (
            f"Region {region.name}: in {region.case_count} of the measured cases; "
            f"{100 * region.volume_fraction:.2g}% of a case, with a radius of about {region.thickness:.2g} {unit}"
        )


def _format_overlay(values: Mapping[str, Any]) -> str:
    """Return the JSON of a config overlay, with one entry a line."""
    lines = [f"    {json.dumps(key)}: {json.dumps(escape_config_value(value))}" for key, value in values.items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _log_plan(fingerprint: Fingerprint, plan: Plan, hardware: Hardware) -> None:
    logger.info("Fingerprint")
    for line in _describe_fingerprint(fingerprint):
        logger.info(f"  {line}")
    logger.info(f"\nPlan for {hardware.name}")
    for config_id, value in plan.values.items():
        logger.info(f"  {config_id:<27} {json.dumps(value, ensure_ascii=False):<24} {plan.reasons[config_id]}")
    if plan.values["max_minutes"]:
        logger.info(f"\nTraining will take {plan.values['max_minutes']:g} minutes, after preprocessing.")


def _format_training_command(plan_path: Path, dataset_dir: str, options: Mapping[str, Any]) -> str:
    config_files = quote_config_files([find_bundle(DEFAULT_BUNDLE) / "configs" / "train.json", plan_path])
    command = f"python -m monai.bundle run training --config_file {config_files}"
    command += f" --dataset_dir {quote_argument(dataset_dir)}"
    for name in DATA_OPTION_NAMES:
        if name in options:
            command += f" --{name} {quote_argument(options[name])}"
    return command


def plan_training(
    dataset_dir: str, output_dir: str = "runs/plan", overlays: Sequence[str] = (), **options: Any
) -> None:
    """Print the fingerprint and the plan of ``dataset_dir``, and save the plan as a config overlay."""
    bundle_config = load_bundle_config(DEFAULT_BUNDLE, list_training_config_files(DEFAULT_BUNDLE, overlays))
    parser = ConfigParser(resolve_config(bundle_config, {"dataset_dir": dataset_dir, **options}))
    fingerprint, plan = plan_config(parser, ConfigSources(initial_model_config=read_initial_model_config(parser)))

    overlay_values = dict(plan.values)
    for name in ("epochs", "encoder", "fold", "folds"):  # the plan depends on them
        if parser[name] != OPTIONS[name].default:
            overlay_values[name] = parser.get_parsed_content(name)
    output_directory = make_absolute_path(output_dir)
    plan_path = output_directory / PLAN_FILENAME
    with open_report_directory(output_directory, {"job": "plan"}, {}, False, [PLAN_FILENAME, FINGERPRINT_FILENAME]):
        records.save_record(output_directory / FINGERPRINT_FILENAME, asdict(fingerprint) | {"reasons": plan.reasons})
        write_text(plan_path, _format_overlay(overlay_values))

    _log_plan(fingerprint, plan, Hardware.from_device(parser.get_parsed_content("device")))
    logger.info(f"\nSaved {plan_path}. Edit it if you wish, and train with it:")
    logger.info(f"  {_format_training_command(plan_path, dataset_dir, options)}")
