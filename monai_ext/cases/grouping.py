"""Grouping items by a key, and merging case ids into connected groups."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

from scipy.cluster.hierarchy import DisjointSet

Item = TypeVar("Item")
GroupKey = TypeVar("GroupKey", bound=Hashable)


def group_by_key(items: Iterable[Item], key: Callable[[Item], GroupKey]) -> dict[GroupKey, list[Item]]:
    """Return the ``items`` that have each value of ``key``. Keys and items keep their order of appearance."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def list_group_members(groups: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the case ids of each group, given the group of each case id."""
    return group_by_key(groups, lambda case_id: groups[case_id])


def link_by_shared_key(keyed_ids: Iterable[tuple[str, Hashable]]) -> list[tuple[str, str]]:
    """Return pairs of case ids that connect all cases with the same key, given ``(case id, key)`` pairs."""
    first_id_by_key: dict[Hashable, str] = {}
    links = []
    for case_id, key in keyed_ids:
        first_id = first_id_by_key.setdefault(key, case_id)
        links.append((first_id, case_id))
    return links


def merge_linked_ids(case_ids: Sequence[str], links: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return the connected component of each case id under ``links``, named after its first member."""
    components = DisjointSet(case_ids)
    for first_id, second_id in links:
        components.merge(first_id, second_id)
    first_id_by_root: dict[str, str] = {}
    return {case_id: first_id_by_root.setdefault(components[case_id], case_id) for case_id in case_ids}
