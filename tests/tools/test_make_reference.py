"""The reference page, and the docstrings that it is generated from."""

import inspect
import re

import pytest

from tests.support import REPOSITORY_ROOT
from tools.make_reference import (
    COMPONENT_MODULES,
    PYTHON_INTERFACE,
    REFERENCE_PATH,
    generate_reference,
    list_public_components,
)

PUBLIC_OBJECTS = dict(PYTHON_INTERFACE)
for module_name in COMPONENT_MODULES:
    PUBLIC_OBJECTS |= list_public_components(module_name)
del PUBLIC_OBJECTS["monai_ext.InputError"]  # it has no signature


def test_committed_reference_is_current():
    assert REFERENCE_PATH.read_text(encoding="utf-8") == generate_reference(), "Run python -m tools.make_reference"


def test_reference_lists_every_class_that_a_bundle_names():
    reference = REFERENCE_PATH.read_text(encoding="utf-8")
    for config_path in REPOSITORY_ROOT.glob("bundles/*/configs/**/*.json"):
        for class_name in re.findall(r'"monai_ext\.[\w.]+\.([A-Z]\w+)"', config_path.read_text(encoding="utf-8")):
            assert f"`{class_name}(" in reference


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_docstring_names_every_parameter(name):
    public_object = PUBLIC_OBJECTS[name]
    parameter_names = inspect.signature(public_object).parameters.keys() - {"self", "args", "kwargs"}
    documented_words = set(re.findall(r"\w+", public_object.__doc__))
    assert parameter_names <= documented_words
