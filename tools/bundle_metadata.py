"""Each bundle's ``metadata.json``."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from monai_ext import __version__
from monai_ext.store.records import FORMAT_VERSION

SCHEMA_URL = "https://github.com/Project-MONAI/MONAI-extra-test-data/releases/download/0.8.1/meta_schema_20240725.json"
THESIS_CITATION = (
    "N. Abraham. Towards improved medical image segmentation using deep learning. "
    "MASc thesis, Ryerson University, 2019."
)
MIMO_FAN_CITATION = (
    "X. Fang, B. Du, S. Xu, B. J. Wood, P. Yan. Unified Multi-scale Feature Abstraction for Medical Image Segmentation."
)


@dataclass(frozen=True)
class BundleDescription:
    """What differs between the bundles' metadata."""

    name: str
    task: str
    method: str
    data_source: str
    citations: list[str]
    modality: str
    input_channels: list[str]
    output_channels: list[str]
    input_format: str = "magnitude"
    data_type: str = "nibabel"
    spatial_dims: int = 2


def _name_slice_channels(channels: list[str], slice_distance_mm: int) -> list[str]:
    names = []
    for offset in (-slice_distance_mm, 0, slice_distance_mm):
        names += [f"{channel}, slice at {offset:+d} mm" for channel in channels]
    return names


DESCRIPTIONS = {
    "auto_seg": BundleDescription(
        name="Segmentation planned from the data",
        task="Any structures, in any volumes or 2D images",
        method="in 2D or 3D",
        data_source="The user's own",
        citations=[THESIS_CITATION, MIMO_FAN_CITATION],
        modality="any",
        input_channels=["image"],
        output_channels=["foreground"],
        spatial_dims=3,
    ),
    "brats_mgf": BundleDescription(
        name="Brain tumour segmentation with MGF Net",
        task="Tumour core, whole tumour and enhancing tumour from four MRI sequences",
        method="slice by slice",
        data_source="BraTS",
        citations=[THESIS_CITATION],
        modality="MR",
        input_channels=_name_slice_channels(["t1", "t1ce", "t2", "flair"], 4),
        output_channels=["TC", "WT", "ET"],
    ),
    "lits_mimo_fan": BundleDescription(
        name="Liver segmentation with MIMO-FAN",
        task="The liver from abdominal CT",
        method="slice by slice",
        data_source="LiTS",
        citations=[MIMO_FAN_CITATION],
        modality="CT",
        input_channels=_name_slice_channels(["ct"], 3),
        output_channels=["background", "liver"],
        input_format="hounsfield",
    ),
    "bus_attention_unet": BundleDescription(
        name="Breast ultrasound lesion segmentation with an attention U-Net",
        task="Lesions in breast ultrasound images",
        method="on whole images",
        data_source="Breast Ultrasound Dataset B or BUSI",
        citations=[THESIS_CITATION],
        modality="US",
        input_channels=["grey"],
        output_channels=["lesion"],
        data_type="png or jpeg",
    ),
    "isic_attention_unet": BundleDescription(
        name="Skin lesion segmentation with an attention U-Net",
        task="Lesions in dermoscopy images",
        method="on whole images",
        data_source="ISIC 2016 to 2018",
        citations=[THESIS_CITATION],
        modality="dermoscopy",
        input_channels=["red", "green", "blue"],
        output_channels=["lesion"],
        data_type="png or jpeg",
    ),
}


def _describe_tensor(data_format: str, channels: list[str], spatial_dims: int, **extra_fields: str) -> dict[str, Any]:
    return {
        "type": "image",
        "format": data_format,
        **extra_fields,
        "num_channels": len(channels),
        "spatial_shape": ["*"] * spatial_dims,
        "dtype": "float32",
        "value_range": [],
        "is_patch_data": False,
        "channel_def": dict(enumerate(channels)),
    }


def build_metadata(description: BundleDescription) -> dict[str, Any]:
    """Return the content of a bundle's ``metadata.json``."""
    spatial_dims = description.spatial_dims
    image = _describe_tensor(
        description.input_format, description.input_channels, spatial_dims, modality=description.modality
    )
    prediction = _describe_tensor("segmentation", description.output_channels, spatial_dims)
    return {
        "schema": SCHEMA_URL,
        "version": __version__,
        "changelog": {__version__: f"As in monai_ext {__version__}"},
        "format_version": FORMAT_VERSION,
        "monai_version": "1.6.2",
        "pytorch_version": "2.14.1",
        "numpy_version": "2.4.6",
        "required_packages_version": {"monai_ext": __version__},
        "name": description.name,
        "task": description.task,
        "description": f"{description.task}, {description.method}.",
        "authors": "The monai_ext authors",
        "copyright": "Copyright (c) the monai_ext authors",
        "data_source": description.data_source,
        "data_type": description.data_type,
        "intended_use": "Research only. This is not a medical device.",
        "references": description.citations,
        "network_data_format": {"inputs": {"image": image}, "outputs": {"pred": prediction}},
    }
