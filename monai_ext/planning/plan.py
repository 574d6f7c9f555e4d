"""The planner's output: config values, each with its reason."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

OVERRIDE_REASON = "given"


@dataclass
class Plan:
    """The planned config entries of ``auto_seg``. All three mappings are keyed by config id.

    Args:
        overrides: the values that the user has set. They take precedence over the planner's.
        values: the resolved values, which form a config overlay.
        reasons: a one-line explanation of each entry in ``values``.
    """

    overrides: Mapping[str, Any]
    values: dict[str, Any] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)

    def resolve_value(self, config_id: str, planned_value: Any, reason: str) -> Any:
        """Record and return the override of ``config_id`` or, if it has none, ``planned_value``."""
        if config_id in self.overrides:
            self.values[config_id] = self.overrides[config_id]
            self.reasons[config_id] = OVERRIDE_REASON
        else:
            self.values[config_id] = planned_value
            self.reasons[config_id] = reason
        return self.values[config_id]


def round_significant(value: float, digit_count: int) -> float:
    """Round ``value`` to ``digit_count`` significant digits, so that it is readable in a config."""
    return float(f"{value:.{digit_count}g}")
