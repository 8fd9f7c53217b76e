"""`fuzz`: an ordinary run of generated graphs, with its triage."""

import argparse
from contextlib import closing
from dataclasses import replace

from suite.cli import run, triage
from suite.core.errors import Exit, Stop, UsageError
from suite.planning import options

_NOT_FOR_GRAPHS = (
    "op tag skip_tag all_samples sample rerun_failed inputs calibration reference dim device_outputs "
    "recipe postprocess"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --flow NAME... (--pairs N | --minutes M) [--seed S] [options]"
    length = parser.add_mutually_exclusive_group()
    length.add_argument(
        "--pairs", type=options.positive(int), metavar="N", help="graphs x flows, over all shards"
    )
    length.add_argument("--minutes", type=options.positive(float), metavar="M", help="triage comes on top")
    parser.add_argument("--no-steering", action="store_true", help="avoid no fault, and seek no coverage")
    parser.add_argument(
        "-n", "--jobs", type=run.jobs, metavar="N", help="default: from cores and free memory"
    )
    triage.add_limits(parser)
    options.add_to(parser, options.GROUPS)


def main(args: argparse.Namespace) -> int:
    from suite.core import machine
    from suite.fuzz.campaign import COVERAGE_FILE, Campaign, Goal
    from suite.planning.selection import MAX_PAIRS, PairSelection
    from suite.plugin.controller import Controller
    from suite.records.runs import load_run
    from suite.triage.locate import Locator
    from suite.triage.pipeline import Triage, TriageLimits, open_pool
    from suite.triage.stored import Known

    if not (args.pairs or args.minutes):
        raise UsageError("fuzz needs to know when to stop. Give --pairs N or --minutes M.")
    if (args.pairs or 0) > MAX_PAIRS:
        raise UsageError(f"that is {args.pairs} pairs, and the limit is {MAX_PAIRS}. Use several seeds.")
    if given := [name for name in _NOT_FOR_GRAPHS.split() if getattr(args, name)]:
        raise UsageError(
            f"fuzz writes its own cases, so --{given[0].replace('_', '-')} means nothing to it. Drop it."
        )
    # No run of it holds every graph, so none makes a baseline's entry stale.
    request = replace(options.request_from(args, ["ops"], args.command), targets=["fuzz"], is_sample=True)
    goal = Goal(
        pairs=args.pairs, minutes=args.minutes, steers=not args.no_steering, known=Known.load(args.known)
    )
    limits = TriageLimits(args.budget, args.jobs or machine.default_jobs(), args.max_findings, goal.known)
    selection = PairSelection([], f"fuzz {args.pairs or ''}".strip())
    with closing(Controller(request, limits.jobs, selection=selection)) as controller:
        controller.add([])
        with triage.alone_in(controller.folder / "triage"):
            pool = open_pool(controller.folder, request.flows, ["suite.fuzz.builder"], limits.jobs)
            campaign = Campaign(controller, pool, Locator(limits.budget, triage.say), goal, triage.say)
            findings = []
            try:
                campaign.run()
                findings = Triage(load_run(controller.folder), limits, triage.say, pool).run(
                    [], campaign.members
                )
            except Stop as stop:
                controller.stop = stop
            except KeyboardInterrupt:
                controller.abort(interrupted=True)
            finally:
                pool.close()
        status = controller.conclude()
    if controller.stop or status is Exit.INTERRUPTED:
        triage.say(f"Continue with the same command and: --out {controller.folder} --resume")
        return status
    print()
    triage.show(findings, controller.folder / "triage")
    coverage = campaign.coverage()
    counts = [
        f"{len(coverage[kind])} {kind.replace('_', ' ')}"
        for kind in ("ops", "op_pairs", "arguments", *coverage["not_reached"])
    ]
    missed = " and ".join(f"{len(names)} {kind}" for kind, names in coverage["not_reached"].items() if names)
    missed = f"; {missed} were not reached" if missed else ""
    print(f"Covered {', '.join(counts)}{missed}: {controller.folder / COVERAGE_FILE}")
    return status
