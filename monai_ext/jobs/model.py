"""Predicting from Python, one case at a time."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from monai.data import Dataset, MetaTensor
from monai.utils import ImageMetaKey, ensure_tuple
from PIL import ImageFile

from monai_ext.cases import CaseList
from monai_ext.cases.discovery import make_absolute_path
from monai_ext.cases.schemes import parse_scheme
from monai_ext.engines import Predictor
from monai_ext.io.case import Case, convert_to_case
from monai_ext.io.case_reader import get_case_paths
from monai_ext.io.in_memory import convert_to_scan
from monai_ext.jobs.prediction import Prediction, PredictionSource
from monai_ext.jobs.prediction_setup import create_input_validator
from monai_ext.options import (
    AUTO,
    DATA_OPTION_NAMES,
    OPTIONS,
    ReaderOptions,
    list_option_names,
    parse_option,
    parse_options,
)
from monai_ext.runtime.console import get_logger
from monai_ext.runtime.device import select_device
from monai_ext.runtime.errors import InputError, make_unknown_name_error, unwrap_input_errors
from monai_ext.runtime.seeds import preserve_rng_state
from monai_ext.runtime.threads import limit_thread_count
from monai_ext.store import ModelLoader
from monai_ext.task import canonicalize_name
from monai_ext.transforms.confidence import ConfidenceEstimator

logger = get_logger(__name__)

MODEL_OPTION_NAMES = ("device", "amp", "mirror", "components", "missing_modalities", "ensemble", "trust")
# The named parameters of ``Model.predict`` are listed so that they are suggested for a misspelled keyword.
_PREDICT_KEYWORDS = (*DATA_OPTION_NAMES, "spacing", "axes", "probabilities", "accept_unfamiliar")
_IN_MEMORY_CASE_ID = "the image"


def _is_path(image: Any) -> bool:
    return isinstance(image, str | os.PathLike)


def _reject_inapplicable_options(options: Mapping[str, Any], applicable_names: Sequence[str], input_kind: str) -> None:
    """Raise ``InputError`` if an option that is set has no effect on this kind of input. ``labels`` always has one."""
    for name, value in options.items():
        if name not in ("labels", *applicable_names) and value != OPTIONS[name].default:
            raise InputError(f"{name}={value!r} has no effect on {input_kind}. Remove it.")


def _get_source_filename(image: Any) -> Any:
    """Return the name of the file from which an in-memory ``image`` was read, if it records one."""
    if isinstance(image, nib.spatialimages.SpatialImage):
        return image.get_filename()
    if isinstance(image, MetaTensor):
        return image.meta.get(ImageMetaKey.FILENAME_OR_OBJ)
    if isinstance(image, ImageFile.ImageFile):
        return image.filename
    return None


def _list_input_paths(images: Sequence[Any], data: Mapping[str, Any]) -> list[Path]:
    """Return the absolute paths of the files behind ``images``, given the ``data`` that was loaded from them."""
    paths = [_get_source_filename(image) for image in images]
    if any(map(_is_path, images)):
        paths += get_case_paths(data["case"], "image")
    paths += [path for path, _ in data["grid"].source_frames]
    return [Path(path).absolute() for path in paths if path and _is_path(path)]


class Model:
    """A trained model, or an ensemble, that stays loaded on its device. ``monai_ext.load`` creates one.

    Args:
        runs: a model file, or the directory of a run, a cross-validation or an export. Several form an ensemble.
        options: ``device``, ``amp``, ``mirror``, ``components``, ``missing_modalities``, ``ensemble`` and ``trust``,
            as on the command line.

    Attributes:
        paths: the absolute paths of ``runs``.
        options: the parsed ``options``, without defaults.
        task: the model's channels, classes and regions.

    Raises:
        InputError: if an option is unknown or invalid, or if a model file cannot be used.
    """

    def __init__(self, runs: Any, **options: Any) -> None:
        self.options = parse_options(options, MODEL_OPTION_NAMES)
        self.paths = [make_absolute_path(run) for run in ensure_tuple(runs) if run]

        component_options = dict(self.options)
        device_name = component_options.pop("device", AUTO)
        ensemble_method = component_options.pop("ensemble", OPTIONS["ensemble"].default)
        trusted_packages = component_options.pop("trust", None) or ()
        self._model_loader = ModelLoader(self.paths, ensemble_method, trusted_packages)
        with preserve_rng_state(), unwrap_input_errors():
            components = self._model_loader.build_components(**component_options)
        self.task = components["task"]

        limit_thread_count()
        device = select_device(device_name, self.task.spatial_dims)
        dataset = Dataset([], components["preprocessing"])
        network = components["network_def"]
        self._predictor = Predictor(device, dataset, network, components["inferer"], components["postprocessing"])
        self._predictor.set_network(network)

        for warning in self._model_loader.warnings:
            logger.warning(warning)
        if self._model_loader.is_demo:
            logger.warning("This is a demo model, which was trained only on phantoms.")

    def _list_channel_images(self, images: Any) -> list[Any]:
        """Return one image with all channels, or an image or ``None`` for each of the task's channels."""
        if isinstance(images, list | tuple):
            return list(images)
        if not isinstance(images, Mapping):
            return [images]
        channel_names = [canonicalize_name(name) for name in self.task.channels]
        images_by_name = {canonicalize_name(name): image for name, image in images.items()}
        for name in images_by_name:
            if name not in channel_names:
                raise make_unknown_name_error("channel", name, self.task.channels)
        return [images_by_name.get(name) for name in channel_names]

    def _discover_case(self, path: str | os.PathLike, data_options: Mapping[str, Any]) -> Case:
        label_choices = self._model_loader.members[0].label_choices
        cases = CaseList(self.task, Path(path), labelled=False, label_choices=label_choices, **data_options)
        if len(cases) > 1:
            raise InputError(f"{path} holds {len(cases)} cases, such as {cases[0].id}. Give one at a time.")
        return cases[0]

    def _build_in_memory_case(self, images: Sequence[Any], spacing: Sequence[float] | None, axes: str) -> Case:
        is_single_image = len(images) == 1
        channel_count = len(self.task.channels) if is_single_image else 1
        image_names: list[Any] = []
        scans = []
        for position, image in enumerate(images, 1):
            if image is None:
                image_names.append(None)
                continue
            image_names.append(_IN_MEMORY_CASE_ID if is_single_image else f"image {position}")
            scans.append(convert_to_scan(image, self.task.is_2d, channel_count, spacing, axes))
        return Case(id=_IN_MEMORY_CASE_ID, image=image_names, loaded_scans=scans)

    def _build_case(
        self, images: Sequence[Any], spacing: Sequence[float] | None, axes: str, data_options: dict[str, Any]
    ) -> Case:
        present_images = [image for image in images if image is not None]
        is_on_disk = bool(present_images) and all(map(_is_path, present_images))
        if data_options.get("geometry") and spacing is not None:
            raise InputError("geometry replaces spacing and axes. Give only one of them.")
        if is_on_disk and spacing is not None:
            data_options = data_options | {"geometry": ",".join([*map(str, spacing), axes])}
        if is_on_disk and len(images) == 1:
            return self._discover_case(images[0], data_options)

        if is_on_disk:
            _reject_inapplicable_options(data_options, list_option_names(ReaderOptions), "one path for each channel")
            paths = [Path(image).expanduser() if image else None for image in images]
            case = convert_to_case({"image": paths, **data_options})
        else:
            _reject_inapplicable_options(data_options, (), "an image in memory")
            case = self._build_in_memory_case(images, spacing, axes)
        if data_options.get("labels"):
            case.label_scheme = parse_scheme(data_options["labels"])
        return case

    def _to_input_layout(self, array: np.ndarray) -> np.ndarray:
        """Return a view of an ``(X, Y, Z)`` array in the caller's axis order: ``(height, width)`` for a 2D image."""
        return array[..., 0].T if self.task.is_2d else array

    def predict(
        self,
        x: Any,
        spacing: Sequence[float] | np.ndarray | None = None,
        axes: str = "RAS",
        probabilities: bool = False,
        accept_unfamiliar: bool = False,
        **data_options: Any,
    ) -> Prediction:
        """Predict the mask of one case.

        Args:
            x: a path, a nibabel, ITK or Pillow image, a ``MetaTensor`` or an array; or one of those for each channel,
                in a dictionary by name or in a list in the order of ``task.channels``.
            spacing: the voxel size in millimeters of an array, or of an image whose header is a placeholder.
            axes: with ``spacing``, the direction of each axis. ``"LPS"`` is left, posterior, superior.
            probabilities: also return the probability maps.
            accept_unfamiliar: predict an out-of-distribution case too, and give the reason in ``unfamiliar``.
            data_options: for files, the command line's options for reading data, such as ``labels``, ``channels``,
                ``series`` and ``aligned``.

        Returns:
            The prediction, on the input's grid.

        Raises:
            InputError: if a keyword is unknown or invalid, or if the case is unreadable or out of distribution.
        """
        data_options = parse_options(data_options, _PREDICT_KEYWORDS)
        has_probabilities = parse_option("probabilities", probabilities)
        allow_out_of_distribution = parse_option("accept_unfamiliar", accept_unfamiliar)
        voxel_sizes = None if spacing is None else np.ravel(spacing).tolist()
        images = self._list_channel_images(x)

        input_validator = create_input_validator(self._model_loader, self.task, allow_out_of_distribution)
        confidence = ConfidenceEstimator(self.task)
        with unwrap_input_errors():
            data = self._predictor.load_case(self._build_case(images, voxel_sizes, axes, data_options))
            input_validator(data)
            result = self._predictor.predict_case(data | {"with_probabilities": has_probabilities}, confidence)

        probability_maps = None
        if has_probabilities:
            probability_maps = dict(zip(self.task.output_names, map(self._to_input_layout, result["probabilities"])))
        return Prediction(
            mask=self._to_input_layout(result["pred"].as_tensor().numpy()[0]),
            labels=dict(zip(result["values"][1:], self.task.classes)),
            affine=data["grid"].affine,
            confidence=confidence.case_confidence,
            probabilities=probability_maps,
            unfamiliar=next(iter(input_validator.accepted_mismatches.values()), None),
            outlier=input_validator.check_prediction(result),
            source=PredictionSource(self.task, data["grid"], result["values"], _list_input_paths(images, data)),
        )
