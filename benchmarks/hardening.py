"""Run the stress tests on planets, for a plain probe and a hardened probe.

    python benchmarks/hardening.py DATA [--work FOLDER]

With --work, the store is kept and reused.
"""

import argparse
import tempfile
from pathlib import Path

import skyembed
from store.messages.printing import print_table

SCORES = ("accuracy", "ece", "rejected")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        store = Path(options.work or scratch, "planets.store")
        skyembed.embed(options.data / "planets", backbone="dinov2-small", store=store)
        plain, hardened = (
            skyembed.stress(skyembed.fit(store=store, name=name, harden=name == "hardened"))
            for name in ("plain", "hardened")
        )
    both = plain.select("stress", "level", *SCORES).with_columns(
        hardened[name].alias(f"hardened {name}") for name in SCORES
    )
    print_table(both.columns, both.rows())
    noisy = both.filter(stress="noise", level=20)["hardened accuracy"].item()
    print(f"hardened, at noise σ 20: {noisy:.1%} (aim: 95%)")
    print(
        f"clean, hardened less plain: {both[0, 'hardened accuracy'] - both[0, 'accuracy']:+.1%} (aim: −0.5%)"
    )


if __name__ == "__main__":
    main()
