"""The peak memory of predicting a 512×512×1000 CT with 100 classes: ``python -m benchmarks.many_classes``.

The model is auto_seg's plan for generated scans. By default, its spacing is that of the CT.
"""

import argparse
import math
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.environment import AUTO
from monai_ext.config import find_bundle, open_bundle
from monai_ext.io.grid import Grid
from monai_ext.io.nifti import write_nifti

CLASS_COUNT = 100
VOXEL_SIZE_MM = 0.8
BACKGROUND_HOUNSFIELD_VALUE = np.int16(-1000)
HOUNSFIELD_UNITS_PER_CLASS = np.int16(20)
TRAINING_CASE_COUNT = 5
TRAINING_MINUTES = 0.3
TRAINING_SHAPE = (96, 96, 96)
INFERENCE_SHAPE = (512, 512, 1000)


def make_many_class_scan(shape, seed, cube_size):
    """Return an image, a label and a grid of cubes with random classes. Each class has its own Hounsfield value."""
    cube_counts = [math.ceil(size / cube_size) for size in shape]
    label = np.random.default_rng(seed).integers(CLASS_COUNT + 1, size=cube_counts, dtype=np.uint8)
    for axis in range(3):
        label = label.repeat(cube_size, axis)
    label = label[tuple(map(slice, shape))]
    image = label.astype(np.int16) * HOUNSFIELD_UNITS_PER_CLASS + BACKGROUND_HOUNSFIELD_VALUE
    return image, label, Grid(shape, np.diag([VOXEL_SIZE_MM, VOXEL_SIZE_MM, VOXEL_SIZE_MM, 1]))


def train_model(work_directory, spacing):
    """Train on small generated scans, and return the run directory."""
    dataset_directory = work_directory / "data"
    run_directory = work_directory / "run"
    for seed in range(TRAINING_CASE_COUNT):
        image, label, grid = make_many_class_scan(TRAINING_SHAPE, seed, cube_size=16)
        write_nifti(dataset_directory / "images" / f"{seed}.nii.gz", image, grid)
        write_nifti(dataset_directory / "masks" / f"{seed}.nii.gz", label, grid)
    paths = {"dataset_dir": dataset_directory, "output_dir": run_directory, "cache_dir": work_directory / "cache"}
    open_bundle(AUTO, max_minutes=TRAINING_MINUTES, components=0.5, spacing=spacing, **paths).run()
    return run_directory


def write_large_scan(directory):
    image, _, grid = make_many_class_scan(INFERENCE_SHAPE, seed=9, cube_size=64)
    write_nifti(directory / "ct.nii.gz", image, grid)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spacing", default="0.8,0.8,0.8", help="the model's spacing, in mm")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = Path(temporary_directory)
        run_directory = train_model(work_directory, options.spacing)
        input_directory = work_directory / "input"
        write_large_scan(input_directory)
        command = [sys.executable, "-m", "monai.bundle", "run"]
        command += ["--config_file", find_bundle(AUTO) / "configs" / "inference.json", "--ckpt", run_directory]
        command += ["--dataset_dir", input_directory, "--output_dir", work_directory / "masks"]
        start_time = time.perf_counter()
        subprocess.run(command, check=True)
        elapsed_seconds = time.perf_counter() - start_time
        peak_bytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024  # Linux reports KiB
        print(f"Peak memory {peak_bytes / 1e9:.1f} GB, in {elapsed_seconds:.0f} s")


if __name__ == "__main__":
    main()
