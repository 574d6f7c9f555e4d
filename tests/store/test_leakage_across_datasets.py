"""The name of a patient or a group identifies it only within its data set."""

import shutil
from pathlib import Path

import pytest

from tests.support import LIVER, evaluate_bundle, make_bundle_phantom, read_json, save_nifti, train_bundle


def write_site(directory, first_seed):
    """Write six cases, whose subject and group names are the same at each site."""
    rows = ["case,group"]
    for index in range(6):
        image, label = make_bundle_phantom(LIVER, first_seed + index)
        case_id = f"sub-{index}_ses-1"
        save_nifti(directory / "images" / f"{case_id}.nii", image[0])
        save_nifti(directory / "masks" / f"{case_id}.nii", label)
        rows.append(f"{case_id},{index}")
    (directory / "list.csv").write_text("\n".join(rows), encoding="utf-8")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A directory with the sites ``first`` and ``second``, and a ``run`` that was trained on the first."""
    root = tmp_path_factory.mktemp("sites")
    write_site(root / "first", 0)
    write_site(root / "second", 50)
    train_bundle(LIVER, root / "first", root / "run", datalist=root / "first/list.csv")
    return root


def test_same_names_in_another_dataset_are_scored_with_a_warning(root):
    summary = evaluate_bundle(LIVER, root / "second", root / "run", datalist=root / "second/list.csv")
    assert summary["cases"] == 6
    assert "another data set" in Path("scores/report.html").read_text(encoding="utf-8")


def test_later_session_in_a_copy_of_the_training_dataset_is_excluded(root):
    training_id = read_json(root / "run/split.json")["train"][0]
    later_id = training_id.replace("ses-1", "ses-2")
    for subdirectory in ("images", "masks"):
        shutil.copytree(root / "first" / subdirectory, f"copy/{subdirectory}")
        shutil.copy(root / "second" / subdirectory / f"{training_id}.nii", f"copy/{subdirectory}/{later_id}.nii")
    assert "same patient" in evaluate_bundle(LIVER, "copy", root / "run")["left_out"][later_id]
