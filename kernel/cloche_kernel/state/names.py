"""Tells the code's own variables from the kernel's, and names types and failures without running the code."""

from collections.abc import Mapping
from typing import Any, TypedDict

Namespace = dict[str, Any]

_MODULE_ATTRIBUTES = frozenset(
    {
        *("__name__", "__doc__", "__package__", "__loader__", "__spec__", "__file__", "__cached__"),
        *("__builtins__", "__builtin__", "__annotations__", "__warningregistry__"),
    }
)
_LONGEST_REASON = 300
_ABSENT = object()


class LeftOut(TypedDict):
    name: str
    reason: str


class CannotBeCarried(Exception):
    """Its message is the whole reason."""


def is_variable(name: object, value: object, hidden: Mapping[str, object]) -> bool:
    if type(name) is not str or name in _MODULE_ATTRIBUTES or hidden.get(name, _ABSENT) is value:
        return False
    # IPython starts these as empty strings without hiding them.
    return not (name in ("_", "__", "___") and type(value) is str and not value)


def variables_of(namespace: Namespace, hidden: Mapping[str, object]) -> Namespace:
    return {name: value for name, value in list(namespace.items()) if is_variable(name, value, hidden)}


def module_of(cls: type) -> str:
    # Through type's own descriptor, because a metaclass can intercept `cls.__module__`.
    try:
        module = vars(type)["__module__"].__get__(cls)
    except AttributeError:
        return ""
    return module if type(module) is str else ""


def type_name(cls: type) -> str:
    """As code would usually spell it: `list`, `Point`, `pandas.DataFrame`."""
    name = str.__str__(vars(type)["__name__"].__get__(cls))
    package = module_of(cls).partition(".")[0].lstrip("_")
    return name if package in ("", "builtins", "main__") else f"{package}.{name}"


def reason_for(error: BaseException, doing: str) -> str:
    if isinstance(error, CannotBeCarried):
        return str(error)[:_LONGEST_REASON]
    # str(error) could be the code's own, and fail or hang in its turn.
    text = next((argument for argument in error.args if type(argument) is str), "")
    if text.startswith("cannot pickle '") and (kind := text.split("'")[1]):
        return f"{with_article(kind.lstrip('_'))} cannot be saved"
    return printable(f"{doing} it raised {type_name(type(error))}{text and ': '}{text}"[:_LONGEST_REASON])


def with_article(noun: str) -> str:
    return f"{'an' if noun[:1].lower() in 'aeio' else 'a'} {noun}"


def printable(text: str) -> str:
    """Without lone surrogates, which UTF-8 cannot hold."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
