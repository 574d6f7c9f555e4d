from typing import NamedTuple

import numpy as np
import pytest
import torch
from monai.data import Dataset
from monai.transforms import Compose

from monai_ext.engines import Predictor
from monai_ext.inferers import SliceStackInferer, tiling
from monai_ext.transforms import ToOriginalGridd, ToWorkingGridd
from monai_ext.transforms.base import make_meta_tensor
from tests.inferers.helpers import make_convolution, make_softmax_task

SMALL_TILE_ELEMENT_COUNT = 2**17


class Predictions(NamedTuple):
    untiled: dict
    tiled: dict
    tiled_without_probabilities: dict
    tile_element_counts: list[int]


@pytest.fixture(
    scope="module",
    params=[(make_softmax_task(3), (1.3, 0.8, 3)), (make_softmax_task(2, context=1), 1.3)],
    ids=["3d", "2d"],
)
def predictions(request):
    task, spacing = request.param
    torch.manual_seed(0)
    array = np.random.default_rng(0).normal(size=(1, 60, 50, 70))
    data = ToWorkingGridd(spacing)({"image": make_meta_tensor(array, torch.diag(torch.tensor([1.0, -1, 2, 1])))})
    network = make_convolution(task)
    tile_element_counts = []

    def infer_tile(tile, network):
        logits = SliceStackInferer(task, amp=False)(tile, network)
        tile_element_counts.append(logits.numel())
        return logits

    def predict_case(probabilities):
        tile_element_counts.clear()
        postprocessing = Compose([ToOriginalGridd(task, probabilities=probabilities)])
        return Predictor("cpu", Dataset([]), network, infer_tile, postprocessing).predict_case(data)

    untiled = predict_case(probabilities=True)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(tiling, "HALO", 4)
        monkeypatch.setattr(tiling, "MAX_TILE_ELEMENT_COUNT", SMALL_TILE_ELEMENT_COUNT)
        return Predictions(untiled, predict_case(True), predict_case(False), tile_element_counts)


def test_tiles_have_a_bounded_size(predictions):
    assert len(predictions.tile_element_counts) > 3
    assert max(predictions.tile_element_counts) <= SMALL_TILE_ELEMENT_COUNT


def test_tiling_preserves_the_probabilities(predictions):
    np.testing.assert_allclose(predictions.tiled["probabilities"], predictions.untiled["probabilities"], atol=1e-5)


def test_tiling_preserves_the_mask(predictions):
    for result in (predictions.tiled, predictions.tiled_without_probabilities):
        assert np.mean(result["pred"].numpy() != predictions.untiled["pred"].numpy()) < 1e-4


def test_the_mask_is_the_argmax_of_the_probabilities(predictions):
    np.testing.assert_array_equal(predictions.untiled["probabilities"].argmax(0), predictions.untiled["pred"][0])
