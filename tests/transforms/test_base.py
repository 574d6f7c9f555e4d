"""The contract of every dictionary transform: it uses its keys, declares its settings and leaves its input alone."""

import copy
import inspect

import numpy as np
import pytest
import torch
from monai.transforms import MapTransform

from monai_ext import transforms
from monai_ext.io.case import Case
from monai_ext.task import Task
from tests.support import assert_raises_input_error, save_nifti

TASK = Task("mri", ["t1"], ["lesion"])
DICTIONARY_TRANSFORM_NAMES = [name for name in transforms.__all__ if name != "BatchAugment"]
LABEL_SCHEME = {1: "lesion"}
CUSTOM_KEYS = {"image": "scan", "label": "annotation", "pred": "output"}
ARGUMENTS = {
    "LoadImageCased": {"task": TASK},
    "ToWorkingGridd": {"spacing": 2.0, "crop": True, "clip": (0, 50)},
    "NormalizeChannelsd": {"task": TASK, "methods": [{"method": "min_max"}]},
    "StandardizeForegroundd": {"task": TASK},
    "ToOriginalGridd": {"task": TASK, "min_confidence": 0.999},
    "ToConfidentMaskd": {"task": TASK, "min_confidence": 0.9},
    "RemoveSmallComponentsd": {"share": 1.0, "task": TASK},
    "ToLabelValuesd": {"task": TASK, "scheme": {7: "lesion"}},
    "SaveImageMaskd": {"task": TASK, "output_dir": "masks"},
}


def make_transform(name, **overrides):
    return getattr(transforms, name)(**ARGUMENTS[name] | overrides)


def make_transform_with_custom_keys(name):
    default_transform = make_transform(name)
    overrides = {"keys": [CUSTOM_KEYS[key] for key in default_transform.keys]}
    if isinstance(default_transform, transforms.ToOriginalGridd):
        overrides["image_key"] = CUSTOM_KEYS["image"]
    return make_transform(name, **overrides)


def rename_keys(data):
    return {CUSTOM_KEYS.get(key, key): value for key, value in data.items()}


@pytest.fixture(scope="module")
def inputs_by_transform(tmp_path_factory):
    """For each transform, an input that it changes: a case with two lesions, at that stage of the pipeline."""
    directory = tmp_path_factory.mktemp("case")
    label = np.zeros((24, 24, 4), np.uint8)
    label[4:12, 4:12, 1:3] = 1
    label[16:20, 16:20, 1:3] = 1
    image = label * np.random.default_rng(0).uniform(20, 90, label.shape).astype(np.float32)
    paths = {"image": save_nifti(directory / "a.nii", image), "label": save_nifti(directory / "a_seg.nii", label)}
    unloaded = paths | {"scheme": LABEL_SCHEME}
    loaded = make_transform("LoadImageCased")(unloaded)
    resampled = make_transform("ToWorkingGridd")(loaded)
    predicted = resampled | {"pred": 4.0 * resampled["label"].as_tensor() - 2}
    restored = transforms.ToOriginalGridd(TASK)(predicted)
    return {
        "LoadImageCased": unloaded,
        "ToWorkingGridd": loaded,
        "NormalizeChannelsd": resampled,
        "StandardizeForegroundd": resampled,
        "ToOriginalGridd": predicted,
        "ToConfidentMaskd": predicted,
        "RemoveSmallComponentsd": restored,
        "ToLabelValuesd": restored,
        "SaveImageMaskd": restored,
    }


def assert_tensors_equal(actual, expected):
    assert actual.keys() == expected.keys()
    for key, value in expected.items():
        if isinstance(value, torch.Tensor):
            np.testing.assert_array_equal(actual[key], value)


@pytest.mark.parametrize("name", DICTIONARY_TRANSFORM_NAMES)
def test_it_is_a_map_transform(name):
    assert isinstance(make_transform(name), MapTransform)


@pytest.mark.parametrize("name", DICTIONARY_TRANSFORM_NAMES)
def test_the_input_is_unchanged(name, inputs_by_transform):
    data = copy.deepcopy(inputs_by_transform[name])
    original_entries = dict(data)
    make_transform(name)(data)
    assert all(data[key] is value for key, value in original_entries.items())
    assert_tensors_equal(data, inputs_by_transform[name])


@pytest.mark.parametrize("name", DICTIONARY_TRANSFORM_NAMES)
def test_custom_keys_give_the_same_result(name, inputs_by_transform):
    data = inputs_by_transform[name]
    expected = rename_keys(make_transform(name)(data))
    assert_tensors_equal(make_transform_with_custom_keys(name)(rename_keys(data)), expected)


def test_a_case_is_loaded_under_custom_keys(inputs_by_transform):
    paths = inputs_by_transform["LoadImageCased"]
    case = Case(image=[paths["image"]], label=[paths["label"]], label_scheme=LABEL_SCHEME)
    expected = rename_keys(make_transform("LoadImageCased")(case))
    assert_tensors_equal(make_transform_with_custom_keys("LoadImageCased")(case), expected)


@pytest.mark.parametrize("name", DICTIONARY_TRANSFORM_NAMES)
def test_a_missing_key_raises_unless_it_is_allowed(name, inputs_by_transform):
    data = dict(inputs_by_transform[name])
    del data[make_transform(name).keys[-1]]
    make_transform(name, allow_missing_keys=True)(data)
    with pytest.raises(KeyError):
        make_transform(name, allow_missing_keys=False)(data)


def test_a_transform_with_fixed_outputs_rejects_several_keys():
    with assert_raises_input_error("ToOriginalGridd", "keys"):
        make_transform("ToOriginalGridd", keys=["first", "second"])


@pytest.mark.parametrize("name", DICTIONARY_TRANSFORM_NAMES)
def test_the_settings_include_every_attribute(name):
    transform = make_transform(name)
    assert transform.get_settings().keys() == vars(transform).keys()


def test_the_settings_of_batch_augment_are_its_arguments():
    parameters = inspect.signature(transforms.BatchAugment).parameters
    assert transforms.BatchAugment().get_settings().keys() == parameters.keys()
