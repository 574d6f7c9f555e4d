"""The naming conventions of public datasets, which identify their label schemes and patients."""

from __future__ import annotations

import re
from pathlib import Path

from monai_ext.runtime.errors import InputError

_RELEASE_DIRECTORY_DEPTH = 4  # the number of directories above a file that may name its BraTS release
_FIRST_BRATS_2024_TIMEPOINT = 100
_PATIENT_PATTERNS = (r"(brats-[a-z]+-\d+)-\d+", r"brats1[89](_.+)_\d+", r"(brats.*\d|isic_\d+)", r"(sub-[^_]+)_.*")


def _get_release_directories(casefolded_id: str, path: Path) -> str:
    """Return the joined names of the BraTS directories above ``path``, without the case id."""
    directory_names = [name.casefold() for name in path.parent.parts[-_RELEASE_DIRECTORY_DEPTH:]]
    release_names = [name for name in directory_names if re.search("brats|training_data", name)]
    return "/".join(release_names).replace(casefolded_id, "")


def _select_pediatric_scheme(release_years: set[str]) -> str:
    if release_years == {"2023"}:
        return "brats2023"
    if release_years and "2023" not in release_years:
        return "brats2024_ped"
    raise InputError(
        "The BraTS paediatric label values changed in 2024, and no directory name identifies the release. "
        "Pass --labels brats2023 or --labels brats2024_ped."
    )


def detect_scheme_name(case_id: str, path: Path) -> str | None:
    """Return the key of ``LABEL_SCHEMES`` that ``case_id`` and the directories above ``path`` identify, if any.

    Raises:
        InputError: if the case is from pediatric BraTS, and its release is unknown.
    """
    casefolded_id = case_id.casefold()
    release_directories = _get_release_directories(casefolded_id, path)
    release_years = set(re.findall(r"(?<!\d)20(?:23|24|25)(?!\d)", release_directories))
    if re.match(r"brats-peds?-", casefolded_id):
        return _select_pediatric_scheme(release_years)
    if match := re.fullmatch(r"brats-(?P<cohort>gli|men|met|ssa|goat)-\d+(?:-(?P<timepoint>\d+))?", casefolded_id):
        is_after_2023 = (
            int(match["timepoint"] or 0) >= _FIRST_BRATS_2024_TIMEPOINT
            or "training_data" in release_directories
            or bool(release_years - {"2023"})
        )
        return "brats2024" if is_after_2023 and match["cohort"] == "gli" else "brats2023"
    if match := re.match(r"brats(?:20)?(?P<year>18|19|20|21)_", casefolded_id):
        return f"brats20{match['year']}"
    return "lits" if is_lits_name(casefolded_id) else None


def is_lits_name(case_id: str) -> bool:
    """Return whether ``case_id`` follows the naming of LiTS or of the Decathlon's liver task."""
    return bool(re.fullmatch(r"(test-)?(volume|segmentation)-\d+|liver_\d+", case_id.casefold()))


def parse_patient_id(case_id: str) -> str | None:
    """Return the patient name in a BraTS, ISIC or BIDS ``case_id``. It is the same for all visits and editions."""
    casefolded_id = case_id.casefold()
    for pattern in _PATIENT_PATTERNS:
        if match := re.fullmatch(pattern, casefolded_id):
            return match[1]
    return None


def is_public_case_id(case_id: str) -> bool:
    """Return whether ``case_id`` is from a public archive, and so identifies the same patient in any dataset."""
    return case_id.casefold().startswith(("brats", "isic_"))
