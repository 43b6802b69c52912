"""Lets inspect find the source of a class from a cell. It would look in the module's one file."""

import inspect
import linecache
import re

from cloche_kernel.patching import Function, wraps_function
from cloche_kernel.python.cells import FILENAME_PREFIX


def install() -> None:
    @wraps_function(inspect, "getfile")
    def getfile(original: Function, target: object) -> object:
        if isinstance(target, type) and target.__module__ == "__main__" and (cell := _cell_that_defined(target)):
            return cell
        return original(target)


def _cell_that_defined(cls: type) -> str | None:
    for member in vars(cls).values():
        code = getattr(member, "__code__", None) if inspect.isfunction(member) else None
        if code and code.co_filename.startswith(FILENAME_PREFIX) and code.co_qualname.startswith(cls.__qualname__):
            return str(code.co_filename)

    # A class without methods knows only its line, which is that of its first decorator.
    first_line = vars(cls).get("__firstlineno__", 1)
    definition = re.compile(rf"(?s)(\s*@.*?\n)?\s*class\s+{re.escape(cls.__name__)}\b")
    for filename in reversed([name for name in linecache.cache if name.startswith(FILENAME_PREFIX)]):
        if definition.match("".join(linecache.getlines(filename)[first_line - 1 :])):
            return filename
    return None
