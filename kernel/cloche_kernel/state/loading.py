"""Reads a section into a namespace."""

import builtins
import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from cloche_kernel.state import seeds, settings
from cloche_kernel.state.guards import StallGuard, files_protected
from cloche_kernel.state.names import LeftOut, Namespace, reason_for
from cloche_kernel.state.salvage import SalvagingUnpickler
from cloche_kernel.state.section import DamagedSection, MappedSection

# Objects of failed attempts. Their __del__ could delete a file, or take them for complete.
_never_freed: list[object] = []


def load(namespace: Namespace, fd: int, offset: int, length: int, *, reseed: bool) -> list[LeftOut]:
    """Binds the variables of the section at `offset`, and returns those that could not be loaded.

    `reseed` makes the generators that the user did not seed diverge from the original's. Large buffers stay mapped
    from the file, which must never change afterwards; `fd` may be closed. Runs in the main thread and borrows SIGALRM.
    Raises DamagedSection if nothing can be read.
    """
    section = MappedSection(fd, offset, length)
    lost = settings.restore_process(section.index.process)
    loader = _Loader(namespace, section)
    with ExitStack() as guards:
        guards.enter_context(_also_on_path(section.index.module_folders))
        if section.index.runs_user_code:
            guards.enter_context(files_protected())
        loader.load_entries()
    failures = loader.failures
    for name, value in loader.options.items():
        try:
            if name == settings.UNSEEDED:
                seeds.adopt_unseeded(value, reseed=reseed)
            else:
                settings.restore_option(name, value)
        except Exception as error:
            failures[name] = reason_for(error, "restoring")
    return lost + settings.worth_reporting(failures)


@contextmanager
def _also_on_path(folders: list[str]) -> Iterator[None]:
    """The code may have left the folder that it imported a module from, or taken it off the path again."""
    added = [folder for folder in folders if folder not in sys.path]
    sys.path += added
    try:
        yield
    finally:
        sys.path[:] = [entry for entry in sys.path if entry not in added]


class _Source:
    """The pickles as a file, and the buffers as an iterator. Both can be wound back."""

    def __init__(self, section: MappedSection) -> None:
        self._section = section
        self._pickles = section.pickles()
        self.position = 0
        self.buffers_taken = 0

    def read(self, count: int) -> Any:
        """A view, which spares a copy. Only the C unpickler accepts one."""
        piece = self._pickles[self.position : self.position + count]
        self.position += len(piece)
        return piece

    def readinto(self, target: memoryview) -> int:
        piece = self.read(len(target))
        target[: len(piece)] = piece
        return len(piece)

    def readline(self) -> bytes:
        raise pickle.UnpicklingError("protocol 5 has no lines")

    def __iter__(self) -> "_Source":
        return self

    def __next__(self) -> memoryview:
        self.buffers_taken += 1
        return self._section.buffer(self.buffers_taken - 1)


class _Unpickler(pickle.Unpickler):
    namespace: Namespace

    def persistent_load(self, is_namespace: bool) -> Namespace:
        return self.namespace if is_namespace else vars(builtins)


class _Loader:
    def __init__(self, namespace: Namespace, section: MappedSection) -> None:
        self._namespace = namespace
        self._source = _Source(section)
        self._variable_count = len(section.index.variables)
        self._names = [*section.index.variables, *section.index.settings]
        self._stalls = StallGuard(lambda: self._source.position)
        self.options: dict[str, Any] = {}
        self.failures: dict[str, str] = {}

    def load_entries(self) -> None:
        source = self._source
        unpickler = _Unpickler(source, buffers=source)
        unpickler.namespace = self._namespace
        with self._stalls:
            self._read_structure(unpickler)
            for entry in range(len(self._names)):
                start = (source.position, source.buffers_taken)
                marker = self._read_structure(unpickler)
                try:
                    self._bind(entry, self._stalls.call(unpickler.load))
                except KeyboardInterrupt:
                    raise
                except BaseException as error:
                    _never_freed.extend([unpickler, error])
                    self._salvage(entry, start, _memo_before(marker, unpickler))
                    return

    def _read_structure(self, unpickler: _Unpickler) -> object:
        try:
            return unpickler.load()
        except Exception as error:
            raise DamagedSection(f"the saved variables cannot be read: {error}") from None

    def _salvage(self, first: int, start: tuple[int, int], memo: dict[int, object]) -> None:
        """Loads the entries from `first` on in the slow way, which survives failures."""
        # An object may need a global that is loaded after it, so a missing name earns a second attempt.
        for _ in range(2):
            self._source.position, self._source.buffers_taken = start
            self.failures.clear()
            unpickler = SalvagingUnpickler(self._source.read, self._source, memo, self._stalls)
            _never_freed.append(unpickler.casualties)
            for entry in range(first, len(self._names)):
                try:
                    unpickler.load()
                    value = unpickler.load()
                except Exception as error:
                    self.failures |= dict.fromkeys(self._names[entry:], reason_for(error, "reading"))
                    return
                if reason := unpickler.flaw_of(value):
                    self.failures[self._names[entry]] = reason
                else:
                    self._bind(entry, value)
            if not unpickler.missing_names & self._namespace.keys():
                return
            _never_freed.append(unpickler)

    def _bind(self, entry: int, value: object) -> None:
        (self._namespace if entry < self._variable_count else self.options)[self._names[entry]] = value


def _memo_before(marker: object, unpickler: _Unpickler) -> dict[int, object]:
    memo: Mapping[int, object] = unpickler.memo.copy()
    end = next(position for position, value in memo.items() if value is marker)
    return {position: memo[position] for position in range(end)}
