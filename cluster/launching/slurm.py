"""`launch slurm`: a batch script that starts Ray in its allocation, or an array that needs none."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template

from cluster.launching.command import check_command, check_text, program_path, quote_for_bash
from store.messages.errors import UserError, check_range

__all__ = ["SlurmJob", "submit"]

_MAX_REQUEUES = 20
# Slurm may send its warning up to a minute early.
_WARNING_SECONDS = 90
_MIN_MINUTES = 3
# The script depends on these options of sbatch, so `--sbatch` may not set them.
_RESERVED_OPTIONS = (
    r"--(nodes|ntasks|ntasks-per-node|cpus-per-task|gpus-per-node|time|array|signal|no-requeue)(=|$)"
)
# Slurm's time limits: days-hours[:minutes[:seconds]], hours:minutes:seconds, or minutes[:seconds].
_TIME_PATTERN = r"(?:(\d+)-(\d+)(?::(\d+))?|(?:(\d+):(?=\d+:))?(\d+))(?::(\d+))?"
# Its groups are days, hours and minutes in the first form, hours and minutes in the others, and seconds.
_MINUTES_PER_TIME_GROUP = (1440, 60, 1, 60, 1, 1 / 60)


class _ScriptTemplate(Template):
    """A template whose placeholders start with %, because bash needs the $ for itself."""

    delimiter = "%"


_PREAMBLE = """\
set -u
cd -- %folder || exit 1

# Shortly before the time limit, go back into the queue. The command resumes where it stopped.
requeue() {
  if (( ${SLURM_RESTART_COUNT:-0} < %requeues )); then
    echo "The time limit is near. Requeueing." >&2
    scontrol requeue "%job"
  fi
}
trap requeue USR1

# A trap cuts `wait` short, so it is called until the process has ended.
finish() {
  while kill -0 "$1" 2>/dev/null; do wait "$1"; done
  wait "$1"
}
"""

_RAY_BODY = """
# One Ray node in each task, with this job's own ports and token, and only what Slurm has granted.
node=(%python -P -m cluster.launching.slurm_node)
RAY_AUTH_TOKEN=$(head -c 32 /dev/urandom | od -An -tx1 | tr -d ' \\n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token
meeting=$(mktemp -d "$PWD/.skyembed-$SLURM_JOB_ID-XXXXXX") || exit 1
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --no-kill --kill-on-bad-exit=0 --wait=0 \\
  "${node[@]}" serve "$meeting" "$SLURMD_NODENAME" &
nodes=$!
trap 'rm -rf -- "$meeting"; wait "$nodes"' EXIT
address=$("${node[@]}" await "$meeting" "$nodes") || exit 1

%command --ray "$address" &
finish $!
"""

_ARRAY_BODY = """
# If an image crashes its reader (ABRT, BUS or SEGV), the next try makes it a failed row.
for try in {1..10}; do
  %command --workers 1 --part "$SLURM_ARRAY_TASK_ID/%array" &
  finish $!
  code=$?
  (( code == 134 || code == 135 || code == 139 )) || break
done
exit $code
"""


@dataclass(frozen=True)
class SlurmJob:
    """A command to run under Slurm, and the allocation that it needs. Bad values are refused.

    Attributes
    ----------
    command : list of str
        The words of the command.
    name : str
        The job's name.
    nodes : int
        How many nodes to allocate.
    cpus, gpus : int
        The resources of each node.
    memory : str or None
        The memory of each node, as in "64G".
    time : str
        The time limit, in one of Slurm's formats.
    partition, account : str or None
        Slurm's partition, and the account to charge.
    array : int or None
        If set, `embed run` is cut into this many independent parts, which need no Ray.
    sbatch : list of str
        Further options, as sbatch takes them.
    """

    command: Sequence[str]
    name: str = "skyembed"
    nodes: int = 1
    cpus: int = 8
    gpus: int = 0
    memory: str | None = None
    time: str = "4:00:00"
    partition: str | None = None
    account: str | None = None
    array: int | None = None
    sbatch: Sequence[str] = ()

    def __post_init__(self) -> None:
        check_command(self.command)
        check_text("--name", self.name, r"\w[\w.+-]{0,63}", "my-survey")
        check_text("--memory", self.memory, r"(?i)\d+([KMGT]B?)?", "64G")
        check_text("--partition", self.partition, r"[\w.,+-]+", "gpu")
        check_text("--account", self.account, r"[\w.@+-]+", "astro")
        check_text("--time", self.time, _TIME_PATTERN, "30 (minutes), 4:00:00 or 2-00:00:00")
        for option in self.sbatch:
            check_text("--sbatch", option, r"--[a-z-]+(=[\w.,:@%/+&|*\[\]()=-]+)?", "--sbatch=--qos=long")
            if re.match(_RESERVED_OPTIONS, option):
                raise UserError(
                    f"The script depends on its own {option.partition('=')[0]}. Leave that --sbatch out."
                )
        check_range("--nodes", self.nodes, 1, 10_000)
        check_range("--cpus", self.cpus, 1, 4096)
        check_range("--gpus", self.gpus, 0, 64)
        if self._time_limit_minutes() < _MIN_MINUTES:
            raise UserError(
                f"--time {self.time} leaves no time to work. Give {_MIN_MINUTES} minutes or more."
            )
        if self.array is not None:
            self._check_array(self.array)

    def _check_array(self, parts: int) -> None:
        check_range("--array", parts, 1, 10_000)
        if self.command[0] != "embed":
            raise UserError("Only `embed run` can be cut into parts. Leave out --array.")
        if self.nodes > 1 or self.gpus > 1 or any(word.startswith("--workers") for word in self.command):
            raise UserError("A part is one worker on one node, with one GPU at most. Raise --array instead.")

    @property
    def log_pattern(self) -> str:
        """Slurm's pattern for the name of the log file."""
        return f"{self.name}-%A_%a.log" if self.array else f"{self.name}-%j.log"

    def script(self) -> str:
        """Return the batch script, which runs the command in the current folder and with this Python."""
        template = _ScriptTemplate(_PREAMBLE + (_ARRAY_BODY if self.array else _RAY_BODY))
        words = [program_path(self.command), *self.command[1:]]
        body = template.substitute(
            folder=quote_for_bash(os.getcwd()),
            python=quote_for_bash(sys.executable),
            command=" ".join(map(quote_for_bash, words)),
            requeues=_MAX_REQUEUES,
            # A part must name itself in full: the bare number of an array's last job stands for all of them.
            job="${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID" if self.array else "$SLURM_JOB_ID",
            array=self.array,
        )
        return f"#!/bin/bash\n{self._header()}\n{body}"

    def _header(self) -> str:
        """Return the script's #SBATCH lines. Options that are unset or zero are left out."""
        options = {
            "job-name": self.name,
            "nodes": self.nodes,
            "ntasks-per-node": 1,
            "cpus-per-task": self.cpus,
            "gpus-per-node": self.gpus,
            "mem": self.memory.upper().removesuffix("B") if self.memory else None,
            "time": self.time,
            "partition": self.partition,
            "account": self.account,
            "array": f"1-{self.array}" if self.array else None,
            "output": self.log_pattern,
            "open-mode": "append",
            "signal": f"B:USR1@{_WARNING_SECONDS}",
        }
        flags = [f"--{key}={value}" for key, value in options.items() if value]
        flags += ["--requeue", "--no-kill", *self.sbatch]
        return "".join(f"#SBATCH {flag}\n" for flag in flags)

    def _time_limit_minutes(self) -> float:
        match = re.fullmatch(_TIME_PATTERN, self.time)
        assert match is not None
        groups = zip(match.groups(), _MINUTES_PER_TIME_GROUP, strict=True)
        return sum(int(digits or 0) * minutes for digits, minutes in groups)


def submit(script: Path) -> str:
    """Hand a script to sbatch, and return the job's number."""
    if shutil.which("sbatch") is None:
        raise UserError(f"There is no sbatch here. Submit {script} from a login node.")
    process = subprocess.run(["sbatch", "--parsable", script.absolute()], capture_output=True, text=True)
    if process.returncode:
        raise UserError(f"Slurm refused {script}. {process.stderr.strip()}")
    # The last word is NUMBER or NUMBER;CLUSTER.
    return process.stdout.split()[-1].partition(";")[0]
