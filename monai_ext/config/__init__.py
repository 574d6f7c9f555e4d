"""From a bundle's config files and a user's options to a job that is ready to run."""

from monai_ext.config.loading import load_bundle_config, parse_setting_overrides, parse_yaml
from monai_ext.config.locations import DEFAULT_BUNDLE, find_bundle, find_overlays
from monai_ext.config.resolution import ConfigSources, StoredModel, resolve_config
from monai_ext.config.workflow import Workflow, open_bundle, open_job

__all__ = [
    "DEFAULT_BUNDLE",
    "ConfigSources",
    "StoredModel",
    "Workflow",
    "find_bundle",
    "find_overlays",
    "load_bundle_config",
    "open_bundle",
    "open_job",
    "parse_setting_overrides",
    "parse_yaml",
    "resolve_config",
]
