"""Adapts other modules, without importing any that the code does not use."""

import functools
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

Function = Callable[..., Any]


def wraps_function(owner: object, name: str) -> Callable[[Function], Function]:
    """Decorates the replacement of owner.name, which is called with the original as its first argument."""

    def install(replacement: Function) -> Function:
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*arguments: Any, **options: Any) -> Any:
            return replacement(original, *arguments, **options)

        if isinstance(owner, ModuleType):
            # Pickle finds a function by this name, and checks that it is the same object.
            wrapper.__module__ = owner.__name__
        setattr(owner, name, wrapper)
        return wrapper

    return install


def when_imported(name: str, adapt: Callable[[Any], None]) -> None:
    """Calls adapt with the module, now if it is loaded and otherwise right after its import."""
    if name in sys.modules:
        _try_to_adapt(sys.modules[name], adapt)
        return
    if _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)
    _watcher.waiting.setdefault(name, []).append(adapt)


def _try_to_adapt(module: ModuleType, adapt: Callable[[Any], None]) -> None:
    # The user may have installed any version, and it must still import.
    try:
        adapt(module)
    except Exception as error:
        print(f"Some of the kernel's features do not work with this {module.__name__}: {error!r}", file=sys.stderr)


class _ImportWatcher:
    def __init__(self) -> None:
        self.waiting: dict[str, list[Callable[[Any], None]]] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self.waiting:
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec is not None and spec.loader is not None:

            @wraps_function(spec.loader, "exec_module")
            def execute_and_adapt(execute: Function, module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:
                    for adapt in self.waiting[name]:
                        _try_to_adapt(module, adapt)

        return spec


_watcher = _ImportWatcher()
