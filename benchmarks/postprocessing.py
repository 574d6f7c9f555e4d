"""The component filter's effect on the accuracy benchmark's runs: ``python -m benchmarks.postprocessing DATA OUT``."""

import argparse
import csv
from pathlib import Path

import numpy as np

from benchmarks.environment import AUTO, EVALUATION_CONFIGS
from benchmarks.public_data import PUBLIC_DATASETS
from monai_ext.config import open_bundle
from monai_ext.store.records import load_record

POSTPROCESSING_VARIANTS = {"default": {}, "unfiltered": {"components": 0}}
METRIC_NAMES = ("dice", "lesionwise_dice", "lesion_f1")


def evaluate_runs(run_directories, data_overrides, variant_name):
    """Return the rows of the runs' held-out scores, and the count of their cases that are flagged as outliers."""
    overrides = data_overrides | POSTPROCESSING_VARIANTS[variant_name] | {"overwrite": True}
    rows = []
    outlier_count = 0
    for run_directory in run_directories:
        output_directory = run_directory / f"postprocessing_{variant_name}"
        open_bundle(AUTO, EVALUATION_CONFIGS, ckpt=run_directory, output_dir=output_directory, **overrides).run()
        with (output_directory / "scores.csv").open(encoding="utf-8", newline="") as file:
            rows += csv.DictReader(file)
        outlier_count += len(load_record(output_directory / "summary.json")["outliers"])
    return rows, outlier_count


def format_metric_mean(rows, metric_name):
    values = [float(row[metric_name]) for row in rows if row[metric_name]]
    return f"{metric_name} {np.mean(values):.3f}"


def format_scores(rows, outlier_count):
    labeled_rows = [row for row in rows if row["has_lesion"] == "True"]
    labeled_ids = {row["case"] for row in labeled_rows}
    normal_ids = {row["case"] for row in rows} - labeled_ids
    predicted_ids = {row["case"] for row in rows if int(row["predicted_voxels"])}
    means = [format_metric_mean(labeled_rows, metric_name) for metric_name in METRIC_NAMES]
    counts = [
        f"{len(labeled_ids - predicted_ids)} of {len(labeled_ids)} labeled cases empty",
        f"{len(normal_ids & predicted_ids)} of {len(normal_ids)} normal cases not empty",
        f"{outlier_count} outliers",
    ]
    return ", ".join(means + counts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path, help="the output directory of benchmarks.accuracy")
    parser.add_argument("--sets", nargs="+", default=["brats_thin", "busi", "liver_small"], choices=PUBLIC_DATASETS)
    options = parser.parse_args()
    lines = []
    for dataset_name in options.sets:
        dataset = PUBLIC_DATASETS[dataset_name]
        data_overrides = dataset.make_data_overrides(options.data)
        run_directories = sorted(options.output.glob(f"{dataset_name}_{dataset.dedicated_bundle or AUTO}_*"))
        for variant_name in POSTPROCESSING_VARIANTS:
            scores = format_scores(*evaluate_runs(run_directories, data_overrides, variant_name))
            lines.append(f"{dataset_name}, {len(run_directories)} folds, {variant_name}: {scores}")
    print("", *lines, sep="\n")


if __name__ == "__main__":
    main()
