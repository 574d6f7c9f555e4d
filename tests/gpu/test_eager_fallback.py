"""Falling back from a CUDA graph to the eager step."""

from collections.abc import Callable
from typing import NamedTuple
from unittest.mock import patch

import pytest
import torch
from ignite.engine import Events
from monai.engines.utils import IterationEvents
from monai.losses import DiceCELoss

from monai_ext.losses import FocalTverskyLoss
from tests.gpu.support import TOLERANCES, record_graph_use, requires_gpu
from tests.trainer_helpers import (
    make_small_trainer,
    make_stochastic_trainer,
    train_and_capture_output,
    train_and_get_weights,
)

pytestmark = requires_gpu
STEPS_PER_EPOCH = 3


def change_loss_attribute(trainer):
    trainer.loss_function.lambda_ce = 0


def replace_loss(trainer):
    trainer.loss_function = FocalTverskyLoss(sigmoid=True)


def freeze_first_layer(trainer):
    trainer.network[0].requires_grad_(False)


def attach_loss_handler(trainer):
    def halve_loss():
        trainer.state.output["loss"] = trainer.state.output["loss"] / 2

    trainer.add_event_handler(IterationEvents.LOSS_COMPLETED, halve_loss)


def attach_gradient_handler(trainer):
    def clip_gradients():
        torch.nn.utils.clip_grad_value_(trainer.network.parameters(), 0.001)

    trainer.add_event_handler(IterationEvents.BACKWARD_COMPLETED, clip_gradients)


def set_eval_mode(trainer):
    trainer.network.eval()


# The graph remains valid after a change that has no warning.
WARNING_FRAGMENTS_BY_CHANGE = {
    change_loss_attribute: "DiceCELoss.lambda_ce",
    replace_loss: "replaced",
    freeze_first_layer: "a tensor of Conv2d",
    attach_loss_handler: "between the forward",
    attach_gradient_handler: None,
    set_eval_mode: None,
}


def make_changing_trainer(apply_change, cuda_graph):
    """Return a deterministic trainer that calls ``apply_change`` between its two epochs."""
    trainer = make_stochastic_trainer("cuda", epochs=2, loss=DiceCELoss(sigmoid=True), cuda_graph=cuda_graph)
    dropout = trainer.network[2]
    dropout.p = 0.0
    trainer.add_event_handler(Events.EPOCH_STARTED(once=2), apply_change)
    return trainer


@pytest.fixture(scope="module", params=list(WARNING_FRAGMENTS_BY_CHANGE))
def apply_change(request):
    return request.param


@pytest.fixture(scope="module")
def changed_run_and_graph_use(apply_change):
    trainer = make_changing_trainer(apply_change, cuda_graph="auto")
    graph_use = record_graph_use(trainer)
    return train_and_capture_output(trainer), graph_use


def test_a_change_between_epochs_has_the_same_effect_as_in_eager_mode(apply_change, changed_run_and_graph_use):
    changed_run, _ = changed_run_and_graph_use
    expected_weights = train_and_get_weights(make_changing_trainer(apply_change, cuda_graph=False))
    torch.testing.assert_close(changed_run.weights, expected_weights, **TOLERANCES)


def test_only_an_invalidating_change_releases_the_graph(apply_change, changed_run_and_graph_use):
    _, graph_use = changed_run_and_graph_use
    is_graph_valid = WARNING_FRAGMENTS_BY_CHANGE[apply_change] is None
    assert graph_use == [True] * STEPS_PER_EPOCH + [is_graph_valid] * STEPS_PER_EPOCH


def test_only_an_invalidating_change_logs_a_warning(apply_change, changed_run_and_graph_use):
    changed_run, _ = changed_run_and_graph_use
    expected_fragment = WARNING_FRAGMENTS_BY_CHANGE[apply_change]
    if expected_fragment is None:
        assert changed_run.output_lines == []
    else:
        (warning,) = changed_run.output_lines
        assert expected_fragment in warning


class CallCountingLoss(FocalTverskyLoss):
    call_count = 0

    def forward(self, input, target):
        self.call_count += 1
        return super().forward(input, target)


def compute_squared_error(prediction, label):
    return (prediction - label) ** 2


def compute_loss_with_synchronization(prediction, label):
    return compute_squared_error(prediction, label) / float(label.max())


def compute_loss_aborting_capture(prediction, label):
    if torch.cuda.is_current_stream_capturing():
        float(prediction.detach().sum())
    return compute_squared_error(prediction, label)


def compute_loss_scaled_in_capture(prediction, label):
    factor = 10 if torch.cuda.is_current_stream_capturing() else 1
    return compute_squared_error(prediction, label) * factor


class UncapturableLoss(NamedTuple):
    function: Callable
    warning_fragment: str
    cuda_graph: bool | str = True


UNCAPTURABLE_LOSSES = {
    "user code": UncapturableLoss(compute_squared_error, "compute_squared_error is not from", cuda_graph="auto"),
    "stateful": UncapturableLoss(CallCountingLoss(sigmoid=True), "CallCountingLoss.call_count changes"),
    "synchronizing": UncapturableLoss(compute_loss_with_synchronization, "synchronizes with the GPU"),
    "aborted capture": UncapturableLoss(compute_loss_aborting_capture, "capturing a CUDA graph failed"),
    "wrong result": UncapturableLoss(compute_loss_scaled_in_capture, "loss differs"),
}


@pytest.fixture(scope="module", params=list(UNCAPTURABLE_LOSSES))
def uncapturable_loss(request):
    return UNCAPTURABLE_LOSSES[request.param]


@pytest.fixture(scope="module")
def uncapturable_run(uncapturable_loss):
    loss, _, cuda_graph = uncapturable_loss
    return train_and_capture_output(make_stochastic_trainer("cuda", epochs=1, loss=loss, cuda_graph=cuda_graph))


def test_an_uncapturable_step_has_no_graph(uncapturable_run):
    assert uncapturable_run.trainer.gradient_step.graph is None


def test_an_uncapturable_step_logs_one_warning_with_the_reason(uncapturable_run, uncapturable_loss):
    (warning,) = uncapturable_run.output_lines
    assert uncapturable_loss.warning_fragment in warning


def test_a_failed_capture_does_not_affect_the_weights(uncapturable_run, uncapturable_loss):
    eager_trainer = make_stochastic_trainer("cuda", epochs=1, loss=uncapturable_loss.function)
    torch.testing.assert_close(uncapturable_run.weights, train_and_get_weights(eager_trainer), atol=1e-5, rtol=1e-4)


@pytest.fixture(scope="module")
def uncompilable_run():
    with patch.object(torch, "compile", side_effect=RuntimeError("no compiler")):
        return train_and_capture_output(make_small_trainer("cuda", cuda_graph=True, compile=True))


def test_a_step_that_fails_to_compile_is_still_captured(uncompilable_run):
    assert uncompilable_run.trainer.gradient_step.graph is not None


def test_a_failed_compilation_logs_one_warning(uncompilable_run):
    (warning,) = uncompilable_run.output_lines
    assert "without compiling" in warning


def test_a_failed_compilation_does_not_affect_the_weights(uncompilable_run):
    expected_weights = train_and_get_weights(make_small_trainer("cuda"))
    torch.testing.assert_close(uncompilable_run.weights, expected_weights, **TOLERANCES)
