"""Detecting a dataset's classes and regions."""

import json
from pathlib import Path

import numpy as np
import pytest

from monai_ext.__main__ import main
from monai_ext.cases.phantoms import make_phantom
from monai_ext.planning import compute_fingerprint
from monai_ext.task import Task
from monai_ext.transforms import ToLabelValuesd
from monai_ext.transforms.base import make_meta_tensor
from tests.planning.helpers import (
    TWO_CLASS_TASK,
    VOLUME_SHAPE,
    detect_task,
    read_labels,
    write_dataset_json,
    write_phantom_volumes,
)
from tests.support import AUTO, assert_raises_input_error, read_json, save_nifti
from tests.synthetic_data import add_ignore_border, make_lesion, make_nested_label, plan_dataset, write_cases


def write_three_class_volumes():
    write_phantom_volumes(task=Task("mri", ["t1"], ["a", "b", "c"]), label_values=(0, 1, 2, 3))


def test_declared_nested_regions_are_planned_as_sigmoid_outputs():
    write_phantom_volumes()
    write_dataset_json(["MRI"], {"background": 0, "whole": [1, 2], "core": 2})
    plan = plan_dataset("data", max_minutes=1)
    assert plan["task::regions"] == {"whole": ["whole", "core"], "core": ["core"]}
    assert plan["task::softmax"] is False


def test_declared_overlapping_regions_share_a_class():
    write_three_class_volumes()
    write_dataset_json(["T1"], {"background": 0, "A": [1, 2], "B": [2, 3]})
    assert plan_dataset("data", max_minutes=1)["task::regions"] == {"A": ["A", "A and B"], "B": ["A and B", "B"]}


def test_a_declared_ignore_label_is_rejected():
    write_three_class_volumes()
    write_dataset_json(["T1"], {"background": 0, "a": 1, "b": 2, "ignore": 3})
    with assert_raises_input_error("'ignore' label"):
        detect_task()


def test_a_declared_ignore_label_can_be_mapped_to_background():
    write_three_class_volumes()
    write_dataset_json(["T1"], {"background": 0, "a": 1, "b": 2, "ignore": 3})
    assert compute_fingerprint({"dataset_dir": "data", "labels": "ignore=background"}).classes == ["a", "b"]


def test_an_ignore_class_in_the_labels_option_is_rejected():
    write_cases("data", [add_ignore_border(make_lesion(0))])
    with assert_raises_input_error("ignore", "background"):
        detect_task("1=lesion,255=ignore")


def test_declared_label_values_may_be_floats():
    write_cases("data", [make_nested_label(0, VOLUME_SHAPE)])
    write_dataset_json(["T1"], {"background": 0.0, "liver": 1.0, "tumour": 2.0})
    classes, _ = read_labels()
    assert classes == ["liver", "tumour"]


def write_liver_mri_dataset(label_values):
    write_phantom_volumes(label_values=label_values)
    content = {"modality": {"0": "MRI"}, "labels": {"1": "liver"}}
    Path("data/dataset.json").write_text(json.dumps(content), encoding="utf-8")


def test_an_undeclared_mask_value_does_not_become_a_class():
    write_liver_mri_dataset(label_values=(0, 1, 2))
    with assert_raises_input_error("allows 0, 1"):
        main(["check", "data"])


def test_a_declared_liver_class_in_mri_is_checked_with_auto_seg():
    write_liver_mri_dataset(label_values=(0, 1, 1))
    main(["check", "data"])
    assert read_json("runs/check/check.json")["bundle"] == AUTO


def test_image_names_like_those_of_lits_do_not_name_the_classes():
    for seed in range(4):
        image, label = make_phantom(TWO_CLASS_TASK, seed, (24, 24, 8))
        save_nifti(f"data/volume-{seed}.nii", image[0])
        save_nifti(f"data/labels-{seed}.nii", label)
    assert detect_task().classes == ["1", "2"]


@pytest.mark.parametrize("stored_values", [(2, 0, 1), (-1, 0, 70_000)])
def test_any_label_values_survive_reading_and_saving(stored_values):
    expected_label = make_nested_label(0, VOLUME_SHAPE)
    stored_label = np.int32(stored_values)[expected_label]
    write_cases("data", [stored_label])
    background_value, organ_value, lesion_value = stored_values
    labels = f"{organ_value}=organ,{lesion_value}=lesion,{background_value}=background"
    classes, (label,) = read_labels(labels)
    np.testing.assert_array_equal(label, expected_label)

    to_label_values = ToLabelValuesd(Task("mri", ["image"], classes), labels)
    saved = to_label_values({"pred": make_meta_tensor(label[None], np.eye(4))})
    np.testing.assert_array_equal(saved["pred"][0].numpy(), stored_label)


def test_more_than_255_classes_are_rejected():
    with assert_raises_input_error("300 classes", "255"):
        Task("mri", ["image"], [f"class {index}" for index in range(300)])
