"""The tables and the report that compare directories of masks."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from monai_ext.__main__ import main
from monai_ext.metrics.statistics import STATISTICAL_TEST_DESCRIPTION
from tests.reports.browser import run_page_script
from tests.support import BRATS, assert_raises_input_error, make_bundle_phantom, read_csv_rows, read_json, save_nifti

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows forbids | and < in file names")

SPECIAL_NAME = "=50%_|"
MARKUP_NAME = "<img src=x onerror=alert(1)> <!--<script> ${a} '$_\\frac$ 肝"
PATIENT_COUNT = 4
SCAN_COUNT = 2  # per patient
REGION_COUNT = 3


@pytest.fixture(scope="module")
def comparison_directory(tmp_path_factory):
    """The output of comparing two methods. Its siblings are ``truth`` and the methods' directories."""
    root = tmp_path_factory.mktemp("comparison")
    for index in range(PATIENT_COUNT * SCAN_COUNT):
        patient_index, scan_index = divmod(index, SCAN_COUNT)
        case_id = f"BraTS-GLI-{patient_index:05}-{scan_index:03}"
        _, label = make_bundle_phantom(BRATS, index)
        save_nifti(root / "truth" / f"{case_id}-seg.nii.gz", label)
        save_nifti(root / "nnU-Net" / f"{case_id}.nii.gz", np.roll(label, 2 + index % 3, 0))
        save_nifti(root / SPECIAL_NAME / f"{case_id}_pred.nii.gz", np.roll(label, 1, 1))
    directories = [str(root / name) for name in ("nnU-Net", SPECIAL_NAME, "truth")]
    main(["score", *directories, "--output_dir", str(root / "out")])
    return root / "out"


def read_dice_scores(tool_directory):
    dice_scores = [float(row["dice"]) for row in read_csv_rows(tool_directory / "scores.csv")]
    return np.reshape(dice_scores, (PATIENT_COUNT, SCAN_COUNT, REGION_COUNT))


def test_table_has_the_mean_dice_overall_and_by_region(comparison_directory):
    row = read_csv_rows(comparison_directory / "results.csv")[1]
    dice_scores = read_dice_scores(comparison_directory / "tools" / f"2_{SPECIAL_NAME}")
    assert float(row["dice"]) == pytest.approx(dice_scores.mean())
    assert float(row["ET: dice"]) == pytest.approx(dice_scores[..., 2].mean())


def test_difference_matches_scipy_paired_t_test_over_patients(comparison_directory):
    row = read_csv_rows(comparison_directory / "results.csv")[1]
    baseline_dice = read_dice_scores(comparison_directory / "tools" / "1_nnU-Net").mean((1, 2))
    method_dice = read_dice_scores(comparison_directory / "tools" / f"2_{SPECIAL_NAME}").mean((1, 2))
    expected = stats.ttest_rel(method_dice, baseline_dice)
    actual = [float(row[key]) for key in ("difference_low", "difference_high", "p")]
    assert actual == pytest.approx([*expected.confidence_interval(), expected.pvalue])


def test_baseline_has_no_p_value(comparison_directory):
    assert read_csv_rows(comparison_directory / "results.csv")[0]["p"] == ""


def test_scans_of_one_patient_form_one_group(comparison_directory):
    assert read_json(comparison_directory / "tools/1_nnU-Net/summary.json")["groups"] == PATIENT_COUNT


def test_interval_equals_that_of_the_method_summary(comparison_directory):
    row = read_csv_rows(comparison_directory / "results.csv")[0]
    expected_interval = read_json(comparison_directory / "tools/1_nnU-Net/summary.json")["mean_dice_interval"]
    assert [float(row["dice_low"]), float(row["dice_high"])] == pytest.approx(expected_interval)


def test_region_table_has_a_row_per_region_and_method(comparison_directory):
    assert len(read_csv_rows(comparison_directory / "regions.csv")) == 2 * REGION_COUNT


@pytest.mark.parametrize(
    ("extension", "escaped_name"), [("md", r"=50%\_\|"), ("tex", r"=50\%\_$|$"), ("csv", "'=50%_|")]
)
def test_table_escapes_method_names(comparison_directory, extension, escaped_name):
    assert escaped_name in (comparison_directory / f"results.{extension}").read_text(encoding="utf-8")


@pytest.mark.parametrize("extension", ["md", "tex", "csv"])
def test_table_names_the_two_sided_test(comparison_directory, extension):
    text = (comparison_directory / f"results.{extension}").read_text(encoding="utf-8")
    assert STATISTICAL_TEST_DESCRIPTION in text
    assert "one-sided" not in text


class TestReplacingAComparison:
    ARGUMENTS = ("score", "nnU-Net", "copy", "truth", "--output_dir", "out")

    @pytest.fixture(autouse=True)
    def copy_comparison(self, comparison_directory, tmp_path):
        shutil.copytree(comparison_directory.parent, tmp_path, dirs_exist_ok=True)
        shutil.copytree(tmp_path / "nnU-Net", tmp_path / "copy")

    def test_other_methods_need_overwrite(self):
        with assert_raises_input_error("--overwrite"):
            main(self.ARGUMENTS)

    def test_overwrite_replaces_the_earlier_method(self):
        main([*self.ARGUMENTS, "--overwrite", "true"])
        assert float(read_csv_rows("out/results.csv")[1]["p"]) == 1
        assert not Path("out/tools", f"2_{SPECIAL_NAME}", "scores.csv").exists()


def test_report_displays_markup_in_names_as_text():
    for seed, case_id in enumerate([MARKUP_NAME, "plain"]):
        label = make_bundle_phantom(BRATS, seed)[1].clip(0, 1)
        for directory, shift in (("truth", 0), (MARKUP_NAME, 1), ("other", 3)):
            save_nifti(f"{directory}/{case_id}.nii", np.roll(label, shift, 0))
    main(["score", MARKUP_NAME, "other", "truth"])
    script = """selectAll("#cases td button").find((button) => button.textContent != "plain").click();
        return [getTexts("#cases th"), getTexts("dialog[open] h2"), selectAll("dialog img").length];"""
    assert run_page_script("runs/score/report.html", script) == [["Case", MARKUP_NAME, "other"], [MARKUP_NAME], 2]
