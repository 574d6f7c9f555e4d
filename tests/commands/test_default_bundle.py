"""``train``, ``crossval``, ``check`` and ``score`` with no ``--bundle``."""

from pathlib import Path

import pytest

from monai_ext.__main__ import main
from tests.support import (
    AUTO,
    BRATS,
    BUNDLES,
    BUS,
    assert_raises_input_error,
    make_bundle_phantom,
    read_json,
    save_nifti,
)


@pytest.mark.parametrize("bundle", BUNDLES)
def test_check_reads_any_dataset_with_auto_seg(bundle, get_dataset_directory):
    main(["check", str(get_dataset_directory(bundle))])
    findings = read_json("runs/check/check.json")
    assert (findings["bundle"], findings["layout"], findings["readable"]) == (AUTO, "nnU-Net", 10)
    assert Path("runs/check/report.html").read_text(encoding="utf-8").count("<img") == 10


def test_crossval_trains_the_network_that_train_does(get_dataset_directory):
    arguments = [str(get_dataset_directory(BUS)), "--epochs", "1", "--folds", "2", "--batch_size", "2"]
    main(["train", *arguments, "--output_dir", "single"])
    main(["crossval", *arguments, "--output_dir", "folds"])
    expected_network = read_json("single/run.json")["model_config"]["network_def"]
    assert read_json("folds/fold0/run.json")["model_config"]["network_def"] == expected_network


class TestScoreWithAnotherLabelScheme:
    @pytest.fixture(autouse=True)
    def write_masks(self):
        _, label = make_bundle_phantom(BRATS)
        save_nifti("labels/BraTS2021_1_seg.nii.gz", label + (label == 3))
        save_nifti("predictions/BraTS2021_1.nii.gz", label)

    def test_other_values_are_rejected(self):
        with assert_raises_input_error("0, 1, 2, 4"):
            main(["score", "predictions", "labels"])

    def test_prediction_labels_states_their_scheme(self):
        main(["score", "predictions", "labels", "--prediction_labels", "brats2023"])
        assert read_json("runs/score/summary.json")["mean_dice"] == 1
