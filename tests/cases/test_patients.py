"""Cases are grouped by patient, so that no patient is in two subsets."""

import hashlib
import io
import re
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from monai_ext.__main__ import main
from monai_ext.cases import CaseList
from monai_ext.cases.patients import assign_patients, group_by_patient
from monai_ext.io.case import Case
from monai_ext.task import Task
from tests.cases.helpers import expand_template, list_cases, write_named_cases, write_pairs
from tests.formats import make_dicom_slices
from tests.support import BUS, assert_raises_input_error, read_json, train_bundle

HASH_NAMES = [hashlib.sha256(bytes([index])).hexdigest()[:20] for index in range(40)]
PERSON_NAMES = ["ada", "bo", "cy", "di", "eli", "flo"]
AMBIGUOUS_NAMES = expand_template("{:02}_{:03}", range(3), range(8))


def make_cases(paths):
    return [Case(id=Path(path).name, image=[f"/data/{path}.png"]) for path in paths]


def count_groups(cases):
    return len(set(group_by_patient(cases).values()))


def count_patients(paths, group_pattern=None):
    cases = make_cases(paths)
    grouping = assign_patients(cases, re.compile(group_pattern) if group_pattern else None)
    assert grouping.ambiguity_message is None
    return count_groups(cases)


def get_last_path(paths):
    return paths[-1]


@pytest.mark.parametrize(
    "paths",
    [
        expand_template("patient{:03}_frame{:02}"),
        expand_template("patient{:04}_{}", second_values=("2CH_ED", "4CH_ES")),
        expand_template("frame{1}_patient{0}"),
        expand_template("case{1}{0}_subject{0}"),
        expand_template("Image_{:02}{}", second_values="LR"),
        expand_template("TCGA_CS_49{}_{}"),
        expand_template("p{}s{}"),
        expand_template("patient_{}_{:03}", "ABCDEF", range(8)),
        expand_template("patient{0}/{0}{1}", "ABCDEF", range(8)),
        expand_template("patient{}_{}", range(4)) + expand_template("control{}_{}", range(2)),
        expand_template("{1}_{0:03}", second_values=("OD", "OS")),
        expand_template("serial{0}{1}_P{0}"),
        expand_template("{1}_{0:03}", second_values=("left", "right")),
        expand_template("visit{1}_{0}"),
        expand_template("{}_{}", PERSON_NAMES),
        expand_template("P{0}/scan{0}{1}"),
        expand_template("{0}/scan{1}of{0}", PERSON_NAMES),
        expand_template("visit{1}/P{0}/x{1}{0}"),
    ],
    ids=get_last_path,
)
def test_repeated_identifiers_are_patients(paths):
    assert count_patients(paths) == 6


@pytest.mark.parametrize(
    "paths",
    [
        expand_template("{1}/{1} ({0})", second_values=("benign", "malignant", "normal")),
        expand_template("site{1}_{0:03}"),
        expand_template("Training Batch {1}/scan{1}{0}"),
        expand_template("LUNG1-{}{}"),
        expand_template("slice_{}{}"),
        expand_template("1.3.6.{1}.4.{0}"),
        expand_template("volume_pt{0}/volume-{0}{1}"),
        expand_template("{1}_case_{0}", second_values=("train", "test")),
        HASH_NAMES,
    ],
    ids=get_last_path,
)
def test_categories_and_serial_numbers_are_not_patients(paths):
    assert count_patients(paths) == len(paths)


@pytest.mark.parametrize(
    "paths",
    [
        AMBIGUOUS_NAMES,
        expand_template("{}_{}", "ABCDE", range(8)),
        expand_template("patient1_slice{}{}"),
        expand_template("img{}_P{}", range(6), range(6)),
    ],
    ids=get_last_path,
)
def test_few_large_groups_are_ambiguous(paths):
    assert "--group_pattern" in assign_patients(make_cases(paths)).ambiguity_message


@pytest.mark.parametrize(("group_pattern", "expected_count"), [("^[^_]+", 3), (".+", 24), (r"_(\d+)", 8)])
def test_group_pattern_resolves_an_ambiguity(group_pattern, expected_count):
    assert count_patients(AMBIGUOUS_NAMES, group_pattern) == expected_count


def test_group_pattern_must_match_every_case():
    with assert_raises_input_error("--group_pattern", "unmatched"):
        count_patients(["p1_a", "p2_a", "unmatched"], r"p\d")


def test_group_column_replaces_the_parsing_of_names():
    cases = [replace(case, group=case.id) for case in make_cases(AMBIGUOUS_NAMES)]
    assert assign_patients(cases).summary == "24 in 24 cases, from the group column"


@pytest.mark.parametrize(
    ("directory_names", "expected_summary"),
    [(["p1", "p2", "p3"], "3 in 7 cases, from directories"), (["benign", "malignant", "normal"], "7 in 7 cases")],
)
def test_directories_with_repeated_filenames_are_patients_only_if_numbered(directory_names, expected_summary):
    for directory_name, case_count in zip(directory_names, (3, 2, 2)):
        write_pairs(directory_name + "/{}.png", directory_name + "/{}_mask.png", range(case_count))
    assert list_cases(BUS).patient_grouping.summary.startswith(expected_summary)


@pytest.mark.parametrize(("patient_ids", "expected_count"), [("AABBCC", 3), ("XXXXXX", 6)])
def test_dicom_patient_id_groups_series(patient_ids, expected_count):
    for series_index, patient_id in enumerate(patient_ids):
        directory = Path("images", f"series{series_index}")
        directory.mkdir(parents=True)
        for slice_index, dataset in enumerate(make_dicom_slices(np.zeros((4, 4, 2)), PatientID=patient_id)):
            dataset.save_as(directory / f"{slice_index}.dcm", enforce_file_format=True)
    assert count_groups(CaseList(Task("ct", ["ct"], ["liver"]), ".")) == expected_count


class TrainingResult(NamedTuple):
    split: dict[str, list[str]]
    stdout: str


@pytest.fixture(scope="module")
def training_result(tmp_path_factory):
    """Train on six patients with two frames each."""
    directory = tmp_path_factory.mktemp("patients")
    write_named_cases(directory / "data", expand_template("patient{:03}_frame{:02}"))
    with redirect_stdout(io.StringIO()) as stdout:
        train_bundle(BUS, directory / "data", directory / "run", **{"task#duplicate_similarity": 1})
    return TrainingResult(read_json(directory / "run" / "split.json"), stdout.getvalue())


def test_training_keeps_each_patient_in_one_subset(training_result):
    patient_count = 0
    for subset_name in ("train", "validation", "test"):
        patient_count += len({case_id.partition("_")[0] for case_id in training_result.split[subset_name]})
    assert patient_count == 6


def test_training_logs_the_patient_count(training_result):
    assert "6 in 12 cases, from names" in training_result.stdout


@pytest.fixture
def ambiguous_dataset():
    write_named_cases("data", expand_template("{:02}_{:03}", range(3), range(3)))
    return "data"


def test_training_rejects_ambiguous_groups(ambiguous_dataset):
    with assert_raises_input_error("3 groups", "00_000, 00_001", "--group_pattern"):
        train_bundle(BUS, ambiguous_dataset, "run")


def test_check_rejects_ambiguous_groups(ambiguous_dataset):
    with assert_raises_input_error("3 groups"):
        main(["check", ambiguous_dataset, "--bundle", BUS])
