"""Gives a running interpreter the environment that it would have had if it had been started in it."""

import os
import site
import sys
import time
from collections.abc import Mapping
from importlib.machinery import all_suffixes
from typing import NoReturn

from cloche_kernel.python import thread_counts

# Prefixes of the variables that the loader, the interpreter or a preloaded library reads only once.
_READ_AT_START = (
    *("LD_", "GLIBC_TUNABLES", "MALLOC_", "OPENSSL_CONF", "LC_", "PYTHON", "IPYTHON"),
    *("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "MPL", "MATPLOTLIB", "FREETYPE_", "PILLOW_"),
    *("NPY_", "NUMPY_", "OPENBLAS_", "GOTO_", "PANDAS_", "ARROW_", "JE_ARROW_", "MIMALLOC_"),
)
_ADOPTED_ANYWAY = frozenset(
    {
        *("OPENBLAS_NUM_THREADS", "PYTHON_CPU_COUNT", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE"),
        *("PYTHONUNBUFFERED", "PYTHONBREAKPOINT", "PYTHONSTARTUP", "PYTHON_HISTORY", "PYTHON_VERSION"),
    }
)


class Environment:
    def __init__(self, entry: str) -> None:
        self._entry = entry
        self._at_start = dict(os.environ)
        self._chart_settings = _chart_settings(self._at_start)
        self._user_site = site.getusersitepackages()
        # Python leaves out a user site that does not exist yet, and would miss the first package installed there.
        if site.ENABLE_USER_SITE and self._user_site not in sys.path:
            system_sites = [sys.path.index(folder) for folder in site.getsitepackages() if folder in sys.path]
            sys.path.insert(min(system_sites, default=len(sys.path)), self._user_site)

    def can_adopt(self, variables: Mapping[str, str], *, forked: bool) -> bool:
        """False if only a new interpreter can honour these variables, or the files in this sandbox."""
        if any(_is_read_at_start(name, variables.get(name)) for name in self._changed_in(variables)):
            return False
        old_folders, folders = set(_python_path(self._at_start)), set(_python_path(variables))
        # The zygote never saw this sandbox's files.
        unseen_folders = folders | {self._user_site} if forked else folders - old_folders
        if not old_folders <= folders or any(map(_changes_start_up, unseen_folders)):
            return False
        return not forked or _chart_settings(variables) == self._chart_settings

    def adopt(self, variables: Mapping[str, str]) -> None:
        changed = self._changed_in(variables)
        restore({name: variables.get(name) for name in changed})
        folders = _python_path(variables)
        sys.path[:] = [*folders, *(entry for entry in sys.path if entry not in folders)]
        for folder in (*folders, self._user_site):
            sys.path_importer_cache.pop(folder, None)
        if "PYTHONDONTWRITEBYTECODE" in changed:
            sys.dont_write_bytecode = bool(variables.get("PYTHONDONTWRITEBYTECODE"))
        thread_counts.adopt(variables)
        self._at_start = dict(variables)

    def rehearse(self) -> None:
        """Takes the path of a real adoption. The one that follows it before any cell leaves no trace of this."""
        variables = self._at_start | thread_counts.USUAL
        if self.can_adopt(variables, forked=True):
            self.adopt(variables)

    def _changed_in(self, variables: Mapping[str, str]) -> set[str]:
        return {name for name, _ in variables.items() ^ self._at_start.items()}

    def start_cold(self, variables: Mapping[str, str]) -> NoReturn:
        os.execve(sys.executable, [sys.executable, "-P", self._entry], variables)


def override(variables: Mapping[str, str], previous: dict[str, str | None]) -> None:
    """Sets variables for one run. Fills previous as it goes, so that a failure half way can be undone."""
    for name, value in variables.items():
        old_value = os.environ.get(name)
        os.environ[name] = value
        previous[name] = old_value
    if "TZ" in variables:
        time.tzset()


def restore(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if "TZ" in variables:
        time.tzset()


def _is_read_at_start(name: str, value: str | None) -> bool:
    if name == "PYTHONIOENCODING":
        return (value or "utf8").lower().replace("-", "") != "utf8"
    return name in ("HOME", "LANG") or (name.startswith(_READ_AT_START) and name not in _ADOPTED_ANYWAY)


def _python_path(variables: Mapping[str, str]) -> list[str]:
    folders = variables.get("PYTHONPATH")
    return [os.path.abspath(folder) for folder in folders.split(os.pathsep)] if folders else []


def _changes_start_up(folder: str) -> bool:
    """Whether a folder on the module path holds code that runs at start, or another version of a loaded module."""
    try:
        entries = os.listdir(folder)
    except NotADirectoryError:
        return True  # An archive, which may hold anything.
    except OSError:
        return False
    for entry in entries:
        name, dot, suffix = entry.partition(".")
        if entry.endswith(".pth") or name in ("sitecustomize", "usercustomize"):
            return True
        if name in sys.modules and (not dot or dot + suffix in all_suffixes()):
            return True
    return False


def _chart_settings(variables: Mapping[str, str]) -> list[bytes | None]:
    """The files that matplotlib reads on import."""
    settings = variables.get("XDG_CONFIG_HOME") or f"{variables.get('HOME')}/.config"
    folder = variables.get("MPLCONFIGDIR") or f"{settings}/matplotlib"
    return [_start_of(path) for path in ("matplotlibrc", f"{folder}/matplotlibrc", f"{folder}/stylelib")]


def _start_of(path: str) -> bytes | None:
    """None if there is no such file, and nothing for one that cannot be read."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return None
    try:
        return os.read(descriptor, 1 << 16)
    except OSError:
        return b""
    finally:
        os.close(descriptor)
