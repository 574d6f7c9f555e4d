"""Running a study. Several processes can share one: each skips the runs that another has locked."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import torch

from monai_ext.cases.discovery import make_absolute_path
from monai_ext.config import Workflow, open_bundle, parse_setting_overrides, parse_yaml
from monai_ext.metrics import MetricOptions
from monai_ext.metrics.cases import BRATS_METRIC_OPTIONS
from monai_ext.options import AUTO, SCORING_OPTION_NAMES, split_list
from monai_ext.runtime.console import get_logger
from monai_ext.runtime.errors import InputError, raise_input_errors, unwrap_input_errors
from monai_ext.store import records
from monai_ext.store.locks import DirectoryLockedError
from monai_ext.store.migrations.score_directories import get_scores_directory
from monai_ext.store.output_directory import lock_output_directory
from monai_ext.studies.definition import BUILTIN_STUDY_PATHS, Study, StudyRun, read_study
from monai_ext.studies.results import write_study_results

logger = get_logger(__name__)

_SELECTION_NAMES = ("variants", "folds", "seeds")
_PATH_OPTION_NAMES = ("dataset_dir", "datalist", "cache_dir")
_BUDGET_OPTION_NAMES = ("epochs", "max_minutes")
_SETTINGS_STORED_IN_MODEL = ("components", "finetune")


class _RunFailure(NamedTuple):
    run: StudyRun
    message: str


def _exclude_settings(settings: Mapping[str, Any], excluded_names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in excluded_names}


def _open_training(study: Study, run: StudyRun, output_directory: Path) -> Workflow:
    settings = _exclude_settings(run.settings, SCORING_OPTION_NAMES)
    config_files: list[str | Path] = ["train.json", *run.config_paths]
    return open_bundle(study.bundle_directory, config_files, **settings, output_dir=output_directory)


def _open_evaluation(study: Study, run: StudyRun, model_path: Path, output_directory: Path) -> Workflow:
    settings = _exclude_settings(run.settings, _SETTINGS_STORED_IN_MODEL)
    config_files: list[str | Path] = ["train.json", *run.config_paths, "evaluate.json"]
    return open_bundle(
        study.bundle_directory, config_files, **settings, ckpt=[str(model_path)], output_dir=output_directory
    )


def _has_current_scores(scores_directory: Path, metric_options: MetricOptions) -> bool:
    """Return whether every case was scored, with ``metric_options``. For BraTS, ``"auto"`` is stored resolved."""
    summary_path = scores_directory / "summary.json"
    if not summary_path.exists():
        return False
    summary = records.load_record(summary_path)
    criteria = asdict(metric_options)
    brats_criteria = {name: BRATS_METRIC_OPTIONS[name] if value == AUTO else value for name, value in criteria.items()}
    return summary.get("criteria") in (criteria, brats_criteria) and not summary["failed"]


def _train_and_evaluate(study: Study, run: StudyRun, run_directory: Path) -> None:
    metric_options = MetricOptions.from_flags(run.settings)
    with lock_output_directory(run_directory / "test" / ".claim"):
        _open_training(study, run, run_directory).run()
        scores_directory = get_scores_directory(run_directory)
        if not _has_current_scores(scores_directory, metric_options):
            _open_evaluation(study, run, run_directory / "model.pt", scores_directory).run()


def _validate_variants(study: Study, study_directory: Path) -> None:
    """Raise ``InputError`` for an invalid setting or case in any variant, before the first variant trains."""
    last_run_by_variant = {run.variant: run for run in study.runs}
    split_by_variant = {}
    for variant, run in last_run_by_variant.items():
        parser = _open_training(study, run, study_directory).parser
        with unwrap_input_errors():
            parser.get_parsed_content("job")
            split_by_variant[variant] = parser.get_parsed_content("corpus").case_ids_by_subset
    baseline = study.runs[0].variant
    mismatched_variants = [
        variant for variant, split in split_by_variant.items() if split != split_by_variant[baseline]
    ]
    raise_input_errors(mismatched_variants, f"These variants split the cases differently from {baseline}:")


def _run_gpu_workers(gpu_indices: Sequence[str]) -> None:
    """Run this process's command line in one worker process per GPU, and wait for all of them."""
    gpu_count = torch.cuda.device_count()
    if not all(index.isdigit() and int(index) < gpu_count for index in gpu_indices):
        raise InputError(f"--gpus is {','.join(gpu_indices)}, but PyTorch sees {gpu_count} GPUs, numbered from 0.")
    visible_devices = split_list(os.environ.get("CUDA_VISIBLE_DEVICES", ""))
    command = [sys.executable, "-m", "monai_ext", *sys.argv[1:], "--gpus="]
    devices = [visible_devices[int(index)] if visible_devices else index for index in gpu_indices]
    workers = [subprocess.Popen(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": device}) for device in devices]
    try:
        failed_workers = [f"GPU {index}" for index, worker in zip(gpu_indices, workers) if worker.wait()]
    finally:
        for worker in workers:
            worker.terminate()
    raise_input_errors(failed_workers, "These workers exited with the errors above:")


def _select_shard(runs: list[StudyRun], shard: str | None) -> list[StudyRun]:
    match = re.fullmatch(r"(?P<index>\d+)/(?P<count>\d+)", shard or "0/1")
    if not match or int(match["index"]) >= int(match["count"]):
        raise InputError(f"--shard needs I/N with I from 0 to N-1, as in 0/4, but got {shard!r}.")
    return runs[int(match["index"]) :: int(match["count"])]


def _execute_runs(study: Study, runs: Sequence[StudyRun], study_directory: Path) -> list[_RunFailure]:
    """Train and evaluate each run that no other process has locked. Return those that raised an ``InputError``."""
    failures = []
    for index, run in enumerate(runs):
        logger.info(f"\n[{index + 1}/{len(runs)}] {run.display_name}")
        # The runs of a variant share compiled code, but the compiler's cache holds only a few variants.
        if index > 0 and run.variant != runs[index - 1].variant:
            torch.compiler.reset()
        try:
            _train_and_evaluate(study, run, run.get_directory(study_directory))
        except DirectoryLockedError as error:
            logger.info(f"Skipped this run. {error}")
        except InputError as error:
            failures.append(_RunFailure(run, str(error)))
    return failures


def _print_builtin_studies() -> None:
    for name, path in BUILTIN_STUDY_PATHS.items():
        title = parse_yaml(path.read_bytes(), path)["title"]
        logger.info(f"{name:<20}{title}")


def run_study(
    name: str,
    output_dir: str | None = None,
    paper: bool = False,
    overrides: Sequence[str] = (),
    gpus: str = "",
    shard: str | None = None,
    **options: Any,
) -> None:
    """Train and evaluate each run of a study that has not finished, then write its tables and its report.

    Args:
        name: a built-in study, or the path of a YAML file. ``"list"`` prints the built-in studies.
        output_dir: the study's directory; by default, ``runs/NAME``.
        paper: use the paper's training config and splits.
        overrides: ``KEY=VALUE`` settings for every run.
        gpus: comma-separated GPU indices. The command line is repeated in a worker process on each.
        shard: ``I/N``, to execute only every Nth run from index I.
        options: ``variants``, ``folds`` and ``seeds`` select runs. Any other option applies to every run.

    Raises:
        InputError: if the study or its data is invalid or, after all other runs, if any run failed with one.
    """
    if name == "list":
        _print_builtin_studies()
        return
    selection = {key: options[key] for key in _SELECTION_NAMES if key in options}
    settings = _exclude_settings(options, _SELECTION_NAMES) | parse_setting_overrides(overrides)
    settings |= {key: make_absolute_path(settings[key]) for key in _PATH_OPTION_NAMES if key in settings}
    study = read_study(name, paper, selection, settings)
    if not all(run.settings.get("dataset_dir") or run.settings.get("datalist") for run in study.runs):
        raise InputError("A study needs data. Give --dataset_dir or --datalist.")
    study_directory = make_absolute_path(output_dir or f"runs/{study.name}")
    runs = _select_shard(study.runs, shard)
    _validate_variants(study, study_directory)
    if gpus:
        _run_gpu_workers(split_list(gpus))
        return
    failures = _execute_runs(study, runs, study_directory)
    has_paper_config = paper and not any(key in settings for key in _BUDGET_OPTION_NAMES)
    write_study_results(study, study_directory, has_paper_config, [failure.run for failure in failures])
    raise_input_errors(
        [f"{failure.run.display_name}: {failure.message}" for failure in failures],
        f"{len(failures)} of {len(runs)} runs failed; the tables exclude them:",
    )
