"""Shared test helpers: running bundles and commands, and writing files as other tools do."""

import csv
import json
import multiprocessing
import os
import runpy
import sys
import tempfile
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from unittest.mock import patch

import nibabel as nib
import numpy as np
import psutil
import pytest
from PIL import Image

from monai_ext.__main__ import main
from monai_ext.cases import CaseList
from monai_ext.cases.phantoms import make_phantom
from monai_ext.config import find_bundle, open_bundle
from monai_ext.config.locations import CONFIG_FILENAMES_BY_JOB
from monai_ext.io.case_reader import read_case
from monai_ext.runtime.errors import InputError, unwrap_input_errors

AUTO = "auto_seg"
BRATS = "brats_mgf"
LIVER = "lits_mimo_fan"
BUS = "bus_attention_unet"
ISIC = "isic_attention_unet"
PAPER_BUNDLES = [BRATS, LIVER, BUS, ISIC]
BUNDLES = [*PAPER_BUNDLES, AUTO]
REPOSITORY_ROOT = Path(__file__).parents[1]
AFFINE = np.array([[-1.0, 0, 0, 20], [0, -1.0, 0, 30], [0, 0, 4.0, -10], [0, 0, 0, 1]])
BRATS_2021_SUFFIXES = ["_t1", "_t1ce", "_t2", "_flair", "_seg"]
BRATS_2023_SUFFIXES = ["-t1n", "-t1c", "-t2w", "-t2f", "-seg"]
CPU_FLOAT32 = {"device": "cpu", "amp": False}


@cache
def load_bundle_task(bundle):
    return open_bundle(bundle).parser.get_parsed_content("task")


def make_small_run_overrides(bundle):
    """Return overrides that keep a run short, and identical on any machine."""
    if bundle == AUTO:
        return {**CPU_FLOAT32, "batch_size": 2, "patch_size": [32, 32, 8], "network_def#channels": [8, 16, 16]}
    input_size = {"presets#small#size": [32, 32]} if load_bundle_task(bundle).is_2d else {"patch_size": 32}
    return {"preset": "small", **CPU_FLOAT32, "batch_size": 8, **input_size}


def train_bundle(bundle, dataset_dir, output_dir, overlays=(), **overrides):
    """Train a small model, for one epoch by default, and return the workflow."""
    overrides = make_small_run_overrides(bundle) | {"epochs": 1} | overrides
    config_files = ["train.json", *overlays]
    workflow = open_bundle(bundle, config_files, dataset_dir=dataset_dir, output_dir=output_dir, **overrides)
    workflow.run()
    return workflow


def export_without_onnx(*arguments):
    """Run ``export`` for a test of its other files. The conversion to ONNX is most of an export's time."""
    with patch("monai_ext.commands.export.write_onnx"):
        main(["export", *map(str, arguments)])


def _run_job_with_model(job, bundle, **overrides):
    open_bundle(bundle, CONFIG_FILENAMES_BY_JOB[job], **CPU_FLOAT32, **overrides).run()


def evaluate_bundle(bundle, dataset_dir, ckpt, output_dir="scores", **overrides):
    """Evaluate a model, and return the content of ``summary.json``."""
    _run_job_with_model("evaluation", bundle, dataset_dir=dataset_dir, ckpt=ckpt, output_dir=output_dir, **overrides)
    return read_json(Path(output_dir) / "summary.json")


def run_bundle_inference(bundle, dataset_dir, ckpt, output_dir="masks", **overrides):
    """Save a model's masks, and return their directory."""
    _run_job_with_model("inference", bundle, dataset_dir=dataset_dir, ckpt=ckpt, output_dir=output_dir, **overrides)
    return Path(output_dir)


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def read_csv_rows(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8").splitlines()))


@contextmanager
def assert_raises_input_error(*fragments):
    """Assert that the block raises an ``InputError``, which MONAI may wrap, whose message has all ``fragments``."""
    with pytest.raises(InputError) as error_info, unwrap_input_errors():
        yield
    message = str(error_info.value)
    for fragment in fragments:
        assert str(fragment) in message or str(fragment) in message.replace(os.sep, "/")


def save_nifti(path, array, affine=AFFINE):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(array, affine), path)
    return Path(path)


def save_image_2d(path, image, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image)
    image.save(path, **options)
    return Path(path)


def load_mask(path):
    if Path(path).suffix == ".png":
        return np.asarray(Image.open(path))
    return np.asarray(nib.load(path).dataobj)


def make_bundle_phantom(bundle, seed=0):
    task = load_bundle_task(bundle)
    return make_phantom(task, seed, (48, 40, 1) if task.is_2d else (40, 36, 6))


def write_brats(directory, name, suffixes=BRATS_2021_SUFFIXES, label_values=(0, 1, 2, 4), seed=0, extension=".nii.gz"):
    """Write a case whose necrosis, oedema and enhancing tumour have ``label_values[1:]``."""
    image, label = make_bundle_phantom(BRATS, seed)
    for suffix, array in zip(suffixes, [*image, np.uint8(label_values)[label]]):
        save_nifti(Path(directory) / name / f"{name}{suffix}{extension}", array)
    return image, label


def read_case_arrays(bundle, source=".", **options):
    """Return each case's image array and label array, by id."""
    task = load_bundle_task(bundle)
    arrays = {}
    for case in CaseList(task, source, **options):
        image, label = read_case(case, task)
        arrays[case.id] = (image.array, None if label is None else label.array[0])
    return arrays


def compute_binary_dice(first_mask, second_mask):
    return 2 * np.sum(first_mask & second_mask) / (np.sum(first_mask) + np.sum(second_mask))


def make_bundle_arguments(job, bundle, **options):
    """Return the arguments after ``python -m`` that run a bundle's job through MONAI's runner."""
    paths = [str(find_bundle(bundle) / "configs" / filename) for filename in CONFIG_FILENAMES_BY_JOB[job]]
    arguments = ["monai.bundle", "run", job, "--config_file", paths[0] if len(paths) == 1 else str(paths)]
    for name, value in options.items():
        arguments += [f"--{name}", str(value)]
    return arguments


def _run_as_main_module(arguments, working_directory, environment, log_path, prepare):
    os.chdir(working_directory)
    os.environ.update(environment)
    with open(log_path, "wb") as log_file:
        os.dup2(log_file.fileno(), 1)
        os.dup2(log_file.fileno(), 2)
    if prepare:
        prepare()
    sys.argv = list(arguments)
    try:
        runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
    except (Exception, KeyboardInterrupt):
        sys.excepthook(*sys.exc_info())
        sys.exit(1)


def get_process_context():
    """Return a multiprocessing context. A fork server, which Windows lacks, saves the import of MONAI."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.support", "monai_ext.jobs", "matplotlib.figure", "torch._dynamo"])
    return context


def run_python_module(*arguments, prepare=None):
    """Run ``python -m ...`` in another process, after calling ``prepare`` there. Return its exit code and output."""
    with tempfile.TemporaryDirectory() as log_directory:
        log_path = Path(log_directory, "output.log")
        process_arguments = (list(map(str, arguments)), os.getcwd(), dict(os.environ), log_path, prepare)
        process = get_process_context().Process(target=_run_as_main_module, args=process_arguments)
        process.start()
        process.join()
        return process.exitcode, log_path.read_text(encoding="utf-8", errors="replace")


def kill_process():
    """End this process without any cleanup, as SIGKILL does."""
    psutil.Process().kill()


def create_symlink(path, target):
    """Create a symbolic link, or skip the test where that needs a privilege, as on Windows."""
    with suppress(OSError):
        Path(path).symlink_to(target)
    if not Path(path).is_symlink():
        pytest.skip("cannot create symbolic links")
