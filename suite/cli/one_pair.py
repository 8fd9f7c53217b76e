"""What `explain` and `tune` share: `run`'s options for one pair, a folder, and that pair's first run.

Most imports are inside functions, so that `--help` does not wait for them.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from suite.core.errors import OutOfTime, UsageError
from suite.core.files import lock_folder
from suite.planning import options
from suite.probes.budget import CommandBudget, DefaultBudget

if TYPE_CHECKING:
    from suite.pair.spec import Pair
    from suite.probes.outcome import ProbeResult
    from suite.probes.prober import Prober
    from suite.probes.target import Target
    from suite.records.result import Result
    from suite.records.runs import Settings

_STARTED = time.monotonic()
_LONGEST_PROGRESS_LINE = 400
# A file's name may have 255 bytes.
_LONGEST_ID_IN_A_NAME = 200


@dataclass(frozen=True, kw_only=True)
class OpenedPair:
    """The pair that a command works on, in its folder."""

    prober: "Prober"
    target: "Target"
    # Its run on all of its samples, or None if the budget ended first.
    run: "ProbeResult | None"
    folder: Path


def add_arguments(parser: argparse.ArgumentParser, default_budget: DefaultBudget) -> None:
    """Add the options that both commands take."""
    parser.usage = "%(prog)s TARGET --flow NAME [options]"
    parser.add_argument(
        "targets",
        nargs="*",
        metavar="TARGET",
        help="take the model from here, as `run` does. The options must select exactly one pair",
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="write to this folder. The default is reports/<command>-<id>"
    )
    parser.add_argument(
        "--budget",
        type=options.positive(float),
        metavar="SECONDS",
        help=f"end the whole command after this long, with what it has found. {default_budget.in_words()}",
    )
    parser.add_argument(
        "--resume",
        action="store_true",
        help="this changes nothing, since the command always goes on from the runs that --out holds",
    )
    # The option is accepted, and ignored, so that a command line of `run` works here too.
    parser.add_argument("-n", "--jobs", help=argparse.SUPPRESS)
    options.add_to(parser, ["selection", "settings"])


def say(text: str, started: float = _STARTED) -> None:
    """Print a line of progress, with the seconds since the command started."""
    from suite.report.text import one_line

    line = one_line(text, _LONGEST_PROGRESS_LINE)
    print(f"[{time.monotonic() - started:4.0f} s] {line}", file=sys.stderr, flush=True)


def cache_in(folder: Path, command: str) -> Path:
    """Return the subfolder in which a command keeps the runs that it has made."""
    return folder / ".cache" / f"lowercheck-{command}"


@contextmanager
def opened_pair(
    args: argparse.Namespace, command: str, claim: Callable[[Path], None], budget: CommandBudget
) -> Iterator[OpenedPair]:
    """Select the pair and get its run. The folder is locked until the block ends.

    `claim` refuses a folder in which the command would overwrite the user's files.
    """
    from suite.isolation.launcher import Launcher
    from suite.planning.device import with_device_facts
    from suite.planning.discovery import Discovery, preload_for
    from suite.planning.selection import select
    from suite.probes.prober import Prober
    from suite.probes.shared_runs import SharedRuns
    from suite.probes.target import Target

    request = options.request_from(args, args.targets, args.command)
    only_explains_speed = command == "explain" and request.settings.asks_for_estimate
    if (request.settings.compile_only and not only_explains_speed) or request.settings.device_outputs:
        raise UsageError(f"{command} must run the model itself. Drop --compile-only and --device-outputs.")
    _check_flows(request.flows, command)
    request = with_device_facts(request)
    budget.say("Starting the frameworks")
    with Launcher() as launcher, ExitStack() as cleanup:
        pair = only_pair(select(request, Discovery(launcher, request.settings)).pairs, command)
        folder = args.out or Path("reports", f"{command}-{pair.id[:_LONGEST_ID_IN_A_NAME]}")
        lock_folder(folder, cleanup.enter_context(_lock_file(folder)).fileno(), "tune or explain")
        claim(folder)
        cache = cache_in(folder, command)
        cache.mkdir(parents=True, exist_ok=True)
        preload = [*preload_for([pair.case]), "suite.explain.analysis"]
        shared = SharedRuns(command)
        versions = shared.stamp(pair.flow).digest
        prober = Prober([pair.flow], preload, cache, versions, launcher, budget=budget, shared=shared)
        with closing(prober):
            budget.say(f"Loading {pair.id}")
            target, run = _with_run(prober, Target(pair.case, pair.flow, request.settings), command)
            if command == "explain" and run and (graph := _graph_to_explain(run.result, request.settings)):
                budget.say(f"The model generates, and explain works on one graph. Taking --method {graph}")
                settings = _for_one_graph(request.settings, graph, budget.say)
                target, run = _with_run(prober, Target(pair.case, pair.flow, settings), command)
            yield OpenedPair(prober=prober, target=target, run=run, folder=folder)


def _with_run(prober: "Prober", target: "Target", command: str) -> tuple["Target", "ProbeResult | None"]:
    """Return the pair with its identity, and its run unless the budget ends first."""
    target = prober.whole_pairs.identified(target)
    try:
        # `tune` judges its own attempts, so it has a use for a run that was held to no --require.
        run = prober.whole_pairs.run(target, or_unbarred=command == "tune")
    except OutOfTime:
        return target, None
    _check_has_layers(target.request().pair, run.result)
    return target, run


def _graph_to_explain(result: "Result", settings: "Settings") -> str:
    """Choose a graph of a model that generates: the one at fault, or else decode, which runs most often."""
    from suite.records.generation import DECODE, GENERATION

    if settings.method or not result.task or result.task.name != GENERATION:
        return ""
    return result.graph or DECODE


def _for_one_graph(settings: "Settings", graph: str, say: Callable[[str], None]) -> "Settings":
    """Return the settings for one graph of a model, without any bar that the graph has no figure for."""
    from suite.records.answers import AGREEMENT
    from suite.records.generation import ENCODER

    require = dict(settings.require)
    if graph == ENCODER and require.pop(AGREEMENT, None) is not None:
        say(f"The encoder chooses no tokens, so --require {AGREEMENT} does not apply to it")
    return replace(settings, method=graph, require=require)


def _check_flows(names: Sequence[str], command: str) -> None:
    """Refuse a flow that the command cannot work on, or whose packages are missing."""
    from suite.flows import flow_named
    from suite.toolchain import HERE

    flows = [flow_named(name) for name in names]
    for flow in flows:
        if command == "tune" and not flow.takes_recipes:
            raise UsageError(f"{flow.name} takes no recipe, so there is nothing to tune. Give a flow on HTP.")
    packages = {name for flow in flows for name in flow.packages}
    HERE.require(packages, needs_qairt=any(flow.uses_qairt for flow in flows))


def only_pair(pairs: Sequence["Pair"], command: str) -> "Pair":
    """Return the selected pair, and refuse a selection of several."""
    pair, *others = pairs
    if others:
        raise UsageError(
            f"{command} takes one pair, and {len(pairs)} are selected, such as {pair.item} and "
            f"{others[0].item}. Narrow --flow, --soc or --filter."
        )
    return pair


def _lock_file(folder: Path) -> TextIO:
    """Open the file whose lock keeps a second command out of the folder."""
    try:
        (folder / ".cache").mkdir(parents=True, exist_ok=True)
        return (folder / ".cache" / "lowercheck.lock").open("a")
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}. Give another --out.") from None


def _check_has_layers(pair: "Pair", result: "Result") -> None:
    """Refuse a pair that did not run, or whose model is already compiled."""
    from suite.records.result import Status

    if result.status in (Status.SKIP, Status.INVALID) and not result.outputs:
        raise UsageError(f"{pair.id} is {result.status}: {result.message}")
    if result.was_compiled:
        raise UsageError(
            f"{pair.case.target} is compiled, and has no layers. Give the model that it was made from."
        )
