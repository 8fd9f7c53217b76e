"""Works through a run's gaps in speed, and makes a finding of each distinct cause."""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from suite.baseline.gaps import LEAST_EXTRA_CYCLES, SpeedGap
from suite.graph.nodes import Graph, ReducedModel, Step
from suite.probes.failure import Failure
from suite.probes.prober import Prober
from suite.probes.scripts import ScriptRun
from suite.probes.symptom import framework_of_result
from suite.records.faults import Fault
from suite.records.findings import SLOW
from suite.records.result import Status
from suite.triage.script_fault import fault_of_run
from suite.triage.slow import script
from suite.triage.slow.search import GapSearch, SlowCut, extra_cycles_inside

# A cut of more blocks than this names no ops that a maintainer could act on.
_MOST_BLOCKS = 8
_SLUG_CHARS = 48


@dataclass(frozen=True, kw_only=True)
class SlowOps:
    """The ops to which a gap was reduced, as a model of their own."""

    # The slower pair, whose graph was cut.
    origin: Failure
    graph: Graph
    slow_cut: SlowCut
    model: ReducedModel

    @property
    def steps(self) -> list[Step]:
        """Return the node that does the work in each block."""
        return [self.graph.steps[block.main] for block in self.slow_cut.blocks]


@dataclass(kw_only=True)
class SlowFinding:
    """One cause of slowness, with every gap that it was found in. The first gap is drafted."""

    gaps: list[SpeedGap]
    # None where the gap was not reduced. `note` then says why.
    ops: SlowOps | None = None
    note: str = ""
    known_as: str = ""
    script: str = ""
    # The run of the script, and how it failed, if it showed the gap.
    script_run: ScriptRun | None = None
    script_fault: Fault | None = None
    # The files that the script reads, by name.
    side_files: dict[str, bytes] = field(default_factory=dict)

    @property
    def signature(self) -> str:
        """Return the text that is the same for the same cause in every run."""
        gap = self.gaps[0]
        return " | ".join([SLOW, gap.slow.flow, gap.fast.flow, ", ".join(self._op_words)])

    @property
    def folder(self) -> str:
        """Return the name of the draft's folder."""
        name = "-".join([SLOW, *self._op_words[:2]]).lower()
        slug = re.sub(r"[^a-z0-9]+", "-", name)[:_SLUG_CHARS].strip("-")
        return f"{slug}-{hashlib.sha256(self.signature.encode(errors='replace')).hexdigest()[:6]}"

    @property
    def _op_words(self) -> list[str]:
        if self.ops is None:
            return [self.gaps[0].slow.case]
        return list(dict.fromkeys(step.family for step in self.ops.steps))

    @property
    def ids(self) -> list[str]:
        return sorted({gap.slow.id for gap in self.gaps})

    @property
    def verified(self) -> bool:
        return self.script_fault is not None


def reduced(
    prober: Prober, slow: Failure, fast: Failure, seconds: float, say: Callable[[str], None]
) -> SlowFinding:
    """Reduce the gap between two pairs of one model to the ops that are responsible, within `seconds`."""
    finding = SlowFinding(gaps=[SpeedGap(slow.result, fast.result)])
    if problem := slow.problem or fast.problem:
        finding.note = problem
        return finding
    if extra_cycles_inside(finding.gaps[0]) < LEAST_EXTRA_CYCLES:
        finding.note = "converting the model's float inputs and outputs on HTP may be the whole gap"
        return finding
    graph = prober.graph(slow)
    if isinstance(graph, str):
        finding.note = graph
        return finding

    search = GapSearch(prober, graph, slow, fast, say)
    slow_cut = search.smallest(seconds)
    if slow_cut and len(slow_cut.blocks) <= _MOST_BLOCKS and (model := prober.reduced(slow, slow_cut.cut)):
        finding.ops = SlowOps(origin=slow, graph=graph, slow_cut=slow_cut, model=model)
    elif search.is_finished:
        finding.note = "no few ops were found that show the gap as a model of their own"
    else:
        finding.note = "the budget ended before the gap was reduced. Raise --budget, and run triage again"
    return finding


def merged(findings: Sequence[SlowFinding]) -> list[SlowFinding]:
    """Join the findings that came down to the same ops in the same flows."""
    by_signature: dict[str, SlowFinding] = {}
    for finding in findings:
        first = by_signature.setdefault(finding.signature, finding)
        if first is not finding:
            first.gaps += finding.gaps
    return list(by_signature.values())


def verify(prober: Prober, finding: SlowFinding) -> None:
    """Write a reduced finding's script, and run it in a new interpreter to see that it shows the gap."""
    ops = finding.ops
    assert ops
    if ops.model.custom_op:
        finding.note = f"a script of its own cannot register the custom op {ops.model.custom_op}"
        return
    cut = ops.slow_cut.cut
    finding.script = script.write(ops.slow_cut.gap, ops.model, is_onnx=ops.graph.onnx)
    finding.side_files = {
        file.name: file.read_bytes() for file in prober.side_files(ops.origin, cut, ops.model)
    }
    script_run = prober.run_script(ops.origin, cut, ops.model, finding.script, attempt=0, new_heap=True)
    fault = fault_of_run(script_run, framework_of_result(ops.origin.result))
    # The script's own assertion is read as a mismatch, and any other failure as something else.
    if fault and fault.status is Status.MISMATCH:
        finding.script_run, finding.script_fault = script_run, fault
    else:
        finding.note = "its script fails in another way" if fault else "its script does not show the gap"
