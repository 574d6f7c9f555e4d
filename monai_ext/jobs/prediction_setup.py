"""The steps that evaluation and inference have in common."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from monai_ext.cases.phantoms import is_phantom
from monai_ext.engines.predictor import Predictor
from monai_ext.io.case import Case, convert_to_case
from monai_ext.io.case_reader import get_case_paths, get_reader_hash_inputs
from monai_ext.io.digests import compute_content_digest, compute_short_hash
from monai_ext.io.settings_serialization import serialize_settings
from monai_ext.runtime.errors import InputError, raise_input_errors
from monai_ext.store import ModelLoader
from monai_ext.task import Task
from monai_ext.transforms.files import resolve_case_id
from monai_ext.validation.input_validator import InputValidator


def create_input_validator(model_loader: ModelLoader, task: Task, allow_out_of_distribution: bool) -> InputValidator:
    input_profiles = [member.input_profile for member in model_loader.members]
    return InputValidator(input_profiles, task, allow_out_of_distribution)


def _validate_demo_usage(cases: Sequence[Case], model_loader: ModelLoader, is_demo: bool) -> None:
    if is_demo or model_loader.is_demo:
        if not all(map(is_phantom, cases)):
            raise InputError(
                f"{model_loader.paths[0]} is a demo model, trained on phantoms. Train on real data with --dataset_dir."
            )
    elif any(map(is_phantom, cases)):
        raise InputError("No data was given, and the demo's phantoms are only for demo models. Give --dataset_dir.")


def prepare_prediction(
    predictor: Predictor, model_loader: ModelLoader, task: Task, is_demo: bool, allow_out_of_distribution: bool
) -> tuple[list[Case], InputValidator]:
    """Give ``predictor`` the model's weights and an input validator.

    Returns:
        The predictor's cases, each with an id, and the input validator.

    Raises:
        InputError: if a demo model is given real data, or a real model is given phantoms.
    """
    predictor.set_network(model_loader.load_weights(predictor.network))
    input_validator = create_input_validator(model_loader, task, allow_out_of_distribution)
    predictor.input_validator = input_validator
    cases = [convert_to_case(case) for case in predictor.dataset.data]
    _validate_demo_usage(cases, model_loader, is_demo)
    return [replace(case, id=resolve_case_id(case, task)) for case in cases], input_validator


def build_provenance(job_name: str, predictor: Predictor, model_loader: ModelLoader) -> dict[str, Any]:
    """Return everything that determines a job's results, except its cases. The keys are stored in the manifest."""
    return {
        "job": job_name,
        "weights": [member.weights_digest for member in model_loader.members],
        "ensemble": model_loader.ensemble_method,
        "unfinished": any(member.is_unfinished for member in model_loader.members),
        "preprocessing": serialize_settings(predictor.dataset.transform),
        "inferer": serialize_settings(predictor.inferer),
        "postprocessing": serialize_settings(predictor.postprocessing),
    }


def compute_case_digest(case: Case, cache_directory: Path | None = None) -> str:
    """Return a digest of a case's files and reader options, or an empty string if a file cannot be read."""
    try:
        digests = [compute_content_digest(get_case_paths(case, key), cache_directory) for key in ("image", "label")]
    except OSError:  # loading the case will report it
        return ""
    return compute_short_hash([digests, get_reader_hash_inputs(case)])


def raise_case_failures(failures: Mapping[str, str], case_count: int) -> None:
    """Raise one ``InputError`` that lists ``failures``, which are error messages by case id, if there are any."""
    heading = f"{len(failures)} of {case_count} cases failed"
    if len(failures) < case_count:
        heading += "; the others are done"
    raise_input_errors([f"{case_id}: {message}" for case_id, message in sorted(failures.items())], f"{heading}:")
