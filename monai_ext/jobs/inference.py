"""Predicting masks for new cases."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from monai_ext.engines.predictor import CaseData, Predictor
from monai_ext.io.case import Case
from monai_ext.io.case_reader import get_case_paths
from monai_ext.jobs.lesion_measurements import measure_predicted_lesions
from monai_ext.jobs.prediction_setup import (
    build_provenance,
    compute_case_digest,
    prepare_prediction,
    raise_case_failures,
)
from monai_ext.reports.overlays import OverlayOptions
from monai_ext.reports.paths import get_data_directory
from monai_ext.reports.predictions import (
    PREDICTION_REPORT_FILENAMES,
    render_prediction_thumbnails,
    write_prediction_report,
)
from monai_ext.runtime.console import get_logger
from monai_ext.runtime.errors import format_truncated_list
from monai_ext.store import ModelLoader
from monai_ext.store.manifest import OutputManifest
from monai_ext.store.output_directory import lock_output_directory, validate_output_paths
from monai_ext.transforms import SaveImageMaskd, ToLabelValuesd
from monai_ext.transforms.confidence import ConfidenceEstimator
from monai_ext.transforms.pipelines import find_transforms
from monai_ext.validation.input_validator import InputValidator
from monai_ext.validation.outliers import format_outliers

logger = get_logger(__name__)


class InferenceJob:
    """Saves a mask for each case, with measurements and a report. It skips the cases that have a mask from this model.

    Args:
        evaluator: loads and predicts the cases of its data set.
        model: the model or ensemble.
        saver: writes the masks. Its ``output_dir`` is the job's.
        demo: the model is a demo model, even if its file does not say so.
        accept_unfamiliar: also predict out-of-distribution cases, and record that they are.
        overwrite: replace the results of another model or other data.
    """

    def __init__(
        self,
        evaluator: Predictor,
        model: ModelLoader,
        saver: SaveImageMaskd,
        demo: bool = False,
        accept_unfamiliar: bool = False,
        overwrite: bool = False,
    ) -> None:
        self.evaluator = evaluator
        self.model_loader = model
        self.saver = saver
        self.is_demo = demo
        self.allow_out_of_distribution = accept_unfamiliar
        self.overwrite = overwrite
        self._logged_warnings: set[str] = set()

    def _log_new_warnings(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            if warning not in self._logged_warnings:
                self._logged_warnings.add(warning)
                logger.warning(warning)

    def _log_initial_warnings(self, cases: Sequence[Case]) -> None:
        self._log_new_warnings(self.model_loader.warnings)
        for case in cases:
            self._log_new_warnings(case.warnings)
        if self.saver.task.is_2d:
            return
        for transform in find_transforms(self.evaluator.postprocessing, ToLabelValuesd):
            if not all(transform.get_case_label_values(case) for case in cases):
                logger.warning(
                    "The data does not give the model's classes any label values, so masks get those of its "
                    "training data."
                )
                return

    def _list_case_filenames(self, case: Case) -> list[str]:
        """Return the name of a case's mask, then those of its probability maps."""
        return [path.name for path in self.saver.get_output_paths(case.id)]

    def _list_output_filenames(self, cases: Sequence[Case]) -> list[str]:
        filenames = []
        for case in cases:
            filenames += self._list_case_filenames(case)
        return filenames

    def _validate_output_paths(self, cases: Sequence[Case]) -> None:
        input_paths = []
        output_paths = []
        for case in cases:
            input_paths += get_case_paths(case, "image")
            output_paths += self.saver.get_output_paths(case.id)
        validate_output_paths(output_paths, input_paths)

    def _open_manifest(self, cases: Sequence[Case]) -> OutputManifest:
        """Return the output directory's manifest. ``overwrite`` keeps the results of the same model and data."""
        manifest = OutputManifest(self.saver.output_dir)
        provenance = build_provenance("inference", self.evaluator, self.model_loader)
        provenance["output_format"] = self.saver.output_format
        stored_digests = manifest.input_digests
        current_digests = {case.id: compute_case_digest(case) for case in cases if case.id in stored_digests}
        has_same_source = manifest.has_provenance(provenance) and current_digests == stored_digests
        filenames = [*self._list_output_filenames(cases), *PREDICTION_REPORT_FILENAMES]
        manifest.prepare_outputs(provenance, filenames, current_digests.get, self.overwrite and not has_same_source)
        return manifest

    def _predict_cases(
        self,
        cases: Sequence[Case],
        manifest: OutputManifest,
        input_validator: InputValidator,
        overlay_options: OverlayOptions,
    ) -> list[int]:
        """Save each case's mask, and return the removed component count of each case that has any."""
        task = self.saver.task
        removed_counts = []

        def process_case(case: Case) -> CaseData:
            confidence = ConfidenceEstimator(task)
            data = self.evaluator.predict_case(self.evaluator.load_case(case), confidence)
            self._log_new_warnings(data.get("read_warnings", ()))
            measurements = measure_predicted_lesions(data, task, confidence)
            if measurements["removed"]:
                removed_counts.append(len(measurements["removed"]))
            thumbnails = render_prediction_thumbnails(data, measurements["regions"], task, overlay_options)
            with manifest.track_outputs(self._list_case_filenames(case)) as entry:
                entry["inputs"] = {case.id: compute_case_digest(case)}
                entry["unfamiliar"] = input_validator.accepted_mismatches.get(case.id)
                entry |= measurements
                entry["pictures"] = thumbnails
                entry["outlier"] = input_validator.check_prediction(data)
                return self.saver(data)

        if cases:
            self.evaluator.process_cases(cases, process_case, "Predicting")
        return removed_counts

    def _list_report_warnings(self, entries_by_case: dict[str, dict]) -> list[str]:
        warnings = []
        if self.is_demo or self.model_loader.is_demo:
            warnings.append("This is a demo model.")
        warnings += self.model_loader.warnings
        mismatched_ids = [case_id for case_id, entry in entries_by_case.items() if entry["unfamiliar"]]
        if mismatched_ids:
            warnings.append(f"These cases are out of distribution: {format_truncated_list(mismatched_ids)}.")
        outliers = {case_id: entry["outlier"] for case_id, entry in entries_by_case.items() if entry.get("outlier")}
        warnings += format_outliers(outliers)
        failed_ids = sorted(self.evaluator.failures)
        if failed_ids:
            warnings.append(f"{len(failed_ids)} cases failed, and have no mask: {format_truncated_list(failed_ids)}.")
        return warnings

    def _write_report(self, manifest: OutputManifest, cases: Sequence[Case]) -> None:
        """Write the report and the tables for all cases in ``manifest``, including those of earlier invocations."""
        entries_by_case = {}
        for entry in manifest.entries:
            for case_id in entry.get("inputs", ()):
                entries_by_case[case_id] = entry
        warnings = self._list_report_warnings(entries_by_case)
        header_fields = {"Model": ", ".join(map(str, self.model_loader.paths)), "Data": get_data_directory(cases)}
        with manifest.track_outputs(PREDICTION_REPORT_FILENAMES):
            write_prediction_report(manifest.directory, entries_by_case, self.saver.task, header_fields, warnings)

    def _log_outcome(self, saved_count: int, skipped_count: int, removed_counts: Sequence[int]) -> None:
        if removed_counts:
            logger.info(
                f"Postprocessing removed {sum(removed_counts)} components from {len(removed_counts)} cases. "
                "They are listed in removed.csv."
            )
        message = f"Saved {saved_count} masks in {self.saver.output_dir}."
        if skipped_count:
            message += f" {skipped_count} already existed."
        logger.info(message)

    def run(self) -> Path:
        """Predict the cases that have no mask yet. A case that fails does not stop the others.

        Returns:
            The output directory.

        Raises:
            InputError: if the output directory has other results, or, after the others are saved, if cases failed.
        """
        cases, input_validator = prepare_prediction(
            self.evaluator, self.model_loader, self.saver.task, self.is_demo, self.allow_out_of_distribution
        )
        self._validate_output_paths(cases)
        self._log_initial_warnings(cases)

        with lock_output_directory(self.saver.output_dir):
            manifest = self._open_manifest(cases)
            pending_cases = [case for case in cases if not manifest.is_written(self._list_case_filenames(case)[0])]
            overlay_options = OverlayOptions.from_case_count(len(cases))
            removed_counts = self._predict_cases(pending_cases, manifest, input_validator, overlay_options)
            has_current_report = not pending_cases and all(map(manifest.is_written, PREDICTION_REPORT_FILENAMES))
            if manifest.input_digests and not has_current_report:
                self._write_report(manifest, cases)

        self._log_new_warnings(input_validator.warnings)
        saved_count = len(pending_cases) - len(self.evaluator.failures)
        self._log_outcome(saved_count, len(cases) - len(pending_cases), removed_counts)
        raise_case_failures(self.evaluator.failures, len(cases))
        return self.saver.output_dir
