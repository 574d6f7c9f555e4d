"""The config components that connect MONAI's runner to ``monai_ext.config``."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser, ConfigWorkflow

from monai_ext.bundle.stack_inspection import (
    find_caller,
    get_runner_config_files,
    get_runner_overrides,
    is_runner_command_line,
)
from monai_ext.config.description import extract_run_config
from monai_ext.config.entries import is_expression_or_reference, iter_entries, normalize_id
from monai_ext.config.loading import validate_config_encoding
from monai_ext.config.locations import CONFIG_FILENAMES_BY_JOB
from monai_ext.config.overrides import MLFLOW_ENTRIES
from monai_ext.config.workflow import prepare_network, resolve_parser
from monai_ext.options import OPTIONS, parse_option
from monai_ext.options.command_line import join_flag_values
from monai_ext.runtime.error_reporting import install_error_handlers
from monai_ext.runtime.errors import InputError, make_unknown_name_error
from monai_ext.store.config_escaping import escape_config_value, is_escaped_literal, unescape_config_value
from monai_ext.store.output_directory import create_output_directory

ADD_PACKAGE_TO_PATH_EXPRESSION = (
    "$[__import__('sys').path.insert(0, str(f.frame.f_locals['self'].config_root_path.absolute().parent)) "
    "for f in __import__('inspect').stack(0) if f.function == '_run_expr'][:0]"
)
"""An export's first step, which makes its copy of this package importable. The runner does so only after
``initialize``, and no function of the package can run before, so the step must be one expression."""

_JSON_CONSTANTS = {"true": True, "false": False, "null": None, "none": None}


def _get_raw_arguments() -> dict[str, str]:
    """Return each flag's text as it was typed. The runner reads ``2018`` as a number, and ``scans#2`` as ``scans``."""
    if not is_runner_command_line():
        return {}
    texts = {}
    for argument in join_flag_values(sys.argv[1:]):
        flag, separator, text = argument.partition("=")
        if flag.startswith("--") and separator:
            texts[flag.removeprefix("--")] = text
    return texts


def _recover_override(config_id: str, runner_value: Any, raw_argument: str | None) -> Any:
    """Return what the user meant by an override, which the runner has parsed as ``runner_value``."""
    if "::" in normalize_id(config_id):
        text = runner_value if raw_argument is None else raw_argument
        return _JSON_CONSTANTS.get(text.lower(), runner_value) if isinstance(text, str) else runner_value
    if config_id not in OPTIONS:
        return runner_value
    if raw_argument is None:
        return unescape_config_value(runner_value) if is_escaped_literal(runner_value) else runner_value
    if OPTIONS[config_id].value_type.is_literal:
        is_structured = (config_id, type(runner_value)) in (("datalist", list), ("labels", dict))
    else:
        is_structured = isinstance(runner_value, list | dict | None) or is_expression_or_reference(runner_value)
    return runner_value if is_structured else raw_argument


def _recover_overrides(runner_overrides: Mapping[str, Any]) -> dict[str, Any]:
    raw_arguments = _get_raw_arguments()
    dropped_options = {name: None for name in raw_arguments if name in OPTIONS}  # the runner drops the value None
    return {
        config_id: _recover_override(config_id, value, raw_arguments.get(config_id))
        for config_id, value in (dropped_options | dict(runner_overrides)).items()
    }


def _validate_job_name(workflow: ConfigWorkflow) -> None:
    if workflow.run_id in workflow.parser:
        return
    job_names = [name for name in ("run", *CONFIG_FILENAMES_BY_JOB) if name in workflow.parser]
    message = str(make_unknown_name_error("job", workflow.run_id, job_names))
    if workflow.run_id == "evaluation":
        message += " Evaluation needs both train.json and evaluate.json."
    raise InputError(message)


def _configure_tracking(parser: ConfigParser) -> None:
    """Make ``--tracking mlflow`` log each epoch. It would synchronize with the device, and write, at every step."""
    for config_id, config in list(iter_entries(parser.get("train"), "train")):
        if config == MLFLOW_ENTRIES["trainer"]:
            parser[config_id] = config | {"iteration_log": False}
    if "tracking_uri" in parser:
        create_output_directory(Path(parser.get_parsed_content("output_dir")))


def initialize(multi_process: bool = False) -> None:
    """Resolve the config of the running ``ConfigWorkflow``, and build its network.

    Args:
        multi_process: start the process group for training under ``torchrun``.

    Raises:
        InputError: if an override, a model or the data to plan for is invalid.
    """
    workflow = find_caller(ConfigWorkflow)
    if workflow is None:
        return
    runner_overrides = get_runner_overrides()
    if is_runner_command_line():
        install_error_handlers()  # for an invalid --traceback
        install_error_handlers(parse_option("traceback", runner_overrides.get("traceback", False)))
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not multi_process:
            raise InputError(
                "Under torchrun, add multi_gpu_train.json to --config_file. Only training runs on several ranks."
            )
    _validate_job_name(workflow)
    for path in get_runner_config_files():
        validate_config_encoding(path)
    overrides = _recover_overrides(runner_overrides)
    parser = workflow.parser
    if isinstance(parser.get("bundle_root"), dict):  # find_root works only while the workflow is on the stack
        parser["bundle_root"] = escape_config_value(parser.get_parsed_content("bundle_root"))
    loader = resolve_parser(parser, overrides, multi_process)
    _configure_tracking(parser)
    prepare_network(parser, loader)


def find_root() -> str:
    """Return the directory of the running bundle, or the working directory for a bare ``ConfigParser``.

    Raises:
        InputError: if the command line has a positional argument, which the runner takes for the first step's id.
    """
    workflow = find_caller(ConfigWorkflow)
    if workflow is None:
        return str(Path.cwd())
    if workflow.init_id not in workflow.parser:
        if is_runner_command_line():
            install_error_handlers()
        raise InputError(f"The argument '{workflow.init_id}' follows no flag. Put quotes around a path with spaces.")
    config_directory = workflow.config_root_path.absolute()
    return str(config_directory.parent if config_directory.name == "configs" else config_directory)


def describe_run(network_id: str = "network_def") -> dict[str, Any]:
    """Return the settings and the model config to store, from the ``ConfigParser`` that builds this component.

    Args:
        network_id: the entry that defines the network to train.

    Raises:
        RuntimeError: if no ``ConfigParser`` is the caller.
    """
    parser = find_caller(ConfigParser)
    if parser is None:
        raise RuntimeError("describe_run is a config component: only a ConfigParser can call it.")
    return extract_run_config(parser, network_id)
