"""Write the format 2 fixtures: ``python write.py OUTPUT_DIRECTORY``, with commit 8432f2d on ``PYTHONPATH``.

The study's ``details.json`` stores the dataset's absolute path, so the fixtures were written in ``/data/format_2``.
Never regenerate them with later code: they are the record of what format 2 stored.
"""

import json
import math
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import timm
import torch
from ignite.engine import Events
from safetensors.torch import save_file

from monai_ext.__main__ import main
from monai_ext.bundle import open_bundle
from monai_ext.cases.phantoms import make_phantom, write_phantoms
from monai_ext.io.grid import Grid
from monai_ext.io.nifti import write_nifti
from monai_ext.io.pictures import write_picture
from monai_ext.jobs import checkpoints
from monai_ext.store.records import FORMAT_VERSION
from monai_ext.task import Task
from monai_ext.transforms import SaveImageMaskd

SOURCE_DIRECTORY = Path(__file__).resolve().parent
SETTINGS = json.loads((SOURCE_DIRECTORY / "settings.json").read_text(encoding="utf-8"))
COMMON = SETTINGS["common"]
ENCODER_NAME = "test_resnet"
ENCODER_DIRECTORY = Path("encoder_weights")
IMAGE_SHAPE = (40, 32, 1)
SLICE_STACK_SHAPE = (30, 26, 5)
VOLUME_SHAPE = (16, 16, 8)
INPUT_SEEDS = (100, 101)
LOW_CONTRAST = 0.025
# No test reads these. They are large, or are copies of the source tree.
UNUSED_FILES = ("report.html", "*.lock", "model.ts", "model.onnx", "LICENSE", "runs/**/details.json")
UNUSED_DIRECTORIES = ("tensorboard", "monai_ext", ".claim", "demo_run", ENCODER_DIRECTORY.name)


def get_bundle_task(bundle):
    return open_bundle(bundle).parser.get_parsed_content("task")


def save_case(task, image, stem, spacing=(1.0, 1.0, 4.0)):
    """Save ``image``, of shape ``(C, X, Y, Z)``, as one PNG file or as one NIfTI file per channel."""
    grid = Grid(image.shape[1:], np.diag([*spacing, 1.0]))
    if task.flat:
        write_picture(Path(f"{stem}.png"), image.squeeze(), grid)
        return
    for channel_name, channel in zip(task.channels, image):
        write_nifti(Path(f"{stem}_{channel_name}.nii.gz"), channel, grid)


def write_dataset(name, task, case_count, shape, prefix="phantom"):
    """Write labelled cases to ``data/NAME``, and unlabelled ones to ``inputs/NAME``."""
    write_phantoms(task, Path("data", name), case_count, shape, prefix=prefix)
    spacing = (2.5, 2.5, 4.0) if task.modality == "ct" else (1.0, 1.0, 4.0)
    for seed in INPUT_SEEDS:
        image, _ = make_phantom(task, seed, shape)
        save_case(task, image, f"inputs/{name}/phantom{seed}", spacing)


def write_satellite_input(task):
    """Write an image with a second, small lesion, which a stored ``components`` removes from the mask."""
    image, label = make_phantom(task, 102, IMAGE_SHAPE)
    lesion_pixels = image[:, label > 0]
    image[:, 2:8, 2:8] = lesion_pixels[:, :36].reshape(-1, 6, 6, 1)
    save_case(task, image, "inputs/color/satellite")


def write_low_contrast_input(task):
    """Write an image whose predicted lesion has a confidence below the stored ``min_confidence``."""
    image, label = make_phantom(task, 102, IMAGE_SHAPE)
    is_lesion = label > 0
    contrast = image[:, ~is_lesion].mean() - image[:, is_lesion].mean()
    brightened = image + (1 - LOW_CONTRAST) * contrast * is_lesion
    save_case(task, brightened.astype(np.uint8), "inputs/ultrasound/low_contrast")


def make_multimodal_phantom(task, seed):
    """Return a CT, PET and MRI image, and a label with the values 2 and 5."""
    image, class_indices = make_phantom(task, seed, VOLUME_SHAPE)
    is_body = image[0] > 0
    image[0] = np.where(is_body, 0.3 * image[0] - 70, -1000)
    label = np.uint8([0, 2, 5])[class_indices]
    return image, label


def write_multimodal_dataset():
    """Write a dataset whose classes ``--labels`` renames, so that the model stores ``label_choices``."""
    task = Task("mri", ["CT", "PET", "T2"], ["outer", "inner"])
    grid = Grid(VOLUME_SHAPE, np.diag([1.0, 1.0, 4.0, 1.0]))
    for seed in range(6):
        image, label = make_multimodal_phantom(task, seed)
        for index, channel in enumerate(image):
            write_nifti(Path(f"data/multimodal/imagesTr/phantom{seed:03d}_{index:04d}.nii.gz"), channel, grid)
        write_nifti(Path(f"data/multimodal/labelsTr/phantom{seed:03d}.nii.gz"), label, grid)
    description = {
        "channel_names": dict(enumerate(task.channels)),
        "labels": {"background": 0, "outer": 2, "inner": 5},
    }
    Path("data/multimodal/dataset.json").write_text(json.dumps(description), encoding="utf-8")
    for seed in INPUT_SEEDS:
        image, _ = make_multimodal_phantom(task, seed)
        save_case(task, image, f"inputs/multimodal/phantom{seed}")


def write_datasets():
    color_task = Task("image", ["red", "green", "blue"], ["lesion"])
    write_dataset("color", color_task, 8, IMAGE_SHAPE)
    write_satellite_input(color_task)
    ultrasound_task = get_bundle_task("bus_attention_unet")
    write_dataset("ultrasound", ultrasound_task, 8, IMAGE_SHAPE)
    write_low_contrast_input(ultrasound_task)
    # A fingerprint stores fitted channel-swap weights only from ten training and validation cases.
    # The prefix makes each case ID a patient ID.
    write_dataset("brain", get_bundle_task("brats_mgf"), 12, SLICE_STACK_SHAPE, prefix="BraTS_")
    write_dataset("liver", get_bundle_task("lits_mimo_fan"), 5, SLICE_STACK_SHAPE)
    group_rows = [f"phantom{index:03d},donor{index}\n" for index in range(5)]
    Path("data/liver_groups.csv").write_text("case,group\n" + "".join(group_rows), encoding="utf-8")
    write_multimodal_dataset()


def write_encoder_weights():
    torch.manual_seed(0)
    encoder = timm.create_model(ENCODER_NAME)
    config = {"architecture": ENCODER_NAME, "pretrained_cfg": encoder.pretrained_cfg}
    ENCODER_DIRECTORY.mkdir()
    save_file(encoder.state_dict(), ENCODER_DIRECTORY / "model.safetensors")
    (ENCODER_DIRECTORY / "config.json").write_text(json.dumps(config), encoding="utf-8")


def open_training(bundle, dataset, output_directory, settings):
    return open_bundle(bundle, dataset_dir=f"data/{dataset}", output_dir=output_directory, **COMMON, **settings)


def run_command(command, checkpoint, dataset_directory, output_directory, *extra_flags):
    flags = [f"--output_dir={output_directory}", "--device=cpu", "--amp=false", *extra_flags]
    main([command, checkpoint, dataset_directory, *flags])


def write_finished_runs():
    for name, run in SETTINGS["runs"].items():
        settings = dict(run["settings"])
        if run.get("has_encoder"):
            settings["encoder"] = str(ENCODER_DIRECTORY)
        open_training(run["bundle"], run["dataset"], f"runs/{name}", settings).run()
        run_command("predict", f"runs/{name}", f"inputs/{run['dataset']}", f"masks/{name}")
        run_command("evaluate", f"runs/{name}", f"data/{run['dataset']}", f"runs/{name}/test")


def write_interrupted_run():
    run = SETTINGS["interrupted"]
    settings = run["settings"] | run["plan_overrides"] | {"encoder": str(ENCODER_DIRECTORY)}
    workflow = open_training("auto_seg", "color", "runs/interrupted", settings)
    trainer = workflow.parser.get_parsed_content("train::trainer")
    checkpoints.SAVING_SHARE = math.inf  # Save after every epoch, however short it is.

    def raise_interrupt():
        raise KeyboardInterrupt

    trainer.add_event_handler(Events.EPOCH_STARTED(once=run["completed_epochs"] + 1), raise_interrupt)
    with suppress(KeyboardInterrupt):
        workflow.run()


def write_partial_predictions():
    """Interrupt ``predict`` after it lists the second case's files in ``results.jsonl``, before it saves them."""
    save_mask = SaveImageMaskd.__call__

    def save_or_interrupt(saver, data):
        if data["id"] == "phantom101":
            raise KeyboardInterrupt
        return save_mask(saver, data)

    with patch.object(SaveImageMaskd, "__call__", save_or_interrupt), suppress(KeyboardInterrupt):
        run_command("predict", "runs/auto_3d", "inputs/multimodal", "masks/partial", "--workers=1")


def write_demo_model():
    settings = {"network_def#channels": [4, 4], "epochs": 1}
    open_bundle("auto_seg", output_dir="demo_run", **COMMON, **settings).run()
    shutil.move("demo_run/model.pt", "runs/demo.pt")


def remove_unused_files():
    for pattern in UNUSED_DIRECTORIES:
        for path in list(Path().rglob(pattern)):
            shutil.rmtree(path)
    for pattern in UNUSED_FILES:
        for path in list(Path().rglob(pattern)):
            path.unlink()


def write_fixtures(output_directory):
    if FORMAT_VERSION != 2:
        raise RuntimeError(f"FORMAT_VERSION is {FORMAT_VERSION}, expected 2. Put commit 8432f2d on PYTHONPATH.")
    output_directory.mkdir(parents=True)
    os.chdir(output_directory)
    write_datasets()
    write_encoder_weights()
    write_finished_runs()
    write_interrupted_run()
    write_partial_predictions()
    write_demo_model()
    main(["crossval", "data/color", "--output_dir=runs/crossval", *SETTINGS["crossval_flags"]])
    run_command("predict", "runs/crossval", "inputs/color", "masks/crossval")
    main(["study", str(SOURCE_DIRECTORY / "study.yaml"), "--dataset_dir=data/color", "--output_dir=study"])
    plan_flags = ["--labels", SETTINGS["runs"]["auto_3d"]["settings"]["labels"], "--batch_size=3", "--epochs=1"]
    main(["plan", "data/multimodal", "--output_dir=plan", "--device=cpu", *plan_flags])
    main(["export", "runs/auto_3d", "--output_dir=export"])
    remove_unused_files()


if __name__ == "__main__":
    write_fixtures(Path(sys.argv[1]))
