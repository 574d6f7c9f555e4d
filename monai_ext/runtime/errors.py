"""``InputError``, and helpers that build its messages and find it among MONAI's wrapper exceptions.

The command line imports this module before it parses its arguments, so it must not import NumPy or torch.
"""

from __future__ import annotations

import difflib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

MIN_SUMMARIZED_MESSAGE_COUNT = 4  # fewer similar messages are all listed in full
MAX_SUMMARY_NAME_COUNT = 20
MIN_SUGGESTION_SIMILARITY = 0.5

_PUNCTUATION = ":.,()"
_PATH_SEPARATOR_PATTERN = re.compile(r"[/\\]")
_TOKEN_SEPARATOR_PATTERN = re.compile(r"[\W_]+")
_PATH_NUMBER_OR_FILENAME_PATTERN = re.compile(r"[/\\\d]|\w\.\w")


class InputError(ValueError):
    """Invalid input files or options. The message gives the cause and the remedy, so it needs no traceback."""


def iter_error_chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield ``error``, then each exception in its ``__cause__`` chain."""
    while error is not None:
        yield error
        error = error.__cause__


def find_input_error(error: BaseException) -> InputError | None:
    """Return the outermost ``InputError`` in the chain of ``error``, if there is one."""
    for cause in iter_error_chain(error):
        if isinstance(cause, InputError):
            return cause
    return None


def describe_error(error: BaseException) -> str:
    """Return the message of the ``InputError`` that ``error`` wraps, or else the type and message of its root cause."""
    input_error = find_input_error(error)
    if input_error is not None:
        return str(input_error)
    *_, root_cause = iter_error_chain(error)
    return f"{type(root_cause).__name__}: {root_cause}"


@contextmanager
def unwrap_input_errors() -> Iterator[None]:
    """Raise an ``InputError`` itself, in place of the ``RuntimeError`` in which MONAI wraps it."""
    try:
        yield
    except RuntimeError as error:
        input_error = find_input_error(error)
        if input_error is None:
            raise
        raise input_error from input_error.__cause__


def format_truncated_list(items: Iterable[object], limit: int = 8) -> str:
    """Return the first ``limit`` items, separated by commas, and the count of any that are omitted."""
    names = [str(item) for item in items]
    text = ", ".join(names[:limit])
    if len(names) > limit:
        text += f" and {len(names) - limit} more"
    return text


def make_unknown_name_error(kind: str, name: object, valid_names: Iterable[str]) -> InputError:
    """Return the error for an unknown ``name`` of a ``kind`` such as "loss". It suggests the closest valid name."""
    sorted_names = sorted(valid_names)
    closest_names = difflib.get_close_matches(str(name), sorted_names, n=1, cutoff=MIN_SUGGESTION_SIMILARITY)
    remedy = f"Did you mean '{closest_names[0]}'?" if closest_names else f"Choose from: {', '.join(sorted_names)}."
    return InputError(f"Unknown {kind} '{name}'. {remedy}")


def _extract_template(message: str) -> tuple[str, ...]:
    """Return the words of ``message`` other than paths, filenames, numbers and names that occur in its paths."""
    words = message.split()
    path_tokens: set[str] = set()
    for word in words:
        if _PATH_SEPARATOR_PATTERN.search(word):
            path_tokens.update(_TOKEN_SEPARATOR_PATTERN.split(word))

    template_words = []
    for word in words:
        tokens = _TOKEN_SEPARATOR_PATTERN.split(word.strip(_PUNCTUATION))
        is_variable = _PATH_NUMBER_OR_FILENAME_PATTERN.search(word) or path_tokens.issuperset(tokens)
        if not is_variable:
            template_words.append(word)
    return tuple(template_words)


def _list_distinguishing_words(message: str, common_words: set[str]) -> list[str]:
    return [word.strip(_PUNCTUATION) for word in message.split() if word not in common_words]


def _find_common_directory(word_lists: list[list[str]]) -> str:
    """Return the directory, with a trailing separator, that contains all absolute paths among the words."""
    paths: list[str] = []
    for words in word_lists:
        paths.extend(filter(os.path.isabs, words))
    return os.path.join(os.path.dirname(os.path.commonprefix(paths)), "")


def _format_short_name(words: list[str], common_directory: str) -> str:
    """Join ``words`` without ``common_directory``, duplicates, or a case id that a filename among them repeats."""
    unique_words = list(dict.fromkeys(word.removeprefix(common_directory) for word in words))
    name_words = []
    for word in unique_words:
        is_filename_stem = any(f"{word}." in other_word for other_word in unique_words)
        if not is_filename_stem:
            name_words.append(word)
    return " ".join(name_words)


def _summarize_messages(unique_messages: list[str]) -> str:
    """Return the first of several similar messages in full, followed by the words that distinguish the others."""
    first_message, *other_messages = unique_messages
    common_words = set(first_message.split())
    for message in other_messages:
        common_words.intersection_update(message.split())
    word_lists = [_list_distinguishing_words(message, common_words) for message in other_messages]
    common_directory = _find_common_directory(word_lists)
    short_names = [_format_short_name(words, common_directory) for words in word_lists]
    name_list = format_truncated_list(short_names, MAX_SUMMARY_NAME_COUNT)
    return f"{first_message}\n    {len(unique_messages)} inputs have this error. The others: {name_list}."


def _format_message_group(messages: list[str]) -> list[str]:
    """Return the list items for ``messages``, which all have the same template."""
    occurrence_counts = Counter(messages)
    if len(occurrence_counts) >= MIN_SUMMARIZED_MESSAGE_COUNT:
        return [_summarize_messages(list(occurrence_counts))]
    return [f"{message} ({count} times)" if count > 1 else message for message, count in occurrence_counts.items()]


def raise_input_errors(messages: Iterable[str], heading: str, error_type: type[InputError] = InputError) -> None:
    """Raise one ``error_type`` that lists ``messages`` under ``heading``, unless there are none.

    Messages that differ only in paths, numbers and case ids are summarized in one item.
    """
    messages_by_template = defaultdict(list)
    for message in messages:
        template = _extract_template(message) or (message,)
        messages_by_template[template].append(message)
    if not messages_by_template:
        return
    lines = [heading]
    for similar_messages in messages_by_template.values():
        lines.extend(_format_message_group(similar_messages))
    raise error_type("\n  - ".join(lines))
