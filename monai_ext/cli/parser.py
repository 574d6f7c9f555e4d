"""Parsing the command line into a command and its typed keyword arguments."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any

from monai_ext import __version__
from monai_ext.cli.declarations import COMMANDS, Command
from monai_ext.options import AUTO, OPTION_GROUPS, OPTIONS, list_option_names, parse_option
from monai_ext.options.command_line import join_flag_values
from monai_ext.runtime.errors import InputError, make_unknown_name_error

_DESCRIPTION = "Train, evaluate and share segmentation models. Research software, not a medical device."
_OVERRIDES_HELP = "It also takes any entry of its bundle's config, as in --network_def#channels [16,32,64]."


def _list_option_names(command: Command) -> tuple[str, ...]:
    return (*command.option_names, "traceback")


def _add_options(parser: argparse.ArgumentParser, command: Command) -> None:
    for group in OPTION_GROUPS:
        group_parser = parser.add_argument_group(str(group.__doc__).removesuffix("."))
        for name in list_option_names(group):
            if name in _list_option_names(command):
                group_parser.add_argument(f"--{name}", help=OPTIONS[name].help_text)


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of every command."""
    parser = argparse.ArgumentParser("monai-ext", description=_DESCRIPTION, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        command_parser = subparsers.add_parser(
            name,
            usage=f"monai-ext {name} [options] {command.positional_names}",
            help=command.description,
            description=command.description,
            epilog=_OVERRIDES_HELP if command.accepts_overrides else None,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
        )
        for argument in command.arguments:
            command_parser.add_argument(argument.name, help=argument.help_text, **argument.settings)
        _add_options(command_parser, command)
    return parser


def _parse_option_text(name: str, text: str | bool, command: Command) -> Any:
    """Return an option's typed value. ``auto``, an expression or a reference is left to the command's config."""
    is_computed = text == AUTO or str(text).startswith(("$", "@"))
    if is_computed and command.opens_bundle and not OPTIONS[name].value_type.is_literal:
        return text
    return parse_option(name, text)


def _parse_override_text(config_id: str, text: str | bool, command: Command) -> Any:
    from monai_ext.config import parse_yaml  # it imports MONAI

    if config_id in OPTIONS:
        return _parse_option_text(config_id, text, command)
    if isinstance(text, bool) or text.startswith(("$", "@")):
        return text
    return parse_yaml(text, f"--{config_id}")


def _separate_flags(arguments: Sequence[str], command: Command) -> tuple[list[str], dict[str, str | bool]]:
    """Return the arguments for argparse, and the text of each config override by its id."""
    command_flags = [argument for argument in command.arguments if argument.name.startswith("--")]
    command_flag_names = [flag.name.removeprefix("--") for flag in command_flags]
    declared_names = ["help", *command_flag_names, *_list_option_names(command)]
    non_single_value_flags = ["help"]
    for name, flag in zip(command_flag_names, command_flags):
        if flag.settings.get("nargs") == "+" or flag.settings.get("action") == "store_true":
            non_single_value_flags.append(name)

    declared_arguments = []
    overrides: dict[str, str | bool] = {}
    for argument in join_flag_values(arguments, non_single_value_flags):
        name, separator, text = argument.removeprefix("--").partition("=")
        is_flag = argument.startswith("--") and argument != "--"
        if is_flag and name in _list_option_names(command) and not separator:
            parse_option(name, True)  # only a boolean option may lack a value
            declared_arguments.append(f"{argument}=true")
        elif not is_flag or name in declared_names:
            declared_arguments.append(argument)
        elif command.accepts_overrides:
            overrides[name] = text if separator else True
        else:
            raise make_unknown_name_error("option", f"--{name}", [f"--{name}" for name in declared_names])
    return declared_arguments, overrides


def parse_command_line(arguments: Sequence[str]) -> tuple[Command, dict[str, Any]]:
    """Return the command that ``arguments`` name, and the keyword arguments for its function.

    Raises:
        InputError: if an option is unknown, or its value is invalid.
    """
    parser = build_parser()
    if not arguments or arguments[0] not in COMMANDS:
        parser.parse_args(arguments)  # prints the help, the version or an error, and exits
    command_name, *command_arguments = arguments
    command = COMMANDS[command_name]
    declared_arguments, overrides = _separate_flags(command_arguments, command)
    namespace, surplus_arguments = parser.parse_known_args([command_name, *declared_arguments])
    if surplus_arguments:
        raise InputError(
            f"The argument '{surplus_arguments[0]}' follows no flag that takes it. Quote a path that has spaces."
        )
    keywords = vars(namespace)
    del keywords["command"]
    for name in keywords.keys() & _list_option_names(command):
        keywords[name] = _parse_option_text(name, keywords[name], command)
    for config_id, text in overrides.items():
        keywords[config_id] = _parse_override_text(config_id, text, command)
    return command, keywords
