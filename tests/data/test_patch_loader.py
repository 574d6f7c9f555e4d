from functools import cache

import pytest
import torch
import torch.nn.functional as F

from monai_ext.data import PatchLoader
from monai_ext.transforms import BatchAugment
from tests.data.helpers import build_component
from tests.support import AUTO, BRATS, BUS, LIVER

LIVER_CASE_COUNT = 7
LIVER_SLICE_COUNT = 6
PADDING = 48
OVERSIZED_PATCHES = [(LIVER, [16, 48]), (AUTO, [8, 48, 4])]  # larger than the cases along Y


@pytest.fixture(scope="module")
def get_training_dataset(get_dataset_directory):
    @cache
    def build_dataset(bundle):
        return build_component(bundle, "train::dataset", dataset_dir=get_dataset_directory(bundle))

    return build_dataset


@pytest.mark.parametrize(
    ("bundle", "patch_size"),
    [(LIVER, None), (BRATS, [16, 48]), (BUS, [64, 8]), (AUTO, [8, 48, 4]), (AUTO, [48, 8, 16])],
)
def test_resident_and_streamed_batches_are_equal(bundle, patch_size, get_training_dataset):
    dataset = get_training_dataset(bundle)
    options = {"foreground": 0.5, "augmentation": BatchAugment(patch_size, degrees=15, divisor=16)}
    resident_batches = list(PatchLoader(dataset, 4, "cpu", resident=True, **options))
    streamed_batches = list(PatchLoader(dataset, 4, "cpu", resident=False, **options))
    assert resident_batches[0]["image"].shape[:2] == (4, dataset.task.in_channels)
    assert any(batch["label"].any() for batch in resident_batches)
    torch.testing.assert_close(resident_batches, streamed_batches, rtol=0, atol=0)


def test_an_epoch_samples_every_slice_once(get_training_dataset):
    samples = PatchLoader(get_training_dataset(LIVER), 6, "cpu").sample_epoch_patches()
    slice_ids = samples[..., 0] * LIVER_SLICE_COUNT + samples[..., 3]
    assert sorted(slice_ids.flat) == list(range(LIVER_CASE_COUNT * LIVER_SLICE_COUNT))


def test_drop_ends_excludes_the_outer_slices(get_training_dataset):
    samples = PatchLoader(get_training_dataset(LIVER), 7, "cpu", drop_ends=2).sample_epoch_patches()
    assert set(samples[..., 3].flat) == {2, 3}


@pytest.fixture
def one_per_case_loader(get_training_dataset):
    return PatchLoader(get_training_dataset(LIVER), LIVER_CASE_COUNT, "cpu", foreground=1.0, one_per_case=True)


def test_one_per_case_samples_every_case_once(one_per_case_loader):
    assert sorted(one_per_case_loader.sample_epoch_patches()[..., 0].flat) == list(range(LIVER_CASE_COUNT))


def test_one_per_case_samples_labeled_slices(one_per_case_loader):
    assert next(iter(one_per_case_loader))["label"].flatten(1).any(1).all()


def make_foreground_loader(dataset, patch_size):
    augmentation = BatchAugment(patch_size, degrees=20, zoom=0.1, divisor=32)
    return PatchLoader(dataset, 8, "cpu", foreground=1.0, augmentation=augmentation)


@pytest.mark.parametrize(("bundle", "patch_size"), OVERSIZED_PATCHES)
def test_a_crop_is_larger_than_the_patch_but_smaller_than_the_case(bundle, patch_size, get_training_dataset):
    dataset = get_training_dataset(bundle)
    batch = next(iter(make_foreground_loader(dataset, patch_size)))
    assert patch_size[0] < batch["image"].shape[2] < max(case["image"].shape[1] for case in dataset)


@pytest.mark.parametrize(("bundle", "patch_size"), OVERSIZED_PATCHES)
def test_the_patch_at_the_center_is_the_sampled_box_of_its_case(bundle, patch_size, get_training_dataset):
    dataset = get_training_dataset(bundle)
    loader = make_foreground_loader(dataset, patch_size)
    assert loader.patch_shape[1] > dataset[0]["image"].shape[2]
    batch = next(iter(loader))
    images, labels = BatchAugment(patch_size, divisor=32)(batch["image"], batch["label"], center=batch["centre"])
    for image, label, (case_index, *starts) in zip(images, labels, loader.sample_epoch_patches()[0]):
        spans = [slice(PADDING + start, PADDING + start + size) for start, size in zip(starts, loader.patch_shape)]
        expected = {
            key: F.pad(value.float(), [PADDING] * 6)[(..., *spans)] for key, value in dataset[case_index].items()
        }
        assert label.any()
        assert torch.equal(label, expected["label"].reshape(label.shape))
        image_without_context = image[1:2, ..., None] if bundle == LIVER else image
        torch.testing.assert_close(image_without_context, expected["image"], atol=0.001, rtol=0)
