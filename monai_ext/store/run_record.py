"""The content of ``run.json``, and the comparison of a stored run with a requested one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from monai_ext.store.config_comparison import describe_effective_differences
from monai_ext.store.model_config import MODEL_COMPONENT_IDS, ModelConfig

PLANNED_IDS_KEY = "chosen_by_planner"
"""The setting that lists the entries which the planner chose, as opposed to the user."""
MAX_LISTED_CASE_COUNT = 5

_LIMIT_KEYS = ("epochs", "max_minutes")
# The model's components are compared in the model config, where their references are resolved.
_UNCOMPARED_KEYS = ("job", "presets", PLANNED_IDS_KEY, *MODEL_COMPONENT_IDS)


class RunResults(TypedDict, total=False):
    """The keys that a run gets when it finishes. ``min_confidence`` is present only if it was calibrated."""

    parameters: int
    seconds: float
    epochs: int
    steps: int
    best_epoch: int | None
    components: Any
    device: str
    min_confidence: dict[str, float]


class RunRecord(RunResults, total=False):
    """The keys of ``run.json``. Renaming one changes the format.

    Attributes:
        settings: the config entries that must match for the run to resume.
        model_config: the config that is stored with the weights.
        demo: the run trains on phantoms.
        split: the case ids of ``train``, ``validation`` and ``test``.
        data: by case id, the digests of the image and the label, then the other properties that must match.
        unfamiliar: by case id, why each accepted outlier is one.
        history: a row for each epoch of a finished run.
        finished: the run has saved its final model and its report.
    """

    settings: dict[str, Any]
    model_config: ModelConfig
    demo: bool
    split: dict[str, list[str]]
    data: dict[str, str]
    unfamiliar: dict[str, str]
    history: list[dict[str, Any]]
    finished: bool


def _resolve_references(config: Any, settings: Mapping[str, Any]) -> Any:
    """Return a copy of ``config`` with the value of each referenced setting that is not a dictionary."""
    if isinstance(config, dict):
        return {key: _resolve_references(value, settings) for key, value in config.items()}
    if isinstance(config, list):
        return [_resolve_references(value, settings) for value in config]
    if isinstance(config, str) and config.startswith("@"):
        key = config[1:]
        if key in settings and not isinstance(settings[key], dict):
            return _resolve_references(settings[key], settings)
    return config


def _compare_settings(stored: Mapping[str, Any], requested: Mapping[str, Any], keys: Sequence[str]) -> list[str]:
    stored_values = {key: _resolve_references(stored[key], stored) for key in keys}
    requested_values = {key: _resolve_references(requested[key], requested) for key in keys}
    return describe_effective_differences(stored_values, requested_values)


def _describe_setting_differences(stored: Mapping[str, Any], requested: Mapping[str, Any]) -> list[str]:
    """Describe the top-level values that differ or, if none does, the differences in the components.

    A key that only one run has is compared where it is referenced, so moving a value to the top level changes nothing.
    """
    shared_keys = [key for key in requested if key in stored and key not in _UNCOMPARED_KEYS]
    value_keys = [key for key in shared_keys if not isinstance(requested[key], dict)]
    return _compare_settings(stored, requested, value_keys) or _compare_settings(stored, requested, shared_keys)


def _describe_data_differences(stored: Mapping[str, str], requested: Mapping[str, str]) -> list[str]:
    differences = []
    for case_id in {**stored, **requested}:
        if case_id not in stored:
            differences.append(f"case {case_id} was added")
        elif case_id not in requested:
            differences.append(f"case {case_id} was removed")
        elif stored[case_id] != requested[case_id]:
            differences.append(f"case {case_id} was changed")
    omitted_count = len(differences) - MAX_LISTED_CASE_COUNT
    if omitted_count > 0:
        return [*differences[:MAX_LISTED_CASE_COUNT], f"{omitted_count} more cases differ"]
    return differences


def extends_finished_run(stored: RunRecord, requested: RunRecord) -> bool:
    """Return whether ``stored`` is finished, and each limit of ``requested`` is above what ``stored`` reached."""
    if not stored["finished"]:
        return False
    if all(stored["settings"].get(key) == requested["settings"].get(key) for key in _LIMIT_KEYS):
        return False
    reached_limits = {
        "epochs": stored["epochs"],
        "max_minutes": stored["settings"].get("max_minutes") or stored["seconds"] / 60,
    }
    limit_keys = [key for key in _LIMIT_KEYS if isinstance(requested["settings"].get(key), int | float)]
    return bool(limit_keys) and all(requested["settings"][key] > reached_limits[key] for key in limit_keys)


def describe_run_differences(stored: RunRecord, requested: RunRecord) -> list[str]:
    """Return a line for each difference that prevents ``requested`` from resuming or extending ``stored``."""
    stored_settings = stored["settings"]
    if extends_finished_run(stored, requested):
        stored_settings = stored_settings | {key: requested["settings"][key] for key in _LIMIT_KEYS}
    differences = _describe_setting_differences(stored_settings, requested["settings"])
    if not differences:
        # A migrated record may lack a component, which is then not compared.
        stored_components = stored.get("model_config", {})
        requested_components = {key: requested["model_config"][key] for key in stored_components}
        differences = describe_effective_differences(stored_components, requested_components)

    data_differences = _describe_data_differences(stored["data"], requested["data"])
    if not data_differences and stored["split"] != requested["split"]:
        data_differences = ["the split differs"]
    return differences + data_differences
