"""The inference time of nnU-Net v2 and of a bundle: ``python -m benchmarks.nnunet BUNDLE DATA RUN OUT --bin BIN``.

Each is timed as a whole process. nnU-Net plans on the run's cases and predicts its test cases. Its weights stay
untrained: its time does not depend on them, and a comparably short training would not show its accuracy.
"""

import argparse
import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.environment import BRATS, BUS, DEVICE
from benchmarks.timing import format_timing_row, measure_median_seconds
from monai_ext.config import find_bundle, open_bundle
from monai_ext.io.case_reader import read_case
from monai_ext.io.images_2d import write_png
from monai_ext.io.nifti import write_nifti
from monai_ext.store.records import load_record

NNUNET_DATASET_NAME = "Dataset001_Peer"
NNUNET_DIRECTORY_VARIABLES = ("nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results")
NNUNET_CONFIGURATIONS_BY_BUNDLE = {BRATS: "3d_fullres", BUS: "2d"}
BRATS_REGIONS = {"whole tumor": [1, 2, 3], "tumor core": [1, 3], "enhancing": [3]}
SAVE_UNTRAINED_SCRIPT = """
import sys, torch
from nnunetv2.run.run_training import get_trainer_from_args
trainer = get_trainer_from_args("1", sys.argv[1], 0, device=torch.device("cpu"))
trainer.on_train_start()
trainer.on_train_end()
"""


def get_file_extension(task):
    return ".png" if task.is_2d else ".nii.gz"


def write_raw_case(case, task, subset_suffix, raw_directory):
    image, label = read_case(case, task)
    write_file = write_png if task.is_2d else write_nifti
    extension = get_file_extension(task)
    write_file(raw_directory / f"labels{subset_suffix}/{case.id}{extension}", label.array[0].squeeze(), image.grid)
    for channel_index, channel in enumerate(image.array):
        channel_path = raw_directory / f"images{subset_suffix}/{case.id}_{channel_index:04d}{extension}"
        voxels = channel.astype(np.uint8) if task.is_2d else channel
        write_file(channel_path, voxels.squeeze(), image.grid)


def make_dataset_json(task, split):
    """Return nnU-Net's ``dataset.json``. BraTS has overlapping regions, as in nnU-Net's own converter."""
    foreground_labels = {"lesion": 1} if task.is_2d else BRATS_REGIONS
    dataset_json = {
        "channel_names": dict(enumerate(task.channels)),
        "labels": {"background": 0, **foreground_labels},
        "numTraining": len(split["train"]) + len(split["validation"]),
        "file_ending": get_file_extension(task),
    }
    if not task.is_2d:
        dataset_json["regions_class_order"] = [2, 1, 3]
    return dataset_json


def write_nnunet_raw_dataset(bundle, dataset_directory, split, raw_directory):
    parser = open_bundle(bundle, dataset_dir=dataset_directory).parser
    task = parser.get_parsed_content("task")
    for case in parser.get_parsed_content("cases"):
        subset_suffix = "Ts" if case.id in split["test"] else "Tr"
        write_raw_case(case, task, subset_suffix, raw_directory)
    (raw_directory / "dataset.json").write_text(json.dumps(make_dataset_json(task, split)))


def run_command(output_directory, *arguments):
    """Run a command with nnU-Net's directories under ``output_directory``."""
    environment = os.environ | {name: str(output_directory / name) for name in NNUNET_DIRECTORY_VARIABLES}
    subprocess.run(list(map(str, arguments)), check=True, env=environment)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", choices=NNUNET_CONFIGURATIONS_BY_BUNDLE)
    for name in ("data", "run", "output"):
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    parser.add_argument("--bin", type=Path, required=True, help="the bin directory of an environment with nnunetv2")
    return parser.parse_args()


def main():
    options = parse_options()
    split = load_record(options.run / "run.json")["split"]
    raw_directory = options.output / "nnUNet_raw" / NNUNET_DATASET_NAME
    configuration = NNUNET_CONFIGURATIONS_BY_BUNDLE[options.bundle]
    dataset_arguments = ["-d", 1, "-c", configuration]
    execute = partial(run_command, options.output)

    if not any(options.output.glob("nnUNet_results/*/*/fold_0/checkpoint_final.pth")):
        write_nnunet_raw_dataset(options.bundle, options.data, split, raw_directory)
        execute(options.bin / "nnUNetv2_plan_and_preprocess", *dataset_arguments, "-np", 2, "-npfp", 2)
        execute(options.bin / "python", "-I", "-c", SAVE_UNTRAINED_SCRIPT, configuration)

    image_directory = raw_directory / "imagesTs"
    nnunet_command = [options.bin / "nnUNetv2_predict", "-i", image_directory, "-o", options.output / "masks"]
    nnunet_command += [*dataset_arguments, "-f", 0, "--disable_tta", "-npp", 1, "-nps", 1, "-device", DEVICE.type]
    nnunet_seconds = measure_median_seconds(partial(execute, *nnunet_command))

    bundle_command = [sys.executable, "-m", "monai.bundle", "run", "--ckpt", options.run]
    bundle_command += ["--config_file", find_bundle(options.bundle) / "configs" / "inference.json"]
    bundle_command += ["--dataset_dir", image_directory, "--output_dir", options.output / "our_masks"]
    bundle_seconds = measure_median_seconds(partial(execute, *bundle_command))

    description = f"Inference, whole process, {len(split['test'])} cases"
    print(" | ".join(format_timing_row(description, "nnU-Net", nnunet_seconds, bundle_seconds)))


if __name__ == "__main__":
    main()
