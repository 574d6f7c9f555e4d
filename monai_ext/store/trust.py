"""The classes that a model config may name. Model files are shared, so loading one must not run arbitrary code."""

from __future__ import annotations

import importlib
import inspect
import sys
from collections.abc import Collection
from typing import Any

import monai
from monai.inferers import Inferer
from monai.transforms import Transform
from torch import nn

from monai_ext import networks, transforms
from monai_ext.runtime.errors import InputError
from monai_ext.store.model_config import ModelConfig, iter_component_configs
from monai_ext.task import Task

BUILT_IN_PACKAGES = ("monai", "monai_ext", "torch")

_SHORT_NAME_MODULES = (
    monai.transforms,
    monai.networks.nets,
    monai.networks.blocks,
    monai.inferers,
    networks,
    transforms,
)
# The classes of the built-in packages that only compute. The others access files, or import a module by name.
_ALLOWED_CLASS_PREFIXES = (
    "monai.inferers.",
    "monai.networks.",
    "monai.transforms.compose.",
    "monai.transforms.croppad.",
    "monai.transforms.intensity.",
    "monai.transforms.post.",
    "monai.transforms.spatial.",
    "monai.transforms.utility.dictionary.CastTo",
    "monai.transforms.utility.dictionary.Ensure",
    "monai.transforms.utility.dictionary.Repeat",
    "monai.transforms.utility.dictionary.Select",
    "monai.transforms.utility.dictionary.ToTensor",
    "monai_ext.inferers.",
    "monai_ext.networks.",
    "torch.nn.modules.",
)


def _get_package_name(dotted_name: str) -> str:
    return dotted_name.split(".")[0]


def _is_allowed_by_default(component_class: type) -> bool:
    if component_class is Task:
        return True
    class_name = component_class.__name__
    if class_name in transforms.__all__ and component_class is getattr(transforms, class_name):
        is_dictionary_transform = issubclass(component_class, Transform) and class_name.endswith("d")
        return is_dictionary_transform and component_class is not transforms.SaveImageMaskd
    return f"{component_class.__module__}.{class_name}".startswith(_ALLOWED_CLASS_PREFIXES)


def get_external_packages(config: Any) -> set[str]:
    """Return the packages that ``config`` names, other than the built-in ones."""
    target_names = [component["_target_"] for component in iter_component_configs(config)]
    packages = {_get_package_name(name) for name in target_names if "." in name}
    return packages - set(BUILT_IN_PACKAGES)


def resolve_target(target_name: str, trusted_packages: Collection[str] = ()) -> Any:
    """Return the object that a ``_target_`` names, or ``None``. Only ``trusted_packages`` are imported to find it."""
    module_name, _, attribute_name = target_name.rpartition(".")
    if not module_name:
        namespaces = map(vars, _SHORT_NAME_MODULES)
        return next((namespace[target_name] for namespace in namespaces if target_name in namespace), None)
    if module_name not in sys.modules and _get_package_name(module_name) in trusted_packages:
        try:
            importlib.import_module(module_name)
        except ImportError as error:
            raise InputError(
                f"{target_name} cannot be imported ({error}). Install it, or add it to PYTHONPATH."
            ) from error
    if module_name not in sys.modules:
        return None
    return vars(sys.modules[module_name]).get(attribute_name)


def _make_untrusted_error(target_name: str, package: str) -> InputError:
    return InputError(
        f"The model config names {target_name}, which could run any code. If you trust the file, "
        f"pass --trust {package}."
    )


def _resolve_allowed_class(target_name: str, trusted_packages: Collection[str]) -> type:
    """Return the class that ``target_name`` names, or raise ``InputError`` if a model config may not name it."""
    target = resolve_target(target_name, trusted_packages)
    is_component_class = inspect.isclass(target) and issubclass(target, nn.Module | Transform | Inferer | Task)
    if target is not None and not is_component_class:
        raise InputError(f"The model config names {target_name}, but can name only networks, transforms and inferers.")

    named_package = _get_package_name(target_name)
    if "." in target_name and named_package not in (*BUILT_IN_PACKAGES, *trusted_packages):
        raise _make_untrusted_error(target_name, named_package)
    if target is None:
        raise InputError(f"The model config names {target_name}, which does not exist.")

    # A module may re-export a class of another package.
    defining_package = _get_package_name(target.__module__)
    if defining_package in trusted_packages or _is_allowed_by_default(target):
        return target
    if defining_package in BUILT_IN_PACKAGES or named_package not in trusted_packages:
        raise _make_untrusted_error(target_name, defining_package)
    return target


def _disable_pretrained_weights(component: dict[str, Any], component_class: type) -> None:
    for argument_name in list(component):
        if "pretrain" in argument_name.lower():
            del component[argument_name]
    if "pretrained" in inspect.signature(component_class).parameters:
        component["pretrained"] = False


def sanitize_model_config(model_config: ModelConfig, trusted_packages: Collection[str] = ()) -> None:
    """Check each class that ``model_config`` names, and disable its pretrained weights, which the model file contains.

    Raises:
        InputError: if a ``_target_`` is not a network, a transform or an inferer, or if it needs a package that is
            not in ``trusted_packages``, even one that is already imported.
    """
    for component in iter_component_configs(model_config):
        component_class = _resolve_allowed_class(component["_target_"], trusted_packages)
        _disable_pretrained_weights(component, component_class)
