"""Segmentation of small lesions and multi-modal scans in MONAI. Research software, not a medical device."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from monai_ext.runtime.errors import InputError

if TYPE_CHECKING:
    from monai_ext.api import evaluate, load, train

__version__ = "0.2.0"
__all__ = ["InputError", "__version__", "evaluate", "load", "train"]


def __getattr__(name: str) -> Any:
    """Import the Python interface on first use, since importing MONAI takes seconds."""
    if name in __all__:
        return getattr(import_module("monai_ext.api"), name)
    raise AttributeError(f"module 'monai_ext' has no attribute '{name}'")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
