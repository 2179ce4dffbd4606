"""The list of a store's classes, in which a class's place gives it its key and its colour in the viewer.

A class keeps its place for good, even while no object has it. A class that is removed leaves a gap, which the
next new one fills. Grades have a list of their own.
"""

from collections.abc import Callable, Iterable
from typing import Literal

from upath import UPath

from store.disk.files import locked, read_json, write_json
from store.objects.labels import class_key

__all__ = [
    "ClassList",
    "ListName",
    "change_classes",
    "read_classes",
    "rename_listed",
    "with_classes",
    "without_class",
]

ClassList = list[str | None]
"""The name of the class in each place, or None for a gap."""

ListName = Literal["labels", "grades"]

_FILE = "classes.json"


def read_classes(root: UPath, list_name: ListName) -> ClassList:
    """Return one of the store's lists of classes, which may lack classes that tables have brought in."""
    return _read_lists(root).get(list_name, [])


def change_classes(root: UPath, list_name: ListName, change: Callable[[ClassList], ClassList]) -> ClassList:
    """Save and return what `change` makes of a list, while no one else can change it."""
    with locked(root, "tables"):
        lists = _read_lists(root)
        lists[list_name] = change(lists.get(list_name, []))
        write_json(root / _FILE, lists)
    return lists[list_name]


def with_classes(classes: ClassList, names: Iterable[str]) -> ClassList:
    """Return a list that has a place for each of the `names`, and spells them as they are given."""
    classes = list(classes)
    places = {class_key(name): place for place, name in enumerate(classes) if name is not None}
    gaps = [place for place, name in enumerate(classes) if name is None]
    for name in names:
        key = class_key(name)
        if key not in places:
            places[key] = gaps.pop(0) if gaps else len(classes)
        classes[places[key] : places[key] + 1] = [name]
    return classes


def without_class(classes: ClassList, name: str) -> ClassList:
    """Return a list with a gap in the place of a class."""
    return [None if listed is None or class_key(listed) == class_key(name) else listed for listed in classes]


def rename_listed(root: UPath, old: str, new: str) -> None:
    """Give a class's place to its new name, unless that has one. The caller must hold the lock `tables`."""
    lists = _read_lists(root)
    for list_name, classes in lists.items():
        others = without_class(classes, old)
        if class_key(new) in map(class_key, filter(None, others)):
            lists[list_name] = others
        else:
            lists[list_name] = [
                before if before == after else new for before, after in zip(classes, others, strict=True)
            ]
    if lists:
        write_json(root / _FILE, lists)


def _read_lists(root: UPath) -> dict[str, ClassList]:
    try:
        return read_json(root / _FILE)
    except FileNotFoundError:
        return {}
