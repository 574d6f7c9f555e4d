"""Opening the training config that ``check`` uses, also for data in which some cases cannot be paired."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from monai_ext.cases.datalist_files import read_datalist_rows
from monai_ext.cases.datalist_suggestion import suggest_datalist_rows, write_suggested_datalist
from monai_ext.cases.datalists import has_path_columns
from monai_ext.cases.discovery import CaseList, UnpairedFilesError, make_absolute_path
from monai_ext.config import open_bundle
from monai_ext.config.locations import list_training_config_files
from monai_ext.io.atomic import write_json
from monai_ext.options import DATA_OPTION_NAMES
from monai_ext.planning.channel_detection import find_channels
from monai_ext.runtime.console import get_logger
from monai_ext.runtime.errors import InputError, raise_input_errors
from monai_ext.store.config_escaping import escape_config_value
from monai_ext.task import Task

logger = get_logger(__name__)


def list_case_warnings(cases: CaseList) -> list[str]:
    """Return the discovery warnings of ``cases``, without repetition."""
    return list(dict.fromkeys(warning for case in cases for warning in case.warnings))


def raise_dataset_errors(errors: Sequence[str], cases: CaseList, dataset_path: Path, output_directory: Path) -> None:
    """Raise an ``InputError`` that lists any ``errors``. If files are unpaired, first write a data list to correct."""
    heading = f"{len(errors)} of {len(cases)} cases have errors"
    if cases.datalist is None and any(case.unpaired_files is not None for case in cases):
        dataset_directory = dataset_path if dataset_path.is_dir() else dataset_path.parent
        rows = suggest_datalist_rows(cases, cases.task, dataset_directory)
        datalist_path = write_suggested_datalist(output_directory, rows)
        heading += f". A suggested pairing is in {datalist_path}; correct it, and give it to --datalist"
    raise_input_errors(errors, f"{heading}:")


def _discover_cases(data_options: Mapping[str, Any]) -> CaseList:
    """Return the cases for a task with the detected channels and a placeholder class."""
    is_2d, channel_names, _ = find_channels(data_options)
    task = Task("image" if is_2d else "mri", channel_names, ["foreground"])
    return CaseList(task, **data_options)


def _list_valid_rows(cases: CaseList, data_options: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the rows of a data list that selects the cases without discovery errors."""
    datalist = data_options.get("datalist")
    rows = read_datalist_rows(make_absolute_path(datalist)) if datalist else []
    if not rows or not has_path_columns(rows, cases.task):
        return [{"case": case.id} for case in cases if not case.errors]
    valid_rows = []
    for row in rows:
        row_cases = CaseList(cases.task, **{**data_options, "datalist": [row]})
        if not any(case.errors for case in row_cases):
            valid_rows.append(row)
    return valid_rows


def _plan_for_rows(
    bundle: str, config_files: Sequence[str | Path], overrides: Mapping[str, Any], rows: Sequence[Mapping[str, Any]]
) -> ConfigParser:
    """Return a config that is planned for the data list ``rows``, and whose ``cases`` are those of ``overrides``."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        datalist_path = Path(temporary_directory, "valid_cases.json")
        write_json(datalist_path, rows)
        parser = open_bundle(bundle, config_files, **{**overrides, "datalist": datalist_path}).parser
    datalist = overrides.get("datalist")
    parser["datalist"] = escape_config_value(str(make_absolute_path(datalist))) if datalist else None
    return parser


def open_check_config(
    dataset_path: Path, output_directory: Path, bundle: str, overlays: Sequence[str], options: Mapping[str, Any]
) -> ConfigParser:
    """Return the resolved training config of ``bundle`` for the data.

    The planner rejects data with a discovery error, such as a missing label. The plan is then made for the other
    cases, so that ``check`` reads those too and lists all errors together.

    Raises:
        InputError: if an option is invalid, or if no plan can be made.
    """
    config_files = list_training_config_files(bundle, overlays)
    overrides = {"dataset_dir": dataset_path, "output_dir": output_directory, **options}
    data_options = {name: overrides[name] for name in ("dataset_dir", *DATA_OPTION_NAMES) if name in overrides}
    try:
        return open_bundle(bundle, config_files, **overrides).parser
    except InputError as error:
        planning_error = error

    with suppress(InputError):  # planning_error describes the cause
        cases = _discover_cases(data_options)
        valid_rows = _list_valid_rows(cases, data_options)
        if 0 < len(valid_rows) < len(cases):
            return _plan_for_rows(bundle, config_files, overrides, valid_rows)
    if isinstance(planning_error, UnpairedFilesError):
        cases = _discover_cases(data_options)
        for warning in list_case_warnings(cases):
            logger.warning(warning)
        errors = [" ".join(case.errors) for case in cases if case.errors]
        raise_dataset_errors(errors, cases, dataset_path, output_directory)
    raise planning_error
