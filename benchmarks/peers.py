"""Compare each bundle with DynUNet and SegResNet at tuned learning rates: ``python -m benchmarks.peers DATA OUT``."""

import argparse
from pathlib import Path
from typing import NamedTuple

import yaml

from benchmarks.public_data import PUBLIC_DATASETS
from monai_ext.config import open_bundle
from monai_ext.store.records import load_record
from monai_ext.studies.definition import BUILTIN_STUDY_PATHS, read_study
from monai_ext.studies.runner import run_study

STUDY_BY_DATASET = {
    "brats_thin": "peers_brats",
    "liver_small": "peers_liver",
    "busi": "peers_bus",
    "isic": "peers_isic",
}
LEARNING_RATES = (0.002, 0.005, 0.012)
TRIAL_TIME_FRACTION = 1 / 6
TRIAL_VALIDATION_FRACTION = 0.25  # of the cases outside the test fold
FINAL_EPOCH_ONLY_INTERVAL = 10**6


class TrialResult(NamedTuple):
    """The outcome of a short run. Results are ordered by Dice."""

    validation_dice: float
    learning_rate: float


def select_learning_rate(study, study_run, output_directory, max_minutes):
    """Train ``study_run`` briefly at each of ``LEARNING_RATES``, and return the best ``TrialResult``."""
    results = []
    for learning_rate in LEARNING_RATES:
        trial_directory = output_directory / str(learning_rate)
        overrides = study_run.settings | {
            "learning_rate": learning_rate,
            "max_minutes": max_minutes,
            "validation": TRIAL_VALIDATION_FRACTION,
            "val_interval": FINAL_EPOCH_ONLY_INTERVAL,
            "output_dir": trial_directory,
        }
        open_bundle(study.bundle_directory, ["train.json", *study_run.config_paths], **overrides).run()
        results.append(TrialResult(load_record(trial_directory / "summary.json")["mean_dice"], learning_rate))
    return max(results)


def tune_peers(study_name, data_overrides, output_directory, max_minutes):
    """Return the best ``TrialResult`` of each of the study's peer networks, on fold 0."""
    study = read_study(study_name, False, {"folds": [0]}, data_overrides)
    _, *peer_runs = study.runs  # the first run is the bundle's own network
    return {
        run.variant: select_learning_rate(study, run, output_directory / run.variant, max_minutes) for run in peer_runs
    }


def write_tuned_study(study_name, results_by_peer, peer_count, path):
    """Write a copy of the study with the default variant and the ``peer_count`` best peers, at their best rates."""
    definition = yaml.safe_load(BUILTIN_STUDY_PATHS[study_name].read_bytes())
    ranked_peers = sorted(results_by_peer, key=results_by_peer.get, reverse=True)
    variants = {"default": {}}
    for peer in ranked_peers[:peer_count]:
        variants[peer] = definition["variants"][peer] | {"learning_rate": results_by_peer[peer].learning_rate}
    path.write_text(yaml.safe_dump(definition | {"variants": variants}, sort_keys=False), encoding="utf-8")


def compare_on_dataset(options, dataset_name):
    study_name = STUDY_BY_DATASET[dataset_name]
    data_overrides = PUBLIC_DATASETS[dataset_name].make_data_overrides(options.data)
    output_directory = options.output / dataset_name
    trial_minutes = options.max_minutes * TRIAL_TIME_FRACTION
    results_by_peer = tune_peers(study_name, data_overrides, output_directory / "rates", trial_minutes)
    print("Best trials:", results_by_peer)
    study_path = output_directory / "study.yaml"
    write_tuned_study(study_name, results_by_peer, options.peers, study_path)
    run_directory = output_directory / "runs"
    run_study(
        str(study_path), str(run_directory), folds=options.folds, max_minutes=options.max_minutes, **data_overrides
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--sets", nargs="+", default=list(STUDY_BY_DATASET), choices=STUDY_BY_DATASET)
    parser.add_argument("--folds", nargs="+", type=int, default=[0, 1, 2, 3, 4])
    parser.add_argument("--max_minutes", type=float, default=4)
    parser.add_argument("--peers", type=int, default=2, choices=(1, 2), help="1 trains only the peer that tuned best")
    options = parser.parse_args()
    for dataset_name in options.sets:
        compare_on_dataset(options, dataset_name)


if __name__ == "__main__":
    main()
