"""Measures Cloche beside a plain ipykernel, bubblewrap + Python and a plain loopback copy, and prints Markdown."""

import argparse
import signal
import sys
from pathlib import Path

from bench import latency, memory, report, state, transfer
from bench.bubblewrap import Bubblewrap
from bench.cloche import serve
from bench.contender import Contender
from bench.ipykernel import Ipykernel

MEASURES = ("start", "cell", "memory", "recovery", "fork", "fork-memory", "transfer")
FIRST_RESULT = "Create to first result (ms)"


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--only", nargs="+", choices=MEASURES, default=MEASURES, help="the measures to take")
    add(
        "--rounds",
        type=positive,
        default=10,
        help=f"starts, crashes, forks and turns of {latency.CELLS_PER_TURN} cells",
    )
    add("--pool-size", type=positive, default=2, help="ready sandboxes of the server whose pool is on")
    add("--sandboxes", type=positive, default=50, help="idle sandboxes to weigh; peers start a fifth as many")
    add("--file-mib", type=positive, default=512, help="size of the transferred file")
    add("--transfers", type=positive, default=4, help="round trips of that file")
    add("--binary", type=Path, default=Path("build/cloche"), help="the program to measure")
    add("--image", type=Path, required=True, help=argparse.SUPPRESS)
    add("--ipykernel", type=Path, required=True, help=argparse.SUPPRESS)
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwinding stops the servers and removes their files.

    def wanted(measure: str) -> bool:
        if measure in options.only:
            print(f"==> Measuring: {measure}", file=sys.stderr)
        return measure in options.only

    sections = [report.describe_host()]
    costs: dict[str, report.Samples] = {}
    ipykernel = Ipykernel(options.image, options.ipykernel)
    peers: list[Contender] = [ipykernel, Bubblewrap(options.image)]
    with (
        serve("Cloche, pool on", options.binary, options.image, options.pool_size) as pooled,
        serve("Cloche, pool off", options.binary, options.image, 0) as unpooled,
    ):
        contenders: list[Contender] = [pooled, unpooled, *peers]
        if wanted("start"):
            costs[FIRST_RESULT] = latency.first_result_ms(contenders, options.rounds)
        if wanted("cell"):
            costs["Trivial cell (ms)"] = latency.trivial_cell_ms(contenders, options.rounds, latency.CELL_GAP_S)
            costs["Trivial cell, back to back (ms)"] = latency.trivial_cell_ms(contenders, options.rounds, 0)
        if wanted("memory"):
            costs["Memory per idle sandbox (MiB)"] = {
                each.name: [memory.idle_mib(each, max(1, options.sandboxes // (5 if each in peers else 1)))]
                for each in contenders
            }
        if costs:
            sections.append(report.cost_table(costs, [each.name for each in contenders], ipykernel.name))
        waits: dict[str, report.Samples] = {}
        if wanted("recovery"):
            title = f"Segfault to next result, {state.CRASH_FRAME_MB} MB frame (ms)"
            waits[title] = {pooled.name: state.recovery_ms(pooled, options.rounds)}
        if wanted("fork"):
            title = f"Fork to first result, {state.FORK_FRAME_MB} MB frame (ms)"
            waits[title] = {each.name: state.fork_ms(each, options.rounds) for each in (pooled, unpooled)}
        if waits:
            starts = costs.get(FIRST_RESULT) or latency.first_result_ms([ipykernel], options.rounds)
            baseline = f"{ipykernel.name}'s first result"
            waits = {title: {**samples, baseline: starts[ipykernel.name]} for title, samples in waits.items()}
            sections.append(report.cost_table(waits, [pooled.name, unpooled.name, baseline], baseline))
        if wanted("fork-memory"):
            idle_mib, loaded_mib = (state.forks_mib(unpooled, frame_mb) for frame_mb in (0, state.FORK_FRAME_MB))
            sections.append(report.forks_table(state.FORKS_WEIGHED, state.FORK_FRAME_MB, loaded_mib, idle_mib))
        if wanted("transfer"):
            rates = transfer.transfer_rates(unpooled, options.file_mib, options.transfers)
            sections.append(report.transfer_table(options.file_mib, *rates))
    print(*sections, sep="\n\n")


if __name__ == "__main__":
    main()
