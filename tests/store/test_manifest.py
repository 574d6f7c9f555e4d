"""An output directory never mixes the results of different models or data, and never loses a user's file."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.store.helpers import STORED_BUS_RUN, snapshot_files
from tests.support import (
    BUS,
    assert_raises_input_error,
    evaluate_bundle,
    load_mask,
    make_bundle_phantom,
    run_bundle_inference,
    save_image_2d,
)


@pytest.fixture(scope="module")
def prediction_template(get_trained_run, tmp_path_factory):
    root = tmp_path_factory.mktemp("prediction")
    for seed, case_id in enumerate("ab", 1):
        image, _ = make_bundle_phantom(BUS, seed)
        save_image_2d(root / "images" / f"{case_id}.png", image[0, ..., 0])
    run_bundle_inference(BUS, root / "images", get_trained_run(BUS), root / "masks", probabilities=True)
    return root


@pytest.fixture
def initial_files(prediction_template):
    """A snapshot of ``masks``, which has the masks and probabilities for the cases ``a`` and ``b`` in ``images``."""
    shutil.copytree(prediction_template, ".", dirs_exist_ok=True)
    return snapshot_files("masks")


def test_another_model_is_rejected(initial_files):
    with assert_raises_input_error("weights was", "--overwrite true"):
        run_bundle_inference(BUS, "images", STORED_BUS_RUN, probabilities=True)
    assert snapshot_files("masks") == initial_files


def test_another_setting_is_rejected(initial_files, get_trained_run):
    with assert_raises_input_error("mirror was"):
        run_bundle_inference(BUS, "images", get_trained_run(BUS), probabilities=True, mirror=True)
    assert snapshot_files("masks") == initial_files


def test_changed_image_is_rejected(initial_files, get_trained_run):
    Path("images/b.png").replace("images/a.png")
    with assert_raises_input_error("case a "):
        run_bundle_inference(BUS, "images", get_trained_run(BUS), probabilities=True)
    assert snapshot_files("masks") == initial_files


@pytest.mark.usefixtures("initial_files")
def test_overwrite_removes_exactly_the_earlier_outputs():
    Path("images/b.png").unlink()
    Path("masks/notes.txt").write_text("user's text")
    run_bundle_inference(BUS, "images", STORED_BUS_RUN, overwrite=True)
    report_names = {"cases.csv", "lesions.csv", "removed.csv", "report.html", "results.jsonl"}
    assert snapshot_files("masks").keys() == {"a_pred.png", "notes.txt", *report_names}


@pytest.mark.usefixtures("initial_files")
def test_overwrite_keeps_an_edited_mask():
    save_image_2d("masks/a_pred.png", np.zeros((4, 4), np.uint8))
    with assert_raises_input_error("a_pred.png", "edited"):
        run_bundle_inference(BUS, "images", STORED_BUS_RUN, overwrite=True)
    assert load_mask("masks/a_pred.png").shape == (4, 4)


@pytest.mark.parametrize("filename", ["scores.csv", "subsets.csv", "results.jsonl"])
def test_evaluation_keeps_an_untracked_file(filename, get_dataset_directory, get_trained_run):
    path = Path("scores", filename)
    path.parent.mkdir()
    path.write_text("user's text")
    with assert_raises_input_error(filename):
        evaluate_bundle(BUS, get_dataset_directory(BUS), get_trained_run(BUS), overwrite=True)
    assert path.read_text(encoding="utf-8") == "user's text"
