"""Runs clang-tidy on the sources under src/, or on the files named, skipping those that passed and have not changed.

A pass is recorded as the list of files that the compiler read and one hash over their contents, the compile command,
the configuration and clang-tidy's version.
"""

import functools
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

CLANG_TIDY = "clang-tidy-19"
ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
COMMANDS = BUILD / "compile_commands.json"
PASSES = BUILD / "cache" / "clang-tidy"
# The commands are g++'s, and clang does not know all of its options. Warnings are the real compiler's job.
CLANG_OPTIONS = ["-w", "-Wno-unknown-warning-option", "-Wno-ignored-optimization-argument", "-Qunused-arguments"]


@dataclass(frozen=True)
class Unit:
    source: Path
    directory: Path
    command: str

    @property
    def record(self) -> Path:
        return PASSES / f"{self.source.relative_to(ROOT)}.json"


@functools.cache
def content_hash(path: Path) -> str:
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except FileNotFoundError:
        return "missing"


@functools.cache
def tool_version() -> str:
    return subprocess.run([CLANG_TIDY, "--version"], check=True, capture_output=True, text=True).stdout


def fingerprint(unit: Unit, inputs: list[str]) -> str:
    configurations = [folder / ".clang-tidy" for folder in unit.source.parents if folder.is_relative_to(ROOT)]
    files = [Path(__file__), *configurations, *(unit.directory / name for name in inputs)]
    return hashlib.sha256("\n".join([tool_version(), unit.command, *map(content_hash, files)]).encode()).hexdigest()


def passed_before(unit: Unit) -> bool:
    try:
        record = json.loads(unit.record.read_text())
    except (FileNotFoundError, ValueError):
        return False
    return bool(record["fingerprint"] == fingerprint(unit, record["inputs"]))


def prerequisites(make_rule: str) -> list[str]:
    names = make_rule.replace("\\\n", " ").partition(": ")[2]
    return [re.sub(r"\\(.)", r"\1", name) for name in re.findall(r"(?:\\.|\S)+", names)]


def check(unit: Unit) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        rule = Path(scratch, "inputs.d")
        # clang-tidy strips a plain -MD from the command.
        options = [f"--extra-arg={option}" for option in [*CLANG_OPTIONS, f"-Wp,-MD,{rule}"]]
        command = [CLANG_TIDY, "--quiet", "-p", str(BUILD), *options, str(unit.source)]
        run = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if run.returncode != 0:
            print(run.stdout or run.stderr, end="", flush=True)
            return False
        inputs = prerequisites(rule.read_text())
    unit.record.parent.mkdir(parents=True, exist_ok=True)
    unit.record.write_text(json.dumps({"inputs": inputs, "fingerprint": fingerprint(unit, inputs)}))
    return True


def find_units(places: list[Path]) -> list[Unit]:
    entries = json.loads(COMMANDS.read_text())
    units = {
        entry["file"]: Unit(Path(entry["file"]).resolve(), Path(entry["directory"]), entry["command"])
        for entry in entries
    }
    return [unit for unit in units.values() if any(map(unit.source.is_relative_to, places))]


def main() -> int:
    if not COMMANDS.exists():
        sys.exit(f"{COMMANDS} is missing. Run scripts/setup first.")
    units = find_units([Path(name).resolve() for name in sys.argv[1:]] or [ROOT / "src"])
    if not units:
        sys.exit(f"{COMMANDS} lists no such source")
    # Hashing these now means that an edit made during the run is not recorded as having passed.
    for source in (ROOT / "src").rglob("*.[ch]pp"):
        content_hash(source)
    stale = [unit for unit in units if not passed_before(unit)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(check, stale)).count(False)
    print(f"{len(stale)} checked, {failures} failed, {len(units) - len(stale)} unchanged", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
