"""Parsing patient identifiers from the names of cases and of their directories."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence

from monai_ext.cases.names import SUBSET_ALIASES, casefold_name, remove_role_words
from monai_ext.cases.patient_evidence import (
    DIRECTORY_SOURCE,
    MIN_PATIENT_COUNT,
    NAME_SOURCE,
    EvidenceLevel,
    PatientIdCandidate,
    classify_group_evidence,
)

Tokens = list[str]
MAX_SITE_COUNT = 4  # this few groups are as likely to be sites or diagnoses as patients
MAX_VISIT_COUNT = 5  # larger groups without a number are as likely to be sites or diagnoses as patients
MAX_TEMPLATE_COUNT = 20
_MIN_NUMBERS_PER_HASH = 2
_MAX_NUMBER_OFFSET = 2  # the number may follow a letter code, as in patient_A_12

_PATIENT_WORD = re.compile(r"patient|pat|subject|subj|sub|participant|person|volunteer|donor|animal|mouse|rat|case")
_SITE_WORD = re.compile(r"site|cent(er|re)|hospital|scanner|vendor|batch|fold|part|class|grade|year|(data)?set|task")
_PATIENT_ABBREVIATION = re.compile(r"p|pt|id|pid")  # p may also abbreviate patch or phase
_NUMBERED_VISIT_WORD = re.compile(
    r"visit|ses|session|time|timepoint|tp|day|week|month|frame|phase|slice|z|tile|patch|view"
)
_VISIT_WORD = re.compile(
    rf"{_NUMBERED_VISIT_WORD.pattern}|baseline|followup|pre|post|(re)?scan|retest|aug|ed|es|left|right|l|r|od|os"
    "|axial|coronal|sagittal"
)
_LETTER_CODE = re.compile(rf"(?i:(?!case)(?:{_PATIENT_WORD.pattern}))(?:[\W_]([A-Za-z])|([A-Z]))(?:[\W_]|$)")
_UID_PATTERN = r"\d+(?:\.\d+){3,}"
_HASH_TOKEN = re.compile(rf"{_UID_PATTERN}|[^\W_]+")
_TEMPLATE_TOKEN = re.compile(rf"{_UID_PATTERN}|\d+|[^\W\d_]+")
_LEADING_ZEROS = re.compile(r"(?<!\d)0+(?=\d)")


def _has_digit(text: str) -> bool:
    return any(map(str.isdecimal, text))


def _are_hashes(names: Mapping[str, str]) -> bool:
    """Return whether ``names`` mix letters and digits without following a few templates."""
    templates = {re.sub(r"\d+", "0", name) for name in names.values()}
    max_template_count = max(MAX_SITE_COUNT, min(len(names) / 2, MAX_TEMPLATE_COUNT))
    if len(templates) <= max_template_count:
        return False
    mean_number_count = sum(template.count("0") for template in templates) / len(templates)
    return mean_number_count >= _MIN_NUMBERS_PER_HASH


def _tokenize_identifiers(names: Mapping[str, str]) -> dict[str, Tokens]:
    """Split each name into words and unpadded numbers.

    Unlike ``tokenize_name``, this keeps UIDs and hashes whole and ignores letter case, so that the tokens of one
    identifier are the same in every name.
    """
    token_pattern = _HASH_TOKEN if _are_hashes(names) else _TEMPLATE_TOKEN
    tokens_by_case = {}
    for case_id, name in names.items():
        unpadded_name = _LEADING_ZEROS.sub("", casefold_name(name))
        tokens_by_case[case_id] = token_pattern.findall(unpadded_name)
    return tokens_by_case


def _remove_visit_tokens(tokens: Tokens) -> Tokens:
    """Remove the tokens that distinguish the cases of one patient, such as ``frame01`` and ``left``."""
    kept_tokens = []
    for previous_token, token in zip(["", *tokens], tokens):
        is_visit_number = token.isdecimal() and _NUMBERED_VISIT_WORD.fullmatch(previous_token)
        if not (is_visit_number or _VISIT_WORD.fullmatch(token)):
            kept_tokens.append(token)
    return kept_tokens


def _find_keyword_identifier(tokens: Tokens, keyword_pattern: re.Pattern[str] = _PATIENT_WORD) -> str | None:
    """Return a keyword such as ``patient``, joined with the number that follows it and any letter code between."""
    keyword_indices = [index for index, token in enumerate(tokens) if keyword_pattern.fullmatch(token)]
    keyword_indices.sort(key=lambda index: tokens[index] == "case")  # last, since a patient may have several cases
    subset_prefix = [token for token in tokens[:1] if token in SUBSET_ALIASES]  # subsets may reuse numbers
    for start in keyword_indices:
        stop = min(start + _MAX_NUMBER_OFFSET + 1, len(tokens))
        for index in range(start + 1, stop):
            if _has_digit(tokens[index]):
                return "_".join(subset_prefix + tokens[start : index + 1])
            if _NUMBERED_VISIT_WORD.fullmatch(tokens[index]):
                break
    return None


def _find_keyword_identifiers(tokens_by_case: Mapping[str, Tokens], keyword_pattern: re.Pattern[str]) -> dict[str, str]:
    """Return the identifier that starts with ``keyword_pattern`` for each case id, if most cases have one."""
    identifiers = {}
    for case_id, tokens in tokens_by_case.items():
        if identifier := _find_keyword_identifier(tokens, keyword_pattern):
            identifiers[case_id] = identifier
    return identifiers if 2 * len(identifiers) > len(tokens_by_case) else {}


def _find_letter_codes(names: Mapping[str, str]) -> dict[str, str]:
    """Return the identifiers in names such as ``patient_A_001``, if there are enough distinct letters."""
    codes = {}
    for case_id, name in names.items():
        if match := _LETTER_CODE.search(name):
            codes[case_id] = casefold_name(match[0]).strip("_-. ")
    return codes if len(set(codes.values())) >= MIN_PATIENT_COUNT else {}


def _find_leading_number(tokens: Tokens, start: int) -> str | None:
    """Return the joined tokens up to the first number from index ``start`` on that does not identify a site."""
    for index in range(start, len(tokens)):
        follows_site_word = index > 0 and _SITE_WORD.fullmatch(tokens[index - 1])
        if _has_digit(tokens[index]) and not follows_site_word:
            return "_".join(tokens[: index + 1])
    return None


def _classify_word_evidence(identifiers: Mapping[str, str], are_cases_numbered: bool) -> EvidenceLevel | None:
    """Classify identifiers without a number. Return ``None`` for a few categories, such as benign and malignant."""
    group_count = len(set(identifiers.values()))
    if not are_cases_numbered and group_count >= MIN_PATIENT_COUNT:
        return classify_group_evidence(identifiers, MIN_PATIENT_COUNT, EvidenceLevel.LIKELY)
    if group_count <= MAX_SITE_COUNT:
        return None
    if len(identifiers) > MAX_VISIT_COUNT * group_count:
        return EvidenceLevel.AMBIGUOUS
    return classify_group_evidence(identifiers, MIN_PATIENT_COUNT, EvidenceLevel.LIKELY)


def _parse_leading_identifiers(tokens_by_case: Mapping[str, Tokens], has_all_cases: bool) -> list[PatientIdCandidate]:
    """Return the candidates from the first number and the first word in which the names differ.

    Unless ``has_all_cases``, the other cases supply more patients, so a few groups are plausible.
    """
    tokens_by_case = {case_id: _remove_visit_tokens(tokens) for case_id, tokens in tokens_by_case.items()}
    prefix_length = len(os.path.commonprefix(list(tokens_by_case.values())))
    number_identifiers = {}
    word_identifiers = {}
    for case_id, tokens in tokens_by_case.items():
        if identifier := _find_leading_number(tokens, prefix_length):
            number_identifiers[case_id] = identifier
        if len(tokens) > prefix_length and not _has_digit(tokens[prefix_length]):
            word_identifiers[case_id] = "_".join(tokens[: prefix_length + 1])

    number_evidence = EvidenceLevel.LIKELY
    if has_all_cases:
        number_evidence = classify_group_evidence(number_identifiers, MAX_SITE_COUNT + 1, EvidenceLevel.LIKELY)
    candidates = [PatientIdCandidate(NAME_SOURCE, number_identifiers, number_evidence)]
    word_evidence = _classify_word_evidence(word_identifiers, are_cases_numbered=bool(number_identifiers))
    if word_evidence is not None:
        candidates.append(PatientIdCandidate(NAME_SOURCE, word_identifiers, word_evidence))
    return candidates


def parse_patient_ids_from_names(case_ids: Sequence[str]) -> list[PatientIdCandidate]:
    """Return the candidates in ``case_ids``: after a keyword such as ``patient``, or at the start of the names."""
    names = {case_id: case_id for case_id in case_ids}
    tokens_by_case = _tokenize_identifiers(names)
    candidates = []

    keyword_identifiers = _find_keyword_identifiers(tokens_by_case, _PATIENT_WORD) | _find_letter_codes(names)
    if keyword_identifiers:
        evidence = classify_group_evidence(keyword_identifiers, MIN_PATIENT_COUNT, EvidenceLevel.EXPLICIT)
        candidate = PatientIdCandidate(NAME_SOURCE, keyword_identifiers, evidence)
        candidates.append(candidate)
        if candidate.has_shared_identifiers and evidence is EvidenceLevel.EXPLICIT:
            for case_id in keyword_identifiers:  # the weaker rules apply only to the other cases
                del tokens_by_case[case_id]

    abbreviated_identifiers = _find_keyword_identifiers(tokens_by_case, _PATIENT_ABBREVIATION)
    evidence = classify_group_evidence(abbreviated_identifiers, MAX_SITE_COUNT + 1, EvidenceLevel.LIKELY)
    if evidence is EvidenceLevel.LIKELY:
        candidates.append(PatientIdCandidate(NAME_SOURCE, abbreviated_identifiers, evidence))

    has_all_cases = len(tokens_by_case) == len(case_ids)
    return candidates + _parse_leading_identifiers(tokens_by_case, has_all_cases)


def _is_subset_site_or_visit(tokens: Tokens) -> bool:
    """Return whether the ``tokens`` of a directory name are those of a subset, a site or a visit."""
    if not tokens:
        return True
    if _find_keyword_identifier(tokens):
        return False
    words = [token for token in tokens if not _has_digit(token)]
    if words == tokens and any(word in SUBSET_ALIASES for word in words):
        return True
    return bool(words) and all(
        word in SUBSET_ALIASES or _SITE_WORD.fullmatch(word) or _VISIT_WORD.fullmatch(word) for word in words
    )


def _parse_directory_level(names: Mapping[str, str], file_stems: Sequence[str]) -> PatientIdCandidate | None:
    """Return the candidate in the directory ``names`` at one depth, by case id, if they may identify patients."""
    tokens_by_case = {
        case_id: tokens
        for case_id, tokens in _tokenize_identifiers(names).items()
        if not _is_subset_site_or_visit(tokens)
    }
    # An identifier omits the outer directories, since one patient may be under both "pre" and "post".
    identifiers = {case_id: casefold_name(names[case_id]) for case_id in tokens_by_case}
    group_count = len(set(identifiers.values()))
    if group_count <= 1:
        return None

    evidence: EvidenceLevel | None = None
    if all(map(_find_keyword_identifier, tokens_by_case.values())) or _find_letter_codes(names):
        evidence = classify_group_evidence(identifiers, MIN_PATIENT_COUNT, EvidenceLevel.EXPLICIT)
    elif not all(map(_has_digit, identifiers.values())):
        evidence = _classify_word_evidence(identifiers, are_cases_numbered=any(map(_has_digit, file_stems)))
    elif group_count >= MIN_PATIENT_COUNT:
        has_repeated_stems = len(set(file_stems)) < len(file_stems)
        min_group_count = MIN_PATIENT_COUNT if has_repeated_stems else MAX_SITE_COUNT + 1
        evidence = classify_group_evidence(identifiers, min_group_count, EvidenceLevel.LIKELY)
    if evidence is None:
        return None
    return PatientIdCandidate(DIRECTORY_SOURCE, identifiers, evidence)


def parse_patient_ids_from_directories(relative_paths: Mapping[str, Sequence[str]]) -> list[PatientIdCandidate]:
    """Return the candidate of each directory level, from the outermost to the first that is not ambiguous.

    Args:
        relative_paths: for each case id, the parts of its image's path below the directory that all cases share.
    """
    directories_by_case = {}
    for case_id, parts in relative_paths.items():
        directories_by_case[case_id] = [name for name in map(remove_role_words, parts[:-1]) if name]
    file_stems = [parts[-1].partition(".")[0] for parts in relative_paths.values()]
    max_depth = max(map(len, directories_by_case.values()), default=0)
    candidates = []
    for depth in range(max_depth):
        names = {case_id: parts[depth] for case_id, parts in directories_by_case.items() if len(parts) > depth}
        candidate = _parse_directory_level(names, file_stems)
        if candidate is None:
            continue
        candidates.append(candidate)
        if candidate.evidence is not EvidenceLevel.AMBIGUOUS:
            break
    return candidates
