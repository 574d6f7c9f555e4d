"""The ``batch`` and ``output`` that ``FastTrainer`` passes to postprocessing, metrics and handlers."""

import copy
from unittest.mock import Mock

import pytest
import torch
from ignite.engine import Events
from monai.data import MetaTensor, list_data_collate
from monai.engines import SupervisedTrainer
from monai.engines.utils import IterationEvents
from monai.handlers import MeanDice, from_engine
from monai.losses import DeepSupervisionLoss, DiceCELoss
from monai.networks.layers import Conv
from monai.transforms import Activationsd, AsDiscreted, Compose

from monai_ext.engines import FastTrainer
from monai_ext.networks import MultiScaleAttentionUnet
from tests.trainer_helpers import make_small_trainer

EPOCH_COUNT = 2
STEPS_PER_EPOCH = 2
PRE_BACKWARD_EVENTS = [IterationEvents.FORWARD_COMPLETED, IterationEvents.LOSS_COMPLETED]
OUTER_EVENTS = [IterationEvents.BACKWARD_COMPLETED, IterationEvents.MODEL_COMPLETED, Events.ITERATION_COMPLETED]


def convert_to_comparable(value):
    """Return the types, values and metadata in ``value`` as nested dictionaries, which ``assert_close`` accepts."""
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {(type(value), key): convert_to_comparable(item) for key, item in items}
    if isinstance(value, MetaTensor):
        name = str(value.meta.get("name"))
        return {"values": convert_to_comparable(value.as_tensor()), "affine": value.affine, name: value.is_batch}
    if isinstance(value, str):
        return {value: 0}
    return {type(value): copy.deepcopy(torch.as_tensor(value).detach())}


def make_cases(spatial_shape):
    cases = []
    for index in range(6):
        image = MetaTensor(torch.randn(1, *spatial_shape), torch.eye(4) * (index + 1), {"name": f"case{index}"})
        label = torch.cat([image <= 0, image > 0]).float()
        cases.append({"image": image, "label": label, "id": f"id{index}"})
    return cases


def make_scoring_options():
    return {
        "postprocessing": Compose([Activationsd("pred", softmax=True), AsDiscreted("pred", argmax=True, to_onehot=2)]),
        "key_train_metric": {"dice": MeanDice(output_transform=from_engine(["pred", "label"]))},
    }


def record_states(trainer_class, initial_network, cases, has_deep_supervision, events):
    """Train a copy of ``initial_network``, and return the batch, output and Dice that handlers of ``events`` read."""
    network = copy.deepcopy(initial_network)
    optimizer = torch.optim.SGD(network.parameters(), 0.01)
    batches = [list_data_collate(cases[:4]), list_data_collate(cases[4:])]
    loss = DiceCELoss(softmax=True)
    options = make_scoring_options()
    if has_deep_supervision:
        loss = DeepSupervisionLoss(loss)
        options = {}
    trainer = trainer_class("cpu", EPOCH_COUNT, batches, network, optimizer, loss, amp=False, **options)
    states = {}

    def record_state(engine):
        values = [engine.state.batch, engine.state.output, engine.state.metrics.get("dice", 0)]
        states[len(states), engine.last_event_name] = convert_to_comparable(values)

    for event in events:
        trainer.add_event_handler(event, record_state)
    trainer.run()
    return states


@pytest.mark.parametrize(("spatial_dims", "has_deep_supervision"), [(2, False), (3, False), (2, True)])
@pytest.mark.parametrize("step_events", [OUTER_EVENTS, PRE_BACKWARD_EVENTS + OUTER_EVENTS], ids=["outer", "all"])
def test_handlers_read_the_same_state_as_from_supervised_trainer(spatial_dims, has_deep_supervision, step_events):
    if has_deep_supervision:
        cases = make_cases([32] * spatial_dims)
        network = MultiScaleAttentionUnet(spatial_dims, 1, 2, channels=[4] * 5)
    else:
        cases = make_cases([4] * spatial_dims)
        network = Conv[Conv.CONV, spatial_dims](1, 2, 1)
    events = [*step_events, Events.EPOCH_COMPLETED]
    expected_states = record_states(SupervisedTrainer, network, cases, has_deep_supervision, events)
    states = record_states(FastTrainer, network, cases, has_deep_supervision, events)
    assert len(states) == EPOCH_COUNT * (STEPS_PER_EPOCH * len(step_events) + 1)
    torch.testing.assert_close(states, expected_states, atol=1e-4, rtol=1e-3)


@pytest.fixture
def decollate_mock(monkeypatch):
    decollate_mock = Mock(side_effect=lambda batch: [batch])
    monkeypatch.setattr("monai_ext.engines.lazy_state.Decollated", lambda **options: decollate_mock)
    return decollate_mock


def test_an_unread_output_is_not_decollated(decollate_mock):
    make_small_trainer(epochs=1).run()
    decollate_mock.assert_not_called()


def test_an_output_is_decollated_once_for_all_reads(decollate_mock):
    trainer = make_small_trainer(epochs=1)
    trainer.run()
    assert trainer.state.output is trainer.state.output
    decollate_mock.assert_called_once()
