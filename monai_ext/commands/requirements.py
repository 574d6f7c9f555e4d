"""The packages that an exported bundle needs, derived from this package's own dependencies."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import metadata
from typing import Any

from packaging.requirements import Requirement

from monai_ext.runtime.errors import InputError

# A bundle's metadata has a key for each of these packages, and lists all others under "required_packages_version".
_VERSION_KEYS = {"monai": "monai_version", "numpy": "numpy_version", "torch": "pytorch_version"}


def get_requirements(extra: str = "") -> list[Requirement]:
    """Return the dependencies that ``setup.cfg`` declares for this Python, with those of ``extra``.

    Raises:
        InputError: if the package is not installed, so that it has no metadata.
    """
    try:
        declarations = metadata.requires("monai_ext") or []
    except metadata.PackageNotFoundError as error:
        raise InputError('Export needs monai_ext installed. In its clone, run: pip install ".[export]"') from error
    requirements = []
    for declaration in declarations:
        requirement = Requirement(declaration)
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            requirements.append(requirement)
        elif requirement.marker.evaluate({"extra": extra}):
            requirement.marker = None  # pip would skip a requirement that still names the extra
            requirements.append(requirement)
    return requirements


def get_version_metadata(requirements: Sequence[Requirement]) -> dict[str, Any]:
    """Return the entries of ``metadata.json`` that state the installed version of each of ``requirements``."""
    versions = {}
    for requirement in requirements:
        public_version, _, _ = metadata.version(requirement.name).partition("+")
        versions[requirement.name] = public_version
    entries = {key: versions.pop(name) for name, key in _VERSION_KEYS.items()}
    return {**entries, "required_packages_version": versions}
