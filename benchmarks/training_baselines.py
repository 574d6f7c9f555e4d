"""Training with a bundle's network, loss, optimizer and precision in stock MONAI, and in a hand-tuned loop."""

import copy

import numpy as np
import torch
import torch.nn.functional as F
from monai import handlers, transforms
from monai.data import DataLoader, Dataset, set_track_meta
from monai.engines import SupervisedEvaluator, SupervisedTrainer
from monai.inferers import SlidingWindowInferer
from torch.utils.data import RandomSampler

from benchmarks.environment import AMP_DTYPE, DEVICE, HAS_CUDA, OptimizedNetworkWrapper, make_slice_inferer
from benchmarks.epoch_timer import EpochTimer
from monai_ext.optimizers import ConvMuon
from monai_ext.runtime.device import enable_cudnn_benchmark

# The cost of the baselines' augmentation does not depend on these magnitudes.
ROTATION_RANGE_RADIANS = 0.25
SCALE_RANGE = 0.15
TRANSLATION_RANGE_VOXELS = 16
INTENSITY_RANGE = 0.2

USES_GRAD_SCALER = AMP_DTYPE is torch.float16
VALIDATION_BATCH_SIZE_2D = 32 if HAS_CUDA else 8


class BundleComponents:
    """The components and cached cases of a parsed bundle that the baselines reuse. Create it before training."""

    def __init__(self, parser):
        self.parser = parser
        self.task = parser.get_parsed_content("task")
        trainer = parser.get_parsed_content("train::trainer")
        self.loss_function = parser.get_parsed_content("criterion")
        self.initial_network = copy.deepcopy(trainer.network)
        trainer.resolve_epoch_length()
        self.steps_per_epoch = trainer.state.epoch_length
        self.batch_size = trainer.data_loader.batch_size
        self.spatial_dims = self.task.spatial_dims
        self.patch_size = trainer.data_loader.patch_shape[: self.spatial_dims]

    def iter_samples(self, section_name):
        """Yield the network inputs and class indices of each case of the config section "train" or "validate".

        For a 2D network they are the case's slices ``(Z, C, X, Y)``, and for a 3D one its volume ``(1, C, X, Y, Z)``.
        """
        dataset = self.parser.get_parsed_content(f"{section_name}::dataset")
        inferer = self.parser.get_parsed_content("inferer")
        for case_index in range(len(dataset)):
            case = dataset[case_index]
            image = case["image"][None]
            if self.spatial_dims == 3:
                yield image.float().contiguous(), case["label"][None].contiguous()
            else:
                yield inferer.build_slice_batch(image, torch.arange(image.shape[-1])), case["label"].movedim(-1, 0)

    def make_network(self):
        return OptimizedNetworkWrapper(copy.deepcopy(self.initial_network))

    def compute_loss(self, outputs, label):
        return self.loss_function(outputs, self.task.encode_label(label))


def _convert_to_volume(samples, spatial_dims):
    """Return a case from ``iter_samples`` as ``(C, X, Y, Z)``."""
    return samples[0] if spatial_dims == 3 else samples.movedim(0, -1)


def _infer_2d_images(images, network):
    return network(images[..., 0])[..., None]


def _make_validation_inferer(components):
    if components.task.is_2d:
        return _infer_2d_images
    if components.spatial_dims == 3:
        return SlidingWindowInferer(components.patch_size, components.batch_size)
    return make_slice_inferer()


def _make_validation_handler(components, network, checkpoint_directory):
    task = components.task
    cases = []
    for images, labels in components.iter_samples("validate"):
        image = _convert_to_volume(images, components.spatial_dims)
        target = _convert_to_volume(task.encode_label(labels), components.spatial_dims)
        cases.append({"image": image, "label": target})
    activation = transforms.Activationsd("pred", sigmoid=not task.softmax, softmax=task.softmax)
    evaluator = SupervisedEvaluator(
        DEVICE,
        DataLoader(cases, batch_size=VALIDATION_BATCH_SIZE_2D if task.is_2d else 1),
        network,
        inferer=_make_validation_inferer(components),
        postprocessing=transforms.Compose([activation, transforms.AsDiscreted("pred", threshold=0.5)]),
        key_val_metric={"dice": handlers.MeanDice(output_transform=handlers.from_engine(["pred", "label"]))},
        val_handlers=[handlers.CheckpointSaver(checkpoint_directory, {"model": network}, save_key_metric=True)],
    )
    return handlers.ValidationHandler(1, evaluator)


def _make_monai_augmentation(components):
    """Return an augmentation with one resampling, which also crops the patch."""
    keys = ["image", "label"]
    random_affine = transforms.RandAffined(
        keys,
        components.patch_size,
        prob=1.0,
        rotate_range=ROTATION_RANGE_RADIANS,
        scale_range=[SCALE_RANGE] * components.spatial_dims,
        translate_range=[TRANSLATION_RANGE_VOXELS] * components.spatial_dims,
        mode=("bilinear", "nearest"),
        padding_mode="zeros",
        cache_grid=True,
    )
    return transforms.Compose(
        [
            random_affine,
            transforms.RandFlipd(keys, prob=0.5, spatial_axis=0),
            transforms.RandScaleIntensityd("image", INTENSITY_RANGE, prob=1.0),
            transforms.RandShiftIntensityd("image", INTENSITY_RANGE, prob=1.0),
        ]
    )


def _make_monai_loader(components, worker_count):
    samples = []
    for images, labels in components.iter_samples("train"):
        for image, label in zip(images, labels.float()):
            samples.append({"image": image, "label": label})
    return DataLoader(
        Dataset(samples, _make_monai_augmentation(components)),
        batch_size=components.batch_size,
        sampler=RandomSampler(samples, num_samples=components.steps_per_epoch * components.batch_size),
        num_workers=worker_count,
        persistent_workers=worker_count > 0,
        pin_memory=HAS_CUDA,
    )


def time_monai_training(components, epoch_count, worker_count, checkpoint_directory):
    """Return the ``TrainingTimes`` of a ``SupervisedTrainer`` with samples in memory and no metadata or decollation."""
    network = components.make_network()
    trainer = SupervisedTrainer(
        DEVICE,
        epoch_count,
        _make_monai_loader(components, worker_count),
        network,
        ConvMuon(network),
        components.compute_loss,
        train_handlers=[_make_validation_handler(components, network, checkpoint_directory)],
        non_blocking=HAS_CUDA,
        amp=USES_GRAD_SCALER,
        decollate=False,
        optim_set_to_none=True,
    )
    timer = EpochTimer(trainer)
    set_track_meta(False)
    trainer.run()
    set_track_meta(True)
    return timer.compute_times()


def _pad_and_concatenate(tensors, spatial_shape):
    padded_tensors = []
    for tensor in tensors:
        padding = []
        for target_size, size in zip(spatial_shape[::-1], tensor.shape[::-1]):  # F.pad starts at the last axis
            padding += [0, target_size - size]
        padded_tensors.append(F.pad(tensor, padding))
    return torch.cat(padded_tensors)


class HandTunedLoop:
    """A plain PyTorch loop with all samples on the device, and batched augmentation."""

    def __init__(self, components):
        self.components = components
        self.network = components.make_network()
        self.optimizer = ConvMuon(self.network)
        self.scaler = torch.amp.GradScaler(DEVICE.type, enabled=USES_GRAD_SCALER)
        images, labels = zip(*components.iter_samples("train"))
        padded_shape = np.max([image.shape[2:] for image in images], 0)
        self.images = _pad_and_concatenate(images, padded_shape).to(DEVICE)
        self.labels = _pad_and_concatenate(labels, padded_shape).to(DEVICE)
        patch_fractions = (components.patch_size / padded_shape).tolist()
        self.patch_scales = torch.tensor(patch_fractions[::-1], device=DEVICE)[:, None]  # affine_grid's axis order
        identity_matrix = torch.eye(components.spatial_dims, components.spatial_dims + 1, device=DEVICE)
        self.identity_matrices = identity_matrix.expand(components.batch_size, -1, -1)

    @enable_cudnn_benchmark()
    def run_epoch(self):
        index_shape = (self.components.steps_per_epoch, self.components.batch_size)
        for sample_indices in torch.randint(len(self.images), index_shape, device=DEVICE):
            image, label = self._make_augmented_batch(sample_indices)
            self.optimizer.zero_grad()
            loss = self.components.compute_loss(self.network(image), label)
            self.scaler.scale(loss).backward()
            self.scaler.step(self.optimizer)
            self.scaler.update()

    def _make_sampling_grid(self, angle, flip_sign, scale):
        cosine = angle.cos()
        sine = angle.sin()
        matrices = self.identity_matrices.clone()
        matrices[:, :2, :2] = torch.stack([cosine * flip_sign, -sine, sine * flip_sign, cosine], 1).view(-1, 2, 2)
        output_shape = [self.components.batch_size, 1, *self.components.patch_size]
        return F.affine_grid(matrices * self.patch_scales * scale.view(-1, 1, 1), output_shape, align_corners=False)

    def _make_augmented_batch(self, sample_indices):
        angle, scale, flip, gain, offset = torch.rand(5, len(sample_indices), device=DEVICE) * 2 - 1
        grid = self._make_sampling_grid(angle * ROTATION_RANGE_RADIANS, flip.sign(), 1 + SCALE_RANGE * scale)
        image = F.grid_sample(self.images[sample_indices], grid, align_corners=False)
        label = F.grid_sample(self.labels[sample_indices].float(), grid, "nearest", align_corners=False)
        broadcast_shape = [-1, 1] + [1] * self.components.spatial_dims
        gain = 1 + INTENSITY_RANGE * gain.view(broadcast_shape)
        offset = INTENSITY_RANGE * offset.view(broadcast_shape)
        return image * gain + offset, label
