"""The report of masks that have more than one plausible interpretation."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from monai_ext.runtime.errors import InputError


class LabelAmbiguity(NamedTuple):
    """An ``observation`` about the masks, and the ``--labels`` value for each interpretation, by its condition."""

    observation: str
    interpretations: Mapping[str, str]

    def make_error(self) -> InputError:
        lines = [f"{self.observation} Specify the meaning of the masks."]
        for condition, labels in self.interpretations.items():
            lines.append(f"  - If {condition}: --labels '{labels}'")
        return InputError("\n".join(lines))
