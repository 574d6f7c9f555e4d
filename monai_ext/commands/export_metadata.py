"""The ``metadata.json`` of an exported bundle, and the scores that it reports."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from monai_ext.runtime.errors import raise_input_errors
from monai_ext.store import ModelLoader, records
from monai_ext.store.scored_cases import ScoredCases
from monai_ext.task import BACKGROUND, Task

Summaries = Sequence[Mapping[str, Any]]
_METRIC_DECIMALS = 4


class ReportedScores(NamedTuple):
    """The contents of the ``summary.json`` files that an export reports, and a description of their cases."""

    cases_description: str
    summaries: Summaries


def _get_validation_scores(loader: ModelLoader) -> ReportedScores:
    summaries = [member.validation_summary or {} for member in loader.members]
    if any(summary.get("scored") == ScoredCases.TRAINING for summary in summaries):
        return ReportedScores(f"{ScoredCases.TRAINING.value}, which do not measure generalization", summaries)
    return ReportedScores(f"{ScoredCases.VALIDATION.value}, which selected the model and so are biased", summaries)


def _describe_evaluated_cases(summaries: Summaries, weight_digests: set[str]) -> str:
    is_held_out = all(summary["scored"] == ScoredCases.HELD_OUT for summary in summaries)
    clauses = [ScoredCases.HELD_OUT.value if is_held_out else ScoredCases.UNVERIFIED.value]
    if any(summary.get("failed") for summary in summaries):
        clauses.append("without some that failed")
    if any(summary.get("unfamiliar") for summary in summaries):
        clauses.append("some of them unfamiliar")
    if any(summary.get("out_of_fold") for summary in summaries):
        clauses.append("each scored by the members of the ensemble that held it out")
    elif any(set(summary["weights"]) != weight_digests for summary in summaries):
        clauses.append("each scored by one member of the ensemble")
    return ", ".join(clauses)


def load_reported_scores(loader: ModelLoader, scores_directories: Sequence[Path]) -> ReportedScores:
    """Return the evaluations in ``scores_directories`` or, if there are none, the model's validation scores.

    Raises:
        InputError: if a directory has the scores of other weights.
    """
    if not scores_directories:
        return _get_validation_scores(loader)
    summaries = [records.load_record(directory / "summary.json") for directory in scores_directories]
    weight_digests = {member.weights_digest for member in loader.members}
    mismatched_directories = [
        str(directory)
        for directory, summary in zip(scores_directories, summaries)
        if not summary.get("weights") or not weight_digests.issuperset(summary["weights"])
    ]
    raise_input_errors(
        mismatched_directories, "These directories contain the scores of other weights. Evaluate these runs again:"
    )
    return ReportedScores(_describe_evaluated_cases(summaries, weight_digests), summaries)


def _list_input_channel_names(task: Task) -> list[str]:
    """Return the names of the network's input channels: with context slices, the task's channels for each slice."""
    if not task.context:
        return task.channels
    names = []
    for offset in range(-task.context, task.context + 1):
        slice_name = f"slice at {offset * task.context_mm:+g} mm" if task.context_mm else f"slice {offset:+d}"
        names += [f"{channel_name}, {slice_name}" for channel_name in task.channels]
    return names


def _describe_tensor(channel_names: Sequence[str], task: Task) -> dict[str, Any]:
    return {
        "num_channels": len(channel_names),
        "channel_def": {str(index): name for index, name in enumerate(channel_names)},
        "spatial_shape": ["64*n"] * task.spatial_dims,
    }


def _update_data_format(data_format: dict[str, Any], task: Task, label_values: Sequence[int]) -> None:
    """Describe the network's input and output, and the saved mask, in the template's ``network_data_format``."""
    data_format["inputs"]["image"].update(_describe_tensor(_list_input_channel_names(task), task))
    data_format["outputs"]["pred"].update(_describe_tensor(task.output_names, task))
    mask_format = {
        "num_channels": 1,
        "spatial_shape": ["*", "*", 1 if task.is_2d else "*"],
        "dtype": "uint8",
        "value_range": [0, max(label_values)],
        "channel_def": {"0": "label values"},
        "label_def": dict(zip(map(str, label_values), [BACKGROUND, *task.classes])),
    }
    data_format["post_processed_outputs"] = {"pred": data_format["outputs"]["pred"] | mask_format}


def _compute_eval_metrics(summaries: Summaries, task: Task) -> dict[str, float]:
    """Return the mean over ``summaries`` of each Dice score that all of them have."""
    scores_by_name = {"mean_dice": [summary["mean_dice"] for summary in summaries]}
    for region_name in task.regions:
        scores_by_name[f"dice_{region_name}"] = [summary["regions"][region_name]["dice"] for summary in summaries]
    return {
        name: round(float(np.mean(scores)), _METRIC_DECIMALS)
        for name, scores in scores_by_name.items()
        if None not in scores
    }


def build_metadata(
    template_directory: Path, task: Task, label_values: Sequence[int], scores: ReportedScores
) -> dict[str, Any]:
    """Return the template bundle's metadata, updated for the model. ``label_values`` are those of its saved masks."""
    metadata = json.loads((template_directory / "configs" / "metadata.json").read_bytes())
    _update_data_format(metadata["network_data_format"], task, label_values)
    region_names = ", ".join(task.regions)
    task_description = f"Segments {region_names} from {', '.join(task.channels)}"
    return metadata | {
        "name": f"{region_names} segmentation",
        "task": task_description,
        "description": f"{task_description}, with a {task.spatial_dims}D network.",
        "eval_metrics": _compute_eval_metrics(scores.summaries, task),
        "eval_cases": scores.cases_description,
        **records.VERSION_FIELDS,
    }
