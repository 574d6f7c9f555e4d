"""The results of an evaluation."""

import shutil
from pathlib import Path

import pytest

from monai_ext.config import open_bundle
from tests.support import BUS, CPU_FLOAT32, assert_raises_input_error, evaluate_bundle, read_csv_rows, read_json


@pytest.fixture(scope="module")
def scores(get_dataset_directory, get_trained_run, tmp_path_factory):
    paths = {
        "dataset_dir": get_dataset_directory(BUS),
        "ckpt": get_trained_run(BUS),
        "output_dir": tmp_path_factory.mktemp("scores"),
    }
    return open_bundle(BUS, ["train.json", "evaluate.json"], **paths, **CPU_FLOAT32).run()


@pytest.fixture
def damaged_dataset(scores, get_dataset_directory, get_trained_run):
    """A copy of the data set whose held-out labels are empty files. ``scores`` has the results for the original."""
    shutil.copytree(scores.output_dir, "scores")
    shutil.copytree(get_dataset_directory(BUS), "data")
    for case_id in read_json(get_trained_run(BUS) / "split.json")["test"]:
        Path(f"data/labelsTr/{case_id}.png").write_bytes(b"")
    return "data"


def test_scores_have_the_saved_summary(scores):
    summary = read_json(scores.output_dir / "summary.json")
    assert (scores.summary, scores.mean_dice, scores.regions) == (summary, summary["mean_dice"], summary["regions"])


def test_scores_have_the_saved_rows(scores):
    saved_rows = read_csv_rows(scores.output_dir / "scores.csv")
    assert [list(row) for row in scores.cases] == [list(row) for row in saved_rows]
    assert [row["dice"] for row in scores.cases] == pytest.approx([float(row["dice"]) for row in saved_rows], abs=1e-4)


def test_scores_have_a_short_representation(scores):
    assert repr(scores) == f"Scores(mean_dice={scores.mean_dice:.4f}, regions=['lesion'], case_count=2)"


def test_changed_labels_are_rejected(damaged_dataset, get_trained_run):
    with assert_raises_input_error("had other files", "--overwrite"):
        evaluate_bundle(BUS, damaged_dataset, get_trained_run(BUS))


def test_failed_evaluation_leaves_no_earlier_summary(damaged_dataset, get_trained_run):
    with assert_raises_input_error("2 of 2 cases failed"):
        evaluate_bundle(BUS, damaged_dataset, get_trained_run(BUS), overwrite=True)
    assert not Path("scores/summary.json").exists()
