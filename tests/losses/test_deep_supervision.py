import math
from typing import NamedTuple

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from ignite.engine import Engine

from monai_ext.handlers import ExponentSchedule
from monai_ext.losses import (
    DeepFocalTverskyLoss,
    DeepPyramidLoss,
    FocalCrossEntropyLoss,
    FocalTverskyLoss,
    MultiHeadLoss,
)
from monai_ext.losses.deep_supervision import MATCHING_MODES
from tests.losses.golden_inputs import COARSE_PROBABILITIES, MASKS, PROBABILITIES

HEADS = [PROBABILITIES[:1], COARSE_PROBABILITIES]
SOFTMAX_HEADS = [torch.cat([1 - head, head], 1).log() for head in HEADS]
SIGMOID_HEADS = [head.logit() for head in HEADS]
MASK = MASKS[:1]
SCHEDULE_EPOCH_COUNT = 37

spatial_shapes = st.tuples(*[st.integers(1, 11)] * 3)
stride_lists = st.lists(st.tuples(*[st.sampled_from([1, 2])] * 3), min_size=1, max_size=3)


@pytest.mark.parametrize(
    ("loss_function", "output", "expected"),
    [
        (DeepFocalTverskyLoss(), HEADS, 0.4491784729),
        (DeepPyramidLoss(to_onehot_y=True), SOFTMAX_HEADS, 0.5270806656),
        (DeepPyramidLoss(to_onehot_y=True), SOFTMAX_HEADS[0], 0.6729552413),
        (DeepPyramidLoss(to_onehot_y=True, enlarge=True), SOFTMAX_HEADS[0], 0.7083739383),
    ],
)
def test_loss_matches_golden_value(loss_function, output, expected):
    assert loss_function(output, MASK).item() == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("to_onehot_y", [False, True])
def test_deep_pyramid_loss_on_one_channel_equals_that_on_two(to_onehot_y):
    expected = DeepPyramidLoss(to_onehot_y=True)(SOFTMAX_HEADS, MASK)
    torch.testing.assert_close(DeepPyramidLoss(to_onehot_y=to_onehot_y)(SIGMOID_HEADS, MASK), expected)


def test_to_onehot_y_keeps_the_mask_of_a_single_channel():
    expected = MultiHeadLoss(FocalTverskyLoss())(HEADS, MASK)
    assert MultiHeadLoss(FocalTverskyLoss(), to_onehot_y=True)(HEADS, MASK) == expected


def test_average_pooling_of_class_indices_raises():
    loss_function = MultiHeadLoss(FocalTverskyLoss(softmax=True, to_onehot_y=True), matching="average")
    with pytest.raises(ValueError, match="to_onehot_y=True on MultiHeadLoss"):
        loss_function(SOFTMAX_HEADS, MASK)


@pytest.mark.parametrize("matching", MATCHING_MODES)
def test_heads_may_have_odd_sizes(matching):
    loss_function = MultiHeadLoss(FocalCrossEntropyLoss(), matching=matching, mean=True)
    heads = [torch.zeros(2, 1, *shape) for shape in ((21, 5), (11, 3), (6, 2), (3, 1), (2, 1))]
    assert loss_function(heads, torch.ones(2, 1, 21, 5)).item() == pytest.approx(math.log(2), abs=1e-5)


@pytest.mark.parametrize("matching", MATCHING_MODES)
def test_heads_may_be_stacked_on_axis_one(matching):
    loss_function = MultiHeadLoss(FocalCrossEntropyLoss(), matching=matching, mean=True)
    stacked_heads = torch.zeros(2, 3, 1, 21, 5)
    assert loss_function(stacked_heads, torch.ones(2, 1, 21, 5)).item() == pytest.approx(math.log(2), abs=1e-5)


@given(spatial_shapes, stride_lists)
def test_stride_matching_subsamples_each_axis_by_its_stride(spatial_shape, strides):
    target = torch.rand(1, 1, *spatial_shape)
    heads = [target]
    for x_stride, y_stride, z_stride in strides:
        heads.append(heads[-1][..., ::x_stride, ::y_stride, ::z_stride])
    assert MultiHeadLoss(torch.nn.L1Loss(), matching="stride")(heads, target) < 1e-6


@given(spatial_shapes, stride_lists)
def test_average_matching_pools_each_axis_by_its_stride(spatial_shape, strides):
    target = torch.rand(1, 1, *spatial_shape)
    heads = [target]
    for stride in strides:
        pooled = heads[-1]
        for axis, axis_stride in enumerate(stride, 2):
            pooled = torch.stack([window.mean(axis) for window in pooled.split(axis_stride, axis)], axis)
        heads.append(pooled)
    assert MultiHeadLoss(torch.nn.L1Loss(), matching="average")(heads, target) < 1e-6


class ScheduledRun(NamedTuple):
    """The values of each epoch under ``ExponentSchedule``, and the graphs that the compiler traced."""

    fine_exponents: list[float]
    coarse_exponents: list[float]
    eager_losses: list[torch.Tensor]
    compiled_losses: list[torch.Tensor]
    graphs: list[torch.fx.GraphModule]


@pytest.fixture(scope="module")
def scheduled_run():
    run = ScheduledRun([], [], [], [], [])

    def record_graph(graph, example_inputs):
        run.graphs.append(graph)
        return graph.forward

    loss_function = DeepFocalTverskyLoss()
    compiled = torch.compile(loss_function, fullgraph=True, backend=record_graph)

    def record_step(engine, batch):
        run.fine_exponents.append(loss_function.fine.exponent.item())
        run.coarse_exponents.append(loss_function.coarse.exponent.item())
        run.eager_losses.append(loss_function(HEADS, MASK))
        run.compiled_losses.append(compiled(HEADS, MASK))

    engine = Engine(record_step)
    ExponentSchedule(loss_function).attach(engine)
    engine.run([0], max_epochs=SCHEDULE_EPOCH_COUNT)
    return run


def test_the_coarse_exponent_follows_the_schedule_of_the_thesis(scheduled_run):
    expected = [min(1, 0.7 + 0.05 * (epoch // 5)) for epoch in range(SCHEDULE_EPOCH_COUNT)]
    assert scheduled_run.coarse_exponents == pytest.approx(expected)


def test_the_schedule_keeps_the_fine_exponent_at_one(scheduled_run):
    assert set(scheduled_run.fine_exponents) == {1}


def test_the_compiled_loss_follows_the_schedule(scheduled_run):
    torch.testing.assert_close(scheduled_run.compiled_losses, scheduled_run.eager_losses)


def test_the_schedule_causes_no_recompilation(scheduled_run):
    assert len(scheduled_run.graphs) == 1
