"""Carries the globals of the user's own modules. Importing one again would only give its first values."""

import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType

from cloche_kernel.scripts import workspace_modules

_SEPARATOR = ":"


def capture() -> dict[str, object]:
    """By `module:name`. An edited module has none, since the new kernel will import its new text."""
    data = {}
    for module_name in workspace_modules.unedited_modules():
        module = sys.modules.get(module_name)
        if type(module) is not ModuleType:
            continue
        attributes = {name: value for name, value in vars(module).items() if not name.startswith("__")}
        # The import makes these anew, and a saved copy would no longer be the one that they hold.
        held = {
            id(part) for value in attributes.values() for part in _held_by(value, module_name) if _has_identity(part)
        }
        for name, value in attributes.items():
            if not callable(value) and type(value) not in (ModuleType, object) and id(value) not in held:
                data[f"{module_name}{_SEPARATOR}{name}"] = value
    return data


def is_entry(name: str) -> bool:
    return _SEPARATOR in name


def restore(entry: str, value: object) -> None:
    module_name, _, name = entry.partition(_SEPARATOR)
    if module := sys.modules.get(module_name):
        vars(module)[name] = value


def _has_identity(value: object) -> bool:
    return value is not None and type(value) not in (bool, int, float, str, bytes)


def _held_by(definition: object, module_name: str) -> Iterator[object]:
    if type(definition) is FunctionType:
        yield from (*(definition.__defaults__ or ()), *(definition.__kwdefaults__ or {}).values())
    elif isinstance(definition, type) and definition.__module__ == module_name:
        for attribute in vars(definition).values():
            yield from _held_by(attribute, module_name) if type(attribute) is FunctionType else [attribute]
