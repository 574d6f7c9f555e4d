"""How trained bundles treat equivalent, incomplete and invalid inputs."""

import shutil
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from monai_ext.runtime.error_reporting import format_user_error
from monai_ext.runtime.errors import iter_error_chain
from tests.support import (
    AFFINE,
    BRATS,
    BRATS_2023_SUFFIXES,
    BUS,
    LIVER,
    assert_raises_input_error,
    compute_binary_dice,
    evaluate_bundle,
    load_bundle_task,
    load_mask,
    make_bundle_phantom,
    read_csv_rows,
    read_json,
    run_bundle_inference,
    save_image_2d,
    save_nifti,
    train_bundle,
    write_brats,
)

REORIENTATION = np.array([[2, -1], [0, 1], [1, -1]])


def upsample_in_plane(array):
    return array.repeat(2, 0).repeat(2, 1)


@pytest.fixture(scope="module")
def equivalent_masks(get_trained_run, tmp_path_factory):
    """The directory of the masks of one scan, stored in four ways."""
    directory = tmp_path_factory.mktemp("equivalent")
    image, _ = write_brats(directory / "new", "BraTS2021_1", seed=50)
    write_brats(directory / "new", "BraTS-GLI-00001-000", BRATS_2023_SUFFIXES, seed=50)
    fine_affine = AFFINE @ np.diag([0.5, 0.5, 1, 1])
    for name, channel in zip(load_bundle_task(BRATS).channels, image):
        reoriented = nib.Nifti1Image(channel * np.float32(0.01), AFFINE).as_reoriented(REORIENTATION)
        nib.save(reoriented, directory / f"new/BraTS2021_2_{name}.nii")
        save_nifti(directory / f"new/BraTS2021_3_{name}.nii", upsample_in_plane(channel), fine_affine)
    run_directory = get_trained_run(BRATS)
    return run_bundle_inference(BRATS, directory / "new", run_directory, directory / "masks", probabilities=True)


@pytest.fixture
def reference_mask(equivalent_masks):
    return load_mask(equivalent_masks / "BraTS2021_1_pred.nii.gz")


def test_brats_2021_mask_has_its_label_values(reference_mask):
    assert set(np.unique(reference_mask)) == {0, 1, 2, 4}


def test_brats_2023_mask_differs_only_in_label_values(equivalent_masks, reference_mask):
    mask = load_mask(equivalent_masks / "BraTS-GLI-00001-000_pred.nii.gz")
    np.testing.assert_array_equal(mask, np.minimum(reference_mask, 3))


def test_reoriented_and_rescaled_scan_gives_the_same_mask(equivalent_masks):
    expected = nib.load(equivalent_masks / "BraTS2021_1_pred.nii.gz").as_reoriented(REORIENTATION)
    np.testing.assert_array_equal(load_mask(equivalent_masks / "BraTS2021_2_pred.nii.gz"), expected.dataobj)


def test_finer_voxels_give_a_similar_mask(equivalent_masks, reference_mask):
    mask = load_mask(equivalent_masks / "BraTS2021_3_pred.nii.gz")
    assert compute_binary_dice(mask > 0, upsample_in_plane(reference_mask) > 0) > 0.85


def test_probabilities_agree_with_the_mask(equivalent_masks, reference_mask):
    whole_tumor = load_mask(equivalent_masks / "BraTS2021_1_prob.nii.gz")[..., 1]
    assert compute_binary_dice(whole_tumor > 0.5, reference_mask > 0) > 0.9


def test_invalid_cases_do_not_stop_the_others(get_trained_run):
    for index in range(3):
        write_brats("new", f"BraTS2021_{index}")
    Path("new/BraTS2021_0/BraTS2021_0_t2.nii.gz").unlink()
    Path("new/BraTS2021_1/BraTS2021_1_t1.nii.gz").write_bytes(b"")
    with assert_raises_input_error("2 of 3 cases", "BraTS2021_0", "t2", "BraTS2021_1_t1.nii.gz"):
        run_bundle_inference(BRATS, "new", get_trained_run(BRATS))
    assert [path.name for path in Path("masks").glob("*.gz")] == ["BraTS2021_2_pred.nii.gz"]


def test_output_never_replaces_an_input(get_trained_run):
    image_path = save_image_2d("masks/a_pred.png", make_bundle_phantom(BUS)[0][0, ..., 0])
    with assert_raises_input_error("a_pred.png", "overwrite"):
        run_bundle_inference(BUS, ".", get_trained_run(BUS), datalist=[{"id": "a", "image": str(image_path)}])


def test_training_case_is_recognized_under_another_name(get_dataset_directory, get_trained_run):
    case_id = read_json(get_trained_run(BUS) / "split.json")["train"][0]
    save_image_2d("new/x.jpg", load_mask(get_dataset_directory(BUS) / f"imagesTr/{case_id}_0000.png"))
    shutil.copy(get_dataset_directory(BUS) / f"labelsTr/{case_id}.png", "new/x_mask.png")
    with assert_raises_input_error("held out", case_id):
        evaluate_bundle(BUS, "new", get_trained_run(BUS))


def test_programming_error_is_not_reported_as_an_input_error(get_dataset_directory, get_trained_run, monkeypatch):
    run_directory = get_trained_run(BUS)
    monkeypatch.setattr("monai_ext.transforms.ToWorkingGridd.__call__", lambda *_: {}["bug"])
    with pytest.raises(RuntimeError) as error_info:
        run_bundle_inference(BUS, get_dataset_directory(BUS), run_directory)
    assert isinstance(list(iter_error_chain(error_info.value))[-1], KeyError)
    assert format_user_error(error_info.value) is None


@pytest.mark.skipif(sys.platform == "win32", reason="Windows allows no angle bracket in a file name")
class TestCaseNameWithMarkup:
    @pytest.fixture(scope="class")
    def scores_directory(self, get_trained_run, tmp_path_factory):
        directory = tmp_path_factory.mktemp("markup")
        image, label = make_bundle_phantom(BUS, 77)
        save_image_2d(directory / 'new/=1+1, <b>"x".png', image[0, ..., 0])
        save_image_2d(directory / 'new/=1+1, <b>"x"_mask.png', label[..., 0])
        evaluate_bundle(BUS, directory / "new", get_trained_run(BUS), directory / "scores")
        return directory / "scores"

    @pytest.fixture
    def page(self, scores_directory):
        return (scores_directory / "report.html").read_text(encoding="utf-8")

    def test_csv_escapes_the_formula(self, scores_directory):
        assert read_csv_rows(scores_directory / "scores.csv")[0]["case"] == '\'=1+1, <b>"x"'

    def test_report_escapes_the_markup(self, page):
        assert "<b>" not in page
        assert "&lt;b&gt;" in page

    def test_report_shows_attention_maps(self, page):
        assert "Gate 1" in page

    def test_report_needs_no_network(self, page):
        assert "http:" not in page


class TestMissingModalities:
    @pytest.fixture(scope="class")
    def incomplete_dataset(self, get_dataset_directory, tmp_path_factory):
        directory = shutil.copytree(get_dataset_directory(BRATS), tmp_path_factory.mktemp("incomplete") / "data")
        for index in range(4):
            (directory / f"imagesTr/patient00{index}_000{index}.nii.gz").unlink()
        return directory

    @pytest.fixture(scope="class")
    def incomplete_run(self, incomplete_dataset):
        run_directory = incomplete_dataset.parent / "run"
        train_bundle(BRATS, incomplete_dataset, run_directory, missing_modalities=True)
        return run_directory

    def test_training_rejects_incomplete_cases_by_default(self, incomplete_dataset):
        with assert_raises_input_error("patient000", "t1", "patient003", "flair"):
            train_bundle(BRATS, incomplete_dataset, "run")

    def test_model_keeps_the_option_of_its_training(self, incomplete_dataset, incomplete_run):
        assert len(list(run_bundle_inference(BRATS, incomplete_dataset, incomplete_run).glob("*.gz"))) == 10

    def test_full_subset_scores_as_the_complete_case(self, get_dataset_directory, incomplete_run):
        summary = evaluate_bundle(BRATS, get_dataset_directory(BRATS), incomplete_run)
        assert summary["subsets"][-1]["mean"] == pytest.approx(summary["mean_dice"])

    def test_default_model_rejects_an_incomplete_case(self, incomplete_dataset, get_trained_run):
        with assert_raises_input_error("patient001", "t1ce", "--missing_modalities true"):
            run_bundle_inference(BRATS, incomplete_dataset, get_trained_run(BRATS))

    def test_default_model_predicts_an_incomplete_case_on_request(self, incomplete_dataset, get_trained_run):
        masks = run_bundle_inference(BRATS, incomplete_dataset, get_trained_run(BRATS), missing_modalities=True)
        assert load_mask(masks / "patient001_pred.nii.gz").any()

    def test_evaluation_scores_every_subset(self, get_dataset_directory, get_trained_run):
        summary = evaluate_bundle(BRATS, get_dataset_directory(BRATS), get_trained_run(BRATS), missing_modalities=True)
        assert len(summary["subsets"]) == 15

    def test_model_without_channel_dropout_rejects_an_incomplete_case(self, incomplete_dataset, get_dataset_directory):
        train_bundle(BRATS, get_dataset_directory(BRATS), "run", drop_sequences=0)
        with assert_raises_input_error("patient001", "t1ce", "--drop_sequences 0"):
            run_bundle_inference(BRATS, incomplete_dataset, "run", missing_modalities=True)


class TestClassWithoutLabels:
    def test_training_rejects_it(self, get_dataset_directory):
        with assert_raises_input_error("tumour", "--accept_unfamiliar"):
            train_bundle(LIVER, get_dataset_directory(LIVER), "run", ["tumour.json"])

    def test_it_needs_a_label_value_before_training_starts(self, get_dataset_directory):
        with assert_raises_input_error("tumour", "--labels"):
            train_bundle(LIVER, get_dataset_directory(LIVER), "run", ["tumour.json"], accept_unfamiliar=True)
        assert not Path("run/model.pt").exists()

    def test_it_is_not_scored(self, get_dataset_directory):
        dataset_directory = get_dataset_directory(LIVER)
        train_bundle(LIVER, dataset_directory, "run", ["tumour.json"], accept_unfamiliar=True, labels="lits")
        summary = evaluate_bundle(LIVER, dataset_directory, "run", labels="lits")
        assert summary["mean_dice"] == summary["regions"]["liver"]["dice"]


def test_model_stores_the_labels_option_of_its_training():
    for index in range(4):
        write_brats("data", f"p{index}", label_values=(0, 2, 1, 3), seed=index)
    train_bundle(BRATS, "data", "run", labels="msd_brain")
    assert evaluate_bundle(BRATS, "data", "run") == evaluate_bundle(BRATS, "data", "run", labels="msd_brain")
