"""The values of ``scored`` in ``summary.json``."""

from __future__ import annotations

from enum import Enum


class ScoredCases(str, Enum):
    """The cases to which a summary's scores refer. The values are stored in files and printed in reports."""

    TRAINING = "training cases"
    VALIDATION = "validation cases"
    HELD_OUT = "held-out cases"
    UNVERIFIED = "cases not known to be held out"
    GIVEN_MASKS = "given masks"
