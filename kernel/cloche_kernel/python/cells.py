"""Compiles a cell into steps that the kernel runs one after another."""

import __future__

import ast
import inspect
import linecache
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType

FILENAME_PREFIX = "<cell "
_FUTURE_FLAGS = __future__.annotations.compiler_flag


@dataclass(frozen=True, slots=True)
class Cell:
    # A new step begins at each group of imports, so that modules edited up to there can be noticed.
    # The last step gives the value to show, or None.
    steps: list[CodeType]
    statements: list[ast.stmt]

    @property
    def awaits(self) -> bool:
        return any(map(awaits, self.steps))


def awaits(step: CodeType) -> bool:
    return bool(step.co_flags & inspect.CO_COROUTINE)


class CellCompiler:
    def __init__(self, expand_magics: Callable[[str], str], transform: Callable[[ast.Module], ast.Module]) -> None:
        self._expand_magics = expand_magics
        self._transform = transform
        self._flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT

    def compile(self, source: str, filename: str) -> Cell:
        source, tree = self._parse(source, filename)
        statements = tree.body
        last = statements[-1] if statements else None
        shown = last if isinstance(last, ast.Expr) and not _ends_with_semicolon(source, last) else None
        steps = [
            self._compile(ast.Module(group, []), filename, "exec")
            for group in _split_at_imports(statements[:-1] if shown else statements)
        ]
        if shown:
            steps.append(self._compile(ast.Expression(shown.value), filename, "eval"))
        return Cell(steps, statements)

    def _parse(self, source: str, filename: str) -> tuple[str, ast.Module]:
        # Valid Python is left alone: IPython's rewriting is slow, and takes `>>>` in a string for a prompt.
        try:
            return source, self._parse_python(source, filename)
        except SyntaxError:
            pass
        expanded = self._expand_magics(source)
        return expanded, self._parse_python(expanded, filename)

    def _parse_python(self, source: str, filename: str) -> ast.Module:
        lines = [line + "\n" for line in _lines(source)]
        # Tracebacks, warnings and inspect read this. An entry without a time is never checked against a file.
        linecache.cache[filename] = (len(source), None, lines, filename)
        tree = compile(source, filename, "exec", self._flags | ast.PyCF_ONLY_AST, dont_inherit=True)
        assert isinstance(tree, ast.Module)
        return self._transform(tree)

    def _compile(self, tree: ast.Module | ast.Expression, filename: str, mode: str) -> CodeType:
        code: CodeType = compile(tree, filename, mode, self._flags, dont_inherit=True)
        self._flags |= code.co_flags & _FUTURE_FLAGS
        return code


def _lines(source: str) -> list[str]:
    # str.splitlines also splits at characters that the compiler does not count as the end of a line.
    return source.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n").split("\n")


def _ends_with_semicolon(source: str, statement: ast.stmt) -> bool:
    if ";" not in source or statement.end_lineno is None:
        return False
    line = _lines(source)[statement.end_lineno - 1].encode()
    return line[statement.end_col_offset :].lstrip().startswith(b";")


def _split_at_imports(statements: list[ast.stmt]) -> list[list[ast.stmt]]:
    groups: list[list[ast.stmt]] = []
    after_import = False
    for statement in statements:
        is_import = isinstance(statement, ast.Import | ast.ImportFrom)
        if not groups or (is_import and not after_import):
            groups.append([])
        groups[-1].append(statement)
        after_import = is_import
    return groups
