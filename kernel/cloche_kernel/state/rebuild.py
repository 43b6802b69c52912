"""The functions that a section's pickles call. Their names and arguments are part of the format."""

import abc
import functools
import logging
import marshal
import os
import sys
import tempfile
import typing
from contextlib import suppress
from importlib import import_module
from importlib.util import MAGIC_NUMBER
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from cloche_kernel.state.names import CannotBeCarried
from cloche_kernel.state.seeds import DrawnEntropy


def module(name: str, submodules: str = "") -> ModuleType:
    found = sys.modules.get(name) or import_module(name)
    for submodule in submodules.split():
        if submodule not in sys.modules:
            # The code may never have used it.
            with suppress(Exception):
                import_module(submodule)
    return found


def attribute(module_name: str, name: str) -> object:
    return getattr(module(module_name), name)


def code(magic: bytes, marshalled: bytes) -> object:
    if magic != MAGIC_NUMBER:
        raise CannotBeCarried("it was compiled by another version of Python")
    return marshal.loads(marshalled)


def function(code: CodeType, scope: dict[str, Any] | ModuleType, closure: tuple[CellType, ...] | None) -> FunctionType:
    return FunctionType(code, scope if isinstance(scope, dict) else vars(scope), closure=closure)


def cell() -> CellType:
    return CellType()


def set_attributes(target: object, attributes: dict[str, object]) -> None:
    for name, value in attributes.items():
        setattr(target, name, value)


def cached_function(wrapped: Any, parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(wrapped)


def empty_class(metaclass: type[type], name: str, bases: tuple[type, ...], body: dict[str, object]) -> type:
    """Runs neither the metaclass nor __init_subclass__. What they did is among the attributes that follow."""
    ancestors = {ancestor for base in bases for ancestor in base.__mro__}
    hooks = {}
    for ancestor in ancestors:
        if hook := vars(ancestor).get("__init_subclass__"):
            # A built-in type cannot be changed.
            with suppress(TypeError):
                type.__setattr__(ancestor, "__init_subclass__", classmethod(lambda _cls: None))
                hooks[ancestor] = hook
    try:
        cls = type.__new__(metaclass, name, bases, body)
    finally:
        for ancestor, hook in hooks.items():
            type.__setattr__(ancestor, "__init_subclass__", hook)
    if isinstance(cls, abc.ABCMeta):
        vars(abc)["_abc_init"](cls)
    return cls


def set_class_attributes(cls: type, attributes: dict[str, object]) -> None:
    for name, value in attributes.items():
        type.__setattr__(cls, name, value)


def finish_class(cls: Any, state: tuple[None, dict[str, object], list[type]]) -> None:
    _, attributes, virtual_subclasses = state
    set_class_attributes(cls, attributes)
    for subclass in virtual_subclasses:
        abc.ABCMeta.register(cls, subclass)


def enum_member(cls: type, member_type: Any, arguments: tuple[object, ...]) -> object:
    return member_type.__new__(cls, *arguments)


def type_alias(name: str, value: object, parameters: tuple[Any, ...]) -> object:
    return vars(typing)["TypeAliasType"](name, value, type_params=parameters)


def update_dict(target: object, attributes: dict[str, object]) -> None:
    vars(target).update(attributes)


def drawn_entropy(value: int) -> int:
    return DrawnEntropy(value)


def console_handler(stream: Any, level: int, formatter: logging.Formatter | None, filters: list[Any]) -> object:
    handler = logging.StreamHandler(stream)
    handler.level, handler.formatter, handler.filters = level, formatter, filters
    return handler


def closed_file(name: object, mode: str, buffered: bool) -> object:
    with open(os.devnull, mode.replace("x", "w"), buffering=-1 if buffered else 0) as file:
        binary: Any = getattr(file, "buffer", file)
        getattr(binary, "raw", binary).name = name
    return file


def closed_temporary_file(file: Any, name: str) -> object:
    return tempfile._TemporaryFileWrapper(file, name, delete=False)


def array(buffer: Any, dtype: Any, layout: tuple[Any, int, Any], writable: bool) -> object:
    """`layout` is the shape, the first item's offset in the buffer, and the strides."""
    shape, offset, strides = layout
    rebuilt = module("numpy").ndarray(shape, dtype, buffer, offset, strides)
    if not writable:
        rebuilt.flags.writeable = False
    return rebuilt


def view(base: Any, mapped: bool, dtype: Any, layout: tuple[Any, int, Any], writable: bool) -> object:
    numpy = module("numpy")
    rebuilt: Any = array(numpy.asarray(base).ravel(order="K").view("u1"), dtype, layout, writable)
    if mapped:
        rebuilt = rebuilt.view(numpy.memmap)
        vars(rebuilt).update(vars(base))
    return rebuilt


def mapped_array(path: str, dtype: Any, writable: bool, offset: int, shape: Any, order: str, size: int) -> object:
    # numpy would empty the file if it were opened as it was at first, and would lengthen a short one.
    with open(os.open(path, os.O_RDWR if writable else os.O_RDONLY), "rb") as file:
        if os.fstat(file.fileno()).st_size < offset + size:
            raise CannotBeCarried(f"the file that it maps, {path}, has become shorter")
        rebuilt = module("numpy").memmap(file, dtype, "r+" if writable else "r", offset, shape, order)
    rebuilt.filename = path
    return rebuilt


def arrow_backed_array(cls: type, attributes: dict[str, object]) -> object:
    rebuilt: object = object.__new__(cls)
    vars(rebuilt).update(attributes)
    return rebuilt
