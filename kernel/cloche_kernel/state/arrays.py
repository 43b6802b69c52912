"""Reduces numpy, pandas and Arrow data so that it is written from where it lies, and can be mapped back."""

import ctypes
import mmap
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pickle import PickleBuffer
from typing import Any

from cloche_kernel.state import rebuild
from cloche_kernel.state.definitions import Reduction
from cloche_kernel.state.section import OWN_MAPPING_BYTES, Bytes, Extent, SectionWriter

_SMALLEST_OUT_OF_BAND = 16 << 10
_PIECE_BYTES = 1 << 20


class Buffers:
    """The large buffers that the pickles refer to. None is written until it is known to be needed."""

    def __init__(self) -> None:
        self._wanted: list[PickleBuffer] = []
        self._scattered: dict[PickleBuffer, Iterable[Bytes]] = {}

    def stand_in_for(self, pieces: Iterable[Bytes]) -> PickleBuffer:
        token = PickleBuffer(bytearray())
        self._scattered[token] = pieces
        return token

    def keep_in_band(self, buffer: PickleBuffer) -> bool:
        if buffer not in self._scattered and buffer.raw().nbytes < _SMALLEST_OUT_OF_BAND:
            return True
        self._wanted.append(buffer)
        return False

    def write(self, section: SectionWriter) -> list[Extent]:
        extents = []
        written: dict[object, Extent] = {}
        for buffer in self._wanted:
            pieces = self._scattered.get(buffer)
            place = buffer if pieces else _place_of(buffer.raw()) or buffer
            if place not in written:
                written[place] = section.write_buffer(pieces or [buffer.raw()])
            extents.append(written[place])
        return extents


def _place_of(memory: memoryview) -> object:
    """Equal for buffers that can be stored once: each will get its own mapping, or none can be changed."""
    numpy = sys.modules.get("numpy")
    if numpy and (memory.readonly or memory.nbytes >= OWN_MAPPING_BYTES):
        return _address(numpy.frombuffer(memory, "u1")), memory.nbytes
    return None


class ArrayReducer:
    def __init__(self, variables: Iterable[Any], buffers: Buffers) -> None:
        self._buffers = buffers
        self._numpy: Any = sys.modules.get("numpy")
        array_types = (self._numpy.ndarray, self._numpy.memmap) if self._numpy else ()
        arrays = {id(value): value for value in variables if any(type(value) is cls for cls in array_types)}
        users = Counter(id(self._base_of(array)) for array in arrays.values())
        # Only between variables. Inside pandas, arrays share memory until one is changed, and must not stay joined.
        self._joined = {identity for identity, array in arrays.items() if users[id(self._base_of(array))] > 1}
        # Memory that a buffer points into, and that nothing else may be holding.
        self._lenders: list[object] = []

    def reducer_for(self, cls: type) -> Callable[[Any], Reduction] | None:
        if self._numpy and (cls is self._numpy.ndarray or cls is self._numpy.memmap):
            return self._reduce_array
        for module, name, reducer in (
            ("pandas.core.internals.blocks", "Block", _reduce_block),
            ("pandas.core.internals.managers", "SingleBlockManager", _reduce_series_manager),
            ("pandas.core.arrays.arrow.array", "ArrowExtensionArray", _reduce_arrow_backed),
            ("pyarrow", "Buffer", _reduce_arrow_buffer),
        ):
            if issubclass(cls, getattr(sys.modules.get(module), name, ())):
                return reducer
        return None

    def _base_of(self, array: Any) -> Any:
        while isinstance(array.base, self._numpy.ndarray):
            array = array.base
        return array

    def _reduce_array(self, array: Any) -> Reduction:
        if array.dtype.hasobject or array.nbytes == 0:
            return NotImplemented
        base, writable = self._base_of(array), array.flags.writeable
        mapped = type(array) is self._numpy.memmap and self._maps_a_file(base)
        if base is not array and (mapped or id(array) in self._joined) and self._can_lend(base, writable):
            layout = (array.shape, _address(array) - _address(base), array.strides)
            return rebuild.view, (base, mapped, array.dtype, layout, writable)
        if mapped and base is array:
            order = "C" if array.flags.c_contiguous else "F"
            path = os.fspath(array.filename)
            return rebuild.mapped_array, (path, array.dtype, writable, array.offset, array.shape, order, array.nbytes)

        reaches = [(extent - 1) * stride for extent, stride in zip(array.shape, array.strides, strict=True)]
        before, span = -sum(reach for reach in reaches if reach < 0), sum(map(abs, reaches)) + array.itemsize
        if span <= array.nbytes:
            # No gaps: contiguous in some order, or broadcast.
            self._lenders.append(array)
            memory = PickleBuffer((ctypes.c_char * span).from_address(_address(array) - before))
            return rebuild.array, (memory, array.dtype, (array.shape, before, array.strides), writable)
        # Gathered in the order in which it lies, so that a table's columns stay contiguous.
        axes = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
        strides, step = [0] * array.ndim, array.itemsize
        for axis in reversed(axes):
            strides[axis], step = step, step * array.shape[axis]
        pieces = _pieces_of(array.transpose(axes))
        small = array.nbytes < _SMALLEST_OUT_OF_BAND
        gathered = bytearray().join(pieces) if small else self._buffers.stand_in_for(pieces)
        return rebuild.array, (gathered, array.dtype, (array.shape, 0, tuple(strides)), writable)

    def _can_lend(self, base: Any, writable: bool) -> bool:
        plain = type(base) in (self._numpy.ndarray, self._numpy.memmap) and not base.dtype.hasobject
        return bool(plain and base.flags.forc and (base.flags.writeable or not writable))

    def _maps_a_file(self, array: Any) -> bool:
        """Whether the file has its data. Changes in mode "c" stay in memory."""
        if type(array) is not self._numpy.memmap or not isinstance(array.base, mmap.mmap):
            return False
        return array.mode != "c" and array.filename is not None and os.path.isfile(array.filename)


def _address(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


def _pieces_of(array: Any) -> Iterator[bytes]:
    if array.nbytes <= _PIECE_BYTES or array.ndim == 0:
        yield array.tobytes()
    elif rows := _PIECE_BYTES // (array.nbytes // len(array)):
        yield from (array[start : start + rows].tobytes() for start in range(0, len(array), rows))
    else:
        for row in range(len(array)):
            yield from _pieces_of(array[row, ...])


def _reduce_block(block: Any) -> Reduction:
    # Two tables may hold the very same array, and pickling forgets that a write must copy it first.
    make, (values, *placement) = block.__reduce__()
    return make, (values[:], *placement)


def _reduce_series_manager(manager: Any) -> Reduction:
    return type(manager), (manager.blocks[0], manager.axes[0])


def _reduce_arrow_backed(array: Any) -> Reduction:
    chunks = array._pa_array
    # pandas' own way copies the data, which is worth it only for a small part of large buffers.
    if chunks.nbytes * 2 < chunks.get_total_buffer_size() or type(array).__module__ == "__main__":
        return NotImplemented
    return rebuild.arrow_backed_array, (type(array), vars(array) | {"_cache": {}})


def _reduce_arrow_buffer(buffer: Any) -> Reduction:
    return sys.modules["pyarrow"].py_buffer, (PickleBuffer(memoryview(buffer).toreadonly()),)
