"""Finds the published faults that real models hit, and records them in each finding's `real_models`.

    python -m benchmarks.real_models read [--filter REGEX] [--again]
    python -m benchmarks.real_models confirm [--filter REGEX] [--cpu-minutes N]
    python -m benchmarks.real_models write

`read` exports the models, `confirm` runs the cuts that hold a finding's trigger, and `write` puts the outcome
into the findings. Each can be stopped and started again, and only `write` changes the findings.
"""

import argparse
import math
import os
import re
from collections import Counter
from contextlib import closing
from pathlib import Path

from benchmarks.published import FINDINGS, cpu_seconds, say, toolchain_digest
from benchmarks.real_models.catalogue import ARCHITECTURES
from benchmarks.real_models.choosing import FindingSearch, SearchLimits, in_turns
from benchmarks.real_models.confirming import JOBS, Confirmer, OutcomeStore
from benchmarks.real_models.crediting import Creditor, CutOutcome, with_models
from benchmarks.real_models.matching import candidates_in
from benchmarks.real_models.sketches import SketchedModel, SketchStore
from benchmarks.scoreboard import MODELS
from suite.core.errors import UsageError
from suite.isolation.launcher import Launcher
from suite.pair.execute import CANARY
from suite.planning.discovery import Discovery
from suite.probes.outcome import OutOfTime
from suite.probes.prober import Prober
from suite.probes.target import Target
from suite.records.findings import FINDINGS_FILE, MISSING_FEATURE, FindingRecord, read_finding_records
from suite.records.hub_names import PREFIX
from suite.records.runs import Settings
from suite.report.advice import some_of
from suite.report.text import plural
from suite.sources import PACKAGE, CaseRef
from suite.toolchain import HERE
from suite.triage.export import Export
from suite.triage.pipeline import open_pool

_READING_SECONDS = 240.0


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    steps = {"read": read, "confirm": confirm, "write": write}
    limits = SearchLimits()
    parser.add_argument("step", choices=steps)
    parser.add_argument("--findings", type=Path, default=FINDINGS, help="the folder that triage exported")
    parser.add_argument("--out", type=Path, default=Path("reports/real_models"), help="keep the outcome here")
    parser.add_argument(
        "--filter",
        type=re.compile,
        default="",
        metavar="REGEX",
        help="read only such models, or confirm only such findings",
    )
    parser.add_argument("--again", action="store_true", help="also read the models that gave no graph before")
    parser.add_argument(
        "--cpu-minutes", type=float, default=math.inf, metavar="N", help="then start no more work"
    )
    parser.add_argument(
        "--runs", type=int, default=limits.runs, metavar="N", help="the most cuts for a finding"
    )
    parser.add_argument(
        "--misses",
        type=int,
        default=limits.misses,
        metavar="N",
        help="give a finding up after this many misses, and one more for each model hit",
    )
    parser.add_argument(
        "--elements", type=int, default=limits.elements, metavar="N", help="run no larger cut"
    )
    parser.add_argument("--timeout", type=float, default=60, metavar="SECONDS", help="the limit for one run")
    args = parser.parse_args(arguments)
    # The children run this package's jobs, and it is not installed.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(PACKAGE.parent), os.getenv("PYTHONPATH")]))
    try:
        steps[args.step](args)
    except UsageError as error:
        raise SystemExit(str(error)) from None


def read(args: argparse.Namespace) -> None:
    """Sketch each model that has not been read, in a child of its own."""
    store = SketchStore(args.out / "models")
    done = {name for name, problem in store.problems().items() if not (problem and args.again)}
    with Launcher() as launcher:
        cases = Discovery(launcher, Settings()).cases("models")
    models: dict[str, str | CaseRef] = {case.name: case for case in cases}
    models |= {name: name for name in (*(PREFIX + model.name for model in MODELS), *ARCHITECTURES)}
    waiting = [name for name in models if args.filter.search(name) and name not in done]
    preload = [JOBS, "benchmarks.real_models.building"]
    with closing(Prober([], preload, args.out, versions=None)) as prober:
        for name in waiting:
            cpu_before = cpu_seconds()
            if cpu_before > 60 * args.cpu_minutes:
                break
            problem = _sketch_in_a_child(prober, name, models[name], store)
            if problem:
                store.save(SketchedModel(name, problem=problem))
            print(f"{name}: {problem or 'read'} ({cpu_seconds() - cpu_before:.1f} CPU s)", flush=True)
    problems = store.problems()
    print(f"{_models_read(problems)} {len(models.keys() - problems.keys())} more are still to be read.")


def _sketch_in_a_child(prober: Prober, name: str, model: str | CaseRef, store: SketchStore) -> str:
    """Sketch one model, and return the problem if it gives no graph."""
    # The target only gives the child its limits.
    limited = Target(CANARY, "", Settings())
    try:
        fields = prober.children.call(f"{JOBS}:sketch_model", (name, model, store), limited, _READING_SECONDS)
    except OutOfTime:
        return f"it takes over {_READING_SECONDS:.0f} s to build and export"
    return str(fields.get("problem", "its process dies or runs out of memory"))


def confirm(args: argparse.Namespace) -> None:
    """Match the findings against the sketches, and run cuts for each finding in turn."""
    sketches, store = SketchStore(args.out / "models"), _outcome_store(args.out)
    _problems_of_models(args.out)
    records = read_finding_records(args.findings / FINDINGS_FILE)
    chosen = [record for record in records if args.filter.search(record.dir)]
    candidates = candidates_in(sketches.models(), chosen)
    print(f"{len(candidates)} of {plural(len(chosen), 'finding')} match a model ({cpu_seconds():.0f} CPU s)")
    limits = SearchLimits(runs=args.runs, misses=args.misses, elements=args.elements)
    searches = [FindingSearch(name, own, limits) for name, own in candidates.items()]
    flows = {candidate.flow for own in candidates.values() for candidate in own}
    creditor = Creditor(records)
    with closing(open_pool(_toolchain_folder(args.out), flows, [JOBS], jobs=1)) as pool:
        confirmer = Confirmer(pool.probers[0], sketches, store, args.timeout)
        for search, candidate in in_turns(searches):
            cpu_before = cpu_seconds()
            if cpu_before > 60 * args.cpu_minutes:
                print("The CPU time is used up. Call this again to go on.")
                break
            is_new = (candidate.cut.key, candidate.flow) not in store.outcomes
            outcome = confirmer.outcome_of(candidate)
            fitting = creditor.fitting(outcome) if outcome else []
            search.note(candidate, is_hit=fitting == [search.finding])
            if outcome and is_new:
                verdict = f"{outcome.status}, as {' or '.join(fitting)}" if fitting else outcome.status
                cost = f"{candidate.cut.elements} elements, {cpu_seconds() - cpu_before:.1f} CPU s"
                print(f"{search.finding}: {_cut_in_words(outcome)}: {verdict} ({cost})", flush=True)


def write(args: argparse.Namespace) -> None:
    """Write the confirmed models into the findings, and print what the sweep has shown."""
    problems, store = _problems_of_models(args.out), _outcome_store(args.out)
    if not store.outcomes:
        raise UsageError(f"{args.out} holds no run of a cut in this toolchain. Run `confirm` first.")
    earlier = read_finding_records(args.findings / FINDINGS_FILE)
    export, creditor = Export(args.findings, args.out, say), Creditor(earlier)
    confirmed = creditor.models_by_finding(store.outcomes.values())
    searched = {name for name, problem in problems.items() if not problem}
    records = [with_models(record, confirmed, searched) for record in earlier]
    for record, before in zip(records, earlier, strict=True):
        if list(record.real_models) != list(before.real_models):
            export.write_head(record)
    export.write_index(records, HERE.environment())
    _print_summary(records, problems, store, creditor)


def _print_summary(
    records: list[FindingRecord], problems: dict[str, str], store: OutcomeStore, creditor: Creditor
) -> None:
    """Print the models without a graph, the failures without a finding, and the findings that are hit."""
    for name, problem in problems.items():
        if problem:
            print(f"not searched: {name}, since {problem}")
    examples = {}
    for outcome in store.outcomes.values():
        fitting = creditor.fitting(outcome)
        if len(fitting) == 1:
            examples[fitting[0]] = outcome
        elif outcome.symptom:
            reason = f"may be {' or '.join(fitting)}" if fitting else "is no known finding"
            print(f"not credited: {_cut_in_words(outcome)}: its {outcome.status} {reason}")
            print(f"    {store.case_file(outcome.key)}: {outcome.message[:200]}")
    hit = sorted(
        (record for record in records if record.real_models), key=lambda record: -len(record.real_models)
    )
    for record in hit:
        print(f"{record.dir}: {some_of(record.real_models)}")
        if example := examples.get(record.dir):
            print(f"    {store.case_file(example.key)} in {example.flow}: {example.message[:200]}")
    statuses = Counter(outcome.status for outcome in store.outcomes.values())
    counts = ", ".join(f"{count} {status}" for status, count in statuses.most_common())
    print(f"{_models_read(problems)} Their cuts had {plural(statuses.total(), 'run')}: {counts}.")
    features = sum(record.kind == MISSING_FEATURE for record in hit)
    models = {model for record in hit for model in record.real_models}
    print(
        f"Confirmed: {plural(len(hit) - features, 'bug')} and {plural(features, 'missing feature')}, "
        f"in {plural(len(models), 'model')}."
    )


def _problems_of_models(out: Path) -> dict[str, str]:
    problems = SketchStore(out / "models").problems()
    if not problems:
        raise UsageError(f"{out} holds no model. Run `read` first, or give another --out.")
    return problems


def _toolchain_folder(out: Path) -> Path:
    """Return the folder for runs in this toolchain, so that no run in another stands for one of them."""
    return out / f"runs-{toolchain_digest()[:8]}"


def _outcome_store(out: Path) -> OutcomeStore:
    return OutcomeStore(_toolchain_folder(out) / "cuts")


def _models_read(problems: dict[str, str]) -> str:
    failed = sum(bool(problem) for problem in problems.values())
    return f"{plural(len(problems) - failed, 'model')} gave a graph, and {failed} did not."


def _cut_in_words(outcome: CutOutcome) -> str:
    ops = " + ".join(op.removeprefix("aten.").removesuffix(".default") for op, _ in outcome.uses)
    return f"{ops} of {some_of(outcome.models, 2)} in {outcome.flow}"


if __name__ == "__main__":
    main()
