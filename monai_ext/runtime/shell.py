"""Quoting for the commands that are printed for the user to paste."""

from __future__ import annotations

import json
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path


def quote_argument(argument: str | Path) -> str:
    """Return ``argument`` as one argument for this platform's shell. Windows' ``cmd`` recognizes only double quotes."""
    text = str(argument)
    if sys.platform != "win32":
        return shlex.quote(text)
    if re.fullmatch(r"[\w.:/\\-]+", text):
        return text
    text = re.sub(r'(\\*)("|$)', r"\1\1\2\2", text)  # a quote, and any backslash before one, is doubled
    return f'"{text}"'


def quote_config_files(paths: Sequence[str | Path]) -> str:
    """Return the value of ``--config_file`` for one or several ``paths``, as one argument for this platform's shell."""
    if len(paths) == 1:
        return quote_argument(paths[0])
    names = [Path(path).as_posix() for path in paths]
    # The list's items use the kind of quote that the shell's quoting does not.
    return quote_argument(repr(names) if sys.platform == "win32" else json.dumps(names))
