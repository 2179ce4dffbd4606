"""What a user has asked of a fit, checked before any work is done."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from upath import UPath

from heads.data.inputs.choosing import table_inputs
from heads.data.questions import Question, read_questions
from heads.data.targets import Target
from heads.kinds.base import Input, Traits
from heads.options import ClassOptions, FitOptions, Prior, RegressorOptions, SettingOptions, VoteOptions
from heads.predictors.cutoffs import Cutoffs
from store.disk.layout import absolute_location, locate_store, read_manifest
from store.features.base import Features
from store.messages.errors import UserError, flag_name
from store.messages.log import log
from store.objects.table import object_columns
from store.options.declaration import checked_options, given_options
from store.options.types import Location
from store.options.values import as_list, split_commas

__all__ = ["FitRequest"]


@dataclass(frozen=True)
class FitRequest:
    """The options of a fit, grouped by the step that uses them.

    Attributes
    ----------
    roots : list of UPath
        The stores whose labels are pooled. The head is saved in the first.
    target : Target
        What is to be learnt.
    cutoffs : Cutoffs
        How prediction sets are made and objects are rejected.
    splits : int
        How many splits to score on.
    final : bool
        Whether the saved head is to learn from every label.
    prior : Prior, optional
        The true shares of the classes.
    test_stores : list of UPath
        Other stores to score on.
    ood_store : Location, optional
        A store of objects that should be rejected.
    settings : dict
        For every hyperparameter, the values to try, or None for those of the kind's own grid.
    inputs : list of str
        The catalogue columns to read beside the images.
    uses_measurements : bool
        Whether a feature set's measurements are read too, unless its columns are named.
    device : str
        Where the fitting runs.
    """

    roots: list[UPath]
    target: Target
    cutoffs: Cutoffs
    splits: int
    final: bool
    prior: Prior | None
    test_stores: list[UPath]
    ood_store: Location | None
    settings: dict[str, Any]
    inputs: list[str]
    uses_measurements: bool
    device: str

    @classmethod
    def from_options(cls, store: Any, given: Mapping[str, Any], traits: Traits) -> Self:
        """Check the `FitOptions` among `given`, for one `store` or several, and for a kind with `traits`."""
        from embedder.inference.hardware import choose_hardware

        options: dict[str, Any] = {**checked_options(FitOptions, given)}
        if options["youden"] and options["ood_store"] is None:
            raise UserError("--youden sets the threshold from examples. Give them with --ood-store.")
        _refuse_options_of_other_kinds(given, traits)
        roots = _distinct_stores(store)
        columns = tuple(split_commas(options["label_column"]) or ())
        questions: tuple[Question, ...] = ()
        if traits.learns_votes:
            questions = read_questions(
                options["tree"], columns, options["count_column"], object_columns(roots[0])
            )
            columns = tuple(answer for question in questions for answer in question.answers)
        return cls(
            roots=roots,
            target=Target(
                columns=columns,
                numeric=traits.predicts_numbers,
                questions=questions,
                group=options["group_column"],
                drop=tuple(as_list(options["drop_class"])),
                unlabelled_as=options["unlabelled_as"],
                balanced=options["class_weight"] == "balanced",
            ),
            cutoffs=Cutoffs(
                coverage=options["coverage"],
                per_class=bool(options["per_class_sets"]),
                ood_score=options["ood_score"],
                false_alarms=options["false_alarms"],
                youden=bool(options["youden"]),
                fpr=options["fpr"],
                positive=options["positive"],
                per_object=bool(options["per_object_intervals"]),
                bounds=options["bounds"],
                redshift=bool(options["redshift"]),
            ),
            splits=options["splits"],
            final=bool(options["final"]),
            prior=options["prior"],
            test_stores=[locate_store(other) for other in as_list(options["test_store"])],
            ood_store=options["ood_store"],
            settings={name: options[name] for name in SettingOptions.__annotations__},
            inputs=split_commas(options["inputs"]) or [],
            uses_measurements=True,
            device=choose_hardware(options["device"]).device,
        )

    def table_inputs(self, feature_sets: Sequence[Features], columns: Sequence[str] | None) -> list[Input]:
        """Return the catalogue columns and measurements that a head on these features is offered."""
        all_measurements = self.uses_measurements and columns is None
        return table_inputs(feature_sets, self.inputs, self.target, all_measurements=all_measurements)


def _refuse_options_of_other_kinds(given: Mapping[str, Any], traits: Traits) -> None:
    groups: list[tuple[type, str, bool]] = [
        (ClassOptions, "classifiers", not traits.predicts_numbers),
        (RegressorOptions, "`heads fit regressor`", traits.predicts_numbers and not traits.learns_votes),
        (VoteOptions, "`heads fit votes`", traits.learns_votes),
    ]
    for group, owners, applies in groups:
        stray: list[str] = [] if applies else list(given_options(group, given))
        if stray:
            raise UserError(f"{flag_name(min(stray))} is for {owners}. Leave it out.")


def _distinct_stores(store: Any) -> list[UPath]:
    """Return the stores that are named, or the default one. A store that is named twice counts once."""
    roots = [locate_store(location) for location in as_list(store) or [None]]
    root_by_uid: dict[str, UPath] = {}
    for root in roots:
        first = root_by_uid.setdefault(read_manifest(root)["uid"], root)
        if absolute_location(first) != absolute_location(root):
            log.warning(
                "%s is a copy of %s, so it is left out. `store merge` brings its labels over.", root, first
            )
    return list(root_by_uid.values())
