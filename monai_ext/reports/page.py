"""The structure of an HTML report, and its rendering."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from monai_ext.io.atomic import write_text
from monai_ext.reports.formatting import format_cell

REPORT_FILENAME = "report.html"
CASE_TABLE_INSTRUCTIONS = "Click a column header to sort, or a case to open its details."
CaptionedImages = Sequence[Sequence[str]]
"""Pairs of a caption and a data URI. They are lists, not tuples, when they were loaded from JSON."""


class SummaryMetric(NamedTuple):
    """A value that is displayed in large type, between its ``label`` and its ``annotation``."""

    label: str
    value: Any
    annotation: str = ""


class CaseRow(NamedTuple):
    """A row of a ``CaseTable``. Its first value is the case id; clicking that opens ``detail_rows`` and ``images``."""

    values: Sequence[Any]
    detail_rows: Sequence[Sequence[Any]]
    images: CaptionedImages


class CaseTable(NamedTuple):
    """A sortable, searchable and paginated table. ``cases.js.jinja`` reads it and its rows as JSON arrays."""

    columns: Sequence[str]
    detail_columns: Sequence[str]
    rows: Sequence[CaseRow]


@dataclass
class Section:
    """A section of a report. ``legend`` has class names and CSS colors; ``table`` has the columns of its first row."""

    title: str = ""
    text: str = ""
    summary_metrics: Sequence[SummaryMetric] = ()
    legend: Sequence[tuple[str, str]] = ()
    images: CaptionedImages = ()
    table: Sequence[Mapping[str, Any]] = ()
    case_table: CaseTable | None = None

    @property
    def has_content(self) -> bool:
        """Whether to render the section. Under a title, the text only describes the other content."""
        is_paragraph = bool(self.text) and not self.title
        return bool(is_paragraph or self.summary_metrics or self.images or self.table or self.case_table)


def write_html_page(
    path: Path, title: str, header_fields: Mapping[str, Any], warnings: Sequence[str], sections: Sequence[Section]
) -> None:
    """Write a self-contained page: ``header_fields`` and the date, then ``warnings``, then each nonempty section."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["format_cell"] = format_cell
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    timestamp = f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z}"
    html = environment.get_template("page.html.jinja").render(
        title=title, header_fields={**header_fields, "Date": timestamp}, warnings=warnings, sections=sections
    )
    write_text(path, html)


def format_dimensions(sizes: Iterable[float]) -> str:
    """Return a shape or a spacing as text, such as ``0.8 x 0.8 x 2.5``."""
    return " x ".join(f"{size:.4g}" for size in sizes)
