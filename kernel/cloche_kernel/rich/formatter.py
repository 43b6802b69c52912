"""Collects every format of a value. A format that fails costs only itself."""

import io
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from IPython.core.formatters import DisplayFormatter, PlainTextFormatter, catch_format_error
from IPython.core.interactiveshell import InteractiveShell
from IPython.lib import pretty

from cloche_kernel.patching import when_imported
from cloche_kernel.results import MAX_TEXT_CHARS, Strict
from cloche_kernel.rich import tables
from cloche_kernel.strict_json import NotJsonError, to_strict_json

Formats = dict[str, Any]

_MAX_JSON_VALUES = 100_000
_TEXT_ONLY_TYPES = frozenset({int, float, bool, str, bytes, complex})


class _TextTooLongError(Exception):
    pass


class _BoundedText(io.StringIO):
    def write(self, text: str) -> int:
        # Short of the limit, to leave room for the remark that follows.
        room = MAX_TEXT_CHARS - 100 - self.tell()
        written = super().write(text[:room])
        if len(text) > room:
            raise _TextTooLongError
        return written


class _TextFormatter(PlainTextFormatter):
    """Stops at the limit. IPython bounds each list, which leaves a list of lists to take minutes."""

    @catch_format_error  # type: ignore[untyped-decorator]
    def __call__(self, value: object) -> str:
        if not self.pprint:
            return repr(value)
        text = _BoundedText()
        printer = pretty.RepresentationPrinter(
            text,
            max_width=self.max_width,
            max_seq_length=self.max_seq_length,
            singleton_pprinters=self.singleton_printers,
            type_pprinters=self.type_printers,
            deferred_pprinters=self.deferred_printers,
        )
        try:
            printer.pretty(value)
            printer.flush()
        except _TextTooLongError:
            return text.getvalue() + "\n[... the rest is left out ...]"
        return text.getvalue()


class ResultFormatter(DisplayFormatter):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.is_formatting = False
        self._text = self.formatters["text/plain"] = _TextFormatter(parent=self)
        # IPython prints numpy's floats differently if numpy is loaded before this is first read.
        self._text.type_printers.keys()
        self._extras: list[tuple[type | tuple[type, ...], Callable[[Any], Formats]]] = [((list, dict), _json_formats)]
        when_imported("pandas", self._adapt_pandas)

    def add_formats(self, kind: type, describe: Callable[[Any], Formats]) -> None:
        """Adds formats that IPython has no formatter for. The value's own take precedence."""
        self._extras.append((kind, describe))

    def format(
        self, obj: object, include: Collection[str] | None = None, exclude: Collection[str] | None = None
    ) -> tuple[Formats, Formats]:
        was_formatting, self.is_formatting = self.is_formatting, True
        try:
            # Asking twelve formatters would double the cost of a trivial cell.
            if type(obj) in _TEXT_ONLY_TYPES and not include and not exclude:
                return {"text/plain": self._text(obj) or object.__repr__(obj)}, {}
            formats, metadata = super().format(obj, include, exclude)  # type: ignore[no-untyped-call]
            if formats or not self._displays_itself(obj):
                formats = {"text/plain": object.__repr__(obj)} | self._extra_formats(obj) | formats
        finally:
            self.is_formatting = was_formatting
        wanted = [name for name in formats if (not include or name in include) and name not in (exclude or ())]
        return {name: formats[name] for name in wanted}, metadata

    def _displays_itself(self, value: object) -> bool:
        return hasattr(type(value), "_ipython_display_") or type(value) in self.ipython_display_formatter

    def _extra_formats(self, value: object) -> Formats:
        formats: Formats = {}
        for kind, describe in self._extras:
            try:
                if isinstance(value, kind):
                    formats |= describe(value)
            except Exception:
                InteractiveShell.instance().showtraceback()
        return formats

    def _adapt_pandas(self, pandas: Any) -> None:
        self.add_formats(pandas.DataFrame, tables.table_formats)
        # Outside a notebook pandas drops the columns that do not fit 80 characters. This wraps them instead.
        pandas.set_option("display.max_columns", 20)


def _json_formats(value: object) -> Formats:
    # A part would pass for the whole, so a value that does not fit has its text only.
    with suppress(NotJsonError):
        return {"application/json": Strict(to_strict_json(value, max_values=_MAX_JSON_VALUES))}
    return {}
