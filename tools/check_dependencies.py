"""Test the lowest and the highest dependency versions that setup.cfg allows: ``python -m tools.check_dependencies``.

Each set is installed into a new virtual environment by uv, which reads none of pip's configuration.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).absolute().parents[1]
UV_RESOLUTION_BY_BOUND = {"lowest": "lowest-direct", "highest": "highest"}
DEFAULT_PYTHON_BY_BOUND = {"lowest": "3.10", "highest": "3.14"}
DICOM_WRITER_TEST_PATH = "tests/io/masks/test_dicom_writers.py"


def run_command(*arguments, directory, **options):
    command = [str(argument) for argument in arguments]
    print("$", *command, flush=True)
    subprocess.run(command, cwd=directory, check=True, **options)


def run_uv(*arguments, **options):
    run_command("uv", "--no-config", *arguments, **options)


def create_environment(directory, base_python, resolution):
    """Install the package with its optional features, but without the test tools. Return the Python executable."""
    run_uv("venv", "--seed", "--python", base_python, ".venv", directory=directory)
    python = directory / ".venv" / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    package = f"{REPOSITORY_ROOT}[dicom,export,pretrained]"
    install_flags = ["--python", python, "--resolution", resolution, "--compile-bytecode"]
    run_uv("pip", "install", *install_flags, "-e", package, directory=directory)
    return python


def run_demo_and_export(directory, python):
    """Train the demo, export it, and predict with the exported bundle."""
    config_file = REPOSITORY_ROOT / "bundles" / "brats_mgf" / "configs" / "train.json"
    runner = ["monai.bundle", "run"]
    cache_flags = ["--cache_dir", "cache"]
    training = [*runner, "training", "--config_file", config_file, *cache_flags, "--output_dir", "run"]
    export = ["monai_ext", "export", "run", "--output_dir", "export"]
    inference = [*runner, "--config_file", "export/configs/inference.json", *cache_flags, "--output_dir", "masks"]
    for arguments in (training, export, inference):
        run_command(python, "-m", *arguments, directory=directory)


def run_tests(directory, python, test_path):
    """Add the test tools without changing an installed version, and run the tests in ``test_path``."""
    constraints_path = directory / "constraints.txt"
    with constraints_path.open("wb") as constraints:
        run_uv("pip", "freeze", "--python", python, "--exclude-editable", directory=directory, stdout=constraints)
    package = f"{REPOSITORY_ROOT}[test]"
    run_uv("pip", "install", "--python", python, "--constraint", constraints_path, "-e", package, directory=directory)
    pytest_flags = ["-q", "-n", 2, "--dist", "loadfile"]
    run_command(python, "-m", "pytest", *pytest_flags, REPOSITORY_ROOT / test_path, directory=directory)


def check_versions(bound, base_python, test_path):
    """Return whether every command succeeds with the ``bound``, "lowest" or "highest", of each version range."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        try:
            python = create_environment(directory, base_python, UV_RESOLUTION_BY_BOUND[bound])
            run_demo_and_export(directory, python)
            run_tests(directory, python, test_path)
        except subprocess.CalledProcessError:
            return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=UV_RESOLUTION_BY_BOUND, help="test only this bound of the version ranges")
    for bound, version in DEFAULT_PYTHON_BY_BOUND.items():
        parser.add_argument(f"--{bound}_python", default=version, help="a version or a path (default: %(default)s)")
    parser.add_argument("--all_tests", action="store_true", help="run every test, not only the DICOM writers'")
    options = parser.parse_args()
    test_path = "tests" if options.all_tests else DICOM_WRITER_TEST_PATH
    passed_by_bound = {}
    bounds = [options.only] if options.only else list(UV_RESOLUTION_BY_BOUND)
    for bound in bounds:
        passed_by_bound[bound] = check_versions(bound, getattr(options, f"{bound}_python"), test_path)
    for bound, passed in passed_by_bound.items():
        print(f"The {bound} versions {'passed' if passed else 'FAILED'}.")
    sys.exit(not all(passed_by_bound.values()))


if __name__ == "__main__":
    main()
