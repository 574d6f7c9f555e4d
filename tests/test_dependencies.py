"""The declared dependencies cover every import, and the main jobs need no optional feature."""

import ast
import sys
from importlib import metadata
from pathlib import Path

import pytest
import torch
from packaging.utils import canonicalize_name

from monai_ext.transforms import SaveImageMaskd
from tests.declared_requirements import read_declared_requirements
from tests.support import (
    BUS,
    LIVER,
    REPOSITORY_ROOT,
    assert_raises_input_error,
    evaluate_bundle,
    load_bundle_task,
    run_bundle_inference,
    train_bundle,
)

SOURCE_PATHS = sorted((REPOSITORY_ROOT / "monai_ext").rglob("*.py"))
CALLER_PROVIDED_MODULES = {"SimpleITK"}  # imported only to read an image that the caller made with it
FEATURE_EXTRAS = ("dicom", "export", "pretrained")


def iter_imported_modules(path):
    """Yield the top-level module of each import in the file."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="packages_distributions omits most packages before 3.11")
def test_every_imported_module_is_declared():
    declared_names = {canonicalize_name(requirement.name) for requirement in read_declared_requirements(FEATURE_EXTRAS)}
    distributions_by_module = metadata.packages_distributions()
    modules = {module for path in SOURCE_PATHS for module in iter_imported_modules(path)}
    modules -= {*sys.stdlib_module_names, *CALLER_PROVIDED_MODULES, "monai_ext"}
    assert "torch" in modules
    for module in modules:
        distribution_names = distributions_by_module.get(module, [module])
        assert declared_names.intersection(map(canonicalize_name, distribution_names)), module


def test_every_dependency_has_a_lower_bound():
    for requirement in read_declared_requirements(FEATURE_EXTRAS):
        assert ">=" in {specifier.operator for specifier in requirement.specifier}, requirement


def test_only_the_export_refers_to_torchscript():
    filenames = [path.name for path in SOURCE_PATHS if b"torch.jit." in path.read_bytes()]
    assert filenames == ["export_network.py"]


def test_training_evaluation_and_inference_work_without_torchscript(get_dataset_directory, monkeypatch):
    for function_name in ("script", "trace", "save", "load", "interface"):
        monkeypatch.delattr(torch.jit, function_name)
    train_bundle(BUS, get_dataset_directory(BUS), "run")
    evaluate_bundle(BUS, get_dataset_directory(BUS), "run")
    run_bundle_inference(BUS, get_dataset_directory(BUS), "run")
    assert len(list(Path("masks").glob("*_pred.png"))) == 10


@pytest.mark.parametrize("output_format", ["dicom_seg", "rtstruct"])
def test_dicom_output_without_highdicom_names_the_package(output_format, monkeypatch):
    monkeypatch.setitem(sys.modules, "highdicom", None)
    with assert_raises_input_error(output_format, "pip install highdicom"):
        SaveImageMaskd(load_bundle_task(LIVER), "masks", output_format)
