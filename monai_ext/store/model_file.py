"""The content of a model file."""

from __future__ import annotations

import hashlib
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from torch import Tensor

from monai_ext.io.atomic import write_torch
from monai_ext.options import AUTO
from monai_ext.runtime.errors import InputError
from monai_ext.runtime.private_apis import get_state_dict_metadata, set_state_dict_metadata
from monai_ext.store import records
from monai_ext.store.export_metadata import EXPORT_METADATA_KEY
from monai_ext.store.model_config import ModelConfig, parse_model_config

MODEL_FILENAME = "model.pt"
UNFINISHED_RUN_WARNING = "{} is from an unfinished run. Run its training command again to finish it."
WEIGHTS_DIGEST_LENGTH = 32

# An export has only these keys, since the others identify training cases.
_EXPORTED_KEYS = (
    "model_config",
    "min_component_ratio",
    "label_scheme",
    "label_choices",
    "supports_missing_channels",
    "is_demo",
    "input_profile",
    "has_auto_mirroring",
    "has_forced_mirroring",
)
_TYPES_BY_KEY = {
    "label_scheme": (dict, str),
    "label_choices": (list,),
    "supports_missing_channels": (bool,),
    "is_demo": (bool,),
    "has_auto_mirroring": (bool,),
    "has_forced_mirroring": (bool,),
    "training_cases": (list,),
    "has_all_training_cases": (bool,),
    "history": (list,),
    "validation_summary": (dict, type(None)),
    "input_profile": (dict, type(None)),
}


def _is_component_ratio(value: Any) -> bool:
    ratios = value.values() if isinstance(value, dict) else [value]
    return value == AUTO or all(isinstance(ratio, int | float) for ratio in ratios)


@dataclass
class ModelRecord:
    """The keys of a model file; any other key is ignored. Renaming a field changes the format.

    Attributes:
        model: the network's state dictionary. A file with bare weights has nothing else.
        model_config: the configs of the components that rebuild the model.
        min_component_ratio: the value of ``--components`` in training.
        label_scheme: the label values of the training data, which the saved masks use.
        label_choices: each kind of data for which training was given ``--labels``, with those labels.
        supports_missing_channels: the model was trained with channel dropout.
        is_demo: the model was trained on phantoms.
        has_auto_mirroring: the model was trained with ``--mirror auto``.
        has_forced_mirroring: the model was trained with ``--mirror true``.
        training_cases: the identity of each training and validation case, for leakage detection.
        has_all_training_cases: ``training_cases`` is complete, including those of any fine-tuned model.
        history: a row for each epoch.
        validation_summary: the final validation scores, or ``None`` until the run finishes.
        input_profile: the fields of the ``InputProfile`` against which new cases are validated.

    Raises:
        InputError: if a value has the wrong type, or if ``model_config`` is invalid.
    """

    model: Mapping[str, Tensor]
    model_config: ModelConfig | None = None
    min_component_ratio: float | dict[str, float] | str = 0.0
    label_scheme: dict[str, str] | str = "binary"
    label_choices: list[list[Any]] = field(default_factory=list)
    supports_missing_channels: bool = False
    is_demo: bool = False
    has_auto_mirroring: bool = False
    has_forced_mirroring: bool = False
    training_cases: list[dict[str, Any]] = field(default_factory=list)
    has_all_training_cases: bool = False
    history: list[dict[str, Any]] = field(default_factory=list)
    validation_summary: dict[str, Any] | None = None
    input_profile: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        invalid_keys = [key for key, types in _TYPES_BY_KEY.items() if not isinstance(getattr(self, key), types)]
        if not all(isinstance(tensor, Tensor) for tensor in self.model.values()):
            invalid_keys.append("model")
        if not _is_component_ratio(self.min_component_ratio):
            invalid_keys.append("min_component_ratio")
        if invalid_keys:
            raise InputError(f"The value of {', '.join(invalid_keys)} has the wrong type.")
        if self.model_config is not None:
            self.model_config = parse_model_config(self.model_config)

    @property
    def is_unfinished(self) -> bool:
        """Whether the model's run was stopped before its end."""
        return bool(self.history) and self.validation_summary is None

    @property
    def weights_digest(self) -> str:
        """A digest of the weights' values, which identifies the model that produced a result."""
        digest = hashlib.sha256()
        for tensor in self.model.values():
            digest.update(tensor.numpy().tobytes())
        return digest.hexdigest()[:WEIGHTS_DIGEST_LENGTH]

    def _get_values(self, keys: Iterable[str]) -> dict[str, Any]:
        return {key: getattr(self, key) for key in keys}

    def save_file(self, path: Path) -> None:
        records.save_record(path, self._get_values(MODEL_RECORD_KEYS))

    def export_state_dict(self, path: Path) -> None:
        """Save a plain state dictionary, as the model zoo requires, with the model config in its metadata."""
        weights = OrderedDict(self.model)
        exported_record = self._get_values(_EXPORTED_KEYS) | records.VERSION_FIELDS
        set_state_dict_metadata(weights, get_state_dict_metadata(self.model) | {EXPORT_METADATA_KEY: exported_record})
        write_torch(path, weights)


MODEL_RECORD_KEYS = tuple(record_field.name for record_field in fields(ModelRecord))


def resolve_model_path(path: str | Path) -> Path:
    """Return the path of a model file, given that path or the directory of its run or export."""
    path = Path(path).expanduser()
    if not path.is_dir():
        return path
    exported_path = path / "models" / MODEL_FILENAME
    return exported_path if exported_path.is_file() else path / MODEL_FILENAME


def read_model_record(path: Path) -> ModelRecord:
    """Read the file ``path``: a run's model file, an export's model file, or bare weights.

    Raises:
        InputError: if the file is missing, damaged or invalid, or if it is a training checkpoint.
    """
    content = records.load_record(path)
    if not isinstance(content.get("model"), Mapping):  # a state dictionary
        exported_record = get_state_dict_metadata(content).get(EXPORT_METADATA_KEY, {})
        content = {**exported_record, "model": content}
    if "optimizer" in content:
        raise InputError(f"{path} is a checkpoint for resuming a run. Pass the model.pt in the same directory.")
    try:
        return ModelRecord(**{key: content[key] for key in MODEL_RECORD_KEYS if key in content})
    except InputError as error:
        raise InputError(f"{path} cannot be used. {error}") from error
