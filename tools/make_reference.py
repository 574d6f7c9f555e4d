"""Generate ``docs/reference.md`` from the declarations and the docstrings: ``python -m tools.make_reference``."""

from __future__ import annotations

import importlib
import inspect
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from monai_ext import api
from monai_ext.cli.declarations import COMMANDS, Command
from monai_ext.config import load_bundle_config
from monai_ext.config.locations import list_shipped_bundles
from monai_ext.jobs import Scores
from monai_ext.jobs.model import Model
from monai_ext.jobs.prediction import Prediction
from monai_ext.options import OPTION_GROUPS, OPTIONS, Option, list_option_names
from monai_ext.runtime.errors import InputError

REFERENCE_PATH = Path(__file__).parents[1] / "docs" / "reference.md"
COMPONENT_MODULES = (
    "networks",
    "losses",
    "optimizers",
    "transforms",
    "transforms.augmentations",
    "inferers",
    "engines",
    "handlers",
    "metrics",
    "task",
    "cases",
    "data",
    "planning",
    "store",
    "jobs",
    "config",
    "bundle",
)
PYTHON_INTERFACE = {
    "monai_ext.train": api.train,
    "monai_ext.evaluate": api.evaluate,
    "monai_ext.load": api.load,
    "Model.predict": Model.predict,
    "Prediction": Prediction,
    "Prediction.save": Prediction.save,
    "Scores": Scores,
    "monai_ext.InputError": InputError,
}
DOCSTRING_SECTIONS = ("Args:", "Attributes:", "Returns:", "Raises:")


def _format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(header) + " |", "|" + "---|" * len(header)]
    for row in rows:
        cells = [cell.replace("|", r"\|") for cell in row]
        lines.append("| " + " | ".join(cells) + " |")
    return "\n".join(lines)


def _format_sentence(text: str) -> str:
    return re.sub(r"--\w+", r"`\g<0>`", text)


def _format_default(option: Option, training_configs: Sequence[dict[str, Any]]) -> str:
    """Return the declared default, unless a shipped bundle sets or computes another."""
    bundle_values = [config[option.name] for config in training_configs if option.name in config]
    if all(value == option.default for value in bundle_values):
        text = json.dumps(option.default).strip('"').replace("null", "none")
        return f"`{text}`"
    if option.name == "bundle_root" or all(isinstance(value, dict) for value in bundle_values):
        return "automatic"
    return "by bundle"


def _format_options() -> Iterator[str]:
    training_configs = [load_bundle_config(bundle, ["train.json"]) for bundle in list_shipped_bundles()]
    for group in OPTION_GROUPS:
        yield f"### {inspect.cleandoc(group.__doc__ or '').removesuffix('.')}"
        rows = []
        for name in list_option_names(group):
            option = OPTIONS[name]
            default = _format_default(option, training_configs)
            rows.append([f"`--{name}`", option.value_type.description, default, _format_sentence(option.help_text)])
        yield _format_table(["Option", "Value", "Default", "Meaning"], rows)


def _format_command(name: str, command: Command) -> Iterator[str]:
    usage = f"monai-ext {name} {command.positional_names}".strip()
    yield f"### `{usage}`"
    yield command.description
    rows = []
    for argument in command.arguments:
        label = argument.name if argument.name.startswith("--") else argument.settings["metavar"]
        rows.append([f"`{label}`", _format_sentence(argument.help_text)])
    yield _format_table(["Argument", "Meaning"], rows)
    flags = [f"`--{option_name}`" for option_name in OPTIONS if option_name in command.option_names]
    if command.accepts_overrides:
        flags.append("and any entry of the bundle's config")
    if flags:
        yield f"Options: {', '.join(flags)}."


def _format_signature(name: str, target: Any) -> str:
    """Return a call signature without annotations, whose text depends on the Python version."""
    if inspect.isclass(target) and issubclass(target, Exception):
        return name
    signature = inspect.signature(target)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}"


def _convert_markup(text: str) -> str:
    return " ".join(text.replace("``", "`").split())


def _format_docstring(target: Any) -> Iterator[str]:
    """Yield the paragraphs of a Google-style docstring as Markdown."""
    for paragraph in inspect.cleandoc(target.__doc__).split("\n\n"):
        heading, _, body = paragraph.partition("\n")
        if heading not in DOCSTRING_SECTIONS:
            yield _convert_markup(paragraph)
        elif heading == "Returns:":
            yield f"Returns: {_convert_markup(body)}"
        else:
            yield heading
            items = re.split(r"\n {4}(?! )", body)
            yield "\n".join(re.sub(r"^(\w+):", r"- `\1`:", _convert_markup(item)) for item in items)


def list_public_components(module_name: str) -> dict[str, Any]:
    """Return the classes and functions that ``monai_ext.<module_name>`` exports, by name."""
    module = importlib.import_module(f"monai_ext.{module_name}")
    members = {name: getattr(module, name) for name in sorted(module.__all__)}
    return {name: member for name, member in members.items() if inspect.isclass(member) or inspect.isfunction(member)}


def _format_components(module_name: str) -> Iterator[str]:
    yield f"### `monai_ext.{module_name}`"
    rows = []
    for name, component in list_public_components(module_name).items():
        summary = next(_format_docstring(component))
        rows.append([f"`{_format_signature(name, component)}`", summary])
    yield _format_table(["Class or function", "Summary"], rows)


def generate_reference() -> str:
    """Return the text of the reference page."""
    blocks = [
        "# Reference",
        "`python -m tools.make_reference` generates this page from the code.",
        "## Options",
        "An option is `--name value` on any command line, and a keyword in Python. A boolean option with no value is "
        "true. `monai-ext flags BUNDLE` shows a bundle's own defaults.",
        *_format_options(),
        "## Commands",
    ]
    for name, command in COMMANDS.items():
        blocks += _format_command(name, command)
    blocks.append("## Python interface")
    for name, target in PYTHON_INTERFACE.items():
        is_result_class = inspect.isclass(target)
        blocks.append(f"### `{name if is_result_class else _format_signature(name, target)}`")
        blocks += _format_docstring(target)
    blocks += ["## Components", "Python's `help` shows the meaning of each argument."]
    for module_name in COMPONENT_MODULES:
        blocks += _format_components(module_name)
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    REFERENCE_PATH.write_text(generate_reference(), encoding="utf-8", newline="\n")
