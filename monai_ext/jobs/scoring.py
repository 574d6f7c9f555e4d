"""Scoring a model's predictions on the original grid, for training's validation cases and for evaluation."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from monai.data import MetaTensor

from monai_ext.cases.patients import group_by_patient
from monai_ext.engines.predictor import CaseData, Predictor
from monai_ext.inferers import SliceStackInferer
from monai_ext.inferers.tiling import LogitTile
from monai_ext.io.case import Case
from monai_ext.io.case_reader import read_case
from monai_ext.io.grid import Grid
from monai_ext.jobs.compression import compress_array, decompress_array
from monai_ext.metrics import (
    MetricOptions,
    compute_mean_dice_per_region,
    compute_optional_mean,
    count_overlap_voxels,
    iter_region_mask_pairs,
    score_case,
    summarize_scores,
)
from monai_ext.metrics.calibration import compute_calibration_bins, summarize_calibration
from monai_ext.metrics.cases import DEFAULT_METRIC_OPTIONS
from monai_ext.protocols import AttentionNetwork
from monai_ext.reports.images import find_max_foreground_slice, render_attention_maps
from monai_ext.reports.overlays import OverlayOptions, OverlayRenderer
from monai_ext.reports.paths import get_data_directory
from monai_ext.reports.sections import select_example_cases
from monai_ext.runtime.threads import map_in_parallel
from monai_ext.task import Task
from monai_ext.transforms.components import RemovedComponent

EXAMPLE_MIN_DECODE_SIZE = (1024, 1024)


class _CompressedMasks(NamedTuple):
    """The predicted and the true class indices of a case, on its original grid."""

    grid: Grid
    predicted: bytes
    true: bytes


class Scorer:
    """Collects score rows and thumbnails, and keeps each case's masks in compressed form.

    Args:
        predictor: loads and predicts the cases.
        task: the model's task.
        should_score_subsets: also score each subset of the channels, on the cases that have all of them.
        metric_options: the tolerances of the metrics.
    """

    def __init__(
        self,
        predictor: Predictor,
        task: Task,
        should_score_subsets: bool = False,
        metric_options: MetricOptions = DEFAULT_METRIC_OPTIONS,
    ) -> None:
        self.predictor = predictor
        self.task = task
        self.should_score_subsets = should_score_subsets
        self.metric_options = metric_options
        self.warnings: list[str] = []
        self.thumbnails: dict[str, list[tuple[str, str]]] = {}
        self._cases_by_id: dict[str, Case] = {}
        self._rows_by_case: dict[str, list[dict[str, Any]]] = {}
        self._masks_by_case: dict[str, _CompressedMasks] = {}
        self._calibration_bins_by_case: dict[str, np.ndarray] = {}
        self._overlap_counts_by_subset: dict[tuple[str, ...], list[list[list[int]]]] = {}

    @property
    def rows(self) -> list[dict[str, Any]]:
        """A row for each scored case and region, sorted by case id."""
        rows = []
        for case_id in sorted(self._rows_by_case):
            rows += self._rows_by_case[case_id]
        return rows

    def score_cases(
        self,
        cases: Sequence[Case],
        select_predictor: Callable[[CaseData], Predictor | None] | None = None,
        process_prediction: Callable[[CaseData], CaseData] = lambda data: data,
    ) -> None:
        """Predict and score ``cases``. Those that fail are listed in the predictor's ``failures``.

        Args:
            cases: the cases, which must have labels.
            select_predictor: returns the predictor for a loaded case, or ``None`` to skip the case.
            process_prediction: is applied to each predicted case before it is scored.
        """
        self._cases_by_id |= {case.id: case for case in cases}

        def process_case(case: Case) -> CaseData:
            data = self.predictor.load_case(case)
            predictor = select_predictor(data) if select_predictor else self.predictor
            if predictor is None:
                return data
            self.warnings += [*case.warnings, *data.get("read_warnings", ())]
            return self._predict_and_score(data, predictor, process_prediction)

        self.predictor.process_cases(cases, process_case, "Scoring")

    def _predict_and_score(
        self, data: CaseData, predictor: Predictor, process_prediction: Callable[[CaseData], CaseData]
    ) -> CaseData:
        tile_bins = []

        def record_calibration_bins(tile: LogitTile) -> LogitTile:
            logits, axis_order = tile.get_logits_in_memory_order()
            label = data["label"].as_tensor()[0][tile.inner_box].permute(axis_order)
            tile_bins.append(compute_calibration_bins(logits, label, self.task))
            return tile

        result = process_prediction(predictor.predict_case(data, record_calibration_bins))
        self._score_mask(data, result["classes"], result.get("removed_components", ()))
        if data["original_label"].any():
            if tile_bins:
                self._calibration_bins_by_case[data["id"]] = np.sum(tile_bins, 0)
            if self.should_score_subsets:
                self._score_channel_subsets(data, predictor)
        return result

    def _score_mask(
        self, data: CaseData, predicted_classes: np.ndarray, removed_components: Sequence[RemovedComponent]
    ) -> None:
        """Store the masks, score rows and thumbnails of a loaded case."""
        case_id = data["id"]
        grid = data["grid"]
        true_classes = data["original_label"]
        self._masks_by_case[case_id] = _CompressedMasks(
            grid, compress_array(predicted_classes), compress_array(true_classes)
        )

        rows = score_case(case_id, predicted_classes, true_classes, grid, self.task, self.metric_options)
        for row in rows:
            sizes = [component["voxels"] for component in removed_components if component["region"] == row["region"]]
            row |= {"removed_components": len(sizes), "removed_voxels": sum(sizes)}

        image = data["image"]
        masks = (true_classes, predicted_classes)
        renderer = OverlayRenderer(self.task, grid, masks, image.as_tensor().numpy(), image.affine)
        overlay_options = OverlayOptions.from_case_count(len(self._cases_by_id))
        self.thumbnails[case_id] = renderer.render_worst_regions(rows, overlay_options)
        self._rows_by_case[case_id] = rows

    def _score_channel_subsets(self, data: CaseData, predictor: Predictor) -> None:
        image = data["image"].as_tensor()
        has_all_channels = image.flatten(1).any(1).all()
        if not has_all_channels:
            return
        for is_kept in itertools.product((True, False), repeat=len(image)):
            if not any(is_kept):
                continue
            subset_image = data["image"].clone()
            subset_image.as_tensor()[~torch.tensor(is_kept)] = 0
            predicted_classes = predictor.predict_case(data | {"image": subset_image})["classes"]
            mask_pairs = iter_region_mask_pairs(predicted_classes, data["original_label"], self.task)
            overlap_counts = [count_overlap_voxels(*mask_pair) for mask_pair in mask_pairs]
            channel_names = tuple(itertools.compress(self.task.channels, is_kept))
            self._overlap_counts_by_subset.setdefault(channel_names, []).append(overlap_counts)

    def get_subset_scores(self) -> list[dict[str, Any]]:
        """Return a row for each subset of the channels, with its mean Dice over the cases that have all channels."""
        rows = []
        for channel_names in sorted(self._overlap_counts_by_subset, key=lambda names: (len(names), names)):
            region_scores = compute_mean_dice_per_region(self._overlap_counts_by_subset[channel_names])
            row: dict[str, Any] = {"channels": " ".join(channel_names)}
            row.update(zip(self.task.regions, region_scores))
            row["mean"] = compute_optional_mean(region_scores)
            rows.append(row)
        return rows

    def remove_components(self, filter_mask: Callable[[str, np.ndarray], list[RemovedComponent]]) -> None:
        """Apply ``filter_mask(case_id, classes)``, which works in place, and rescore the cases that it changes."""

        def rescore_case(case_id: str) -> None:
            masks = self._masks_by_case[case_id]
            predicted_classes = decompress_array(masks.predicted, masks.grid.shape).copy(order="F")
            removed_components = filter_mask(case_id, predicted_classes)
            if removed_components:
                data = self.predictor.load_case(self._cases_by_id[case_id])
                self._score_mask(data, predicted_classes, removed_components)

        list(map_in_parallel(rescore_case, list(self._masks_by_case), self.predictor.worker_count))

    def _get_patient_groups(self) -> dict[str, str]:
        return group_by_patient(list(self._cases_by_id.values()))

    def compute_summary(self) -> dict[str, Any]:
        """Return the statistics of the scores and of the calibration, for ``summary.json``."""
        summary = summarize_scores(self.rows, self.task, self._get_patient_groups(), self.metric_options)
        case_bins = [self._calibration_bins_by_case[case_id] for case_id in sorted(self._calibration_bins_by_case)]
        total_bins = np.sum(case_bins, 0) if case_bins else ()
        return summary | summarize_calibration(total_bins, self.task)

    def _render_attention_maps(self, case: Case, network: AttentionNetwork, inferer: SliceStackInferer) -> Any:
        """Render each attention gate's coefficients for the slice with the most foreground."""
        data = self.predictor.load_case(case)
        batch = MetaTensor(data["image"].as_tensor()[None], affine=data["image"].affine)
        slice_index = find_max_foreground_slice(data["label"].as_tensor().numpy()[0])
        inputs = inferer.build_slice_batch(batch, torch.tensor([slice_index]))
        network_copy = copy.deepcopy(network)  # its hooks must not receive another thread's input
        attention_maps = network_copy.attention_maps(inputs.to(self.predictor.state.device))
        arrays = [attention_map[0, 0].float().cpu().numpy() for attention_map in attention_maps]
        return render_attention_maps(arrays, self.task.is_2d)

    def _add_example_figures(self, example: dict[str, Any]) -> dict[str, Any]:
        case = self._cases_by_id[example["case"]]
        image, _ = read_case(replace(case, label=[]), self.task, EXAMPLE_MIN_DECODE_SIZE)
        masks = self._masks_by_case[case.id]
        arrays = [decompress_array(mask, masks.grid.shape) for mask in (masks.true, masks.predicted)]
        renderer = OverlayRenderer(self.task, masks.grid, arrays, image.array)
        example["pictures"] = renderer.render_worst_regions(self._rows_by_case[case.id])

        network = self.predictor.network
        inferer = self.predictor.inferer
        is_slice_model = self.task.spatial_dims == 2
        if is_slice_model and isinstance(network, AttentionNetwork) and isinstance(inferer, SliceStackInferer):
            example["gates"] = self._render_attention_maps(case, network, inferer)
        return example

    def build_report_details(self) -> dict[str, Any]:
        """Return the content of ``details.json``, with full-size figures of the worst, the median and the best case."""
        rows = self.rows
        examples = map_in_parallel(self._add_example_figures, select_example_cases(rows), self.predictor.worker_count)
        return {
            "rows": rows,
            "examples": list(examples),
            "pictures": self.thumbnails,
            "classes": self.task.classes,
            "groups": self._get_patient_groups(),
            "data": get_data_directory([self._cases_by_id[case_id] for case_id in self._rows_by_case]),
        }
