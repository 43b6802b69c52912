"""Encodes a bundle of formats as a result line that the agent and the server will accept."""

import binascii
from collections.abc import Mapping

from cloche_kernel.channel import MAX_LINE_BYTES, encode, shorten
from cloche_kernel.strict_json import NotJsonError, to_strict_json

TABLE = "application/vnd.cloche.table+json"
CHART = "application/vnd.cloche.chart+json"
TRUNCATED = "application/vnd.cloche.truncated+json"

MAX_TEXT_CHARS = 1_000_000
_MAX_JSON_VALUES = 1_000_000
_ENVELOPE_BYTES = 100


class Strict:
    """Marks a value as strict JSON already, which saves walking it again."""

    def __init__(self, value: object) -> None:
        self.value = value


def encode_result(formats: Mapping[str, object], *, main: bool) -> tuple[bytes, list[str]]:
    """Returns the line, and a line of explanation for each format that is not in it."""
    members: dict[str, bytes] = {}
    complaints = []
    for mime_type, value in formats.items():
        try:
            members[mime_type] = encode(str(mime_type)) + b":" + encode(_transportable(str(mime_type), value))
        except NotJsonError as error:
            complaints.append(f"The {mime_type} form of a result was left out: {error}.\n")

    while sum(len(member) + 1 for member in members.values()) > MAX_LINE_BYTES - _ENVELOPE_BYTES:
        largest = max(members, key=lambda mime_type: len(members[mime_type]))
        complaints.append(
            f"The {largest} form of a result was left out: it has {len(members.pop(largest)) / 2**20:.1f} MiB, "
            f"and a result may have {MAX_LINE_BYTES >> 20} MiB. Save it to a file instead.\n"
        )

    head = b'{"event":"result","main":%b,"formats":{' % (b"true" if main else b"false")
    return head + b",".join(members.values()) + b"}}", complaints


def _transportable(mime_type: str, value: object) -> object:
    if isinstance(value, Strict):
        return value.value
    if isinstance(value, bytes | bytearray):
        if not mime_type.startswith("text/") and not mime_type.endswith(("xml", "javascript")):
            return binascii.b2a_base64(value, newline=False).decode()
        value = value.decode("utf-8", "replace")
    if isinstance(value, str):
        return shorten(value, MAX_TEXT_CHARS) if mime_type == "text/plain" else value
    if mime_type.startswith(("text/", "image/")):
        raise NotJsonError(f"it must be text, not {type(value).__name__}")
    return to_strict_json(value, max_values=_MAX_JSON_VALUES)
