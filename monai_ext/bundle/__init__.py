"""The adapter to ``python -m monai.bundle``, and the functions that the bundles' configs name."""

from monai_ext.bundle.adapter import describe_run, find_root, initialize
from monai_ext.config.devices import select_preset
from monai_ext.config.locations import get_default_output_directory

__all__ = ["describe_run", "find_root", "get_default_output_directory", "initialize", "select_preset"]
