"""Finding MONAI's runner on the call stack: it passes a component neither its parser nor the command line."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, TypeVar

from monai.utils import ensure_tuple

CallerType = TypeVar("CallerType")

_RUNNER_ARGUMENTS = (
    "run_id",
    "init_id",
    "final_id",
    "meta_file",
    "logging_file",
    "tracking",
    "workflow_type",
    "properties_path",
)


def _iter_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def find_caller(caller_class: type[CallerType]) -> CallerType | None:
    """Return the innermost instance of ``caller_class`` that has a method on the call stack."""
    for frame in _iter_frames():
        instance = frame.f_locals.get("self")
        if isinstance(instance, caller_class):
            return instance
    return None


def _get_runner_locals() -> dict[str, Any]:
    """Return the local variables of the running ``monai.bundle.create_workflow``, if there is one."""
    for frame in _iter_frames():
        if frame.f_code.co_name == "create_workflow" and frame.f_globals["__name__"] == "monai.bundle.scripts":
            return dict(frame.f_locals)
    return {}


def get_runner_overrides() -> dict[str, Any]:
    """Return the config overrides that were passed to ``monai.bundle.run`` or ``create_workflow``."""
    arguments = _get_runner_locals().get("_args", {})
    return {name: value for name, value in arguments.items() if name not in _RUNNER_ARGUMENTS}


def get_runner_config_files() -> list[str]:
    """Return the paths that were passed to the runner as ``config_file``."""
    config_file = _get_runner_locals().get("config_file") or ()
    if isinstance(config_file, str) and not os.path.isfile(config_file):
        return config_file.split(",")
    return list(ensure_tuple(config_file))


def is_runner_command_line() -> bool:
    """Return whether this process is ``python -m monai.bundle``."""
    main_spec = getattr(sys.modules["__main__"], "__spec__", None)  # a debugger's main module has none
    return main_spec is not None and main_spec.name == "monai.bundle.__main__"
