"""The `store info` command."""

from datetime import timedelta
from typing import Any

from store.messages.errors import list_names
from store.messages.printing import print_json, print_table
from store.options.flags import JsonFlag, StoreFlag

__all__ = ["command"]

_HASH_DIGITS_SHOWN = 12


def command(store: StoreFlag = None, json: JsonFlag = False) -> None:
    """Show a store's objects, labels, feature sets, heads, running jobs and disk use."""
    from store.api import Store

    result = Store(store).info()
    if json:
        print_json(result)
        return
    labelled = sum(result["labels"].values())
    print(f"{result['store']}: {result['objects']:,} objects, {labelled:,} labelled")
    print(f"Source: {result['source']['path'] or 'arrays, or imported vectors'}")
    if len(result["features"]) > 1 and result["default_features"]:
        print(f"Default feature set: {result['default_features']}")
    print(f"Heads: {list_names(result['heads']) or 'none'}")
    if result["graders"]:
        graders = [f"{name} ({count:,})" for name, count in result["graders"].items()]
        print(f"Graders: {list_names(graders)}")
    if result["marks"]:
        questions = [f"{name} ({count:,})" for name, count in result["marks"].items()]
        print(f"Marks: {list_names(questions)}")
    if labelled:
        print()
        print_table(["class", "objects"], result["labels"].items())
    for name, features in result["features"].items():
        _print_features(name, features)
        for job in result["running"]:
            if job["features"] == name:
                _print_job(job)
    _print_disk_use(result["disk"])


def _print_disk_use(sizes: dict[str, int]) -> None:
    from rich.filesize import decimal

    print()
    rows = [[part, decimal(size)] for part, size in sizes.items()]
    print_table(["part", "on disk"], [*rows, ["total", decimal(sum(sizes.values()))]])


def _print_job(job: dict[str, Any]) -> None:
    if job["seconds_left"] is None:
        pace = "starting"
    else:
        pace = f"{job['rate']:,.1f}/s, {timedelta(seconds=job['seconds_left'])} left"
    print(f"  running on {job['host']}: {job['done']:,} of {job['total']:,}, {pace}")


def _print_features(name: str, features: dict[str, Any]) -> None:
    print(
        f"\n{name}: {features['done']:,} done, {features['failed']:,} failed, {features['pending']:,} pending"
    )
    if features["outdated"]:
        print(f"  {features['outdated']:,} outdated: now read differently. Use `embed run --renew`.")
    for part, settings in features["recipe"].items():
        values = {**settings, "weights": settings.get("weights", "")[:_HASH_DIGITS_SHOWN]}
        shown = (f"{key.replace('_', ' ')} {value}" for key, value in values.items() if value)
        print(f"  {part}: {', '.join(shown)}")
    print(f"  columns: {list_names(features['columns'], limit=48)}")
    if features["measurements"]:
        print(f"  measurements: {list_names(features['measurements'], limit=16)}")
    print(f"  computed on: {list_names(features['computed_on']) or 'nothing yet'}")
    for failure in features["failures"]:
        print(f"  failed: {failure['id']}: {failure['reason']}")
    if features["failed"] > len(features["failures"]):
        print(f"  `store export --features {name} --out objects.csv` lists every failure.")
