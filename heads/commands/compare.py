"""`heads compare`."""

from typing import Annotated, Any

import typer

from store.messages.printing import print_json, print_table
from store.options.flags import JsonFlag, StoreFlag

__all__ = ["command"]


def command(
    heads: Annotated[list[str], typer.Argument(help="Two or more heads, by name or folder.")],
    store: StoreFlag = None,
    json: JsonFlag = False,
) -> None:
    """Give paired differences between heads, and McNemar's test."""
    from heads.compare import compare

    pairs = compare(*heads, store=store)
    if json:
        print_json({"pairs": pairs})
    else:
        for pair in pairs:
            _print_pair(pair)


def _print_pair(pair: dict[str, Any]) -> None:
    a, b = pair["a"], pair["b"]
    print(f"{a} minus {b}, on the test objects that they share in {pair['splits']} split(s)")
    rows = [
        (score, difference["mean"], difference["std"] if pair["splits"] > 1 else None)
        for score, difference in pair["differences"].items()
    ]
    print_table(["score", "mean", "std"], rows)
    if test := pair.get("mcnemar"):
        print(
            f"Of the first split's {pair['objects']:,}, only {a} is right for {test['only_a_right']:,} "
            f"and only {b} for {test['only_b_right']:,}. McNemar's p = {test['p_value']:.3g}\n"
        )
