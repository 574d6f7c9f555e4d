"""The examples of docs/extending.md."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

from monai_ext.cases.phantoms import write_phantoms
from monai_ext.losses import LOSSES
from monai_ext.planning import ARCHITECTURES
from monai_ext.task import Task
from tests.support import BUS, REPOSITORY_ROOT, read_json

PAGE = (REPOSITORY_ROOT / "docs" / "extending.md").read_text(encoding="utf-8")
MODULE_HEADER = "# my_extensions.py\n"
# Runs the "python -m" commands in its argument in one process, since each import of MONAI takes seconds.
RUN_MODULES_SCRIPT = """
import ast, runpy, sys
for sys.argv in ast.literal_eval(sys.argv[1]):
    runpy.run_module(sys.argv[0], run_name="__main__")
"""


def find_code_blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


def apply_diff(diff, root):
    header, *lines = diff.splitlines(keepends=True)
    path = root / header.removeprefix("--- ").strip()
    old_text = "".join(line[1:] for line in lines if not line.startswith("+"))
    new_text = "".join(line[1:] for line in lines if not line.startswith("-"))
    source = path.read_text(encoding="utf-8")
    assert source.count(old_text) == 1, f"The diff does not match {path.name}"
    path.write_text(source.replace(old_text, new_text), encoding="utf-8")


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A copy of the repository with the page's diffs applied, in which the page's shell commands have run."""
    root = tmp_path_factory.mktemp("clone")
    for name in ("monai_ext", "tools", "bundles", "docs"):
        shutil.copytree(REPOSITORY_ROOT / name, root / name)
    shutil.copy(REPOSITORY_ROOT / "LICENSE", root)
    for diff in find_code_blocks("diff"):
        apply_diff(diff, root)
    write_phantoms(Task("ct", ["ct"], ["liver"]), root / "DATA", 5, (24, 24, 8), prefix="patient")
    command_lines = "".join(find_code_blocks("sh")).splitlines()
    commands = [shlex.split(line.removeprefix("python -m ")) for line in command_lines]
    environment = os.environ | {"PYTHONPATH": str(root)}
    subprocess.run([sys.executable, "-c", RUN_MODULES_SCRIPT, repr(commands)], cwd=root, env=environment, check=True)
    return root


def test_training_option_reaches_the_optimizer(clone):
    settings = read_json(clone / "RUN/run.json")["settings"]
    assert settings["optimizer"]["weight_decay"] == "@weight_decay"
    assert settings["weight_decay"] == 0.01


def test_data_option_changes_the_intensities_that_the_planner_sees(clone):
    (normalization,) = read_json(clone / "RUN/run.json")["settings"]["normalisation"]
    assert normalization["high"] < -500


def test_reference_lists_the_new_options(clone):
    reference = (clone / "docs/reference.md").read_text(encoding="utf-8")
    assert "| `--weight_decay` |" in reference
    assert "| `--intensity_offset` |" in reference


@pytest.fixture(scope="module")
def extension_run(get_dataset_directory, tmp_path_factory):
    """The call count of each class in the page's module, and the record of the run that uses them."""
    directory = tmp_path_factory.mktemp("extension")
    python_blocks = find_code_blocks("python")
    module_source = "\n".join(block for block in python_blocks if block.startswith(MODULE_HEADER))
    (script_source,) = [block for block in python_blocks if not block.startswith(MODULE_HEADER)]
    (overlay_source,) = find_code_blocks("json")
    for filename, source in {"my_extensions.py": module_source, "run.py": script_source}.items():
        Path(directory, filename).write_text(source, encoding="utf-8")
    Path(directory, "gamma.json").write_text(overlay_source, encoding="utf-8")
    shutil.copytree(get_dataset_directory(BUS), directory / "DATA")

    with pytest.MonkeyPatch.context() as monkeypatch, patch.dict(LOSSES), patch.dict(ARCHITECTURES):
        monkeypatch.chdir(directory)
        monkeypatch.syspath_prepend(directory)
        import my_extensions

        monkeypatch.setitem(sys.modules, "my_extensions", sys.modules.pop("my_extensions"))  # removed on exit
        call_counts = {}
        for class_name, method_name in (
            ("RandomGamma", "apply"),
            ("BrierLoss", "forward"),
            ("ResidualUNet", "forward"),
        ):
            count_calls(getattr(my_extensions, class_name), method_name, call_counts)
        runpy.run_path("run.py")
    return call_counts, read_json(directory / "RUN/run.json")


def count_calls(extension_class, method_name, call_counts):
    method = getattr(extension_class, method_name)
    call_counts[extension_class.__name__] = 0

    def call_and_count(*arguments):
        call_counts[extension_class.__name__] += 1
        return method(*arguments)

    setattr(extension_class, method_name, call_and_count)


@pytest.mark.parametrize("class_name", ["RandomGamma", "BrierLoss", "ResidualUNet"])
def test_extension_is_called_at_every_step(class_name, extension_run):
    call_counts, run_record = extension_run
    assert call_counts[class_name] >= run_record["steps"] > 0
