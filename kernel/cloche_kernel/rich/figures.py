"""Shows matplotlib's figures: on show(), and those still open when the cell ends.

No backend of our own is involved, so a script that selects Agg shows its charts like any other.
"""

import io
import weakref
from typing import Any

from IPython.display import display

from cloche_kernel.patching import Function, when_imported, wraps_function
from cloche_kernel.results import CHART, TRUNCATED, Strict
from cloche_kernel.rich.formatter import Formats, ResultFormatter

_WINDOW_BACKENDS = ("gtk", "macosx", "qt", "tk", "wx")


class Figures:
    def __init__(self, formatter: ResultFormatter) -> None:
        self._formatter = formatter
        self._pyplot: Any = None
        self._last_closed: Any = None
        self._shown: weakref.WeakSet[Any] = weakref.WeakSet()
        # Figures that pyplot made only because none was open.
        self._implicit: weakref.WeakSet[Any] = weakref.WeakSet()
        when_imported("matplotlib", _use_no_screen)
        when_imported("matplotlib.figure", self._adapt_figure)
        when_imported("matplotlib.pyplot", self._adapt_pyplot)

    def end_cell(self, *, show: bool) -> None:
        if self._pyplot is not None and self._pyplot.get_fignums():
            self._show_open_figures(show=show, close=True)

    def forget(self) -> None:
        self._last_closed = None

    def _show_open_figures(self, *, show: bool, close: bool) -> None:
        managers = self._pyplot._pylab_helpers.Gcf.get_all_fig_managers()
        # In order of use, so the last is the current one.
        drawn = [manager for manager in managers if not _is_blank(manager.canvas.figure)]
        try:
            for manager in sorted(drawn, key=lambda manager: manager.num) if show else []:
                self._show_if_changed(manager.canvas.figure)
        finally:
            if close:
                last = drawn[-1].canvas.figure if drawn else self._last_closed
                self._pyplot.close("all")
                self._last_closed = last

    def _show_if_changed(self, figure: Any) -> None:
        if figure.stale or figure not in self._shown:
            display(figure)

    def _adapt_figure(self, module: Any) -> None:
        self._formatter.formatters["image/png"].for_type(module.Figure, _render_png)
        self._formatter.add_formats(module.Figure, self._describe)

        @wraps_function(module.Figure, "show")
        def show(_original: Function, figure: Any, warn: bool = True) -> None:
            self._show_if_changed(figure)

        @wraps_function(module.Figure, "savefig")
        def savefig(original: Function, figure: Any, *arguments: Any, **options: Any) -> None:
            # After show() no figure is open, and pyplot would save a new, empty one.
            if self._last_closed is not None and figure in self._implicit and _is_blank(figure):
                figure = self._last_closed
            self._note_changes(figure)
            original(figure, *arguments, **options)
            figure.stale = False

        @wraps_function(module.Figure, "draw")
        def draw(original: Function, figure: Any, renderer: Any) -> None:
            if not figure.canvas.is_saving():
                self._note_changes(figure)
            original(figure, renderer)

    def _note_changes(self, figure: Any) -> None:
        """Drawing resets the flag that tells whether a figure has changed since it was shown."""
        if figure.stale:
            self._shown.discard(figure)

    def _adapt_pyplot(self, pyplot: Any) -> None:
        self._pyplot = pyplot

        @wraps_function(pyplot, "show")
        def show(_original: Function, *_arguments: Any, block: bool | None = None, **_options: Any) -> None:
            # On a screen, a blocking show() returns once the windows are closed.
            self._show_open_figures(show=True, close=block is not False)

        @wraps_function(pyplot, "close")
        def close(original: Function, *arguments: Any, **options: Any) -> None:
            # Otherwise savefig would write an older chart in place of the one that the code has just closed.
            self.forget()
            original(*arguments, **options)

        @wraps_function(pyplot, "gcf")
        def gcf(original: Function) -> Any:
            none_open = not pyplot.get_fignums()
            figure = original()
            if none_open:
                self._implicit.add(figure)
            return figure

    def _describe(self, figure: Any) -> Formats:
        from cloche_kernel.rich.charts import describe_figure

        try:
            chart, is_whole = describe_figure(figure)
        finally:
            self._shown.add(figure)
            figure.stale = False
        return {CHART: Strict(chart)} | ({} if is_whole else {TRUNCATED: {"chart": True}})


def _use_no_screen(matplotlib: Any) -> None:
    @wraps_function(matplotlib, "use")
    def use(original: Function, backend: str, **options: Any) -> None:
        original("agg" if str(backend).lower().startswith(_WINDOW_BACKENDS) else backend, **options)

    # Spares the search for a screen.
    if not isinstance(dict.get(matplotlib.rcParams, "backend"), str):
        matplotlib.rcParams["backend"] = "agg"


def _is_blank(figure: Any) -> bool:
    # The background is always a child.
    return len(figure.get_children()) <= 1


def _render_png(figure: Any) -> bytes:
    png = io.BytesIO()
    figure.canvas.print_figure(png, format="png", dpi="figure", bbox_inches="tight")
    return png.getvalue()
