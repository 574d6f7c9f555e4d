"""A worse prediction, an absent class or a missing file cannot improve a score."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.inferers import SimpleInferer

from monai_ext.__main__ import main
from monai_ext.engines import Validator
from monai_ext.io.grid import Grid
from monai_ext.metrics import METRIC_NAMES, score_case, summarize_scores
from monai_ext.task import Task
from tests.support import AFFINE, LIVER, assert_raises_input_error, make_bundle_phantom, read_json, save_nifti

TASK = Task("mri", ["t1"], ["a", "b"], softmax=True)
SHAPE = (24, 24, 8)
DIAGONAL_MM = 47  # of 24, 24 and 32 mm, rounded up
PLACEHOLDER_AFFINE = np.eye(4)


def summarize_label_pairs(label_pairs, affine=AFFINE):
    rows = []
    for case_index, (predicted, true) in enumerate(label_pairs):
        rows += score_case(str(case_index), predicted, true, Grid(SHAPE, affine), TASK)
    return summarize_scores(rows, TASK)


def make_random_label(generator, class_index=None):
    """Return up to four random boxes of ``class_index``, or of random classes."""
    label = np.zeros(SHAPE, np.uint8)
    for _ in range(generator.integers(1, 5)):
        start = generator.integers(0, SHAPE)
        box_class_index = class_index or generator.integers(1, 3)
        stop = start + generator.integers(1, 9, 3)
        label[tuple(map(slice, start, stop))] = box_class_index
    return label


@given(st.integers(0, 10_000))
def test_missing_a_structure_never_improves_a_mean(seed):
    generator = np.random.default_rng(seed)
    label_pairs = [(make_random_label(generator), make_random_label(generator)) for _ in range(3)]
    predicted, true = label_pairs[0]
    degraded = predicted * (predicted != true.max())
    summary = summarize_label_pairs(label_pairs)
    degraded_summary = summarize_label_pairs([(degraded, true), *label_pairs[1:]])
    for metric in METRIC_NAMES:
        change = (degraded_summary[f"mean_{metric}"] or 0) - (summary[f"mean_{metric}"] or 0)
        improvement = -change if metric.endswith(("hd95", "error")) else change
        assert improvement <= 1e-9, metric


@pytest.fixture(scope="module")
def single_class_label():
    return make_random_label(np.random.default_rng(0), class_index=1)


@pytest.fixture(scope="module")
def nine_misses_summary(single_class_label):
    """The summary of one perfect prediction and nine empty ones."""
    perfect_pair = (single_class_label, single_class_label)
    missed_pair = (np.zeros_like(single_class_label), single_class_label)
    return summarize_label_pairs([perfect_pair] + [missed_pair] * 9)


def test_the_hd95_of_a_miss_is_the_diagonal(nine_misses_summary):
    assert nine_misses_summary["mean_hd95"] == pytest.approx(0.9 * DIAGONAL_MM)


@pytest.mark.parametrize("metric", ["dice", "precision", "recall"])
def test_the_overlap_scores_of_a_miss_are_zero(nine_misses_summary, metric):
    assert nine_misses_summary[f"mean_{metric}"] == pytest.approx(0.1)


def test_an_absent_class_has_no_score(nine_misses_summary):
    region_summary = nine_misses_summary["regions"]["b"]
    assert {region_summary[metric] for metric in (*METRIC_NAMES, "global_dice")} == {None}


def test_a_placeholder_affine_gives_a_summary_without_distances(single_class_label):
    summary = summarize_label_pairs([(single_class_label, single_class_label)], PLACEHOLDER_AFFINE)
    assert (summary["mean_dice"], summary["mean_hd95"], summary["cases_without_geometry"]) == (1, None, 1)


def test_a_placeholder_affine_gives_a_row_without_sizes(single_class_label):
    row = score_case("", single_class_label, single_class_label, Grid(SHAPE, PLACEHOLDER_AFFINE), TASK)[0]
    assert (row["true_size"], row["predicted_size"], row["each_lesion"]) == (None, None, [])


@pytest.mark.parametrize(
    ("label_value", "expected_metrics"),
    [(1, {"val_cases": 1, "val_mean_dice": 0.5, "val_dice_a": 0.5}), (0, {"val_cases": 1, "val_mean_dice": 0})],
)
def test_validation_gives_an_absent_class_no_score(label_value, expected_metrics):
    label = torch.zeros(1, 1, 4, 4, 1, dtype=torch.uint8)
    label[0, 0, :3] = label_value
    logits = torch.zeros(1, 3, 4, 4, 1)
    logits[0, 1, 0] = label_value
    validator = Validator("cpu", [{"image": logits, "label": label}], torch.nn.Identity(), SimpleInferer(), TASK)
    validator.run()
    assert validator.state.metrics == expected_metrics


def write_lits_masks(directory, is_complete):
    """Write two LiTS labels without images, and predictions for both or for only the first."""
    label = make_bundle_phantom(LIVER)[1]
    save_nifti(directory / "labels/segmentation-0.nii", label)
    save_nifti(directory / "labels/segmentation-1.nii", label, PLACEHOLDER_AFFINE)
    save_nifti(directory / "predictions/volume-0_pred.nii.gz", label)
    if is_complete:
        save_nifti(directory / "predictions/segmentation-1.nii", label)


def test_score_raises_before_writing_a_summary_if_a_prediction_is_missing(tmp_path):
    write_lits_masks(tmp_path, is_complete=False)
    with assert_raises_input_error("1 of 2", "segmentation-1", "--partial true"):
        main(["score", "predictions", "labels"])
    assert not Path("runs/score/summary.json").exists()


def test_a_partial_score_lists_the_missing_predictions(tmp_path):
    write_lits_masks(tmp_path, is_complete=False)
    main(["score", "predictions", "labels", "--partial", "true", "--output_dir", "scores"])
    assert read_json("scores/summary.json")["not_predicted"] == ["segmentation-1"]


@pytest.fixture(scope="module")
def lits_score_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lits")
    write_lits_masks(directory, is_complete=True)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory)
        main(["score", "predictions", "labels", "--bundle", LIVER, "--overlay", "tumour.json"])
    return directory / "runs/score"


def test_score_accepts_lits_labels_without_images(lits_score_directory):
    summary = read_json(lits_score_directory / "summary.json")
    assert (summary["cases"], summary["mean_dice"], summary["cases_without_geometry"]) == (2, 1, 0)


def test_score_leaves_the_dice_of_an_absent_region_blank(lits_score_directory):
    rows = csv.DictReader((lits_score_directory / "scores.csv").read_text(encoding="utf-8").splitlines())
    assert {row["dice"] for row in rows if row["region"] == "tumour"} == {""}
