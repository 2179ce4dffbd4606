"""Compare catalogue.csv with the sample of the published rows in expected.csv.

This file is copied into every bundle, so it needs nothing but Python itself.
"""

import csv
import sys

# Another processor gives slightly different features. Differences are relative to a column's range.
TOLERANCE = 0.02


def read_rows(name: str) -> dict[str, dict[str, str]]:
    """Return a table's rows by their ids."""
    with open(name, newline="", encoding="utf-8") as file:
        return {row.pop("id"): row for row in csv.DictReader(file)}


def main() -> None:
    """Print the largest difference, and exit with an error if it is large or if objects are missing."""
    expected = read_rows("expected.csv")
    found = read_rows("catalogue.csv")
    if missing := sorted(expected.keys() - found.keys()):
        sys.exit(f"The catalogue lacks {len(missing)} of {len(expected)} objects, such as {missing[0]}.")
    if missing := sorted(next(iter(expected.values())).keys() - next(iter(found.values())).keys()):
        sys.exit(f"The catalogue lacks the column {missing[0]}.")
    worst = 0.0
    for column in next(iter(expected.values())):
        pairs = [(float(row[column]), float(found[name][column])) for name, row in expected.items()]
        span = max(pair[0] for pair in pairs) - min(pair[0] for pair in pairs)
        worst = max(worst, max(abs(old - new) for old, new in pairs) / (span or 1))
    summary = f"On {len(expected)} objects, the largest difference is {worst:.2g} of a column's range."
    if worst > TOLERANCE:
        sys.exit(f"The catalogue differs. {summary} Compare the images, weights and versions with README.md.")
    print(f"The catalogue is reproduced. {summary}")


if __name__ == "__main__":
    main()
