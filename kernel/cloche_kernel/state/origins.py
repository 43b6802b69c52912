"""Finds the statement that bound each name, and explains a name that has been lost."""

import ast
import linecache
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TypedDict

from cloche_kernel.state.names import Namespace, is_variable, printable

_LONGEST_CODE = 600
_MOST_LINES = 12
_ALWAYS_BIND = (
    *(ast.Assign, ast.AugAssign, ast.TypeAlias, ast.Import, ast.ImportFrom),
    *(ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef),
)
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


class Changes(TypedDict):
    bound: dict[str, str]
    deleted: list[str]


class LostName(TypedDict):
    name: str
    reason: str
    at_ms: int
    code: str


class Origins:
    def __init__(self, namespace: Namespace, hidden: Mapping[str, object]) -> None:
        self._namespace = namespace
        self._hidden = hidden
        # Addresses only: a reference would keep a deleted value's memory in use.
        self._addresses: dict[str, int] = {}
        self._names: list[str] = []
        self.sync()

    def sync(self) -> None:
        """Takes note of the namespace as it is, after something other than a cell has changed it."""
        self._addresses = {name: id(value) for name, value in list(self._namespace.items())}
        self._names = list(self._addresses)

    def after_cell(self, statements: Sequence[ast.stmt], filename: str, failure: BaseException | None) -> Changes:
        """`statements` are the cell's own, and linecache has their source under `filename`."""
        namespace, addresses = self._namespace, self._addresses
        last_line = _line_reached(failure, filename)
        started = [statement for statement in statements if last_line is None or _first_line(statement) <= last_line]
        binders: dict[str, ast.stmt] = {}
        for statement in started:
            finished = last_line is None or (statement.end_lineno or 0) < last_line
            certain = finished and isinstance(statement, _ALWAYS_BIND)
            for name, binder in _bindings(statement):
                if name in namespace and (certain or addresses.get(name) != id(namespace.get(name))):
                    binders[name] = binder

        deleted: list[str] = []
        # Comparing the two lists is far quicker than comparing sets.
        if (names := list(namespace)) != self._names:
            self._names = names
            deleted = [name for name in addresses if name not in namespace]
            if started:
                for name in [name for name in names if name not in addresses and name not in binders]:
                    binders[name] = _likely_binder(started)
            for name in deleted:
                del addresses[name]

        bound: dict[str, str] = {}
        sources: dict[ast.stmt, str] = {}
        for name, binder in binders.items():
            value = namespace.get(name)
            addresses[name] = id(value)
            if is_variable(name, value, self._hidden) and name.isidentifier():
                if binder not in sources:
                    sources[binder] = _source(binder, filename)
                # The shell's own `_` is no statement's doing.
                if name != "_":
                    bound[name] = sources[binder]
        return {"bound": bound, "deleted": [name for name in deleted if type(name) is str and name.isidentifier()]}


def _line_reached(failure: BaseException | None, filename: str) -> int | None:
    """None if the failure did not come from one of the cell's statements."""
    entry = None if failure is None else failure.__traceback__
    while entry is not None:
        if entry.tb_frame.f_code.co_filename == filename:
            return entry.tb_lineno
        entry = entry.tb_next
    return None


def _bindings(statement: ast.stmt) -> Iterator[tuple[str, ast.stmt]]:
    """The names that a statement spells out as targets, each with the innermost statement that does."""
    match statement:
        case ast.Assign():
            targets = statement.targets
        case ast.AugAssign() | ast.AnnAssign() | ast.For() | ast.AsyncFor():
            targets = [statement.target]
        case ast.With() | ast.AsyncWith():
            targets = [item.optional_vars for item in statement.items if item.optional_vars]
        case ast.TypeAlias():
            targets = [statement.name]
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            yield statement.name, statement
            return
        case ast.Import() | ast.ImportFrom():
            yield from ((alias.asname or alias.name.partition(".")[0], statement) for alias in statement.names)
            return
        case ast.Expr():
            return
        case _:
            targets = []
    for target in targets:
        yield from ((name, statement) for name in _names_in(target))
    for inner in _inner_statements(statement):
        yield from _bindings(inner)


def _inner_statements(node: ast.AST) -> Iterator[ast.stmt]:
    for block in _BLOCKS:
        for inner in getattr(node, block, ()):
            yield from [inner] if isinstance(inner, ast.stmt) else inner.body


def _names_in(target: ast.expr) -> Iterator[str]:
    if isinstance(target, ast.Name):
        yield target.id
    elif isinstance(target, ast.Starred):
        yield from _names_in(target.value)
    elif isinstance(target, ast.Tuple | ast.List):
        for element in target.elts:
            yield from _names_in(element)


def _likely_binder(statements: list[ast.stmt]) -> ast.stmt:
    """For a name that came from `import *`, exec, a magic, `:=` or a function's `global`."""
    stars = [node for node in statements if isinstance(node, ast.ImportFrom) and node.names[0].name == "*"]
    others = [node for node in statements if not isinstance(node, _ALWAYS_BIND)]
    return (stars or others or statements)[-1]


def _first_line(statement: ast.stmt) -> int:
    decorators = getattr(statement, "decorator_list", None)
    return int(decorators[0].lineno) if decorators else statement.lineno


def _source(statement: ast.stmt, filename: str) -> str:
    first, last = _first_line(statement), statement.end_lineno or statement.lineno
    lines = linecache.getlines(filename)[first - 1 : min(last, first + _MOST_LINES - 1)]
    if not lines:
        return ""
    # Columns count bytes. They separate statements that share a line.
    start = statement.col_offset if first == statement.lineno else 0
    encoded = [line[: start + _LONGEST_CODE + 1].encode(errors="replace") for line in lines]
    whole = len(lines) == last - first + 1
    if whole:
        encoded[-1] = encoded[-1][: statement.end_col_offset]
    indentation = encoded[0][:start]
    parts = [encoded[0][start:], *(line.removeprefix(indentation) for line in encoded[1:])]
    code = b"".join(parts).decode(errors="ignore").strip()
    return code if whole and len(code) <= _LONGEST_CODE else code[:_LONGEST_CODE] + " ..."


def explain_name_error(error: BaseException, lost: Mapping[str, LostName]) -> None:
    """If the error is about a lost name, adds when and why it was lost and the code that had defined it."""
    if type(error) is not NameError or type(error.name) is not str or error.name not in lost:
        return
    entry = lost[error.name]
    when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(entry["at_ms"] / 1000))
    message = f"name {error.name!r} is not defined. It was lost at {when}: {entry['reason'].rstrip('.')}."
    if code := entry.get("code"):
        message += " It had been defined by:\n" + "\n".join(f"    {line}" for line in code.split("\n"))
    error.args = (printable(message),)
    # With a name, the traceback would go on to suggest a similar one.
    error.name = None
