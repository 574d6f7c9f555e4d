"""The training step in a CUDA graph."""

import copy
import gc
import warnings
import weakref
from typing import NamedTuple

import pytest
import torch
from ignite.engine import Events
from monai.losses import DiceCELoss

from monai_ext.handlers import ExponentSchedule
from monai_ext.losses import FocalTverskyLoss
from monai_ext.optimizers import ConvMuon
from tests.gpu.support import HALF_PRECISION_DTYPES, TOLERANCES, force_amp_dtype, requires_gpu, requires_real_gpu
from tests.trainer_helpers import (
    make_random_batches,
    make_scheduled_trainer,
    make_small_trainer,
    make_stochastic_trainer,
    record_after_each_step,
    train_and_get_weights,
)

pytestmark = requires_gpu
COMPILE_SETTINGS = [False, pytest.param(True, marks=requires_real_gpu)]


@pytest.mark.parametrize("use_compile", COMPILE_SETTINGS)
def test_the_graph_matches_the_eager_step_under_schedules(use_compile):
    eager_trainer = make_scheduled_trainer("cuda", (4, 4, 3))
    graph_trainer = make_scheduled_trainer("cuda", (4, 4, 3), cuda_graph=True, compile=use_compile)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Synchronization")
        weights = train_and_get_weights(graph_trainer)
    assert graph_trainer.gradient_step.graph is not None
    torch.testing.assert_close(weights, train_and_get_weights(eager_trainer), **TOLERANCES)


class ZeroRateRun(NamedTuple):
    network: torch.nn.Module
    initial_parameters: dict[str, torch.Tensor]
    epoch_losses: list[float]


@pytest.fixture(scope="module")
def zero_rate_run():
    """Three epochs of the same single batch, with a learning rate of 0 and focal exponents of 0.25, 0.5 and 0.75."""
    trainer = make_small_trainer("cuda", learning_rate=0.0, data_loader=make_random_batches((4,)), cuda_graph=True)
    initial_parameters = copy.deepcopy(dict(trainer.network.named_parameters()))
    ExponentSchedule(trainer.loss_function, start=0.25, step=0.25, every=1).attach(trainer)
    epoch_losses = []
    trainer.add_event_handler(Events.EPOCH_COMPLETED, lambda: epoch_losses.append(trainer.state.metrics["loss"]))
    trainer.run()
    assert trainer.gradient_step.graph is not None
    return ZeroRateRun(trainer.network, initial_parameters, epoch_losses)


def test_the_graph_reads_the_scheduled_exponent(zero_rate_run):
    first_loss = zero_rate_run.epoch_losses[0]
    assert zero_rate_run.epoch_losses == pytest.approx([first_loss, first_loss**2, first_loss**3], rel=0.001)


def test_the_warmup_passes_do_not_update_batch_statistics(zero_rate_run):
    buffers = zero_rate_run.network.named_buffers()
    assert {int(buffer) for name, buffer in buffers if name.endswith("num_batches_tracked")} == {3}


def test_the_warmup_passes_do_not_change_the_parameters(zero_rate_run):
    parameters = dict(zero_rate_run.network.named_parameters())
    torch.testing.assert_close(parameters, zero_rate_run.initial_parameters, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", HALF_PRECISION_DTYPES, ids=str)
def test_only_float16_uses_a_gradient_scaler(dtype):
    with force_amp_dtype(dtype):
        trainer = make_stochastic_trainer("cuda", amp=True)
    assert trainer.scaler.is_enabled() == (dtype == torch.float16)


@pytest.mark.parametrize("dtype", HALF_PRECISION_DTYPES, ids=str)
@pytest.mark.parametrize("loss_class", [FocalTverskyLoss, DiceCELoss])
@pytest.mark.parametrize("use_compile", COMPILE_SETTINGS)
def test_a_half_precision_graph_with_dropout_reduces_the_loss(dtype, loss_class, use_compile):
    loss = loss_class(sigmoid=True)
    with force_amp_dtype(dtype):
        trainer = make_stochastic_trainer("cuda", epochs=30, loss=loss, amp=True, cuda_graph=True, compile=use_compile)
    losses = record_after_each_step(trainer, lambda: trainer.state.output[0]["loss"])
    trainer.run()
    assert trainer.gradient_step.graph is not None
    assert losses[-1] < 0.7 * losses[0]


def record_step_outputs(trainer):
    outputs = record_after_each_step(trainer, lambda: trainer.state.output)
    trainer.run()
    return outputs


def test_outputs_that_a_handler_retains_are_not_overwritten_by_the_next_replay():
    expected_outputs = record_step_outputs(make_small_trainer("cuda", epochs=1))
    graph_trainer = make_small_trainer("cuda", epochs=1, cuda_graph=True)
    outputs = record_step_outputs(graph_trainer)
    assert graph_trainer.gradient_step.graph is not None
    torch.testing.assert_close(outputs, expected_outputs, **TOLERANCES)


@pytest.fixture(scope="module")
def released_trainer_and_references():
    """A trainer after ``release``, and weak references to the GPU objects that it held before."""
    trainer = make_stochastic_trainer("cuda", epochs=1, cuda_graph=True)
    trainer.network.insert(1, torch.nn.Conv2d(8, 8, 1).cuda())
    trainer.optimizer = ConvMuon(trainer.network)
    trainer.run()
    references = {
        "step graph": weakref.ref(trainer.gradient_step.graph),
        "optimizer graph": weakref.ref(trainer.optimizer._replayer.graph),
        "gradient": weakref.ref(trainer.network[0].weight.grad),
        "prediction": weakref.ref(trainer.gradient_step._static_output["pred"]),
    }
    trainer.release()
    gc.collect()
    return trainer, references


def test_release_frees_the_graphs_and_their_tensors(released_trainer_and_references):
    _, references = released_trainer_and_references
    assert [name for name, reference in references.items() if reference() is not None] == []


def test_release_keeps_the_optimizer_state(released_trainer_and_references):
    trainer, _ = released_trainer_and_references
    assert trainer.create_snapshot()["optimizer"]["state"]
