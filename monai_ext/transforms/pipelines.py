"""Inspecting a preprocessing or postprocessing pipeline."""

from __future__ import annotations

from typing import Any, TypeVar

from monai.transforms import Compose

TransformType = TypeVar("TransformType")


def list_transforms(pipeline: Any) -> list[Any]:
    """Return the top-level transforms of ``pipeline``: a ``Compose``, one transform, or ``None``."""
    if pipeline is None:
        return []
    return list(pipeline.transforms) if isinstance(pipeline, Compose) else [pipeline]


def find_transforms(pipeline: Any, transform_class: type[TransformType]) -> list[TransformType]:
    """Return the top-level transforms of ``pipeline`` that are instances of ``transform_class``."""
    return [transform for transform in list_transforms(pipeline) if isinstance(transform, transform_class)]
