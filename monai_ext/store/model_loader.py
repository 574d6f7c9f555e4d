"""Rebuilding a trained model, or an ensemble, from its files."""

from __future__ import annotations

import copy
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser
from monai.utils import ensure_tuple
from torch import nn

from monai_ext.networks import InputAdapter
from monai_ext.options import AUTO
from monai_ext.runtime.errors import InputError, raise_input_errors
from monai_ext.store import records
from monai_ext.store.config_comparison import describe_config_differences
from monai_ext.store.config_escaping import escape_config_value
from monai_ext.store.ensembles import build_ensemble_config, compute_median_component_ratio
from monai_ext.store.model_config import MODEL_COMPONENT_IDS, ModelConfig
from monai_ext.store.model_file import UNFINISHED_RUN_WARNING, ModelRecord, read_model_record, resolve_model_path
from monai_ext.store.preprocessing_merge import merge_preprocessing
from monai_ext.store.trust import sanitize_model_config
from monai_ext.store.weights import load_weights_strict

ENSEMBLE_FILENAME = "ensemble.json"


def _list_model_paths(path: Path) -> list[Path]:
    """Return the model file of each fold of a cross-validation's directory, or else the one that ``path`` names."""
    ensemble_path = path / ENSEMBLE_FILENAME
    if not ensemble_path.is_file():
        return [resolve_model_path(path)]
    member_names = records.load_record(ensemble_path)["members"]
    return [resolve_model_path(path / name) for name in member_names]


def _get_input_configs(model_config: ModelConfig) -> dict[str, Any]:
    return {"task": model_config["task"], "preprocessing": model_config["preprocessing"]}


class ModelLoader:
    """Loads one model, or several as an ensemble. The model files are read on first use.

    Args:
        ckpt: model files, or the directories of runs, cross-validations or exports.
        ensemble: how the members' predictions are combined: ``"mean"`` or ``"vote"``.
        trust: the packages whose networks, transforms and inferers the model files may name. The classes of MONAI,
            PyTorch and this package that only compute are always allowed.
    """

    def __init__(
        self, ckpt: str | Path | Sequence[str | Path] | None, ensemble: str = "mean", trust: Collection[str] = ()
    ) -> None:
        self.paths: list[Path] = []
        for path in ensure_tuple(ckpt):
            if path:
                self.paths += _list_model_paths(Path(path).expanduser())
        self.ensemble_method = ensemble
        self.trusted_packages = trust

    @cached_property
    def members(self) -> list[ModelRecord]:
        """The record of each model file."""
        if not self.paths:
            raise InputError("No model was given. Train one, then give --ckpt RUN/model.pt.")
        return [read_model_record(path) for path in self.paths]

    @property
    def is_demo(self) -> bool:
        return any(member.is_demo for member in self.members)

    @property
    def default_mirror(self) -> bool | str:
        """The default for ``--mirror``: its value in training, which is ``"auto"`` for a planned model."""
        if all(member.has_forced_mirroring for member in self.members):
            return True
        if all(member.has_auto_mirroring or member.has_forced_mirroring for member in self.members):
            return AUTO
        return False

    @property
    def min_component_ratio(self) -> float | dict[str, float] | str:
        """The default for ``--components``: the median of the members' values."""
        return compute_median_component_ratio(self.members)

    @property
    def warnings(self) -> list[str]:
        """A warning for each member whose run is unfinished."""
        unfinished_paths = [path for path, member in zip(self.paths, self.members) if member.is_unfinished]
        return [UNFINISHED_RUN_WARNING.format(path) for path in unfinished_paths]

    def _build_member_config(self, path: Path, member: ModelRecord, default: ModelConfig | None) -> ModelConfig:
        if not member.model_config:
            if default is None:
                raise InputError(f"{path} holds bare weights. Predict with the config that they were trained with.")
            return copy.deepcopy(default)
        model_config = copy.deepcopy(member.model_config)
        try:
            sanitize_model_config(model_config, self.trusted_packages)
        except InputError as error:
            raise InputError(f"{path} cannot be used. {error}") from error
        return model_config

    def _validate_same_input(self, model_configs: Sequence[ModelConfig]) -> None:
        expected_configs = _get_input_configs(model_configs[0])
        for path, model_config in zip(self.paths, model_configs):
            differences = describe_config_differences(expected_configs, _get_input_configs(model_config))
            heading = f"{self.paths[0]} and {path} read their input differently, so they cannot form an ensemble:"
            raise_input_errors(differences, heading)

    def build_model_config(self, default: ModelConfig | None = None) -> ModelConfig:
        """Return the config of the model or the ensemble.

        Args:
            default: the config for a file that has only weights.

        Raises:
            InputError: if a file names an untrusted class, or if the members' preprocessing cannot be merged.
        """
        model_configs = [
            self._build_member_config(path, member, default) for path, member in zip(self.paths, self.members)
        ]
        model_configs = merge_preprocessing(model_configs)
        self._validate_same_input(model_configs)
        if len(model_configs) == 1:
            return model_configs[0]
        return build_ensemble_config(model_configs, self.members, self.ensemble_method)

    def build_bundle_config(self, default: ModelConfig | None = None) -> dict[str, Any]:
        """Return the result of ``build_model_config``, with the other config entries that the model determines."""
        config = self.build_model_config(default)
        first_member = self.members[0]
        if first_member.model_config:
            stored_entries = {
                "components": self.min_component_ratio,
                "label_scheme": first_member.label_scheme,
                "demo": self.is_demo,
                "label_choices": first_member.label_choices,
            }
            config |= escape_config_value(stored_entries)
        if all(member.supports_missing_channels for member in self.members):
            # Only then does --missing_modalities reach the task.
            config["missing_modalities"] = config["task"].get("missing_channels", False)
            config["task"]["missing_channels"] = "@missing_modalities"
        return config

    def load_weights(self, network: nn.Module) -> nn.Module:
        """Load the weights into a ``network`` that was built from the model config, and return it in eval mode.

        Raises:
            InputError: if the weights do not match the network.
        """
        member_networks: Any = [network] if len(self.members) == 1 else network.networks
        for member_network, member, path in zip(member_networks, self.members, self.paths):
            if isinstance(member_network, InputAdapter):
                member_network = member_network.network
            load_weights_strict(member_network, member.model, path)
        return network.eval()

    def build_components(self, **options: Any) -> dict[str, Any]:
        """Return ``task``, ``network_def``, ``preprocessing``, ``inferer`` and ``postprocessing``, ready to predict.

        Args:
            options: values for ``amp``, ``mirror``, ``probabilities``, ``components`` and ``missing_modalities``.
        """
        if options.get("components") == AUTO:  # it selects the stored value
            del options["components"]
        defaults = {"amp": True, "mirror": self.default_mirror, "probabilities": False}
        parser = ConfigParser(defaults | self.build_bundle_config() | escape_config_value(options))
        components = {component_id: parser.get_parsed_content(component_id) for component_id in MODEL_COMPONENT_IDS}
        self.load_weights(components["network_def"])
        return components
