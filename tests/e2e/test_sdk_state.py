"""Forks, snapshots and files-only pauses through both Python SDKs."""

import pytest
from e2b import SandboxException, SandboxState
from support.state import delete_snapshots
from support.waiting import wait_until


@pytest.fixture(autouse=True)
def _no_snapshot_is_left(e2b_server):
    yield
    delete_snapshots(e2b_server)


def keep(sbx, number):
    sbx.run_code(f"kept = {number}")
    sbx.files.write("kept.txt", str(number))


def kept(sbx):
    return sbx.run_code("kept").text, sbx.files.read("kept.txt")


def ids(snapshots):
    return [snapshot.snapshot_id for snapshot in snapshots]


def test_fork(sdk, sbx):
    keep(sbx, 1)
    copies = [*sbx.fork(count=2, timeout=60), *sdk.fork(sbx.sandbox_id)]
    keep(copies[0], 2)
    assert [kept(each) for each in (sbx, *copies)] == [("1", "1"), ("2", "2"), ("1", "1"), ("1", "1")]


def test_snapshots(sdk, sbx):
    keep(sbx, 1)
    first = sbx.create_snapshot()
    keep(sbx, 2)
    named = sdk.create_snapshot(sbx.sandbox_id, name="team/data:v2")
    files_only = sbx.create_snapshot(mode="filesystem")
    assert named.names == ["team/data:v2"]
    assert kept(sbx) == ("2", "2")

    copies = [sdk.create(template) for template in (first.snapshot_id, "team/data:v2", files_only.snapshot_id)]
    assert [kept(copy) for copy in copies] == [("1", "1"), ("2", "2"), (None, "2")]
    other = copies[0].create_snapshot()

    pages = sbx.list_snapshots(limit=2)
    assert ids(pages.next_items()) == ids([files_only, named])
    assert pages.has_next
    assert ids(pages.next_items()) == ids([first])
    assert not pages.has_next
    assert ids(sdk.list_snapshots(name="team/data:v2").next_items()) == ids([named])

    assert [sdk.delete_snapshot(name) for name in ("team/data:v2", "team/data:v2")] == [True, False]
    assert sdk.delete_snapshot(first.snapshot_id) is True
    assert ids(sdk.list_snapshots().next_items()) == ids([other, files_only])
    with pytest.raises(SandboxException, match=r"^404"):
        sdk.create(first.snapshot_id)


def test_pauses_that_keep_only_files(sdk):
    sbx = sdk.create(lifecycle={"on_timeout": {"action": "pause", "mode": "filesystem"}})
    keep(sbx, 1)
    assert sbx.pause(mode="filesystem") is True
    sbx.connect()
    assert kept(sbx) == (None, "1")

    keep(sbx, 2)
    sbx.pause()
    sbx.connect(on_resume="reboot")
    assert kept(sbx) == (None, "2")

    keep(sbx, 3)
    sbx.set_timeout(1)
    wait_until(lambda: sbx.get_info().state == SandboxState.PAUSED, "the lifetime pauses it")
    sbx.connect()
    assert kept(sbx) == (None, "3")
