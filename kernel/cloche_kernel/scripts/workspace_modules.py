"""Makes the user's own modules importable, and always in the version that is on disk."""

import importlib
import os
import site
import sys
from collections.abc import Sequence
from importlib import machinery
from types import CodeType, ModuleType

from cloche_kernel.patching import Function, wraps_function

_SYSTEM_FOLDERS = ("/usr/", "/opt/", sys.prefix + "/", sys.base_prefix + "/")


def is_installed(path: str) -> bool:
    return path.startswith(_SYSTEM_FOLDERS) or "/site-packages" in path or "/dist-packages" in path


def _version_of(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


class _SourceOnlyLoader(machinery.SourceFileLoader):
    """Uses no bytecode cache, which litters the workspace and misses an edit made within the same second."""

    def get_code(self, fullname: str) -> CodeType:
        path = self.get_filename(fullname)
        _loaded[fullname] = (path, _version_of(path))
        return self.source_to_code(self.get_data(path), path)


_loaded: dict[str, tuple[str, tuple[int, int, int] | None]] = {}
_finder_for_user_folder = machinery.FileFinder.path_hook(
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (_SourceOnlyLoader, machinery.SOURCE_SUFFIXES),
    (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
)


def unedited_modules() -> list[str]:
    """The names of the user's modules whose files are as they were when imported."""
    return [name for name, (path, version) in list(_loaded.items()) if _version_of(path) == version]


def _path_hook(folder: str) -> object:
    if is_installed(os.path.abspath(folder) + "/"):
        raise ImportError("left to the standard hook")
    return _finder_for_user_folder(folder)


class _SecondLook:
    """Before an import fails, looks again at folders that may have changed since they were listed."""

    def __init__(self) -> None:
        self._user_site = site.getusersitepackages()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> machinery.ModuleSpec | None:
        entries = [entry for entry in (sys.path if path is None else path) if isinstance(entry, str)]
        folders = [entry for entry in entries if entry == self._user_site or not is_installed(entry + "/")]
        for folder in folders:
            if folder:
                sys.path_importer_cache.pop(folder, None)
        return machinery.PathFinder.find_spec(name, folders, target)


class _OwnTestModule:
    """A test.py in the workspace goes before Python's own test suite, which no library imports."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> machinery.ModuleSpec | None:
        if name != "test":
            return None
        return machinery.PathFinder.find_spec(name, [entry for entry in sys.path if not is_installed(f"{entry}/")])


class WorkspaceModules:
    def __init__(self) -> None:
        self._entries: list[str] = []
        sys.path_hooks.insert(0, _path_hook)  # type: ignore[arg-type]
        sys.meta_path.insert(0, _OwnTestModule())
        sys.meta_path.append(_SecondLook())

        @wraps_function(importlib, "reload")
        def reload_forgotten_module(reload: Function, module: ModuleType) -> object:
            if isinstance(getattr(module, "__loader__", None), _SourceOnlyLoader):
                sys.modules[module.__name__] = module
            return reload(module)

    def start_in(self, folder: str) -> None:
        # Last, so that a file named random.py or pandas.py cannot break the libraries that import those names.
        # The empty entry follows os.chdir.
        sys.path[:] = [entry for entry in sys.path if entry not in self._entries]
        self._entries = [folder, ""]
        sys.path += self._entries

    def forget_edited(self) -> None:
        """Makes the next import run the user's modules again if any has changed, since they may use one another."""
        if any(_version_of(path) != version for path, version in list(_loaded.values())):
            for name in list(_loaded):
                sys.modules.pop(name, None)
            _loaded.clear()
