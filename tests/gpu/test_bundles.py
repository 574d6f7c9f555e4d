"""Each bundle's jobs on a GPU."""

import io
import itertools
import json
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from ignite.engine import Events

from monai_ext.config import open_bundle
from monai_ext.engines import FastTrainer
from tests.gpu.support import HALF_PRECISION_DTYPES, force_amp_dtype, record_graph_use, requires_gpu, requires_real_gpu
from tests.support import BUNDLES, BUS, load_mask, make_small_run_overrides, read_json, train_bundle
from tests.trainer_helpers import record_after_each_step

pytestmark = requires_gpu
SHORT_RUN_OVERRIDES = {"device": "cuda", "amp": True, "epochs": 2, "batch_size": 2, "train#dataloader#max_steps": 2}


class ResumedRun(NamedTuple):
    """A run that was interrupted after the first of its two epochs. ``trainer`` is that of the second session."""

    bundle: str
    dtype: torch.dtype
    directory: Path
    trainer: FastTrainer
    graph_use: list[bool]
    output: str


def open_short_run(bundle, dataset_directory, run_directory, overlays=(), resident=True):
    """Return the workflow of a two-epoch run, and its trainer."""
    overrides = make_small_run_overrides(bundle) | SHORT_RUN_OVERRIDES
    overrides |= {"dataset_dir": dataset_directory, "output_dir": run_directory, "resident": resident}
    workflow = open_bundle(bundle, ["train.json", *overlays], **overrides)
    return workflow, workflow.parser.get_parsed_content("train::trainer")


def raise_keyboard_interrupt():
    raise KeyboardInterrupt


@pytest.fixture(
    scope="module",
    params=list(itertools.product(BUNDLES, HALF_PRECISION_DTYPES)),
    ids=lambda bundle_and_dtype: "-".join(map(str, bundle_and_dtype)),
)
def resumed_run(request, get_dataset_directory, tmp_path_factory):
    bundle, dtype = request.param
    run_directory = tmp_path_factory.mktemp(bundle) / "run"
    with force_amp_dtype(dtype), redirect_stdout(io.StringIO()) as stdout:
        workflow, trainer = open_short_run(bundle, get_dataset_directory(bundle), run_directory)
        first_session_graph_use = record_graph_use(trainer)
        trainer.add_event_handler(Events.EPOCH_STARTED(once=2), raise_keyboard_interrupt)
        with pytest.raises(KeyboardInterrupt):
            workflow.run()
        workflow, trainer = open_short_run(bundle, get_dataset_directory(bundle), run_directory, resident=False)
        second_session_graph_use = record_graph_use(trainer)
        workflow.run()
    graph_use = first_session_graph_use + second_session_graph_use
    return ResumedRun(bundle, dtype, run_directory, trainer, graph_use, stdout.getvalue())


def test_every_step_uses_the_graph(resumed_run):
    assert resumed_run.graph_use == [True] * 2 * resumed_run.trainer.state.epoch_length


def test_no_fallback_is_logged(resumed_run):
    assert "eagerly" not in resumed_run.output


def test_an_interrupted_run_resumes(resumed_run):
    assert "Resuming after epoch 1" in resumed_run.output


def test_training_uses_the_half_precision_dtype_of_the_gpu(resumed_run):
    assert resumed_run.trainer.autocast_dtype == resumed_run.dtype


def test_the_run_record_names_the_gpu(resumed_run):
    assert read_json(resumed_run.directory / "run.json")["device"] == "cuda:0"


def test_evaluation_scores_every_case(resumed_run, get_dataset_directory):
    bundle = resumed_run.bundle
    overrides = {"dataset_dir": get_dataset_directory(bundle), "ckpt": resumed_run.directory / "model.pt"}
    with force_amp_dtype(resumed_run.dtype):
        open_bundle(bundle, ["train.json", "evaluate.json"], output_dir="scores", **overrides).run()
    summary = read_json("scores/summary.json")
    assert not summary["failed"]
    assert 0 <= summary["mean_dice"] <= 1


def test_inference_writes_masks_of_the_label_shapes(resumed_run, get_dataset_directory):
    bundle = resumed_run.bundle
    dataset_directory = get_dataset_directory(bundle)
    overrides = {"dataset_dir": dataset_directory, "ckpt": resumed_run.directory / "model.pt"}
    with force_amp_dtype(resumed_run.dtype):
        open_bundle(bundle, ["inference.json"], output_dir="masks", **overrides).run()
    expected_shapes = [load_mask(path).shape for path in (dataset_directory / "labelsTr").iterdir()]
    assert [load_mask(path).shape for path in Path("masks").rglob("*_pred.*")] == expected_shapes


def test_a_handler_from_an_overlay_changes_a_captured_loss(get_dataset_directory, tmp_path):
    overlay = {
        "criterion": {"_target_": "DiceCELoss", "sigmoid": True},
        "network_def": {"_target_": "torch.nn.Conv2d", "in_channels": 1, "out_channels": 1, "kernel_size": 1},
        "+train::handlers": [{"_target_": "tests.gpu.support.DisableLossHandler"}],
    }
    overlay_path = tmp_path / "overlay.json"
    overlay_path.write_text(json.dumps(overlay))
    _, trainer = open_short_run(BUS, get_dataset_directory(BUS), "run", [overlay_path])
    graph_use = record_graph_use(trainer)
    losses = record_after_each_step(trainer, lambda: trainer.state.output[0]["loss"])
    trainer.run()
    assert (graph_use[0], graph_use[-1]) == (True, False)
    assert losses[0] > losses[-1] == 0


@requires_real_gpu
@pytest.mark.parametrize("bundle", BUNDLES)
@pytest.mark.parametrize("use_compile", [False, True])
def test_each_bundle_learns_on_the_fast_path(bundle, use_compile, get_dataset_directory, capsys):
    train_bundle(bundle, get_dataset_directory(bundle), "run", device="cuda", amp=True, epochs=80, compile=use_compile)
    assert "eagerly" not in capsys.readouterr().out
    assert read_json("run/summary.json")["mean_dice"] > 0.5
