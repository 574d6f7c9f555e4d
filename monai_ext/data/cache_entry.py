"""The file format of one cached case.

An entry's ``.slices`` file has the foreground points, the image and the label, in that order, with no header. Its
``.json`` file has the metadata. Increment ``CACHE_VERSION`` when either layout changes.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from isal import isal_zlib
from scipy import ndimage

from monai_ext.io.atomic import write_bytes, write_text
from monai_ext.io.case import Case, make_identity_record

POINTS_PER_CLASS = 256
BYTES_PER_POINT = 12  # three int32 coordinates
BYTES_PER_IMAGE_VALUE = 2
BYTES_PER_LABEL_VALUE = 1


class CachedArrays(NamedTuple):
    """A case on the working grid, with the slice axis outermost."""

    image: np.ndarray  # float16 (Z, C, X, Y)
    label: np.ndarray  # uint8 (Z, 1, X, Y)
    points: np.ndarray  # int32 (N, 3): the Z, X and Y of foreground voxels


def _compute_checksum(*buffers: Any) -> int:
    checksum = 0
    for buffer in buffers:
        checksum = isal_zlib.crc32(buffer, checksum)
    return checksum


def compute_class_centers(label: np.ndarray) -> dict[str, list[float]]:
    """Return the centroid of each class index in ``label`` ``(Z, X, Y)``, as X, Y and Z from -0.5 to 0.5."""
    centers = {}
    for class_index, box in enumerate(ndimage.find_objects(label), 1):
        if not box:
            continue
        mask = label[box] == class_index
        centroid = np.empty(3)
        for axis, span in enumerate(box):
            profile = np.count_nonzero(mask, tuple({0, 1, 2} - {axis}))
            centroid[axis] = np.average(np.arange(span.start, span.stop), weights=profile)
        centers[str(class_index)] = np.roll((centroid + 0.5) / label.shape - 0.5, -1).tolist()
    return centers


def sample_foreground_points(label: np.ndarray, class_voxel_counts: list[int]) -> np.ndarray:
    """Return the int32 coordinates ``(N, 3)`` of ``POINTS_PER_CLASS`` random voxels of each class in ``label``."""
    generator = np.random.default_rng(0)
    foreground_indices = np.flatnonzero(label)
    indices_by_class = foreground_indices[label.ravel()[foreground_indices].argsort(kind="stable")]
    class_boundaries = np.cumsum(class_voxel_counts[1:]).astype(int)
    sampled_indices = [foreground_indices[:0]]  # np.concatenate needs at least one array
    for class_voxel_indices in np.split(indices_by_class, class_boundaries):
        if class_voxel_indices.size:
            sampled_indices.append(generator.choice(class_voxel_indices, POINTS_PER_CLASS))
    return np.column_stack(np.unravel_index(np.concatenate(sampled_indices), label.shape)).astype(np.int32)


@dataclass
class CacheEntry:
    """One cached case.

    Attributes:
        case: the case that was preprocessed.
        path: the file of its arrays.
        digest: the content digest of its image files.
        label_digest: the content digest of its label files.
        metadata: the layout of the arrays, and what preprocessing measured.
    """

    case: Case
    path: Path
    digest: str
    label_digest: str
    metadata: dict[str, Any]

    @property
    def shape(self) -> tuple[int, ...]:
        """The image's shape ``(Z, C, X, Y)``."""
        return tuple(self.metadata["shape"])

    @property
    def channel_count(self) -> int:
        return self.shape[1]

    @property
    def slice_spacing(self) -> float:
        """The distance between slices on the working grid, in millimeters."""
        return self.metadata["slice_spacing_mm"]

    @property
    def voxel_count(self) -> int:
        return math.prod(self.shape) // self.channel_count

    @property
    def byte_count(self) -> int:
        bytes_per_voxel = BYTES_PER_IMAGE_VALUE * self.channel_count + BYTES_PER_LABEL_VALUE
        return self.voxel_count * bytes_per_voxel + BYTES_PER_POINT * self.metadata["points"]

    @property
    def has_foreground(self) -> bool:
        """Whether the label has any voxel of a class, on the working grid."""
        return any(self.metadata["class_voxel_counts"][1:])

    @property
    def is_suv_converted(self) -> bool:
        """Whether the reader converted a PET DICOM series of this case to body-weight SUV."""
        return self.metadata["is_suv"]

    @property
    def _metadata_path(self) -> Path:
        return self.path.with_suffix(".json")

    def get_identity_record(self) -> dict[str, Any]:
        """Return the record that identifies this case under any name."""
        perceptual_hashes = {key: self.metadata[key] for key in ("signature", "interior_signature")}
        return make_identity_record(self.case) | {"digest": self.digest} | perceptual_hashes

    def open_memory_maps(self) -> CachedArrays:
        """Return read-only memory maps of the arrays."""
        content = np.asarray(np.memmap(self.path, mode="r"))
        image_start = BYTES_PER_POINT * self.metadata["points"]
        label_start = image_start + BYTES_PER_IMAGE_VALUE * math.prod(self.shape)
        return CachedArrays(
            image=content[image_start:label_start].view(np.float16).reshape(self.shape),
            label=content[label_start:].reshape(self.shape[0], 1, *self.shape[2:]),
            points=content[:image_start].view(np.int32).reshape(-1, 3),
        )

    def load_metadata(self) -> None:
        self.metadata = json.loads(self._metadata_path.read_bytes())

    def has_valid_checksum(self) -> bool:
        return _compute_checksum(np.memmap(self.path, mode="r").data) == self.metadata["checksum"]

    def write_files(self, arrays: CachedArrays, measurements: Mapping[str, Any]) -> None:
        """Write the C-contiguous ``arrays``, and then the metadata, which includes ``measurements``."""
        buffers = (arrays.points.tobytes(), arrays.image.data, arrays.label.data)
        self.metadata = {
            "shape": list(arrays.image.shape),
            "points": len(arrays.points),
            **measurements,
            "checksum": _compute_checksum(*buffers),
        }
        write_bytes(self.path, *buffers, durable=False)
        write_text(self._metadata_path, json.dumps(self.metadata), durable=False)
