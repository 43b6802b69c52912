"""Sizes the thread pools of libraries that were loaded before the sandbox's CPU limit was known."""

import os
import sys
from collections.abc import Mapping
from typing import Any

# What most sandboxes ask for. Any other count starts OpenBLAS's threads at once instead of at their first use.
_USUAL_THREADS = 2
USUAL = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "PYTHON_CPU_COUNT"), str(_USUAL_THREADS))

# While the zygote imports, so that no library starts a thread.
SINGLE_THREADED = {
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
}

_machine_cpu_count = os.cpu_count
_machine_process_cpu_count = os.process_cpu_count
_blas_libraries: list[Any] = []


def prepare_zygote() -> None:
    if "numpy" not in sys.modules:
        return
    import threadpoolctl

    # This also opens each library by its real path. Inside a sandbox the files have other inode numbers, so the
    # loader would not know them by any name that it has not seen here, and threadpoolctl would find no library.
    _blas_libraries[:] = threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers
    for library in _blas_libraries:
        if library.internal_api == "openblas":
            library.set_num_threads(min(_USUAL_THREADS, _usable_cpus()))
    # OpenBLAS has no call that stops its threads, but it does so before a fork, and starts them again on demand.
    if (child := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)


def adopt(variables: Mapping[str, str]) -> None:
    cpus = _count(variables, "PYTHON_CPU_COUNT")
    os.cpu_count = (lambda: cpus) if cpus else _machine_cpu_count
    os.process_cpu_count = (lambda: cpus) if cpus else _machine_process_cpu_count

    usable = _usable_cpus()
    general = _count(variables, "OMP_NUM_THREADS") or usable
    for library in _blas_libraries:
        wanted = min(_count(variables, f"{library.internal_api.upper()}_NUM_THREADS") or general, usable)
        if library.get_num_threads() != wanted:
            library.set_num_threads(wanted)
    if arrow := sys.modules.get("pyarrow"):
        arrow.set_cpu_count(general)


def _usable_cpus() -> int:
    return len(os.sched_getaffinity(0))


def _count(variables: Mapping[str, str], name: str) -> int:
    """Zero if the variable is unset or is no count."""
    first = variables.get(name, "").partition(",")[0]
    return int(first) if first.isdecimal() and len(first) < 6 else 0
