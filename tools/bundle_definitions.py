"""What differs between the five bundles. ``bundle_configs`` adds what they share."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from monai_ext.config.entries import Config
from monai_ext.options import AUTO
from tools.config_syntax import make_auto_entries, make_component, make_references, prefix_ids


@dataclass(frozen=True)
class BundleDefinition:
    """One bundle's part of its configs.

    Attributes:
        excluded_options: the data options that do not apply to its kind of image.
        shared_entries: top-level entries of both ``train.json`` and ``inference.json``.
        training_entries: top-level entries of ``train.json`` alone.
        task: the arguments of ``Task``.
        network: the config of the network.
        preprocessing: the configs of the preprocessing transforms.
        inferer: arguments of ``SliceStackInferer``.
        augmentation: arguments of ``BatchAugment``.
        criterion: the arguments of ``MultiHeadLoss``.
        inference_placeholders: values by id that let ``inference.json`` build with no model and no plan.
        overlay_3d: the content of ``3d.json``, if it has one.
    """

    excluded_options: tuple[str, ...]
    shared_entries: Config
    training_entries: Config
    task: Config
    network: Config
    preprocessing: list[Config]
    inferer: Config
    augmentation: Config
    criterion: Config
    inference_placeholders: Config = field(default_factory=dict)
    overlay_3d: Config | None = None


def _make_network(class_name: str, spatial_dims: int | str = 2, **arguments: Any) -> Config:
    return make_component(
        f"networks.{class_name}",
        spatial_dims=spatial_dims,
        in_channels="$@task.in_channels",
        out_channels="$@task.out_channels",
        **arguments,
        encoder="@encoder",
    )


def _make_loss(option_name: str, **arguments: Any) -> Config:
    return make_component("losses.make_loss", name=f"@{option_name}", softmax="$@task.softmax", **arguments)


def _read_preset(key: str) -> str:
    return f"$@sizes[{key!r}]"


def _read_preset_or_default(key: str, default: Any) -> str:
    """Return the expression for a preset's entry that ``paper.json`` does not define."""
    return f"$@sizes.get({key!r}, {default!r})"


def _make_preset_entries(small: Config, full: Config, shared: Config) -> Config:
    """Return the entries that select a preset. Only the CPU's preset uses space-to-depth."""
    return {
        "preset": AUTO,
        "presets": {"small": {**small, "block": 2, **shared}, "full": {**full, **shared}},
        "sizes": make_component("bundle.select_preset", name="@preset", **make_references("device", "presets")),
        "block": _read_preset_or_default("block", 1),
    }


VOLUME_OPTIONS = ("channels", "aligned", "series", "geometry")
IMAGE_2D_OPTIONS = ("exif",)
LOADER = make_component("transforms.LoadImageCased", task="@task")
DEEP_SUPERVISION = {"decay": 0.5, "mean": True}
CHANNEL_DROPOUT = {"drop_channels": "@drop_sequences", "sequences": "$len(@task.channels)"}
PRESET_BATCH = {"batch_size": _read_preset("batch_size"), "patch_size": _read_preset("patch_size")}
PRESET_AUGMENTATION = {
    "bend": _read_preset_or_default("bend", 0.0),
    "stretch": _read_preset_or_default("stretch", 0.0),
    "warped": _read_preset_or_default("warped", 1.0),
    "divisor": 32,
}

PLANNED_TASK = make_auto_entries("modality", "channels", "classes", "regions", "softmax", "duplicate_similarity")
PLANNED_NETWORK = make_auto_entries("channels", "strides", "kernels")
PLANNED_GRID_KEYS = ("spacing", "size", "slice_axis", "crop", "field")
PLANNED_STEP_KEYS = ("patch_size", "divisor", "batch_size", "flips", "degrees", "tilt")
PLANNED_AUGMENTATION = {
    **make_references("divisor", "flips", "degrees", "tilt"),
    "warped": 0.6,
    "zoom": 0.2,
    "stretch": 0.15,
    "bend": 0.06,
}
PLANNED_PREPROCESSING = [
    {**LOADER, "draft": "@size"},
    make_component("transforms.ToWorkingGridd", **make_references(*PLANNED_GRID_KEYS)),
    make_component("transforms.NormalizeChannelsd", task="@task", methods="@normalisation"),
]


def _list_planned_ids(*keys: str) -> list[str]:
    """Return the ids that the planner fills in where they are ``"auto"``, and otherwise takes as given."""
    return [*prefix_ids("task", PLANNED_TASK), *prefix_ids("network_def", PLANNED_NETWORK), *dict.fromkeys(keys)]


def _make_overlay_3d(architecture: str, class_name: str, *other_planned_keys: str) -> Config:
    """Return the overlay that trains a bundle's network on volumetric patches, with planned sizes."""
    planned_entries = make_auto_entries("spacing", "slice_axis", "block", *PLANNED_STEP_KEYS, *other_planned_keys)
    return {
        "_desc_": "Trains in 3D. The planner fills in each auto from the data: see docs/planning.md.",
        "architecture": architecture,
        "spatial_dims": 3,
        **planned_entries,
        "planned": _list_planned_ids("architecture", "spatial_dims", "max_minutes", *planned_entries),
        "task::spatial_dims": 3,
        "task::context": 0,
        "network_def": _make_network(class_name, 3, **PLANNED_NETWORK),
        "preprocessing::transforms::1::slice_axis": "@slice_axis",
        "inferer::flips": "@flips",
        **prefix_ids("train::augmentation", PLANNED_AUGMENTATION),
    }


def _define_auto_seg() -> BundleDefinition:
    planned_model = make_auto_entries(
        "architecture", "spatial_dims", "block", *PLANNED_GRID_KEYS, "normalisation", "flips", "window"
    )
    planned_training = make_auto_entries(
        "max_minutes", "validation", *PLANNED_STEP_KEYS, "foreground", "loss", "overlap_per_batch", "drop_sequences"
    )
    placeholder_task = {
        "modality": "mri",
        "channels": ["image"],
        "classes": ["foreground"],
        "regions": None,
        "softmax": False,
        "duplicate_similarity": 0.97,
    }
    return BundleDefinition(
        excluded_options=(),
        shared_entries={"mirror": AUTO, **planned_model},
        training_entries={
            "settled": 1.0,
            **planned_training,
            "planned": _list_planned_ids(*planned_model, *planned_training),
        },
        task={**PLANNED_TASK, "missing_channels": "@missing_modalities", "spatial_dims": "@spatial_dims"},
        network=_make_network("FoldingUnet", "@spatial_dims", **PLANNED_NETWORK),
        preprocessing=PLANNED_PREPROCESSING,
        inferer={**make_references("flips", "window"), "overlap": 0.25, "blend": "gaussian", "copies": 4},
        augmentation={**PLANNED_AUGMENTATION, "shift": 0.05, "contrast": 0.2, "brightness": 0.2, **CHANNEL_DROPOUT},
        criterion={"fine": _make_loss("loss", batch="@overlap_per_batch"), "matching": "average", **DEEP_SUPERVISION},
        inference_placeholders={
            "architecture": "folding_unet",
            "block": 2,
            "spatial_dims": 3,
            "spacing": [1, 1, 1],
            "size": None,
            "slice_axis": 2,
            "crop": False,
            "field": [10, 2000],
            "normalisation": [{"method": "tissue"}],
            "flips": [],
            "window": None,
            **prefix_ids("task", placeholder_task),
            **prefix_ids("network_def", {"channels": [16, 32, 64], "strides": None, "kernels": None}),
        },
    )


def _define_brats() -> BundleDefinition:
    preset_entries = _make_preset_entries(
        small={
            "channels": [16, 24, 32, 32],
            "decoder": [48, 48, 32, 32],
            "patch_size": [64, 64],
            "batch_size": 12,
            "skip_empty": True,
        },
        full={"channels": [16, 32, 64, 128], "decoder": [256, 128, 64, 32], "patch_size": [160, 192], "batch_size": 16},
        shared={
            "context": 1,
            "context_mm": 4.0,
            "fusion": "mgf_smooth",
            "foreground": 0.6,
            "bend": 0.04,
            "stretch": 0.1,
        },
    )
    return BundleDefinition(
        excluded_options=IMAGE_2D_OPTIONS,
        shared_entries={"label_scheme": "brats2018", "spacing": 1.0, **preset_entries},
        training_entries={
            **PRESET_BATCH,
            "foreground": _read_preset_or_default("foreground", 0.33),
            "drop_sequences": 0.3,
            "learning_rate": 0.004,
            "loss": "focal_tversky+cross_entropy",
        },
        task={
            "modality": "mri",
            "channels": ["t1", "t1ce", "t2", "flair"],
            "classes": ["necrosis", "oedema", "enhancing"],
            "regions": {
                "TC": ["necrosis", "enhancing"],
                "WT": ["necrosis", "oedema", "enhancing"],
                "ET": ["enhancing"],
            },
            "missing_channels": "@missing_modalities",
            "context": _read_preset_or_default("context", 0),
            "context_mm": _read_preset_or_default("context_mm", None),
        },
        network=_make_network(
            "MGFNet",
            channels=_read_preset("channels"),
            decoder_channels=_read_preset("decoder"),
            decoder_convs=1,
            fusion=_read_preset_or_default("fusion", "mgf"),
            block="@block",
            slices="$2 * @task.context + 1",
        ),
        preprocessing=[
            LOADER,
            make_component("transforms.ToWorkingGridd", spacing="@spacing", crop=True),
            make_component("transforms.StandardizeForegroundd", task="@task"),
        ],
        inferer={"flips": [0], "skip_empty": _read_preset_or_default("skip_empty", False)},
        augmentation={
            "flips": [0],
            "degrees": 15,
            "zoom": 0.15,
            "shift": 0.05,
            "contrast": 0.2,
            "brightness": 0.2,
            **PRESET_AUGMENTATION,
            **CHANNEL_DROPOUT,
        },
        criterion={"fine": _make_loss("loss")},
        overlay_3d=_make_overlay_3d("mgf_net", "MGFNet"),
    )


def _define_lits() -> BundleDefinition:
    preset_entries = _make_preset_entries(
        small={"channels": [16, 24, 32, 48], "spacing": 2.0, "patch_size": [128, 128], "batch_size": 6},
        full={"channels": [32, 64, 128, 256, 256], "spacing": 1.5, "patch_size": [224, 224], "batch_size": 16},
        shared={"bend": 0.04, "stretch": 0.1},
    )
    return BundleDefinition(
        excluded_options=IMAGE_2D_OPTIONS,
        shared_entries={"label_scheme": "lits", "spacing": _read_preset("spacing"), **preset_entries},
        training_entries={
            **PRESET_BATCH,
            "foreground": 0.33,
            "learning_rate": 0.005,
            "loss": "dice+cross_entropy",
            "coarse_loss": "@loss",
        },
        task={
            "modality": "ct",
            "channels": ["ct"],
            "classes": {"liver": ["tumour"]},
            "softmax": True,
            "context": 1,
            "context_mm": 3.0,
        },
        network=_make_network("MimoFan", channels=_read_preset("channels"), block="@block"),
        preprocessing=[
            LOADER,
            make_component("transforms.ToWorkingGridd", spacing="@spacing", clip=[-160, 240]),
            {"_target_": "ScaleIntensityRanged", "keys": "image", "a_min": -160, "a_max": 240, "b_min": 0, "b_max": 2},
        ],
        inferer={"flips": [0]},
        augmentation={
            "flips": [0],
            "degrees": 15,
            "zoom": 0.2,
            "shift": 0.05,
            "contrast": 0.2,
            "brightness": 0.15,
            "linked_channels": True,
            **PRESET_AUGMENTATION,
        },
        criterion={
            "fine": _make_loss("loss"),
            "coarse": _make_loss("coarse_loss"),
            "matching": "average",
            **DEEP_SUPERVISION,
        },
        overlay_3d=_make_overlay_3d("mimo_fan", "MimoFan"),
    )


def _define_attention_unet(
    *,
    channels: list[str],
    duplicate_similarity: float,
    small_size: list[int],
    full_size: list[int],
    flips: list[int],
    degrees: int,
    shared_preset_entries: Config,
    loss_arguments: Config,
    overlay_3d: Config | None = None,
) -> BundleDefinition:
    """Return the definition of a bundle for whole 2D images."""
    return BundleDefinition(
        excluded_options=VOLUME_OPTIONS,
        shared_entries=_make_preset_entries(
            small={"channels": [16, 32, 64, 96, 128], "size": small_size, "batch_size": 8},
            full={"channels": [32, 64, 128, 192, 256], "size": full_size, "batch_size": 16},
            shared={"bend": 0.06, "stretch": 0.2, "warped": 0.8, **shared_preset_entries},
        ),
        training_entries={
            "batch_size": _read_preset("batch_size"),
            "patch_size": None,
            "foreground": 0.0,
            "learning_rate": 0.005,
            "loss": "focal_tversky+cross_entropy",
            "coarse_loss": "@loss",
        },
        task={
            "modality": "image",
            "channels": channels,
            "classes": ["lesion"],
            "duplicate_similarity": duplicate_similarity,
        },
        network=_make_network(
            "MultiScaleAttentionUnet",
            channels=_read_preset("channels"),
            decoder_blocks="inline",
            norm_momentum=0.1,
            block="@block",
        ),
        preprocessing=[
            {**LOADER, "draft": _read_preset("size")},
            make_component("transforms.ToWorkingGridd", size=_read_preset("size")),
            {"_target_": "NormalizeIntensityd", "keys": "image"},
        ],
        inferer={"flips": flips},
        augmentation={
            "flips": flips,
            "degrees": degrees,
            "zoom": 0.25,
            "shift": 0.1,
            "contrast": 0.25,
            "brightness": 0.25,
            **PRESET_AUGMENTATION,
        },
        criterion={
            "fine": _make_loss("loss", **loss_arguments),
            "coarse": _make_loss("coarse_loss", **loss_arguments),
            **DEEP_SUPERVISION,
        },
        overlay_3d=overlay_3d,
    )


def _define_breast_ultrasound() -> BundleDefinition:
    """With ``ignore_empty`` the network marks a candidate in every image, and its confidence decides if that stays."""
    loss_arguments_3d = {"batch": True, "ignore_empty": False}
    overlay_3d = {
        "channels": None,
        "aligned": False,
        "series": None,
        "geometry": None,
        "foreground": 0.5,
        **prefix_ids("cases", make_references(*VOLUME_OPTIONS)),
        **prefix_ids("task", PLANNED_TASK),
        **prefix_ids("criterion::fine", loss_arguments_3d),
        **prefix_ids("criterion::coarse", loss_arguments_3d),
        "preprocessing::transforms": PLANNED_PREPROCESSING,
        **_make_overlay_3d("attention_unet", "MultiScaleAttentionUnet", *PLANNED_GRID_KEYS, "normalisation"),
    }
    return _define_attention_unet(
        channels=["grey"],
        duplicate_similarity=0.45,
        small_size=[128, 128],
        full_size=[256, 256],
        flips=[0],
        degrees=15,
        shared_preset_entries={"ignore_empty": True},
        loss_arguments={"batch": False, "ignore_empty": _read_preset_or_default("ignore_empty", False)},
        overlay_3d=overlay_3d,
    )


def _define_isic() -> BundleDefinition:
    return _define_attention_unet(
        channels=["red", "green", "blue"],
        duplicate_similarity=0.97,
        small_size=[96, 96],
        full_size=[256, 192],
        flips=[0, 1],
        degrees=180,
        shared_preset_entries={},
        loss_arguments={},
    )


BUNDLE_DEFINITIONS = {
    "auto_seg": _define_auto_seg(),
    "brats_mgf": _define_brats(),
    "lits_mimo_fan": _define_lits(),
    "bus_attention_unet": _define_breast_ultrasound(),
    "isic_attention_unet": _define_isic(),
}
