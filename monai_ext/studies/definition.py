"""Parsing a study's YAML file into its runs."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from monai.utils import ensure_tuple

from monai_ext.config import find_bundle, parse_yaml
from monai_ext.options import NON_NEGATIVE_INTEGER, SCORING_OPTION_NAMES, split_list
from monai_ext.runtime.errors import InputError, make_unknown_name_error

BUILTIN_STUDY_PATHS = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}
_REPEAT_KEYS = ("split_seeds", "folds", "seeds")  # in the order of the fields of _Repeat
_STUDY_KEYS = ("title", "bundle", "variants", "configs", "settings", "paper", "published", *_REPEAT_KEYS)
_SPLIT_SETTINGS = ("folds", "dataset_dir", "datalist")
_INVALID_DIRECTORY_NAME_PATTERN = re.compile(r"[/\\]|^\.")


class _Repeat(NamedTuple):
    """The settings in which the runs of one variant differ."""

    split_seed: int
    fold: int
    seed: int

    @property
    def name(self) -> str:
        prefix = f"split{self.split_seed}_" if self.split_seed else ""
        return f"{prefix}fold{self.fold}_seed{self.seed}"


@dataclass
class StudyRun:
    """One training and its evaluation. ``config_paths`` are merged into ``train.json``; ``settings`` override them."""

    variant: str
    repeat_name: str
    config_paths: list[Path]
    settings: dict[str, Any]

    @property
    def display_name(self) -> str:
        return f"{self.variant}, {self.repeat_name}"

    def get_directory(self, study_directory: Path) -> Path:
        return study_directory / self.variant / self.repeat_name


@dataclass
class Study:
    """The runs of a study, ordered by variant. ``published_results`` is the file's ``published`` entry."""

    name: str
    title: str
    bundle_directory: Path
    runs: list[StudyRun]
    published_results: dict[str, Any]


def _parse_mapping(value: Any, entry_name: str) -> dict[str, Any]:
    """Return a copy of the mapping ``value`` with string keys. ``None`` is an empty mapping."""
    if not isinstance(value, Mapping | None):
        raise InputError(f"{entry_name} must be a mapping of names to values, but is {value!r}.")
    return {str(key): item for key, item in (value or {}).items()}


def _parse_unique_integers(value: Any, entry_name: str) -> list[int]:
    try:
        integers = [NON_NEGATIVE_INTEGER.convert(item) for item in split_list(value)]
    except (ValueError, TypeError) as error:
        raise InputError(f"{entry_name} must list integers from 0, but is {value!r}.") from error
    return list(dict.fromkeys(integers)) or [0]


def _list_repeats(entries: Mapping[str, Any]) -> list[_Repeat]:
    """Return every combination of the split seeds, the folds and the seeds in ``entries``."""
    value_lists = [_parse_unique_integers(entries.get(key, 0), key) for key in _REPEAT_KEYS]
    return [_Repeat(*values) for values in itertools.product(*value_lists)]


def _find_study_path(name: str) -> Path:
    path = BUILTIN_STUDY_PATHS.get(name, Path(name).expanduser().absolute())
    if not path.is_file():
        unknown_name_error = make_unknown_name_error("study", name, BUILTIN_STUDY_PATHS)
        raise InputError(f"{unknown_name_error} Or give the path of a YAML file.")
    return path


def _load_study_entries(path: Path) -> dict[str, Any]:
    entries = _parse_mapping(parse_yaml(path.read_bytes(), path), str(path))
    unknown_keys = [key for key in entries if key not in _STUDY_KEYS]
    if unknown_keys:
        raise make_unknown_name_error(f"key in {path.name},", unknown_keys[0], _STUDY_KEYS)
    if not entries.get("bundle") or not entries.get("variants"):
        raise InputError(f"{path} needs a bundle and at least one entry under variants.")
    return entries


def _find_config_paths(config_names: Any, study_path: Path, bundle_directory: Path) -> list[Path]:
    """Resolve one config name or several: next to the study's file, or else among the bundle's configs."""
    paths = []
    for config_name in map(str, ensure_tuple(config_names or ())):
        local_path = study_path.parent / config_name
        paths.append(local_path if local_path.is_file() else bundle_directory / "configs" / config_name)
    return paths


def _validate_variant_name(variant: str, variant_names: Collection[str]) -> None:
    if variant not in variant_names:
        raise make_unknown_name_error("variant", variant, variant_names)
    has_case_collision = sum(name.casefold() == variant.casefold() for name in variant_names) > 1
    if has_case_collision or _INVALID_DIRECTORY_NAME_PATTERN.search(variant):
        raise InputError(
            f"The variant name '{variant}' is not a valid directory name, or differs from another only in case. "
            "Rename it."
        )


def _validate_setting_names(variant: str, variant_settings: Collection[str], all_settings: Collection[str]) -> None:
    """Reject the settings with which the variants would be split or scored differently."""
    reserved_names = [name for name in (*_Repeat._fields, "output_dir") if name in all_settings]
    reserved_names += [name for name in _SPLIT_SETTINGS if name in variant_settings]
    if reserved_names:
        raise InputError(
            f"The study sets {reserved_names[0]} itself, so that variants share their splits. Use folds or seeds."
        )
    scoring_names = [name for name in SCORING_OPTION_NAMES if name in variant_settings]
    if scoring_names:
        raise InputError(f"All variants need the same metrics. Move {scoring_names[0]} from {variant} to settings.")


def read_study(name: str, paper: bool, selection: Mapping[str, Any], overrides: Mapping[str, Any]) -> Study:
    """Return the study that a YAML file defines.

    Args:
        name: the name of a built-in study, or the path of a YAML file.
        paper: merge the bundle's ``paper.json``, and use the folds and seeds under the file's ``paper`` entry.
        selection: replaces the file's ``variants``, ``folds`` or ``seeds``.
        overrides: settings for every run, which take precedence over the file's.

    Raises:
        InputError: if the file does not exist, or has an invalid entry.
    """
    path = _find_study_path(name)
    entries = _load_study_entries(path)
    local_bundle = path.parent / str(entries["bundle"])
    bundle_directory = find_bundle(local_bundle if local_bundle.is_dir() else str(entries["bundle"]))
    variants = _parse_mapping(entries["variants"], "variants")
    settings_by_variant = {variant: _parse_mapping(value, f"Variant {variant}") for variant, value in variants.items()}
    paper_entries = _parse_mapping(entries.get("paper"), "paper") if paper else {}
    repeats = _list_repeats({**entries, **paper_entries, **selection})
    common_settings = _parse_mapping(entries.get("settings"), "settings")
    common_paths = _find_config_paths("paper.json" if paper else None, path, bundle_directory)
    common_paths += _find_config_paths(entries.get("configs"), path, bundle_directory)

    runs = []
    for variant in split_list(selection.get("variants", list(variants))):
        _validate_variant_name(variant, variants)
        variant_settings = dict(settings_by_variant[variant])
        variant_paths = _find_config_paths(variant_settings.pop("configs", None), path, bundle_directory)
        settings = {**common_settings, **variant_settings, **overrides}
        _validate_setting_names(variant, variant_settings, settings)
        for repeat in repeats:
            runs.append(StudyRun(variant, repeat.name, common_paths + variant_paths, settings | repeat._asdict()))
    return Study(
        name=path.stem,
        title=str(entries.get("title", path.stem)),
        bundle_directory=bundle_directory,
        runs=runs,
        published_results=_parse_mapping(entries.get("published"), "published"),
    )
