"""The allocation of random values to a list of augmentations."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from monai_ext.transforms.augmentations.base import Augmentation, RandomGate

RandomValueConsumer = Augmentation | RandomGate


class RandomValueLayout:
    """Assigns a range of columns in a matrix of random values to each augmentation and gate.

    Args:
        augmentations: all augmentations.
        shared_draw_consumers: the augmentations and gates whose values come first, in this order, from a single draw.
            Every other one follows with a separate draw, so that adding it changes no value before it.
    """

    def __init__(
        self, augmentations: Sequence[Augmentation], shared_draw_consumers: Sequence[RandomValueConsumer]
    ) -> None:
        self._leading_consumers = list(shared_draw_consumers)
        self._appended_consumers: list[RandomValueConsumer] = []
        # Indices stand for the consumers, since torch.compile cannot trace a dictionary that is keyed by objects.
        self._consumer_indices: list[tuple[int, int | None]] = []
        for augmentation in augmentations:
            gate_index = None if augmentation.gate is None else self._register_consumer(augmentation.gate)
            self._consumer_indices.append((self._register_consumer(augmentation), gate_index))

    def _register_consumer(self, consumer: RandomValueConsumer) -> int:
        """Return the index of ``consumer``, after appending it if it is new."""
        consumers = self._leading_consumers + self._appended_consumers
        for index, registered_consumer in enumerate(consumers):
            if registered_consumer is consumer:
                return index
        self._appended_consumers.append(consumer)
        return len(consumers)

    def _get_draw_widths(self, channel_count: int, sequence_count: int) -> list[int]:
        """Return the number of columns of each draw. The first has room for every channel to be a sequence."""
        leading_width = sum([consumer.count_random_values(channel_count) for consumer in self._leading_consumers])
        return [leading_width] + [consumer.count_random_values(sequence_count) for consumer in self._appended_consumers]

    def sample_values(self, image: Tensor, sequence_count: int) -> Tensor:
        """Return one row of uniform values from -1 to 1 for each sample of ``image`` ``(B, C, ...)``."""
        widths = self._get_draw_widths(image.shape[1], sequence_count)
        draws = [torch.rand(len(image), width, device=image.device) for width in widths]
        values = draws[0] if len(draws) == 1 else torch.cat(draws, 1)
        return values * 2 - 1

    def _compute_columns(self, total_width: int, sequence_count: int) -> list[tuple[int, int]]:
        """Return each consumer's first column and column count. The appended consumers have the last columns."""
        leading_counts = [consumer.count_random_values(sequence_count) for consumer in self._leading_consumers]
        appended_counts = [consumer.count_random_values(sequence_count) for consumer in self._appended_consumers]
        columns = []
        for start, counts in ((0, leading_counts), (total_width - sum(appended_counts), appended_counts)):
            for count in counts:
                columns.append((start, count))
                start += count
        return columns

    def split_values(
        self, augmentations: Sequence[Augmentation], values: Tensor, sequence_count: int
    ) -> list[tuple[Augmentation, Tensor]]:
        """Return each enabled augmentation with its columns of ``values``, zeroed where its gate is closed."""
        columns = self._compute_columns(values.shape[1], sequence_count)
        values_by_gate_index: dict[int | None, Tensor] = {None: values}
        assignments = []
        for augmentation, (index, gate_index) in zip(augmentations, self._consumer_indices):
            if not augmentation.is_enabled:
                continue
            if augmentation.gate is not None and gate_index is not None and gate_index not in values_by_gate_index:
                is_selected = augmentation.gate.select_samples(values.narrow(1, *columns[gate_index]))
                values_by_gate_index[gate_index] = values * is_selected  # one kernel for all users of the gate
            assignments.append((augmentation, values_by_gate_index[gate_index].narrow(1, *columns[index])))
        return assignments
