"""The shipped overlays, and overlays that users write."""

import json
from pathlib import Path

import pytest
import torch

from monai_ext.cases.phantoms import write_phantoms
from monai_ext.config import find_bundle, open_bundle
from tests.support import (
    BRATS,
    BUNDLES,
    BUS,
    CPU_FLOAT32,
    ISIC,
    LIVER,
    PAPER_BUNDLES,
    assert_raises_input_error,
    evaluate_bundle,
    load_bundle_task,
    read_json,
    train_bundle,
)

VARIANTS = [
    (bundle, path.name) for bundle in BUNDLES for path in sorted(find_bundle(bundle).glob("configs/variants/*"))
]
STROKE_OVERLAY = {"task::channels": ["adc", "dwi", "b0", "pd"], "task::classes": ["core", "rim"], "task::regions": None}


def make_small_paper_overrides(bundle):
    overrides = {"sizes#channels": [4] * (4 if bundle == BRATS else 5), "batch_size": 4}
    if load_bundle_task(bundle).is_2d:
        overrides["sizes#size"] = [32, 32]
    if bundle == BRATS:
        overrides["sizes#decoder"] = [4] * 4
    if bundle == LIVER:
        overrides |= {"preprocessing#transforms#1#size": [40, 40], "inferer#window": [32, 32]}
    return overrides


def write_overlay(content):
    path = Path("overlay.json").absolute()
    path.write_text(json.dumps(content), encoding="utf-8")
    return path


def write_overlay_dataset(bundle, overlay):
    task = open_bundle(bundle, ["train.json", overlay]).parser.get_parsed_content("task")
    write_phantoms(task, Path("data"), 5, (32, 32, 4), prefix="p")


@pytest.fixture(scope="module", params=PAPER_BUNDLES)
def paper_run(request, get_dataset_directory, tmp_path_factory):
    bundle = request.param
    run_directory = tmp_path_factory.mktemp("paper")
    overrides = make_small_paper_overrides(bundle) | CPU_FLOAT32
    if not load_bundle_task(bundle).is_2d:
        overrides["patch_size"] = 32
    locations = {"dataset_dir": get_dataset_directory(bundle), "output_dir": run_directory}
    open_bundle(bundle, ["train.json", "paper.json"], **locations, **overrides, epochs=1).run()
    return bundle, run_directory


def test_paper_overlay_trains_every_kernel(paper_run):
    bundle, run_directory = paper_run
    parser = open_bundle(bundle, ["train.json", "paper.json"], **make_small_paper_overrides(bundle)).parser
    trained_weights = torch.load(run_directory / "model.pt")["model"]
    for name, initial_weight in parser.get_parsed_content("network_def").named_parameters():
        assert initial_weight.dim() == 1 or not initial_weight.equal(trained_weights[name])


def test_paper_model_scores_its_test_fold(paper_run, get_dataset_directory):
    bundle, run_directory = paper_run
    summary = evaluate_bundle(bundle, get_dataset_directory(bundle), run_directory)
    assert summary["cases"] == len(read_json(run_directory / "split.json")["test"])


@pytest.mark.parametrize("bundle", PAPER_BUNDLES)
def test_monai_network_with_deep_supervision_scores_its_test_fold(bundle, get_dataset_directory):
    dataset_directory = get_dataset_directory(bundle)
    train_bundle(bundle, dataset_directory, "run", ["variants/dynunet.json"], **{"network_def#deep_supervision": True})
    assert evaluate_bundle(bundle, dataset_directory, "run")["cases"] == len(read_json("run/split.json")["test"])


@pytest.mark.parametrize(
    ("bundle", "expected"),
    [
        (BRATS, {"input": [4, 240, 240], "parameters": 4_446_260, "optimizer": "SGD", "learning_rate": 0.001}),
        (LIVER, {"input": [3, 224, 224], "parameters": 34_364_490, "optimizer": "RMSprop", "learning_rate": 0.002}),
        (BUS, {"input": [1, 128, 128], "parameters": 5_662_471, "optimizer": "SGD", "learning_rate": 0.01}),
        (ISIC, {"input": [3, 256, 192], "parameters": 5_671_111, "optimizer": "SGD", "learning_rate": 0.01}),
    ],
)
def test_paper_overlay_has_the_published_settings(bundle, expected):
    parser = open_bundle(bundle, ["train.json", "paper.json"], device="cpu").parser
    network = parser.get_parsed_content("network_def")
    optimizer = parser.get_parsed_content("optimizer")
    spatial_shape = parser.get_parsed_content("patch_size") or parser.get_parsed_content("sizes")["size"]
    assert network.spatial_dims == len(spatial_shape)
    assert expected == {
        "input": [network.in_channels, *spatial_shape],
        "parameters": sum(weight.numel() for weight in network.parameters()),
        "optimizer": type(optimizer).__name__,
        "learning_rate": optimizer.defaults["lr"],
    }


@pytest.mark.parametrize(("bundle", "variant"), VARIANTS)
def test_variant_gives_its_kernels_finite_gradients(bundle, variant):
    parser = open_bundle(bundle, ["train.json", f"variants/{variant}"], preset="small", device="cpu").parser
    task = parser.get_parsed_content("task")
    network = parser.get_parsed_content("network")
    logits = network(torch.randn(2, task.in_channels, 32, 32))
    target = task.encode_label(torch.randint(2, (2, 1, 32, 32)))
    parser.get_parsed_content("criterion")(logits, target).backward()
    gradients = [weight.grad for weight in network.parameters() if weight.dim() > 1]
    assert all(gradient.isfinite().all() for gradient in gradients)
    assert sum(bool(gradient.any()) for gradient in gradients) > 0.8 * len(gradients)


def test_tumour_overlay_adds_a_class():
    write_overlay_dataset(LIVER, "tumour.json")
    train_bundle(LIVER, "data", "run", ["tumour.json"])
    assert list(evaluate_bundle(LIVER, "data", "run")["regions"]) == ["liver", "tumour"]


def test_overlay_replaces_the_channels_and_classes():
    overlay = write_overlay(STROKE_OVERLAY)
    write_overlay_dataset(BRATS, overlay)
    train_bundle(BRATS, "data", "run", [overlay])
    assert list(evaluate_bundle(BRATS, "data", "run")["regions"]) == ["core", "rim"]


def test_finetuning_for_other_classes_lists_the_weights_that_it_skips(get_trained_run, capsys):
    overlay = write_overlay(STROKE_OVERLAY)
    write_overlay_dataset(BRATS, overlay)
    train_bundle(BRATS, "data", "run", [overlay], finetune=get_trained_run(BRATS) / "model.pt")
    skipped_lines = [line for line in capsys.readouterr().out.splitlines() if "not loaded" in line]
    assert len(skipped_lines) == 2
    assert "head.weight" in skipped_lines[0]
    assert "head.bias" in skipped_lines[1]


def test_finetuning_another_network_is_rejected(get_dataset_directory, get_trained_run):
    with assert_raises_input_error("does not fit this network"):
        train_bundle(BRATS, get_dataset_directory(BRATS), "run", finetune=get_trained_run(BUS) / "model.pt")


def test_overlay_appends_a_monai_handler(get_dataset_directory):
    saver = {"_target_": "CheckpointSaver", "save_dir": "saved", "save_dict": {"net": "@network"}, "save_interval": 1}
    train_bundle(BUS, get_dataset_directory(BUS), "run", [write_overlay({"+train::handlers": [saver]})])
    assert list(Path("saved").iterdir())


def test_data_lists_can_be_injected_as_monai_label_does(get_dataset_directory):
    image_paths = sorted(get_dataset_directory(BUS).glob("imagesTr/*"))
    label_paths = sorted(get_dataset_directory(BUS).glob("labelsTr/*"))
    rows = [{"image": str(image), "label": str(label)} for image, label in zip(image_paths, label_paths)]
    train_bundle(BUS, None, "run", **{"train#dataset#data": rows[:6], "validate#dataset#data": rows[6:8]})
    split = read_json("run/split.json")
    assert (len(split["train"]), len(split["validation"])) == (6, 2)
