"""Compare this checkout with another, such as an earlier release: ``python -m benchmarks.earlier CHECKOUT DATA OUT``.

Each checkout trains and predicts with its own code. This checkout scores both.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.environment import BRATS, EVALUATION_CONFIGS
from benchmarks.public_data import PUBLIC_DATASETS
from benchmarks.timing import format_measurement, measure_median_seconds
from monai_ext.config import open_bundle
from monai_ext.reports.formatting import format_score_summary
from monai_ext.store.records import load_record

CURRENT_CHECKOUT = Path(__file__).parents[1]
EXTRA_COPY_COUNT = 4


def run_bundle_in_checkout(checkout, bundle, config_name, **overrides):
    command = [sys.executable, "-m", "monai.bundle", "run", "--config_file", f"bundles/{bundle}/configs/{config_name}"]
    for name, value in overrides.items():
        command += [f"--{name}", str(value)]
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    subprocess.run(command, cwd=checkout, env=environment, check=True, stdout=subprocess.DEVNULL)


def link_dataset_copy(source_directory, target_directory, copy_index):
    """Link the BraTS files of ``source_directory`` into ``target_directory``, with ``copy_index`` in each case id."""
    copy_directory = target_directory / str(copy_index)
    copy_directory.mkdir(parents=True)
    for path in source_directory.rglob("*.nii.gz"):
        link_name = path.name.replace("_", f"_{copy_index}", 1)
        (copy_directory / link_name).symlink_to(path)


def measure_seconds_per_case(checkout, run_directory, source_directory):
    """Return the marginal inference time of a BraTS case, which excludes the start of the process."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        case_directory = Path(temporary_directory, "cases")
        single_copy_output = Path(temporary_directory, "single_copy")
        all_copies_output = Path(temporary_directory, "all_copies")
        overrides = {"ckpt": run_directory / "model.pt", "dataset_dir": case_directory}
        run_inference = partial(run_bundle_in_checkout, checkout, BRATS, "inference.json", **overrides)

        link_dataset_copy(source_directory, case_directory, 0)
        single_copy_seconds = measure_median_seconds(partial(run_inference, output_dir=single_copy_output))
        for copy_index in range(1, 1 + EXTRA_COPY_COUNT):
            link_dataset_copy(source_directory, case_directory, copy_index)
        all_copies_seconds = measure_median_seconds(partial(run_inference, output_dir=all_copies_output))
        cases_per_copy = len(list(single_copy_output.glob("*_pred.nii.gz")))
    return (all_copies_seconds - single_copy_seconds) / (EXTRA_COPY_COUNT * cases_per_copy)


def benchmark_checkout(checkout, dataset, data_root, run_directory, max_minutes):
    """Train ``dataset``'s dedicated bundle with the code of ``checkout``, and return lines with the results."""
    bundle = dataset.dedicated_bundle
    overrides = dataset.make_data_overrides(data_root)
    score_directory = run_directory / "test"
    run_bundle_in_checkout(
        checkout, bundle, "train.json", output_dir=run_directory, max_minutes=max_minutes, **overrides
    )
    open_bundle(bundle, EVALUATION_CONFIGS, ckpt=run_directory, output_dir=score_directory, **overrides).run()
    summary = load_record(score_directory / "summary.json")
    recalls = [region_scores["small_lesion_recall"] for region_scores in summary["regions"].values()]
    lines = [f"{run_directory.name}: {format_score_summary(summary)} Recall of small lesions: {recalls}."]
    if bundle == BRATS:
        seconds_per_case = measure_seconds_per_case(checkout, run_directory, data_root / "brats_full")
        lines.append(f"{run_directory.name}: {format_measurement(seconds_per_case)} s for each full-size case.")
    return lines


def main():
    dataset_names = [name for name, dataset in PUBLIC_DATASETS.items() if dataset.dedicated_bundle]
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("checkout", "data", "output"):
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    parser.add_argument("--sets", nargs="+", default=dataset_names, choices=dataset_names)
    parser.add_argument("--minutes", nargs=2, type=float, default=[8, 1], help="for CHECKOUT, then for this checkout")
    options = parser.parse_args()
    checkouts = {"earlier": options.checkout, "now": CURRENT_CHECKOUT}
    lines = []
    for dataset_name in options.sets:
        dataset = PUBLIC_DATASETS[dataset_name]
        for (checkout_name, checkout), max_minutes in zip(checkouts.items(), options.minutes):
            run_directory = options.output / f"{dataset_name}_{checkout_name}_{max_minutes:g}min_fold0"
            lines += benchmark_checkout(checkout, dataset, options.data, run_directory, max_minutes)
    print("", *lines, sep="\n")


if __name__ == "__main__":
    main()
