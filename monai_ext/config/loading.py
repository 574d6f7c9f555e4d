"""Reading config files and YAML text."""

from __future__ import annotations

import locale
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from monai.bundle import ConfigParser

from monai_ext.config.entries import Config
from monai_ext.config.locations import find_bundle
from monai_ext.runtime.errors import InputError
from monai_ext.store.config_escaping import escape_config_value


class _StrictYamlLoader(yaml.SafeLoader):
    """Reads ``1e-3`` as a number, and rejects a repeated key, whose first value PyYAML would discard."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict:
        keys = [key_node.value for key_node, _ in node.value]
        for key in keys:
            if keys.count(key) > 1:
                raise yaml.YAMLError(f"the key '{key}' is given twice")
        return super().construct_mapping(node, deep)


_StrictYamlLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?[\d.]+[eE][-+]?\d+$"), list("-+.0123456789")
)


def parse_yaml(text: str | bytes, source: object) -> Any:
    """Return the value of the YAML ``text``. An ``InputError`` for invalid YAML names ``source``."""
    try:
        return yaml.load(text, _StrictYamlLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{source} is not valid YAML: {error}") from error


def validate_config_encoding(path: str | Path) -> None:
    """Reject a UTF-8 config that MONAI would decode as other text: it uses the locale's encoding, as on Windows."""
    locale_encoding = locale.getpreferredencoding(False)
    content = Path(path).read_bytes()
    try:
        text = content.decode("utf-8")
    except UnicodeDecodeError:  # so it is in the locale's encoding
        return
    if text != content.decode(locale_encoding, errors="replace"):
        raise InputError(
            f"{path} has non-ASCII characters in UTF-8, but MONAI reads configs as {locale_encoding} on this system. "
            "Set the environment variable PYTHONUTF8=1, and run the command again."
        )


def load_bundle_config(bundle: str | Path, config_files: Sequence[str | Path]) -> Config:
    """Return a bundle's merged config, with its metadata and its ``bundle_root``.

    Args:
        bundle: a shipped bundle's name, or a bundle's directory.
        config_files: absolute paths, or names in the bundle's ``configs``. Later files override earlier ones.

    Raises:
        InputError: if a file does not exist, or cannot be parsed.
    """
    bundle_directory = find_bundle(bundle)
    config_directory = bundle_directory / "configs"
    paths = [config_directory / config_file for config_file in config_files]
    for path in paths:
        if not path.is_file():
            raise InputError(f"The config file {path} does not exist.")
        validate_config_encoding(path)
    parser = ConfigParser()
    try:
        parser.read_config(paths)
    except (ValueError, KeyError, yaml.YAMLError) as error:
        raise InputError(f"Cannot merge the config files {', '.join(map(str, paths))}: {error}") from error
    if (config_directory / "metadata.json").is_file():
        parser.read_meta(config_directory / "metadata.json")
    if not isinstance(parser.get("bundle_root"), str):  # find_root works only under MONAI's runner
        parser["bundle_root"] = escape_config_value(str(bundle_directory))
    return parser.get()


def parse_setting_overrides(assignments: Sequence[str]) -> dict[str, Any]:
    """Return the config overrides of ``assignments``, which are the ``KEY=VALUE`` texts of ``--set``."""
    overrides = {}
    for assignment in assignments:
        config_id, separator, text = assignment.partition("=")
        if not separator:
            raise InputError(f"--set needs KEY=VALUE, but got {assignment!r}.")
        overrides[config_id] = parse_yaml(text, f"--set {config_id}")
    return overrides
