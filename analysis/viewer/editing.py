"""Saving the labels and marks that the page sends, and changing the list of classes."""

import threading
from functools import partial
from typing import Any

import polars as pl
from cachetools import LRUCache
from pydantic import BaseModel, Field
from upath import UPath

from analysis.viewer.objects import Objects
from analysis.viewer.views import MOST_IDS, View, Views
from store.messages.errors import UserError
from store.objects.catalogs.numbers import MISSING
from store.objects.classes import (
    ClassList,
    ListName,
    change_classes,
    read_classes,
    with_classes,
    without_class,
)
from store.objects.labels import ASKED, class_counts, label_rows, read_grades, unify_spelling
from store.objects.marks import mark_rows
from store.operations.labels.history import rename_class

__all__ = ["ClassEdit", "Edit", "Editor"]

_ORIGIN = "viewer"
# The replies to recent edits are kept, up to this many changed objects in all.
_CHANGES_REMEMBERED = 4 * MOST_IDS
_LONGEST_CLASS_NAME = 200


class Change(BaseModel, extra="forbid"):
    """A new label or mark for one object.

    Attributes
    ----------
    id : str
        The object.
    value : str or bool or None
        Text for a label, or true or false for a mark. None removes either.
    expected : str or bool or None
        The value that is to be replaced. If it is given and the object has another, that is a conflict.
    asked : bool
        Whether a model picked this object, so that its label is for training only.
    detail : str or None
        In an undo, the `detail_before` of the change that is undone.
    """

    id: str
    value: str | bool | None
    expected: str | bool | None = None
    asked: bool = False
    detail: str | None = None


class Edit(BaseModel, extra="forbid"):
    """A request to change labels or marks: either a list of `changes`, or one `value` for a whole `view`.

    Attributes
    ----------
    changes : list of Change
        The changes, object by object.
    view : str or None
        The key of a view. Each of its objects is expected to have the value that it had when that was made.
    asked : bool
        Whether to take every change as `asked`.
    value : str or bool or None
        The new value for the objects of the `view`.
    undo : bool
        Whether a change that gives no `expected` value expects None. The first release's undo relies on this.
    undoes : int or None
        The number of the edit that this one takes back, as the reply to that gave it.
    replace : bool
        Whether an edit of a `view` replaces the values that its objects had. If not, those are conflicts.
    key : str or None
        A name for this edit. If it is sent again, it is not made again, and gets the same reply. Since it may
        have waited, a class that has been renamed meanwhile is followed to its new name.
    """

    changes: list[Change] = Field([], max_length=MOST_IDS)
    view: str | None = None
    asked: bool = False
    value: str | bool | None = None
    undo: bool = False
    undoes: int | None = Field(None, ge=1, le=2**31)
    replace: bool = True
    key: str | None = Field(None, max_length=100)


class ClassEdit(BaseModel, extra="forbid"):
    """A request to add the class `new`, to remove the class `old`, or with both to rename one."""

    old: str | None = None
    new: str | None = Field(None, max_length=_LONGEST_CLASS_NAME)


class Editor:
    """Makes a viewer's changes to its store. With a `grader`, the labels are that person's grades.

    Attributes
    ----------
    grade_names : list of str
        For a grader, the grades that anyone had used when the viewer started.
    """

    def __init__(self, root: UPath, objects: Objects, views: Views, grader: str | None) -> None:
        self._root = root
        self._objects = objects
        self._views = views
        self._grader = grader
        self._list_name: ListName = "grades" if grader else "labels"
        self.grade_names = list(class_counts(read_grades(root)["label"])) if grader else []
        self._lock = threading.Lock()
        self._replies: LRUCache[str, dict[str, Any]] = LRUCache(
            _CHANGES_REMEMBERED, getsizeof=lambda reply: len(reply["changes"]) + len(reply["conflicts"]) + 1
        )

    def classes(self) -> ClassList:
        """Return the classes in the order of their keys, after giving a place to any that lacks one."""
        listed = read_classes(self._root, self._list_name)
        if with_classes(listed, self._names_in_use()) == listed:
            return listed
        try:
            # The names are read again under the lock, since a renaming may have been under way.
            return change_classes(
                self._root, self._list_name, lambda old: with_classes(old, self._names_in_use())
            )
        except OSError:  # A store that cannot be written to can still be looked at.
            return with_classes(listed, self._names_in_use())

    def edit_classes(self, edit: ClassEdit) -> str | None:
        """Add, rename or remove a class, and return the store's spelling of its new name."""
        if edit.new is not None and edit.new.strip() in ("", *MISSING):
            raise UserError(f'"{edit.new}" cannot be a class, since a table would read it as a blank.')
        if edit.new is None:
            self._remove_class(edit.old or "")
            return None
        if edit.old is None:
            name = _spelt(pl.Series([edit.new]), self.classes()).item()
            change_classes(self._root, self._list_name, lambda old: with_classes(old, [name]))
            return name
        if self._grader:
            raise UserError("That would rename everyone's grades. To do so, use `store rename-class`.")
        plan = rename_class(self._root, edit.old, edit.new, dry_run=True)
        if plan["merged"]:
            raise UserError(
                f"There is a class {plan['new']} already. `store rename-class` can merge the two."
            )
        return rename_class(self._root, edit.old, edit.new, dry_run=False)["new"]

    def edit(self, column: str, edit: Edit) -> dict[str, Any]:
        """Save an edit of the column "label" or "mark", and return its `changes` and its `conflicts`."""
        with self._lock:
            if edit.key is not None and edit.key in self._replies:
                return self._replies[edit.key]
            changes = self._as_table(column, edit)
            if column == "mark":
                applied, conflicts = self._objects.marks.change(changes, _mark_rows)
            else:
                classes = self.classes()
                if edit.key is not None:
                    present_names = self._present_names(classes)
                    changes = changes.with_columns(pl.col("value", "expected").replace(present_names))
                changes = changes.with_columns(_spelt(changes["value"], classes))
                applied, conflicts = self._objects.labels.change(
                    changes, partial(self._label_rows, edit.undoes)
                )
            reply = {
                "edit": applied["edit"].max(),
                "changes": applied.select("id", "value", "before", "detail_before").to_dicts(),
                "conflicts": conflicts.select("id", "value", "asked", found="before").to_dicts(),
            }
            if edit.key is not None:
                self._replies[edit.key] = reply
            return reply

    def _names_in_use(self) -> list[str]:
        labels = self._objects.labels
        counts = labels.counts()
        return [*(name for name in self.grade_names if name not in labels.renamed), *counts]

    def _present_names(self, classes: ClassList) -> dict[str, str]:
        """Return the name that each renamed class has now, unless its old name is a class again."""
        renamed = self._objects.labels.renamed
        present = {}
        for old in renamed.keys() - classes:
            name = old
            for _ in renamed:  # This bounds the steps, since renamings may run in a circle.
                name = name if name in classes else renamed.get(name, name)
            present[old] = name
        return present

    def _remove_class(self, name: str) -> None:
        if name in self._names_in_use():
            raise UserError(f"Some objects are labelled {name}, so that class stays.")
        change_classes(self._root, self._list_name, lambda old: without_class(old, name))

    def _as_table(self, column: str, edit: Edit) -> pl.DataFrame:
        """Return an edit with a row for each object, as `Annotations.change` takes it."""
        changes = (
            edit.changes if edit.view is None else self._changes_of_view(column, self._views[edit.view], edit)
        )
        value_type = str if column == "label" else bool
        rows = []
        for change in changes:
            if not all(
                value is None or isinstance(value, value_type) for value in (change.value, change.expected)
            ):
                raise UserError("A label is text, and a mark is true or false.")
            is_checked = edit.undo or "expected" in change.model_fields_set
            rows.append(
                (
                    change.id,
                    change.value,
                    change.expected,
                    is_checked,
                    edit.asked or change.asked,
                    change.detail,
                )
            )
        schema = {
            "id": str,
            "value": value_type,
            "expected": value_type,
            "is_checked": bool,
            "asked": bool,
            "detail": str,
        }
        table = pl.DataFrame(rows, schema, orient="row").unique("id", keep="last", maintain_order=True)
        self._objects.require_rows(table["id"].to_list())
        return table

    def _changes_of_view(self, column: str, view: View, edit: Edit) -> list[Change]:
        if view.as_made is None:
            raise UserError(f"At most {MOST_IDS:,} objects can be changed at once. Narrow the list.")
        return [
            Change(
                id=object_id, value=edit.value, expected=expected if edit.replace else None, asked=view.asked
            )
            for object_id, expected in view.as_made.select("id", column).iter_rows()
        ]

    def _label_rows(self, undoes: int | None, changes: pl.DataFrame) -> pl.DataFrame:
        origin = pl.coalesce("detail", pl.when("asked").then(pl.lit(ASKED)), pl.lit(_ORIGIN))
        rows = label_rows(changes.select("id", label="value", origin=origin), self._grader)
        return rows if undoes is None else rows.with_columns(undoes=pl.lit(undoes, pl.Int64))


def _spelt(names: pl.Series, classes: ClassList) -> pl.Series:
    return unify_spelling(names, pl.Series(classes, dtype=pl.String))


def _mark_rows(changes: pl.DataFrame) -> pl.DataFrame:
    return mark_rows(
        changes.select("id", mark="value", grade=pl.col("detail").cast(pl.Float64, strict=False))
    )
