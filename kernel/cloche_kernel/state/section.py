"""The bytes of a section: a header, a stream of pickles, large buffers, an index and a trailer."""

import json
import mmap
import os
import select
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from cloche_kernel.state.worker import Progress

FORMAT = 1
_MAGIC = b"CLOCHEVR"
_HEADER = struct.Struct("<8sQ")  # The magic and the format.
_TRAILER = struct.Struct("<Q8s")  # The index's length and the magic.
_ALIGNMENT = 64
# A mapping of its own lets a buffer's changed pages be freed with it. Only so many mappings are allowed, though.
OWN_MAPPING_BYTES = 1 << 20

Bytes = bytes | bytearray | memoryview


class DamagedSection(Exception):
    """The section cannot be read at all."""


class Extent(NamedTuple):
    start: int
    length: int


@dataclass
class Index:
    pickles: Extent
    # In the order in which the pickles ask for them. One extent may serve several times.
    buffers: list[Extent]
    variables: list[str]
    settings: list[str]
    process: dict[str, Any]
    # Where the user's top-level modules were found.
    module_folders: list[str]
    runs_user_code: bool


class SectionWriter:
    """Its position is kept in `progress`, so that another worker can go on where one died."""

    def __init__(self, descriptor: int, progress: Progress) -> None:
        self._descriptor = descriptor
        self._progress = progress
        if self.position == 0:
            self.write(_HEADER.pack(_MAGIC, FORMAT))

    @property
    def position(self) -> int:
        return self._progress.written

    def write(self, data: Bytes) -> None:
        rest = memoryview(data).cast("B")
        self._progress.writing = True
        while rest:
            try:
                count = os.write(self._descriptor, rest)
            except BlockingIOError:
                writable = select.poll()
                writable.register(self._descriptor, select.POLLOUT)
                writable.poll()
                continue
            self._progress.written += count
            rest = rest[count:]
        self._progress.writing = False
        self._progress.beats += 1

    def write_buffer(self, pieces: Iterable[Bytes]) -> Extent:
        self.write(bytes(-self.position % _ALIGNMENT))
        start = self.position
        for piece in pieces:
            self.write(piece)
        return Extent(start, self.position - start)

    def finish(self, index: Index) -> None:
        encoded = json.dumps(vars(index), separators=(",", ":")).encode()
        self.write(encoded + _TRAILER.pack(len(encoded), _MAGIC))


class MappedSection:
    """What it hands out stays valid after the descriptor is closed, and writing to it never reaches the file."""

    def __init__(self, descriptor: int, offset: int, length: int) -> None:
        self._descriptor = descriptor
        self._offset = offset
        try:
            self._whole = self._map(Extent(0, length))
            self.index = self._read_index()
        except (OSError, ValueError, TypeError, KeyError, struct.error) as error:
            raise DamagedSection(f"the saved variables cannot be read: {error}") from None

    def pickles(self) -> memoryview:
        return self._map(self.index.pickles)

    def buffer(self, number: int) -> memoryview:
        start, length = extent = self.index.buffers[number]
        return self._map(extent) if length >= OWN_MAPPING_BYTES else self._whole[start : start + length]

    def _map(self, extent: Extent) -> memoryview:
        lead = (self._offset + extent.start) % mmap.PAGESIZE
        mapping = mmap.mmap(
            self._descriptor,
            lead + extent.length,
            flags=mmap.MAP_PRIVATE | mmap.MAP_NORESERVE,
            offset=self._offset + extent.start - lead,
            trackfd=False,
        )
        return memoryview(mapping)[lead:]

    def _read_index(self) -> Index:
        magic, version = _HEADER.unpack_from(self._whole)
        if magic == _MAGIC and version != FORMAT:
            raise ValueError(f"they have format {version}, and this version of Cloche reads format {FORMAT}")
        end = len(self._whole) - _TRAILER.size
        index_length, last_magic = _TRAILER.unpack_from(self._whole, end)
        if magic != _MAGIC or last_magic != _MAGIC or index_length > end:
            raise ValueError("they are damaged or cut short")
        index = Index(**json.loads(bytes(self._whole[end - index_length : end])))
        index.pickles, index.buffers = Extent(*index.pickles), [Extent(*extent) for extent in index.buffers]
        if not all(0 <= start <= start + length <= end for start, length in (index.pickles, *index.buffers)):
            raise ValueError("their index is damaged")
        return index
