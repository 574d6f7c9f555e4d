"""Finding near-duplicate cases by their perceptual hashes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from monai_ext.cases.grouping import link_by_shared_key
from monai_ext.cases.patients import group_by_patient
from monai_ext.cases.perceptual_hashes import HASH_BIT_COUNT, unpack_perceptual_hashes
from monai_ext.io.case import convert_to_case

_BASELINE_QUANTILE = 0.75
_MIN_BASELINE_RANK = 3  # the two highest similarities may be a hash's own and its duplicate's
_SIMILARITY_TOLERANCE = 1e-6
_QUERY_CHUNK_SIZE = 1024


def find_near_duplicates(query_hashes: np.ndarray, reference_hashes: np.ndarray, similarity: float) -> np.ndarray:
    """Return whether each query is a near-duplicate of each reference, shaped ``(query count, reference count)``.

    The hashes estimate the cosine similarity of two thumbnails. A baseline is discounted first: what the query has
    in common with a quarter of the references, such as a scanner's frame.

    Args:
        query_hashes: the result of ``unpack_perceptual_hashes``.
        reference_hashes: the result of ``unpack_perceptual_hashes``.
        similarity: the minimum cosine similarity, from 0 to 1.
    """
    angles = np.pi / 2 * (1 - query_hashes @ reference_hashes.T / HASH_BIT_COUNT)
    cosines = np.cos(angles)
    reference_count = len(reference_hashes)
    baseline = np.zeros(1, np.float32)
    if reference_count >= _MIN_BASELINE_RANK:
        baseline_index = min(int(reference_count * _BASELINE_QUANTILE), reference_count - _MIN_BASELINE_RANK)
        baseline = np.sort(cosines)[:, [baseline_index]].clip(0)
    return cosines >= baseline + similarity * (1 - baseline) - _SIMILARITY_TOLERANCE


def _link_near_duplicates(records: Sequence[Mapping[str, Any]], similarity: float) -> list[tuple[str, str]]:
    hashes = unpack_perceptual_hashes([record["signature"] for record in records])
    case_ids = [record["id"] for record in records]
    links = []
    for start in range(0, len(hashes), _QUERY_CHUNK_SIZE):
        is_duplicate = find_near_duplicates(hashes[start : start + _QUERY_CHUNK_SIZE], hashes, similarity)
        for query_index, reference_index in np.argwhere(is_duplicate):
            links.append((case_ids[start + query_index], case_ids[reference_index]))
    return links


def group_cases(records: Sequence[Mapping[str, Any]], similarity: float) -> dict[str, str]:
    """Return the group of each case id, named after its first member.

    Cases are in one group if they have the same patient or ``digest``, or a ``signature`` of at least ``similarity``.
    """
    links = _link_near_duplicates(records, similarity)
    links += link_by_shared_key((record["id"], record["digest"]) for record in records if record.get("digest"))
    return group_by_patient([convert_to_case(record) for record in records], links)
