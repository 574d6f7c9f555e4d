"""The result of predicting one case from Python."""

from __future__ import annotations

import gzip
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor

from monai_ext.io.grid import Grid
from monai_ext.io.masks.writers import MASK_WRITERS
from monai_ext.runtime.errors import InputError, make_unknown_name_error
from monai_ext.task import Task
from monai_ext.transforms import SaveImageMaskd

DEFAULT_FORMAT = "default"
_EXTENSIONS_BY_FORMAT = {
    "nifti": (".nii.gz", ".nii"),
    "png": (".png",),
    **{name: (f".{writer.extension}",) for name, writer in MASK_WRITERS.items()},
}


@dataclass(frozen=True)
class PredictionSource:
    """What saving a mask needs to know about its model and its input.

    Attributes:
        task: the model's task.
        grid: the input's grid, with its header.
        label_values: the value of the background, then of each class.
        input_paths: the absolute paths of the input files.
    """

    task: Task
    grid: Grid
    label_values: Sequence[int]
    input_paths: Sequence[Path]


def _select_output_format(path: Path, output_format: str, is_2d: bool) -> str:
    """Return the format in which to write ``path``, after checking that its extension matches."""
    image_format = "png" if is_2d else "nifti"
    valid_formats = (image_format, *MASK_WRITERS)
    if output_format == DEFAULT_FORMAT:
        candidates = [image_format, "seg_nrrd"]
    elif output_format in valid_formats:
        candidates = [output_format]
    else:
        raise make_unknown_name_error("output_format", output_format, (DEFAULT_FORMAT, *valid_formats))

    extensions: list[str] = []
    for candidate in candidates:
        if path.name.lower().endswith(_EXTENSIONS_BY_FORMAT[candidate]):
            return candidate
        extensions += _EXTENSIONS_BY_FORMAT[candidate]
    message = f"Cannot save this mask to {path} with output_format={output_format!r}. "
    message += f"Use the extension {' or '.join(extensions)}."
    if output_format == DEFAULT_FORMAT:
        message += " For DICOM, use .dcm with output_format='dicom_seg' or 'rtstruct'."
    raise InputError(message)


def _validate_destination(path: Path, input_paths: Sequence[Path]) -> None:
    if not path.exists():
        return
    if path.is_dir():
        raise InputError(f"{path} is a directory. Give the path of the mask's file.")
    for input_path in input_paths:
        if input_path.exists() and path.samefile(input_path):
            raise InputError(f"{path} would overwrite the input image {input_path}. Choose another path.")


@dataclass(repr=False)
class Prediction:
    """The mask of one case, on the input's grid. ``np.asarray(prediction)`` returns ``mask``.

    Attributes:
        mask: the label values, as inference saves them: ``(X, Y, Z)`` for a volume, ``(height, width)`` for a 2D image.
        labels: the class name of each label value.
        affine: the transform from a volume's voxel indices to RAS millimeters.
        confidence: the Dice that the model expects for this mask, from 0 to 1.
        probabilities: if they were requested, an array with the mask's shape for each network output, by name.
        unfamiliar: why the case is out of distribution, if it was accepted with ``accept_unfamiliar``.
        outlier: why the mask, or the body around it, is an outlier among the training cases, if it is.
        source: what ``save`` needs. ``Model.predict`` sets it.
    """

    mask: np.ndarray
    labels: dict[int, str]
    affine: np.ndarray
    confidence: float
    probabilities: dict[str, np.ndarray] | None = None
    unfamiliar: str | None = None
    outlier: str | None = None
    source: PredictionSource | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mask.shape

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.mask, dtype, copy=copy)

    def __repr__(self) -> str:
        return f"Prediction(shape={self.shape}, labels={self.labels}, confidence={self.confidence:.2f})"

    def _build_saver_input(self, source: PredictionSource) -> dict[str, Any]:
        """Return the data dictionary that ``SaveImageMaskd`` would get from the postprocessing."""
        mask = np.array(self.mask.T[..., None] if source.task.is_2d else self.mask)
        classes = np.zeros_like(mask, np.uint8)
        for class_index, label_value in enumerate(source.label_values[1:], 1):
            classes[mask == label_value] = class_index
        return {
            "id": "mask",
            "grid": source.grid,
            "pred": MetaTensor(torch.from_numpy(mask)[None], affine=torch.tensor(source.grid.affine)),
            "classes": classes,
            "values": source.label_values,
        }

    def save(self, path: str | os.PathLike, output_format: str = DEFAULT_FORMAT) -> Path:
        """Write ``mask`` as the ``predict`` command would, with the input's geometry. An existing file is replaced.

        Args:
            path: the file to write, whose parent directories are created. Its extension selects the format:
                ``.nii.gz`` or ``.nii`` for a volume, ``.png`` for a 2D image, or ``.seg.nrrd``.
            output_format: ``"dicom_seg"`` or ``"rtstruct"`` writes a ``.dcm`` file, if the input was DICOM.

        Returns:
            The file's path.

        Raises:
            InputError: if the extension or the format does not suit the case, or if ``path`` is an input file.
        """
        if self.source is None:
            raise InputError("This Prediction has no source, so its grid is unknown. Get one from Model.predict.")
        path = Path(path).expanduser()
        output_format = _select_output_format(path, output_format, self.source.task.is_2d)
        _validate_destination(path, self.source.input_paths)
        path.parent.mkdir(parents=True, exist_ok=True)
        # The saver chooses its file's name. A directory on the same file system makes the renaming atomic.
        with tempfile.TemporaryDirectory(prefix=".saving-", dir=path.parent) as staging_directory:
            saver = SaveImageMaskd(self.source.task, staging_directory, output_format)
            staged_path = saver(self._build_saver_input(self.source))["saved"]
            if path.suffix.lower() == ".nii":
                staged_path.write_bytes(gzip.decompress(staged_path.read_bytes()))
            os.replace(staged_path, path)
        return path
