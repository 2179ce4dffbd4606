"""`heads compare`."""

from typing import Annotated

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
        return print_json({"pairs": pairs})
    for pair in pairs:
        print(
            f"{pair['a']} minus {pair['b']}, on the test objects that they share in {pair['splits']} split(s)"
        )
        print_table(
            ["score", "mean", "std"],
            (
                (k, v["mean"], v["std"] if pair["splits"] > 1 else None)
                for k, v in pair["differences"].items()
            ),
        )
        if test := pair.get("mcnemar"):
            print(
                f"Of the first split's {pair['objects']:,}, only {pair['a']} is right for "
                f"{test['only_a_right']:,} "
                f"and only {pair['b']} for {test['only_b_right']:,}. McNemar's p = {test['p_value']:.3g}\n"
            )
