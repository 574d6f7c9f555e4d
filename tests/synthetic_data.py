"""Small synthetic datasets whose labels a test specifies."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from monai_ext.cases import Split
from monai_ext.planning import Hardware, compute_fingerprint, make_plan
from tests.support import save_image_2d, save_nifti

ONE_CPU_CORE = Hardware("1 CPU core", 40e9)


def make_ball(shape, center, radius):
    """Return a boolean array. ``radius`` is in voxels: one number, or one per axis."""
    offsets = np.moveaxis(np.indices(shape), 0, -1) - np.asarray(center)
    return np.square(offsets / radius).sum(-1) <= 1


def make_lesion(seed, shape=(32, 32), radius=6):
    """Return a uint8 label with one lesion near the center."""
    center = np.array(shape) * np.random.default_rng(seed).uniform(0.4, 0.6, len(shape))
    return make_ball(shape, center, radius + seed % 3).astype(np.uint8)


def make_nested_label(seed, shape=(32, 32)):
    """Return a uint8 label with class 2 inside class 1."""
    label = make_lesion(seed, shape)
    return label + ndimage.binary_erosion(label, iterations=3)


def make_offset_pair(seed, offset, shape=(96, 16, 16)):
    """Return a uint8 label with class 1 at ``-offset`` and class 2 at ``+offset`` from a point near the center."""
    center = np.divide(shape, 2) + np.random.default_rng(seed).uniform(-2, 2, len(shape))
    radius = (0.8, 4, 4)[: len(shape)]
    first_mask = make_ball(shape, center - offset, radius)
    second_mask = make_ball(shape, center + offset, radius)
    return (first_mask + 2 * second_mask).astype(np.uint8)


def add_ignore_border(label, value=255, dtype=np.uint8):
    """Return ``label`` with ``value`` in a band of two voxels around its foreground."""
    border = ndimage.binary_dilation(label, iterations=2) & (label == 0)
    return np.where(border, value, label.astype(int)).astype(dtype)


def make_image(label, seed):
    """Return uint8 noise that is brighter where ``label`` is not zero."""
    noise = np.random.default_rng(seed).integers(0, 60, label.shape)
    return (40 + noise + 120 * (label != 0)).astype(np.uint8)


def make_affine(spacing):
    """Return a diagonal affine with a nonzero origin, so that it does not count as a placeholder."""
    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = -20
    return affine


def write_case(directory, name, label, seed=0, spacing=(1.5, 1.5, 1.5), image=None):
    """Write ``images/NAME`` and ``masks/NAME``: PNG for a 2D ``label``, and otherwise NIfTI."""
    if image is None:
        image = make_image(label, seed)
    for subdirectory, array in (("images", image), ("masks", label)):
        if label.ndim == 2:
            save_image_2d(Path(directory, subdirectory, f"{name}.png"), array)
        else:
            save_nifti(Path(directory, subdirectory, f"{name}.nii"), array, make_affine(spacing))


def write_cases(directory, labels, **options):
    """Write the cases ``c00``, ``c01``, ... with ``write_case``, and return ``directory``."""
    for index, label in enumerate(labels):
        write_case(directory, f"c{index:02}", label, index, **options)
    return directory


def write_ct_cases(directory, labels):
    """Write volumes in Hounsfield units whose intensities do not depend on ``labels``, and return ``directory``."""
    for index, label in enumerate(labels):
        image = make_image(make_lesion(index, label.shape), index).astype(np.int16) + 10 * index - 100
        image[:4] = -1000
        write_case(directory, f"c{index:02}", label, image=image)
    return directory


def plan_dataset(directory, split=None, labels=None, max_minutes=4):
    """Return the planned values for one CPU core. By default, no case is held out."""
    data_options = {"dataset_dir": directory, "labels": labels}
    fingerprint = compute_fingerprint(data_options, split=split or Split(fold="all"))
    return make_plan(fingerprint, ONE_CPU_CORE, {"max_minutes": max_minutes}).values
