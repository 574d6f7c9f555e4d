"""An export states the package's declared dependencies."""

from importlib import metadata

import pytest
from packaging.requirements import Requirement

from monai_ext.commands.requirements import get_requirements
from tests.declared_requirements import read_declared_requirements
from tests.support import BUS, export_without_onnx, read_json


@pytest.fixture(scope="module")
def export_directory(get_trained_run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("export") / "bundle"
    export_without_onnx(get_trained_run(BUS), "--output_dir", directory)
    return directory


def read_active_requirements():
    """Return the declared requirements that apply to this Python."""
    requirements = read_declared_requirements()
    return [requirement for requirement in requirements if requirement.marker is None or requirement.marker.evaluate()]


def test_model_card_installs_the_declared_ranges(export_directory):
    card_lines = (export_directory / "docs/README.md").read_text(encoding="utf-8").splitlines()
    install_command = next(line for line in card_lines if line.startswith("pip install"))
    quoted_arguments = install_command.split('"')[1::2]
    assert [Requirement(argument) for argument in quoted_arguments] == read_active_requirements()


def test_metadata_has_the_installed_version_of_each_dependency(export_directory):
    versions = read_json(export_directory / "configs/metadata.json")["required_packages_version"]
    expected_names = {requirement.name for requirement in read_active_requirements()} - {"monai", "numpy", "torch"}
    assert versions == {name: metadata.version(name) for name in expected_names}


def test_requirement_of_an_extra_loses_its_marker():
    added_requirements = set(get_requirements("pretrained")) - set(get_requirements())
    assert [(requirement.name, requirement.marker) for requirement in added_requirements] == [("timm", None)]
