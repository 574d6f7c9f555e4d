"""Running Python without access to this checkout."""

import os
import subprocess
import sys
import sysconfig


def run_isolated_python(*arguments, import_directories=()):
    """Run Python with this environment's packages, but without the editable install. Return its standard output."""
    python_path = os.pathsep.join([*map(str, import_directories), sysconfig.get_path("purelib")])
    command = [sys.executable, "-S", *map(str, arguments)]  # -S skips the .pth file that makes the checkout importable
    process = subprocess.run(command, env=os.environ | {"PYTHONPATH": python_path}, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout
