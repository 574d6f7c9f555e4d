"""Small trainers for the tests of the training step on each device."""

import io
from contextlib import redirect_stdout
from typing import NamedTuple

import torch
from ignite.engine import Events

from monai_ext.engines import FastTrainer
from monai_ext.handlers import ExponentSchedule, RateSchedule
from monai_ext.losses import FocalTverskyLoss
from monai_ext.networks import MGFNet
from monai_ext.transforms import BatchAugment


class TrainingResult(NamedTuple):
    trainer: FastTrainer
    weights: dict[str, torch.Tensor]
    output_lines: list[str]


def make_random_batches(batch_sizes=(4, 4, 4)):
    """Return one batch of 2-channel 16×16 images for each size. The label is a threshold of the first channel."""
    batches = []
    for batch_index, batch_size in enumerate(batch_sizes):
        generator = torch.Generator().manual_seed(batch_index)
        image = torch.randn(batch_size, 2, 16, 16, generator=generator)
        batches.append({"image": image, "label": (image[:, :1] > 0.5).float()})
    return batches


def make_small_trainer(device="cpu", epochs=3, learning_rate=0.1, data_loader=None, loss=None, network=None, **options):
    """Return a seeded trainer, which is eager and in float32 unless ``options`` say otherwise."""
    torch.manual_seed(0)
    network = network or MGFNet(2, 2, 1, channels=(8,), decoder_channels=(8,))
    optimizer = torch.optim.SGD(network.parameters(), learning_rate, momentum=0.9)
    data_loader = data_loader or make_random_batches()
    loss = loss or FocalTverskyLoss(sigmoid=True)
    options = {"amp": False, "compile": False, "cuda_graph": False} | options
    return FastTrainer(device, epochs, data_loader, network, optimizer, loss, **options)


def make_scheduled_trainer(device, batch_sizes, **options):
    """Return a trainer with augmentation, and with schedules of the focal exponent and the learning rate."""
    augmentation = BatchAugment(flips=(0,), contrast=0.2, divisor=16)
    batches = make_random_batches(batch_sizes)
    trainer = make_small_trainer(device, data_loader=batches, augmentation=augmentation, **options)
    ExponentSchedule(trainer.loss_function, start=0.3, step=0.3, every=1).attach(trainer)
    RateSchedule(trainer.optimizer, cool_down=1.0).attach(trainer)
    return trainer


def make_stochastic_trainer(device, **options):
    """Return a trainer whose network has batch statistics and dropout."""
    torch.manual_seed(0)
    network = torch.nn.Sequential(
        torch.nn.Conv2d(2, 8, 3, padding=1),
        torch.nn.BatchNorm2d(8),
        torch.nn.Dropout(0.3),
        torch.nn.ReLU(),
        torch.nn.Conv2d(8, 1, 1),
    )
    return make_small_trainer(device, network=network, **options)


def train_and_get_weights(trainer):
    trainer.run()
    return trainer.network.state_dict()


def train_and_capture_output(trainer):
    """Run ``trainer`` and capture its standard output. Unlike ``capsys``, this works in a module-scoped fixture."""
    with redirect_stdout(io.StringIO()) as stdout:
        weights = train_and_get_weights(trainer)
    return TrainingResult(trainer, weights, stdout.getvalue().splitlines())


def record_after_each_step(trainer, read_value):
    """Return a list to which ``trainer`` appends ``read_value()`` after each step."""
    values = []
    trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: values.append(read_value()))
    return values


def read_single_stdout_line(capsys):
    (line,) = capsys.readouterr().out.splitlines()
    return line
