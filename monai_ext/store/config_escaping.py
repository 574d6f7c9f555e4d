"""Escaping values so that MONAI's config parser treats them as data."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from typing import Any

from monai_ext.runtime.errors import InputError

_SAFE_CHARACTERS = r"\w .,+=/()\-"  # known to have no meaning for MONAI's parser
_UNSAFE_CHARACTER = re.compile(f"[^{_SAFE_CHARACTERS}]")
# Text that needs no escaping may also contain punctuation, email addresses and percentages.
_SAFE_TEXT = re.compile(rf"(?:[{_SAFE_CHARACTERS}*:;'\"&!?<>\[\]]|(?<=\w)[@%](?!:))*")
_SAFE_KEY = re.compile(rf"(?!_)[{_SAFE_CHARACTERS}]+")  # MONAI's reserved keys begin with an underscore


def is_safe_config_key(key: Any) -> bool:
    """Return whether a mapping's ``key`` can be used in a config without escaping."""
    return isinstance(key, str) and bool(_SAFE_KEY.fullmatch(key))


def _escape_character(match: re.Match) -> str:
    code_point = ord(match[0])
    return f"\\x{code_point:02x}" if code_point <= 0xFF else f"\\U{code_point:08x}"


def _format_literal(value: Any) -> str:
    """Return a Python literal for ``value`` whose strings contain only safe characters and escape sequences."""
    if isinstance(value, str):
        return f"'{_UNSAFE_CHARACTER.sub(_escape_character, value)}'"
    if isinstance(value, Mapping):
        items = [f"{_format_literal(key)}: {_format_literal(item)}" for key, item in value.items()]
        return "{" + ", ".join(items) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_format_literal, value)) + "]"
    return repr(escape_config_value(value))


def _is_expression(config: Any) -> bool:
    return isinstance(config, str) and config.startswith("$")


def escape_config_value(value: Any) -> Any:
    """Return a config that resolves to ``value``. Text that is not known to be safe becomes an escaped literal.

    Raises:
        InputError: if ``value`` contains anything but mappings, sequences, text, numbers, booleans and ``None``.
    """
    if isinstance(value, list | tuple):
        return [escape_config_value(item) for item in value]
    if isinstance(value, Mapping):
        if all(map(is_safe_config_key, value)):
            return {key: escape_config_value(item) for key, item in value.items()}
        return f"${_format_literal(value)}"
    if isinstance(value, str):
        return value if _SAFE_TEXT.fullmatch(value) else f"${_format_literal(value)}"
    if value is None or isinstance(value, bool | int | float):
        return value
    raise InputError(f"Expected only plain values, but found a {type(value).__name__}.")


def unescape_config_value(config: Any) -> Any:
    """Invert ``escape_config_value``, without evaluating any code.

    Raises:
        InputError: if ``config`` contains an expression that is not a literal.
    """
    if isinstance(config, list | tuple):
        return [unescape_config_value(item) for item in config]
    if isinstance(config, Mapping):
        return {key: unescape_config_value(item) for key, item in config.items()}
    if not _is_expression(config):
        return config
    try:
        return ast.literal_eval(config[1:])
    except (ValueError, TypeError, SyntaxError, RecursionError) as error:
        raise InputError(f"Expected only plain values, but found the expression {config!r}.") from error


def is_escaped_literal(config: Any) -> bool:
    """Return whether ``config`` is an expression that ``escape_config_value`` could have written."""
    if not _is_expression(config):
        return False
    try:
        return escape_config_value(unescape_config_value(config)) == config
    except InputError:
        return False
