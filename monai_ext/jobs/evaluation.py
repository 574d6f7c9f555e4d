"""Scoring a model on held-out cases."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from monai_ext.engines.predictor import CaseData, Predictor
from monai_ext.io.atomic import write_csv
from monai_ext.io.cache_directory import get_cache_directory
from monai_ext.io.case import Case
from monai_ext.io.case_reader import get_case_paths
from monai_ext.io.digests import compute_content_digest
from monai_ext.jobs.out_of_fold import OutOfFoldSelector
from monai_ext.jobs.prediction_setup import (
    build_provenance,
    compute_case_digest,
    prepare_prediction,
    raise_case_failures,
)
from monai_ext.jobs.score_reporting import DEMO_WARNING, ScoreReport
from monai_ext.jobs.scores import Scores
from monai_ext.jobs.scoring import Scorer
from monai_ext.metrics import MetricOptions, clear_absent_region_scores
from monai_ext.metrics.cases import DEFAULT_METRIC_OPTIONS
from monai_ext.runtime.console import get_logger
from monai_ext.runtime.errors import InputError
from monai_ext.store import ModelLoader
from monai_ext.store.manifest import OutputManifest
from monai_ext.store.output_directory import open_report_directory
from monai_ext.store.scored_cases import ScoredCases
from monai_ext.task import Task
from monai_ext.transforms import SaveImageMaskd
from monai_ext.validation.input_validator import InputValidator

logger = get_logger(__name__)

MASK_DIRECTORY_NAME = "masks"
UNKNOWN_TRAINING_CASES_WARNING = (
    "These weights do not record all their training cases, so nothing shows that the scored cases are held out."
)
ID_COLLISION_WARNING = (
    "{} cases share a patient's or group's name with training cases, but are in another data set, so they count as "
    "held out. If they are the same people, evaluate them in one directory or list with the training cases."
)


def _add_image_digest(case: Case, cache_directory: Path) -> Case:
    try:
        return replace(case, image_digest=compute_content_digest(get_case_paths(case, "image"), cache_directory))
    except OSError:  # loading the case will report it
        return case


class EvaluationJob:
    """Scores the labeled cases, except those on which the model was trained or validated, and their near-duplicates.

    An ensemble predicts each case with the members for which it is held out.

    Args:
        evaluator: loads and predicts the cases of its data set.
        model: the model or ensemble.
        task: the model's task.
        output_dir: the directory for ``scores.csv``, ``summary.json``, ``details.json`` and ``report.html``.
        demo: the model is a demo model, even if its file does not say so.
        cache_dir: the directory that caches the files' digests.
        accept_unfamiliar: also score out-of-distribution cases, and record that they are.
        overwrite: replace the results of another model or other data.
        criteria: the tolerances of the metrics.
        save_masks: save each scored mask in the subdirectory ``masks``.
    """

    def __init__(
        self,
        evaluator: Predictor,
        model: ModelLoader,
        task: Task,
        output_dir: str | Path,
        demo: bool = False,
        cache_dir: str | Path | None = None,
        accept_unfamiliar: bool = False,
        overwrite: bool = False,
        criteria: MetricOptions = DEFAULT_METRIC_OPTIONS,
        save_masks: bool = False,
    ) -> None:
        self.evaluator = evaluator
        self.model_loader = model
        self.task = task
        self.output_directory = Path(output_dir)
        self.is_demo = demo
        self.cache_directory = cache_dir
        self.allow_out_of_distribution = accept_unfamiliar
        self.overwrite = overwrite
        self.metric_options = criteria
        self.saver = SaveImageMaskd(task, self.output_directory / MASK_DIRECTORY_NAME) if save_masks else None
        self.exclusion_reasons: dict[str, str] = {}

    def _select_held_out_cases(self, cases: Sequence[Case], selector: OutOfFoldSelector) -> list[Case]:
        held_out_cases = []
        for case in cases:
            reason = selector.match_by_identity(case)
            if reason:
                self.exclusion_reasons[case.id] = reason
            else:
                held_out_cases.append(case)
        return held_out_cases

    @contextmanager
    def _track_masks(self, provenance: Mapping[str, Any], case_digests: dict[str, str]) -> Iterator[None]:
        """Remove the masks of an earlier evaluation, and record those that the block saves."""
        manifest = OutputManifest(self.output_directory / MASK_DIRECTORY_NAME)
        if manifest.provenance and manifest.provenance["job"] == provenance["job"]:
            manifest.remove_outputs()
        if not self.saver:
            yield
            return
        filenames = []
        for case_id in case_digests:
            filenames += [path.name for path in self.saver.get_output_paths(case_id)]
        manifest.prepare_outputs(provenance, filenames, overwrite=self.overwrite, clear_existing=True)
        with manifest.track_outputs(filenames) as entry:
            yield
            entry["inputs"] = case_digests

    def _score_cases(
        self, cases: Sequence[Case], selector: OutOfFoldSelector, input_validator: InputValidator
    ) -> Scorer:
        def select_predictor(data: CaseData) -> Predictor | None:
            reason = selector.match_by_perceptual_hash(data)
            if reason:
                self.exclusion_reasons[data["id"]] = reason
                return None
            return selector.get_predictor(data)

        def process_prediction(data: CaseData) -> CaseData:
            input_validator.check_prediction(data)
            return self.saver(data) if self.saver else data

        scorer = Scorer(self.evaluator, self.task, self.task.missing_channels, self.metric_options)
        if cases:
            scorer.score_cases(cases, select_predictor, process_prediction)
        collision_count = sum(map(selector.has_id_collision, cases))
        if collision_count:
            scorer.warnings.append(ID_COLLISION_WARNING.format(collision_count))
        return scorer

    def _list_warnings(self, scorer: Scorer, selector: OutOfFoldSelector, input_validator: InputValidator) -> list[str]:
        warnings = []
        if self.is_demo or self.model_loader.is_demo:
            warnings.append(DEMO_WARNING)
        if not selector.has_all_training_cases:
            warnings.append(UNKNOWN_TRAINING_CASES_WARNING)
        warnings += sorted(set(scorer.warnings))
        warnings += self.model_loader.warnings
        warnings += input_validator.warnings
        if self.exclusion_reasons:
            warnings.append(f"Excluded {len(self.exclusion_reasons)} cases that the model was trained or validated on.")
        failed_ids = sorted(self.evaluator.failures)
        if failed_ids:
            warnings.append(f"These scores lack {len(failed_ids)} cases that failed: {', '.join(failed_ids)}.")
        return warnings

    def _build_summary(
        self, scorer: Scorer, selector: OutOfFoldSelector, input_validator: InputValidator
    ) -> dict[str, Any]:
        scored_cases = ScoredCases.HELD_OUT if selector.has_all_training_cases else ScoredCases.UNVERIFIED
        summary = scorer.compute_summary() | {
            "scored": scored_cases.value,
            "demo": self.is_demo or self.model_loader.is_demo,
            "left_out": dict(sorted(self.exclusion_reasons.items())),
            "failed": self.evaluator.failures,
            "unfamiliar": input_validator.accepted_mismatches,
            "outliers": dict(sorted(input_validator.outliers.items())),
            "unfinished": any(member.is_unfinished for member in self.model_loader.members),
            "weights": [member.weights_digest for member in self.model_loader.members],
        }
        subset_scores = scorer.get_subset_scores()
        if subset_scores:
            summary["subsets"] = subset_scores
        member_counts = {len(selector.get_member_names(row["case"])) for row in scorer.rows}
        summary["out_of_fold"] = min(member_counts) < len(selector.member_names)
        return summary

    def _build_csv_rows(self, scorer: Scorer, selector: OutOfFoldSelector) -> list[dict[str, Any]]:
        rows = clear_absent_region_scores(scorer.rows)
        for row in rows:
            if len(selector.member_names) > 1:
                row["models"] = " ".join(selector.get_member_names(row["case"]))
            if self.saver:
                mask_path = self.saver.get_output_paths(row["case"])[0]
                row["mask"] = f"{MASK_DIRECTORY_NAME}/{mask_path.name}"
        return rows

    def _save_results(self, scorer: Scorer, selector: OutOfFoldSelector, input_validator: InputValidator) -> Scores:
        summary = self._build_summary(scorer, selector, input_validator)
        if "subsets" in summary:
            write_csv(self.output_directory / "subsets.csv", summary["subsets"])
        split_description = summary["scored"]
        if summary["out_of_fold"]:
            split_description += ", each scored by the models for which it is held out"
        report = ScoreReport(
            title="Evaluation",
            model_paths=self.model_loader.paths,
            split_description=split_description,
            summary=summary,
            rows=self._build_csv_rows(scorer, selector),
            job_warnings=self._list_warnings(scorer, selector, input_validator),
            histories={name: member.history for name, member in zip(selector.member_names, self.model_loader.members)},
        )
        report.save_files(self.output_directory, scorer, should_save_details=True)
        for warning in report.list_warnings():
            logger.warning(warning)
        logger.info(report.format_summary_line())
        logger.info(f"Saved scores in {self.output_directory}.")
        return Scores.from_directory(self.output_directory, report.rows)

    def run(self) -> Scores:
        """Score the held-out cases, and save the results. A case that fails does not stop the others.

        Returns:
            The saved scores.

        Raises:
            InputError: if the output directory has other results, if no case is held out, or, after the other cases'
                scores are saved, if cases failed.
        """
        cases, input_validator = prepare_prediction(
            self.evaluator, self.model_loader, self.task, self.is_demo, self.allow_out_of_distribution
        )
        cache_directory = get_cache_directory(self.cache_directory)
        cases = [_add_image_digest(case, cache_directory) for case in cases]
        selector = OutOfFoldSelector(self.evaluator, self.model_loader, self.task, cases)
        held_out_cases = self._select_held_out_cases(cases, selector)
        case_digests = {case.id: compute_case_digest(case, cache_directory) for case in held_out_cases}
        provenance = build_provenance("evaluation", self.evaluator, self.model_loader)

        with open_report_directory(self.output_directory, provenance, case_digests, self.overwrite) as entry:
            with self._track_masks(provenance, case_digests):
                scorer = self._score_cases(held_out_cases, selector, input_validator)
            scores = self._save_results(scorer, selector, input_validator) if scorer.rows else None
            entry["inputs"] = {row["case"]: case_digests[row["case"]] for row in scorer.rows}

        raise_case_failures(self.evaluator.failures, len(held_out_cases))
        if scores is None:
            case_id, reason = next(iter(self.exclusion_reasons.items()))
            raise InputError(
                f"None of the {len(cases)} cases is held out: the model was trained or validated on them ({case_id} is "
                f"{reason}). Give other cases."
            )
        return scores
