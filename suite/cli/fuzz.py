"""The `fuzz` command. It makes an ordinary run of generated models, and triages the failures."""

import argparse
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from suite.cli import run, triage
from suite.core.errors import Exit, Stop, UsageError
from suite.planning import options

if TYPE_CHECKING:
    from suite.fuzz.campaign import Campaign, Goal
    from suite.plugin.controller import Controller
    from suite.triage.finding import Finding
    from suite.triage.pipeline import TriageLimits

# These options of a run choose among written cases, or belong to one model.
_OPTIONS_WITHOUT_MEANING = (
    "op",
    "tag",
    "skip_tag",
    "all_samples",
    "sample",
    "rerun_failed",
    "inputs",
    "calibration",
    "reference",
    "dim",
    "device_outputs",
    "recipe",
    "postprocess",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --flow NAME... (--pairs N | --minutes M) [--seed S] [options]"
    length = parser.add_mutually_exclusive_group()
    length.add_argument(
        "--pairs",
        type=options.positive(int),
        metavar="N",
        help="stop after N pairs, counted over all shards. A pair is one model in one flow",
    )
    length.add_argument(
        "--minutes",
        type=options.positive(float),
        metavar="M",
        help="stop generating models after M minutes. The triage at the end takes extra time",
    )
    parser.add_argument(
        "--no-steering",
        action="store_true",
        help="generate each model from the seed alone, without avoiding known faults or seeking untested ops",
    )
    run.add_jobs_option(parser)
    triage.add_limits(parser)
    options.add_to(parser, options.GROUPS)


def main(args: argparse.Namespace) -> int:
    from suite.core import machine
    from suite.fuzz.campaign import COVERAGE_FILE, Goal
    from suite.planning.selection import PairSelection
    from suite.plugin.controller import Controller
    from suite.triage.pipeline import TriageLimits
    from suite.triage.stored import Known

    _refuse_bad_options(args)
    request = _request_from(args)
    known = Known.load(args.known)
    goal = Goal(pairs=args.pairs, minutes=args.minutes, steers=not args.no_steering, known=known)
    limits = TriageLimits(args.budget, args.jobs or machine.default_jobs(), args.max_findings, known)
    # The pairs are added as they are generated. The digest only has to be the same for one run's shards.
    selection = PairSelection(pairs=[], digest=f"fuzz {args.pairs}" if args.pairs else "fuzz")

    with closing(Controller(request, limits.jobs, selection=selection)) as controller:
        # This writes run.json, which the campaign reads.
        controller.add([])
        with triage.alone_in(controller.folder / "triage"):
            campaign, findings = _fuzz_and_triage(controller, goal, limits)
        status = controller.conclude()
    if controller.stop or status is Exit.INTERRUPTED:
        triage.say(f"Continue with the same command and: --out {controller.folder} --resume")
        return status
    print()
    triage.show(findings, controller.folder / "triage")
    print(f"{_coverage_sentence(campaign.coverage())}: {controller.folder / COVERAGE_FILE}")
    return status


def _refuse_bad_options(args: argparse.Namespace) -> None:
    """Raise UsageError if the run has no end or is too long, or if an option means nothing to `fuzz`."""
    from suite.planning.selection import MAX_PAIRS

    if not (args.pairs or args.minutes):
        raise UsageError("fuzz needs to know when to stop. Give --pairs N or --minutes M.")
    if args.pairs and args.pairs > MAX_PAIRS:
        raise UsageError(f"that is {args.pairs} pairs, and the limit is {MAX_PAIRS}. Use several seeds.")
    if args.device is not None:
        raise UsageError(
            "fuzz reduces each failure on the simulator, so drop --device. "
            "To try its models on a device, give the files in its run's cases/ folder to `run`."
        )
    for name in _OPTIONS_WITHOUT_MEANING:
        if getattr(args, name):
            flag = f"--{name.replace('_', '-')}"
            raise UsageError(f"fuzz writes its own cases, so {flag} means nothing to it. Drop it.")


def _request_from(args: argparse.Namespace) -> options.Request:
    """Read the options as a run of the `ops` suite would, since the generated cases are of the same kind."""
    request = options.request_from(args, ["ops"], args.command)
    # No run holds every possible model, so a baseline's entry that this run lacks is not out of date.
    return replace(request, targets=["fuzz"], is_sample=True)


def _fuzz_and_triage(
    controller: "Controller", goal: "Goal", limits: "TriageLimits"
) -> tuple["Campaign", Sequence["Finding"]]:
    """Generate and run models until the goal is met, and then triage their failures.

    An error or a Ctrl-C that ends this early is left with the controller, and there are then no findings.
    """
    from suite.fuzz.campaign import Campaign
    from suite.records.runs import load_run
    from suite.triage.locate import Locator
    from suite.triage.pipeline import Triage, open_pool

    pool = open_pool(controller.folder, controller.request.flows, ["suite.fuzz.builder"], limits.jobs)
    campaign = Campaign(controller, pool, Locator(limits.budget, triage.say), goal, triage.say)
    findings: Sequence[Finding] = []
    try:
        campaign.run()
        final_triage = Triage(load_run(controller.folder), limits, triage.say, pool)
        # The campaign has already reduced each failure, so none is passed as a new one.
        findings = final_triage.run([], campaign.members)
    except Stop as stop:
        controller.stop = stop
    except KeyboardInterrupt:
        controller.abort(interrupted=True)
    finally:
        pool.close()
    return campaign, findings


def _coverage_sentence(coverage: Mapping[str, Any]) -> str:
    """Put the content of coverage.json as "Covered 9 ops, 12 op pairs, ...; 3 passes were not reached"."""
    # The names that no pair reached, by their kind: "passes" or "builders".
    not_reached = coverage["not_reached"]
    kinds = ("ops", "op_pairs", "arguments", *not_reached)
    sentence = "Covered " + ", ".join(f"{len(coverage[kind])} {kind.replace('_', ' ')}" for kind in kinds)
    missed_counts = [f"{len(names)} {kind}" for kind, names in not_reached.items() if names]
    if missed_counts:
        sentence += f"; {' and '.join(missed_counts)} were not reached"
    return sentence
