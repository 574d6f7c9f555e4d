"""File pipelines of stock MONAI.

``python -m benchmarks.monai_baseline DATA CACHE WIDTH HEIGHT`` exits after loading its first batch. ``CACHE`` is the
directory of a ``PersistentDataset``, or ``memory`` for a ``CacheDataset``. The size applies to 2D images.
"""

import os
import sys
from pathlib import Path

import torch
from monai import transforms
from monai.data import CacheDataset, PersistentDataset

from monai_ext.runtime.threads import retain_freed_memory

MEMORY_CACHE = "memory"
BRATS_CHANNEL_NAMES = ("t1", "t1ce", "t2", "flair")
INTERPOLATION_MODES = {"image": "area", "label": "nearest-exact"}
VOLUMES_PER_BATCH = 2  # each volume supplies several patches
IMAGES_2D_PER_BATCH = 8


def list_brats_cases(directory):
    cases = []
    for label_path in sorted(Path(directory).glob("*_seg.nii.gz")):
        image_paths = [str(label_path).replace("_seg", f"_{name}") for name in BRATS_CHANNEL_NAMES]
        cases.append({"image": image_paths, "label": str(label_path)})
    return cases


def make_brats_preprocessing(keys):
    return [
        transforms.LoadImaged(keys, ensure_channel_first=True),
        transforms.CropForegroundd(keys, "image"),
        transforms.Orientationd(keys, "RAS"),
        transforms.NormalizeIntensityd("image", nonzero=True, channel_wise=True),
    ]


def list_isic_cases(directory):
    image_paths = sorted(Path(directory).glob("*.jpg"))
    return [{"image": str(path), "label": str(path).replace(".jpg", "_segmentation.png")} for path in image_paths]


def make_isic_preprocessing(keys, image_size):
    return [
        transforms.LoadImaged(keys, ensure_channel_first=True),
        transforms.Resized(keys, image_size, mode=[INTERPOLATION_MODES[key] for key in keys]),
        transforms.NormalizeIntensityd("image"),
    ]


def main():
    retain_freed_memory()
    dataset_directory, cache_location, *image_size = sys.argv[1:]
    keys = ["image", "label"]
    cases = list_brats_cases(dataset_directory)
    if cases:
        preprocessing = transforms.Compose(make_brats_preprocessing(keys))
        cases_per_batch = VOLUMES_PER_BATCH
    else:
        cases = list_isic_cases(dataset_directory)
        preprocessing = transforms.Compose(make_isic_preprocessing(keys, list(map(int, image_size))))
        cases_per_batch = IMAGES_2D_PER_BATCH
    cases = cases[: len(cases) * 4 // 5]  # a MONAI run does not cache its test fold
    if cache_location == MEMORY_CACHE:
        dataset = CacheDataset(cases, preprocessing, num_workers=os.cpu_count(), progress=False)
    else:
        dataset = PersistentDataset(cases, preprocessing, cache_location)
    torch.optim.AdamW(torch.nn.Conv2d(1, 1, 1).parameters())  # the first optimizer of any run imports much of torch
    for case_index in range(cases_per_batch):
        dataset[case_index]  # loads the case
    os._exit(0)


if __name__ == "__main__":
    main()
