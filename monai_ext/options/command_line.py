"""Normalizing a command line, so that each flag carries its own value."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from monai_ext.options.registry import OPTIONS
from monai_ext.options.value_types import AUTO, BOOLEAN_WORDS


def _is_value_of(name: str, argument: str) -> bool:
    if argument.startswith("--"):
        return False
    if name in OPTIONS and OPTIONS[name].value_type.is_boolean:
        return argument.lower() in (*BOOLEAN_WORDS, AUTO)
    return True


def join_flag_values(arguments: Sequence[str], non_single_value_flags: Collection[str] = ()) -> list[str]:
    """Return ``arguments`` with each ``--flag-name value`` written as ``--flag_name=value``.

    A boolean option takes the next argument only if that is a boolean, so ``--overwrite DATA`` stays two arguments.

    Args:
        arguments: a command line, without the program's name.
        non_single_value_flags: flags that take no value or several, and so stay apart from what follows them.
    """
    joined_arguments = []
    pending_flag_name = None
    for argument in arguments:
        if pending_flag_name is not None and _is_value_of(pending_flag_name, argument):
            joined_arguments[-1] += f"={argument}"
            pending_flag_name = None
        elif argument.startswith("--") and argument != "--":
            flag, separator, value = argument.partition("=")
            name = flag.removeprefix("--").replace("-", "_")
            joined_arguments.append(f"--{name}{separator}{value}")
            pending_flag_name = None if separator or name in non_single_value_flags else name
        else:
            joined_arguments.append(argument)
            pending_flag_name = None
    return joined_arguments
