"""``export``: a bundle that the model zoo accepts, and that runs without this package installed."""

from __future__ import annotations

import hashlib
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2
import yaml
from torch import nn

import monai_ext
from monai_ext.cases.discovery import make_absolute_path
from monai_ext.cases.schemes import parse_scheme
from monai_ext.commands.bundles import require_empty_directory
from monai_ext.commands.export_configs import find_template_bundle, make_export_configs
from monai_ext.commands.export_metadata import build_metadata, load_reported_scores
from monai_ext.commands.export_network import ensure_self_padding, require_onnx, write_onnx, write_torchscript
from monai_ext.commands.requirements import get_requirements, get_version_metadata
from monai_ext.io.atomic import write_json, write_text
from monai_ext.reports.formatting import format_cell, format_interval
from monai_ext.reports.tables import escape_markdown
from monai_ext.runtime.console import get_logger
from monai_ext.runtime.errors import InputError
from monai_ext.store import ModelLoader, records
from monai_ext.store.config_escaping import escape_config_value
from monai_ext.store.model_config import iter_component_configs
from monai_ext.store.model_file import ModelRecord
from monai_ext.store.output_directory import create_output_directory

logger = get_logger(__name__)

NOT_STATED = "not stated"
_TEMPLATE_FILES = ("LICENSE", "configs/logging.conf")
_EXCLUDED_PACKAGE_ENTRIES = ("__pycache__", "__main__.py", "bundles", "cli", "commands", "studies")


def _require_finished_runs(loader: ModelLoader) -> None:
    for path, member in zip(loader.paths, loader.members):
        if member.validation_summary is None:
            raise InputError(f"{path} is not from a finished run. Run its training command again to finish it.")


def _find_test_directories(run_paths: Sequence[Path]) -> list[Path]:
    """Return the ``test`` subdirectory of each run that has scores there. A run's path may be its model file."""
    run_directories = [path if path.is_dir() else path.parent for path in run_paths]
    return [directory / "test" for directory in run_directories if (directory / "test" / "summary.json").exists()]


def _list_encoder_names(loader: ModelLoader) -> list[str]:
    component_configs = iter_component_configs(loader.build_model_config())
    return sorted({config["encoder"] for config in component_configs if config.get("encoder")})


def _merge_members(loader: ModelLoader, network: nn.Module) -> ModelRecord:
    """Return one record for ``network``, which contains all members of the loader's ensemble."""
    return replace(
        loader.members[0],
        model=network.state_dict(),
        model_config=loader.build_model_config(),
        min_component_ratio=loader.min_component_ratio,
        supports_missing_channels=all(member.supports_missing_channels for member in loader.members),
        is_demo=loader.is_demo,
    )


@contextmanager
def _create_directory_atomically(directory: Path) -> Iterator[Path]:
    """Yield a staging directory, and rename it to the absent or empty ``directory`` if the block succeeds."""
    create_output_directory(directory.parent)
    with tempfile.TemporaryDirectory(dir=directory.parent, prefix=".partial-") as temporary_directory:
        staging_directory = Path(temporary_directory) / "bundle"
        yield staging_directory
        if directory.exists():
            directory.rmdir()
        staging_directory.rename(directory)


def _write_configs_and_code(bundle_directory: Path, template_directory: Path, configs: Mapping[str, Any]) -> None:
    for stem, config in configs.items():
        write_json(bundle_directory / "configs" / f"{stem}.json", config)
    for relative_path in _TEMPLATE_FILES:
        shutil.copyfile(template_directory / relative_path, bundle_directory / relative_path)
    package_directory = Path(monai_ext.__file__).parent
    ignore_excluded = shutil.ignore_patterns(*_EXCLUDED_PACKAGE_ENTRIES)
    shutil.copytree(package_directory, bundle_directory / "monai_ext", ignore=ignore_excluded)


def _render_model_card(**variables: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(
        format_cell=format_cell, format_interval=format_interval, escape_markdown=escape_markdown
    )
    return environment.get_template("card.md.jinja").render(**variables)


def _format_data_license(data_source: str, encoder_names: Sequence[str]) -> str:
    lines = [
        f"Training data: {data_source}",
        "The weights derive from that data. Its terms and its credit apply to them.",
    ]
    lines += [f"They were initialized from timm's pretrained {name}, whose terms apply too." for name in encoder_names]
    return "\n".join(lines) + "\n"


def _format_large_files(models_directory: Path, base_url: str | None) -> str:
    """Return the model zoo's ``large_files.yml``, which has the URL and the hash of each model file."""
    entries = [
        {
            "path": f"models/{path.name}",
            "url": f"{base_url.rstrip('/')}/{path.name}" if base_url else "",
            "hash_val": hashlib.sha256(path.read_bytes()).hexdigest(),
            "hash_type": "sha256",
        }
        for path in sorted(models_directory.iterdir())
    ]
    return yaml.safe_dump({"large_files": entries}, sort_keys=False)


def export_bundle(
    runs: Sequence[str],
    output_dir: str,
    scores: Sequence[str] = (),
    ensemble: str = "mean",
    authors: str = NOT_STATED,
    data_source: str = NOT_STATED,
    url: str | None = None,
    trust: Sequence[str] | None = None,
) -> None:
    """Export a model as a MONAI bundle, with TorchScript and ONNX files, a model card and a copy of this package.

    Args:
        runs: finished runs, as directories or model files. Several form an ensemble.
        output_dir: the bundle's directory, which must be empty or absent.
        scores: the evaluation directories whose scores are reported; by default, each run's ``test``.
        ensemble: how several runs are combined: ``"mean"`` or ``"vote"``.
        authors: who trained the model.
        data_source: the training data, with its credit and terms.
        url: the URL under which the model files will be hosted.
        trust: other packages whose classes a model file may name.

    Raises:
        InputError: if a run is unfinished, ``scores`` are of other weights, or ``output_dir`` is not empty.
    """
    output_directory = make_absolute_path(output_dir)
    require_empty_directory(output_directory)
    require_onnx()
    run_paths = [make_absolute_path(run) for run in runs]
    loader = ModelLoader(run_paths, ensemble, trust or ())
    _require_finished_runs(loader)
    run_record = records.load_record(loader.paths[0].parent / "run.json")
    components = loader.build_components()
    task = components["task"]
    scores_directories = [make_absolute_path(directory) for directory in scores] or _find_test_directories(run_paths)
    reported_scores = load_reported_scores(loader, scores_directories)

    template_directory = find_template_bundle(run_record)
    configs = make_export_configs(template_directory, loader, run_record)
    encoder_names = _list_encoder_names(loader)
    requirements = get_requirements("pretrained" if encoder_names else "")
    model_record = _merge_members(loader, components["network_def"])
    label_values = task.get_output_label_values(parse_scheme(model_record.label_scheme))
    metadata = build_metadata(template_directory, task, label_values, reported_scores) | {
        "copyright": f"Copyright (c) {authors}",
        "authors": authors,
        "data_source": data_source,
        "weights": model_record.weights_digest,
        **get_version_metadata(requirements),
    }
    configs["metadata"] = escape_config_value(metadata)
    model_card = _render_model_card(
        metadata=metadata,
        task=task,
        run=run_record,
        summaries=reported_scores.summaries,
        requirements=requirements,
        member_count=len(loader.members),
        is_demo=loader.is_demo,
    )

    with _create_directory_atomically(output_directory) as bundle_directory:
        models_directory = bundle_directory / "models"
        model_record.export_state_dict(models_directory / "model.pt")
        padding_network = ensure_self_padding(components["network_def"], task, components["inferer"])
        write_torchscript(models_directory / "model.ts", padding_network, configs["metadata"], configs["inference"])
        write_onnx(models_directory / "model.onnx", padding_network, task)
        _write_configs_and_code(bundle_directory, template_directory, configs)
        write_text(bundle_directory / "docs" / "README.md", model_card)
        write_text(bundle_directory / "docs" / "data_license.txt", _format_data_license(data_source, encoder_names))
        write_text(bundle_directory / "large_files.yml", _format_large_files(models_directory, url))
    logger.info(f"Exported to {output_directory}, with scores on {reported_scores.cases_description}.")
    if not url or NOT_STATED in (authors, data_source):
        logger.info("Before you publish it, export with --authors, --data_source and --url.")
