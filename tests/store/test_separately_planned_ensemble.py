"""Folds that were planned separately form an ensemble."""

import numpy as np
import pytest
import torch

import monai_ext
from monai_ext.store import ModelLoader
from tests.support import AUTO, train_bundle
from tests.synthetic_data import make_lesion, write_ct_cases


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    labels = [make_lesion(seed, (24, 24, 24)) for seed in range(6)]
    return write_ct_cases(tmp_path_factory.mktemp("volumes"), labels)


@pytest.fixture(scope="module")
def run_directories(dataset_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("folds")
    for fold, voxel_size in enumerate([1.5, 2.0]):
        options = {"spacing": [voxel_size] * 3, "patch_size": [16, 16, 16], "epochs": 10, "learning_rate": 0.02}
        train_bundle(AUTO, dataset_directory, directory / f"fold{fold}", fold=fold, **options)
    return [directory / "fold0", directory / "fold1"]


def test_the_folds_have_different_ct_windows(run_directories):
    first_normalization, second_normalization = (
        ModelLoader(directory).build_model_config()["preprocessing"]["transforms"][2] for directory in run_directories
    )
    assert first_normalization != second_normalization


def test_the_ensemble_averages_the_probabilities_of_its_members(dataset_directory, run_directories):
    def predict_probabilities(checkpoint):
        model = monai_ext.load(checkpoint, mirror=False, amp=False)
        return model.predict(dataset_directory / "images/c00.nii", probabilities=True).probabilities["1"]

    expected = np.mean([predict_probabilities(directory) for directory in run_directories], 0)
    assert np.abs(predict_probabilities(run_directories) - expected).sum() < 0.1 * expected.sum()


def test_the_ensemble_is_scriptable(run_directories):
    network = ModelLoader(run_directories).build_components()["network_def"]
    batch = torch.rand(1, 1, 20, 24, 28)
    torch.testing.assert_close(torch.jit.script(network)(batch), network(batch))
