"""A plain ipykernel as a contender, on the image's interpreter and packages, with no isolation beyond its root.

The client speaks ZeroMQ directly. Jupyter's own client would add its polling and its event loop to the kernel's times.
"""

import hashlib
import hmac
import json
import secrets
import subprocess
import tempfile
import time
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import zmq

from bench.bubblewrap import in_image
from bench.loopback import HOST, TIMEOUT_S, free_ports

DELIMITER = b"<IDS|MSG>"
CHANNELS = ("shell", "iopub", "stdin", "control", "hb")
GUEST_PACKAGES = "/tmp/packages"
GUEST_CONNECTION_FILE = "/tmp/connection.json"


@dataclass(frozen=True)
class Message:
    kind: str
    parent: str | None
    content: dict[str, Any]


class Kernel:
    def __init__(self, launcher: list[str]) -> None:
        self._key = secrets.token_hex(16)
        self._session = uuid.uuid4().hex
        ports = {f"{channel}_port": port for channel, port in zip(CHANNELS, free_ports(len(CHANNELS)), strict=True)}
        with tempfile.TemporaryFile("w+") as connection:
            json.dump({"ip": HOST, "transport": "tcp", "key": self._key, **ports}, connection)
            connection.seek(0)
            command = [*launcher, "--file", str(connection.fileno()), GUEST_CONNECTION_FILE]
            command += ["python3", "-m", "ipykernel_launcher", "--quiet", "-f", GUEST_CONNECTION_FILE]
            self._process = subprocess.Popen(command, pass_fds=[connection.fileno()], stdout=subprocess.DEVNULL)
        self._shell = self._connect(zmq.DEALER, ports["shell_port"])
        self._iopub = self._connect(zmq.SUB, ports["iopub_port"])
        self._iopub.subscribe(b"")
        self._await_subscription()

    def run(self, code: str) -> str:
        request = self._send("execute_request", {"code": code, "silent": False, "allow_stdin": False})
        result = ""
        while True:
            message = self._receive(self._iopub)
            if message.parent != request:
                continue
            if message.kind == "error":
                raise RuntimeError(f"the cell raised {message.content['ename']}: {message.content['evalue']}")
            if message.kind == "execute_result":
                result = message.content["data"]["text/plain"]
            if message.content.get("execution_state") == "idle":
                break
        while self._receive(self._shell).parent != request:
            pass
        return result

    def close(self) -> None:
        self._shell.close()
        self._iopub.close()
        self._process.kill()
        self._process.wait()

    @staticmethod
    def _connect(kind: int, port: int) -> "zmq.Socket[bytes]":
        channel: zmq.Socket[bytes] = zmq.Context.instance().socket(kind)
        channel.setsockopt(zmq.RECONNECT_IVL, 5)  # The default of 100 ms would count as the kernel's start.
        channel.setsockopt(zmq.RCVTIMEO, TIMEOUT_S * 1000)
        channel.setsockopt(zmq.LINGER, 0)
        channel.connect(f"tcp://{HOST}:{port}")
        return channel

    def _await_subscription(self) -> None:
        """What is published before the subscription arrives is lost, so this waits for the kernel's welcome."""
        deadline = time.monotonic() + TIMEOUT_S
        while not self._iopub.poll(100):
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.close()
                raise RuntimeError("ipykernel did not start")

    def _send(self, kind: str, content: dict[str, Any]) -> str:
        message_id = uuid.uuid4().hex
        header = {
            "msg_id": message_id,
            "msg_type": kind,
            "session": self._session,
            "username": "bench",
            "date": datetime.now(UTC).isoformat(),
            "version": "5.4",
        }
        parts = [json.dumps(header).encode(), b"{}", b"{}", json.dumps(content).encode()]
        signature = hmac.new(self._key.encode(), b"".join(parts), hashlib.sha256).hexdigest().encode()
        self._shell.send_multipart([DELIMITER, signature, *parts])
        return message_id

    @staticmethod
    def _receive(channel: "zmq.Socket[bytes]") -> Message:
        frames = channel.recv_multipart()
        header, parent, _, content = map(json.loads, frames[frames.index(DELIMITER) + 2 :][:4])
        return Message(header["msg_type"], parent.get("msg_id"), content)


@dataclass
class Ipykernel:
    image: Path
    packages: Path
    """A folder with ipykernel and those of its dependencies that the image lacks."""
    name: str = "ipykernel"

    def __post_init__(self) -> None:
        mounted = [*in_image(self.image), "--bind", str(self.packages), GUEST_PACKAGES]
        # The image's packages have their bytecode prebuilt, so these get it too.
        subprocess.run([*mounted, "python3", "-m", "compileall", "-qq", GUEST_PACKAGES], check=False)
        self._launcher = [*mounted, "--setenv", "PYTHONPATH", GUEST_PACKAGES]

    def start(self) -> Kernel:
        return Kernel(self._launcher)
