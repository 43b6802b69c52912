"""Uploads and downloads on the wire."""

import gzip
import os
import socket
from urllib.parse import unquote

import pytest
from support.api import ENVD, error_message, succeeded
from support.waiting import wait_until

MIB = 2**20


@pytest.mark.parametrize("name", ["page.html", "image.svg", "script.js", "no-extension"])
def test_a_download_is_an_attachment_that_a_browser_will_not_run(box, name):
    box.write(name, "<script>document.title = 'ran'</script>")
    for headers in ({}, {"Range": "bytes=0-9"}):
        reply = box.download(name, headers)
        assert reply.headers["Content-Disposition"].startswith("attachment")
        assert reply.headers["X-Content-Type-Options"] == "nosniff"
        assert reply.headers["Content-Type"] == "application/octet-stream"


@pytest.mark.parametrize(
    "name", ["with space", "表.csv", 'a"b;c', "a\r\nX-Injected: 1", "100%25", "a+b", "back\\slash", "n" * 255]
)
def test_awkward_names_survive_the_round_trip(box, name):
    assert succeeded(box.upload(name, b"text")).json() == [{"name": name, "type": "file", "path": f"/home/user/{name}"}]
    assert box.run(f"import os; os.listdir() == [{name!r}]").text == "True"
    reply = box.download(name)
    assert reply.content == b"text"
    assert "X-Injected" not in reply.headers
    assert unquote(reply.headers["Content-Disposition"].partition("filename*=UTF-8''")[2]) == name


def test_a_name_that_is_not_utf8_does_not_break_a_listing(box):
    run = box.run(r"open(b'bad\xffname', 'w').close()")
    assert list(run.files) == ["/home/user/bad\ufffdname"]
    entries = succeeded(box.rpc("filesystem.Filesystem/ListDir", {"path": "."})).json()["entries"]
    assert [entry["name"] for entry in entries] == ["bad\ufffdname"]


@pytest.mark.parametrize(
    ("asked", "given", "content"),
    [("2-4", "2-4", b"234"), ("7-", "7-9", b"789"), ("-2", "8-9", b"89"), ("8-99", "8-9", b"89"), ("0-0", "0-0", b"0")],
)
def test_a_range(box, asked, given, content):
    box.write("digits", "0123456789")
    reply = succeeded(box.download("digits", {"Range": f"bytes={asked}"}), 206)
    assert (reply.content, reply.headers["Content-Range"]) == (content, f"bytes {given}/10")


def test_ranges_that_cannot_be_served(box):
    box.write("digits", "0123456789")
    past_the_end = succeeded(box.download("digits", {"Range": "bytes=10-"}), 416)
    assert past_the_end.headers["Content-Range"] == "bytes */10"
    whole = succeeded(box.download("digits", {"Range": "lines=1-2"}))
    assert (whole.content, whole.headers["Accept-Ranges"]) == (b"0123456789", "bytes")


def test_a_file_that_does_not_know_its_size(box):
    assert box.read("/proc/version").startswith(b"Linux version")


def test_what_is_not_a_regular_file_is_refused_without_a_hang(box):
    box.check("mkfifo pipe; ln -s loop loop")
    for path in ("pipe", "/dev/zero", "/tmp", "loop"):
        assert error_message(box.download(path), 400), path
        assert box.upload(path, b"text").status_code in (400, 403), path


def test_gzip_uploads(box):
    content = os.urandom(MIB) + bytes(8 * MIB)
    packed = gzip.compress(content, 1)
    succeeded(box.upload("file", packed, {"Content-Encoding": "gzip"}))
    assert box.read("file") == content
    assert "gzip" in error_message(box.upload("file", packed[:-100], {"Content-Encoding": "gzip"}), 400)
    assert box.read("file") == content


def test_a_small_gzip_body_cannot_outgrow_the_quota(api):
    box = api.create({"disk_mb": 16})
    assert error_message(box.upload("file", gzip.compress(bytes(64 * MIB), 1), {"Content-Encoding": "gzip"}), 507)
    assert box.check("ls -A") == ""


def test_multipart_in_any_pieces_with_content_that_resembles_its_boundary(box):
    content = b"\r\n--edg\r\n-edge--\r\n--"
    body = b"".join(
        b'--edge\r\nContent-Disposition: form-data; name="file"; filename="%s"\r\n\r\n%s\r\n' % part
        for part in [(b"/tmp/first", content), (b"folder/empty", b"")]
    )
    body += b"--edge--\r\n"
    kind = {"Content-Type": 'multipart/form-data; boundary="edge"'}
    for size in (1, 7, len(body)):
        pieces = (body[start : start + size] for start in range(0, len(body), size))
        written = succeeded(box.request(ENVD, "POST", "/files", kind, content=pieces)).json()
        assert [item["path"] for item in written] == ["/tmp/first", "/home/user/folder/empty"]
        assert (box.read("/tmp/first"), box.read("folder/empty")) == (content, b"")


def test_one_path_twice_is_refused(box):
    reply = box.request(ENVD, "POST", "/files", files=[("file", ("same", b"1")), ("file", ("same", b"2"))])
    assert "same" in error_message(reply, 400)


def test_an_overwrite_keeps_the_mode(box):
    box.check("echo 'echo old' >script; chmod 750 script")
    box.write("script", "echo new")
    assert box.check("stat -c %a script; ./script") == "750\nnew\n"


@pytest.mark.parametrize("ending", ["close", "half-close"])
def test_an_aborted_upload_leaves_the_earlier_file_and_takes_no_space(box, ending):
    def used():
        return int(box.check("df --output=used -B1 . | tail -n 1"))

    box.write("target", "earlier")
    with box.begin_upload("target", declared=64 * MIB, sent=32 * MIB) as connection:
        wait_until(lambda: used() > 24 * MIB, "the bytes have arrived")
        assert box.read("target") == b"earlier"
        connection.close() if ending == "close" else connection.shutdown(socket.SHUT_WR)
        wait_until(lambda: used() < 8 * MIB, "the space is back")
    assert box.read("target") == b"earlier"
    assert box.check("ls -A") == "target\n"


def test_a_stalled_download_delays_nothing_else(box):
    box.check("truncate -s 1G sparse")
    with box.stream(ENVD, "GET", "/files", params={"path": "sparse"}) as stalled:
        assert stalled.headers["Content-Length"] == str(2**30)
        assert box.run("import time; time.sleep(600)", timeout_s=0.3).error_name == "RunTimeout"
        assert box.read("/etc/passwd").startswith(b"root:")


def test_a_listing_larger_than_one_frame(box):
    box.output("for number in range(20_000): open(f'{number:05}', 'w').close()")
    entries = succeeded(box.rpc("filesystem.Filesystem/ListDir", {"path": "."})).json()["entries"]
    assert [entry["name"] for entry in entries] == [f"{number:05}" for number in range(20_000)]
