"""``check``: its error list and its report."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from monai_ext.__main__ import main
from monai_ext.io.class_colors import make_class_colors
from tests.reports.browser import open_data_uri, run_page_script
from tests.support import (
    AUTO,
    BRATS,
    LIVER,
    assert_raises_input_error,
    load_bundle_task,
    make_bundle_phantom,
    read_json,
    save_nifti,
)


class TestDatasetWithThreeInvalidCases:
    EXPECTED_FRAGMENTS = ("3 of 4", "segmentation-1", "segmentation-2", "volume-3")

    @pytest.fixture(autouse=True)
    def write_dataset(self):
        """Write a valid case, one with invalid label values, one with a label of another shape, and one with none."""
        image, label = make_bundle_phantom(LIVER)
        for index, mask in enumerate([label, label * 9, label[1:]]):
            save_nifti(f"data/volume-{index}.nii", image[0])
            save_nifti(f"data/segmentation-{index}.nii", mask)
        save_nifti("data/volume-3.nii", image[0])

    @pytest.mark.parametrize("bundle_arguments", [[], ["--bundle", LIVER]], ids=["default", LIVER])
    def test_all_errors_are_listed_together(self, bundle_arguments):
        with assert_raises_input_error(*self.EXPECTED_FRAGMENTS):
            main(["check", "data", *bundle_arguments])

    def test_all_errors_of_a_datalist_are_listed_together(self):
        rows = [{"image": f"volume-{index}.nii", "label": f"segmentation-{index}.nii"} for index in range(3)]
        Path("list.json").write_text(json.dumps([*rows, {"image": "volume-3.nii"}]), encoding="utf-8")
        with assert_raises_input_error(*self.EXPECTED_FRAGMENTS):
            main(["check", "data", "--datalist", "list.json"])

    def test_report_describes_the_valid_case_with_all_its_classes(self):
        with assert_raises_input_error():
            main(["check", "data"])
        record = read_json("runs/check/check.json")
        assert (record["bundle"], record["cases"], record["readable"]) == (AUTO, 4, 1)
        assert [row["class"] for row in record["balance"]] == ["background", "liver", "tumour"]

    def test_invalid_option_is_reported_instead_of_the_data_errors(self):
        with assert_raises_input_error("absent.json"):
            main(["check", "data", "--overlay", "absent.json"])


def test_groups_join_patients_and_duplicates():
    seed_by_case = {"00000-000": 0, "00000-001": 1, "00001-000": 1, "00002-000": 2}
    for case_number, seed in seed_by_case.items():
        image, label = make_bundle_phantom(BRATS, seed)
        for suffix, array in zip(["t1n", "t1c", "t2w", "t2f", "seg"], [*image, label]):
            save_nifti(f"data/BraTS-GLI-{case_number}-{suffix}.nii.gz", array)
    main(["check", "data", "--labels", "brats2023"])
    record = read_json("runs/check/check.json")
    assert record["groups"] == [["BraTS-GLI-00000-000", "BraTS-GLI-00000-001", "BraTS-GLI-00001-000"]]
    assert record["duplicates"].startswith("2 cases in 1 ")


@pytest.fixture(scope="module")
def report_page(get_dataset_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("check")
    main(["check", str(get_dataset_directory(BRATS)), "--bundle", BRATS, "--output_dir", str(directory)])
    script = 'return { legend: getTexts(".legend li"), firstImage: selectAll("img")[0].src };'
    return run_page_script(directory / "report.html", script)


@pytest.fixture(scope="module")
def overlay_pixels(report_page):
    return np.asarray(Image.open(open_data_uri(report_page["firstImage"])).convert("RGB")).astype(int)


def test_legend_lists_the_classes(report_page):
    assert report_page["legend"] == load_bundle_task(BRATS).classes


def test_overlay_has_two_regions_in_three_planes(overlay_pixels):
    assert overlay_pixels.shape == (2 * 200, 3 * 200, 3)


def test_each_class_is_tinted_in_its_color(overlay_pixels):
    chroma = overlay_pixels - overlay_pixels.mean(-1, keepdims=True)
    for color in make_class_colors(3)[1:]:
        expected_chroma = 0.3 * (color - color.mean())
        assert (np.linalg.norm(chroma - expected_chroma, axis=-1) < 8).sum() > 1000
