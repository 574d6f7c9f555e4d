"""Reading what a config depends on: a stored model, a run to resume, a model to fine-tune, and the data's plan."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from monai.bundle import ConfigParser

from monai_ext.cases import CaseList
from monai_ext.config.entries import Config
from monai_ext.config.planning import compute_plan_values, get_data_options
from monai_ext.config.resolution import ConfigSources, StoredModel, list_unplanned_ids
from monai_ext.io.cache_directory import get_cache_directory
from monai_ext.io.case_reader import get_case_paths
from monai_ext.io.digests import compute_content_digest
from monai_ext.options import AUTO
from monai_ext.runtime import distributed
from monai_ext.runtime.errors import InputError
from monai_ext.store import ModelLoader
from monai_ext.store.config_escaping import escape_config_value, unescape_config_value
from monai_ext.store.model_config import MODEL_COMPONENT_IDS, ModelConfig
from monai_ext.store.model_file import read_model_record, resolve_model_path
from monai_ext.store.run_directory import RunDirectory
from monai_ext.store.run_record import PLANNED_IDS_KEY
from monai_ext.store.trust import get_external_packages
from monai_ext.task import Task

_LENGTH_AND_SPLIT_KEYS = ("epochs", "max_minutes", "fold", "folds", "split_seed")


def create_model_loader(parser: ConfigParser) -> ModelLoader:
    """Return the loader of the config's ``ckpt``. It trusts the packages that ``--trust`` or the config names."""
    trusted_packages = {*(parser.get("trust") or ()), *get_external_packages(parser.get())}
    return ModelLoader(parser.get_parsed_content("ckpt"), parser.get_parsed_content("ensemble"), trusted_packages)


def _is_exported_with_config(parser: ConfigParser, loader: ModelLoader) -> bool:
    exported_path = Path(parser.get_parsed_content("bundle_root"), "models", "model.pt")
    if [path.resolve() for path in loader.paths] != [exported_path.resolve()]:
        return False
    metadata = parser.get("_meta_", {})
    record = loader.members[0]
    has_exported_weights = metadata.get("weights") in (None, record.weights_digest)
    return "eval_metrics" in metadata and (has_exported_weights or not record.model_config)


def load_model_sources(parser: ConfigParser, loader: ModelLoader) -> ConfigSources:
    """Return what the model of ``loader`` contributes to an evaluation or inference config."""
    if _is_exported_with_config(parser, loader):
        entries = {"components": escape_config_value(loader.min_component_ratio)}
        return ConfigSources(model=StoredModel(entries, is_exported_with_config=True))
    bundle_components = {component_id: parser[component_id] for component_id in MODEL_COMPONENT_IDS}
    return ConfigSources(model=StoredModel(loader.build_bundle_config(bundle_components), loader.default_mirror))


def _has_unfinished_run_on_same_data(parser: ConfigParser, run_directory: RunDirectory) -> bool:
    stored_digests = run_directory.get_unfinished_digests()
    if not stored_digests:
        return False
    data_options = get_data_options(parser)
    cache_directory = get_cache_directory(data_options["cache_dir"])
    task_arguments = unescape_config_value(run_directory.get_task_config())
    del task_arguments["_target_"]
    digests = set()
    try:
        for case in CaseList(Task(**task_arguments), **data_options):
            for key in ("image", "label"):
                digests.add(compute_content_digest(get_case_paths(case, key), cache_directory))
    except (InputError, OSError):  # it is other data, whose errors training will report
        return False
    return digests == stored_digests


def _read_resumed_settings(parser: ConfigParser) -> Config:
    """Return the settings of the run in ``output_dir``, unless the config will replace that run.

    ``--overwrite true`` does not replace its own interrupted run: one with the same data, split and length, which
    left the same entries to the planner.
    """
    run_directory = RunDirectory(parser.get_parsed_content("output_dir"))
    settings = run_directory.read_settings()
    if not settings or not parser.get_parsed_content("overwrite", default=False):
        return settings
    if any(parser.get(key) not in (AUTO, settings.get(key)) for key in _LENGTH_AND_SPLIT_KEYS):
        return {}
    if list_unplanned_ids(parser) != settings.get(PLANNED_IDS_KEY, []):
        return {}
    return settings if _has_unfinished_run_on_same_data(parser, run_directory) else {}


def read_initial_model_config(parser: ConfigParser) -> ModelConfig | None:
    """Return the config of the model that ``--finetune`` names, if there is one."""
    path = parser.get_parsed_content("finetune", default=None)
    return read_model_record(resolve_model_path(path)).model_config if path else None


def load_training_sources(parser: ConfigParser) -> ConfigSources:
    """Return what completes a training config. Only a config with unplanned entries has its data read."""
    sources = ConfigSources(initial_model_config=read_initial_model_config(parser))
    needs_plan = bool(list_unplanned_ids(parser))
    if needs_plan or "presets" in parser:
        settings = distributed.run_on_rank_zero(lambda: _read_resumed_settings(parser))
        sources = replace(sources, resumed_settings=settings)
    if needs_plan:
        plan_values = distributed.run_on_rank_zero(lambda: compute_plan_values(parser, sources))
        sources = replace(sources, plan=plan_values)
    return sources
