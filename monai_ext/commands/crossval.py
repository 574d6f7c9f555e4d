"""``crossval``: train every fold, score each case out of fold, and save the ensemble."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from monai_ext.cases.discovery import make_absolute_path
from monai_ext.cases.splits import MissingFoldError
from monai_ext.config import DEFAULT_BUNDLE, open_bundle, parse_setting_overrides
from monai_ext.config.devices import resolve_preset_name
from monai_ext.config.entries import find_reachable_keys
from monai_ext.config.locations import list_training_config_files
from monai_ext.data import SplitDataset
from monai_ext.io.atomic import write_json
from monai_ext.options import OPTIONS, SCORING_OPTION_NAMES, parse_option
from monai_ext.runtime.console import get_logger
from monai_ext.runtime.errors import InputError
from monai_ext.runtime.shell import quote_argument
from monai_ext.store import ModelLoader, records
from monai_ext.store.manifest import OutputManifest
from monai_ext.store.model_loader import ENSEMBLE_FILENAME
from monai_ext.store.output_directory import create_output_directory, lock_output_directory
from monai_ext.store.run_directory import RunConflictError, RunDirectory
from monai_ext.store.run_record import PLANNED_IDS_KEY

logger = get_logger(__name__)

FOLD_PLAN_FILENAME = "fold_plan.json"
_PREDICTION_OPTION_NAMES = {"device", "amp", "workers", "mirror", "accept_unfamiliar"}


def _list_folds(parser: ConfigParser) -> list[int]:
    """Return the folds that the data list assigns, or else ``--folds`` of them. Raise now if a split is invalid."""
    cases = parser.get_parsed_content("cases")
    split = parser.get_parsed_content("split")
    if {"test", "validation"} <= {case.subset for case in cases}:
        raise InputError(
            "The data set predefines its validation and test cases, so it has no folds. Use the train command."
        )
    assigned_folds = {case.fold for case in cases if case.fold is not None}
    folds = sorted(assigned_folds or range(split.folds))
    last_fold_dataset = SplitDataset(cases, parser.get_parsed_content("cache"), replace(split, fold=folds[-1]))
    try:
        len(last_fold_dataset.get_subset("train"))
    except MissingFoldError as error:
        raise InputError(f"The data has too few patients for {len(folds)} folds. Lower --folds.") from error
    return folds


class _CrossValidation:
    """Trains the folds with one plan: that of the first fold that has been trained, or else a new one."""

    def __init__(
        self, bundle: str, config_files: Sequence[str | Path], overrides: Mapping[str, Any], output_directory: Path
    ) -> None:
        self.bundle = bundle
        self.config_files = config_files
        self.overrides = overrides
        self.output_directory = output_directory
        self.scores_directory = output_directory / "test"
        run_directories = (RunDirectory(path) for path in sorted(output_directory.glob("fold[0-9]*")))
        self.trained_runs = [run for run in run_directories if run.read_settings()]

    @property
    def is_scored(self) -> bool:
        has_ensemble = (self.output_directory / ENSEMBLE_FILENAME).exists()
        return has_ensemble and (self.scores_directory / "summary.json").exists()

    def _load_plan(self, source_run: RunDirectory | None) -> None:
        """Take the plan from ``source_run``, or compute it from all the cases."""
        run_path = source_run.path if source_run else self.output_directory / "plan"
        workflow = open_bundle(self.bundle, self.config_files, **self.overrides, fold="all", output_dir=run_path)
        self.parser = workflow.parser
        self.run_names_by_fold = {fold: f"fold{fold}" for fold in _list_folds(self.parser)}

    def _write_plan_overlay(self) -> Path:
        overlay = {config_id: self.parser[config_id] for config_id in self.parser.get("planned", ())}
        overlay[PLANNED_IDS_KEY] = self.parser.get(PLANNED_IDS_KEY, [])
        if "presets" in self.parser:
            overlay["preset"] = resolve_preset_name(self.parser["preset"], self.parser.get_parsed_content("device"))
        create_output_directory(self.output_directory)
        overlay_path = self.output_directory / FOLD_PLAN_FILENAME
        write_json(overlay_path, overlay)
        return overlay_path

    def _train_folds(self, replaceable_paths: Collection[Path] = ()) -> None:
        """Train or resume each fold. A conflicting run is replaced only if it is in ``replaceable_paths``."""
        config_files = [*self.config_files, self._write_plan_overlay()]
        for position, (fold, run_name) in enumerate(self.run_names_by_fold.items(), 1):
            logger.info(f"\n[{position}/{len(self.run_names_by_fold)}] Fold {fold}")
            run_path = self.output_directory / run_name
            fold_overrides = {**self.overrides, "fold": fold, "output_dir": run_path}
            try:
                open_bundle(self.bundle, config_files, **fold_overrides).run()
            except RunConflictError:
                if run_path not in replaceable_paths:
                    raise
                open_bundle(self.bundle, config_files, **fold_overrides, overwrite=True).run()

    def replace_all_folds(self) -> None:
        """Remove the earlier folds and their scores, and train with a new plan."""
        self._load_plan(None)  # an error in the data or the options must be raised before anything is removed
        (self.output_directory / ENSEMBLE_FILENAME).unlink(missing_ok=True)
        OutputManifest(self.scores_directory).remove_outputs()
        for run in self.trained_runs:
            with lock_output_directory(run.path):
                run.remove_run_files()
        self._train_folds()

    def resume_folds(self, overwrite: bool) -> None:
        """Keep each fold that has this command's settings. With ``overwrite``, replace the others."""
        source_run = self.trained_runs[0] if self.trained_runs else None
        self._load_plan(source_run)
        if not overwrite or source_run is None:
            self._train_folds()
            return
        planned_ids = self.parser.get(PLANNED_IDS_KEY, [])
        if source_run.read_settings().get(PLANNED_IDS_KEY, planned_ids) != planned_ids:
            self.replace_all_folds()  # the earlier command fixed other entries of the plan
            return
        run_paths = {self.output_directory / run_name for run_name in self.run_names_by_fold.values()}
        try:
            self._train_folds(replaceable_paths=run_paths - {source_run.path})
        except RunConflictError:
            self.replace_all_folds()  # the plan was another command's

    def _has_stale_scores(self) -> bool:
        """Return whether the stored scores are of the folds' weights before they were trained further."""
        summary_path = self.scores_directory / "summary.json"
        if not summary_path.exists():
            return False
        digests = [member.weights_digest for member in ModelLoader(self.output_directory).members]
        return records.load_record(summary_path).get("weights") != digests

    def score_out_of_fold(self, scoring_options: Mapping[str, Any], overwrite: bool) -> None:
        """Record the ensemble, and score each case with the fold that held it out."""
        run_names = list(self.run_names_by_fold.values())
        records.save_record(self.output_directory / ENSEMBLE_FILENAME, {"members": run_names})
        ckpt_argument = quote_argument(self.output_directory)
        logger.info(f"\nTo predict with all {len(run_names)} folds, give inference --ckpt {ckpt_argument}")
        applicable_names = find_reachable_keys(self.parser.get(), "cases") | _PREDICTION_OPTION_NAMES
        options = {name: self.overrides[name] for name in self.overrides.keys() & OPTIONS.keys() & applicable_names}
        workflow = open_bundle(
            self.bundle,
            [*self.config_files, "evaluate.json"],
            **options,
            **scoring_options,
            ckpt=[self.output_directory],
            output_dir=self.scores_directory,
            save_masks=True,
            overwrite=overwrite or self._has_stale_scores(),
        )
        workflow.run()


def cross_validate(
    dataset_dir: str,
    output_dir: str = "runs/crossval",
    bundle: str = DEFAULT_BUNDLE,
    overlays: Sequence[str] = (),
    overrides: Sequence[str] = (),
    **options: Any,
) -> None:
    """Cross-validate ``bundle`` on ``dataset_dir``. ``overrides`` are the ``KEY=VALUE`` texts of ``--set``."""
    output_directory = make_absolute_path(output_dir)
    options.update(parse_setting_overrides(overrides), dataset_dir=dataset_dir)
    for name in ("fold", "output_dir"):
        if name in options:
            raise InputError(f"crossval sets {name} itself, for each run. Remove --{name} or --set {name}.")
    if (output_directory / "run.json").exists():
        raise InputError(f"{output_directory} holds a single run. Choose another --output_dir.")
    # These are parsed now, so that an invalid value is rejected before hours of training.
    scoring_options = {name: parse_option(name, options.pop(name)) for name in SCORING_OPTION_NAMES if name in options}
    overwrite = parse_option("overwrite", options.pop("overwrite", False))

    config_files = list_training_config_files(bundle, overlays)
    cross_validation = _CrossValidation(bundle, config_files, options, output_directory)
    if overwrite and cross_validation.is_scored:
        cross_validation.replace_all_folds()
    else:
        cross_validation.resume_folds(overwrite)
    cross_validation.score_out_of_fold(scoring_options, overwrite)
