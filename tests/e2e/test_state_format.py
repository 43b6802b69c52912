"""A data directory of format 1 must open in every later release. Never edit these records or that checkpoint."""

import gzip
import json
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from support.api import RawSandbox
from support.server import Server
from support.state import DEFAULT_IMAGE, kept, snapshots
from support.waiting import PATIENCE_S

# What follows the header, of a sandbox with `kept = 5`, that number in kept.txt, and REGION=east.
BODY = gzip.decompress((Path(__file__).with_name("data") / "checkpoint-format-1.gz").read_bytes())
HEADER = f"cloche checkpoint\nformat 1\nimage {DEFAULT_IMAGE.name}\ntaken_at_ms 1700000060000\nvariables 1\n"
SANDBOX_ID, SNAPSHOT_ID = "ehe2bqn13hmz6xffr3mf", "rf8vfrs4a4ehz1k4ghe2"
OPTIONS = {
    "any_image": "false",
    "cpus": "2",
    "disk_mb": "8192",
    "idle_s": "1200",
    "memory_mb": "512",
    "network": "none",
    "on_timeout": "hibernate",
    "output_kb": "16384",
    "pids": "512",
    "public_ports": "false",
    "retain_days": "0",
    "root": "false",
    "run_timeout_s": "300",
    "tier": "native",
    "warm_start": "true",
}
SANDBOX = {
    "template": "code-interpreter-v1",
    "access_token": "access",
    "traffic_token": "traffic",
    "guest": "",
    "image": DEFAULT_IMAGE.name,
    "hibernation_cause": "hibernation",
    "auto_pause_files_only": False,
    "expired": True,
    "metadata": {"label": "old"},
    "started_at_ms": 1700000000000,
    "end_at_ms": 1700000060000,
    "lifetime_s": 300,
    "auto_pause": False,
    "auto_resume": False,
    "masked_host": "",
    "deny_out": [],
    "idempotency_key": "",
    "request_digest": "",
    "paused_at_ms": 1700000060000,
    "profile": "default",
    "hibernated_at_ms": 1700000060000,
    "options": OPTIONS,
}
SNAPSHOT = {
    "name": "mine",
    "sandbox": SANDBOX_ID,
    "created_at_ms": 1700000060000,
    "profile": "default",
    "options": OPTIONS,
}


@pytest.fixture
def unstarted():
    server = Server("--pool-size", "0")
    records = server.data_dir / "records"
    records.mkdir(parents=True)
    with closing(sqlite3.connect(records / "records.db", isolation_level=None)) as database:
        database.execute("PRAGMA user_version = 1")
        for table, key, record in (("sandboxes", SANDBOX_ID, SANDBOX), ("snapshots", SNAPSHOT_ID, SNAPSHOT)):
            database.execute(f"CREATE TABLE {table} (id TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID")
            database.execute(f"INSERT INTO {table} VALUES (?, ?)", (key, json.dumps(record)))
    for name in (f"sandbox-{SANDBOX_ID}", f"snapshot-{SNAPSHOT_ID}"):
        (records / f"{name}.checkpoint").write_bytes(f"{HEADER}size {len(BODY)}\n".encode().ljust(65536, b"\0") + BODY)
    yield server
    server.close()


def test_a_data_directory_of_format_1_opens(unstarted):
    server = unstarted.start()
    box = RawSandbox(
        server.api, {"sandboxID": SANDBOX_ID, "envdAccessToken": "access", "trafficAccessToken": "traffic"}
    )
    info = box.info()
    assert (info["state"], info["memoryMB"], info["metadata"]) == ("paused", 512, {"label": "old"})
    assert [(item["snapshotID"], item["names"]) for item in snapshots(server)] == [(SNAPSHOT_ID, ["mine"])]
    for each in (box, server.api.create(templateID="mine")):
        assert kept(each) == (5, 5)
        assert each.check("echo $REGION") == "east\n"


def test_a_later_format_is_refused_and_left_alone(unstarted):
    records = unstarted.data_dir / "records"
    with closing(sqlite3.connect(records / "records.db")) as database:
        database.execute("PRAGMA user_version = 999")
    before = {path.name: path.read_bytes() for path in records.iterdir()}
    done = subprocess.run(unstarted.command, env=unstarted.env, capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.returncode != 0
    assert "later release" in done.stderr
    assert {path.name: path.read_bytes() for path in records.iterdir()} == before
