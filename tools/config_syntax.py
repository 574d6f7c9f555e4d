"""Building the entries of a MONAI config, and formatting a config as JSON."""

from __future__ import annotations

import json
from typing import Any

from monai_ext.options import AUTO

LINE_WIDTH = 120
INDENT_WIDTH = 4


def make_component(path: str, /, **arguments: Any) -> dict[str, Any]:
    """Return the config of the class or function ``monai_ext.<path>``."""
    return {"_target_": f"monai_ext.{path}", **arguments}


def make_references(*keys: str) -> dict[str, str]:
    """Return arguments that each refer to the top-level key of the same name."""
    return {key: f"@{key}" for key in keys}


def make_auto_entries(*keys: str) -> dict[str, str]:
    """Return entries that are left to the planner."""
    return dict.fromkeys(keys, AUTO)


def prefix_ids(parent_id: str, entries: dict[str, Any]) -> dict[str, Any]:
    """Return ``entries`` as overrides of the children of ``parent_id``."""
    return {f"{parent_id}::{key}": value for key, value in entries.items()}


def format_json(value: Any, indent: int = 0, available_width: int = 0) -> str:
    """Return JSON with each value on one line where it fits. A component's short arguments share lines."""
    single_line = json.dumps(value)
    if len(single_line) <= available_width or not isinstance(value, dict | list):
        return single_line
    if isinstance(value, dict):
        children = [(f'"{key}": ', child) for key, child in value.items()]
    else:
        children = [("", child) for child in value]
    is_component = isinstance(value, dict) and "_target_" in value
    has_only_strings = all(isinstance(child, str) for _, child in children)
    may_share_lines = indent > 0 and (is_component or has_only_strings)

    padding = " " * (indent + INDENT_WIDTH)
    lines: list[str] = []
    is_line_open = False
    for prefix, child in children:
        text = prefix + format_json(child, len(padding), LINE_WIDTH - len(padding + prefix + ","))
        is_multiline = "\n" in text
        if is_line_open and not is_multiline and len(f"{lines[-1]}, {text},") <= LINE_WIDTH:
            lines[-1] += f", {text}"
        else:
            lines.append(padding + text)
        is_line_open = may_share_lines and not is_multiline and "_target_" not in text
    opening_bracket = single_line[0]
    closing_bracket = single_line[-1]
    return opening_bracket + "\n" + ",\n".join(lines) + "\n" + " " * indent + closing_bracket
