"""The command and the versions that made a head, for its card."""

import importlib.metadata
import inspect
import os
import platform
import shlex
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from upath import UPath

from store.messages.errors import flag_name
from store.options.signatures import repeatable_options

__all__ = ["command_line", "provenance", "recorded", "versions"]

P = ParamSpec("P")
T = TypeVar("T")

_LIBRARIES = (
    "skyembed",
    "torch",
    "timm",
    "numpy",
    "scikit-learn",
    "faiss-cpu",
    "polars",
    "astropy",
    "pillow",
)
_REPEATED = ("store", "features")
_POSITIONAL = ("kind", "config", "head")

_command: ContextVar[str | None] = ContextVar("command", default=None)


def versions() -> dict[str, str]:
    """Of Python, and of those installed libraries that can change a result."""
    found = {
        name: installed.version
        for name in _LIBRARIES
        for installed in importlib.metadata.distributions(name=name)
    }
    return {"python": platform.python_version(), **found}


def command_line(command: str, arguments: Mapping[str, Any], repeated: tuple[str, ...] = _REPEATED) -> str:
    """Keyword arguments as a shell would give them."""
    words = command.split()
    for name, value in arguments.items():
        if value is None or value is False:
            continue
        named = [flag_name(name)] * (name not in _POSITIONAL)
        if value is True:
            words += named
        elif name in repeated and isinstance(value, list | tuple):
            words += [word for one in value for word in (*named, _text(one))]
        else:
            words += [*named, _text(value)]
    return shlex.join(words)


def _text(value: Any) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{key}={one}" for key, one in value.items())
    if isinstance(value, list | tuple):
        return ",".join(map(_text, value))
    return os.fspath(value) if isinstance(value, os.PathLike) and not isinstance(value, UPath) else str(value)


def recorded(command: str, *repeated: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Let `provenance` know, while the function runs, what it was called with apart from its defaults."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        declared = repeatable_options(function)

        @wraps(function)
        def run(*args: P.args, **kwargs: P.kwargs) -> T:
            parameters = inspect.signature(function).parameters
            given = dict(zip(parameters, args, strict=False)) | kwargs
            usual = {name: str(one.default) for name, one in parameters.items() if name not in _POSITIONAL}
            given = {name: value for name, value in given.items() if str(value) != usual.get(name)}
            token = _command.set(
                _command.get() or command_line(command, given, (*_REPEATED, *repeated, *declared))
            )
            try:
                return function(*args, **kwargs)
            finally:
                _command.reset(token)

        return run

    return decorate


def provenance() -> dict[str, Any]:
    """The `command` that is running, and the `versions`."""
    return {"command": _command.get(), "versions": versions()}
