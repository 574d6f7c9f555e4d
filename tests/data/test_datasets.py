import shutil
from pathlib import Path

import numpy as np

from monai_ext.cases.phantoms import make_phantom
from tests.data.helpers import build_component
from tests.support import BRATS, BRATS_2023_SUFFIXES, BUS, load_bundle_task, save_image_2d, write_brats


def split_cases(bundle, **overrides):
    return build_component(bundle, "corpus", **overrides).case_ids_by_subset


def count_subsets_containing(case_ids_by_subset, case_ids):
    return sum(not set(case_ids).isdisjoint(subset_ids) for subset_ids in case_ids_by_subset.values())


def write_two_visits_of_three_patients():
    case_ids = [f"BraTS-GLI-0000{index // 2}-00{index % 2}" for index in range(6)]
    for seed, case_id in enumerate(case_ids):
        write_brats(".", case_id, BRATS_2023_SUFFIXES, (0, 1, 2, 3), seed=seed)
    return case_ids


def make_ultrasound_phantom(seed):
    image, label = make_phantom(load_bundle_task(BUS), seed, (96, 96, 1))
    return image[0, ..., 0], label[..., 0]


def test_a_patients_visits_and_a_renamed_duplicate_share_a_subset():
    case_ids = write_two_visits_of_three_patients()
    write_brats(".", "BraTS2021_9", seed=0)
    case_ids_by_subset = split_cases(BRATS)
    assert sorted(map(len, case_ids_by_subset.values())) == [2, 2, 3]
    assert count_subsets_containing(case_ids_by_subset, [*case_ids[:2], "BraTS2021_9"]) == 1


def test_near_duplicates_share_a_subset():
    for index in range(5):
        image, label = make_ultrasound_phantom(index)
        save_image_2d(f"images/{index}.png", image)
        save_image_2d(f"masks/{index}.png", label)
        save_image_2d(f"images/{index}b.jpg", np.uint8(0.8 * image), quality=60)
        shutil.copy(f"masks/{index}.png", f"masks/{index}b.png")
    for fold in range(5):
        case_ids_by_subset = split_cases(BUS, fold=fold)
        for index in range(5):
            assert count_subsets_containing(case_ids_by_subset, [f"{index}", f"{index}b"]) == 1


def test_a_common_border_does_not_make_images_near_duplicates():
    for index in range(12):
        image, label = make_ultrasound_phantom(index)
        save_image_2d(f"images/{index}.png", np.pad(image, 16))
        save_image_2d(f"masks/{index}.png", np.pad(label, 16))
    assert len(split_cases(BUS)["train"]) >= 8


def test_a_datalist_group_does_not_separate_a_patients_visits():
    case_ids = write_two_visits_of_three_patients()
    rows = [f"{case_id},{group}\n" for group, case_id in enumerate(case_ids)]
    Path("list.csv").write_text("case,group\n" + "".join(rows), encoding="utf-8")
    assert list(map(len, split_cases(BRATS, datalist="list.csv").values())) == [2, 2, 2]
