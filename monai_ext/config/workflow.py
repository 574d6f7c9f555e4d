"""From a bundle's config and overrides to a job that is ready to run."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from monai.bundle import ConfigParser
from monai.utils import ensure_tuple

from monai_ext.config.description import extract_run_config
from monai_ext.config.devices import set_device_spatial_dims
from monai_ext.config.entries import create_temporary_parser, iter_entries
from monai_ext.config.loading import load_bundle_config
from monai_ext.config.locations import (
    BUNDLES_DIRECTORY,
    CONFIG_FILENAMES_BY_JOB,
    DEFAULT_BUNDLE,
    find_bundle,
    find_overlays,
    validate_output_location,
)
from monai_ext.config.resolution import ConfigSources, resolve_config
from monai_ext.config.sources import create_model_loader, load_model_sources, load_training_sources
from monai_ext.runtime import distributed
from monai_ext.runtime.errors import unwrap_input_errors
from monai_ext.runtime.threads import limit_thread_count
from monai_ext.store import ModelLoader
from monai_ext.store.config_escaping import escape_config_value

# The components through which MONAI's runner reaches this package. A Workflow does their work itself.
_INITIALIZE_TARGET = "monai_ext.bundle.initialize"
_DESCRIBE_RUN_TARGET = "monai_ext.bundle.describe_run"
_RUN_JOB_EXPRESSION = "$@job.run()"


def prepare_network(parser: ConfigParser, loader: ModelLoader | None) -> None:
    """Build the network of a resolved config from its ``seed``, and load any stored weights.

    The parser caches the network for the other components, until its config is changed.
    """
    if "ckpt" in parser and loader is None:
        return
    set_device_spatial_dims(parser, parser.get_parsed_content("task").spatial_dims)
    trains_ensemble_member = "member_def" in parser and loader is None
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(parser.get_parsed_content("seed", default=0))
        network = parser.get_parsed_content("member_def" if trains_ensemble_member else "network_def")
    if loader is not None:
        loader.load_weights(network)


def resolve_parser(parser: ConfigParser, overrides: Mapping[str, Any], is_distributed: bool) -> ModelLoader | None:
    """Replace the bundle config in ``parser`` with the resolved config, reading the files that it depends on.

    Returns:
        The loader of the config's ``ckpt``, if it has one.
    """
    limit_thread_count()
    bundle_config = parser.get()
    preliminary_parser = create_temporary_parser(resolve_config(bundle_config, overrides))
    output_directory = preliminary_parser.get_parsed_content("output_dir")
    validate_output_location(output_directory, preliminary_parser.get_parsed_content("bundle_root"))
    if is_distributed:
        distributed.start_process_group(preliminary_parser.get_parsed_content("device"))
    loader = None
    if "ckpt" not in preliminary_parser:
        sources = load_training_sources(preliminary_parser)
    elif preliminary_parser["ckpt"] or "planned" in preliminary_parser:  # only a model completes a planned config
        loader = create_model_loader(preliminary_parser)
        sources = load_model_sources(preliminary_parser, loader)
    else:
        sources = ConfigSources()  # MONAI's checks open an inference config with no model
    parser.set(resolve_config(bundle_config, overrides, sources))
    return loader


def _has_target(config: Any, target: str) -> bool:
    return isinstance(config, dict) and config.get("_target_") == target


def _inline_run_description(parser: ConfigParser) -> None:
    """Replace each ``describe_run`` component with its value."""
    for config_id, config in list(iter_entries(parser.get())):
        if _has_target(config, _DESCRIBE_RUN_TARGET):
            source_parser = create_temporary_parser(parser.get())
            source_parser.parse()
            description = extract_run_config(source_parser, config.get("network_id", "network_def"))
            parser[config_id] = escape_config_value(description)


class Workflow:
    """One job of a bundle, with its config resolved.

    Attributes:
        parser: builds the config's components.
    """

    def __init__(self, parser: ConfigParser) -> None:
        self.parser = parser

    def evaluate_steps(self, config_id: str) -> list[Any]:
        """Evaluate each step that the config lists under ``config_id``, and return the results."""
        steps = self.parser.get(config_id, [])
        step_ids = [f"{config_id}::{index}" for index in range(len(steps))] if isinstance(steps, list) else [config_id]
        results = []
        for step_id in step_ids:
            if _has_target(self.parser[step_id], _INITIALIZE_TARGET):
                continue
            with unwrap_input_errors():
                results.append(self.parser.get_parsed_content(step_id))
            self.parser.ref_resolver.remove_resolved_content(step_id)
        return results

    def run(self) -> Any:
        """Run the job and then the config's ``finalize`` steps, and return the job's result.

        Raises:
            InputError: if the data, a model or an option is invalid.
        """
        steps = ensure_tuple(self.parser["run"])
        results = self.evaluate_steps("run")
        self.evaluate_steps("finalize")
        return results[steps.index(_RUN_JOB_EXPRESSION)] if _RUN_JOB_EXPRESSION in steps else results[-1]


def open_bundle(
    bundle: str | Path, config_files: Sequence[str | Path] = ("train.json",), /, **overrides: Any
) -> Workflow:
    """Return the workflow of a bundle's ``config_files``.

    Args:
        bundle: a shipped bundle's name, or a bundle's directory.
        config_files: absolute paths, or names in the bundle's ``configs``. Later files override earlier ones.
        overrides: values by option name or by config id.

    Raises:
        InputError: if an override, a config, a model or the data to plan for is invalid.
    """
    bundle_directory = find_bundle(bundle)
    if bundle_directory.parent != BUNDLES_DIRECTORY and str(bundle_directory) not in sys.path:
        sys.path.insert(1, str(bundle_directory))  # as MONAI's runner does, for the bundle's own scripts
    parser = ConfigParser(load_bundle_config(bundle, config_files))
    initialize_entries = (config for _, config in iter_entries(parser.get("initialize")))
    is_distributed = any(
        _has_target(config, _INITIALIZE_TARGET) and config.get("multi_process") for config in initialize_entries
    )
    with unwrap_input_errors():
        loader = resolve_parser(parser, overrides, is_distributed)
        _inline_run_description(parser)
        prepare_network(parser, loader)
    workflow = Workflow(parser)
    workflow.evaluate_steps("initialize")
    return workflow


def open_job(
    job: str, /, bundle: str | Path = DEFAULT_BUNDLE, overlays: Sequence[str | Path] = (), **overrides: Any
) -> Workflow:
    """Return the workflow of one of a bundle's jobs. Any bundle applies any model, which stores its own components.

    Args:
        job: ``"training"``, ``"evaluation"`` or ``"inference"``.
        bundle: a shipped bundle's name, or a bundle's directory.
        overlays: config files to merge, in the working directory or among the bundle's configs.
        overrides: values by option name or by config id.

    Raises:
        InputError: if an override, a config, a model or the data to plan for is invalid.
    """
    config_files: list[str | Path] = list(CONFIG_FILENAMES_BY_JOB[job])
    if job == "training" and distributed.is_launched_by_torchrun():
        config_files.append("multi_gpu_train.json")
    config_files += find_overlays(bundle, overlays)
    return open_bundle(bundle, config_files, **overrides)
