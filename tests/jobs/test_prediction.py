"""Saving a prediction from Python."""

import shutil
from importlib.util import find_spec
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest
from monai.transforms import LoadImage
from PIL import Image

from monai_ext.__main__ import main
from monai_ext.runtime.errors import InputError
from tests.formats import make_dicom_slices, save_dicom
from tests.jobs.helpers import load_model
from tests.support import REPOSITORY_ROOT, load_mask

FIXTURE_DIRECTORY = REPOSITORY_ROOT / "tests" / "format_2"
VOLUME_RUN = FIXTURE_DIRECTORY / "runs/liver"
VOLUME_PATH = FIXTURE_DIRECTORY / "inputs/liver/phantom100_ct.nii.gz"
IMAGE_RUN = FIXTURE_DIRECTORY / "runs/auto_2d"
IMAGE_PATH = FIXTURE_DIRECTORY / "inputs/color/phantom100.png"
needs_highdicom = pytest.mark.skipif(find_spec("highdicom") is None, reason="needs highdicom")


def run_predict_command(run_directory, input_path, output_format="default"):
    """Return the path of the mask that the command saves."""
    flags = ["--output_dir=command", "--device=cpu", "--amp=false", f"--output_format={output_format}"]
    main(["predict", str(run_directory), str(input_path), *flags])
    (mask_path,) = Path("command").glob("*_pred.*")
    return mask_path


@pytest.fixture(scope="module")
def volume_model():
    return load_model(VOLUME_RUN)


@pytest.fixture
def prediction(volume_model):
    prediction = volume_model.predict(VOLUME_PATH)
    assert prediction.mask.any()
    return prediction


@pytest.fixture
def dicom_directory():
    image = nib.load(VOLUME_PATH)
    return save_dicom("series", make_dicom_slices(np.asarray(image.dataobj), image.affine))


@pytest.mark.parametrize(
    ("run_directory", "input_path", "filename", "command_format"),
    [
        (VOLUME_RUN, VOLUME_PATH, "mask.nii.gz", "default"),
        (VOLUME_RUN, VOLUME_PATH, "mask.seg.nrrd", "seg_nrrd"),
        (IMAGE_RUN, IMAGE_PATH, "mask.png", "default"),
    ],
    ids=["NIfTI", "NRRD", "PNG"],
)
def test_saved_file_equals_the_commands(run_directory, input_path, filename, command_format):
    path = load_model(run_directory).predict(input_path).save(filename)
    assert path.read_bytes() == run_predict_command(run_directory, input_path, command_format).read_bytes()


def test_file_keeps_the_label_values_and_class_names_of_a_multiclass_model():
    run_directory = FIXTURE_DIRECTORY / "runs/auto_3d"
    Path("case").mkdir()
    for channel_path in FIXTURE_DIRECTORY.glob("inputs/multimodal/phantom100_*"):
        shutil.copy(channel_path, "case")
    path = load_model(run_directory).predict("case").save("mask.seg.nrrd")
    assert path.read_bytes() == run_predict_command(run_directory, "case", "seg_nrrd").read_bytes()


def test_nibabel_image_is_saved_with_its_header(volume_model, prediction):
    path = volume_model.predict(nib.load(VOLUME_PATH)).save("from_memory.nii.gz")
    assert path.read_bytes() == prediction.save("from_file.nii.gz").read_bytes()


@needs_highdicom
@pytest.mark.parametrize(("output_format", "keyword"), [("dicom_seg", "PixelData"), ("rtstruct", "ROIContourSequence")])
def test_dicom_file_has_the_commands_content(output_format, keyword, volume_model, dicom_directory):
    path = volume_model.predict(dicom_directory).save("mask.dcm", output_format=output_format)
    expected_path = run_predict_command(VOLUME_RUN, dicom_directory, output_format)
    assert pydicom.dcmread(path)[keyword] == pydicom.dcmread(expected_path)[keyword]


def test_nii_file_is_not_compressed(prediction):
    np.testing.assert_array_equal(load_mask(prediction.save("mask.nii")), prediction.mask)


def test_edited_mask_is_saved(prediction):
    prediction.mask[:] = 0
    assert not load_mask(prediction.save("mask.nii.gz")).any()


def test_only_the_file_and_its_parent_directories_are_created(prediction):
    path = prediction.save("results/today/mask.nii.gz")
    assert path == Path("results/today/mask.nii.gz")
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("filename", "output_format", "fragment"),
    [
        ("mask.png", "default", ".nii.gz"),
        ("mask", "default", ".nii.gz"),
        ("mask.dcm", "default", "dicom_seg"),
        ("mask.nii.gz", "rtstruct", ".dcm"),
        ("mask.dcm", "dicom_sag", "dicom_seg"),
        pytest.param("mask.dcm", "dicom_seg", "not DICOM", marks=needs_highdicom),
    ],
)
def test_unsuitable_extension_or_format_is_rejected(filename, output_format, fragment, prediction):
    with pytest.raises(InputError, match=fragment):
        prediction.save(filename, output_format)
    assert list(Path().iterdir()) == []


def test_directory_is_rejected(prediction):
    Path("mask.nii.gz").mkdir()
    with pytest.raises(InputError, match="directory"):
        prediction.save("mask.nii.gz")


@pytest.mark.parametrize("read_input", [str, nib.load, LoadImage()], ids=["path", "nibabel", "MetaTensor"])
def test_input_volume_is_never_overwritten(read_input, volume_model):
    path = Path(shutil.copy(VOLUME_PATH, "ct.nii.gz"))
    with pytest.raises(InputError, match="ct.nii.gz would overwrite"):
        volume_model.predict(read_input(path)).save(path.absolute())
    assert path.read_bytes() == VOLUME_PATH.read_bytes()


def test_input_of_a_pillow_image_is_never_overwritten():
    shutil.copy(IMAGE_PATH, "photo.png")
    with Image.open("photo.png") as image, pytest.raises(InputError, match="photo.png would overwrite"):
        load_model(IMAGE_RUN).predict(image).save("photo.png")
