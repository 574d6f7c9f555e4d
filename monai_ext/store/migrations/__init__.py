"""Migrating what earlier releases wrote to the current format, with one module per step.

No other code knows the earlier formats, except ``networks.weight_keys``, which needs a live network. A config without
metadata counts as format 1, so each step must also accept a config that has the current names.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from monai_ext.store.migrations import to_format_2, to_format_3
from monai_ext.store.migrations.provenance import migrate_provenance


def migrate_config(config: Any, version: int) -> None:
    """Migrate the config of a bundle from the format ``version``, in place."""
    if version < 2:
        to_format_2.upgrade_config(config)
    if version < 3:
        to_format_3.upgrade_config(config)


def migrate_record(content: Any, version: int, path: Path) -> Any:
    """Return the ``content`` of the file ``path``, migrated from the format ``version``. It may be modified in place.

    A model keeps the postprocessing with which it was stored.
    """
    if version < 2:
        content = to_format_2.upgrade_record(content, path)
    if version < 3:
        to_format_3.upgrade_record(content)
    return content


def migrate_manifest_provenance(provenance: Any, version: int) -> Any:
    """Return the ``provenance`` from the header of a ``results.jsonl``, migrated from the format ``version``."""
    return migrate_provenance(provenance) if version < 3 else provenance
