"""The commands: their functions, arguments and options."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from monai_ext.options import (
    DATA_OPTION_NAMES,
    SCORING_OPTION_NAMES,
    HardwareOptions,
    NetworkOptions,
    ReaderOptions,
    SplitOptions,
    TrainingOptions,
    list_option_names,
)


@dataclass(frozen=True)
class Argument:
    """A positional argument, or a flag that is particular to one command. ``settings`` are argparse's."""

    name: str
    help_text: str
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Command:
    """A subcommand of ``monai-ext``.

    Attributes:
        function: ``module:function`` in ``monai_ext``. It takes the arguments and the options as keywords.
        description: one sentence for the help text.
        arguments: its positional arguments and its own flags.
        option_names: the declared options that it takes.
        accepts_overrides: it also takes any entry of its bundle's config, as in ``--network_def#channels``.
        opens_bundle: its options go into a bundle's config, and the bundle's ``logging.conf`` applies.
    """

    function: str
    description: str
    arguments: tuple[Argument, ...] = ()
    option_names: tuple[str, ...] = ()
    accepts_overrides: bool = False
    opens_bundle: bool = False

    @property
    def positional_names(self) -> str:
        """The positional arguments as a usage line shows them, such as ``RUN DATA``."""
        positionals = [argument for argument in self.arguments if not argument.name.startswith("--")]
        return " ".join(argument.settings["metavar"] for argument in positionals)


def _declare_output_directory(content: str, default: str) -> Argument:
    return Argument("--output_dir", f"the directory for {content} (default: {default})")


def _exclude_names(names: tuple[str, ...], *excluded_names: str) -> tuple[str, ...]:
    return tuple(name for name in names if name not in excluded_names)


_BUNDLE_HELP = "auto_seg, brats_mgf, lits_mimo_fan, bus_attention_unet, isic_attention_unet, or a bundle's directory"
_DATA = Argument("dataset_dir", "a data set, one case's directory, or one file", {"metavar": "DATA"})
_LABELED_DATA = Argument("dataset_dir", "a labelled data set", {"metavar": "DATA"})
_MODEL = Argument("ckpt", "a run, a model file or an export; or several, comma-separated", {"metavar": "RUN"})
_BUNDLE = Argument("--bundle", f"{_BUNDLE_HELP} (default: auto_seg)")
_BUNDLE_POSITIONAL = Argument("bundle", _BUNDLE_HELP, {"metavar": "BUNDLE"})
_OVERLAY = Argument(
    "--overlay",
    "a config file to merge into the bundle's; may be repeated",
    {"dest": "overlays", "action": "append", "metavar": "FILE"},
)
_SET = Argument(
    "--set",
    "a config override; may be repeated",
    {"dest": "overrides", "action": "append", "metavar": "KEY=VALUE"},
)

_READER_OPTION_NAMES = (*DATA_OPTION_NAMES, "cache_dir", "workers")
_PREDICTION_OPTION_NAMES = ("mirror", "components", "missing_modalities", "accept_unfamiliar", "overwrite")
_TRAINING_OPTION_NAMES = (
    *DATA_OPTION_NAMES,
    *list_option_names(SplitOptions, NetworkOptions, TrainingOptions, HardwareOptions),
    *_PREDICTION_OPTION_NAMES,
    "cache_dir",
)
_MODEL_OPTION_NAMES = (
    *_READER_OPTION_NAMES,
    *_PREDICTION_OPTION_NAMES,
    "output_dir",
    "ensemble",
    "trust",
    "device",
    "amp",
)
_PLANNING_OPTION_NAMES = (
    *_READER_OPTION_NAMES,
    *_exclude_names(list_option_names(NetworkOptions), "preset"),
    *("max_minutes", "epochs", "device", "patch_size", "batch_size", "fold", "folds"),
)

COMMANDS = {
    "train": Command(
        "commands.jobs:train_model",
        "Train a model on labelled data.",
        (_DATA, _BUNDLE, _OVERLAY),
        ("output_dir", *_TRAINING_OPTION_NAMES),
        accepts_overrides=True,
        opens_bundle=True,
    ),
    "evaluate": Command(
        "commands.jobs:evaluate_model",
        "Score a model on held-out cases.",
        (_MODEL, _DATA, _BUNDLE, _OVERLAY),
        (*_MODEL_OPTION_NAMES, *SCORING_OPTION_NAMES, "save_masks"),
        accepts_overrides=True,
        opens_bundle=True,
    ),
    "predict": Command(
        "commands.jobs:predict_masks",
        "Save masks, their measurements and a report.",
        (_MODEL, _DATA, _BUNDLE, _OVERLAY),
        (*_exclude_names(_MODEL_OPTION_NAMES, "group_pattern"), "output_format", "probabilities"),
        accepts_overrides=True,
        opens_bundle=True,
    ),
    "check": Command(
        "commands.check:check_dataset",
        "Read every case, list all errors, and draw overlays.",
        (_DATA, _declare_output_directory("report.html and check.json", "runs/check"), _BUNDLE, _OVERLAY),
        (*_READER_OPTION_NAMES, "accept_unfamiliar"),
        opens_bundle=True,
    ),
    "plan": Command(
        "commands.plan:plan_training",
        "Describe a data set, and show how auto_seg would train on it and why.",
        (_LABELED_DATA, _declare_output_directory("plan.json and fingerprint.json", "runs/plan"), _OVERLAY),
        _PLANNING_OPTION_NAMES,
        opens_bundle=True,
    ),
    "score": Command(
        "commands.score:score_predictions",
        "Score any tool's masks, or compare those of several tools.",
        (
            Argument(
                "predictions",
                "a directory of masks that are named after their cases; several are compared",
                {"metavar": "PREDICTIONS", "nargs": "+"},
            ),
            Argument("truth", "a labelled data set, or a directory of masks", {"metavar": "LABELS"}),
            Argument(
                "--prediction_labels",
                "the predictions' label scheme, if it differs from the labels'; once, or once per directory",
                {"action": "append"},
            ),
            _declare_output_directory("the scores and report.html", "runs/score"),
            _BUNDLE,
            _OVERLAY,
        ),
        (
            *("datalist", "labels", "workers", "overwrite", "partial"),
            *list_option_names(ReaderOptions),
            *SCORING_OPTION_NAMES,
        ),
    ),
    "crossval": Command(
        "commands.crossval:cross_validate",
        "Train all folds, and score each case out of fold.",
        (_LABELED_DATA, _declare_output_directory("the folds and scores", "runs/crossval"), _BUNDLE, _OVERLAY, _SET),
        (*_exclude_names(_TRAINING_OPTION_NAMES, "fold"), *SCORING_OPTION_NAMES),
        accepts_overrides=True,
        opens_bundle=True,
    ),
    "study": Command(
        "studies.runner:run_study",
        "Train and compare variants on identical splits.",
        (
            Argument("name", "a YAML file, or a shipped study; 'list' lists those", {"metavar": "NAME_OR_FILE"}),
            _declare_output_directory("the runs, the tables and report.html", "runs/NAME"),
            Argument("--paper", "use the paper's training config and splits", {"action": "store_true"}),
            Argument("--variants", "run only these comma-separated variants"),
            Argument("--folds", "run only these folds, as in 0,1"),
            Argument("--seeds", "run only these seeds, as in 0,1"),
            _SET,
            Argument("--gpus", "start a worker process on each of these GPUs, as in 0,1,2"),
            Argument("--shard", "do every Nth run from run I, counting from 0, for job arrays", {"metavar": "I/N"}),
        ),
        (
            *("dataset_dir", "epochs", "max_minutes", "preset", "device", "accept_unfamiliar"),
            *_READER_OPTION_NAMES,
            *SCORING_OPTION_NAMES,
        ),
        opens_bundle=True,
    ),
    "export": Command(
        "commands.export:export_bundle",
        "Make a bundle for the model zoo from a run, or from several folds.",
        (
            Argument("runs", "a finished run's directory; several form an ensemble", {"metavar": "RUN", "nargs": "+"}),
            Argument("--output_dir", "the new bundle's directory", {"required": True}),
            Argument("--scores", "the evaluation directories to quote (default: each RUN/test)", {"nargs": "+"}),
            Argument("--ensemble", "how several runs are combined (default: mean)", {"choices": ("mean", "vote")}),
            Argument("--authors", "who trained the model"),
            Argument("--data_source", "the training data, with its credit and terms"),
            Argument("--url", "the URL under which the large files will be hosted"),
        ),
        ("trust",),
    ),
    "cache": Command(
        "commands.cache:manage_cache",
        "Show the cache of preprocessed cases, or prune it.",
        (
            Argument(
                "--prune",
                "remove the entries that have been unused for this many days (default: 30)",
                {"nargs": "?", "const": 30, "metavar": "DAYS"},
            ),
        ),
        ("cache_dir",),
    ),
    "copy": Command(
        "commands.bundles:copy_bundle",
        "Copy a shipped bundle for editing.",
        (
            _BUNDLE_POSITIONAL,
            Argument(
                "output_dir", "a new directory (default: ./BUNDLE)", {"metavar": "DIR", "nargs": "?", "default": None}
            ),
        ),
    ),
    "flags": Command(
        "commands.bundles:print_bundle_options",
        "Show a bundle's commands, options and defaults.",
        (_BUNDLE_POSITIONAL,),
    ),
}
