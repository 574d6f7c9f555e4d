"""Synthetic scans with nested ellipsoids as lesions, for the demo, the tests and the benchmarks."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.ndimage import zoom

from monai_ext.cases.dataset_json import DATASET_JSON_FILENAME
from monai_ext.io.atomic import write_json
from monai_ext.io.case import Case
from monai_ext.io.grid import Grid
from monai_ext.io.images_2d import write_png
from monai_ext.io.nifti import write_nifti
from monai_ext.task import BACKGROUND, Task

DEMO_PREFIX = "monai_ext_demo_"
_DEFAULT_2D_SHAPE = (96, 96, 1)
_DEFAULT_VOLUME_SHAPE = (64, 64, 10)
_CT_SPACING_MM = (2.5, 2.5, 4.0)
_DEFAULT_SPACING_MM = (1.0, 1.0, 4.0)
_DIRECTORY_HASH_LENGTH = 12

# Geometry, in coordinates from -1 to 1. Each range has the minimum and the maximum for the three axes.
_BODY_RADIUS_RANGE = ((0.7, 0.75, 1.0), (0.9, 0.95, 1.3))
_LESION_RADIUS_RANGE = ((0.25, 0.25, 0.5), (0.45, 0.45, 0.8))
_MAX_LESION_OFFSET = 0.25
_MAX_LAYER_DEPTH = 0.75  # as a fraction of the lesion's radius

# Intensities, on a scale from 0 to 1.
_BASE_INTENSITY = 0.3
_MIN_INTENSITY = 0.02
_MIN_CONTRAST = 0.2
_CONTRAST_INCREMENT = 0.15
_CONTRAST_LEVEL_COUNT = 3
_TEXTURE_SIZE = 12
_TEXTURE_STD = 0.04
_NOISE_STD = 0.03

# The scales of the modalities.
_CT_RANGE_HU = 300
_CT_MIN_HU = -70
_AIR_HU = -1000
_MAX_VOLUME_INTENSITY = 1000
_MAX_2D_INTENSITY = 255


def is_phantom(case: Case) -> bool:
    """Return whether ``case`` is one of the demo's phantoms."""
    return str(case.id).startswith(DEMO_PREFIX)


def _compute_ellipsoid_distance(shape: Sequence[int], center: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Return the distance of each voxel from ``center``, scaled to be 1 on the ellipsoid's surface."""
    axis_coordinates = [np.linspace(-1, 1, size) if size > 1 else np.zeros(size) for size in shape]
    axes = np.meshgrid(*axis_coordinates, indexing="ij", sparse=True)
    squared_offsets = [((axis - axis_center) / radius) ** 2 for axis, axis_center, radius in zip(axes, center, radii)]
    return np.sqrt(sum(squared_offsets))


def _order_classes_inward(task: Task) -> list[int]:
    """Return the class indices from the outermost to the innermost, so that regions nest as in a tumor."""

    def count_containing_regions(class_index: int) -> int:
        return sum(class_index in class_indices for class_indices in task.regions.values())

    return sorted(range(1, len(task.classes) + 1), key=count_containing_regions)


def _make_label(task: Task, body_mask: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    center = generator.uniform(-_MAX_LESION_OFFSET, _MAX_LESION_OFFSET, 3)
    if task.is_2d:
        center[2] = 0
    radii = generator.uniform(*_LESION_RADIUS_RANGE)
    depth = 1 - _compute_ellipsoid_distance(body_mask.shape, center, radii)
    label = np.zeros(body_mask.shape, np.uint8)
    for layer_index, class_index in enumerate(_order_classes_inward(task)):
        min_depth = _MAX_LAYER_DEPTH * layer_index / len(task.classes)
        label[body_mask & (depth > min_depth)] = class_index
    return label


def _make_channel(
    label: np.ndarray, class_count: int, channel_index: int, generator: np.random.Generator
) -> np.ndarray:
    contrasts = [0.0]
    for class_index in range(1, class_count + 1):
        contrast_level = (class_index + channel_index) % _CONTRAST_LEVEL_COUNT
        contrasts.append(_MIN_CONTRAST + _CONTRAST_INCREMENT * contrast_level)
    coarse_texture = generator.normal(size=(_TEXTURE_SIZE, _TEXTURE_SIZE, 1))
    zoom_factors = (label.shape[0] / _TEXTURE_SIZE, label.shape[1] / _TEXTURE_SIZE, 1)
    texture = zoom(coarse_texture, zoom_factors, order=1)
    noise = generator.standard_normal(label.shape, np.float32)
    return _BASE_INTENSITY + np.array(contrasts)[label] + _TEXTURE_STD * texture + _NOISE_STD * noise


def _scale_to_modality(image: np.ndarray, body_mask: np.ndarray, task: Task) -> np.ndarray:
    if task.is_2d:  # lesions are darker than their surroundings
        return (_MAX_2D_INTENSITY * (1 - image)).astype(np.uint8)
    if task.modality == "ct":
        return np.where(body_mask, _CT_RANGE_HU * image + _CT_MIN_HU, _AIR_HU).astype(np.int16)
    return (_MAX_VOLUME_INTENSITY * image * body_mask).astype(np.int16)


def make_phantom(task: Task, seed: int, shape: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return an image ``(C, X, Y, Z)`` in the range of the task's modality, and its class indices ``(X, Y, Z)``."""
    generator = np.random.default_rng(seed)
    body_radii = generator.uniform(*_BODY_RADIUS_RANGE)
    body_mask = _compute_ellipsoid_distance(shape, np.zeros(3), body_radii) < 1
    if task.is_2d:  # the body fills a 2D image
        body_mask[:] = True
    label = _make_label(task, body_mask, generator)
    channels = [_make_channel(label, len(task.classes), index, generator) for index in range(len(task.channels))]
    image = np.clip(channels, _MIN_INTENSITY, 1)
    return _scale_to_modality(image, body_mask, task), label


def write_phantoms(
    task: Task, output_directory: Path, count: int = 20, shape: Sequence[int] | None = None, prefix: str = DEMO_PREFIX
) -> Path:
    """Write a labeled dataset of phantoms in nnU-Net's raw layout.

    Args:
        task: the modality, channels and classes.
        output_directory: the dataset's directory.
        count: the number of cases. Each case's index is its seed.
        shape: the size ``(X, Y, Z)`` in voxels, with ``Z = 1`` for 2D images.
        prefix: the start of each case id.

    Returns:
        ``output_directory``.
    """
    if not shape:
        shape = _DEFAULT_2D_SHAPE if task.is_2d else _DEFAULT_VOLUME_SHAPE
    spacing = _CT_SPACING_MM if task.modality == "ct" else _DEFAULT_SPACING_MM
    grid = Grid(tuple(shape), np.diag([*spacing, 1.0]))
    image_directory = output_directory / "imagesTr"
    label_directory = output_directory / "labelsTr"
    for seed in range(count):
        image, label = make_phantom(task, seed, shape)
        case_id = f"{prefix}{seed:03d}"
        if task.is_2d:
            write_png(label_directory / f"{case_id}.png", label[..., 0], grid)
            write_png(image_directory / f"{case_id}_0000.png", image[..., 0].squeeze(), grid)
        else:
            write_nifti(label_directory / f"{case_id}.nii.gz", label, grid)
            for channel_index, channel in enumerate(image):
                write_nifti(image_directory / f"{case_id}_{channel_index:04d}.nii.gz", channel, grid)
    labels = {name: class_index for class_index, name in enumerate([BACKGROUND, *task.classes])}
    channel_names = dict(enumerate(task.channels))
    write_json(output_directory / DATASET_JSON_FILENAME, {"channel_names": channel_names, "labels": labels})
    return output_directory


def ensure_demo_directory(task: Task, cache_dir: Path) -> Path:
    """Return the directory of the demo's phantoms for ``task`` under ``cache_dir``, and write them if necessary."""
    task_description = json.dumps([task.modality, task.channels, task.classes, task.regions])
    task_hash = hashlib.sha256(task_description.encode()).hexdigest()
    demo_directory = cache_dir / "phantoms" / task_hash[:_DIRECTORY_HASH_LENGTH]
    if not (demo_directory / DATASET_JSON_FILENAME).exists():
        write_phantoms(task, demo_directory)
    return demo_directory
