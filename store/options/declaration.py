"""Declaring an option once, for the command line, for Python and for validation.

A group of options is a `TypedDict`, in which each field is annotated with an `Option`:

>>> from typing import Annotated, TypedDict
>>> class PaintOptions(TypedDict, total=False):
...     coats: Annotated[int | None, Option("Paint", "How many coats.", default=2, check=integer(1, 5))]
>>> checked_options(PaintOptions, {})
{'coats': 2}

A function takes the group as `**options: Unpack[PaintOptions]`, which type checkers understand.
`with_options` then spells it out in the signature and the docstring, and `with_option_flags` gives a command
the flags. In both, an option that is not given is None, so that a file of settings or a copied recipe can
still fill it. Its `default` applies after that.
"""

import types
import typing
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from store.messages.errors import UserError, check_choice, check_range, flag_name
from store.options.values import drop_unset

__all__ = [
    "Declared",
    "Option",
    "checked_options",
    "declared_options",
    "fraction",
    "given_options",
    "integer",
    "one_of",
    "union_members",
]

Group = TypeVar("Group")

Check = Callable[[str, Any], Any]
"""Takes a flag's name and a value. It returns the value in its standard form, or raises `UserError`."""


@dataclass(frozen=True)
class Option:
    """What is known of an option besides its name and its type.

    Attributes
    ----------
    section : str
        The heading under which `--help` lists it.
    help : str
        What it does, in sentences that suit both `--help` and a docstring.
    default : object
        The value that applies if none is given.
    check : callable, optional
        Validates a value that is given, and returns it in its standard form.
    repeatable : bool
        Whether its flag may be given several times, which makes a list.
    python_only : bool
        Whether it has no flag, because its value cannot be typed in a shell.
    """

    section: str
    help: str
    default: Any = None
    check: Check | None = None
    repeatable: bool = False
    python_only: bool = False


@dataclass(frozen=True)
class Declared:
    """An option together with the type that Python callers may give it."""

    annotation: Any
    option: Option

    @property
    def is_switch(self) -> bool:
        """Whether the option is only on or off."""
        return union_members(self.annotation) == [bool]


def union_members(annotation: Any) -> list[Any]:
    """Return the types that an annotation allows, apart from None."""
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    members = typing.get_args(annotation) if is_union else (annotation,)
    return [member for member in members if member is not types.NoneType]


def declared_options(group: type) -> dict[str, Declared]:
    """Return the options of a group by name, including those that it inherits."""
    hints = typing.get_type_hints(group, include_extras=True)
    return {name: Declared(*typing.get_args(hint)) for name, hint in hints.items()}


def given_options(group: type[Group], values: Mapping[str, Any]) -> Group:
    """Return the options of a group that are set in `values`, each checked. Other keys are passed over."""
    given = drop_unset(values)
    found = {}
    for name, declared in declared_options(group).items():
        if name in given:
            check = declared.option.check
            found[name] = given[name] if check is None else check(flag_name(name), given[name])
    return cast(Group, found)


def checked_options(group: type[Group], values: Mapping[str, Any]) -> Group:
    """Return every option of a group: checked if it is set in `values`, and otherwise its default."""
    defaults = {
        name: False if declared.is_switch else declared.option.default
        for name, declared in declared_options(group).items()
    }
    return cast(Group, defaults | cast(dict[str, Any], given_options(group, values)))


def fraction(flag: str, value: float) -> float:
    """Check that a value lies strictly between 0 and 1."""
    if not 0 < value < 1:
        raise UserError(f"{flag} is a fraction between 0 and 1, not {value}.")
    return value


def integer(least: int, most: int) -> Check:
    """Return a check for a whole number from `least` to `most`, which may be given as text."""

    def check(flag: str, value: Any) -> int:
        try:
            number = int(str(value))
        except ValueError:
            raise UserError(f"{flag} takes one number, not {value}.") from None
        check_range(flag, number, least, most)
        return number

    return check


def one_of(choices: Collection[object]) -> Check:
    """Return a check for a value that must be among `choices`."""

    def check(flag: str, value: Any) -> Any:
        check_choice(flag, value, choices)
        return value

    return check
