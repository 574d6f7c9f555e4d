"""The false-positive and false-negative rates of input validation: ``python -m benchmarks.guard DATA``.

An input profile is computed from some real cases and applied to the others, unmodified and with simulated errors.
"""

import argparse
import itertools
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from benchmarks.environment import AUTO, BRATS, BUS, ISIC, LIVER
from benchmarks.public_data import unpack_chaos
from monai_ext.cases import CaseList
from monai_ext.config import open_bundle
from monai_ext.io.case_reader import read_case
from monai_ext.transforms.image_statistics import compute_image_statistics
from monai_ext.validation.input_profile import InputProfile

UNMODIFIED = "unmodified"
MRI_CHANNEL_NAMES = ["t1", "t1ce", "t2", "flair"]
SKULL_INNER_DISTANCE_MM = 7
SKULL_OUTER_DISTANCE_MM = 13
RELATIVE_NOISE_SCALE = 0.08


class MeasuredCase(NamedTuple):
    """A case's statistics by corruption name. It is validated against the training cases of all other groups."""

    group: Any
    is_training_case: bool
    statistics: dict[str, Any]


def add_synthetic_skull(scan):
    """Surround a skull-stripped brain with a dark layer and a bright one."""
    brain_distance = ndimage.distance_transform_edt(scan.array[0] == 0, scan.grid.spacing)
    is_brain = brain_distance == 0
    layers = [is_brain, brain_distance < SKULL_INNER_DISTANCE_MM, brain_distance < SKULL_OUTER_DISTANCE_MM]
    relative_intensity = np.select(layers, [0, 0.2, 1.5])
    return scan.array + relative_intensity * np.median(scan.array[0][is_brain])


def add_rayleigh_noise(scan):
    noise_scale = RELATIVE_NOISE_SCALE * np.percentile(scan.array, 95)
    return scan.array + np.random.default_rng(0).rayleigh(noise_scale, scan.array.shape)


def repeat_first_channel(scan):
    return scan.array[[0] * len(scan.array)]


def swap_channels(scan, first_name, second_name):
    first_index = MRI_CHANNEL_NAMES.index(first_name)
    second_index = MRI_CHANNEL_NAMES.index(second_name)
    channel_order = list(range(len(MRI_CHANNEL_NAMES)))
    channel_order[first_index] = second_index
    channel_order[second_index] = first_index
    return scan.array[channel_order]


def make_mri_corruptions():
    corruptions = {
        "skull added": add_synthetic_skull,
        "background noise": add_rayleigh_noise,
        "first channel repeated": repeat_first_channel,
    }
    for first_name, second_name in itertools.combinations(MRI_CHANNEL_NAMES, 2):
        swap_pair = partial(swap_channels, first_name=first_name, second_name=second_name)
        corruptions[f"{first_name} and {second_name} swapped"] = swap_pair
    return corruptions


CT_CORRUPTIONS = {
    "no intercept": lambda scan: scan.array + 1024,
    "scaled to 0 to 1": lambda scan: (scan.array + 1024) / 2048,
}
RGB_CORRUPTIONS = {"grayscale": lambda scan: scan.array.mean(0, keepdims=True).repeat(3, 0)}
PET_CORRUPTIONS = {"Bq/ml": lambda scan: 5000 * scan.array}


def get_brats_institution(case_id, case_index):
    return case_id.split("_")[1][:4]


def get_index_parity(case_id, case_index):
    return case_index % 2


def measure_case_statistics(case, task, corruptions):
    scan, _ = read_case(case, task)
    statistics = {UNMODIFIED: compute_image_statistics(scan, task.is_2d)}
    for name, corrupt_scan in corruptions.items():
        statistics[name] = compute_image_statistics(replace(scan, array=corrupt_scan(scan)), task.is_2d)
    return statistics


def measure_cases(task, directories, corruptions, get_group):
    """Measure all cases. The first directory holds the training cases, and each other directory is one group."""
    measured_cases = []
    for directory in directories:
        is_training_case = directory == directories[0]
        for case_index, case in enumerate(CaseList(task, directory, labelled=False)):
            group = get_group(case.id, case_index) if is_training_case else directory
            statistics = measure_case_statistics(case, task, corruptions)
            measured_cases.append(MeasuredCase(group, is_training_case, statistics))
    return measured_cases


def compute_held_out_profiles(cases, task, preprocessing):
    """Return, for each group, the input profile of the training cases outside it."""
    profiles = {}
    for group in {case.group for case in cases}:
        statistics = [case.statistics[UNMODIFIED] for case in cases if case.is_training_case and case.group != group]
        profiles[group] = InputProfile.from_cases(statistics, task, preprocessing)
    return profiles


def count_rejections(cases, corruption_name, profiles_by_group, task):
    mismatches = [
        profiles_by_group[case.group].describe_mismatch(case.statistics[corruption_name], task) for case in cases
    ]
    return sum(map(bool, mismatches))


def print_rejection_counts(bundle, directories, corruptions, get_group=get_index_parity):
    """Print a row for each corruption: the rejections by held-out profiles, then by the task's default profile."""
    parser = open_bundle(bundle, dataset_dir=directories[0]).parser
    task = parser.get_parsed_content("task")
    cases = measure_cases(task, directories, corruptions, get_group)
    held_out_profiles = compute_held_out_profiles(cases, task, parser.get_parsed_content("preprocessing"))
    profile_sets = [held_out_profiles]
    if bundle != AUTO:
        profile_sets.append(dict.fromkeys(held_out_profiles, InputProfile.from_task(task)))
    for corruption_name in (UNMODIFIED, *corruptions):
        counts = [count_rejections(cases, corruption_name, profiles, task) for profiles in profile_sets]
        cells = [directories[0].name, corruption_name, len(cases), *counts]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data_root = parser.parse_args().data
    print("| Data | Input | Cases | Rejected | Rejected with no fingerprint |")
    brats_directories = [data_root / "brats_thin", data_root / "brats_full"]
    print_rejection_counts(BRATS, brats_directories, make_mri_corruptions(), get_brats_institution)
    with tempfile.TemporaryDirectory() as temporary_directory:
        ct_directories = [
            data_root / "liver_small",
            unpack_chaos(data_root, Path(temporary_directory)),
            data_root / "dicom_rtstruct/STS_002_CT/image",
        ]
        print_rejection_counts(LIVER, ct_directories, CT_CORRUPTIONS)
    print_rejection_counts(ISIC, [data_root / "isic", data_root / "isic_full"], RGB_CORRUPTIONS)
    print_rejection_counts(BUS, [data_root / "busi", data_root / "busi_full"], {})
    print_rejection_counts(AUTO, [data_root / "hippocampus"], {})
    print_rejection_counts(AUTO, [data_root / "sarcoma_mr", data_root / "dicom_rtstruct/STS_002_MR_T1/image"], {})
    print_rejection_counts(AUTO, [data_root / "sarcoma_pet"], PET_CORRUPTIONS)


if __name__ == "__main__":
    main()
