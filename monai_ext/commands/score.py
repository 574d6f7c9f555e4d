"""``score``: scoring the masks of any tool with the metrics of evaluation, and comparing several tools."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from typing import Any

from monai.utils import ensure_tuple

from monai_ext.cases.discovery import make_absolute_path
from monai_ext.cases.patients import group_by_patient
from monai_ext.commands.score_inputs import MaskPair, MaskPairReader, find_labeled_cases
from monai_ext.commands.score_task import build_scoring_task
from monai_ext.config import DEFAULT_BUNDLE
from monai_ext.io.case import Case
from monai_ext.io.case_reader import get_case_paths, read_case
from monai_ext.io.digests import compute_content_digest
from monai_ext.io.grid import reorient_to_grid
from monai_ext.jobs.prediction_setup import raise_case_failures
from monai_ext.metrics import MetricOptions, clear_absent_region_scores, score_case, summarize_scores
from monai_ext.metrics.summary import get_metric_units
from monai_ext.options import ReaderOptions, list_option_names
from monai_ext.reports.comparison import (
    COMPARISON_METHOD_DESCRIPTION,
    COMPARISON_TABLE_FILENAMES,
    Comparison,
    format_comparison_message,
)
from monai_ext.reports.formatting import format_score_summary, get_summary_warnings
from monai_ext.reports.overlays import OverlayOptions, OverlayRenderer
from monai_ext.reports.page import REPORT_FILENAME, Section, write_html_page
from monai_ext.reports.paths import get_distinct_path_suffixes
from monai_ext.reports.scores import write_score_report
from monai_ext.reports.sections import group_rows_by_key, select_example_cases
from monai_ext.runtime.console import get_logger
from monai_ext.runtime.errors import InputError, format_truncated_list
from monai_ext.runtime.threads import map_in_parallel
from monai_ext.store import records
from monai_ext.store.manifest import MANIFEST_FILENAME, OutputManifest
from monai_ext.store.output_directory import open_report_directory
from monai_ext.store.scored_cases import ScoredCases

logger = get_logger(__name__)

_MAX_LISTED_CASE_COUNT = 5


@dataclass(frozen=True)
class _ReportContext:
    """What all reports of one command share."""

    header_fields: Mapping[str, Any]
    unpredicted_ids: Sequence[str]
    overwrite: bool


class _MethodScorer:
    """Scores the predictions of one method, and writes their report."""

    def __init__(self, reader: MaskPairReader, cases: Sequence[Case], metric_options: MetricOptions) -> None:
        self.reader = reader
        self.task = reader.task
        self.cases = cases
        self.metric_options = metric_options
        self.groups = group_by_patient(cases)
        self.overlay_options = OverlayOptions.from_case_count(len(cases))
        self.rows: list[dict[str, Any]] = []
        self.failures: dict[str, str] = {}
        self.input_digests: dict[str, str] = {}
        self.thumbnails: dict[str, list[tuple[str, str]]] = {}

    def score_cases(self, workers: int | None) -> None:
        for case_rows in map_in_parallel(self._score_case, self.cases, workers):
            self.rows += case_rows

    def reject_unlabeled_predictions(self, labeled_cases: Sequence[Case]) -> None:
        """Record a failure for each prediction that belongs to none of ``labeled_cases``."""
        labeled_keys = {case.pairing_key for case in labeled_cases}
        for pairing_key, files in self.reader.prediction_files.items():
            if pairing_key not in labeled_keys:
                self.failures[files[0].id] = f"{files[0].path} has no label."

    def write_report(self, output_directory: Path, predictions_path: Path, context: _ReportContext) -> None:
        """Write ``scores.csv``, ``summary.json`` and the report."""
        summary = summarize_scores(self.rows, self.task, self.groups, self.metric_options)
        summary |= {
            "scored": ScoredCases.GIVEN_MASKS.value,
            "failed": self.failures,
            "not_predicted": context.unpredicted_ids,
        }
        warnings = []
        if context.unpredicted_ids:
            warnings.append(f"{len(context.unpredicted_ids)} labelled cases have no prediction, and are not scored.")
        if self.failures:
            warnings.append(f"These scores exclude {len(self.failures)} cases that failed.")
        warnings += get_summary_warnings(summary)
        header_fields = {"Masks": predictions_path, **context.header_fields}
        details = {
            "rows": self.rows,
            "examples": self._render_examples(),
            "pictures": self.thumbnails,
            "classes": self.task.classes,
        }
        with open_report_directory(output_directory, {"job": "score"}, self.input_digests, context.overwrite) as entry:
            entry["inputs"] = self.input_digests
            write_score_report(output_directory, "Scores", header_fields, summary, details, warnings)
            records.save_scores(output_directory, clear_absent_region_scores(self.rows), summary)
        for warning in warnings:
            logger.warning(warning)
        logger.info(f"{ScoredCases.GIVEN_MASKS.value.capitalize()}: {format_score_summary(summary)}")
        logger.info(f"Saved scores in {output_directory}.")

    def _create_renderer(self, case: Case, pair: MaskPair, is_mask_only: bool = False) -> OverlayRenderer:
        image = pair.image
        if image is None and case.image and not is_mask_only:
            with suppress(InputError):  # outlines on a black background still show the errors
                image = read_case(replace(case, reader_options=self.reader.reader_options, label=[]), self.task)[0]
        image_array = None if image is None else reorient_to_grid(image, pair.label.grid)
        return OverlayRenderer(self.task, pair.label.grid, (pair.label.array[0], pair.prediction.array[0]), image_array)

    def _score_case(self, case: Case) -> list[dict[str, Any]]:
        try:
            pair = self.reader.read_pair(case)
        except InputError as error:
            self.failures[case.id] = str(error)
            return []
        label = pair.label
        rows = score_case(case.id, pair.prediction.array[0], label.array[0], label.grid, self.task, self.metric_options)
        renderer = self._create_renderer(case, pair, self.overlay_options.is_mask_only)
        self.thumbnails[case.id] = renderer.render_worst_regions(rows, self.overlay_options)
        input_paths = [self.reader.get_prediction_path(case), *get_case_paths(case, "label")]
        self.input_digests[case.id] = compute_content_digest(input_paths)
        return rows

    def _render_examples(self) -> list[dict[str, Any]]:
        cases_by_id = {case.id: case for case in self.cases}
        rows_by_case = group_rows_by_key(self.rows, "case")
        examples = select_example_cases(self.rows)
        for example in examples:
            case = cases_by_id[example["case"]]
            renderer = self._create_renderer(case, self.reader.read_pair(case))
            example["pictures"] = renderer.render_worst_regions(rows_by_case[case.id])
        return examples


def _write_comparison(output_directory: Path, scorers: Mapping[Path, _MethodScorer], context: _ReportContext) -> None:
    """Write each method's report to a subdirectory of ``tools``, and the tables and the report that compare them."""
    scorers_by_name = dict(zip(get_distinct_path_suffixes(list(scorers)), scorers.values()))
    baseline = next(iter(scorers.values()))
    rows_by_method = {name: scorer.rows for name, scorer in scorers_by_name.items()}
    comparison = Comparison(rows_by_method, baseline.groups, get_metric_units(baseline.task))
    summary_cells = comparison.format_summary_table()
    thumbnails = {name: scorer.thumbnails for name, scorer in scorers_by_name.items()}
    sections = [
        *comparison.build_overview_sections(),
        Section("Results", COMPARISON_METHOD_DESCRIPTION, table=summary_cells),
        *comparison.build_detail_sections(thumbnails, baseline.task.classes),
    ]
    header_fields = {"Masks": ", ".join(map(str, scorers)), **context.header_fields}
    warnings = []
    digests: dict[str, str] = {}
    for name, scorer in scorers_by_name.items():
        digests |= {f"{name}, {case_id}": digest for case_id, digest in scorer.input_digests.items()}
        if scorer.failures:
            warnings.append(f"The scores of {name} exclude {len(scorer.failures)} cases that failed.")
    if context.unpredicted_ids:
        warnings.append(f"{len(context.unpredicted_ids)} labelled cases lack a prediction, and are not compared.")

    filenames = [*COMPARISON_TABLE_FILENAMES, REPORT_FILENAME]
    with open_report_directory(output_directory, {"job": "comparison"}, digests, context.overwrite, filenames) as entry:
        entry["inputs"] = digests
        for manifest_path in output_directory.glob(f"tools/*/{MANIFEST_FILENAME}"):
            OutputManifest(manifest_path.parent).remove_outputs()
        for method_number, (path, scorer) in enumerate(scorers.items(), 1):
            scorer.write_report(output_directory / "tools" / f"{method_number}_{path.name}", path, context)
        comparison.write_tables(output_directory, summary_cells, [*warnings, COMPARISON_METHOD_DESCRIPTION])
        write_html_page(output_directory / REPORT_FILENAME, "Comparison", header_fields, warnings, sections)
    logger.info(format_comparison_message(summary_cells, warnings, output_directory))


def _find_unpredicted_ids(cases: Sequence[Case], readers: Mapping[Path, MaskPairReader], partial: bool) -> set[str]:
    """Return the ids of the cases that lack a prediction in any directory. Unless ``partial``, that is an error."""
    unpredicted_ids = set()
    for path, reader in readers.items():
        missing_ids = [case.id for case in cases if case.pairing_key not in reader.prediction_files]
        if missing_ids and not partial:
            raise InputError(
                f"{len(missing_ids)} of {len(cases)} labelled cases have no prediction in {path}: "
                f"{format_truncated_list(missing_ids, _MAX_LISTED_CASE_COUNT)}. "
                "Predict them, or give --partial true to score only the others."
            )
        unpredicted_ids.update(missing_ids)
    return unpredicted_ids


def _raise_scoring_failures(scorers: Mapping[Path, _MethodScorer]) -> None:
    failures: dict[str, str] = {}
    for path, scorer in scorers.items():
        prefix = f"{path}, " if len(scorers) > 1 else ""
        failures |= {prefix + case_id: message for case_id, message in scorer.failures.items()}
    prediction_count = sum(len(scorer.reader.prediction_files) for scorer in scorers.values())
    raise_case_failures(failures, prediction_count)


def score_predictions(
    predictions: str | Sequence[str],
    truth: str,
    output_dir: str = "runs/score",
    bundle: str = DEFAULT_BUNDLE,
    overlays: Sequence[str] = (),
    labels: str | None = None,
    prediction_labels: str | Sequence[str] | None = None,
    datalist: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    partial: bool = False,
    **options: Any,
) -> None:
    """Score predicted masks against their labels, and write the scores and a report.

    Args:
        predictions: a directory of masks that are named after their cases. Several are compared to the first.
        truth: a labelled data set, or a directory of masks.
        output_dir: the directory for the scores and the report.
        bundle: the bundle whose regions are scored. With ``auto_seg``, they are detected from the labels.
        overlays: config files to merge into the bundle's.
        labels: the label scheme of ``original_label``.
        prediction_labels: the label scheme of all predictions, or of each directory, if it differs from ``labels``.
        datalist: a data list that selects the cases and gives their groups.
        workers: the number of cases that are scored in parallel.
        overwrite: replace the scores of other masks in ``output_dir``.
        partial: skip the labelled cases that have no prediction.
        options: the fields of ``ReaderOptions`` and of ``ScoringOptions``.

    Raises:
        InputError: if a prediction is missing or, after the other cases are scored, if a case could not be read.
    """
    labels_path = make_absolute_path(truth)
    output_directory = make_absolute_path(output_dir)
    paths = [make_absolute_path(path) for path in ensure_tuple(predictions)]
    schemes = ensure_tuple(prediction_labels)
    if len(schemes) not in (1, len(paths)) or len(set(paths)) < len(paths):
        raise InputError("Give each directory of predictions once, and --prediction_labels once or once per directory.")
    reader_names = [name for name in list_option_names(ReaderOptions) if name in options]
    reader_options = ReaderOptions(**{name: options.pop(name) for name in reader_names})
    metric_options = MetricOptions(**options)

    task = build_scoring_task(labels_path, bundle, overlays, labels, datalist)
    readers = {path: MaskPairReader(path, task, scheme, reader_options) for path, scheme in zip(paths, cycle(schemes))}
    labeled_cases = find_labeled_cases(labels_path, task, labels, datalist)
    unpredicted_ids = _find_unpredicted_ids(labeled_cases, readers, partial)
    cases = [case for case in labeled_cases if case.id not in unpredicted_ids]
    scorers = {path: _MethodScorer(reader, cases, metric_options) for path, reader in readers.items()}
    for scorer in scorers.values():
        scorer.score_cases(workers)
        if not datalist:  # a data list may select only some of the predicted cases
            scorer.reject_unlabeled_predictions(labeled_cases)

    if all(scorer.rows for scorer in scorers.values()):
        split = f"{len(cases)} of {len(labeled_cases)} labelled cases, not known to be held out"
        context = _ReportContext({"Data": labels_path, "Split": split}, sorted(unpredicted_ids), overwrite)
        if len(paths) > 1:
            _write_comparison(output_directory, scorers, context)
        else:
            scorers[paths[0]].write_report(output_directory, paths[0], context)
    _raise_scoring_failures(scorers)
    if not cases:
        raise InputError("No labelled case has a prediction in every directory. Name each mask after its case.")
