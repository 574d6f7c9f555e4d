"""``monai-ext``, or ``python -m monai_ext``."""

from __future__ import annotations

import importlib
import logging.config
import sys
from collections.abc import Sequence

from monai_ext.cli.parser import parse_command_line
from monai_ext.runtime.error_reporting import install_error_handlers


def _apply_bundle_logging_config(bundle: str | None) -> None:
    """Apply the bundle's ``logging.conf``, as MONAI's runner does."""
    from monai_ext.config import DEFAULT_BUNDLE, find_bundle  # it imports MONAI

    path = find_bundle(bundle or DEFAULT_BUNDLE) / "configs" / "logging.conf"
    if path.is_file():
        logging.config.fileConfig(path, disable_existing_loggers=False, encoding="utf-8")


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command that ``argv`` gives, by default the process's command line."""
    command, keywords = parse_command_line(sys.argv[1:] if argv is None else argv)
    if keywords.pop("traceback", False):
        install_error_handlers(traceback=True)
    if command.opens_bundle:
        _apply_bundle_logging_config(keywords.get("bundle"))
    module_name, function_name = command.function.split(":")
    module = importlib.import_module(f"monai_ext.{module_name}")
    getattr(module, function_name)(**keywords)


def run() -> None:
    """Run the console script, which prints input errors without a traceback."""
    install_error_handlers()
    main()


if __name__ == "__main__":
    run()
