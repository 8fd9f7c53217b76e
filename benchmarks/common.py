"""What several benchmarks share: running Python commands, and choosing the same cases every time."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence

from suite.core.errors import Exit
from suite.planning.selection import stable_hash
from suite.sources import CaseRef

# The exit statuses of a run that got to its end, whether or not some pairs failed. pytest's are the same.
COMPLETED = (Exit.OK, Exit.FAILURES)


def python_command(arguments: Iterable[object]) -> list[str]:
    """Return the command that gives these arguments to the interpreter that runs the benchmark."""
    return [sys.executable, *map(str, arguments)]


def time_python(
    *argument_lists: Sequence[object],
    env: Mapping[str, str] | None = None,
    accepted_statuses: Sequence[int] = (0,),
) -> float:
    """Start one interpreter for each list of arguments, all at once, and return the seconds until all end.

    An exit status that is not accepted ends the benchmark, with the end of the commands' output.
    """
    with tempfile.TemporaryFile() as log:
        started_at = time.perf_counter()
        processes = [
            subprocess.Popen(python_command(arguments), env=env, stdout=log, stderr=log)
            for arguments in argument_lists
        ]
        statuses = [process.wait() for process in processes]
        seconds = time.perf_counter() - started_at
        if any(status not in accepted_statuses for status in statuses):
            log.seek(0)
            last_output = log.read().decode(errors="replace")[-3000:]
            sys.exit(f"{argument_lists[0][:4]} gave {statuses}:\n{last_output}")
    return seconds


def sample_of_quick_cases(cases: Iterable[CaseRef], count: int) -> list[CaseRef]:
    """Return `count` of the float32 cases that are not tagged as slow, and the same ones every time."""
    quick_cases = [case for case in cases if case.dtype == "float32" and "slow" not in case.tags]
    return sorted(quick_cases, key=lambda case: stable_hash(case.name))[:count]
