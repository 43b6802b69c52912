"""Recognises wedges, boxes, bars and series of points among the artists of one axes."""

from collections.abc import Sequence
from typing import Any

import numpy
import numpy.typing
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import to_rgba
from matplotlib.container import BarContainer, ErrorbarContainer
from matplotlib.lines import Line2D
from matplotlib.patches import PathPatch, Wedge

from cloche_kernel.rich.chart_axes import AxisReader

Element = dict[str, object]
Points = numpy.typing.NDArray[numpy.float64]
Series = tuple[str, Points]


class Budget:
    """Bounds the number of points or elements, and remembers whether any were left out."""

    def __init__(self, items: int) -> None:
        self._items = max(items, 2)
        self.exceeded = False

    def first[Item](self, items: list[Item]) -> list[Item]:
        self.exceeded |= len(items) > self._items
        return items[: self._items]

    def sample(self, values: Points, *, shares: int) -> Points:
        """Evenly spaced, and with both ends."""
        allowed = max(self._items // shares, 2)
        if len(values) <= allowed:
            return values
        self.exceeded = True
        return values.take(numpy.linspace(0, len(values) - 1, allowed, dtype=numpy.int64), axis=0)


def wedges(axes: Axes) -> list[Element]:
    found = [patch for patch in axes.patches if isinstance(patch, Wedge)]
    legend = axes.get_legend()
    legend_names = [text.get_text() for text in legend.get_texts()] if legend else []
    fallbacks = legend_names if len(legend_names) == len(found) else [""] * len(found)
    return [
        {"label": _own_label(wedge) or fallback, "angle": abs(wedge.theta2 - wedge.theta1), "radius": wedge.r}
        for wedge, fallback in zip(found, fallbacks, strict=True)
    ]


def bars(axes: Axes, x: AxisReader, y: AxisReader, budget: Budget) -> tuple[list[Element], bool]:
    """Returns the bars, and whether they are horizontal."""
    groups = [group for group in axes.containers if isinstance(group, BarContainer) and group.patches]
    horizontal = bool(groups) and groups[0].orientation == "horizontal"
    names = [
        _own_label(group) or _legend_name(axes, group.patches[0].get_facecolor()) or f"Group {index}"
        for index, group in enumerate(groups)
    ]
    elements: list[Element] = []
    for name, bar in budget.first([(name, bar) for name, group in zip(names, groups, strict=True) for bar in group]):
        if horizontal:
            label, value = y.name_at(bar.get_y() + bar.get_height() / 2), bar.get_width()
        else:
            label, value = x.name_at(bar.get_x() + bar.get_width() / 2), bar.get_height()
        elements.append({"label": label, "group": name, "value": value})
    return elements, horizontal


def boxes(axes: Axes, x: AxisReader, y: AxisReader, budget: Budget) -> tuple[list[Element], bool]:
    """Returns the boxes, and whether they are horizontal.

    A box plot leaves no record, only strokes: a closed outline with a whisker from the middle of each end.
    """
    lines = [line for line in axes.lines if line.get_transform() is axes.transData]
    strokes = [_points_of(line) for line in lines if _is_stroked(line) and len(_points_of(line)) == 2]
    outlines = [_points_of(line) for line in lines if _is_stroked(line)]
    outlines += [numpy.asarray(patch.get_path().vertices) for patch in axes.patches if isinstance(patch, PathPatch)]
    outlines = [outline for outline in outlines if 5 <= len(outline) <= 12 and (outline[0] == outline[-1]).all()]
    dots = [_points_of(line) for line in lines if not _is_stroked(line)]
    if not outlines or not strokes:
        return [], False

    for horizontal, categories in ((False, x), (True, y)):
        # From here on the first coordinate is the position and the second the value.
        order = slice(None, None, -1 if horizontal else 1)
        segments = numpy.array(strokes)[:, :, order]
        markers = [line[:, order] for line in dots if len(line)]
        elements = []
        for outline in budget.first(outlines):
            if box := _read_box(outline[:, order], segments, markers, categories):
                elements.append(box | {"outliers": budget.sample(box["outliers"], shares=len(outlines)).tolist()})
        if elements:
            return elements, horizontal
    return [], False


def _read_box(
    outline: Points, segments: Points, markers: list[Points], categories: AxisReader
) -> dict[str, Any] | None:
    (left, bottom), (right, top) = outline.min(axis=0), outline.max(axis=0)
    # These two corners are the quartiles even where a notch reaches beyond them.
    if len(outline) > 6:
        bottom, top = outline[0, 1], outline[5, 1]
    within = segments[((segments[:, :, 0] >= left - 1e-9) & (segments[:, :, 0] <= right + 1e-9)).all(axis=1)]
    upright = within[:, 0, 0] == within[:, 1, 0]
    whiskers = within[upright & ((within[:, 0, 1] == bottom) | (within[:, 0, 1] == top))]
    crossbars = within[~upright & (within[:, 0, 1] == within[:, 1, 1])]
    if len(whiskers) != 2 or whiskers[0, 0, 0] != whiskers[1, 0, 0] or not len(crossbars):
        return None
    position, low, high = whiskers[0, 0, 0], whiskers[:, 1, 1].min(), whiskers[:, 1, 1].max()
    # The caps are drawn first, then the median, then perhaps the mean.
    levels = crossbars[:, 0, 1]
    has_caps = len(levels) >= 3 and (levels[0], levels[1]) == (low, high)
    # The mean's marker, if there is one, is drawn before the outliers.
    values = next((line[:, 1] for line in reversed(markers) if abs(line[0, 0] - position) < 1e-9), numpy.empty(0))
    return {
        "label": categories.name_at(position),
        "min": low,
        "first_quartile": bottom,
        "median": levels[2 if has_caps else 0],
        "third_quartile": top,
        "max": high,
        "outliers": values[(values < low) | (values > high)],
    }


def series(axes: Axes) -> tuple[list[Series], list[Series]]:
    """Returns the series that are joined by a line, and those that are markers alone."""
    error_bars = [group for group in axes.containers if isinstance(group, ErrorbarContainer)]
    caps = {cap for group in error_bars for cap in group.lines[1]}
    names: dict[object, str] = {group.lines[0]: _own_label(group) for group in error_bars}
    lines: list[Series] = []
    markers: list[Series] = []
    for group in axes.collections:
        if isinstance(group, PathCollection) and group.get_offset_transform() is axes.transData:
            offsets: Points = numpy.ma.filled(numpy.ma.asarray(group.get_offsets(), dtype=float), numpy.nan)
            if len(offsets):
                markers.append((_own_label(group) or f"Group {len(markers)}", offsets))
    for line in axes.lines:
        # Guides such as axhline are not in data coordinates, and seaborn adds empty lines for its legend.
        if line.get_transform() is axes.transData and line not in caps and len(values := _points_of(line)):
            found, kind = (lines, "Line") if _is_stroked(line) else (markers, "Group")
            name = _own_label(line) or names.get(line) or _legend_name(axes, line.get_color())
            found.append((name or f"{kind} {len(found)}", values))
    return lines, markers


def points(all_series: Sequence[Series], x: AxisReader, y: AxisReader, budget: Budget) -> list[Element]:
    elements: list[Element] = []
    for name, values in budget.first(list(all_series)):
        kept = budget.sample(values, shares=len(all_series))
        pairs = zip(x.values(kept[:, 0].tolist()), y.values(kept[:, 1].tolist()), strict=True)
        elements.append({"label": name, "points": list(pairs)})
    return elements


def _points_of(line: Line2D) -> Points:
    return numpy.asarray(line.get_xydata(), dtype=float)


def _is_stroked(line: Line2D) -> bool:
    return line.get_linestyle() != "None"


def _own_label(artist: Any) -> str:
    """Matplotlib starts a label with an underscore if it made it up."""
    label = str(artist.get_label() or "")
    return "" if label.startswith("_") else label


def _legend_name(axes: Axes, colour: Any) -> str:
    """Seaborn and legend([...]) name a series only in the legend, where its colour identifies it."""
    if (legend := axes.get_legend()) is None:
        return ""
    for handle, text in zip(legend.legend_handles, legend.get_texts(), strict=False):
        shown: Any = handle.get_color() if isinstance(handle, Line2D) else getattr(handle, "get_facecolor", tuple)()
        if (isinstance(shown, str) or len(shown) in (3, 4)) and to_rgba(shown)[:3] == to_rgba(colour)[:3]:
            return text.get_text()
    return ""
