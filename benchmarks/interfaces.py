"""The speed of each way of calling a trained ``auto_seg`` model, on a small and on a large CT."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import monai_ext
from benchmarks.environment import AUTO, EVALUATION_CONFIGS, INFERENCE_CONFIGS, LIVER
from benchmarks.generated_data import DatasetSpec
from benchmarks.timing import (
    TableRow,
    format_duration,
    format_shape,
    measure_median_seconds,
    run_python_subprocess,
    suppress_output,
)
from monai_ext.config import open_bundle
from monai_ext.io.scan_reader import read_image
from monai_ext.transforms.image_statistics import compute_image_statistics
from tests.formats import make_dicom_slices, save_dicom

TRAINING_MINUTES = 0.3
TRAINING_CASE_COUNT = 10
TRAINING_DATASET = DatasetSpec(LIVER, TRAINING_CASE_COUNT, (128, 128, 40))
# Only the cases after the first TRAINING_CASE_COUNT are predicted, since those repeat the training cases.
INFERENCE_DATASETS = [
    DatasetSpec(LIVER, TRAINING_CASE_COUNT + 8, (128, 128, 40)),
    DatasetSpec(LIVER, TRAINING_CASE_COUNT + 2, (512, 512, 200)),
]
LABELS = "1=liver"
OUTPUT_FORMATS = ["default", "seg_nrrd", "dicom_seg", "rtstruct"]


class TimedCall(NamedTuple):
    """A function to time. Its duration is divided by ``case_count``."""

    description: str
    function: Callable[[], object]
    case_count: int = 1


def run_auto_seg_job(context, config_files, **overrides):
    """Run a job with a new output directory and an empty cache."""
    output_directory = context.make_temporary_directory()
    cache_directory = context.make_temporary_directory()
    open_bundle(AUTO, config_files, output_dir=output_directory, cache_dir=cache_directory, **overrides).run()


def make_held_out_datalist(dataset_directory, case_count):
    datalist = []
    for case_index in range(TRAINING_CASE_COUNT, case_count):
        image_path = dataset_directory / f"volume-{case_index}.nii.gz"
        label_path = dataset_directory / f"segmentation-{case_index}.nii.gz"
        datalist.append({"image": str(image_path), "label": str(label_path)})
    return datalist


def write_dicom_copies(directory, scan, copy_count):
    for copy_index in range(copy_count):
        series_uid = f"1.2.{copy_index + 3}"
        save_dicom(directory / f"case{copy_index}", make_dicom_slices(scan.array[0], scan.grid.affine, series_uid))


def iter_timed_calls(context, run_directory, spec):
    dataset_directory = context.get_or_create_dataset(spec)
    datalist = make_held_out_datalist(dataset_directory, spec.case_count)
    case_count = len(datalist)
    scan = read_image(dataset_directory / "volume-0.nii.gz")
    model = monai_ext.load(run_directory)
    dicom_directory = context.make_temporary_directory()
    write_dicom_copies(dicom_directory, scan, case_count)

    plan_arguments = ["-m", "monai_ext", "plan", dataset_directory, "--labels", LABELS]
    plan_arguments += ["--output_dir", context.make_temporary_directory()]
    plan_arguments += ["--cache_dir", context.make_temporary_directory()]
    run_plan = partial(run_python_subprocess, *plan_arguments)
    yield TimedCall(f"`plan` of {spec.case_count} cases, the whole process", run_plan)

    yield TimedCall("`monai_ext.load`", partial(monai_ext.load, run_directory))
    yield TimedCall("`model.predict` of a file", partial(model.predict, datalist[0]["image"]))
    yield TimedCall("`model.predict` of an array", partial(model.predict, np.array(scan.array[0]), scan.grid.spacing))
    yield TimedCall("Input validation within that", partial(compute_image_statistics, scan, is_2d=False))

    run_inference = partial(run_auto_seg_job, context, INFERENCE_CONFIGS, ckpt=run_directory)
    predict_from_nifti = partial(run_inference, datalist=datalist)
    yield TimedCall("`predict` from NIfTI, with its report, per case", predict_from_nifti, case_count)
    for output_format in OUTPUT_FORMATS:
        predict_from_dicom = partial(run_inference, dataset_dir=dicom_directory, output_format=output_format)
        yield TimedCall(f"The same from DICOM to `{output_format}`", predict_from_dicom, case_count)

    run_evaluation = partial(
        run_auto_seg_job, context, EVALUATION_CONFIGS, ckpt=run_directory, datalist=datalist, labels=LABELS
    )
    yield TimedCall("`evaluate`, with all scores and its report, per case", run_evaluation, case_count)


def measure_interface_rows(context, run_directory, spec):
    rows = []
    for call in iter_timed_calls(context, run_directory, spec):
        duration = format_duration(measure_median_seconds(call.function) / call.case_count, "ms")
        rows.append(TableRow(f"{call.description}, {format_shape(spec.shape)}", monai_ext_result=duration))
    return rows


def iter_interface_rows(context):
    run_directory = context.make_temporary_directory()
    with suppress_output():
        overrides = {"dataset_dir": context.get_or_create_dataset(TRAINING_DATASET), "labels": LABELS}
        open_bundle(AUTO, output_dir=run_directory, max_minutes=TRAINING_MINUTES, **overrides).run()
    for spec in INFERENCE_DATASETS:
        with suppress_output():
            rows = measure_interface_rows(context, run_directory, spec)
        yield from rows
