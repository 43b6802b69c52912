"""Writes a namespace as one section.

All entries go through one pickler, which is what keeps references between them. A pickler cannot take back a failed
entry, so nothing is written until a whole pass has succeeded, and a pass with failures is repeated without them.
"""

import builtins
import pickle
import struct
from collections.abc import Iterator, Mapping
from types import FunctionType, ModuleType, NoneType
from typing import Any, TypedDict

from cloche_kernel.state import settings
from cloche_kernel.state.names import LeftOut, Namespace, printable, reason_for, variables_of
from cloche_kernel.state.pickler import VariablePickler
from cloche_kernel.state.section import Extent, Index, SectionWriter
from cloche_kernel.state.settings import Baseline
from cloche_kernel.state.worker import NO_ENTRY, Progress, WorkerLost, run_in_worker, shared_progress

_PATIENCE_S, _LEAST_PATIENCE_S = 5.0, 1.0
# Pickles up to this size are held until they prove complete. Longer ones are made a second time, and streamed.
_HELD_BYTES = 4 << 20
_TEXT_PIECE = 1 << 20


class Saved(TypedDict):
    names: list[str]
    left_out: list[LeftOut]


def save(namespace: Namespace, out_fd: int, *, hidden: Mapping[str, object], baseline: Baseline) -> Saved:
    """Streams one section to a pipe, socket or file. Call it in a throw-away fork: it turns off the collector.

    Raises OSError if the section could not be written whole.
    """
    variables = dict(sorted(variables_of(namespace, hidden).items(), key=lambda item: _loading_rank(item[1])))
    saver = _Saver(namespace, variables, baseline, out_fd)
    patience_s = _PATIENCE_S
    while True:
        try:
            saved: Saved = run_in_worker(saver.write_section, saver.progress, patience_s)
            return saved
        except WorkerLost as loss:
            if saver.progress.writing or saver.progress.entry == NO_ENTRY:
                raise OSError(f"the section was not finished: {loss}") from None
            saver.failures[saver.progress.entry] = str(loss)
            # Others of its kind are likely to follow.
            patience_s = max(patience_s / 2, _LEAST_PATIENCE_S)


def _loading_rank(value: object) -> int:
    """A __setstate__ may use the cell's imports, constants and functions, so those are loaded first."""
    cls = type(value)
    if any(cls is simple for simple in (ModuleType, NoneType, bool, int, float, str)):
        return 0
    return 1 if cls is FunctionType or issubclass(cls, type) else 2


class _Stream:
    """Takes one pass's pickles: into the section, or into memory as long as they are small."""

    def __init__(self, progress: Progress, section: SectionWriter | None) -> None:
        self._progress = progress
        self._section = section
        self.held: bytearray | None = None if section else bytearray()

    def write(self, data: Any) -> None:
        self._progress.beats += 1
        if self._section:
            self._section.write(data)
        elif self.held is not None and len(self.held) + memoryview(data).nbytes <= _HELD_BYTES:
            self.held += data
        else:
            self.held = None

    def abandon(self) -> None:
        self._section = self.held = None


class _Saver:
    def __init__(self, namespace: Namespace, variables: Namespace, baseline: Baseline, out_fd: int) -> None:
        self._namespace = namespace
        self._variables = variables
        self._out_fd = out_fd
        self._process = settings.describe_process(baseline)
        self._options = settings.capture_options(variables, baseline)
        self._names = [*variables, *self._options, settings.SOURCES, settings.UNSEEDED]
        self.progress = shared_progress()
        # By position in `_names`.
        self.failures: dict[int, str] = {}

    def write_section(self) -> Saved:
        section = SectionWriter(self._out_fd, self.progress)
        streaming = False
        while True:
            start = section.position
            stream = _Stream(self.progress, section if streaming else None)
            pickler = self._make_pass(stream)
            if pickler is not None and (streaming or stream.held is not None):
                break
            streaming = pickler is not None
            # Its memo is as large as the next one will be.
            del pickler
        section.write(stream.held or b"")
        pickles = Extent(start, section.position - start)
        saved = [(entry, name) for entry, name in enumerate(self._names) if entry not in self.failures]
        names = [name for entry, name in saved if entry < len(self._variables)]
        index = Index(
            pickles=pickles,
            buffers=pickler.buffers.write(section),
            variables=names,
            settings=[name for _, name in saved[len(names) :]],
            process=self._process,
            module_folders=pickler.module_folders,
            runs_user_code=pickler.runs_user_code,
        )
        section.finish(index)
        failures = {self._names[entry]: reason for entry, reason in sorted(self.failures.items())}
        return {"names": list(map(printable, names)), "left_out": settings.worth_reporting(failures)}

    def _make_pass(self, stream: _Stream) -> VariablePickler | None:
        """None if it found entries that cannot be saved."""
        pickler = self._start_pickler(stream)
        complete = True
        for entry, name in enumerate(self._names):
            if entry in self.failures:
                continue
            self.progress.entry = entry
            try:
                # The marker lets the loader find where in the memo this entry begins.
                pickler.dump([name])
                pickler.dump(self._value_of(entry, pickler))
            except BaseException as error:
                if self.progress.writing:
                    raise
                self.failures[entry] = reason_for(error, "saving")
                complete = False
                # The pass goes on only to find the other failures.
                stream.abandon()
                pickler = self._start_pickler(stream)
        self.progress.entry = NO_ENTRY
        return pickler if complete else None

    def _value_of(self, entry: int, pickler: VariablePickler) -> object:
        name = self._names[entry]
        if entry < len(self._variables):
            return self._variables[name]
        if name == settings.SOURCES:
            return settings.sources_of(pickler.filenames)
        return list(pickler.unseeded) if name == settings.UNSEEDED else self._options[name]

    def _start_pickler(self, stream: _Stream) -> VariablePickler:
        """Writes the first pickle, which puts into the memo what the pickler must not write itself."""
        pickler = VariablePickler(stream, self._namespace, self._variables)
        texts = {id(text): text for text in self._variables.values() if type(text) is str and len(text) > _TEXT_PIECE}
        stream.write(pickle.PROTO + b"\x05")
        # The loader supplies its own namespace and builtins for these two.
        for identity in (pickle.NEWTRUE, pickle.NEWFALSE):
            stream.write(identity + pickle.BINPERSID + pickle.MEMOIZE + pickle.POP)
        # The pickler would make a whole copy of each.
        for text in texts.values():
            size = len(text) if text.isascii() else sum(map(len, _encoded_pieces(text)))
            stream.write(pickle.BINUNICODE8 + struct.pack("<Q", size))
            for piece in _encoded_pieces(text):
                stream.write(piece)
            stream.write(pickle.MEMOIZE + pickle.POP)
        stream.write(pickle.NONE + pickle.STOP)
        known = (self._namespace, vars(builtins), *texts.values())
        pickler.memo = {id(value): (position, value) for position, value in enumerate(known)}
        return pickler


def _encoded_pieces(text: str) -> Iterator[bytes]:
    for start in range(0, len(text), _TEXT_PIECE):
        yield text[start : start + _TEXT_PIECE].encode(errors="surrogatepass")
