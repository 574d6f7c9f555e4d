"""Inference from image files to mask files, against a MONAI pipeline with the same network, precision and crop."""

import copy
import os
from functools import partial

import torch
from monai import transforms
from monai.data import DataLoader, Dataset
from monai.engines import SupervisedEvaluator
from monai.inferers import SimpleInferer

from benchmarks import monai_baseline
from benchmarks.environment import (
    BRATS,
    DEVICE,
    HAS_CUDA,
    INFERENCE_CONFIGS,
    ISIC,
    OptimizedNetworkWrapper,
    get_isic_input_size,
    make_slice_inferer,
)
from benchmarks.generated_data import DatasetSpec
from benchmarks.timing import format_shape, format_timing_row, measure_median_seconds, suppress_output
from monai_ext.config import open_bundle

TRAINING_MINUTES = 0.3
TRAINING_DATASETS = [DatasetSpec(BRATS, 20, (240, 240, 39)), DatasetSpec(ISIC, 200, (600, 450, 1))]
CASE_COUNT_FACTOR = 4 if HAS_CUDA else 1
INFERENCE_DATASETS = [
    DatasetSpec(BRATS, 4 * CASE_COUNT_FACTOR, (240, 240, 155)),
    DatasetSpec(ISIC, 50 * CASE_COUNT_FACTOR, (3000, 2000, 1)),
    DatasetSpec(ISIC, 200 * CASE_COUNT_FACTOR, (600, 450, 1)),
]
MAX_LOADER_WORKER_COUNT = 8


def make_slice_stack_baseline(task):
    """Return MONAI's ``SliceInferer`` for volumes of 1 mm slices, with neighboring slices as extra channels."""

    def infer_volume(volume, network):
        context_indices = task.compute_context_indices(volume.shape[-1], 1.0)
        shifted_volumes = [volume[..., slice_indices] for slice_indices in context_indices.T]
        return make_slice_inferer()(torch.cat(shifted_volumes, 1), network)

    return infer_volume


def make_baseline_preprocessing(bundle):
    if bundle == BRATS:
        *spatial_transforms, normalization = monai_baseline.make_brats_preprocessing(["image"])
    else:
        *spatial_transforms, normalization = monai_baseline.make_isic_preprocessing(["image"], get_isic_input_size())

    def normalize_untraced(case):
        """Normalize without recording the operation, because inverting it would corrupt the prediction."""
        case["image"].array = normalization.normalizer(case["image"].as_tensor())
        return case

    return transforms.Compose([*spatial_transforms, normalize_untraced])


def make_baseline_postprocessing(bundle, preprocessing, output_directory):
    mask_transforms = [
        transforms.AsDiscreted("pred", threshold=0.0),
        transforms.Lambdad("pred", lambda region_masks: region_masks.sum(0, keepdim=True)),
    ]
    inversion = transforms.Invertd("pred", preprocessing, "image", nearest_interp=False)
    writer = transforms.SaveImaged(
        "pred",
        output_dir=output_directory,
        output_ext=".nii.gz" if bundle == BRATS else ".png",
        output_dtype="uint8",
        resample=False,
        print_log=False,
    )
    if bundle == BRATS:  # a crop is cheapest to invert on the mask
        return transforms.Compose([*mask_transforms, inversion, writer])
    # Upsample the logits, as monai_ext does, for a smooth contour.
    return transforms.Compose([transforms.EnsureTyped("pred"), inversion, *mask_transforms, writer])


def run_baseline_inference(bundle, task, network, dataset_directory, output_directory):
    if bundle == BRATS:
        cases = monai_baseline.list_brats_cases(dataset_directory)
        inferer = make_slice_stack_baseline(task)
    else:
        cases = monai_baseline.list_isic_cases(dataset_directory)
        inferer = SimpleInferer()
    preprocessing = make_baseline_preprocessing(bundle)
    postprocessing = make_baseline_postprocessing(bundle, preprocessing, output_directory)
    dataset = Dataset([{"image": case["image"]} for case in cases], preprocessing)
    loader = DataLoader(dataset, num_workers=min(MAX_LOADER_WORKER_COUNT, os.cpu_count() // 2))
    SupervisedEvaluator(DEVICE, loader, network, inferer=inferer, postprocessing=postprocessing).run()


def run_monai_ext_inference(bundle, run_directory, dataset_directory, output_directory):
    overrides = {"dataset_dir": dataset_directory, "ckpt": run_directory, "output_dir": output_directory}
    open_bundle(bundle, INFERENCE_CONFIGS, **overrides).run()


def load_first_mask(directory):
    """Return the foreground of the first mask. It must not be empty, since an empty mask is unusually fast to write."""
    path = min(path for path in directory.rglob("*") if path.suffix in (".gz", ".png"))
    mask = transforms.LoadImage()(path) > 0
    if not mask.any():
        raise RuntimeError(f"{path} is empty, so the timing would be optimistic. Increase TRAINING_MINUTES.")
    return mask


def compute_first_mask_dice(baseline_directory, monai_ext_directory):
    baseline_mask = load_first_mask(baseline_directory)
    monai_ext_mask = load_first_mask(monai_ext_directory)
    return float(2 * (baseline_mask & monai_ext_mask).sum() / (baseline_mask.sum() + monai_ext_mask.sum()))


def measure_inference_row(context, spec, run_baseline, run_monai_ext):
    """Time both pipelines, which take a data set's directory and an output directory, on the data set ``spec``."""
    dataset_directory = context.get_or_create_dataset(spec)
    baseline_directory = context.make_temporary_directory()
    monai_ext_directory = context.make_temporary_directory()
    with suppress_output():
        baseline_seconds = measure_median_seconds(partial(run_baseline, dataset_directory, baseline_directory))
        monai_ext_seconds = measure_median_seconds(partial(run_monai_ext, dataset_directory, monai_ext_directory))
    baseline_name = "Stock `SliceInferer`, cropped" if spec.bundle == BRATS else "Stock evaluator"
    dice = compute_first_mask_dice(baseline_directory, monai_ext_directory)
    return format_timing_row(
        f"Inference, {spec.case_count} cases of {format_shape(spec.shape)}, per case",
        f"{baseline_name} (Dice {dice:.2f} to ours)",
        baseline_seconds / spec.case_count,
        monai_ext_seconds / spec.case_count,
        "ms",
    )


def iter_bundle_inference_rows(context, training_spec):
    """Train briefly on ``training_spec``, then yield a row for each inference data set of its bundle."""
    bundle = training_spec.bundle
    run_directory = context.make_temporary_directory()
    overrides = {
        "dataset_dir": context.get_or_create_dataset(training_spec),
        "cache_dir": context.scratch_directory,
        "output_dir": run_directory,
        "max_minutes": TRAINING_MINUTES,
    }
    with suppress_output():
        workflow = open_bundle(bundle, **overrides)
        workflow.run()
    task = workflow.parser.get_parsed_content("task")
    network = OptimizedNetworkWrapper(copy.deepcopy(workflow.parser.get_parsed_content("network_def")))
    run_baseline = partial(run_baseline_inference, bundle, task, network)
    run_monai_ext = partial(run_monai_ext_inference, bundle, run_directory)
    for spec in INFERENCE_DATASETS:
        if spec.bundle == bundle:
            yield measure_inference_row(context, spec, run_baseline, run_monai_ext)


def iter_inference_rows(context):
    for training_spec in TRAINING_DATASETS:
        if training_spec.bundle in context.options.bundles:
            yield from iter_bundle_inference_rows(context, training_spec)
