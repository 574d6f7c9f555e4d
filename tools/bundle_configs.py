"""The configs that every bundle has. An option that a config refers to is added with its declared default."""

from __future__ import annotations

import copy
from collections.abc import Collection
from typing import Any

from monai.bundle import ConfigParser

from monai_ext.config.entries import Config, find_referenced_keys
from monai_ext.options import AUTO, DATA_OPTION_NAMES, OPTIONS, SCORING_OPTION_NAMES
from tools.bundle_definitions import BundleDefinition
from tools.config_syntax import make_component, make_references

RUN_JOB = ["$@job.run()"]
JOB_CHECK_OPTIONS = make_references("accept_unfamiliar", "overwrite")
MODEL_LOADER = make_component("store.ModelLoader", **make_references("ckpt", "ensemble"))
PREPROCESSED_DATASET = {"_target_": "Dataset", "data": "@cases", "transform": "@preprocessing"}
INITIALIZATION = {"save_execute_config": False, "initialize": [make_component("bundle.initialize")]}
MULTI_GPU_CONFIG = {
    "initialize": [make_component("bundle.initialize", multi_process=True)],
    "finalize": [make_component("runtime.distributed.stop_process_group")],
}


def _prepend_options(config: Config, excluded_names: Collection[str] = ()) -> Config:
    """Return ``config`` with its options first, in their declared order."""
    used_names = (config.keys() | find_referenced_keys(config)) - set(excluded_names)
    defaults = {name: option.default for name, option in OPTIONS.items() if name in used_names}
    return defaults | config


def _make_output_directory(job: str) -> Config:
    return make_component(
        "bundle.get_default_output_directory",
        bundle_root="@bundle_root",
        job=job,
        real="$bool(@dataset_dir or @datalist)",
    )


def _make_common_entries(job: str) -> Config:
    return {
        "bundle_root": make_component("bundle.find_root"),
        "output_dir": _make_output_directory(job),
        "device": make_component("runtime.device.select_device"),
        "label_scheme": "binary",
        "label_choices": [],
    }


def _make_model_components(bundle: BundleDefinition) -> Config:
    """Return the components that a model file replaces with its own."""
    mask_arguments = make_references("task", "probabilities", "components")
    postprocessing = [
        make_component("transforms.ToConfidentMaskd", **mask_arguments, min_confidence=AUTO),
        make_component("transforms.RemoveSmallComponentsd", share="@components", task="@task"),
        make_component("transforms.ToLabelValuesd", task="@task", scheme="@label_scheme"),
    ]
    inferer_arguments = {**make_references("task", "mirror"), **bundle.inferer, "amp": "@amp"}
    return {
        "task": make_component("task.Task", **bundle.task),
        "network_def": bundle.network,
        "preprocessing": {"_target_": "Compose", "transforms": bundle.preprocessing},
        "inferer": make_component("inferers.SliceStackInferer", **inferer_arguments),
        "postprocessing": {"_target_": "Compose", "transforms": postprocessing},
    }


def _make_case_list(excluded_options: Collection[str], **arguments: Any) -> Config:
    option_names = [name for name in DATA_OPTION_NAMES if name not in excluded_options]
    references = make_references("task", "dataset_dir", *option_names, "cache_dir", "label_choices")
    return make_component("cases.CaseList", **references, **arguments)


def _make_predictor(**arguments: Any) -> Config:
    return make_component(
        "engines.Predictor",
        **make_references("device", "dataset"),
        network="@network_def",
        **make_references("inferer", "postprocessing", "workers"),
        **arguments,
    )


def _make_cached_dataset(subset: str) -> Config:
    references = make_references("task", "cache", "labels")
    return make_component("data.SliceDataset", data=f"$@corpus.get_subset('{subset}')", **references)


def _make_train_section(bundle: BundleDefinition) -> Config:
    return {
        "dataset": _make_cached_dataset("train"),
        "dataloader": make_component(
            "data.PatchLoader",
            dataset="@train::dataset",
            **make_references("batch_size", "device", "foreground", "resident", "seed"),
            augmentation="@train::augmentation",
        ),
        "augmentation": make_component("transforms.BatchAugment", patch_size="@patch_size", **bundle.augmentation),
        "inferer": {"_target_": "SimpleInferer"},
        "handlers": [
            make_component("handlers.RateSchedule", optimizer="@optimizer", warm_up=0.05, cool_down=0.7),
            make_component(
                "handlers.BestEpochHandler",
                validator="@validate::evaluator",
                interval="@val_interval",
                settled="@settled",
            ),
            make_component("handlers.ProgressHandler"),
            make_component("handlers.TensorBoardHandler", log_dir="$@output_dir + '/tensorboard'"),
        ],
        "trainer": make_component(
            "engines.FastTrainer",
            device="@device",
            max_epochs="@epochs",
            max_minutes="@max_minutes",
            default_epochs=200,
            train_data_loader="@train::dataloader",
            network="@network",
            optimizer="@optimizer",
            loss_function="@criterion",
            inferer="@train::inferer",
            augmentation="@train::augmentation",
            target_transform="$@task.encode_label",
            **make_references("amp", "compile", "cuda_graph", "seed"),
            train_handlers="@train::handlers",
        ),
    }


def _make_validate_section() -> Config:
    return {
        "dataset": _make_cached_dataset("validation"),
        "dataloader": make_component("data.VolumeLoader", dataset="@validate::dataset", device="@device"),
        "inferer": "@inferer",
        "handlers": [],
        "evaluator": make_component(
            "engines.Validator",
            device="@device",
            val_data_loader="@validate::dataloader",
            network="@network",
            inferer="@validate::inferer",
            task="@task",
            val_handlers="@validate::handlers",
        ),
    }


def build_training_config(bundle: BundleDefinition) -> Config:
    """Return the content of ``train.json``."""
    config = {
        **_make_common_entries("training"),
        "mirror": False,
        **bundle.shared_entries,
        **bundle.training_entries,
        **_make_model_components(bundle),
        "cases": _make_case_list(bundle.excluded_options),
        "cache": make_component("data.SliceCache", **make_references("preprocessing", "cache_dir", "workers")),
        "split": make_component("cases.Split", **make_references("fold", "folds", "validation"), seed="@split_seed"),
        "corpus": make_component("data.SplitDataset", **make_references("cases", "cache", "split")),
        "network": "$@network_def.to(@device)",
        "criterion": make_component("losses.MultiHeadLoss", **bundle.criterion),
        "optimizer": make_component(
            "optimizers.ConvMuon",
            network="@network",
            lr="@learning_rate",
            weight_decay=0.05,
            encoder_lr="@encoder_rate",
        ),
        "train": _make_train_section(bundle),
        "validate": _make_validate_section(),
        "dataset": PREPROCESSED_DATASET,
        "predictor": _make_predictor(),
        "job": make_component(
            "jobs.TrainingJob",
            trainer="@train::trainer",
            handlers="@train::handlers",
            **make_references("predictor", "output_dir", "components", "finetune"),
            description=make_component("bundle.describe_run"),
            **JOB_CHECK_OPTIONS,
        ),
        **INITIALIZATION,
        "training": RUN_JOB,
        "run": RUN_JOB,
    }
    return _prepend_options(config)


def build_inference_config(bundle: BundleDefinition) -> Config:
    """Return the content of ``inference.json``."""
    config = {
        **_make_common_entries("masks"),
        **bundle.shared_entries,
        "demo": False,
        **_make_model_components(bundle),
        "model": MODEL_LOADER,
        "cases": _make_case_list([*bundle.excluded_options, "group_pattern"], labelled=False),
        "dataset": PREPROCESSED_DATASET,
        "handlers": [],
        "evaluator": _make_predictor(val_handlers="@handlers"),
        "saver": make_component("transforms.SaveImageMaskd", **make_references("task", "output_dir", "output_format")),
        "job": make_component(
            "jobs.InferenceJob", **make_references("evaluator", "model", "saver", "demo"), **JOB_CHECK_OPTIONS
        ),
        **INITIALIZATION,
        "inference": RUN_JOB,
        "run": RUN_JOB,
    }
    parser = ConfigParser(copy.deepcopy(_prepend_options(config)))
    parser.update(bundle.inference_placeholders)
    description = "A trained ckpt replaces task, network_def, preprocessing, inferer and postprocessing with its own."
    return {"_desc_": description, **parser.get()}


def build_evaluation_config(training_config: Config) -> Config:
    """Return the content of ``evaluate.json``, which is merged into ``training_config``."""
    config = {
        "mirror": AUTO,
        "output_dir": _make_output_directory("scores"),
        "demo": False,
        "model": MODEL_LOADER,
        "job": make_component(
            "jobs.EvaluationJob",
            evaluator="@predictor",
            **make_references("model", "task", "output_dir", "demo", "cache_dir"),
            **JOB_CHECK_OPTIONS,
            criteria=make_component("metrics.MetricOptions", **make_references(*SCORING_OPTION_NAMES)),
            save_masks="@save_masks",
        ),
        "evaluation": RUN_JOB,
    }
    return _prepend_options(config, excluded_names=training_config.keys() - config.keys())
