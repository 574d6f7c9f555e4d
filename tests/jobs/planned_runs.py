"""Helpers for interrupting planned runs, and resuming them on other hardware."""

from unittest.mock import patch

from monai_ext.planning import Hardware
from tests.synthetic_data import make_lesion, write_cases

SLOW_HARDWARE = Hardware("one core", 1e9)
FAST_HARDWARE = Hardware("many cores", 1e10)


def write_large_images(directory):
    """Write six cases that are large enough for the hardware to affect their plan."""
    write_cases(directory, [make_lesion(seed, (128, 128), 30) for seed in range(6)])


def simulate_hardware(hardware):
    return patch.object(Hardware, "from_device", lambda _: hardware)
