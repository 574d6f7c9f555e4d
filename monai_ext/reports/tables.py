"""Markdown and LaTeX tables."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from monai_ext.reports.formatting import replace_unprintable

TextTable = Sequence[Mapping[str, str]]
"""Rows of formatted cells. All rows have the same keys, which are the column titles."""

# An underscore inside a word is literal, so only one at a word boundary needs an escape.
_MARKDOWN_SPECIAL_PATTERN = re.compile(r"([\\|*`<\[&$~]|\b_|_\b)")
_LATEX_ESCAPES = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "–": "--",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    "[": "{[}",
    "*": "{*}",
    "†": r"\dag{}",
    **{character: f"\\{character}" for character in "&%$#_{}"},
}


def escape_markdown(text: str) -> str:
    """Return ``text`` on one line, with Markdown's special characters escaped."""
    return _MARKDOWN_SPECIAL_PATTERN.sub(r"\\\1", replace_unprintable(text))


def escape_latex(text: str) -> str:
    """Return ``text`` on one line, with LaTeX's special characters escaped."""
    return "".join(_LATEX_ESCAPES.get(character, character) for character in replace_unprintable(text))


def _escape_table(rows: TextTable, escape_cell: Callable[[str], str]) -> list[list[str]]:
    """Return the escaped cells of the header, then those of each row."""
    cell_rows: list[Iterable[str]] = [rows[0].keys()]
    cell_rows += [row.values() for row in rows]
    return [list(map(escape_cell, cells)) for cells in cell_rows]


def format_markdown_table(rows: TextTable) -> str:
    """Format ``rows`` as a pipe table."""
    header, *body = _escape_table(rows, escape_markdown)
    separator = ["---"] * len(header)
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (header, separator, *body))


def format_latex_table(rows: TextTable, footnotes: Sequence[str]) -> str:
    """Format ``rows`` as a ``tabular`` environment, with a full-width row for each footnote."""
    column_count = len(rows[0])
    alignments = "l" + "r" * (column_count - 1)
    header, *body = (" & ".join(cells) + r" \\" for cells in _escape_table(rows, escape_latex))
    lines = [rf"\begin{{tabular}}{{{alignments}}}", r"\hline", header, r"\hline", *body, r"\hline"]
    for footnote in map(escape_latex, footnotes):
        lines.append(rf"\multicolumn{{{column_count}}}{{p{{\linewidth}}}}{{\footnotesize {footnote}}} \\")
    lines.append(r"\end{tabular}")
    return "\n".join(lines) + "\n"
