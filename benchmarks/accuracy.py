"""Train on the public data sets and score the held-out cases: ``python -m benchmarks.accuracy DATA OUT``."""

import argparse
import itertools
from pathlib import Path

from benchmarks.environment import AUTO, EVALUATION_CONFIGS
from benchmarks.public_data import PUBLIC_DATASETS, unpack_chaos
from monai_ext.config import open_bundle
from monai_ext.reports.formatting import format_score_summary
from monai_ext.store.records import load_record

BUNDLE_CHOICES = ["auto", "dedicated"]


def train_and_evaluate_fold(options, dataset_name, bundle, fold):
    """Train one fold, and return a line with its scores for each test set."""
    data_overrides = PUBLIC_DATASETS[dataset_name].make_data_overrides(options.data)
    run_directory = options.output / f"{dataset_name}_{bundle}_{options.max_minutes:g}min_fold{fold}"
    open_bundle(bundle, output_dir=run_directory, max_minutes=options.max_minutes, fold=fold, **data_overrides).run()
    step_count = load_record(run_directory / "run.json")["steps"]

    overrides_by_test_set = {"test": data_overrides}
    if dataset_name == "liver_small":
        chaos_directory = unpack_chaos(options.data, options.output / "chaos")
        overrides_by_test_set["chaos"] = {"dataset_dir": chaos_directory, "labels": "lits"}
    lines = []
    for test_set_name, overrides in overrides_by_test_set.items():
        score_directory = run_directory / test_set_name
        open_bundle(bundle, EVALUATION_CONFIGS, ckpt=run_directory, output_dir=score_directory, **overrides).run()
        scores = format_score_summary(load_record(score_directory / "summary.json"))
        lines.append(f"{run_directory.name}, {step_count} steps, {test_set_name}: {scores}")
    return lines


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--sets", nargs="+", default=list(PUBLIC_DATASETS), choices=PUBLIC_DATASETS)
    parser.add_argument("--bundles", nargs="+", default=BUNDLE_CHOICES, choices=BUNDLE_CHOICES)
    parser.add_argument("--folds", nargs="+", type=int, default=[0])
    parser.add_argument("--max_minutes", type=float, default=4)
    options = parser.parse_args()
    lines = []
    for dataset_name, bundle_choice, fold in itertools.product(options.sets, options.bundles, options.folds):
        bundle = AUTO if bundle_choice == "auto" else PUBLIC_DATASETS[dataset_name].dedicated_bundle
        if bundle:
            lines += train_and_evaluate_fold(options, dataset_name, bundle, fold)
    print("", *lines, sep="\n")


if __name__ == "__main__":
    main()
