"""Pretrained encoders from timm, which replace the coarser encoder levels of a 2D network."""

import difflib
import errno
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from monai_ext.io.atomic import read_json
from monai_ext.networks.strides import compute_total_stride
from monai_ext.runtime.errors import InputError

MIN_ENCODER_STRIDE = 4  # most encoders have no finer features, so the network keeps its finer levels
ENCODER_CONFIG_NAME = "config.json"
EXAMPLE_ENCODER_NAME = "resnet18"


def _import_timm() -> Any:
    try:
        import timm
    except (ImportError, RuntimeError) as error:  # a torchvision that was built for another torch raises RuntimeError
        raise InputError(f"A pretrained encoder needs timm: pip install timm. ({error})") from error
    return timm


def _find_encoder_directory(encoder: str) -> Path | None:
    """Return ``encoder`` as a path if it is a directory with a model config, and ``None`` otherwise."""
    directory = Path(encoder).expanduser()
    return directory if (directory / ENCODER_CONFIG_NAME).is_file() else None


def resolve_encoder_name(encoder: str) -> str:
    """Return timm's name for ``encoder``, which is that name or a directory with ``config.json`` and weights."""
    directory = _find_encoder_directory(encoder)
    if directory is None:
        return encoder
    config = read_json(directory / ENCODER_CONFIG_NAME)
    if not isinstance(config, dict) or "architecture" not in config:
        raise InputError(
            f"The encoder directory {directory} is not a timm model: its {ENCODER_CONFIG_NAME} has no "
            "'architecture' key. Set --encoder to the name or the directory of a timm model."
        )
    return str(config["architecture"])


def _make_creation_error(error: Exception, encoder: str) -> InputError:
    """Return the error to raise for an ``error`` of ``timm.create_model``."""
    name = resolve_encoder_name(encoder)
    is_write_error = isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EROFS)
    if is_write_error and _find_encoder_directory(encoder) is None:
        return InputError(
            f"The weights of {name} cannot be saved ({error}). Set HF_HOME to a writable directory, or set "
            "--encoder to a directory that contains them."
        )
    if type(error).__module__.startswith("huggingface_hub"):
        repository_id = _import_timm().models.get_pretrained_cfg(name).hf_hub_id
        return InputError(
            f"The weights of {name} could not be downloaded. On a machine with internet access, run "
            f"'hf download {repository_id} --local-dir DIRECTORY', copy that directory here, and set "
            "--encoder DIRECTORY. Or set --encoder none."
        )
    return InputError(f"timm cannot create a feature extractor for the encoder {encoder}: {error}")


def _create_feature_extractor(encoder: str, pretrained: bool, **model_options: Any) -> Any:
    timm = _import_timm()
    name = resolve_encoder_name(encoder)
    directory = _find_encoder_directory(encoder)
    if not timm.is_model(name):  # timm would download the config of a hub name, even without pretrained weights
        similar_names = difflib.get_close_matches(name, timm.list_models())
        example_name = similar_names[0] if similar_names else EXAMPLE_ENCODER_NAME
        raise InputError(
            f"The encoder '{name}' is neither a directory with a {ENCODER_CONFIG_NAME} nor the name of a timm model, "
            f"such as {example_name}."
        )
    source = f"local-dir:{directory}" if pretrained and directory else name
    try:
        return timm.create_model(source, pretrained=pretrained, features_only=True, **model_options)
    except Exception as error:
        raise _make_creation_error(error, encoder) from error


def _match_features_to_levels(encoder: str, strides: Sequence[Sequence[int]]) -> dict[int, int]:
    """Return, for each network level at whose total stride ``encoder`` has features, the index of those features."""
    total_strides = [compute_total_stride(strides[: level + 1], 2) for level in range(len(strides))]
    feature_infos = _create_feature_extractor(encoder, pretrained=False).feature_info.info
    feature_index_by_level = {}
    for feature_index, feature_info in enumerate(feature_infos):
        reduction = feature_info["reduction"]
        feature_stride = [reduction, reduction]
        if reduction >= MIN_ENCODER_STRIDE and feature_stride in total_strides:
            feature_index_by_level[total_strides.index(feature_stride)] = feature_index
    if not feature_index_by_level:
        raise InputError(
            f"The encoder {encoder} has no features at this network's strides {total_strides}. "
            "Choose a convolutional encoder."
        )
    return feature_index_by_level


class PretrainedEncoder(nn.Module):
    """Maps images ``(B, in_channels, H, W)`` to a timm encoder's features, keyed by the network level that reads them.

    Args:
        name: timm's name for the encoder, or a directory with its ``config.json`` and weights. With ``None``, there
            are no features.
        pretrained: whether to load the weights from that directory, or else from the model hub. A stored model sets
            it to false, since it contains the weights.
        in_channels: the number of input channels.
        strides: the per-axis stride into each level of the network.

    Raises:
        InputError: if the network is not 2D, timm is missing, the encoder is unknown or has no features at those
            strides, or its weights cannot be loaded.
    """

    def __init__(self, name: str | None, pretrained: bool, in_channels: int, strides: Sequence[Sequence[int]]) -> None:
        super().__init__()
        self.model: nn.Module | None = None
        self.channels_by_level: dict[int, int] = {}
        self.levels = [-1]  # TorchScript cannot infer the type of an empty list
        if name is None:
            return
        spatial_dims = len(strides[0])
        if spatial_dims != 2:
            raise InputError(
                f"A pretrained encoder is 2D, but spatial_dims is {spatial_dims}. "
                "Set --spatial_dims 2, or omit --encoder."
            )
        feature_index_by_level = _match_features_to_levels(name, strides)
        feature_indices = tuple(feature_index_by_level.values())
        model = _create_feature_extractor(name, pretrained, in_chans=in_channels, out_indices=feature_indices)
        self.model = model
        self.levels = list(feature_index_by_level)
        self.channels_by_level = dict(zip(self.levels, model.feature_info.channels()))

    def forward(self, x: Tensor) -> dict[int, Tensor]:
        features_by_level: dict[int, Tensor] = {}
        if self.model is not None:
            for level, features in zip(self.levels, self.model(x)):
                features_by_level[level] = features
        return features_by_level
