"""The outputs of inference, and resuming it."""

import nibabel as nib
import numpy as np
import pytest

from monai_ext.config import open_bundle
from monai_ext.transforms import SaveImageMaskd
from tests.jobs.helpers import simulate_crash
from tests.store.helpers import snapshot_files
from tests.support import BRATS, BUS, CPU_FLOAT32, load_mask, read_csv_rows, run_bundle_inference

VOXEL_VOLUME_ML = 0.004


@pytest.fixture(scope="module")
def mask_directory(get_dataset_directory, get_trained_run, tmp_path_factory):
    """The directory that inference returns for ten BraTS cases, with probabilities."""
    paths = {
        "dataset_dir": get_dataset_directory(BRATS),
        "ckpt": get_trained_run(BRATS),
        "output_dir": tmp_path_factory.mktemp("masks"),
    }
    return open_bundle(BRATS, ["inference.json"], **paths, **CPU_FLOAT32, probabilities=True).run()


@pytest.fixture(scope="module")
def case_rows(mask_directory):
    return read_csv_rows(mask_directory / "cases.csv")


def test_case_table_has_a_row_per_case_and_region(case_rows):
    assert len(case_rows) == 10 * 3


def test_case_table_is_sorted_by_confidence(case_rows):
    confidences = [float(row["confidence"]) for row in case_rows]
    assert confidences == sorted(confidences)


def test_case_table_has_the_volume_of_each_mask(case_rows, mask_directory):
    for row in case_rows:
        if row["region"] == "WT":
            voxel_count = np.count_nonzero(load_mask(mask_directory / f"{row['case']}_pred.nii.gz"))
            assert float(row["volume_ml"]) == pytest.approx(voxel_count * VOXEL_VOLUME_ML)


def test_case_table_counts_the_rows_of_the_lesion_table(case_rows, mask_directory):
    lesion_keys = [(row["case"], row["region"]) for row in read_csv_rows(mask_directory / "lesions.csv")]
    for row in case_rows:
        assert int(row["lesions"]) == lesion_keys.count((row["case"], row["region"]))


def test_probabilities_are_stored_as_scaled_bytes(mask_directory):
    probabilities = nib.load(mask_directory / "patient000_prob.nii.gz")
    assert probabilities.get_data_dtype() == np.uint8
    assert 0.9 < probabilities.get_fdata().max() < 1.0001


def test_report_shows_the_cases_in_order_of_confidence(case_rows, mask_directory):
    page = (mask_directory / "report.html").read_text(encoding="utf-8")
    assert page.count("data:image") >= 10
    assert page.index(case_rows[0]["case"]) < page.index(case_rows[-1]["case"])


def test_repeated_inference_changes_no_file(mask_directory, get_dataset_directory, get_trained_run):
    initial_files = snapshot_files(mask_directory)
    run_bundle_inference(
        BRATS, get_dataset_directory(BRATS), get_trained_run(BRATS), mask_directory, probabilities=True
    )
    assert snapshot_files(mask_directory) == initial_files


def test_interrupted_inference_keeps_only_the_completed_masks(get_dataset_directory, get_trained_run, monkeypatch):
    save_mask = SaveImageMaskd.__call__

    def save_and_crash_from_fourth_case(self, data):
        result = save_mask(self, data)
        if data["id"] >= "patient003":
            simulate_crash()
        return result

    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        patch.setattr(SaveImageMaskd, "__call__", save_and_crash_from_fourth_case)
        run_bundle_inference(BUS, get_dataset_directory(BUS), get_trained_run(BUS), workers=1)
    initial_files = snapshot_files("masks")
    final_files = snapshot_files(run_bundle_inference(BUS, get_dataset_directory(BUS), get_trained_run(BUS)))
    unchanged_names = [name for name in sorted(initial_files) if initial_files[name] == final_files[name]]
    assert unchanged_names == [f"patient00{index}_pred.png" for index in range(3)]
    assert len(final_files) == 15
