"""The requirements that ``setup.cfg`` declares."""

import configparser

from packaging.requirements import Requirement

from tests.support import REPOSITORY_ROOT


def read_declared_requirements(extras=()):
    """Return the package's requirements, with those of ``extras``, for any Python version."""
    config = configparser.ConfigParser()
    config.read(REPOSITORY_ROOT / "setup.cfg", encoding="utf-8")
    lines = config["options"]["install_requires"].splitlines()
    for extra in extras:
        lines += config["options.extras_require"][extra].splitlines()
    return [Requirement(line) for line in lines if line]
