import pytest
import torch
from monai.bundle import ConfigParser

from monai_ext.cases.phantoms import make_phantom
from monai_ext.engines.module_state import ModuleStateSnapshot
from monai_ext.transforms import BatchAugment
from monai_ext.transforms.augmentations import IntensityAugmentation, RandomGate, SpatialAugmentation
from tests.support import LIVER, assert_raises_input_error, compute_binary_dice, load_bundle_task, make_bundle_phantom

ALL_AUGMENTATIONS = {
    "flips": (0, 1),
    "degrees": 20,
    "zoom": 0.2,
    "stretch": 0.1,
    "shift": 0.1,
    "bend": 0.05,
    "warped": 0.6,
    "contrast": 0.2,
    "brightness": 0.2,
    "drop_channels": 0.5,
}


class RandomGamma(IntensityAugmentation):
    def __init__(self, max_log_gamma=0.5, gate=None):
        self.max_log_gamma = max_log_gamma
        self.gate = gate

    def apply(self, image, random_values):
        return image.sign() * image.abs() ** (self.max_log_gamma * random_values).exp()


class DoubleFieldOfView(SpatialAugmentation):
    random_value_count = 0

    def apply(self, grid, random_values):
        grid.offsets = [2 * offset for offset in grid.offsets]

    def expand_extents(self, extents, patch_size):
        return [2 * extent for extent in extents]


def make_random_batch(batch_size=4, channel_count=2):
    image = torch.rand(batch_size, channel_count, 12, 12) + 0.5
    return image, (image[:, :1] > 1).byte()


def make_slice_batch():
    label = torch.tensor(make_bundle_phantom(LIVER)[1]).permute(2, 0, 1)[:, None]
    return label.float().repeat(1, 2, 1, 1), label


def compute_alignment_dice(image, label):
    return compute_binary_dice(image[:, :1].numpy() > 0.5, label.numpy() > 0)


def test_the_default_returns_a_volume_unpadded_and_unchanged():
    image = torch.rand(2, 1, 24, 24, 24)
    label = (image > 0.5).float()
    torch.testing.assert_close(BatchAugment()(image, label), (image, label), atol=1e-4, rtol=0)


def test_divisor_pads_a_sample_at_its_end():
    image, label = make_slice_batch()
    padded_image, _ = BatchAugment(divisor=32)(image, label)
    torch.testing.assert_close(padded_image, torch.nn.functional.pad(image, (0, 28, 0, 24)), atol=1e-4, rtol=0)


def test_forward_samples_the_random_parameters_if_none_are_given():
    augment = BatchAugment(**ALL_AUGMENTATIONS)
    image, label = make_random_batch()
    torch.manual_seed(1)
    expected = augment(image, label, augment.sample_random_parameters(image))
    torch.manual_seed(1)
    torch.testing.assert_close(augment(image, label), expected, atol=0, rtol=0)


def test_the_builtin_augmentations_share_one_draw_of_a_fixed_width():
    image, _ = make_random_batch(channel_count=6)
    torch.manual_seed(1)
    expected = torch.rand(len(image), 36 + 3 * 6) * 2 - 1
    torch.manual_seed(1)
    assert torch.equal(BatchAugment(sequences=2).sample_random_parameters(image), expected)


def test_image_and_label_stay_aligned_in_2d():
    augment = BatchAugment((32, 32), flips=(0, 1), degrees=40, zoom=0.2, shift=0.1, contrast=0.1)
    image, label = augment(*make_slice_batch())
    assert image.shape == (6, 2, 32, 32)
    assert compute_alignment_dice(image, label) > 0.97


def test_a_sample_gives_the_same_patch_alone_as_in_a_batch():
    image, label = make_slice_batch()
    augment = BatchAugment((32, 32), **ALL_AUGMENTATIONS)
    random_parameters = augment.sample_random_parameters(image)
    batch_patches, _ = augment(image, label, random_parameters)
    single_patch, _ = augment(image[2:3], label[2:3], random_parameters[2:3])
    torch.testing.assert_close(single_patch, batch_patches[2:3])


@pytest.fixture
def deformed_stripes():
    """The augmented image and label of 300 striped samples, and a mask of those that were not interpolated."""
    stripes = (torch.arange(48) // 8 % 2 * torch.ones(300, 1, 48, 1)).byte()
    augment = BatchAugment((32, 32), shift=0.1, bend=0.06, warped=0.6)
    image, label = augment(stripes.float(), stripes, center=torch.full((300, 2), 23.5))
    return image, label, (image - label).abs().flatten(1).amax(1) < 1e-4


def test_only_the_warped_fraction_is_interpolated(deformed_stripes):
    _, _, is_sharp = deformed_stripes
    assert 0.3 < is_sharp.float().mean() < 0.5


def test_elastic_deformation_keeps_image_and_label_aligned(deformed_stripes):
    image, label, _ = deformed_stripes
    assert compute_alignment_dice(image, label) > 0.99


def test_elastic_deformation_curves_only_the_warped_samples(deformed_stripes):
    _, label, is_sharp = deformed_stripes
    is_straight = (label == label[:, :, :1]).flatten(1).all(1)
    assert is_straight[is_sharp].all()
    assert is_straight[~is_sharp].float().mean() < 0.3


@pytest.mark.parametrize(
    ("patch_size", "options"),
    [
        ((32, 24), {}),
        ((32, 24), {"degrees": 15, "zoom": 0.1, "shift": 0.05}),
        ((16, 12, 8), {}),
        ((16, 12, 8), {"tilt": 10}),
    ],
)
def test_the_crop_margin_covers_the_elastic_deformation(patch_size, options):
    augment = BatchAugment(patch_size, bend=0.1, **options)
    crop_size = augment.compute_crop_size_with_margin(patch_size)
    crops = torch.ones(64, 1, *crop_size)
    centers = ((torch.tensor(crop_size) - 1) / 2).expand(len(crops), -1)
    extreme_parameters = augment.sample_random_parameters(crops).sign()
    patches, _ = augment(crops, crops, extreme_parameters, centers)
    assert patches.min() == pytest.approx(1, abs=1e-4)


def sample_kept_channels():
    image = torch.ones(600, 4, 2, 2)
    patches, _ = BatchAugment(drop_channels=0.5, brightness=0.2)(image, image[:, :1])
    return patches[..., 0, 0] != 0


def test_channel_dropout_yields_exactly_the_non_empty_subsets():
    is_kept = sample_kept_channels()
    assert is_kept.any(1).all()
    assert len(is_kept.unique(dim=0)) == 15


def test_channel_dropout_applies_to_the_given_fraction():
    assert 0.45 < sample_kept_channels().all(1).float().mean() < 0.62


def test_all_neighboring_slices_of_a_sequence_are_augmented_alike():
    image = torch.ones(200, 3 * 4, 2, 2)
    patches, _ = BatchAugment(drop_channels=1.0, contrast=0.2, sequences=4)(image, image[:, :1])
    stacks = patches[..., 0, 0].view(200, 3, 4)
    assert (stacks == stacks[:, :1]).all()
    assert len((stacks[:, 0] != 0).unique(dim=0)) == 15


def augment_volumes(tilt):
    """Augment volumes whose first channel is the label, and whose second channel is the slice number."""
    label = torch.tensor(make_phantom(load_bundle_task(LIVER), 0, (40, 36, 16))[1]).expand(8, 1, -1, -1, -1)
    image = torch.cat([label, torch.arange(1, 17).expand_as(label)], 1).float()
    augment = BatchAugment((16, 16, 16), flips=(0, 2), degrees=30, zoom=0.2, stretch=0.1, tilt=tilt)
    return augment(image, label, center=torch.tensor([19.5, 17.5, 7.5]).expand(8, 3))


@pytest.mark.parametrize("tilt", [0, 20])
def test_image_and_label_stay_aligned_in_3d(tilt):
    image, label = augment_volumes(tilt)
    assert image.shape == (8, 2, 16, 16, 16)
    assert compute_alignment_dice(image, label) > 0.96


@pytest.mark.parametrize("tilt", [0, 20])
def test_the_slice_axis_is_flipped_in_some_samples(tilt):
    slice_numbers = augment_volumes(tilt)[0][:, 1, 8, 8]
    is_ascending = slice_numbers[:, 4] < slice_numbers[:, 11]
    assert set(is_ascending.tolist()) == {False, True}


@pytest.mark.parametrize(("tilt", "is_interpolated"), [(0, False), (20, True)])
def test_slices_are_interpolated_only_with_a_tilt(tilt, is_interpolated):
    slice_numbers = augment_volumes(tilt)[0][:, 1]
    assert torch.allclose(slice_numbers, slice_numbers.round(), atol=0.001) != is_interpolated


@pytest.mark.parametrize("sequences", [None, 2])
def test_an_extra_augmentation_follows_the_unchanged_builtin_ones(sequences):
    image, label = make_random_batch(channel_count=6)
    torch.manual_seed(1)
    builtin_image, expected_label = BatchAugment(**ALL_AUGMENTATIONS, sequences=sequences)(image, label)
    augment = BatchAugment(**ALL_AUGMENTATIONS, sequences=sequences, extra_augmentations=[RandomGamma()])
    torch.manual_seed(1)
    random_parameters = augment.sample_random_parameters(image)
    expected_image = RandomGamma().apply(builtin_image, random_parameters[:, -1].view(-1, 1, 1, 1))
    torch.testing.assert_close(augment(image, label, random_parameters), (expected_image, expected_label))


def test_an_extra_augmentation_appends_its_random_values():
    image, _ = make_random_batch()
    torch.manual_seed(1)
    expected = BatchAugment().sample_random_parameters(image)
    torch.manual_seed(1)
    random_parameters = BatchAugment(extra_augmentations=[RandomGamma()]).sample_random_parameters(image)
    assert torch.equal(random_parameters[:, :-1], expected)


def test_a_gate_limits_an_extra_augmentation_to_its_fraction():
    image = torch.full((400, 1, 2, 2), 2.0)
    patches, _ = BatchAugment(extra_augmentations=[RandomGamma(gate=RandomGate(0.25))])(image, image)
    assert 0.18 < (patches[:, 0, 0, 0] != 2).float().mean() < 0.32


def test_an_extra_spatial_augmentation_moves_the_shared_grid():
    image, label = make_random_batch()
    augment = BatchAugment((5, 5), extra_augmentations=[DoubleFieldOfView()])
    patches = augment(image, label, center=torch.full((4, 2), 5.0))
    torch.testing.assert_close(patches, (image[..., 1:10:2, 1:10:2], label[..., 1:10:2, 1:10:2].float()))


def test_an_extra_spatial_augmentation_widens_the_crop():
    augment = BatchAugment(extra_augmentations=[DoubleFieldOfView()])
    assert augment.compute_crop_size_with_margin([16, 8]) == [32, 16]


def test_a_config_can_add_an_augmentation():
    gamma_config = {"_target_": f"{__name__}.RandomGamma", "max_log_gamma": 0.25}
    config = {"_target_": "monai_ext.transforms.BatchAugment", "extra_augmentations": [gamma_config]}
    augment = ConfigParser({"augmentation": config}).get_parsed_content("augmentation")
    assert augment.augmentations[-1].max_log_gamma == 0.25


def test_an_extra_augmentation_of_another_type_is_rejected():
    with assert_raises_input_error("extra_augmentations", "Identity"):
        BatchAugment(extra_augmentations=[torch.nn.Identity()])


def test_forward_compiles_to_a_single_graph():
    augment = BatchAugment((8, 8), **ALL_AUGMENTATIONS, extra_augmentations=[RandomGamma()])
    image, label = make_random_batch()
    arguments = (image, label, augment.sample_random_parameters(image))
    compiled_augment = torch.compile(augment, backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled_augment(*arguments), augment(*arguments), atol=0, rtol=0)


@pytest.mark.parametrize("extra_augmentations", [[], [RandomGamma()]], ids=["builtin", "extra"])
def test_the_fast_path_accepts_the_augmentation(extra_augmentations):
    augment = BatchAugment(**ALL_AUGMENTATIONS, extra_augmentations=extra_augmentations)
    snapshot = ModuleStateSnapshot(augment, torch.device("cpu"))
    augment(*make_random_batch())
    assert snapshot.unsupported_name is None
    assert snapshot.find_change() is None


def test_the_fast_path_detects_a_changed_attribute_of_an_extra_augmentation():
    gamma = RandomGamma()
    snapshot = ModuleStateSnapshot(BatchAugment(extra_augmentations=[gamma]), torch.device("cpu"))
    gamma.max_log_gamma = 0.1
    assert snapshot.find_change() == "RandomGamma.max_log_gamma"
