"""Preparing a user's SQL condition for polars, so that all of it is used and it means what it seems to.

polars reads as much of a text as makes an expression and ignores the rest. It also takes `1 < x < 2` for
`(1 < x) < 2`, which is always true.
"""

import re
from collections.abc import Iterator

__all__ = ["complete_condition"]

_TOKEN = re.compile(
    r"""
    '(?:[^']|'')*' | "(?:[^"]|"")*" | `[^`]*`           # quoted text and names
    | <=> | <= | >= | <> | != | == | -- | /\* | ->>?    # operators of several characters
    | (?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?(?![\w.])     # numbers
    | \w+ | \s+ | .
    """,
    re.VERBOSE | re.DOTALL,
)
_ASCENDING = {"<", "<="}
_DESCENDING = {">", ">="}
_COMPARISONS = {*_ASCENDING, *_DESCENDING, "=", "==", "<>", "!=", "<=>"}
# These bind more loosely than a comparison, so a chain of comparisons cannot run across one.
_SEPARATORS = {",", "and", "or", "xor", "not", "case", "when", "then", "else", "end"}
_MOST_NESTED_BRACKETS = 50


def complete_condition(text: str) -> str:
    """Return a condition in brackets, with each chain such as `1 < x < 2` written out with AND.

    The brackets make polars refuse any words that are left over. What they cannot catch raises `ValueError`.
    """
    tokens = _TOKEN.findall(text)
    if stray := next((token for token in tokens if token in ("--", "/*", ";", "'", '"')), None):
        raise ValueError(f"{stray} would hide what follows it")
    return _bracketed(iter([*tokens, ")"]), depth=0)


def _bracketed(tokens: Iterator[str], depth: int) -> str:
    """Consume the tokens up to the bracket that closes the present one, and return them as rewritten text."""
    if depth > _MOST_NESTED_BRACKETS:
        raise ValueError("it has too many brackets inside each other")
    finished: list[str] = []
    clause: list[str] = []
    for token in tokens:
        if token == ")":
            if depth == 0 and next(tokens, None) is not None:
                break
            return f"({''.join(finished)}{_unchained(clause)})"
        if token.lower() in _SEPARATORS:
            finished += [_unchained(clause), token]
            clause = []
        else:
            clause.append(_bracketed(tokens, depth + 1) if token == "(" else token)
    raise ValueError("its brackets do not match")


def _unchained(clause: list[str]) -> str:
    """Return a clause as text. If it has several comparisons, each is made separately."""
    positions = [position for position, token in enumerate(clause) if token in _COMPARISONS]
    if len(positions) < 2:
        return "".join(clause)
    if "&" in clause or "|" in clause:
        raise ValueError("comparisons are joined by AND or OR, and not by & or |")
    operators = {clause[position] for position in positions}
    if not (operators <= _ASCENDING or operators <= _DESCENDING):
        raise ValueError("a chain of comparisons must run one way, as in 1 < dec < 2")
    edges = [-1, *positions, len(clause)]
    comparisons = ("".join(clause[start + 1 : stop]) for start, stop in zip(edges, edges[2:], strict=False))
    return f" ({' AND '.join(comparisons)}) "
