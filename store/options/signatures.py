"""Spelling out a function's declared options in its signature and its docstring."""

import inspect
import re
import textwrap
import typing
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from store.messages.errors import did_you_mean
from store.options.declaration import Declared, declared_options, union_members

__all__ = ["repeatable_options", "with_options"]

P = ParamSpec("P")
T = TypeVar("T")

_DOCSTRING_WIDTH = 100
_RETURNS = "\n\nReturns\n-------\n"


def with_options(function: Callable[P, T]) -> Callable[P, T]:
    """Show a function's `**options: Unpack[Group]` as one keyword-only parameter for each option.

    The options are also added to the docstring, at the end of its Parameters section, which must be followed
    by Returns. A keyword that is neither a parameter nor an option raises `TypeError`, as it usually would.
    """
    signature = inspect.signature(function)
    *explicit, _ = signature.parameters.values()
    options = _options_of(function)
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=declared.annotation)
        for name, declared in options.items()
    ]
    whole = signature.replace(parameters=[*explicit, *added])

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        for name in kwargs:
            if name not in whole.parameters:
                raise TypeError(
                    f"Unexpected keyword argument {name!r}.{did_you_mean(name, whole.parameters)}"
                )
        return function(*args, **kwargs)

    call.__signature__ = whole  # type: ignore[attr-defined]
    call.__annotations__ = {name: parameter.annotation for name, parameter in whole.parameters.items()}
    call.__annotations__["return"] = signature.return_annotation
    if function.__doc__ is not None:  # `python -OO` strips docstrings.
        entries = "".join(_docstring_entry(name, declared) for name, declared in options.items())
        call.__doc__ = inspect.cleandoc(function.__doc__).replace(_RETURNS, entries + _RETURNS)
    return call


def repeatable_options(function: Callable[..., Any]) -> list[str]:
    """Return those of a function's declared options whose flags are given once for each value."""
    return [name for name, declared in _options_of(function).items() if declared.option.repeatable]


def _options_of(function: Callable[..., Any]) -> dict[str, Declared]:
    """Return the options of the group that a function names in `**options: Unpack[Group]`, if any."""
    *_, options = inspect.signature(inspect.unwrap(function)).parameters.values()
    if options.kind != options.VAR_KEYWORD:
        return {}
    [group] = typing.get_args(options.annotation)
    return declared_options(group)


def _docstring_entry(name: str, declared: Declared) -> str:
    """Return an option's lines for a numpydoc Parameters section."""
    types = " or ".join(dict.fromkeys(map(_type_in_words, union_members(declared.annotation))))
    default = False if declared.is_switch else declared.option.default
    ending = "optional" if default is None else f"default {default!r}"
    # Help is written for the shell, so another option is called --ood-store there and `ood_store` here.
    text = re.sub(r"--([a-z-]+)", lambda flag: f"`{flag[1].replace('-', '_')}`", declared.option.help)
    wrapped = textwrap.fill(text, _DOCSTRING_WIDTH, initial_indent="    ", subsequent_indent="    ")
    return f"\n{name} : {types}, {ending}\n{wrapped}"


def _type_in_words(annotation: Any) -> str:
    name = (typing.get_origin(annotation) or annotation).__name__
    return {"PathLike": "path", "Sequence": "list", "Mapping": "dict", "Any": "object"}.get(name, name)
