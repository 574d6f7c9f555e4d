"""Loading cases and saving masks.

MONAI Deploy supplies images itself, and removes the transforms whose names contain ``LoadImage`` or ``SaveImage``.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor

from monai_ext.cases.filenames import parse_filenames
from monai_ext.cases.perceptual_hashes import compute_perceptual_hashes
from monai_ext.io.case import Case, convert_to_case, make_data_dict
from monai_ext.io.case_reader import get_case_paths, read_case
from monai_ext.io.grid import Grid
from monai_ext.io.images_2d import write_png
from monai_ext.io.masks.writers import MASK_WRITERS
from monai_ext.io.nifti import write_nifti
from monai_ext.runtime.errors import InputError, make_unknown_name_error
from monai_ext.task import Task
from monai_ext.transforms.base import ConfigurableMapTransform, SingleKeyTransform, make_meta_tensor
from monai_ext.transforms.components import PROBABILITY_LEVELS
from monai_ext.transforms.image_statistics import compute_image_statistics
from monai_ext.transforms.outline import measure_outline

_CASE_KEYS = ("image", "label")
_RESERVED_FILENAME_CHARACTERS = r'[_/\\:*?"<>|]'  # the underscore separates the fields of a filename
_DEFAULT_FORMAT_EXTENSIONS = {"png": "png", "nifti": "nii.gz"}
_DICOM_FORMATS = ("dicom_seg", "rtstruct")


def resolve_case_id(case: Case, task: Task) -> str:
    """Return the id of ``case`` or, if it has none, the id in the name of its first image file."""
    if case.id:
        return case.id
    path = get_case_paths(case, "image")[0]
    return parse_filenames([path], path.parent, task.channels)[0].id


def _make_loaded_tensor(array: np.ndarray, grid: Grid, path: Path) -> MetaTensor:
    """Return ``array`` with the metadata that MONAI's readers provide."""
    return make_meta_tensor(
        array,
        torch.tensor(grid.affine),
        filename_or_obj=str(path),
        spatial_shape=np.array(grid.shape),
        original_affine=grid.affine.copy(),
    )


class LoadImageCased(ConfigurableMapTransform):
    """Reads and validates a case.

    The input is a ``Case``, or a dictionary whose image is one path, or one for each channel in the task's order.
    In the output dictionary, the image is a MetaTensor ``(C, X, Y, Z)``, and the label has class indices
    ``(1, X, Y, Z)`` on its grid. The transform adds ``case``, ``id``, ``grid``, ``image_statistics``,
    ``outline``, ``is_suv`` and ``read_warnings``. For a labeled case it also adds the perceptual hashes,
    ``mask_colors``, and ``original_label``: the label as an array ``(X, Y, Z)`` that later transforms do not change.

    Args:
        task: the channels and classes to read.
        draft: lets a large JPEG be decoded at a reduced scale, down to this width and height.
        keys: the key of the image, optionally followed by the key of the label.
        allow_missing_keys: accept a case that has no label. The image is always required.

    Raises:
        InputError: if there are more than two ``keys``; when called, if the case's files are invalid.
    """

    def __init__(
        self,
        task: Task,
        draft: Sequence[int] | None = None,
        keys: KeysCollection = _CASE_KEYS,
        allow_missing_keys: bool = True,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        if len(self.keys) > len(_CASE_KEYS):
            raise InputError(f"keys must be the image's key and optionally the label's; got {keys!r}.")
        self.task = task
        self.draft = draft

    def get_settings(self) -> dict[str, Any]:
        return super().get_settings() | {"task": self.task, "draft": self.draft}

    def _convert_to_keyed_dict(self, data: Case | Mapping[Any, Any]) -> dict[Any, Any]:
        """Return a new dictionary that has the image's and the label's paths under ``self.keys``."""
        entries: dict[Any, Any] = make_data_dict(data)
        if isinstance(data, Case):
            paths = {key: entries.pop(case_key) for key, case_key in zip(self.keys, _CASE_KEYS) if case_key in entries}
            entries |= paths
        return entries

    def __call__(self, data: Case | Mapping[Any, Any]) -> dict[Any, Any]:
        result = self._convert_to_keyed_dict(data)
        image_key, *label_keys = self.keys
        label_paths = None
        for key in self.key_iterator(result):
            if key in label_keys:
                label_paths = result.pop(key)
        case = convert_to_case(result | {"image": result.get(image_key), "label": label_paths})
        image, label = read_case(case, self.task, self.draft)
        image_path = get_case_paths(case, "image")[0]
        case_id = resolve_case_id(case, self.task)

        result[image_key] = _make_loaded_tensor(image.array, image.grid, image_path)
        result["grid"] = image.grid
        result["image_statistics"] = compute_image_statistics(image, self.task.is_2d)
        result["outline"] = None if self.task.is_2d else measure_outline(image)
        result["is_suv"] = image.is_suv
        result["read_warnings"] = list(image.warnings)
        result["id"] = case_id
        result["case"] = replace(case, id=case_id)
        if label:
            result[label_keys[0]] = _make_loaded_tensor(label.array, image.grid, image_path)
            result["original_label"] = label.array[0]
            result["mask_colors"] = label.mask_colors
            result["read_warnings"] += label.warnings
            result |= compute_perceptual_hashes(case, image, self.task.is_2d)
        return result


class SaveImageMaskd(SingleKeyTransform):
    """Saves a mask as ``ID_pred.nii.gz``, or as ``ID_pred.png`` for a 2D image, and adds its path as ``saved``.

    It needs the entries ``id`` and ``grid`` of ``LoadImageCased``. Any ``probabilities`` are quantized to 256 levels,
    and saved to ``ID_prob.nii.gz``, whose header scales them to the range 0 to 1, or to one ``ID_prob_OUTPUT.png``
    for each network output.

    Args:
        task: the classes and outputs to save.
        output_dir: the output directory.
        output_format: ``"default"`` (NIfTI or PNG), ``"dicom_seg"``, ``"rtstruct"`` or ``"seg_nrrd"``.
        keys: the key of the mask, a MetaTensor ``(1, X, Y, Z)`` on the image's original grid.
        allow_missing_keys: save nothing if that key is missing, instead of raising ``KeyError``.

    Raises:
        InputError: if ``output_format`` is unknown, or needs a package that is not installed.
        ValueError: when called, if the mask is not on the image's original grid.
    """

    def __init__(
        self,
        task: Task,
        output_dir: str | Path,
        output_format: str = "default",
        keys: KeysCollection = "pred",
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        default_format = "png" if task.is_2d else "nifti"
        if output_format not in ("default", default_format, *MASK_WRITERS):
            raise make_unknown_name_error("output format", output_format, (default_format, *MASK_WRITERS))
        if output_format in _DICOM_FORMATS and find_spec("highdicom") is None:
            raise InputError(
                f"--output_format {output_format} needs highdicom: pip install highdicom. "
                "From Python 3.14 on, installing it needs a C++ compiler."
            )
        self.task = task
        self.output_dir = Path(output_dir)
        self.output_format = default_format if output_format == "default" else output_format

    def get_settings(self) -> dict[str, Any]:
        settings = {"task": self.task, "output_dir": str(self.output_dir), "output_format": self.output_format}
        return super().get_settings() | settings

    def _get_probability_suffixes(self) -> list[str]:
        if not self.task.is_2d:
            return ["prob.nii.gz"]
        names = [re.sub(_RESERVED_FILENAME_CHARACTERS, "-", name) for name in self.task.output_names]
        return [
            f"prob_{name}-{index}.png" if names.count(name) > 1 else f"prob_{name}.png"
            for index, name in enumerate(names)
        ]

    def get_output_paths(self, case_id: str) -> list[Path]:
        """Return the path of the mask, followed by the paths of the probabilities."""
        extension = _DEFAULT_FORMAT_EXTENSIONS.get(self.output_format) or MASK_WRITERS[self.output_format].extension
        suffixes = [f"pred.{extension}", *self._get_probability_suffixes()]
        return [self.output_dir / f"{case_id}_{suffix}" for suffix in suffixes]

    def _write_mask(self, path: Path, mask: np.ndarray, data: Mapping[Any, Any]) -> None:
        grid = data["grid"]
        if self.output_format in MASK_WRITERS:
            segment_values = data["values"][1:]
            if min(segment_values) < 1:  # these formats number their segments from 1
                segment_values = list(range(1, len(segment_values) + 1))
            MASK_WRITERS[self.output_format].write(path, data["classes"], grid, self.task.classes, segment_values)
        elif self.task.is_2d:
            write_png(path, mask[..., 0], grid)
        else:
            write_nifti(path, mask, grid)

    def _write_probabilities(self, paths: Sequence[Path], probabilities: np.ndarray, grid: Grid) -> None:
        quantized_channels = [(PROBABILITY_LEVELS * channel + 0.5).astype(np.uint8) for channel in probabilities]
        if self.task.is_2d:
            for path, channel in zip(paths, quantized_channels):
                write_png(path, channel[..., 0], grid)
        else:
            volume = np.stack([channel.T for channel in quantized_channels]).T
            write_nifti(paths[0], volume, grid, 1 / PROBABILITY_LEVELS)

    def transform_entry(self, data: Mapping[Any, Any], key: Hashable) -> dict[Any, Any]:
        grid = data["grid"]
        mask_path, *probability_paths = self.get_output_paths(data["id"])
        mask = data[key].as_tensor().cpu().numpy()[0]
        if mask.shape != grid.shape or not np.allclose(data[key].affine, grid.affine):
            raise ValueError(
                f"The mask {key!r} of case {data['id']} is not on its image's grid. "
                "Apply ToOriginalGridd before SaveImageMaskd."
            )
        self._write_mask(mask_path, mask, data)
        if "probabilities" in data:
            self._write_probabilities(probability_paths, data["probabilities"], grid)
        return {"saved": mask_path}
