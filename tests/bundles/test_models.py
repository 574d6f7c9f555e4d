"""Trained models in a bundle's jobs: ensembles, mirroring, confidence thresholds and invalid model files."""

from pathlib import Path

import numpy as np
import pytest
import torch

from monai_ext.cases.phantoms import write_phantoms
from monai_ext.config import open_bundle
from monai_ext.store import ModelLoader
from tests.support import (
    BUS,
    ISIC,
    assert_raises_input_error,
    evaluate_bundle,
    export_without_onnx,
    load_bundle_task,
    load_mask,
    make_bundle_phantom,
    read_json,
    run_bundle_inference,
    save_image_2d,
    train_bundle,
)

THRESHOLD_ID = "postprocessing#transforms#0#min_confidence"


def load_threshold(ckpt):
    return ModelLoader(ckpt).build_components()["postprocessing"].transforms[0].min_confidence[0]


def load_probabilities(mask_directory, case_id):
    return load_mask(mask_directory / f"{case_id}_prob_lesion.png").astype(int)


@pytest.fixture(scope="module")
def unet_run(get_dataset_directory, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("unet")
    train_bundle(BUS, get_dataset_directory(BUS), run_directory, ["variants/unet_dl.json"], fold=1)
    return run_directory


@pytest.fixture(scope="module")
def short_run(get_dataset_directory, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("short")
    train_bundle(BUS, get_dataset_directory(BUS), run_directory, epochs=6, learning_rate=0.02, validation=0)
    return run_directory


def test_voting_ensemble_scores_each_case_out_of_fold(get_trained_run, unet_run):
    write_phantoms(load_bundle_task(BUS), Path("new"), 13, (48, 40, 1), prefix="patient")
    run_directory = get_trained_run(BUS)
    single = evaluate_bundle(BUS, "new", run_directory, mirror=True)
    vote = evaluate_bundle(BUS, "new", [run_directory, unet_run, run_directory], "vote", mirror=True, ensemble="vote")
    assert vote["out_of_fold"]
    assert vote["cases"] >= single["cases"] > 0
    assert vote["mean_dice"] > 0.5


def test_models_of_different_tasks_form_no_ensemble(get_dataset_directory, get_trained_run):
    with assert_raises_input_error("ensemble", "task::channels"):
        run_bundle_inference(BUS, get_dataset_directory(BUS), [get_trained_run(BUS), get_trained_run(ISIC)])


def test_each_ensemble_member_keeps_its_inferer(get_dataset_directory, get_trained_run):
    record = torch.load(get_trained_run(BUS) / "model.pt")
    record["model_config"]["inferer"]["window"] = [16, 16]
    torch.save(record, "sliding.pt")

    def predict_probabilities(ckpt, output_directory):
        masks = run_bundle_inference(BUS, get_dataset_directory(BUS), ckpt, output_directory, probabilities=True)
        return load_probabilities(masks, "patient000")

    whole = predict_probabilities(get_trained_run(BUS), "whole")
    sliding = predict_probabilities("sliding.pt", "sliding")
    ensemble = predict_probabilities([get_trained_run(BUS), "sliding.pt"], "ensemble")
    assert np.abs(whole - sliding).max() > 20
    assert np.abs(ensemble - (whole + sliding) / 2).max() <= 1


@pytest.mark.parametrize("mirror", [True, False])
def test_prediction_is_symmetric_only_with_mirroring(mirror, unet_run):
    image = make_bundle_phantom(BUS, 70)[0][0, ..., 0]
    save_image_2d("new/left.png", image)
    save_image_2d("new/right.png", image[:, ::-1])
    masks = run_bundle_inference(BUS, "new", unet_run, mirror=mirror, probabilities=True)
    difference = load_probabilities(masks, "left") - load_probabilities(masks, "right")[:, ::-1]
    assert (np.abs(difference).max() <= 1) == mirror


def test_briefly_trained_model_has_a_lower_threshold(get_trained_run, short_run):
    assert 0.5 < load_threshold(short_run) < load_threshold(get_trained_run(BUS))


def test_ensemble_takes_the_lowest_threshold(get_trained_run, short_run):
    assert load_threshold([get_trained_run(BUS), short_run]) == load_threshold(short_run)


def test_run_record_has_the_threshold(short_run):
    assert read_json(short_run / "run.json")["min_confidence"] == {"lesion": load_threshold(short_run)}


def test_threshold_does_not_lower_dice(get_dataset_directory, short_run):
    filtered = evaluate_bundle(BUS, get_dataset_directory(BUS), short_run)
    unfiltered = evaluate_bundle(BUS, get_dataset_directory(BUS), short_run, "unfiltered", **{THRESHOLD_ID: 0})
    assert filtered["mean_dice"] >= unfiltered["mean_dice"] > 0.3


def test_threshold_override_auto_is_the_stored_threshold(short_run):
    parser = open_bundle(BUS, ["inference.json"], ckpt=short_run, **{THRESHOLD_ID: "auto"}).parser
    assert parser.get_parsed_content("postprocessing").transforms[0].min_confidence == [load_threshold(short_run)]


def test_threshold_above_one_is_rejected(get_dataset_directory, short_run):
    with assert_raises_input_error("min_confidence", "50"):
        evaluate_bundle(BUS, get_dataset_directory(BUS), short_run, **{THRESHOLD_ID: 50})


def test_export_keeps_the_threshold(get_trained_run):
    export_without_onnx(get_trained_run(BUS), "--output_dir", "zoo")
    expected_threshold = load_threshold(get_trained_run(BUS))
    assert load_threshold("zoo") == expected_threshold
    for filename in ("inference.json", "evaluate.json"):
        mask_transform = read_json(f"zoo/configs/{filename}")["postprocessing"]["transforms"][0]
        assert mask_transform["min_confidence"][0] == expected_threshold


@pytest.mark.parametrize(
    ("section", "key", "value", "fragment"),
    [
        (None, "format_version", 4, "format 4"),
        (None, "is_demo", True, "demo model"),
        ("model", "surplus_weight", torch.ones(1), "surplus_weight"),
        ("model_config", "inferer", "$print('ran')", "$print('ran')"),
        ("model_config", "inferer", {"_target_": "builtins.print"}, "builtins.print"),
    ],
)
def test_unusable_model_file_is_rejected(section, key, value, fragment, get_dataset_directory, get_trained_run):
    record = torch.load(get_trained_run(BUS) / "model.pt")
    entries = record if section is None else record[section]
    entries[key] = value
    torch.save(record, "model.pt")
    with assert_raises_input_error(fragment):
        run_bundle_inference(BUS, get_dataset_directory(BUS), "model.pt")


def test_model_finetuned_from_bare_weights_claims_no_held_out_cases(get_dataset_directory, get_trained_run):
    torch.save(torch.load(get_trained_run(BUS) / "model.pt")["model"], "bare.pt")
    train_bundle(BUS, get_dataset_directory(BUS), "run", finetune="bare.pt")
    assert evaluate_bundle(BUS, get_dataset_directory(BUS), "run")["scored"] == "cases not known to be held out"
