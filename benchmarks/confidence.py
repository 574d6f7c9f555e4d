"""The rank correlation of confidence with true Dice on held-out cases: ``python -m benchmarks.confidence DATA OUT``."""

import argparse
from itertools import chain
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

import monai_ext
from benchmarks.environment import AUTO
from benchmarks.public_data import PUBLIC_DATASETS
from monai_ext.cases import CaseList
from monai_ext.io.case_reader import read_label
from monai_ext.metrics import compute_region_mask
from monai_ext.store.records import load_record

MIN_CASE_COUNT = 5


def convert_to_class_indices(prediction, task):
    """Return the label values of ``prediction`` as class indices ``(X, Y, Z)``."""
    mask = prediction.mask.T[..., None] if task.is_2d else prediction.mask
    return sum((mask == label_value) * class_index for class_index, label_value in enumerate(prediction.labels, 1))


def compute_mean_dice(predicted_label, true_label, task):
    """Return the mean Dice over the regions that ``true_label`` contains."""
    dice_scores = []
    for class_indices in task.regions.values():
        predicted_mask = compute_region_mask(predicted_label, class_indices)
        true_mask = compute_region_mask(true_label, class_indices)
        if true_mask.any():
            dice_scores.append(2 * (predicted_mask & true_mask).sum() / (predicted_mask.sum() + true_mask.sum()))
    return np.mean(dice_scores)


def iter_confidence_dice_pairs(dataset_directory, run_directory):
    """Yield the confidence and the Dice of each held-out case whose label is not empty."""
    model = monai_ext.load(run_directory)
    test_ids = load_record(run_directory / "split.json")["test"]
    for case in CaseList(model.task, dataset_directory):
        if case.id not in test_ids:
            continue
        true_label = read_label(case, model.task).array[0]
        if true_label.any():
            prediction = model.predict(case.image, accept_unfamiliar=True)
            predicted_label = convert_to_class_indices(prediction, model.task)
            yield prediction.confidence, compute_mean_dice(predicted_label, true_label, model.task)


def print_correlation(title, dataset_directory, run_directories):
    pairs_by_fold = [list(iter_confidence_dice_pairs(dataset_directory, directory)) for directory in run_directories]
    all_pairs = list(chain.from_iterable(pairs_by_fold))
    if len(all_pairs) < MIN_CASE_COUNT:
        return
    fold_correlations = ", ".join(f"{spearmanr(pairs).statistic:.3f}" for pairs in pairs_by_fold)
    print(f"{title}: {spearmanr(all_pairs).statistic:.3f} over {len(all_pairs)} cases; by fold {fold_correlations}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path, help="the output directory of benchmarks.accuracy, with 4-minute runs")
    options = parser.parse_args()
    for dataset_name, dataset in PUBLIC_DATASETS.items():
        for bundle in filter(None, (AUTO, dataset.dedicated_bundle)):
            summary_paths = options.output.glob(f"{dataset_name}_{bundle}_4min_fold*/test/summary.json")
            run_directories = sorted(path.parents[1] for path in summary_paths)
            print_correlation(f"{dataset_name}, {bundle}", options.data / dataset.directory_name, run_directories)


if __name__ == "__main__":
    main()
