"""Datasets and fingerprints for the planner's tests."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from monai_ext.cases import CaseList
from monai_ext.cases.phantoms import make_phantom
from monai_ext.io.case_reader import read_case
from monai_ext.planning import Fingerprint, Hardware, make_plan
from monai_ext.planning.fingerprint import ChannelStatistics, RegionStatistics
from monai_ext.planning.task_detection import detect_task_arguments
from monai_ext.runtime.errors import InputError
from monai_ext.task import Task
from tests.support import save_nifti
from tests.synthetic_data import ONE_CPU_CORE

GPU = Hardware("a GPU", 15e12)
TWO_CLASS_TASK = Task("mri", ["t1"], ["outer", "inner"])
VOLUME_SHAPE = (24, 24, 24)


def write_phantom_volumes(
    directory="data",
    case_count=6,
    task=TWO_CLASS_TASK,
    shape=(32, 28, 12),
    spacing=(1, 1, 3),
    label_values=(0, 1, 2),
    transform_image=np.asarray,
):
    """Write single-channel phantoms whose class indices are stored as ``label_values``, and return ``directory``."""
    affine = np.diag([*spacing, 1.0])
    for seed in range(case_count):
        image, label = make_phantom(task, seed, shape)
        save_nifti(Path(directory, f"images/{seed}.nii"), transform_image(image[0]), affine)
        save_nifti(Path(directory, f"masks/{seed}.nii"), np.uint16(label_values)[label], affine)
    return directory


def convert_to_hounsfield_units(image):
    return np.where(image, image // 4 - 50, -1000)


def write_dataset_json(channel_names, labels):
    content = {"channel_names": dict(enumerate(channel_names)), "labels": labels}
    Path("data/dataset.json").write_text(json.dumps(content), encoding="utf-8")


def make_ct_fingerprint(extent=(400, 400, 500), spacing=(0.8, 0.8, 1.0)):
    """Return the fingerprint of 50 CT volumes with one region of radius 10 mm."""
    channel = ChannelStatistics(
        name="ct",
        modality="ct",
        modality_source="its name",
        intensity_range=[-1000, 1000],
        labeled_intensity_range=[0, 200],
        background_fraction=0.0,
        tissue_intensity=40,
        tissue_intensity_ratio=1,
    )
    region = RegionStatistics("organ", case_count=50, volume_fraction=0.01, thickness=10.0, max_voxel_size=5.0)
    return Fingerprint(
        is_2d=False,
        case_count=50,
        channels=[channel],
        classes=["organ"],
        regions=None,
        class_source="the config",
        region_statistics=[region],
        spacing=list(spacing),
        spacing_10th_percentile=list(spacing),
        extent=list(extent),
        foreground_extent=list(extent),
        asymmetry=[0, 0],
        laterality_reasons=[None] * 3,
    )


def plan_fingerprint(fingerprint, hardware=ONE_CPU_CORE, **overrides):
    return make_plan(fingerprint, hardware, overrides).values


def detect_task(labels=None):
    """Return the task that ``auto_seg`` detects in ``data``."""
    arguments, _ = detect_task_arguments({"dataset_dir": "data", "labels": labels}, {})
    return Task(**arguments, softmax=True)


def read_labels(labels=None):
    """Return the classes that ``auto_seg`` detects in ``data``, and each case's class indices."""
    task = detect_task(labels)
    masks = [read_case(case, task)[1] for case in CaseList(task, "data", labels=labels)]
    return task.classes, [mask.array[0] for mask in masks]


def count_classes_by_interpretation(*expected_fragments):
    """Assert that ``data`` is ambiguous, and return the class count under each ``--labels`` that the error suggests."""
    with pytest.raises(InputError) as error_info:
        detect_task()
    message = str(error_info.value)
    for fragment in expected_fragments:
        assert fragment in message
    class_counts = []
    for labels in re.findall(r"--labels '([^']*)'", message):
        classes, _ = read_labels(labels)
        class_counts.append(len(classes))
    return class_counts
