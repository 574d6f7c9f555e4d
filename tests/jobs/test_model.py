"""Loading a model and predicting from Python."""

import random
import sys
from pathlib import Path
from types import SimpleNamespace

import itk
import nibabel as nib
import numpy as np
import pytest
import torch
from monai.transforms import LoadImage
from PIL import Image

import monai_ext
from monai_ext.runtime.errors import InputError
from tests.jobs.helpers import load_model
from tests.store.helpers import STORED_BUS_RUN
from tests.support import (
    AUTO,
    BRATS,
    BUS,
    ISIC,
    LIVER,
    load_mask,
    make_bundle_phantom,
    run_bundle_inference,
    save_image_2d,
    save_nifti,
    write_brats,
)

PRI_AFFINE = np.array([[0, 2.5, 0, -30], [-2.5, 0, 0, 40], [0, 0, -4.0, 9], [0, 0, 0, 1]])
PRI_GEOMETRY = {"spacing": (2.5, 2.5, 4), "axes": "PRI"}
READERS = {"LoadImage": LoadImage(), "channel-first LoadImage": LoadImage(ensure_channel_first=True)}


class TestOptions:
    def test_paths_are_absolute(self, monkeypatch):
        monkeypatch.chdir(STORED_BUS_RUN.parent)
        assert load_model(STORED_BUS_RUN.name).paths == [Path.cwd() / STORED_BUS_RUN.name]

    def test_options_are_parsed(self):
        model = monai_ext.load(STORED_BUS_RUN, device="cpu", mirror="false", trust="first,second")
        assert model.options == {"device": "cpu", "mirror": False, "trust": ["first", "second"]}

    def test_mirror_false_as_text_disables_mirroring(self):
        assert load_model(STORED_BUS_RUN, mirror="false")._predictor.inferer.mirror is False

    def test_unknown_option_is_rejected_with_a_suggestion(self):
        with pytest.raises(InputError, match="'miror'.*'mirror'"):
            load_model(STORED_BUS_RUN, miror=True)

    def test_error_in_a_component_is_not_wrapped(self):
        with pytest.raises(InputError, match="median"):
            load_model([STORED_BUS_RUN] * 2, ensemble="median")


class TestVolume:
    @pytest.fixture(scope="class")
    def model(self, get_trained_run):
        return load_model(get_trained_run(LIVER))

    @pytest.fixture(scope="class")
    def case(self, get_trained_run, tmp_path_factory):
        """A CT volume's ``array`` and ``path``, and the ``mask`` that inference saves for it."""
        root = tmp_path_factory.mktemp("volume")
        image, _ = make_bundle_phantom(LIVER, 30)
        path = save_nifti(root / "images/a.nii.gz", image[0], PRI_AFFINE)
        mask_directory = run_bundle_inference(LIVER, path.parent, get_trained_run(LIVER), root / "masks")
        mask = load_mask(mask_directory / "a_pred.nii.gz")
        assert mask.any()
        return SimpleNamespace(array=image[0], path=path, mask=mask)

    @pytest.mark.parametrize(
        "convert_path",
        [Path, str, lambda path: path.parent, nib.load, lambda path: itk.imread(path), *READERS.values()],
        ids=["Path", "str", "directory", "nibabel", "ITK", *READERS],
    )
    def test_file_gives_the_saved_mask(self, convert_path, model, case):
        np.testing.assert_array_equal(np.asarray(model.predict(convert_path(case.path))), case.mask)

    @pytest.mark.parametrize(
        "convert_array", [np.asarray, torch.tensor, lambda array: array[None]], ids=["array", "tensor", "channel-first"]
    )
    def test_array_gives_the_saved_mask(self, convert_array, model, case):
        np.testing.assert_array_equal(model.predict(convert_array(case.array), **PRI_GEOMETRY), case.mask)

    def test_numpy_spacing_replaces_a_placeholder_header(self, model, case):
        image = nib.Nifti1Image(case.array, np.eye(4))
        np.testing.assert_array_equal(model.predict(image, np.array([2.5, 2.5, 4]), "PRI"), case.mask)

    def test_input_array_is_not_modified(self, model, case):
        array = case.array.copy()
        model.predict(array, **PRI_GEOMETRY)
        np.testing.assert_array_equal(array, case.array)

    def test_labels_name_each_value(self, model, case):
        assert model.predict(case.path).labels == {1: "liver"}

    def test_probabilities_agree_with_the_mask(self, model, case):
        probabilities = model.predict(case.path, probabilities=True).probabilities
        assert list(probabilities) == ["background", "liver"]
        assert np.mean((probabilities["liver"] > 0.5) == case.mask) > 0.99

    def test_probabilities_are_omitted_by_default(self, model, case):
        assert model.predict(case.path).probabilities is None

    def test_misspelled_keyword_is_rejected_with_a_suggestion(self, model, case):
        with pytest.raises(InputError, match="'probabilites'.*'probabilities'"):
            model.predict(case.path, probabilites=True)

    def test_geometry_is_rejected_for_an_array(self, model, case):
        with pytest.raises(InputError, match="geometry"):
            model.predict(case.array, geometry="2.5,2.5,4,PRI")

    def test_array_without_spacing_is_rejected(self, model, case):
        with pytest.raises(InputError, match="spacing"):
            model.predict(case.array)

    def test_unsupported_type_is_rejected(self, model):
        with pytest.raises(InputError, match=r"\bint\b"):
            model.predict(3)

    def test_error_in_a_transform_is_not_wrapped(self, model):
        Path("empty.nii.gz").touch()
        with pytest.raises(InputError, match="empty.nii.gz"):
            model.predict("empty.nii.gz")

    def test_out_of_distribution_case_is_rejected(self, model, case):
        with pytest.raises(InputError, match="Hounsfield"):
            model.predict(case.array + 1024, (2, 2, 4))

    def test_accepted_out_of_distribution_case_has_a_reason(self, model, case):
        assert "Hounsfield" in model.predict(case.array + 1024, (2, 2, 4), accept_unfamiliar=True).unfamiliar


class TestChannels:
    @pytest.fixture(scope="class")
    def model(self, get_trained_run):
        return load_model(get_trained_run(BRATS))

    @pytest.fixture(scope="class")
    def case(self, get_trained_run, tmp_path_factory):
        """A BraTS case's ``array``, ``directory`` and ``paths`` by channel, and the ``mask`` that inference saves."""
        root = tmp_path_factory.mktemp("channels")
        array, _ = write_brats(root / "images", "BraTS2021_1", seed=30)
        directory = root / "images/BraTS2021_1"
        paths = {name: str(directory / f"BraTS2021_1_{name}.nii.gz") for name in ("flair", "t2", "t1ce", "t1")}
        mask_directory = run_bundle_inference(BRATS, root / "images", get_trained_run(BRATS), root / "masks")
        mask = load_mask(mask_directory / "BraTS2021_1_pred.nii.gz")
        return SimpleNamespace(array=array, directory=directory, paths=paths, mask=mask)

    @pytest.fixture
    def paths_without_t2(self, case):
        return {name: path for name, path in case.paths.items() if name != "t2"}

    def test_directory_gives_the_saved_mask(self, model, case):
        np.testing.assert_array_equal(model.predict(case.directory), case.mask)

    @pytest.mark.parametrize(
        "get_input",
        [
            lambda case: case.paths,
            lambda case: {name.upper(): nib.load(path) for name, path in case.paths.items()},
            lambda case: list(case.array),
            lambda case: case.array,
            lambda case: np.moveaxis(case.array, 0, -1),
        ],
        ids=["paths by name", "images by name", "list", "channel-first", "channel-last"],
    )
    def test_channels_give_the_saved_mask_in_the_training_label_values(self, get_input, model, case):
        expected_mask = np.minimum(case.mask, 3)  # BraTS 2021 has the value 4 where the training data has 3
        np.testing.assert_array_equal(model.predict(get_input(case), (1, 1, 4), "LPS"), expected_mask)

    @pytest.mark.parametrize("attribute", ["paths", "array"])
    def test_labels_option_sets_the_label_values(self, attribute, model, case):
        prediction = model.predict(getattr(case, attribute), (1, 1, 4), "LPS", labels="brats2021")
        np.testing.assert_array_equal(prediction, case.mask)

    def test_option_without_effect_is_rejected(self, model, case):
        with pytest.raises(InputError, match="channels"):
            model.predict(case.paths, channels="flair,t1,t1ce,t2")

    def test_unknown_channel_is_rejected(self, model, case):
        with pytest.raises(InputError, match="adc"):
            model.predict(case.paths | {"adc": case.paths["t2"]})

    def test_missing_channel_is_rejected(self, model, paths_without_t2):
        with pytest.raises(InputError, match="t2"):
            model.predict(paths_without_t2)

    def test_missing_channel_is_accepted_with_missing_modalities(self, paths_without_t2, get_trained_run):
        assert load_model(get_trained_run(BRATS), missing_modalities=True).predict(paths_without_t2).mask.any()


@pytest.mark.parametrize("bundle", [BUS, ISIC])
def test_each_form_of_a_2d_image_gives_the_saved_mask(bundle, get_trained_run):
    image, _ = make_bundle_phantom(bundle, 30)
    array = np.ascontiguousarray(image[..., 0].T.squeeze())
    path = save_image_2d("images/a.png", array)
    expected_mask = load_mask(run_bundle_inference(bundle, "images", get_trained_run(bundle)) / "a_pred.png")
    assert expected_mask.any()
    ensemble = load_model([get_trained_run(bundle)] * 2)
    meta_tensors = [read_image(path) for read_image in READERS.values()]
    for model_input in (path, array, Image.open(path), array / 255, *meta_tensors):
        assert np.mean(ensemble.predict(model_input).mask != expected_mask) < 0.002


def test_planned_model_gives_the_saved_mask(get_dataset_directory, get_trained_run):
    path = get_dataset_directory(AUTO) / "imagesTr/patient000_0000.nii.gz"
    mask_directory = run_bundle_inference(AUTO, get_dataset_directory(AUTO), get_trained_run(AUTO))
    expected_mask = load_mask(mask_directory / "patient000_pred.nii.gz")
    np.testing.assert_array_equal(load_model(get_trained_run(AUTO)).predict(path), expected_mask)


def get_process_state():
    return {
        "Python generator": random.getstate(),
        "NumPy generator": np.random.get_state()[1].tolist(),
        "PyTorch generator": torch.get_rng_state().tolist(),
        "thread count": torch.get_num_threads(),
        "gradients": torch.is_grad_enabled(),
        "exception hook": sys.excepthook,
        "import path": list(sys.path),
    }


def test_model_leaves_the_process_state_unchanged(get_dataset_directory, get_trained_run):
    run_directory = get_trained_run(AUTO)
    initial_state = get_process_state()
    load_model(run_directory).predict(get_dataset_directory(AUTO) / "imagesTr/patient000_0000.nii.gz")
    assert get_process_state() == initial_state
