"""Charts as SVG data URIs. Their text is not converted to paths, so the browser selects a font for any character."""

from __future__ import annotations

import io
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from monai_ext.reports.formatting import replace_unprintable
from monai_ext.reports.images import make_data_uri

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PlotSeries = Mapping[str, Sequence[Sequence[float]]]
"""The (x, y) points of each series, by name."""

MAX_LEGEND_SERIES_COUNT = 12
MAX_VECTOR_POINT_COUNT = 1000  # more points are rasterized, to limit the file size
MAX_CASE_LINE_COUNT = 300
_MIN_LOG_SCALE_RATIO = 100
_LABEL_LINE_LENGTH = 28
_FIGURE_SIZE_INCHES = (4.3, 2.9)
_RASTER_DPI = 110
_PAIRED_WIDTH_INCHES = 6
_PAIRED_MARGIN_INCHES = 1.1
_PAIRED_ROW_HEIGHT_INCHES = 0.55
_MAX_JITTER = 0.18  # in rows
_MEAN_BAR_HALF_HEIGHT = 0.3  # in rows
_RC_PARAMS = {"svg.fonttype": "none", "svg.hashsalt": "monai_ext", "text.parse_math": False, "font.size": 9}
_LEARNING_CURVE_TITLES = {"loss": "Training loss", "val_mean_dice": "Validation Dice"}


def _wrap_label(name: str) -> str:
    lines = textwrap.wrap(replace_unprintable(name), _LABEL_LINE_LENGTH, max_lines=2, placeholder="…")
    return "\n".join(lines)


def _render_chart(
    plot_on_axes: Callable[[Axes], None], size_inches: tuple[float, float] = _FIGURE_SIZE_INCHES, **axes_options: Any
) -> str:
    """Call ``plot_on_axes`` on a new figure, and return the figure's data URI."""
    # Importing matplotlib takes most of a second, and inference does not need it.
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    buffer = io.BytesIO()
    with rc_context(_RC_PARAMS), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(size_inches, layout="constrained")
        axes = figure.add_subplot(**axes_options)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        plot_on_axes(axes)
        figure.savefig(buffer, format="svg", dpi=_RASTER_DPI, metadata={"Date": None})
    return make_data_uri("svg+xml", buffer.getvalue())


def plot_series(series: PlotSeries, x_label: str, y_label: str, scatter: bool = False, diagonal: bool = False) -> str:
    """Plot each series as a line or, with ``scatter``, as points, and return the data URI.

    A scatter plot's x axis is logarithmic if it spans two orders of magnitude. ``diagonal`` adds the line y = x.
    """
    points_by_name = {name: np.reshape(points, (-1, 2)) for name, points in series.items() if len(points)}
    x_values = np.concatenate([points[:, 0] for points in points_by_name.values()])
    line_format = "o" if scatter else ".-"
    is_rasterized = scatter and len(x_values) > MAX_VECTOR_POINT_COUNT

    def plot_on_axes(axes: Axes) -> None:
        lines = []
        for points in points_by_name.values():
            lines += axes.plot(*points.T, line_format, markersize=3, alpha=0.8, rasterized=is_rasterized)
        has_integer_x = not (x_values % 1).any()
        if has_integer_x and np.ptp(x_values):
            axes.locator_params("x", integer=True)
        if diagonal:
            axes.plot([0, 1], [0, 1], "--", color="gray", linewidth=1)
        if scatter and x_values.max() >= _MIN_LOG_SCALE_RATIO * x_values.min():
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")
        if 1 < len(lines) <= MAX_LEGEND_SERIES_COUNT:
            axes.legend(lines, [_wrap_label(name) for name in points_by_name], fontsize="small", loc="best")

    return _render_chart(plot_on_axes, xlabel=x_label, ylabel=y_label)


def list_case_ids(scores_by_method: Mapping[str, Mapping[str, float]]) -> list[str]:
    """Return the ids of the cases that any method scored, in order of first occurrence."""
    return list(dict.fromkeys(case_id for scores in scores_by_method.values() for case_id in scores))


def plot_paired_scores(
    scores_by_method: Mapping[str, Mapping[str, float]], x_label: str, zero_line: bool = False
) -> str:
    """Plot a row of points per method, with a line per case and a bar at each mean, and return the data URI."""
    case_ids = list_case_ids(scores_by_method)
    method_count = len(scores_by_method)
    x_values = np.empty((method_count, len(case_ids)))
    for row_index, scores in enumerate(scores_by_method.values()):
        x_values[row_index] = [scores.get(case_id, np.nan) for case_id in case_ids]
    jitter = np.random.default_rng(0).uniform(-_MAX_JITTER, _MAX_JITTER, len(case_ids))
    y_values = np.arange(method_count)[:, None] + jitter
    is_rasterized = x_values.size > MAX_VECTOR_POINT_COUNT

    def plot_on_axes(axes: Axes) -> None:
        if len(case_ids) <= MAX_CASE_LINE_COUNT:
            axes.plot(x_values, y_values, color="gray", alpha=0.25, linewidth=0.6)
        for row_index, row_scores in enumerate(x_values):
            axes.plot(row_scores, y_values[row_index], "o", markersize=3.5, alpha=0.7, rasterized=is_rasterized)
            mean_score = np.nanmean(row_scores)
            bar_ends = [row_index - _MEAN_BAR_HALF_HEIGHT, row_index + _MEAN_BAR_HALF_HEIGHT]
            axes.plot([mean_score, mean_score], bar_ends, color="black", linewidth=2)
        if zero_line:
            axes.axvline(0, color="gray", linestyle="--", linewidth=1)
        axes.set_yticks(range(method_count), [_wrap_label(name) for name in scores_by_method])
        axes.set_ylim(method_count - 0.5, -0.5)

    height_inches = _PAIRED_MARGIN_INCHES + _PAIRED_ROW_HEIGHT_INCHES * method_count
    return _render_chart(plot_on_axes, (_PAIRED_WIDTH_INCHES, height_inches), xlabel=x_label)


def plot_learning_curves(histories: Mapping[str, Sequence[Mapping[str, Any]]]) -> list[tuple[str, str]]:
    """Return captioned charts of the training loss and the validation Dice by epoch, with a line per run."""
    charts = []
    for metric_key, title in _LEARNING_CURVE_TITLES.items():
        series = {}
        for run_name, history in histories.items():
            series[run_name] = [(row["epoch"], row[metric_key]) for row in history if metric_key in row]
        if any(series.values()):
            charts.append((title, plot_series(series, "Epoch", title)))
    return charts
