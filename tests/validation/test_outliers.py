"""A prediction that is unlike the training labels is flagged."""

import io
import shutil
from contextlib import redirect_stdout

import numpy as np
import pytest

import monai_ext
from monai_ext.io.grid import Grid, Scan
from monai_ext.store.model_file import read_model_record
from monai_ext.task import Task
from monai_ext.transforms.outline import measure_outline
from monai_ext.validation.outliers import describe_outlier, measure_anatomy, summarize_anatomy
from tests.support import BUS, evaluate_bundle, run_bundle_inference
from tests.synthetic_data import make_affine, make_ball

TASK = Task("ct", ["ct"], ["liver"])
SHAPE = (96, 96, 32)
TRUNK = make_ball(SHAPE, (48, 48, 16), (42, 30, 1000))
THIGHS = make_ball(SHAPE, (26, 48, 16), (19, 19, 1000)) | make_ball(SHAPE, (70, 48, 16), (19, 19, 1000))
SLICE_OUTSIDE_IMAGE = 100


def measure_liver(body_mask, radius=12, slice_index=16):
    grid = Grid(SHAPE, make_affine((4, 4, 4)))
    outline = measure_outline(Scan(np.where(body_mask, 40, -1000)[None], grid))
    label = make_ball(SHAPE, (30, 48, slice_index), (radius, radius, 5)).astype(np.uint8)
    return measure_anatomy(label, {"grid": grid, "outline": outline}, TASK)


@pytest.fixture(scope="module")
def ranges():
    return summarize_anatomy([measure_liver(TRUNK, radius) for radius in (10, 11, 12, 13)])


def test_a_typical_region_in_a_typical_body_is_not_flagged(ranges):
    assert describe_outlier(measure_liver(TRUNK, 14), ranges, TASK) is None


@pytest.mark.parametrize("radius", [3, 28])
def test_a_region_far_outside_the_training_sizes_is_flagged(radius, ranges):
    assert "liver is" in describe_outlier(measure_liver(TRUNK, radius), ranges, TASK)


def test_a_typical_region_in_another_body_part_is_flagged(ranges):
    assert "the body's" in describe_outlier(measure_liver(THIGHS), ranges, TASK)


def test_an_empty_mask_in_a_typical_body_is_not_flagged(ranges):
    assert describe_outlier(measure_liver(TRUNK, slice_index=SLICE_OUTSIDE_IMAGE), ranges, TASK) is None


def test_an_empty_mask_in_another_body_part_is_flagged(ranges):
    assert "the body's" in describe_outlier(measure_liver(THIGHS, slice_index=SLICE_OUTSIDE_IMAGE), ranges, TASK)


def test_the_outline_is_measured_only_in_the_slices_of_the_mask(ranges):
    whole_body = np.where(np.arange(32) < 20, THIGHS, TRUNK)
    assert describe_outlier(measure_liver(whole_body, slice_index=26), ranges, TASK) is None


@pytest.fixture(scope="module")
def small_lesion_run(get_trained_run, tmp_path_factory):
    """A model whose recorded training lesions are far smaller than those of the phantoms."""
    run_directory = shutil.copytree(get_trained_run(BUS), tmp_path_factory.mktemp("small_lesions") / "run")
    record = read_model_record(run_directory / "model.pt")
    record.input_profile["anatomy_ranges"]["size"]["lesion"] = [0.1, 0.2]
    record.save_file(run_directory / "model.pt")
    return run_directory


@pytest.fixture(scope="module")
def inference_outputs(small_lesion_run, get_dataset_directory, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("inference") / "masks"
    with redirect_stdout(io.StringIO()) as stdout:
        run_bundle_inference(BUS, get_dataset_directory(BUS), small_lesion_run, output_directory)
    outputs = {name: (output_directory / name).read_text(encoding="utf-8") for name in ("cases.csv", "report.html")}
    return outputs | {"stdout": stdout.getvalue()}


@pytest.fixture
def image_path(get_dataset_directory):
    return get_dataset_directory(BUS) / "imagesTr/patient000_0000.png"


@pytest.mark.parametrize("output_name", ["cases.csv", "report.html", "stdout"])
def test_inference_reports_an_outlier(inference_outputs, output_name):
    assert "0.1 to 0.2" in inference_outputs[output_name]


def test_evaluation_reports_every_outlier(small_lesion_run, get_dataset_directory):
    summary = evaluate_bundle(BUS, get_dataset_directory(BUS), small_lesion_run)
    assert len(summary["outliers"]) == summary["cases"]


def test_predict_reports_an_outlier(small_lesion_run, image_path):
    assert "lesion is" in monai_ext.load(small_lesion_run).predict(image_path).outlier


def test_predict_does_not_flag_a_typical_mask(get_trained_run, image_path):
    assert monai_ext.load(get_trained_run(BUS)).predict(image_path).outlier is None
