"""Time whole commands on the demo's store, each in a new process. The baseline only imports timm.

python benchmarks/startup.py
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BASELINE = "python -c __import__('timm')"
COMMAND_LINES = (
    "embed run --help",
    "store info",
    "analyze similar --id lens/000",
    "heads predict probe",
    "embed run",
    "heads fit probe",
)
ROUNDS = 3


def seconds(line: str, folder: str) -> float:
    """Run a command line in `folder`, and return the seconds that it took."""
    program, *arguments = line.split()
    started = time.perf_counter()
    subprocess.run(
        [Path(sys.executable).with_name(program), *arguments], cwd=folder, check=True, capture_output=True
    )
    return time.perf_counter() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for line in ("embed run --dataset demo --backbone dinov2-small --size 112", "heads fit probe"):
            seconds(line, folder)
        rounds = [[seconds(line, folder) for line in (BASELINE, *COMMAND_LINES)] for _ in range(ROUNDS)]
    baseline, *ours = map(statistics.median, zip(*rounds, strict=True))
    print(f"importing timm: {baseline:.1f} s")
    for line, took in zip(COMMAND_LINES, ours, strict=True):
        print(f"{line}: {took:.1f} s, {took / baseline:.2f}×")


if __name__ == "__main__":
    main()
