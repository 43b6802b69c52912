"""Clones the kernel through libconfine.so, unseen by the code, and lets a clone call on the agent."""

import _imp
import _random
import _socket
import _thread
import array
import ctypes
import os
import random
import threading
from collections.abc import Sequence
from dataclasses import dataclass

LIBRARY = "/opt/cloche/libconfine.so"
_AFTER_FORK = ctypes.cast(ctypes.pythonapi.PyOS_AfterFork_Child, ctypes.c_void_p)
_GENERATOR: random.Random = vars(random)["_inst"]
_LONGEST_PACKET = 4096
_INT = "i"


class _Call(ctypes.Structure):
    """CloneCall in src/confine/standby.cpp."""

    _fields_ = (
        ("python_threads", ctypes.c_void_p),
        ("after_fork", ctypes.c_void_p),
        ("python_thread_count", ctypes.c_uint32),
        ("address", ctypes.c_uint32),
        ("takes_over", ctypes.c_bool),
        ("native_threads", ctypes.c_bool),
        ("busy_threads", ctypes.c_bool),
    )


@dataclass(frozen=True, slots=True)
class Made:
    """What the kernel learns of its clone."""

    pid: int
    native_threads: bool
    busy_threads: bool


@dataclass(frozen=True, slots=True)
class Woken:
    """What a clone learns when the agent has a use for it."""

    address: int
    takes_over: bool
    lost_threads: bool


class Cloner:
    def __init__(self) -> None:
        try:
            self._clone = ctypes.PyDLL(LIBRARY).cloche_clone_kernel
        except OSError as error:
            self._failure: str | None = f"this image cannot load {error}"
        else:
            self._failure = None

    def clone(self, address: int = 0) -> Made | Woken:
        """Makes a standby or, given the agent's address, a throw-away copy. Returns twice, or raises OSError."""
        if self._failure:
            raise OSError(0, self._failure)
        call = _Call(address=address)
        threaded = _thread._count() > 0
        result = self._clone_among_threads(call) if threaded else self._clone(ctypes.byref(call))
        if result < 0:
            raise OSError(-result, os.strerror(-result))
        if result == 0:
            return Woken(call.address, call.takes_over, threaded)
        return Made(result, call.native_threads, call.busy_threads)

    def _clone_among_threads(self, call: _Call) -> int:
        """Only here does a clone need Python's own repairs after a fork, and with them come the fork handlers."""
        threads = array.array(_INT, (thread.native_id or 0 for thread in other_threads()))
        call.python_threads, call.python_thread_count = threads.buffer_info()
        call.after_fork = _AFTER_FORK
        # One of the handlers reseeds it.
        generator, spare_gauss = _random.Random.getstate(_GENERATOR), vars(_GENERATOR)["gauss_next"]
        # The repairs end by releasing this lock.
        _imp.acquire_lock()
        result: int = self._clone(ctypes.byref(call))
        if result != 0:
            _imp.release_lock()
        else:
            _random.Random.setstate(_GENERATOR, generator)
            vars(_GENERATOR)["gauss_next"] = spare_gauss
        return result


def other_threads() -> list[threading.Thread]:
    """Those that Python code started. A dummy stands for a native thread that once called into Python."""
    main = threading.main_thread()
    return [each for each in threading.enumerate() if each is not main and not isinstance(each, threading._DummyThread)]


def visit_agent(address: int, gifts: Sequence[int] = ()) -> _socket.socket:
    """Comes to a rendezvous, as src/agent/run/rendezvous.hpp describes. The code may have patched `socket`."""
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    try:
        connection.setblocking(True)
        connection.connect(f"\0cloche-{address}")
        rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, array.array(_INT, gifts))] if gifts else []
        connection.sendmsg([array.array(_INT, [os.getpid()])], rights)
    except BaseException:
        connection.close()
        raise
    return connection


def decline_visit(address: int) -> None:
    """Spares the agent its wait for a clone that could not be made."""
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    connection.connect_ex(f"\0cloche-{address}")
    connection.close()


def receive_with_descriptor(connection: _socket.socket) -> tuple[bytes, int]:
    descriptors = array.array(_INT)
    room = _socket.CMSG_LEN(descriptors.itemsize)
    data, ancillary, _, _ = connection.recvmsg(_LONGEST_PACKET, room, _socket.MSG_CMSG_CLOEXEC)
    if not ancillary:
        raise OSError("the agent sent no descriptor")
    descriptors.frombytes(ancillary[0][2])
    return data, descriptors[0]
