"""What `explain` and `tune` share: `run`'s options for one pair, a folder, and that pair's first run."""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from suite.core.errors import UsageError
from suite.core.files import lock_folder
from suite.planning import options

if TYPE_CHECKING:
    from suite.probes.prober import Prober, ProbeResult, Target

_STARTED = time.monotonic()


def add_arguments(parser: argparse.ArgumentParser, budget: str) -> None:
    parser.usage = "%(prog)s TARGET --flow NAME [options]"
    parser.add_argument(
        "targets", nargs="*", metavar="TARGET", help="as for `run`. It must come down to one pair"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: reports/<command>-<id>")
    parser.add_argument("--budget", type=options.positive(float), metavar="SECONDS", help=budget)
    parser.add_argument("--resume", action="store_true", help="as without it: nothing in --out is done twice")
    parser.add_argument("-n", "--jobs", help=argparse.SUPPRESS)
    options.add_to(parser, ["selection", "settings"])


def say(text: str) -> None:
    from suite.report.text import one_line

    print(f"[{time.monotonic() - _STARTED:4.0f} s] {one_line(text, 400)}", file=sys.stderr, flush=True)


def cache_in(folder: Path, command: str) -> Path:
    return folder / ".cache" / f"lowercheck-{command}"


def _lock_file(folder: Path) -> TextIO:
    try:
        (folder / ".cache").mkdir(parents=True, exist_ok=True)
        return (folder / ".cache" / "lowercheck.lock").open("a")
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}. Give another --out.") from None


@contextmanager
def first_run(
    args: argparse.Namespace, command: str, claim: Callable[[Path], None]
) -> Iterator[tuple["Prober", "Target", "ProbeResult", Path]]:
    """Give the prober, the pair, what it did, and the folder, which is locked until the block ends.

    `claim` refuses a folder in which the command would overwrite the user's files.
    """
    from suite.flows import flow_named
    from suite.isolation.launcher import Launcher
    from suite.planning.discovery import Discovery, preload_for
    from suite.planning.selection import select
    from suite.probes.prober import Prober, Target
    from suite.records.result import Status
    from suite.toolchain import HERE

    request = options.request_from(args, args.targets, args.command)
    if request.settings.compile_only or request.settings.device_outputs:
        raise UsageError(
            f"{command} runs the model on the simulator. Drop --compile-only and --device-outputs."
        )
    flows = [flow_named(name) for name in request.flows]
    if command == "tune" and (plain := [flow.name for flow in flows if not flow.takes_recipes]):
        raise UsageError(f"{plain[0]} takes no recipe, so there is nothing to tune. Give a flow on HTP.")
    HERE.require(
        {name for flow in flows for name in flow.packages}, needs_qairt=any(flow.uses_qairt for flow in flows)
    )
    with Launcher() as launcher, ExitStack() as cleanup:
        pair, *others = select(request, Discovery(launcher, request.settings)).pairs
        if others:
            raise UsageError(
                f"{command} takes one pair, and {len(others) + 1} are selected, such as {pair.item} and "
                f"{others[0].item}. Narrow --flow, --soc or --filter."
            )
        folder = args.out or Path("reports", f"{command}-{pair.id[:200]}")
        lock_folder(folder, cleanup.enter_context(_lock_file(folder)).fileno(), "tune or explain")
        claim(folder)
        cache = cache_in(folder, command)
        cache.mkdir(parents=True, exist_ok=True)
        preload = [*preload_for([pair.case]), "suite.explain.analysis"]
        with closing(Prober([pair.flow], preload, cache, HERE.environment(), launcher)) as prober:
            say(f"Running {pair.id}")
            target, seen = prober.first_run(Target(pair.case, pair.flow, request.settings))
            if seen.result.status in (Status.SKIP, Status.INVALID) and not seen.result.outputs:
                raise UsageError(f"{pair.id} is {seen.result.status}: {seen.result.message}")
            if seen.result.was_compiled:
                raise UsageError(
                    f"{pair.case.target} is compiled, and has no layers. "
                    "Give the model that it was made from."
                )
            yield prober, target, seen, folder
