"""Arranging a case's image files, or the channels of its one file, in the task's channel order."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from monai_ext.cases.dataset_json import DatasetJson
from monai_ext.cases.filenames import ParsedFilename
from monai_ext.io.case import Case
from monai_ext.task import MISSING_CHANNEL_HINT, Task, canonicalize_name

_OTHER_CHANNELS_HINT = "Data with other channels, or with only one, requires a separate model: train auto_seg on it."


def make_indexed_channel_names(count: int) -> list[str]:
    """Return placeholder names for ``count`` unnamed channels. Files must then store them in the task's order."""
    return [f"channel {index}" for index in range(count)]


def get_stored_channel_names(channels: Sequence[str] | None, dataset_json: DatasetJson | None) -> Sequence[str]:
    """Return the channel names of indexed and 4D files: those of ``--channels``, or else of ``dataset_json``."""
    if channels:
        return channels
    return dataset_json.channel_names if dataset_json else []


def _report_duplicate_file(case: Case, first_path: Path, second_path: Path) -> None:
    case.errors.append(f"{first_path} and {second_path} are both case {case.id}. Rename or remove one.")


def _report_unknown_channel_order(case: Case, path: Path, task: Task) -> None:
    case.errors.append(
        f"The channels in {path} are unnamed, and the model requires {', '.join(task.channels)}. "
        f"Name the files CASE_{task.channels[0]} and so on, or specify their order, as in --channels "
        f"{','.join(task.channels)}. {_OTHER_CHANNELS_HINT}"
    )
    case.unpaired_files = []


def _report_missing_channels(
    case: Case, missing_names: Sequence[str], directory: Path, task: Task, stored_names: Sequence[str]
) -> None:
    are_all_missing = len(missing_names) == len(task.channels)
    if not missing_names or (task.missing_channels and not are_all_missing):
        return
    sentences = [f"Case {case.id} lacks {', '.join(missing_names)} in {directory}."]
    if stored_names:
        sentences.append(f"Its channels are named {', '.join(stored_names)}; --channels renames them.")
    sentences.append(_OTHER_CHANNELS_HINT if are_all_missing else MISSING_CHANNEL_HINT)
    case.errors.append(" ".join(sentences))


def _map_channel_keys_to_paths(
    case: Case, files: Sequence[ParsedFilename], stored_keys: Sequence[str]
) -> dict[str | None, Path]:
    """Return the path of each channel key, and report to ``case`` any channel that has several files."""
    paths_by_key: dict[str | None, Path] = {}
    for file in files:
        channel_key = file.channel
        if isinstance(channel_key, int):
            channel_key = stored_keys[channel_key] if channel_key < len(stored_keys) else str(channel_key)
        if channel_key in paths_by_key:
            _report_duplicate_file(case, paths_by_key[channel_key], file.path)
        else:
            paths_by_key[channel_key] = file.path
    return paths_by_key


def assign_channels(case: Case, files: Sequence[ParsedFilename], task: Task, stored_names: Sequence[str]) -> None:
    """Set ``case.image`` in the task's channel order, and ``case.channel_order`` for a multichannel file.

    Args:
        case: the case to update. Missing, duplicate and unnamed channels are added to its ``errors``.
        files: the case's image files.
        task: the task that defines the channels.
        stored_names: the channel names of indexed and 4D files, in stored order. Empty if they are unknown.
    """
    first_file = files[0]
    has_named_files = isinstance(first_file.channel, str)
    if not stored_names and task.channels == make_indexed_channel_names(len(task.channels)):
        stored_names = task.channels
    task_keys = list(map(canonicalize_name, task.channels))
    stored_keys = list(map(canonicalize_name, stored_names))
    if list(stored_names) == task.channels and not has_named_files:
        # Match by index, since several channels may have the same canonical name.
        task_keys = [f"{index} {key}" for index, key in enumerate(task_keys)]
        stored_keys = task_keys

    case.image = [str(first_file.path)]
    if task.is_2d or (len(task_keys) == 1 and len(stored_keys) <= 1):
        if len(files) > 1:
            _report_duplicate_file(case, first_file.path, files[1].path)
            case.unpaired_files = [str(file.path) for file in files[1:]]
        return
    if not has_named_files and not stored_keys:
        _report_unknown_channel_order(case, first_file.path, task)
        return

    paths_by_key = _map_channel_keys_to_paths(case, files, stored_keys)
    if first_file.channel is None:
        case.channel_order = [stored_keys.index(key) if key in stored_keys else None for key in task_keys]
        case.stored_channel_count = len(stored_keys)
        available_keys: set[str | None] = set(stored_keys)
    else:
        case.image = [str(paths_by_key[key]) if key in paths_by_key else None for key in task_keys]
        available_keys = set(paths_by_key)
    missing_names = [name for name, key in zip(task.channels, task_keys) if key not in available_keys]
    _report_missing_channels(case, missing_names, first_file.path.parent, task, stored_names)
