"""Every option, declared once with its type, default and help text.

The command line, the Python calls, the bundles' configs and the reference page derive from these dataclasses.
A bundle's config may set another default.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from monai_ext.options.value_types import (
    AUTO,
    BLOCK_SIZE,
    BOOLEAN,
    DATALIST,
    FRACTION,
    LITERAL_TEXT,
    NAMES,
    NON_NEGATIVE_INTEGER,
    NON_NEGATIVE_NUMBER,
    PATH,
    PATHS,
    POSITIVE_INTEGER,
    POSITIVE_NUMBER,
    REGION_FRACTIONS,
    SHAPE,
    SPACING,
    TEXT,
    ValueType,
    allow_keyword,
    make_number_type,
)


def declare_option(default: Any, value_type: ValueType, help_text: str) -> Any:
    """Return a dataclass field that declares an option."""
    return field(default=default, metadata={"value_type": value_type, "help_text": help_text})


@dataclass(frozen=True)
class RunOptions:
    """Inputs and outputs."""

    dataset_dir: str | None = declare_option(
        None, PATH, "a data set, one case's directory, or one file; with none, the demo runs"
    )
    output_dir: str | None = declare_option(None, PATH, "the directory for the results")
    cache_dir: str | None = declare_option(
        None, PATH, "the directory for preprocessed cases; by default, monai_ext in the user's cache directory"
    )
    bundle_root: str | None = declare_option(None, PATH, "the bundle's directory")
    overwrite: bool = declare_option(
        False, BOOLEAN, "replace the results of another model or other data in the output directory"
    )
    accept_unfamiliar: bool = declare_option(
        False, BOOLEAN, "accept out-of-distribution cases, which are unlike the training cases, and record that"
    )
    trust: list[str] | None = declare_option(None, NAMES, "other packages whose classes a model file may name")
    traceback: bool = declare_option(False, BOOLEAN, "print the traceback of an input error")


@dataclass(frozen=True)
class DatasetOptions:
    """Finding cases and their labels."""

    datalist: str | list[Any] | None = declare_option(
        None, DATALIST, "a JSON or CSV list of cases, with optional group and fold columns"
    )
    labels: str | dict[Any, str] | None = declare_option(
        None, LITERAL_TEXT, "the meaning of label values: a scheme such as brats2023 or lits, or '1=liver,2=tumour'"
    )
    channels: str | list[str] | None = declare_option(
        None, LITERAL_TEXT, "the order of the channels in 4D or numbered files, as in flair,t1,t1ce,t2"
    )
    group_pattern: str | None = declare_option(
        None, LITERAL_TEXT, "a regular expression whose match in a case's name or path identifies its patient"
    )


@dataclass(frozen=True)
class ReaderOptions:
    """Reading a case's files."""

    aligned: bool = declare_option(False, BOOLEAN, "a case's files match voxel for voxel, whatever their headers say")
    exif: str | None = declare_option(
        None, TEXT, "the orientation in which masks of rotated photographs were drawn: displayed or stored"
    )
    series: str | None = declare_option(
        None, LITERAL_TEXT, "the DICOM series or phase to read where there are several: a UID, a description or phase1"
    )
    geometry: str | None = declare_option(
        None, LITERAL_TEXT, "the voxel size and axes of volumes whose header is a placeholder, as in 0.8,0.8,2.5,LPS"
    )


@dataclass(frozen=True)
class SplitOptions:
    """Splitting cases."""

    fold: int | str = declare_option(
        0, allow_keyword("all", NON_NEGATIVE_INTEGER), "the fold to hold out for testing; all holds out none"
    )
    folds: int = declare_option(5, make_number_type("an integer from 2", 2, integer=True), "the number of folds")
    validation: float = declare_option(
        0.1, FRACTION, "the fraction of cases for validation; 0 trains on them too, and keeps the last weights"
    )
    split_seed: int = declare_option(0, NON_NEGATIVE_INTEGER, "the seed that assigns cases to folds")


@dataclass(frozen=True)
class NetworkOptions:
    """The network and its input."""

    preset: str = declare_option(
        AUTO, TEXT, "the model's size: small, full, or auto for full on a GPU and small on a CPU"
    )
    architecture: str = declare_option(AUTO, TEXT, "the network to plan, such as folding_unet or mgf_net")
    spatial_dims: int | str = declare_option(
        AUTO, make_number_type("2 or 3", 2, 3, integer=True), "2 to train on slices, 3 to train on volumetric patches"
    )
    spacing: float | list[float | None] | str = declare_option(
        AUTO, SPACING, "the voxel size to resample to, in mm: in-plane, or x,y,z"
    )
    block: int | list[int] | str = declare_option(
        AUTO, BLOCK_SIZE, "the space-to-depth factor; 2 moves neighbouring voxels into channels, which is faster"
    )
    encoder: str | None = declare_option(
        None,
        allow_keyword("none", LITERAL_TEXT),
        "a pretrained 2D encoder: a timm name, such as convnext_atto, or a directory",
    )


@dataclass(frozen=True)
class TrainingOptions:
    """Training."""

    epochs: int | None = declare_option(None, allow_keyword("none", POSITIVE_INTEGER), "the number of epochs")
    max_minutes: float | None = declare_option(
        None, allow_keyword("none", POSITIVE_NUMBER), "the time budget for training and validation, in minutes"
    )
    seed: int = declare_option(0, NON_NEGATIVE_INTEGER, "the seed of the weights, the sampling and the augmentation")
    batch_size: int | str = declare_option(AUTO, POSITIVE_INTEGER, "samples per step, on each GPU")
    patch_size: list[int] | str | None = declare_option(
        AUTO, allow_keyword("none", SHAPE), "the training patch's shape; none trains on whole slices"
    )
    foreground: float | str = declare_option(AUTO, FRACTION, "the fraction of patches that are sampled on foreground")
    drop_sequences: float | str = declare_option(
        AUTO, FRACTION, "the probability of channel dropout; 0 gives a model that needs every channel"
    )
    loss: str = declare_option(AUTO, TEXT, "a loss, such as dice or focal_tversky, or a sum, such as dice+focal")
    coarse_loss: str | None = declare_option(None, TEXT, "the loss of the deep supervision heads; by default, --loss")
    learning_rate: float = declare_option(0.008, POSITIVE_NUMBER, "the peak learning rate")
    encoder_rate: float = declare_option(0.0005, POSITIVE_NUMBER, "the peak learning rate of a pretrained encoder")
    val_interval: int | str = declare_option(
        AUTO, allow_keyword(AUTO, POSITIVE_INTEGER), "the number of epochs between validations"
    )
    settled: float = declare_option(0.8, FRACTION, "the fraction of the run after which the best epoch is selected")
    finetune: str | None = declare_option(None, PATH, "a model whose weights initialize the network")


@dataclass(frozen=True)
class InferenceOptions:
    """Inference."""

    ckpt: list[str] | None = declare_option(None, PATHS, "the model; several form an ensemble")
    ensemble: str = declare_option("mean", TEXT, "how several models are combined: mean, or vote for a majority vote")
    mirror: bool | str = declare_option(
        AUTO, allow_keyword(AUTO, BOOLEAN), "test-time augmentation by mirroring; auto applies it to small cases"
    )
    missing_modalities: bool = declare_option(
        False, BOOLEAN, "accept cases that lack channels; evaluation then also scores every subset of the channels"
    )
    components: float | dict[str, float] | str = declare_option(
        AUTO,
        allow_keyword(AUTO, REGION_FRACTIONS),
        "remove connected components below this fraction of the largest; auto removes those of low confidence",
    )
    output_format: str = declare_option("default", TEXT, "default (NIfTI or PNG), dicom_seg, rtstruct or seg_nrrd")
    probabilities: bool = declare_option(False, BOOLEAN, "also save probability maps")
    save_masks: bool = declare_option(False, BOOLEAN, "save the masks that evaluation scores")
    partial: bool = declare_option(
        False, BOOLEAN, "score only the cases that have a prediction, although other labelled cases have none"
    )


@dataclass(frozen=True)
class ScoringOptions:
    """Metrics."""

    tolerance: float | str = declare_option(
        AUTO, allow_keyword(AUTO, NON_NEGATIVE_NUMBER), "the tolerance of surface Dice, in mm, or in pixels for 2D"
    )
    min_lesion_size: float | str = declare_option(
        AUTO,
        allow_keyword(AUTO, NON_NEGATIVE_NUMBER),
        "lesion metrics exclude lesions of at most this many cubic mm, or pixels",
    )
    lesion_margin: int = declare_option(
        3,
        make_number_type("an integer from 0 to 99", 0, 99, integer=True),
        "the dilation, in voxels, with which lesion-wise metrics match lesions",
    )


@dataclass(frozen=True)
class HardwareOptions:
    """Hardware and speed."""

    device: str = declare_option(AUTO, TEXT, "auto, cpu, mps, cuda or cuda:N")
    amp: bool = declare_option(True, BOOLEAN, "use mixed precision where it is faster")
    workers: int | None = declare_option(
        None,
        allow_keyword("none", POSITIVE_INTEGER),
        "the number of cases processed in parallel; by default, what the cores and the memory allow",
    )
    compile: bool | str = declare_option(AUTO, allow_keyword(AUTO, BOOLEAN), "compile the training step")
    cuda_graph: bool | str = declare_option(
        AUTO, allow_keyword(AUTO, BOOLEAN), "replay the training step from a CUDA graph"
    )
    resident: bool | str = declare_option(AUTO, allow_keyword(AUTO, BOOLEAN), "keep all training data in GPU memory")


OPTION_GROUPS = (
    RunOptions,
    DatasetOptions,
    ReaderOptions,
    SplitOptions,
    NetworkOptions,
    TrainingOptions,
    InferenceOptions,
    ScoringOptions,
    HardwareOptions,
)
