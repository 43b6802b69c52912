"""Turns positions on an axis back into the numbers, dates or categories that were plotted."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any

from matplotlib import category, dates, ticker

_UNIT = re.compile(r"\(([^()]*)\)|\[([^\[\]]*)\]")


class AxisReader:
    def __init__(self, axis: Any) -> None:
        self._axis = axis
        self.label: str | None = axis.get_label_text() or None
        units = _UNIT.findall(self.label or "")
        self.unit: str | None = "".join(units[-1]) if units else None

    @cached_property
    def scale(self) -> str:
        converter = self._axis.get_converter()
        if isinstance(converter, category.StrCategoryConverter):
            return "categorical"
        # The default date converter is a private stand-in for the public ones.
        if self._period or isinstance(converter, dates.DateConverter) or "Date" in type(converter).__name__:
            return "datetime"
        return str(self._axis.get_scale())

    @cached_property
    def ticks(self) -> dict[float, str]:
        positions = [float(position) for position in self._axis.get_majorticklocs()]
        labels = self._axis.get_major_formatter().format_ticks(positions)
        return dict(zip(positions, labels, strict=True))

    @cached_property
    def has_named_ticks(self) -> bool:
        """Whether the ticks stand for categories, and are not just marks along a scale."""
        return self.scale == "categorical" or isinstance(self._axis.get_major_locator(), ticker.FixedLocator)

    def values(self, positions: Iterable[float]) -> list[object]:
        if self.scale == "categorical":
            return [self.ticks.get(position, position) for position in positions]
        if self.scale == "datetime":
            return [self._date(position) for position in positions]
        return list(positions)

    def name_at(self, position: float) -> str:
        """The category that a bar or box belongs to. In a group, each stands a little beside its tick."""
        if self.has_named_ticks and self.ticks:
            nearest = position if position in self.ticks else min(self.ticks, key=lambda tick: abs(tick - position))
            if abs(nearest - position) < self._tick_reach and self.ticks[nearest]:
                return self.ticks[nearest]
        return str(self._date(position)) if self.scale == "datetime" else f"{position:.10g}"

    @cached_property
    def _tick_reach(self) -> float:
        span = max(self.ticks) - min(self.ticks)
        return min(1.0, span / (len(self.ticks) - 1)) * 0.99 if span else 0.99

    @cached_property
    def _period(self) -> Any:
        """Pandas plots a regular time series against the numbers of its periods."""
        return getattr(self._axis, "freq", None) or (
            getattr(self._axis.axes, "freq", None) if self._axis.axis_name == "x" else None
        )

    def _date(self, position: float) -> str | None:
        with suppress(ValueError, OverflowError):
            if self._period:
                import pandas

                return str(pandas.Period(ordinal=int(position), freq=self._period).start_time.isoformat())
            return str(dates.num2date(position).replace(tzinfo=None).isoformat())
        return None


def axis_labels(x: AxisReader, y: AxisReader) -> dict[str, object]:
    return {"x_label": x.label, "y_label": y.label, "x_unit": x.unit, "y_unit": y.unit}


def axis_ticks(name: str, axis: AxisReader) -> dict[str, object]:
    return {
        f"{name}_ticks": axis.values(axis.ticks) if axis.scale == "datetime" else list(axis.ticks),
        f"{name}_tick_labels": list(axis.ticks.values()),
        f"{name}_scale": axis.scale,
    }
