"""Discovering cases, grouping them by patient, and splitting them into subsets."""

from monai_ext.cases.discovery import CaseList
from monai_ext.cases.splits import Split

__all__ = ["CaseList", "Split"]
