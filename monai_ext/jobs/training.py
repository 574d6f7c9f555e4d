"""A training run that can be killed at any moment and resumed."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

from ignite.engine import Events
from torch import Tensor

from monai_ext.cases.phantoms import is_phantom
from monai_ext.data.cache_entry import CacheEntry
from monai_ext.data.datasets import CaseSubset, SliceDataset
from monai_ext.engines import FastTrainer, Predictor
from monai_ext.handlers import BestEpochHandler
from monai_ext.inferers import SliceStackInferer
from monai_ext.jobs.calibration import ConfidenceCalibrator
from monai_ext.jobs.checkpoints import CheckpointManager
from monai_ext.jobs.data_validation import validate_training_data
from monai_ext.jobs.score_reporting import DEMO_WARNING, ScoreReport
from monai_ext.jobs.scoring import Scorer
from monai_ext.jobs.training_records import (
    build_input_profile,
    list_label_choices,
    select_label_scheme,
    serialize_case_identity,
)
from monai_ext.metrics import clear_absent_region_scores
from monai_ext.options import AUTO
from monai_ext.runtime import distributed
from monai_ext.runtime.console import get_logger
from monai_ext.runtime.device import is_out_of_memory_error
from monai_ext.runtime.errors import InputError, raise_input_errors
from monai_ext.store.model_config import ModelConfig, parse_model_config
from monai_ext.store.model_file import UNFINISHED_RUN_WARNING, ModelRecord, read_model_record, resolve_model_path
from monai_ext.store.output_directory import lock_output_directory
from monai_ext.store.run_directory import RunDirectory
from monai_ext.store.run_record import RunRecord, RunResults
from monai_ext.store.scored_cases import ScoredCases
from monai_ext.store.trust import BUILT_IN_PACKAGES, get_external_packages, sanitize_model_config
from monai_ext.store.weights import load_weights_for_finetuning
from monai_ext.transforms.labels import MinSizeRatios

logger = get_logger(__name__)

DEMO_STEP_COUNT = 300  # a step count, not a time, so that the demo learns as much on a slow processor as on a fast one


def _format_split_sizes(split: Mapping[str, Sequence[str]]) -> str:
    return ", ".join(f"{len(case_ids)} {subset_name}" for subset_name, case_ids in split.items())


class TrainingJob:
    """Validates the data, trains or resumes, then scores the best model on the validation cases and writes a report.

    Args:
        trainer: the trainer. Its data loader's data set must be a ``SliceDataset``.
        handlers: the trainer's handlers, with one ``BestEpochHandler``. Those with a ``state_dict`` are checkpointed.
        predictor: predicts the validation cases from their files, with the model's postprocessing.
        output_dir: the run's directory.
        description: the ``settings`` that must match to resume, and the ``model_config`` to store with the weights.
        components: the size ratio below which connected components are removed, for all regions or by region.
            ``"auto"`` calibrates the confidence thresholds of ``ToConfidentMaskd`` instead.
        finetune: a model whose weights initialize the network.
        accept_unfamiliar: also train on cases that are outliers among the others.
        overwrite: replace a finished or different run in ``output_dir``.

    Raises:
        InputError: unless ``handlers`` has exactly one ``BestEpochHandler``.
    """

    def __init__(
        self,
        trainer: FastTrainer,
        handlers: Sequence[Any],
        predictor: Predictor,
        output_dir: str | Path,
        description: Mapping[str, Any],
        components: MinSizeRatios | str = AUTO,
        finetune: str | Path | None = None,
        accept_unfamiliar: bool = False,
        overwrite: bool = False,
    ) -> None:
        self.trainer = trainer
        self.predictor = predictor
        self.run_directory = RunDirectory(output_dir)
        self.run_description = description
        self.min_component_ratio: Any = components
        self.finetune_path = finetune
        self.allow_out_of_distribution = accept_unfamiliar
        self.overwrite = overwrite

        validation_handlers = [handler for handler in handlers if isinstance(handler, BestEpochHandler)]
        if len(validation_handlers) != 1:
            raise InputError(
                "train::handlers needs exactly one monai_ext.handlers.BestEpochHandler, which selects the best model, "
                f"but has {len(validation_handlers)}."
            )
        self.validation_handler = validation_handlers[0]
        self.checkpoint_manager = CheckpointManager(
            trainer, handlers, self.validation_handler, self.run_directory.checkpoint_path, self._save_interim_model
        )
        self._train_loader = cast(Any, trainer.data_loader)
        self._validation_loader = cast(Any, self.validation_handler.evaluator.data_loader)
        self.train_dataset: SliceDataset = self._train_loader.dataset
        self.validation_dataset: SliceDataset = self._validation_loader.dataset
        self.task = self.train_dataset.task
        self._has_finished_model = False

    def _build_model_record(self, model_config: ModelConfig, entries: Sequence[CacheEntry]) -> ModelRecord:
        """Return the model's record without weights or history. ``entries`` are the training and validation cases."""
        train_entries = self.train_dataset.entries
        inferer = self.predictor.inferer
        mirror = inferer.mirror if isinstance(inferer, SliceStackInferer) else None
        augmentation = self.trainer.augmentation
        return ModelRecord(
            model={},
            model_config=model_config,
            min_component_ratio=self.min_component_ratio,
            label_scheme=select_label_scheme(train_entries, self.task),
            label_choices=list_label_choices(train_entries),
            supports_missing_channels=bool(augmentation and augmentation.drop_channels),
            is_demo=all(is_phantom(entry.case) for entry in train_entries),
            has_auto_mirroring=mirror == AUTO,
            has_forced_mirroring=mirror is True,
            training_cases=[entry.get_identity_record() for entry in entries],
            has_all_training_cases=True,
            input_profile=asdict(build_input_profile(entries, self.task, self.train_dataset.cache.preprocessing)),
        )

    def _load_finetuning_weights(self, path: Path) -> None:
        initial_model = read_model_record(path)
        if initial_model.is_unfinished:
            logger.warning(UNFINISHED_RUN_WARNING.format(path))
        load_weights_for_finetuning(self.trainer.network, initial_model.model, path)
        # The initial model's cases are not held out from this model either.
        self.model_record.training_cases += initial_model.training_cases
        self.model_record.has_all_training_cases = initial_model.has_all_training_cases

    def _has_fallback_validation_cases(self) -> bool:
        """Return whether the validation subset is empty, so that training cases substitute for it."""
        subset = self.validation_dataset.data
        return isinstance(subset, CaseSubset) and not subset.split_dataset.case_ids_by_subset[subset.subset_name]

    def _prepare_run(self) -> RunRecord:
        """Cache and validate the data, create ``model_record``, and return the record that identifies this run."""
        model_config = parse_model_config(self.run_description["model_config"])
        sanitize_model_config(copy.deepcopy(model_config), {*BUILT_IN_PACKAGES, *get_external_packages(model_config)})

        train_entries = self.train_dataset.entries
        validation_entries = self.validation_dataset.entries
        if self._has_fallback_validation_cases():  # training cases must neither select an epoch nor stop the run
            validation_entries = []
            self.validation_handler.best_epoch_start_fraction = 1.0
            self.validation_handler.patience = None
        used_entries = [*train_entries, *validation_entries]
        all_entries: Sequence[CacheEntry] = used_entries
        test_ids = []
        if isinstance(self.train_dataset.data, CaseSubset):
            split_dataset = self.train_dataset.data.split_dataset
            all_entries = split_dataset.entries
            test_ids = split_dataset.case_ids_by_subset["test"]

        flip_axes = self.trainer.augmentation.flips if self.trainer.augmentation else ()
        outliers = validate_training_data(self.train_dataset, all_entries, flip_axes, self.allow_out_of_distribution)
        self.model_record = self._build_model_record(model_config, used_entries)
        if self.finetune_path:
            self._load_finetuning_weights(resolve_model_path(self.finetune_path))
        return RunRecord(
            settings=self.run_description["settings"] | {"ranks": distributed.get_world_size()},
            model_config=self.run_description["model_config"],
            demo=self.model_record.is_demo,
            split={
                "train": [entry.case.id for entry in train_entries],
                "validation": [entry.case.id for entry in validation_entries],
                "test": test_ids,
            },
            data={entry.case.id: serialize_case_identity(entry) for entry in all_entries},
            unfamiliar=outliers,
        )

    def _save_model(self, weights: Mapping[str, Tensor]) -> None:
        self.model_record.model = weights
        self.model_record.history = self.validation_handler.history
        self.model_record.save_file(self.run_directory.model_path)

    def _save_interim_model(self, weights: Mapping[str, Tensor]) -> None:
        if not self._has_finished_model:  # a finished model stays until the extended run has finished too
            self._save_model(weights)

    def _run_trainer(self) -> None:
        if distributed.get_rank() == 0:
            self.trainer.add_event_handler(Events.EPOCH_COMPLETED, self.checkpoint_manager.save_checkpoint)
        try:
            if not self.trainer.is_last_epoch:
                self.trainer.run()
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory_error(error):
                raise
            raise InputError(
                f"Ran out of memory on {self.trainer.state.device}. Lower --batch_size or --patch_size, or give "
                "--resident false to keep the cases off the GPU."
            ) from error
        self.trainer.release()
        self._train_loader.release_resources()
        self._validation_loader.release_resources()

    def _score_and_calibrate(self, has_validation: bool) -> tuple[Scorer, dict[str, float] | None]:
        """Return the validation scores after the calibrated postprocessing, and its confidence thresholds."""
        assert self.model_record.model_config is not None
        scorer = Scorer(self.predictor, self.task)
        calibrator = ConfidenceCalibrator(self.predictor, self.task, self.model_record.model_config)
        scorer.score_cases(list(self.validation_dataset.data), process_prediction=calibrator.record_prediction)
        raise_input_errors(
            self.predictor.failures.values(),
            "The training is saved, but validation cases failed. To finish it, restore their files and run the "
            "command again:",
        )
        thresholds = calibrator.calibrate_thresholds(self.train_dataset.entries, has_validation)
        scorer.remove_components(calibrator.remove_components)
        return scorer, thresholds

    def _collect_results(self, thresholds: dict[str, float] | None) -> RunResults:
        best_row = self.validation_handler.best_row
        results = RunResults(
            parameters=sum(parameter.numel() for parameter in self.trainer.network.parameters()),
            seconds=self.trainer.elapsed_seconds,
            epochs=self.trainer.state.epoch,
            steps=self.trainer.state.iteration,
            best_epoch=best_row["epoch"] if best_row else None,
            components=self.model_record.min_component_ratio,
            device=str(self.trainer.state.device),
        )
        if thresholds is not None:
            results["min_confidence"] = thresholds
        return results

    def _build_report(self, scorer: Scorer, split: Mapping[str, list[str]], results: RunResults) -> ScoreReport:
        scored_cases = ScoredCases.VALIDATION if split["validation"] else ScoredCases.TRAINING
        usage = "selected" if split["validation"] else "trained"
        warnings = [DEMO_WARNING] if self.model_record.is_demo else []
        warnings.append(f"These cases {usage} the model, so their scores are optimistic. Evaluate for held-out scores.")
        scored_count = len(self.validation_dataset.data)
        return ScoreReport(
            title="Training",
            model_paths=[self.run_directory.model_path],
            split_description=f"{scored_count} {scored_cases.value} of {_format_split_sizes(split)}",
            summary=scorer.compute_summary() | {"scored": scored_cases.value, "demo": self.model_record.is_demo},
            rows=clear_absent_region_scores(scorer.rows),
            job_warnings=warnings,
            histories={"": self.validation_handler.history},
            run_statistics=results,
        )

    def _finish_run(self, run_record: RunRecord) -> None:
        """Calibrate, score and save the best model, write the report, and record the run as finished."""
        best_weights = self.checkpoint_manager.get_best_weights()
        self.trainer.network.load_state_dict(best_weights)
        self.predictor.set_network(self.trainer.network)
        scorer, thresholds = self._score_and_calibrate(has_validation=bool(run_record["split"]["validation"]))
        results = self._collect_results(thresholds)
        report = self._build_report(scorer, run_record["split"], results)

        self.model_record.validation_summary = dict(report.summary)
        self._save_model(best_weights)
        report.save_files(self.run_directory.path, scorer)
        self.run_directory.finalize_run({**run_record, **results, "history": self.validation_handler.history})
        logger.info(report.format_summary_line())
        logger.info(f"Saved {self.run_directory.model_path} and {self.run_directory.path / 'report.html'}.")
        if self.model_record.is_demo:
            logger.warning(DEMO_WARNING)

    def run(self) -> Path:
        """Train, or resume the same run. A run that has already finished is left unchanged.

        Returns:
            The run's directory.

        Raises:
            InputError: if the data is invalid, if the directory holds another run, or if memory runs out.
        """
        path = self.run_directory.path
        with ExitStack() as stack:
            distributed.run_on_rank_zero(lambda: stack.enter_context(lock_output_directory(path)))
            run_record = self._prepare_run()
            self.trainer.resolve_epoch_length()
            if self.model_record.is_demo and not self.trainer.has_explicit_limit:
                self.trainer.set_run_limits(math.ceil(DEMO_STEP_COUNT / self.trainer.state.epoch_length), None)

            resume_point = distributed.run_on_rank_zero(
                lambda: self.run_directory.start_or_resume_run(run_record, self.overwrite)
            )
            if resume_point.is_finished:
                logger.info(f"{path} already holds this run, finished. Nothing was changed.")
                return path
            split_sizes = _format_split_sizes(run_record["split"])
            logger.info(f"Cases: {split_sizes}. Training on {self.trainer.state.device} into {path}.")
            if resume_point.checkpoint:
                self.checkpoint_manager.restore_checkpoint(resume_point.checkpoint)
            self._has_finished_model = distributed.run_on_rank_zero(self.run_directory.has_finished_model)
            self._run_trainer()
            distributed.run_on_rank_zero(lambda: self._finish_run(run_record))
        return path
