"""``FastTrainer`` on a CPU."""

import copy
import random
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import Mock, patch

import numpy as np
import pytest
import torch
from ignite.engine import Events
from monai.engines import SupervisedTrainer
from monai.engines.utils import IterationEvents
from monai.handlers import CheckpointSaver, LrScheduleHandler, StatsHandler, TensorBoardStatsHandler, from_engine
from torch.utils.data import DataLoader, DistributedSampler

from monai_ext.engines import FastTrainer
from monai_ext.handlers import RateSchedule
from monai_ext.runtime.errors import InputError
from tests.trainer_helpers import (
    make_random_batches,
    make_small_trainer,
    make_stochastic_trainer,
    record_after_each_step,
    train_and_get_weights,
)

SIMULATED_STEP_SECONDS = 3.0
SIMULATED_COMPILATION_SECONDS = 600
read_loss = from_engine(["loss"], first=True)


def test_the_trainer_is_a_supervised_trainer():
    assert issubclass(FastTrainer, SupervisedTrainer)


def test_the_eager_step_matches_supervised_trainer():
    trainer = make_small_trainer()
    network = copy.deepcopy(trainer.network).to(memory_format=torch.contiguous_format)
    optimizer = torch.optim.SGD(network.parameters(), 0.1, momentum=0.9)
    reference_trainer = SupervisedTrainer("cpu", 3, make_random_batches(), network, optimizer, trainer.loss_function)
    expected_weights = train_and_get_weights(reference_trainer)
    torch.testing.assert_close(train_and_get_weights(trainer), expected_weights, atol=1e-4, rtol=1e-3)


def test_an_unsupported_option_is_rejected():
    with pytest.raises(InputError, match="accumulation_steps"):
        make_small_trainer(accumulation_steps=2)


def test_a_handler_can_replace_the_loss_before_the_backward_pass():
    def double_loss(engine):
        engine.state.output["loss"] = 2 * engine.state.output["loss"]

    trainer = make_small_trainer(learning_rate=0.05)
    trainer.add_event_handler(IterationEvents.LOSS_COMPLETED, double_loss)
    expected_weights = train_and_get_weights(make_small_trainer(learning_rate=0.1))
    torch.testing.assert_close(train_and_get_weights(trainer), expected_weights)


def test_the_sampler_receives_the_epoch():
    batches = make_random_batches()
    sampler = DistributedSampler(batches, num_replicas=1, rank=0)
    make_small_trainer(epochs=2, data_loader=DataLoader(batches, batch_size=None, sampler=sampler)).run()
    assert sampler.epoch == 2


def get_generator_states():
    return random.getstate(), str(np.random.get_state()), torch.get_rng_state().tolist(), torch.initial_seed()


def test_a_run_restores_the_global_random_generators():
    trainer = make_stochastic_trainer("cpu", seed=1)
    initial_states = get_generator_states()
    trainer.run()
    assert get_generator_states() == initial_states


@pytest.fixture(scope="module")
def seed_1_weights():
    return train_and_get_weights(make_stochastic_trainer("cpu", seed=1))


def test_a_run_is_independent_of_the_global_random_generators(seed_1_weights):
    trainer = make_stochastic_trainer("cpu", seed=1)
    torch.rand(1)
    torch.testing.assert_close(train_and_get_weights(trainer), seed_1_weights, atol=0, rtol=0)


def test_a_different_seed_gives_different_weights(seed_1_weights):
    weights = train_and_get_weights(make_stochastic_trainer("cpu", seed=2))
    assert not torch.equal(weights["0.weight"], seed_1_weights["0.weight"])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_half_precision_loss_is_close_to_the_float32_loss(dtype, monkeypatch):
    monkeypatch.setattr("monai_ext.engines.trainer.get_amp_dtype", lambda device: dtype)
    half_precision_trainer = make_small_trainer(epochs=1, amp=True)
    half_precision_trainer.run()
    float32_trainer = make_small_trainer(epochs=1, amp=False)
    float32_trainer.run()
    expected_loss = float32_trainer.state.metrics["loss"]
    assert half_precision_trainer.state.metrics["loss"] == pytest.approx(expected_loss, abs=0.01)


def test_monai_stats_handler_logs_the_loss(capsys):
    trainer = make_small_trainer(epochs=1, train_handlers=[StatsHandler(name="stats", output_transform=read_loss)])
    losses = record_after_each_step(trainer, lambda: read_loss(trainer.state.output))
    trainer.run()
    assert f"Loss: {losses[-1]:.4f}" in capsys.readouterr().out


def test_monai_tensorboard_handler_writes_an_event_file(tmp_path):
    handler = TensorBoardStatsHandler(log_dir=str(tmp_path / "logs"), output_transform=read_loss)
    make_small_trainer(epochs=1, train_handlers=[handler]).run()
    assert list((tmp_path / "logs").iterdir())


def test_monai_schedule_handler_changes_the_learning_rate():
    trainer = make_small_trainer(epochs=3, learning_rate=0.1)
    scheduler = torch.optim.lr_scheduler.StepLR(trainer.optimizer, step_size=1, gamma=0.5)
    LrScheduleHandler(scheduler, print_lr=False).attach(trainer)
    trainer.run()
    assert trainer.optimizer.param_groups[0]["lr"] == pytest.approx(0.1 / 8)


def test_monai_checkpoint_saver_saves_the_weights():
    trainer = make_small_trainer(epochs=1)
    CheckpointSaver("saved", {"model": trainer.network}, save_final=True, final_filename="last.pt").attach(trainer)
    weights = train_and_get_weights(trainer)
    torch.testing.assert_close(torch.load("saved/last.pt"), weights)


def test_a_non_finite_loss_raises_an_input_error():
    batches = make_random_batches()
    batches[1]["image"][0, 0, 0, 0] = float("nan")
    with pytest.raises(InputError, match="epoch 1.*--learning_rate"):
        make_small_trainer(data_loader=batches).run()


def test_a_snapshot_has_the_stored_keys():
    assert list(make_small_trainer().create_snapshot()) == ["model", "optimizer", "scaler", "position", "seconds"]


class TimeLimitedRun(NamedTuple):
    trainer: FastTrainer
    session_count: int
    compilation_count: int


@pytest.fixture(scope="module", params=[[None], [2, None]], ids=["uninterrupted", "resumed"])
def time_limited_run(request):
    """A one-minute run on a simulated clock. The parameter lists the epoch after which each session is interrupted."""
    compile_mock = Mock(side_effect=lambda function, **options: function)

    def read_clock():
        step_seconds = SIMULATED_STEP_SECONDS * trainer.state.iteration
        return step_seconds + SIMULATED_COMPILATION_SECONDS * compile_mock.call_count

    clock = SimpleNamespace(monotonic=read_clock, process_time=read_clock)
    snapshot = None
    with patch.object(torch, "compile", compile_mock), patch("monai_ext.runtime.stopwatch.time", clock):
        for last_epoch in request.param:
            trainer = make_small_trainer(epochs=None, learning_rate=0.1, max_minutes=1, compile=True)
            RateSchedule(trainer.optimizer, cool_down=1.0).attach(trainer)
            if snapshot:
                trainer.restore_snapshot(snapshot)
            if last_epoch:
                trainer.add_event_handler(Events.EPOCH_COMPLETED(once=last_epoch), lambda engine: engine.terminate())
            trainer.run()
            snapshot = trainer.create_snapshot()
    return TimeLimitedRun(trainer, len(request.param), compile_mock.call_count)


def test_each_session_compiles_once(time_limited_run):
    assert time_limited_run.compilation_count == time_limited_run.session_count


def test_the_time_limit_excludes_the_first_step_of_each_session(time_limited_run):
    budgeted_step_count = 60 / SIMULATED_STEP_SECONDS
    assert time_limited_run.trainer.state.iteration == budgeted_step_count + time_limited_run.session_count


def test_the_learning_rate_schedule_ends_at_the_time_limit(time_limited_run):
    remaining_fraction = SIMULATED_STEP_SECONDS / 60
    learning_rate = time_limited_run.trainer.optimizer.param_groups[0]["lr"]
    assert learning_rate == pytest.approx(0.1 * (0.01 + remaining_fraction))
