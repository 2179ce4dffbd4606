"""Recording the command and the library versions that made a head, for its card."""

import importlib.metadata
import inspect
import os
import platform
import shlex
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import wraps
from numbers import Number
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
# These flags are given once for each value. Any other list is joined with commas.
_REPEATED = ("store", "features")
# These parameters are arguments on the command line, and have no flag.
_POSITIONAL = ("kind", "config", "head")

_LONGEST_LIST = 1000

_command: ContextVar[str | None] = ContextVar("command", default=None)


def versions() -> dict[str, str]:
    """Return the versions of Python and of those installed libraries that can change a result."""
    libraries = {
        name: installed.version
        for name in _LIBRARIES
        for installed in importlib.metadata.distributions(name=name)
    }
    return {"python": platform.python_version(), **libraries}


def command_line(command: str, arguments: Mapping[str, Any], repeated: tuple[str, ...] = _REPEATED) -> str:
    """Return the shell command that is equivalent to a call with these keyword `arguments`.

    `repeated` names the arguments whose flag is given once for each value.
    """
    words = command.split()
    for name, value in arguments.items():
        if value is None or value is False:
            continue
        flag = [] if name in _POSITIONAL else [flag_name(name)]
        if value is True:
            words += flag
        elif name in repeated and isinstance(value, list | tuple):
            for item in value:
                words += [*flag, _as_text(item)]
        else:
            words += [*flag, _as_text(value)]
    return shlex.join(words)


def _as_text(value: Any) -> str:
    """Return an argument's value as it would be typed in a shell."""
    if isinstance(value, Mapping):
        return ",".join(f"{key}={item}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ",".join(map(_as_text, value)) if len(value) <= _LONGEST_LIST else "<list>"
    if isinstance(value, os.PathLike) and not isinstance(value, UPath):
        return os.fspath(value)
    # Images or a table in memory cannot be typed.
    return str(value) if isinstance(value, str | UPath | Number) else f"<{type(value).__name__}>"


def recorded(command: str, *repeated: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Return a decorator that records each call as a shell `command`, for `provenance` to report meanwhile.

    `repeated` names further parameters whose flag is given once for each value. If one recorded function
    calls another, the outer call is the one that counts.
    """

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        all_repeated = (*_REPEATED, *repeated, *repeatable_options(function))

        @wraps(function)
        def run(*args: P.args, **kwargs: P.kwargs) -> T:
            arguments = _non_default_arguments(function, args, kwargs)
            token = _command.set(_command.get() or command_line(command, arguments, all_repeated))
            try:
                return function(*args, **kwargs)
            finally:
                _command.reset(token)

        return run

    return decorate


def _non_default_arguments(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """Return a call's arguments by name, without the flags that only repeat their defaults."""
    parameters = inspect.signature(function).parameters
    given = dict(zip(parameters, args, strict=False)) | kwargs
    defaults = {
        name: _as_text(parameter.default) for name, parameter in parameters.items() if name not in _POSITIONAL
    }
    return {name: value for name, value in given.items() if _as_text(value) != defaults.get(name)}


def provenance() -> dict[str, Any]:
    """Return the `command` that is running, and the `versions` of the libraries."""
    return {"command": _command.get(), "versions": versions()}
