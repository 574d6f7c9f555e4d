"""The locations of bundles, of their config files and of their default outputs."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from monai_ext.runtime.errors import InputError, make_unknown_name_error

DEFAULT_BUNDLE = "auto_seg"
CONFIG_FILENAMES_BY_JOB = {
    "training": ("train.json",),
    "evaluation": ("train.json", "evaluate.json"),
    "inference": ("inference.json",),
}

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_IS_INSTALLED_FROM_WHEEL = (_PACKAGE_DIRECTORY / "bundles").is_dir()
BUNDLES_DIRECTORY = (_PACKAGE_DIRECTORY if _IS_INSTALLED_FROM_WHEEL else _PACKAGE_DIRECTORY.parent) / "bundles"


def list_shipped_bundles() -> list[str]:
    """Return the names of the bundles that are installed with the package."""
    return sorted(path.parents[1].name for path in BUNDLES_DIRECTORY.glob("*/configs/train.json"))


def find_bundle(bundle: str | Path) -> Path:
    """Return the directory of ``bundle``: a shipped bundle's name, or a path.

    Raises:
        InputError: if there is no such bundle.
    """
    if str(bundle) in list_shipped_bundles():
        return BUNDLES_DIRECTORY / bundle
    if not Path(bundle, "configs", "train.json").is_file():
        raise make_unknown_name_error("bundle", bundle, list_shipped_bundles())
    return Path(bundle).absolute()


def find_overlays(bundle: str | Path, overlays: Sequence[str | Path]) -> list[Path]:
    """Return the paths of ``overlays``: files in the working directory or, failing that, among the bundle's configs."""
    paths = []
    for overlay in overlays:
        local_path = Path(overlay).expanduser().absolute()
        bundled_path = find_bundle(bundle) / "configs" / overlay
        paths.append(bundled_path if bundled_path.exists() and not local_path.exists() else local_path)
    return paths


def list_training_config_files(bundle: str | Path, overlays: Sequence[str | Path]) -> list[str | Path]:
    """Return the bundle's training config, followed by the paths of ``overlays``."""
    return [*CONFIG_FILENAMES_BY_JOB["training"], *find_overlays(bundle, overlays)]


def get_default_output_directory(bundle_root: str, job: str, real: bool) -> str:
    """Return ``runs/BUNDLE_JOB`` in the working directory, or in the home directory if that is inside the bundle.

    Args:
        bundle_root: the bundle's directory.
        job: the suffix of the directory's name. ``"training"`` adds none.
        real: whether the data is the user's, as opposed to the demo's phantoms.
    """
    bundle_directory = Path(bundle_root).resolve()
    name = bundle_directory.name
    if not real:
        name += "_demo"
    if job != "training":
        name += f"_{job}"
    parent_directory = Path.home() if Path.cwd().is_relative_to(bundle_directory) else Path.cwd()
    return str(parent_directory / "runs" / name)


def validate_output_location(output_directory: str, bundle_root: str) -> None:
    """Raise ``InputError`` if ``output_directory`` is inside the bundle, whose whole directory users share."""
    resolved_directory = Path(output_directory).resolve()
    bundle_directory = Path(bundle_root).resolve()
    is_bundle = (bundle_directory / "configs" / "metadata.json").exists()
    if is_bundle and resolved_directory.is_relative_to(bundle_directory):
        raise InputError(
            f"--output_dir {resolved_directory} is inside the bundle, and would be shared with it. "
            "Choose a directory outside the bundle."
        )
