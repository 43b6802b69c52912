"""Everything that a run shows: stdout, stderr and results, delivered in the order in which they were made."""

import io
import select
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, BinaryIO

from cloche_kernel.channel import Channel, private_copy, wait_until_read
from cloche_kernel.results import encode_result

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class Output:
    """The agent reads two pipes and a socket, so it only knows their order if one at a time holds data."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self.last_written = 0
        # Copies of descriptors 1 and 2, which outlast whatever the code does to the originals.
        self.pipes: dict[int, int] = {}
        self.stdout = _TextStream(_Pipe(self, 1, "<stdout>"))
        self.stderr = _TextStream(_Pipe(self, 2, "<stderr>"))

    def open(self) -> None:
        self.pipes = {descriptor: private_copy(descriptor) for descriptor in (1, 2)}

    def switch_to(self, descriptor: int) -> None:
        if self.last_written in self.pipes:
            wait_until_read(self.pipes[self.last_written])
        self.last_written = descriptor

    def send_result(self, formats: Mapping[str, object], *, main: bool) -> None:
        if self._channel.in_forked_child():
            print(formats.get("text/plain", ""), file=sys.stdout)
            return
        line, complaints = encode_result(formats, main=main)
        self.stderr.writelines(complaints)
        self._channel.send_in_run(line)
        # No code runs after the main result, so no output can overtake it.
        if not main and self._channel.running:
            wait_until_read(self._channel.descriptor, is_socket=True)


class _Pipe(io.FileIO):
    def __init__(self, output: Output, descriptor: int, name: str) -> None:
        super().__init__(descriptor, "wb", closefd=False)
        self.name = name
        self._output = output
        self._descriptor = descriptor

    @property
    def raw(self) -> "_Pipe":
        return self

    def write(self, data: "ReadableBuffer", /) -> int:
        if self._output.last_written != self._descriptor:
            self._output.switch_to(self._descriptor)
        written = super().write(data) or 0
        if type(data) is bytes and written == len(data):
            return written
        # Callers expect a buffered stream, which never writes only a part.
        whole = memoryview(data).cast("B")
        while written < len(whole):
            select.select([], [self._descriptor], [])
            written += super().write(whole[written:]) or 0
        return written

    def seekable(self) -> bool:
        # In the zygote the descriptor may be a file, and the answer is remembered.
        return False

    def close(self) -> None:
        """Stays open for later cells. A discarded wrapper around sys.stdout.buffer closes it too."""


class _TextStream(io.TextIOWrapper):
    mode = "w"

    def __init__(self, pipe: _Pipe) -> None:
        self._pipe = pipe
        super().__init__(pipe, encoding="utf-8", errors="backslashreplace", write_through=True)

    def detach(self) -> BinaryIO:
        """Hands out the buffer but stays usable, for later cells and for handlers that hold this stream."""
        return self._pipe
