"""Generate the files that the five bundles share: ``python -m tools.make_bundles``.

The overlays ``paper.json``, ``tumour.json`` and ``variants/``, and each bundle's README, are not generated.
"""

from __future__ import annotations

from pathlib import Path

from monai_ext.config.entries import Config
from tools.bundle_configs import (
    MULTI_GPU_CONFIG,
    build_evaluation_config,
    build_inference_config,
    build_training_config,
)
from tools.bundle_definitions import BUNDLE_DEFINITIONS
from tools.bundle_metadata import DESCRIPTIONS, build_metadata
from tools.config_syntax import format_json

REPOSITORY_ROOT = Path(__file__).parents[1]


def _build_configs(bundle_name: str) -> dict[str, Config]:
    bundle = BUNDLE_DEFINITIONS[bundle_name]
    training_config = build_training_config(bundle)
    configs = {
        "train.json": training_config,
        "inference.json": build_inference_config(bundle),
        "evaluate.json": build_evaluation_config(training_config),
        "multi_gpu_train.json": MULTI_GPU_CONFIG,
        "metadata.json": build_metadata(DESCRIPTIONS[bundle_name]),
    }
    if bundle.overlay_3d:
        configs["3d.json"] = bundle.overlay_3d
    return configs


def generate_bundle_files() -> dict[Path, str]:
    """Return the text of each generated file, by its path."""
    logging_config = (REPOSITORY_ROOT / "tools" / "logging.conf").read_text(encoding="utf-8")
    license_text = (REPOSITORY_ROOT / "LICENSE").read_text(encoding="utf-8")
    texts = {}
    for bundle_name in BUNDLE_DEFINITIONS:
        bundle_directory = REPOSITORY_ROOT / "bundles" / bundle_name
        for filename, config in _build_configs(bundle_name).items():
            texts[bundle_directory / "configs" / filename] = format_json(config) + "\n"
        texts[bundle_directory / "configs" / "logging.conf"] = logging_config
        texts[bundle_directory / "LICENSE"] = license_text
    return texts


if __name__ == "__main__":
    for path, text in generate_bundle_files().items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", newline="\n")
