"""The labels of the test fold do not affect the fingerprint."""

import pytest
import torch

from monai_ext.store.model_file import read_model_record
from tests.planning.helpers import VOLUME_SHAPE
from tests.support import AUTO, read_json, train_bundle
from tests.synthetic_data import make_lesion, plan_dataset, write_ct_cases


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Two datasets that differ only in their test labels, and a run on each."""
    directory = tmp_path_factory.mktemp("datasets")
    labels = [make_lesion(seed, VOLUME_SHAPE) for seed in range(6)]
    train_bundle(AUTO, write_ct_cases(directory / "original", labels), directory / "original_run")
    for case_id in read_json(directory / "original_run/split.json")["test"]:
        labels[int(case_id.removeprefix("c"))][:8, :8, :8] = 1
    train_bundle(AUTO, write_ct_cases(directory / "edited", labels), directory / "edited_run")
    return directory


@pytest.fixture(scope="module")
def original_model(directory):
    return read_model_record(directory / "original_run/model.pt")


@pytest.fixture(scope="module")
def edited_model(directory):
    return read_model_record(directory / "edited_run/model.pt")


@pytest.mark.parametrize("field_name", ["model_config", "min_component_ratio", "input_profile"])
def test_a_test_label_does_not_affect_the_model_record(original_model, edited_model, field_name):
    assert getattr(original_model, field_name) == getattr(edited_model, field_name)


def test_a_test_label_does_not_affect_the_weights(original_model, edited_model):
    torch.testing.assert_close(original_model.model, edited_model.model, rtol=0, atol=0)


def test_the_same_label_affects_the_plan_when_no_case_is_held_out(directory):
    assert plan_dataset(directory / "original") != plan_dataset(directory / "edited")
