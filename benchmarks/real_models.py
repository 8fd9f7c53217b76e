"""Finds the published faults that real models hit, and records them in each finding's `real_models`.

    python -m benchmarks.real_models [TARGET...] [--filter REGEX] [--limit N]

A model is hit only if its exported graph holds a finding's trigger, and those very nodes, cut out with the
model's own values, fail as the finding does. A second run skips the models that are done.
"""

import argparse
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from benchmarks.published import FINDINGS, cpu_seconds, say
from suite.graph.nodes import Cut, Graph
from suite.isolation.launcher import Launcher
from suite.pair.known import symptom_of
from suite.planning.discovery import Discovery, preload_for
from suite.probes.prober import Prober
from suite.probes.symptom import is_marginal
from suite.probes.target import Target
from suite.records import triggers
from suite.records.findings import FindingRecord
from suite.records.runs import Settings
from suite.records.triggers import Trigger
from suite.sources import CaseRef
from suite.toolchain import HERE
from suite.triage.export import Export
from suite.triage.pipeline import open_pool

# A network repeats its blocks, so the first few matches stand for the rest.
_MATCHES_TRIED = 2
# The graph is read as this flow sees it, which keeps a model's mutated buffers.
_READING_FLOW = "qnn"


def main() -> None:
    """Check each model against every finding, and print what it hits and the CPU time that it took."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("targets", nargs="*", default=["models"], metavar="TARGET", help="as for lowercheck")
    parser.add_argument("--filter", default="", metavar="REGEX", help="take only the models of such a name")
    parser.add_argument("--findings", type=Path, default=FINDINGS, help="the folder that triage exported")
    parser.add_argument("--out", type=Path, default=Path("reports/retriage"), help="the folder for the cache")
    parser.add_argument("--limit", type=int, metavar="N", help="stop after this many models")
    args = parser.parse_args()

    export = Export(args.findings, args.out, say)
    with Launcher() as launcher:
        cases = Discovery(launcher, Settings()).cases(*args.targets)
    done_file = args.out / "real_models.txt"
    done = done_file.read_text().splitlines() if done_file.exists() else []
    cases = [case for case in cases if re.search(args.filter, case.name) and case.name not in done][
        : args.limit
    ]
    flows = {flow for record in export.records for flow in record.flows}
    with closing(open_pool(args.out, flows, preload_for(cases), jobs=1)) as pool:
        for case in cases:
            cpu_before = cpu_seconds()
            outcome = _check(pool.probers[0], case, export)
            with done_file.open("a") as stream:
                stream.write(f"{case.name}\n")
            print(f"{case.name}: {outcome} ({cpu_seconds() - cpu_before:.0f} CPU s)", flush=True)


def _check(prober: Prober, case: CaseRef, export: Export) -> str:
    """Add a model to each finding that it hits, and return the outcome in words."""
    target = Target(case, _READING_FLOW, Settings(), private=False)
    graph = prober.graph(target)
    if isinstance(graph, str):
        return graph
    records = export.records
    hit = [
        record.dir for record in records if any(_hits(prober, target, graph, form) for form in record.forms)
    ]
    records = [
        replace(record, real_models=sorted({*record.real_models, case.name})) if record.dir in hit else record
        for record in records
    ]
    for record in records:
        if record.dir in hit:
            export.write_head(record)
    export.write_index(records, HERE.environment())
    return ", ".join(hit) or "no finding"


def _hits(prober: Prober, target: Target, graph: Graph, form: FindingRecord) -> bool:
    """Tell whether some nodes of a model hold a finding's trigger, and fail as that finding does."""
    cuts = [cut for trigger in form.recognised_by for cut in matches(graph, trigger)[:_MATCHES_TRIED]]
    for cut in dict.fromkeys(cuts):
        for flow in form.flows:
            in_flow = replace(target, flow=flow)
            if not prober.reduced(in_flow, cut):
                continue
            result = prober.probe(in_flow, cut).result
            fails_clearly = result.status.fails and not is_marginal(result)
            if fails_clearly and any(symptom.covers(symptom_of(result)) for symptom in form.symptoms):
                return True
    return False


def matches(graph: Graph, trigger: Trigger) -> list[Cut]:
    """List the connected sets of nodes that hold a trigger, one for each distinct use of the ops."""
    use_of = {index: (graph.steps[index].op, graph.steps[index].facts) for index in graph.nodes}
    fitting = [
        [index for index, use in use_of.items() if use[0] == op and triggers.holds({op: facts}, [use])]
        for op, facts in triggers.uses_in(trigger)
    ]
    distinct: dict[str, Cut] = {}
    for nodes in _connected(graph, (), fitting):
        distinct.setdefault(repr([use_of[index] for index in nodes]), Cut(tuple(sorted(nodes))))
    return list(distinct.values())


def _connected(
    graph: Graph, chosen: tuple[int, ...], fitting: Sequence[Sequence[int]]
) -> Iterator[tuple[int, ...]]:
    """Yield each way to add one node from each list, where every node shares a value with an earlier one."""
    if not fitting:
        yield chosen
        return
    values = {name for index in chosen for name in (*graph.steps[index].results, *graph.steps[index].reads())}
    for index in fitting[0]:
        if index not in chosen and (not chosen or values.intersection(graph.steps[index].reads())):
            yield from _connected(graph, (*chosen, index), fitting[1:])


if __name__ == "__main__":
    main()
