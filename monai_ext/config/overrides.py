"""Applying overrides to a config strictly. MONAI alone accepts any name, and guesses each value's type."""

from __future__ import annotations

import difflib
import inspect
import json
from collections.abc import Collection, Mapping
from pydoc import locate
from typing import Any, cast

from monai.bundle import ConfigParser
from monai.bundle.config_item import ConfigComponent
from monai.bundle.utils import DEFAULT_MLFLOW_SETTINGS

from monai_ext.cases import CaseList
from monai_ext.config.devices import wrap_device_name
from monai_ext.config.entries import Config, find_referenced_keys, is_expression_or_reference, normalize_id
from monai_ext.config.locations import CONFIG_FILENAMES_BY_JOB
from monai_ext.options import AUTO, OPTIONS, ReaderOptions, list_option_names, parse_value
from monai_ext.runtime.errors import InputError, make_unknown_name_error
from monai_ext.store.config_escaping import escape_config_value, is_escaped_literal, unescape_config_value

MLFLOW_ENTRIES = cast(Config, DEFAULT_MLFLOW_SETTINGS["configs"])
"""The entries that MONAI's ``--tracking mlflow`` adds to a config."""

# Keys that take effect although no entry refers to them.
_ENTRY_POINTS = ("imports", "initialize", "finalize", "run", *CONFIG_FILENAMES_BY_JOB)
_RUNNER_KEYS = ("bundle_root", "save_execute_config", "traceback", "trust")


def _validate_top_level_keys(config: Config, override_ids: Collection[str]) -> None:
    """Reject a key that nothing refers to, if it was given as an override or if it nearly spells an option."""
    used_keys = find_referenced_keys(config) | {*config.get("planned", ()), *_ENTRY_POINTS, *_RUNNER_KEYS}
    unused_keys = config.keys() - used_keys
    if "is_not_rank0" in config:  # MONAI's --tracking has added its entries
        unused_keys -= MLFLOW_ENTRIES.keys()
    overridden_keys = {normalize_id(config_id).split("::")[0] for config_id in override_ids}
    for key in sorted(unused_keys):
        if key in OPTIONS and key in overridden_keys:
            raise InputError(f"--{key} has no effect on this job. Remove it, or check the bundle and its configs.")
        is_misspelled = key not in (*OPTIONS, "presets") and difflib.get_close_matches(key, OPTIONS, n=1, cutoff=0.8)
        if key in overridden_keys or is_misspelled:
            valid_flags = [f"--{name}" for name in OPTIONS if name in used_keys]
            raise make_unknown_name_error("option", f"--{key}", valid_flags)


def _list_parameter_names(target: Any) -> set[str]:
    """Return the parameters of a function, or of a class and the base classes that its ``**kwargs`` reach."""
    names: set[str] = set()
    for owner in inspect.getmro(target) if inspect.isclass(target) else [target]:
        parameters = inspect.signature(owner).parameters.values() if callable(owner) else ()
        names.update(parameter.name for parameter in parameters)
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            break
    return names


def _validate_nested_id(parser: ConfigParser, config_id: str) -> None:
    """Reject ``--a#b`` unless ``a`` is a component with the argument ``b``, or some entry refers to it."""
    parent_id, _, name = normalize_id(config_id).rpartition("::")
    parent = parser.get(parent_id)
    if not isinstance(parent, dict) or name.startswith("_"):
        return
    if "_target_" in parent:
        target = locate(ConfigComponent(parent).resolve_module_name())
        valid_names = _list_parameter_names(target)
        if target is CaseList:  # it takes these through **reader_options
            valid_names.update(list_option_names(ReaderOptions))
        is_valid = target is None or name in valid_names  # MONAI reports a target that does not exist
    else:
        config_text = normalize_id(json.dumps(parser.get(), default=str))
        valid_names = parent.keys() - {name}
        is_valid = any(use in config_text for use in (f"@{parent_id}::{name}", f"['{name}']", f'"@{parent_id}"'))
    if not is_valid:
        raise make_unknown_name_error("option", config_id, [f"{parent_id}#{other}" for other in valid_names])


def _set_override(parser: ConfigParser, config_id: str, value: Any) -> None:
    if config_id in OPTIONS and OPTIONS[config_id].value_type.is_literal:
        plain_value = json.loads(json.dumps(value, default=str))
        value = escape_config_value(plain_value)
    try:
        parser[config_id] = value
    except (KeyError, IndexError, ValueError) as error:
        parent_id = normalize_id(config_id).rpartition("::")[0]
        raise InputError(f"Cannot set --{config_id}: the config has no such entry under '{parent_id}'.") from error


def _parse_option_entry(name: str, entry: Any, is_planned: bool) -> Any:
    """Return an option's config entry with a typed value, unless the config or the planner computes it."""
    option = OPTIONS[name]
    is_computed = isinstance(entry, dict) or (is_expression_or_reference(entry) and not is_escaped_literal(entry))
    is_awaiting_plan = is_planned and isinstance(entry, str) and entry == AUTO
    is_unset = entry is None and option.default in (None, AUTO)
    is_inline_datalist = name == "datalist" and isinstance(entry, list)
    if is_computed or is_awaiting_plan or is_unset or is_inline_datalist:
        return entry
    return escape_config_value(parse_value(name, option.value_type, unescape_config_value(entry)))


def apply_overrides(parser: ConfigParser, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Set ``overrides`` in ``parser``, and give every option there its typed value.

    Returns:
        The config entry of each override, by id.

    Raises:
        InputError: if an id has no effect on the config, or an option's value is invalid.
    """
    for config_id, value in overrides.items():
        _set_override(parser, config_id, value)
    parser.resolve_macro_and_relative_ids()
    _validate_top_level_keys(parser.get(), overrides)
    for config_id in overrides:
        if "::" in normalize_id(config_id):
            _validate_nested_id(parser, config_id)
    for name in OPTIONS:
        if name in parser:
            parser[name] = _parse_option_entry(name, parser[name], is_planned=name in parser.get("planned", ()))
    wrap_device_name(parser)
    return {config_id: parser[config_id] for config_id in overrides if config_id in parser}
