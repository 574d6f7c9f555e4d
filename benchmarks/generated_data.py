"""Generated data sets with the sizes and file formats of the real ones."""

import math
import tempfile
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from nibabel.affines import from_matvec
from PIL import Image

from benchmarks.environment import BRATS, load_bundle_task
from monai_ext.cases.phantoms import make_phantom
from monai_ext.io.grid import Grid
from monai_ext.io.nifti import write_nifti
from monai_ext.runtime.threads import map_in_parallel

BRAIN_PHANTOM_SHAPE = (170, 190)  # covers the same fraction of a 240×240 slice as a real brain
MAX_PHANTOM_SIZE = 600
BRATS_DEPTH_MM = 155
CT_FIELD_OF_VIEW_MM = 380
CT_SLICE_SPACING_MM = 3
ORIGIN_MM = (-120, -120, -70)  # an identity affine would be detected as a placeholder
SHIFTS_PER_AXIS = 5
CASES_PER_PHANTOM = SHIFTS_PER_AXIS**2
VOLUME_SHIFT_VOXELS = 8
IMAGE_2D_SHIFT_PIXELS = 24


class DatasetSpec(NamedTuple):
    """``case_count`` cases for the task of ``bundle``, of ``shape`` ``(X, Y, Z)``."""

    bundle: str
    case_count: int
    shape: tuple[int, int, int]


def _compute_shift(case_index, step_size):
    """Return the in-plane shift that distinguishes a case from the other copies of its phantom."""
    row_index, column_index = divmod(case_index % CASES_PER_PHANTOM, SHIFTS_PER_AXIS)
    return step_size * column_index, step_size * row_index


def _write_2d_case(directory, case_index, image, label, spec):
    def convert_to_shifted_pixels(array):
        return np.roll(array[..., 0].T, _compute_shift(case_index, IMAGE_2D_SHIFT_PIXELS), (0, 1)).squeeze()

    case_id = f"ISIC_{case_index:07d}"
    size = spec.shape[:2]
    Image.fromarray(convert_to_shifted_pixels(image)).resize(size).save(directory / f"{case_id}.jpg", quality=90)
    mask = Image.fromarray(255 * convert_to_shifted_pixels(label))
    mask.resize(size, Image.Resampling.NEAREST).save(directory / f"{case_id}_segmentation.png")


def _write_3d_case(directory, case_index, image, label, spec, channel_names):
    if spec.bundle == BRATS:
        file_stems = [f"BraTS2021_{case_index:05d}_{suffix}" for suffix in (*channel_names, "seg")]
        label = label + (label == 3)  # BraTS 2021 stores enhancing tumor as 4
        spacing = [1, 1, BRATS_DEPTH_MM / spec.shape[2]]
    else:
        file_stems = [f"volume-{case_index}", f"segmentation-{case_index}"]
        pixel_size = CT_FIELD_OF_VIEW_MM / spec.shape[0]
        spacing = [pixel_size, pixel_size, CT_SLICE_SPACING_MM]
    grid = Grid(spec.shape, from_matvec(np.diag(spacing), ORIGIN_MM))
    shift = _compute_shift(case_index, VOLUME_SHIFT_VOXELS)
    for file_stem, array in zip(file_stems, (*image, label)):
        padding = [(0, target_size - size) for target_size, size in zip(spec.shape, array.shape)]
        write_nifti(directory / f"{file_stem}.nii.gz", np.roll(np.pad(array, padding), shift, (0, 1)), grid)


def write_dataset(directory, spec):
    """Write the cases of ``spec``. They are shifted copies of a few phantoms, so large sets are fast to generate."""
    task = load_bundle_task(spec.bundle)
    in_plane_shape = BRAIN_PHANTOM_SHAPE if spec.bundle == BRATS else np.minimum(spec.shape[:2], MAX_PHANTOM_SIZE)
    phantom_count = math.ceil(spec.case_count / CASES_PER_PHANTOM)
    phantoms = [make_phantom(task, seed, (*in_plane_shape, spec.shape[2])) for seed in range(phantom_count)]

    def write_case(case_index):
        image, label = phantoms[case_index // CASES_PER_PHANTOM]
        if task.is_2d:
            _write_2d_case(directory, case_index, image, label, spec)
        else:
            _write_3d_case(directory, case_index, image, label, spec, task.channels)

    list(map_in_parallel(write_case, range(spec.case_count)))


@dataclass
class BenchmarkContext:
    """The directories and the command-line options of a benchmark. ``dataset_root`` may persist between runs."""

    dataset_root: Path
    scratch_directory: Path
    options: Namespace | None = None

    def make_temporary_directory(self):
        return Path(tempfile.mkdtemp(dir=self.scratch_directory))

    def get_or_create_dataset(self, spec):
        """Return the directory of the data set ``spec``, which is generated on first use."""
        shape_text = "x".join(map(str, spec.shape))
        directory = self.dataset_root.absolute() / f"{spec.bundle}_{spec.case_count}_{shape_text}"
        completion_marker = directory / "done"
        if not completion_marker.exists():
            directory.mkdir(parents=True, exist_ok=True)
            write_dataset(directory, spec)
            completion_marker.touch()
        return directory
