"""The jobs reject out-of-distribution cases, and process the others."""

import io
import json
import shutil
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple

import nibabel as nib
import numpy as np
import pytest
from nibabel.processing import resample_from_to

from monai_ext.__main__ import main
from monai_ext.cases.phantoms import make_phantom
from monai_ext.runtime.errors import InputError
from tests.support import (
    AFFINE,
    BRATS,
    ISIC,
    LIVER,
    REPOSITORY_ROOT,
    assert_raises_input_error,
    compute_binary_dice,
    evaluate_bundle,
    load_bundle_task,
    load_mask,
    make_bundle_phantom,
    read_json,
    run_bundle_inference,
    save_image_2d,
    save_nifti,
    train_bundle,
)

FORMAT_1_RUNS_DIRECTORY = REPOSITORY_ROOT / "tests/format_1/runs"
CT_AFFINE = np.diag([2.5, 2.5, 4.0, 1.0])
UNSEEN_SEED = 40


class JobResult(NamedTuple):
    """``message`` is the job's error message or its standard output."""

    directory: Path
    message: str


@pytest.fixture(scope="module", params=["stored_profile", "task_profile"])
def get_model_directory(request, get_trained_run):
    """A function from a bundle to a model with an input profile, or to one of format 1, which has none."""
    return get_trained_run if request.param == "stored_profile" else FORMAT_1_RUNS_DIRECTORY.joinpath


def make_phantom_channel(bundle, seed=UNSEEN_SEED):
    image, _ = make_bundle_phantom(bundle, seed)
    return image[0]


@pytest.fixture(scope="module")
def mixed_ct_inference(get_model_directory, tmp_path_factory):
    """The ``masks`` and the error of inference on ``inputs``, of which 4 in 6 are not in Hounsfield units."""
    directory = tmp_path_factory.mktemp("mixed")
    image = make_phantom_channel(LIVER)
    images_by_id = {
        "good": image,
        "windowed": image.clip(-160, 240),
        "offset": image + 1024,
        "padded": np.pad(image + 1024, ((4, 4), (0, 0), (0, 0)), constant_values=-2000),
        "unit": np.float32(image.clip(-160, 240) + 160) / 400,
        "mri": make_phantom_channel(BRATS, seed=0),
    }
    for case_id, array in images_by_id.items():
        save_nifti(directory / f"inputs/{case_id}.nii", array, CT_AFFINE)
    model_directory = get_model_directory(LIVER)
    with pytest.raises(InputError) as error_info:
        run_bundle_inference(LIVER, directory / "inputs", model_directory, directory / "masks")
    return JobResult(directory, str(error_info.value))


def test_ct_that_is_not_in_hounsfield_units_is_rejected(mixed_ct_inference):
    for fragment in ("4 of 6 cases", "not in Hounsfield units", "--accept_unfamiliar"):
        assert fragment in mixed_ct_inference.message


def test_the_other_cases_are_predicted_despite_a_rejection(mixed_ct_inference):
    mask_names = {path.name for path in mixed_ct_inference.directory.glob("masks/*.gz")}
    assert mask_names == {"good_pred.nii.gz", "windowed_pred.nii.gz"}


def test_inference_records_the_cases_that_accept_unfamiliar_admits(mixed_ct_inference, get_model_directory):
    shutil.copytree(mixed_ct_inference.directory / "masks", "masks")
    input_directory = mixed_ct_inference.directory / "inputs"
    run_bundle_inference(LIVER, input_directory, get_model_directory(LIVER), accept_unfamiliar=True)
    accepted_ids = set()
    for line in Path("masks/results.jsonl").read_text(encoding="utf-8").splitlines():
        entry = json.loads(line)
        if entry.get("unfamiliar"):
            accepted_ids.update(entry["inputs"])
    assert accepted_ids == {"offset", "padded", "unit", "mri"}


def test_evaluation_records_the_cases_that_accept_unfamiliar_admits(get_dataset_directory, get_trained_run):
    shutil.copytree(get_dataset_directory(LIVER), "data")
    case_id = read_json(get_trained_run(LIVER) / "split.json")["test"][0]
    image_path = f"data/imagesTr/{case_id}_0000.nii.gz"
    save_nifti(image_path, load_mask(image_path) + 1024, CT_AFFINE)
    summary = evaluate_bundle(LIVER, "data", get_trained_run(LIVER), accept_unfamiliar=True)
    assert list(summary["unfamiliar"]) == [case_id]


def write_mri_case(directory, case_id, image, affine=AFFINE):
    for channel_name, channel in zip(load_bundle_task(BRATS).channels, image):
        save_nifti(Path(directory, f"{case_id}_{channel_name}.nii"), channel, affine)


def add_background_noise(image):
    return image + np.random.default_rng(0).rayleigh(40, image.shape)


def replace_flair_with_scaled_t2(image):
    return np.stack([*image[:3], 3 * image[2]])


def replace_t1_with_ct(image):
    return np.stack([make_phantom_channel(LIVER, seed=0), *image[1:]])


@pytest.mark.parametrize(
    ("corrupt_image", "expected_fragment"),
    [
        (add_background_noise, "no constant background"),
        (replace_flair_with_scaled_t2, "t2 and flair"),
        (replace_t1_with_ct, "its t1 looks like CT"),
    ],
)
def test_out_of_distribution_mri_is_rejected(corrupt_image, expected_fragment, get_model_directory):
    image, _ = make_bundle_phantom(BRATS, UNSEEN_SEED)
    write_mri_case("inputs", "a", np.float32(corrupt_image(image)))
    with assert_raises_input_error(expected_fragment):
        run_bundle_inference(BRATS, "inputs", get_model_directory(BRATS))


@pytest.fixture(scope="module")
def masks_by_background(get_model_directory, tmp_path_factory):
    """The predicted foreground of one case, with backgrounds that are exactly or only nearly zero."""
    directory = tmp_path_factory.mktemp("backgrounds")
    input_directory = directory / "inputs"
    image, _ = make_phantom(load_bundle_task(BRATS), UNSEEN_SEED, (40, 36, 6))
    image = np.pad(np.float32(image), [(0, 0), (9, 9), (9, 9), (0, 0)])
    write_mri_case(input_directory, "clean", image)
    write_mri_case(input_directory, "noisy", image + np.random.default_rng(0).normal(0, 2, image.shape))
    resampled_affine = AFFINE @ np.diag([1.1, 1.1, 1, 1])
    for case_id, order in (("cubic", 3), ("linear", 1)):
        channels = [
            resample_from_to(nib.Nifti1Image(channel, AFFINE), ((52, 48, 6), resampled_affine), order).get_fdata()
            for channel in image
        ]
        write_mri_case(input_directory, case_id, channels, resampled_affine)
    output_directory = run_bundle_inference(BRATS, input_directory, get_model_directory(BRATS), directory / "masks")
    return {path.name.removesuffix("_pred.nii.gz"): load_mask(path) > 0 for path in output_directory.glob("*.gz")}


def test_interpolation_ringing_in_the_background_does_not_change_the_mask(masks_by_background):
    assert compute_binary_dice(masks_by_background["cubic"], masks_by_background["linear"]) > 0.93


def test_faint_noise_in_the_background_does_not_change_the_mask(masks_by_background):
    assert compute_binary_dice(masks_by_background["noisy"], masks_by_background["clean"]) > 0.97


def test_a_grayscale_image_is_rejected_by_a_color_model(get_model_directory):
    save_image_2d("inputs/a.png", make_phantom_channel(ISIC, seed=0)[..., 0])
    with assert_raises_input_error("grayscale"):
        run_bundle_inference(ISIC, "inputs", get_model_directory(ISIC))


@pytest.fixture(scope="module")
def placeholder_directory(tmp_path_factory):
    """One CT with its true header, and reoriented with a placeholder header."""
    directory = tmp_path_factory.mktemp("headers")
    image = make_phantom_channel(LIVER)
    save_nifti(directory / "reference.nii", image, CT_AFFINE)
    save_nifti(directory / "reoriented.nii", image[::-1].transpose(2, 0, 1), np.eye(4))
    return directory


@pytest.fixture(scope="module")
def geometry_output_directory(placeholder_directory, get_model_directory, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("geometry") / "masks"
    model_directory = get_model_directory(LIVER)
    return run_bundle_inference(
        LIVER, placeholder_directory, model_directory, output_directory, geometry="4,2.5,2.5,SLA"
    )


def test_a_placeholder_header_is_rejected(placeholder_directory, get_model_directory):
    with assert_raises_input_error("reoriented", "placeholder", "--geometry"):
        run_bundle_inference(LIVER, placeholder_directory, get_model_directory(LIVER))


def test_a_geometry_with_a_repeated_axis_is_rejected(placeholder_directory, get_trained_run):
    with assert_raises_input_error("--geometry", "SLL"):
        run_bundle_inference(LIVER, placeholder_directory, get_trained_run(LIVER), geometry="4,2.5,2.5,SLL")


def test_the_geometry_option_gives_the_mask_of_the_true_header(geometry_output_directory):
    reoriented_mask = load_mask(geometry_output_directory / "reoriented_pred.nii.gz")
    expected_mask = load_mask(geometry_output_directory / "reference_pred.nii.gz")
    np.testing.assert_array_equal(reoriented_mask.transpose(1, 2, 0)[::-1], expected_mask)


def test_the_geometry_option_keeps_the_placeholder_header_in_the_output(geometry_output_directory):
    np.testing.assert_array_equal(nib.load(geometry_output_directory / "reoriented_pred.nii.gz").affine, np.eye(4))


@pytest.fixture(scope="module")
def outlier_dataset_directory(tmp_path_factory):
    """CT whose first two cases have placeholder headers, as in LiTS, and whose ``volume-5`` lacks its intercept."""
    directory = tmp_path_factory.mktemp("volumes")
    for index in range(8):
        image, label = make_bundle_phantom(LIVER, index)
        affine = np.eye(4) if index < 2 else CT_AFFINE
        intensity_offset = 1024 if index == 5 else 0
        save_nifti(directory / f"volume-{index}.nii", image[0] + intensity_offset, affine)
        save_nifti(directory / f"segmentation-{index}.nii", label, affine)
    return directory


@pytest.fixture(scope="module")
def accepting_run(outlier_dataset_directory, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("accepting") / "run"
    with redirect_stdout(io.StringIO()) as stdout:
        train_bundle(LIVER, outlier_dataset_directory, run_directory, accept_unfamiliar=True, fold="all")
    return JobResult(run_directory, stdout.getvalue())


def test_check_rejects_an_outlier_case(outlier_dataset_directory):
    with assert_raises_input_error("volume-5", "Hounsfield"):
        main(["check", str(outlier_dataset_directory)])


def test_training_rejects_an_outlier_case(outlier_dataset_directory):
    with assert_raises_input_error("volume-5", "Hounsfield", "Nothing was trained"):
        train_bundle(LIVER, outlier_dataset_directory, "run")


def test_training_records_only_the_outlier_as_unfamiliar(accepting_run):
    assert list(read_json(accepting_run.directory / "run.json")["unfamiliar"]) == ["volume-5"]


def test_training_warns_about_placeholder_headers(accepting_run):
    assert "placeholder header" in accepting_run.message


def test_a_model_trained_on_placeholder_headers_accepts_one(accepting_run, outlier_dataset_directory):
    output_directory = run_bundle_inference(LIVER, outlier_dataset_directory / "volume-0.nii", accepting_run.directory)
    assert len(list(output_directory.glob("*.gz"))) == 1
