"""Installed copies of the package, from a wheel and from a Git URL."""

import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from monai_ext.cases.phantoms import ensure_demo_directory
from monai_ext.io.cache_directory import get_cache_directory
from tests.isolated_python import run_isolated_python
from tests.support import BRATS, REPOSITORY_ROOT, load_bundle_task, read_json

EXCLUDED_PATTERNS = (".*", "runs", "build", "dist", "*.egg-info", "__pycache__", "tests")
TRAINING_SCRIPT = """
import monai.bundle
from monai_ext.__main__ import main

main(["study", "list"])
main(["copy", "brats_mgf"])
monai.bundle.run("training", config_file="brats_mgf/configs/train.json", epochs=1, patch_size=32, output_dir="run")
"""


def run_command(*arguments):
    subprocess.run(arguments, check=True, capture_output=True)


def build_wheel(checkout_directory):
    """Return the path of a wheel of the checkout."""
    run_command(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", checkout_directory)
    return str(next(Path("dist").glob("*.whl")))


def create_git_repository(checkout_directory):
    """Commit the checkout to a new repository, and return its URL for pip."""
    git = ("git", "-C", checkout_directory, "-c", "user.name=test", "-c", "user.email=test@example.org")
    run_command(*git, "init")
    run_command(*git, "add", ".")
    run_command(*git, "commit", "-m", "test")
    return f"git+{checkout_directory.as_uri()}"


@pytest.fixture(scope="module", params=[build_wheel, create_git_repository], ids=["wheel", "git"])
def installation(request, tmp_path_factory):
    """A copy that is installed in ``site_directory``, and that has run ``TRAINING_SCRIPT`` without its source tree."""
    root = tmp_path_factory.mktemp("installation")
    checkout_directory = root / "checkout"
    site_directory = root / "site"
    shutil.copytree(REPOSITORY_ROOT, checkout_directory, ignore=shutil.ignore_patterns(*EXCLUDED_PATTERNS))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(root)
        package = request.param(checkout_directory)
        pip_flags = ["--no-deps", "--no-index", "--no-build-isolation", "--target", site_directory]
        run_command(sys.executable, "-m", "pip", "install", *pip_flags, package)
        shutil.rmtree(checkout_directory)
        output = run_isolated_python("-c", TRAINING_SCRIPT, import_directories=[site_directory])
    return SimpleNamespace(site_directory=site_directory, run_directory=root / "run", output=output)


def test_builtin_studies_are_installed(installation):
    assert "thesis_4_2" in installation.output


def test_installed_bundle_trains(installation):
    assert read_json(installation.run_directory / "run.json")["finished"]


def test_console_script_predicts(installation):
    # Python can also run Windows' launcher, which is a zip archive.
    script_path = next(installation.site_directory.glob("bin/monai-ext*"))
    demo_directory = ensure_demo_directory(load_bundle_task(BRATS), get_cache_directory())
    arguments = ["predict", installation.run_directory, demo_directory, "--output_dir", "masks"]
    run_isolated_python(script_path, *arguments, import_directories=[installation.site_directory])
    assert len(list(Path("masks").glob("*_pred.nii.gz"))) == 20
