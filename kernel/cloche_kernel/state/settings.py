"""Carries what cells change outside their variables: the process's surroundings and the libraries' options."""

import linecache
import logging
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Self

from cloche_kernel.state import module_data, seeds
from cloche_kernel.state.names import LeftOut, Namespace, printable

SOURCES = "source of cells"
UNSEEDED = "unseeded generators"


@dataclass(frozen=True, slots=True)
class Baseline:
    """How the kernel was configured. Only differences from it are carried, since a copy may be configured anew."""

    environment: dict[str, str]
    path: list[str]
    warning_filters: list[Any]

    @classmethod
    def capture(cls) -> Self:
        return cls(dict(os.environ), list(sys.path), list(warnings.filters))


def describe_process(baseline: Baseline) -> dict[str, Any]:
    """What must be in place before any variable is loaded, as JSON."""
    try:
        folder = os.getcwd()
    except OSError:
        folder = None
    before, now = baseline.environment, dict(os.environ)
    path = [os.fspath(entry) for entry in sys.path if isinstance(entry, str | os.PathLike)]
    kept = [position for position, entry in enumerate(path) if entry in baseline.path]
    first_kept = kept[0] if kept else len(path)
    # An entry that the baseline has further back was put in front on purpose.
    if kept and path[first_kept] != baseline.path[0] and baseline.path[0] in path:
        first_kept = path.index(baseline.path[0])
    return {
        "cwd": folder,
        "environment": {name: [before.get(name), now.get(name)] for name, _ in before.items() ^ now.items()},
        "path_front": path[:first_kept],
        "path_back": [entry for entry in path[first_kept:] if entry not in baseline.path],
        "path_removed": [entry for entry in baseline.path if entry not in path],
        "recursion_limit": sys.getrecursionlimit(),
    }


def restore_process(process: dict[str, Any]) -> list[LeftOut]:
    for name, (configured, value) in process["environment"].items():
        # What this sandbox was given in place of the old configuration wins.
        if os.environ.get(name) in (configured, None):
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
    if "TZ" in process["environment"]:
        time.tzset()
    kept = [entry for entry in sys.path if entry not in process["path_removed"]]
    sys.path[:] = [*process["path_front"], *kept, *process["path_back"]]
    sys.setrecursionlimit(process["recursion_limit"])
    try:
        if process["cwd"] is not None:
            os.chdir(process["cwd"])
    except OSError as error:
        return [{"name": "working directory", "reason": f"{process['cwd']} cannot be entered: {error.strerror}"}]
    return []


def capture_options(variables: Namespace, baseline: Baseline) -> dict[str, object]:
    """Those that differ from a new kernel's, by the name under which a loss is reported."""
    captures: dict[str, Callable[[], object]] = {
        "seeded generators": seeds.seeded_states,
        "pandas options": _pandas_options,
        "matplotlib settings": _chart_settings,
        "numpy options": _numpy_options,
        "decimal context": _decimal_context,
        "warning filters": lambda: _warning_filters(baseline),
        "logging settings": lambda: _logging_settings(variables),
    }
    options = {}
    for name, capture in captures.items():
        # The user may have installed a version that keeps them elsewhere.
        with suppress(Exception):
            if value := capture():
                options[name] = value
    with suppress(Exception):
        options |= module_data.capture()
    return options


def restore_option(name: str, value: Any) -> None:
    if module_data.is_entry(name):
        module_data.restore(name, value)
    else:
        _RESTORERS[name](value)


def worth_reporting(failures: dict[str, str]) -> list[LeftOut]:
    """Not the globals of modules: a lock or a connection there is simply made again by the import."""
    names = [name for name in failures if not module_data.is_entry(name)]
    return [{"name": printable(name), "reason": failures[name]} for name in names]


def sources_of(filenames: set[str]) -> dict[str, list[str]]:
    return {name: linecache.getlines(name) for name in list(linecache.cache) if name in filenames}


def _restore_sources(sources: dict[str, list[str]]) -> None:
    for name, lines in sources.items():
        linecache.cache[name] = (sum(map(len, lines)), None, lines, name)


def _differences(current: Iterable[tuple[str, Any]], default: Callable[[str], Any]) -> dict[str, object]:
    return {key: value for key, value in current if value is not default(key) and value != default(key)}


def _pandas_options() -> dict[str, object]:
    if not (config := sys.modules.get("pandas._config.config")):
        return {}
    # Read directly, because get_option searches and warns.
    current = []
    for key in config._registered_options:
        value = config._global_config
        for part in key.split("."):
            value = value[part]
        current.append((key, value))
    return _differences(current, lambda key: config._registered_options[key].defval)


def _restore_pandas_options(options: dict[str, object]) -> None:
    with warnings.catch_warnings(action="ignore"):
        for key, value in options.items():
            import_module("pandas").set_option(key, value)


def _chart_settings() -> dict[str, object]:
    if not (matplotlib := sys.modules.get("matplotlib")):
        return {}
    # The kernel chooses the backend, and reading it through rcParams would start one.
    current = [item for item in dict.items(matplotlib.rcParams) if item[0] not in ("backend", "backend_fallback")]
    return _differences(current, lambda key: dict.get(matplotlib.rcParamsOrig, key))


def _restore_chart_settings(settings: dict[str, object]) -> None:
    dict.update(import_module("matplotlib").rcParams, settings)


def _numpy_options() -> object:
    numpy = sys.modules.get("numpy")
    return numpy and (numpy.get_printoptions(), numpy.geterr())


def _restore_numpy_options(options: tuple[dict[str, Any], dict[str, Any]]) -> None:
    numpy = import_module("numpy")
    numpy.set_printoptions(**options[0])
    numpy.seterr(**options[1])


def _decimal_context() -> object:
    if not (decimal := sys.modules.get("decimal")):
        return None
    context, default = decimal.getcontext(), decimal.DefaultContext
    fields = ("prec", "rounding", "Emin", "Emax", "traps")
    return context if any(getattr(context, field) != getattr(default, field) for field in fields) else None


def _warning_filters(baseline: Baseline) -> list[Any]:
    # Libraries add filters of the other kinds as they load, and carrying those would import them for nothing.
    added = [entry for entry in warnings.filters if entry not in baseline.warning_filters]
    return [entry for entry in added if entry[0] in ("ignore", "error") or entry[2].__module__ == "builtins"]


def _restore_warning_filters(filters: list[Any]) -> None:
    vars(warnings)["filters"][:] = [*filters, *(entry for entry in warnings.filters if entry not in filters)]
    vars(warnings)["_filters_mutated"]()


def _logging_settings(variables: Namespace) -> list[Any]:
    """The levels and console handlers of the root logger and of loggers in variables."""
    loggers = {value for value in variables.values() if type(value) is logging.Logger}
    if logging.root.handlers or logging.root.level != logging.WARNING:
        loggers.add(logging.root)
    return [
        (logger, logger.level, logger.propagate, [handler for handler in logger.handlers if _is_console(handler)])
        for logger in loggers
    ]


def _is_console(handler: logging.Handler) -> bool:
    return type(handler) is logging.StreamHandler and handler.stream in (sys.stdout, sys.stderr)


def _restore_logging(settings: list[Any]) -> None:
    for logger, level, propagate, handlers in settings:
        logger.setLevel(level)
        logger.propagate = propagate
        # A library's logger has got its handlers from the import.
        if not any(map(_is_console, logger.handlers)):
            logger.handlers += handlers


_RESTORERS: dict[str, Callable[[Any], None]] = {
    SOURCES: _restore_sources,
    "seeded generators": seeds.restore_states,
    "pandas options": _restore_pandas_options,
    "matplotlib settings": _restore_chart_settings,
    "numpy options": _restore_numpy_options,
    "decimal context": lambda context: import_module("decimal").setcontext(context),
    "warning filters": _restore_warning_filters,
    "logging settings": _restore_logging,
}
