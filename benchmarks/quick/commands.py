"""The README's commands, each in its own process: train, interrupt, resume, evaluate and predict."""

import json
import subprocess
import sys
import time
from typing import NamedTuple

from benchmarks.quick.scheduler import CheckResult
from monai_ext.config import find_bundle

CONFIG_DIRECTORY = find_bundle("brats_mgf") / "configs"
REAL_DATA_EPOCHS = 20
MIN_DICE = 0.5
FALLBACK_MESSAGE = "which is slower"  # part of each warning that the fast path is unavailable
POLL_SECONDS = 0.02


class CommandResult(NamedTuple):
    exit_code: int
    output: str
    seconds: float


def run_command(job, config_names, flags, interrupt_trigger_path=None):
    """Run a bundle's ``job``, and interrupt it if ``interrupt_trigger_path`` appears."""
    config_files = [str(CONFIG_DIRECTORY / name) for name in config_names]
    command = [sys.executable, "-m", "monai.bundle", "run", job, "--config_file", str(config_files), *map(str, flags)]
    start_time = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8") as process:
        while interrupt_trigger_path and process.poll() is None:
            if interrupt_trigger_path.exists():
                process.terminate()
                break
            time.sleep(POLL_SECONDS)
        output, _ = process.communicate()
    print(*command, f"\n{output}", flush=True)
    return CommandResult(process.returncode, output, time.monotonic() - start_time)


def check_training(run_directory, flags):
    checkpoint_path = run_directory / "checkpoint.pt"
    flags = [*flags, "--output_dir", run_directory]
    _, output, seconds = run_command("training", ["train.json"], flags, interrupt_trigger_path=checkpoint_path)
    passed = checkpoint_path.exists() and FALLBACK_MESSAGE not in output
    yield CheckResult("train", passed, "interrupted at the first checkpoint", seconds)

    exit_code, output, seconds = run_command("training", ["train.json"], flags)
    record = json.loads((run_directory / "run.json").read_bytes())
    passed = exit_code == 0 and "Resuming" in output and FALLBACK_MESSAGE not in output
    yield CheckResult("resume", passed, f"{record.get('steps')} steps on {record.get('device')}", seconds)


def check_evaluation(score_directory, flags):
    flags = [*flags, "--output_dir", score_directory]
    exit_code, _, seconds = run_command("evaluation", ["train.json", "evaluate.json"], flags)
    summary = json.loads((score_directory / "summary.json").read_bytes())
    passed = exit_code == 0 and summary["mean_dice"] > MIN_DICE
    return CheckResult("evaluate", passed, f"Dice {summary['mean_dice']:.3f} on {summary['cases']} cases", seconds)


def check_inference(mask_directory, flags):
    exit_code, _, seconds = run_command("inference", ["inference.json"], [*flags, "--output_dir", mask_directory])
    mask_count = len(list(mask_directory.glob("*_pred.nii.gz")))
    return CheckResult("predict", exit_code == 0 and mask_count > 0, f"{mask_count} masks", seconds)


def prepare_commands(directory, dataset_directory):
    """Run all the commands, on the demo's phantoms if ``dataset_directory`` is ``None``."""
    data_flags = ["--cache_dir", directory / "cache"]
    length_flags = []
    if dataset_directory:
        data_flags += ["--dataset_dir", dataset_directory]
        length_flags = ["--epochs", REAL_DATA_EPOCHS]
    model_flags = [*data_flags, "--ckpt", directory / "run" / "model.pt"]
    results = list(check_training(directory / "run", [*data_flags, *length_flags]))
    results.append(check_evaluation(directory / "scores", model_flags))
    results.append(check_inference(directory / "masks", model_flags))
    dataset_name = dataset_directory.name if dataset_directory else "Demo"
    for result in results:
        result.name = f"{dataset_name}: {result.name}"
    return lambda: results
