"""Combining the configs and the postprocessing thresholds of an ensemble's members."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from statistics import median_low
from typing import Any

import numpy as np

from monai_ext.options import AUTO
from monai_ext.store.config_escaping import escape_config_value
from monai_ext.store.model_config import ModelConfig, find_postprocessing_configs
from monai_ext.store.model_file import ModelRecord

_THRESHOLDED_CLASS_NAMES = ("ToOriginalGridd", "ToConfidentMaskd")


def _get_region_ratio(ratios: float | dict[str, float], region: str) -> float:
    return ratios.get(region, 0.0) if isinstance(ratios, dict) else ratios


def compute_median_component_ratio(members: Sequence[ModelRecord]) -> float | dict[str, float] | str:
    """Return the low median of the members' ``min_component_ratio``, by region if any member has one per region."""
    # A model that was trained without validation cases may have an empty dictionary.
    stored_ratios = [member.min_component_ratio or 0.0 for member in members]
    if all(ratios == AUTO for ratios in stored_ratios):
        return AUTO
    member_ratios = [0.0 if isinstance(ratios, str) else ratios for ratios in stored_ratios]
    regions: list[str] = []
    for ratios in member_ratios:
        if isinstance(ratios, dict):
            regions += ratios
    if not regions:
        return median_low(ratio for ratio in member_ratios if not isinstance(ratio, dict))
    median_ratios = {}
    for region in regions:
        median_ratios[region] = median_low(_get_region_ratio(ratios, region) for ratios in member_ratios)
    return median_ratios


def _get_min_confidence(member: ModelRecord, class_name: str) -> Any:
    if not member.model_config:
        return 0.0
    transform_configs = find_postprocessing_configs(member.model_config, class_name)
    return transform_configs[0].get("min_confidence", 0.0) if transform_configs else 0.0


def compute_ensemble_min_confidence(members: Sequence[ModelRecord], method: str, class_name: str) -> Any:
    """Return the ``min_confidence`` for the transform ``class_name``: the members' minimum, or 0 for a vote."""
    thresholds = [_get_min_confidence(member, class_name) for member in members]
    if method == "vote" or AUTO in thresholds:
        return 0.0
    return reduce(np.minimum, thresholds[1:], np.array(thresholds[0])).tolist()


def build_ensemble_config(
    model_configs: Sequence[ModelConfig], members: Sequence[ModelRecord], method: str
) -> ModelConfig:
    """Return the model config of an ensemble whose ``model_configs`` have the same task and preprocessing."""
    ensemble_config = dict(model_configs[0])
    ensemble_config["network_def"] = {
        "_target_": "monai_ext.networks.Ensemble",
        "networks": [model_config["network_def"] for model_config in model_configs],
        "softmax": ensemble_config["task"].get("softmax", False),
        "method": escape_config_value(method),
    }
    for class_name in _THRESHOLDED_CLASS_NAMES:
        for transform_config in find_postprocessing_configs(ensemble_config, class_name):
            if "min_confidence" in transform_config:
                transform_config["min_confidence"] = compute_ensemble_min_confidence(members, method, class_name)
    inferer_configs = [model_config["inferer"] for model_config in model_configs]
    if any(inferer_config != inferer_configs[0] for inferer_config in inferer_configs):
        ensemble_config["inferer"] = {"_target_": "monai_ext.inferers.EnsembleInferer", "inferers": inferer_configs}
    return ensemble_config
