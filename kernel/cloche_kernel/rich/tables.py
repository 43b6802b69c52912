"""A DataFrame's data, as {column: [values]}."""

from typing import Any

from cloche_kernel.results import TABLE, TRUNCATED, Strict
from cloche_kernel.strict_json import NotJsonError, to_strict_json

_MAX_ROWS = 10_000
_MAX_COLUMNS = 500
_MAX_CELLS = 50_000
# Cells may hold lists themselves.
_MAX_VALUES = 10 * _MAX_CELLS


def table_formats(table: Any) -> dict[str, object]:
    rows, columns = table.shape
    kept_columns = min(columns, _MAX_COLUMNS)
    kept_rows = min(rows, _MAX_ROWS, _MAX_CELLS // max(kept_columns, 1))
    is_whole = (kept_rows, kept_columns) == (rows, columns)
    kept = table if is_whole else table.iloc[:kept_rows, :kept_columns]

    data: dict[str, object] = {}
    for label, column in kept.items():
        data[_unused_name(label, data)] = column.tolist()
    try:
        formats: dict[str, object] = {TABLE: Strict(to_strict_json(data, max_values=_MAX_VALUES, unknown_as_text=True))}
    except NotJsonError:
        formats, is_whole = {}, False
    if not is_whole:
        formats[TRUNCATED] = {"rows": rows, "columns": columns}
    return formats


def _unused_name(label: object, taken: dict[str, object]) -> str:
    """Repeated labels are numbered as read_csv does it."""
    name = plain = str(label)
    repeats = 0
    while name in taken:
        repeats += 1
        name = f"{plain}.{repeats}"
    return name
