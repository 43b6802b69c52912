"""Converts Python values to ones that any JSON parser reads."""

import datetime
import math
import sys
from collections.abc import Mapping

# The server's parser stops at 64 levels, and the result line itself uses a few.
_MAX_DEPTH = 56
_INTEGERS = range(-(2**63), 2**63)
# Python refuses to print longer integers.
_MAX_INTEGER_BITS = 14_000
_TYPES_WITH_FAITHFUL_TEXT = ("decimal", "fractions", "uuid", "pathlib")


class NotJsonError(Exception):
    """The value is too large, too deep, or of a type that JSON cannot hold."""


def to_strict_json(value: object, *, max_values: int, unknown_as_text: bool = False) -> object:
    """Missing and non-finite numbers become null; dates, and integers beyond 64 bits, become strings."""
    return _Conversion(max_values, unknown_as_text).convert(value, 0)


class _Conversion:
    def __init__(self, max_values: int, unknown_as_text: bool) -> None:
        self._max_values = max_values
        self._values = 0
        self._unknown_as_text = unknown_as_text

    def convert(self, value: object, depth: int) -> object:
        if value is None or isinstance(value, str | bool):
            return value
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else None
        if isinstance(value, int):
            return _integer(int(value))
        if isinstance(value, list | tuple | set | frozenset):
            self._enter(len(value), depth)
            return [self.convert(item, depth + 1) for item in value]
        if isinstance(value, Mapping):
            self._enter(len(value), depth)
            return {self._key(key, depth): self.convert(item, depth + 1) for key, item in value.items()}
        return self._convert_library_type(value, depth)

    def _convert_library_type(self, value: object, depth: int) -> object:
        pandas, numpy = sys.modules.get("pandas"), sys.modules.get("numpy")
        if pandas and (value is pandas.NA or value is pandas.NaT):
            return None
        if isinstance(value, datetime.date | datetime.time):
            return value.isoformat()
        if numpy and isinstance(value, numpy.datetime64 | numpy.timedelta64):
            return None if numpy.isnat(value) else str(value)
        if numpy and isinstance(value, numpy.floating):
            return self.convert(float(value), depth)
        if numpy and isinstance(value, numpy.integer | numpy.bool_):
            return self.convert(value.item(), depth)
        if numpy and isinstance(value, numpy.ndarray):
            self._enter(value.size, depth)
            self._values -= value.size
            return self.convert(list(value) if value.ndim else value[()], depth + 1)
        module = str(type(value).__module__).partition(".")[0]
        if self._unknown_as_text or module in _TYPES_WITH_FAITHFUL_TEXT or isinstance(value, datetime.timedelta):
            return str(value)
        raise NotJsonError(f"JSON cannot hold a {type(value).__name__}")

    def _key(self, key: object, depth: int) -> str:
        if isinstance(key, tuple | frozenset):
            return str(key)
        match converted := self.convert(key, depth + 1):
            case None | True | False:
                return {None: "null", True: "true", False: "false"}[converted]
            case _:
                return str(converted)

    def _enter(self, size: int, depth: int) -> None:
        self._values += size
        if self._values > self._max_values:
            raise NotJsonError(f"it has more than {self._max_values} values")
        if depth >= _MAX_DEPTH:
            raise NotJsonError(f"it is nested more than {_MAX_DEPTH} levels deep")


def _integer(value: int) -> int | str:
    if value in _INTEGERS:
        return value
    if value.bit_length() > _MAX_INTEGER_BITS:
        raise NotJsonError("an integer in it is too long")
    return str(value)
