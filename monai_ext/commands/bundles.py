"""``copy`` and ``flags``: copying a bundle for editing, and listing its options."""

from __future__ import annotations

import json
import shutil
from pathlib import Path
from typing import Any

from monai_ext.cases.discovery import make_absolute_path
from monai_ext.config import find_bundle, load_bundle_config
from monai_ext.config.entries import Config, find_reachable_keys, is_expression_or_reference
from monai_ext.config.locations import CONFIG_FILENAMES_BY_JOB
from monai_ext.options import OPTIONS
from monai_ext.runtime.console import get_logger
from monai_ext.runtime.errors import InputError
from monai_ext.runtime.shell import quote_argument, quote_config_files

logger = get_logger(__name__)


def require_empty_directory(directory: Path) -> None:
    """Raise ``InputError`` unless ``directory`` is empty or does not exist."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(f"{directory} already exists and is not empty. Choose another directory.")


def copy_bundle(bundle: str, output_dir: str | None = None) -> None:
    """Copy ``bundle`` to ``output_dir``, by default a directory of its name."""
    bundle_directory = find_bundle(bundle)
    output_directory = make_absolute_path(output_dir or bundle_directory.name)
    require_empty_directory(output_directory)
    shutil.copytree(bundle_directory, output_directory, dirs_exist_ok=True, copy_function=shutil.copyfile)
    command = f"python -m monai_ext flags {quote_argument(output_directory)}"
    logger.info(f"Copied {bundle_directory.name} to {output_directory}. See how to run it: {command}")


def _format_default(value: Any) -> str:
    if "@sizes" in str(value):
        return "by preset"
    if isinstance(value, dict) or is_expression_or_reference(value):
        return "automatic"
    return json.dumps(value).replace("null", "none")


def _list_job_option_names(config: Config, job: str) -> list[str]:
    used_keys = find_reachable_keys(config, job) | {"traceback"}
    used_keys.update(["trust"] if "ckpt" in used_keys else config.get("planned", ()))
    return [name for name in OPTIONS if name in used_keys]


def print_bundle_options(bundle: str) -> None:
    """Print the command of each of the bundle's jobs, with its options and their defaults."""
    config_directory = find_bundle(bundle) / "configs"
    for job, filenames in CONFIG_FILENAMES_BY_JOB.items():
        config = load_bundle_config(bundle, filenames)
        config_files = quote_config_files([config_directory / filename for filename in filenames])
        logger.info(f"\npython -m monai.bundle run {job} --config_file {config_files}")
        for name in _list_job_option_names(config, job):
            default = "automatic" if name == "bundle_root" else _format_default(config.get(name))
            logger.info(f"  --{name:<19}{default:<30}{OPTIONS[name].help_text}")
    if "presets" in config:
        logger.info("\nPresets:")
        for preset_name, preset in config["presets"].items():
            logger.info(f"  {preset_name}: {json.dumps(preset)}")
