"""What `embed` returns."""

from dataclasses import dataclass, replace
from typing import Any

from store.messages.notebook import as_html

__all__ = ["EmbedResult", "combine_results"]

# The figures of a dry run's estimate that add up over several feature sets.
_ADDITIVE_FIGURES = ("to_embed", "bytes", "files", "seconds", "tried", "failed")


@dataclass(frozen=True)
class EmbedResult:
    """What a call of `embed` did. It can be passed wherever a store's path is wanted.

    Attributes
    ----------
    store : str
        The path of the store.
    features : str
        The name of the feature set. If `like` made several, their names are joined by commas. `embedded` and
        `reused` are then totals, while `failed` and `failures` are those of the last set.
    objects : int
        How many objects the store has. In a dry run, it is how many the dataset has.
    embedded : int
        How many objects this call embedded.
    reused : int
        How many objects already had vectors that were up to date.
    failed : int
        How many objects could not be embedded. They are tried again by the next call.
    seconds : float
        How long the call took.
    failures : list of dict
        The `id` and the `reason` of the first few objects that failed.
    estimate : dict or None
        For a dry run, what the real run would cost: the objects `to_embed`, the `bytes` and `files` on disk,
        the `seconds`, and the `rate` in images per second with these `workers`, `device` and `precision`.
        `tried` and `failed` count the images of the trial that measured the rate. `comparison` has the rates
        of the `default` recipe and of the `fast` one, their `default_backbone` and `fast_backbone`, and the
        `speed_up`. For a cutout service,
        `fetching` has the `cutouts` that the cache lacks, their `requests` over so many `connections`, the
        `hours` and `cache_bytes` that those take, and any `advice` to download tiles.
    adaptation : dict or None
        For a call that adapts, how many `objects` the adaptation was learned from, their `typical_size` as a
        fraction of the width if they are posed, and the `digest` of the map. `accuracy_before` and
        `accuracy_after` are those of a probe on the unadapted and the adapted columns, in cross-validation
        on `labelled` objects. They are None if there are too few labels.
    """

    store: str
    features: str
    objects: int
    embedded: int
    reused: int
    failed: int
    seconds: float
    failures: list[dict[str, str]]
    estimate: dict[str, Any] | None = None
    adaptation: dict[str, Any] | None = None

    def __fspath__(self) -> str:
        return self.store

    def _repr_html_(self) -> str:
        counts = ("objects", "embedded", "reused", "failed", "seconds")
        return as_html(
            f"{self.features} in {self.store}",
            (counts, [[getattr(self, name) for name in counts]]),
            (["failed", "reason"], ([failure["id"], failure["reason"]] for failure in self.failures)),
            (["estimate", ""], (self.estimate or {}).items()),
            (["adaptation", ""], (self.adaptation or {}).items()),
        )


def combine_results(results: list[EmbedResult], seconds: float) -> EmbedResult:
    """Return one result for a call that took `seconds`, from the result of each of its feature sets."""
    estimate = None
    if estimates := [result.estimate for result in results if result.estimate]:
        totals = {key: sum(figures[key] for figures in estimates) for key in _ADDITIVE_FIGURES}
        estimate = estimates[-1] | totals
    return replace(
        results[-1],
        features=",".join(result.features for result in results),
        embedded=sum(result.embedded for result in results),
        reused=sum(result.reused for result in results),
        seconds=seconds,
        estimate=estimate,
    )
