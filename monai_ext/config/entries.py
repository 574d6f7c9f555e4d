"""Traversing a MONAI config: its entries, and the references between them."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator, Mapping
from typing import Any

from monai.bundle import ComponentLocator, ConfigParser

Config = dict[str, Any]
"""A MONAI config as plain values."""

_SHARED_LOCATOR = ComponentLocator()


def create_temporary_parser(config: Config) -> ConfigParser:
    """Return a parser of a copy of ``config``. Such parsers share MONAI's class index, which is slow to build."""
    parser = ConfigParser(copy.deepcopy(config))
    parser.locator = _SHARED_LOCATOR
    return parser


def normalize_id(config_id: str) -> str:
    """Return ``config_id`` with MONAI's separator ``::`` in place of ``#``."""
    return config_id.replace("#", "::")


def is_expression_or_reference(value: Any) -> bool:
    """Return whether MONAI evaluates ``value``, as opposed to taking it literally."""
    return isinstance(value, str) and value.startswith(("$", "@"))


def iter_entries(config: Any, config_id: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the id and the value of ``config`` and of every entry nested in it."""
    yield config_id, config
    if not isinstance(config, dict | list):
        return
    children = config.items() if isinstance(config, dict) else enumerate(config)
    for key, child in children:
        child_id = f"{config_id}::{key}" if config_id else str(key)
        yield from iter_entries(child, child_id)


def find_referenced_keys(config: Any) -> set[str]:
    """Return the top-level keys that any expression, reference or macro in ``config`` refers to."""
    referenced_keys = set()
    for _, value in iter_entries(config):
        if isinstance(value, str) and value.startswith(("@", "$", "%")):
            referenced_keys.update(re.findall(r"[@%](\w+)", value))
    return referenced_keys


def find_reachable_keys(config: Mapping[str, Any], *keys: str) -> set[str]:
    """Return the top-level ``keys``, and every top-level key that they depend on."""
    reachable_keys = set(keys)
    while True:
        referenced_keys = find_referenced_keys([config.get(key) for key in reachable_keys])
        if referenced_keys <= reachable_keys:
            return reachable_keys
        reachable_keys |= referenced_keys
