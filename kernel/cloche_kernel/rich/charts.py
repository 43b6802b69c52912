"""Reads the data back out of a matplotlib figure, in the shapes that E2B's SDKs parse."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cloche_kernel.rich import chart_elements
from cloche_kernel.rich.chart_axes import AxisReader, axis_labels, axis_ticks
from cloche_kernel.rich.chart_elements import Element
from cloche_kernel.strict_json import to_strict_json

Chart = dict[str, Any]

# For a whole figure, shared among its axes.
_MAX_ITEMS = 20_000
_MAX_VALUES = 50 * _MAX_ITEMS


def describe_figure(figure: Figure) -> tuple[object, bool]:
    """Returns the chart, and whether it holds all the figure's data."""
    plots = [axes for axes in figure.axes if axes.get_visible() and not hasattr(axes, "_colorbar")]
    budgets = [chart_elements.Budget(_MAX_ITEMS // len(plots)) for _ in plots]
    charts = [_describe_axes(axes, budget) for axes, budget in zip(plots, budgets, strict=True)]
    title = figure.get_suptitle() or None
    if len(charts) == 1:
        chart = charts[0] | {"title": charts[0]["title"] or title}
    else:
        chart = {"type": "superchart" if charts else "unknown", "title": title, "elements": charts}
    is_whole = not any(budget.exceeded for budget in budgets)
    return to_strict_json(chart, max_values=_MAX_VALUES, unknown_as_text=True), is_whole


def _describe_axes(axes: Axes, budget: chart_elements.Budget) -> Chart:
    title = axes.get_title() or axes.get_title("left") or axes.get_title("right") or None
    x, y = AxisReader(axes.xaxis), AxisReader(axes.yaxis)

    def chart(kind: str, elements: list[Element], **fields: object) -> Chart:
        return {"type": kind, "title": title, **fields, "elements": elements}

    if axes.name != "rectilinear":
        return chart("unknown", [])
    if wedges := chart_elements.wedges(axes):
        return chart("pie", budget.first(wedges))

    # For bars and boxes, x always names the categories and y the values, whichever way they point.
    for kind, read in (("box_and_whisker", chart_elements.boxes), ("bar", chart_elements.bars)):
        elements, horizontal = read(axes, x, y, budget)
        if elements:
            return chart(kind, elements, **(axis_labels(y, x) if horizontal else axis_labels(x, y)))

    lines, markers = chart_elements.series(axes)
    if not lines and not markers:
        return chart("unknown", [])
    # A line through a cloud of points is a trend, and the points are the data.
    kind = "scatter" if markers else "line"
    elements = chart_elements.points([*markers, *lines], x, y, budget)
    return chart(kind, elements, **axis_labels(x, y), **axis_ticks("x", x), **axis_ticks("y", y))
