"""Loads and runs a lowered model, on this machine or on that of --device. Runs in the child."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from suite.core import layouts
from suite.devices.turns import turn_on_device
from suite.flows.base import Flow, Lowered, Tensors
from suite.flows.runner import DeviceLink, Runner
from suite.pair import compiled, heap, kept, placement
from suite.pair.brought_back import BroughtBackRunner
from suite.pair.edges import Edges
from suite.pair.job import Clock, PairJob
from suite.pair.judged_tensors import Outputs
from suite.pair.spec import PairRequest, device_for
from suite.records.origins import op_placement
from suite.records.ran_on import RanOn
from suite.records.result import Stage
from suite.sources.tensors import copies, tensors_of


@contextmanager
def device_if_any(
    request: PairRequest, flow: Flow, clock: Clock, heap_fill: int = heap.UNFILLED
) -> Iterator[DeviceLink | None]:
    """Give the device to load the pair's models on, or None for this machine. They last until the block ends.

    No other pair can use the device meanwhile, so the block should do nothing but load and run. `heap_fill`
    is a setting of `heap.filled`, which applies to the machine that runs the models.
    """
    if device_for(flow, request.settings):
        with turn_on_device(request.settings, request.seconds, heap_fill, clock.send) as device:
            yield device
    else:
        with heap.filled(heap_fill):
            yield None


def brought_back_outputs(job: PairJob, runner: BroughtBackRunner, calls: Sequence[Tensors]) -> Outputs:
    """Return the outputs that the user gave, with a warning if they cannot be a device's."""
    if runner.doubt:
        job.warn(f"the outputs were judged, but are not recorded as a device's: {runner.doubt}")
    elif runner.ran_on is None:
        job.warn("no device script signed these outputs, so they count as a device's on your word alone")
    job.clock.send(ran_on=runner.ran_on, from_device=not runner.doubt)
    return runner.run(calls)


def load_only(request: PairRequest, job: PairJob, flow: Flow, lowered: Lowered) -> Lowered:
    """Load the artifact and make no call. Return the lowered model as it was loaded."""
    job.clock.announce(Stage.LOAD)
    with device_if_any(request, flow, job.clock) as device:
        return _as_loaded(job, flow, lowered, compiled.load(job, flow, lowered, device))


def load_and_run(
    request: PairRequest, job: PairJob, flow: Flow, lowered: Lowered, calls: Sequence[Tensors]
) -> tuple[Lowered, Outputs]:
    """Run the artifact on a heap where unwritten memory cannot pass for zeros.

    Return the lowered model as it was loaded, and the outputs.
    """
    clock = job.clock
    clock.announce(Stage.LOAD)
    with device_if_any(request, flow, clock, heap.POISON) as device:
        runner = compiled.load(job, flow, lowered, device)
        lowered = _as_loaded(job, flow, lowered, runner)
        clock.send(ran_on=runner.ran_on, from_device=runner.ran_on is RanOn.DEVICE)
        clock.announce(Stage.RUN)
        outputs = runner.run(copies(inputs) for inputs in clock.counting(calls))
        clock.send(measured_ms=runner.measure_ms())
    return lowered, outputs


def _as_loaded(job: PairJob, flow: Flow, lowered: Lowered, runner: Runner) -> Lowered:
    """Return the lowered model with its ops where the runner has them, and send that if it is news."""
    placed = lowered if flow.control else runner.as_placed(lowered)
    if placed is not lowered:
        job.warn(
            f"the device compiled the model itself, and has {sum(placed.fallback_ops.values())} op(s) on the "
            f"CPU where this machine has {sum(lowered.fallback_ops.values())}. The result counts the device's"
        )
        send_placement(job, placed)
    return placed


def send_placement(job: PairJob, lowered: Lowered) -> None:
    """Send where the model's ops went, so that the result has it even if running the model crashes."""
    subject = job.subject
    job.clock.send(
        placement=[
            (node.origin, node.partition) for node in lowered.nodes if placement.counts(node, lowered)
        ],
        delegated_ops=lowered.delegated_ops,
        fallback_ops=lowered.fallback_ops,
        fallback_nodes=placement.fallback_nodes(lowered, subject, job.recipe.nodes("cpu")),
        op_placement=op_placement(lowered.nodes, lowered.fallback_ops, subject.nodes, subject.ops),
        partitions=lowered.partitions,
        artifact_bytes=compiled.size_of(lowered),
    )


def run_on_zeros(
    request: PairRequest, job: PairJob, layout: kept.Layout, edges: Edges, count: int
) -> Outputs:
    """Load the artifact anew on a heap of zeros, and make the first `count` calls.

    Return the outputs in the reference's form.
    """
    with device_if_any(request, layout.flow, job.clock, heap.ZEROS) as device:
        runner = compiled.load(job, layout.flow, layout.lowered, device)
        outputs = runner.run(edges.file_inputs(copies(inputs)) for inputs in job.subject.calls[:count])
    return [edges.reference_outputs(call_outputs) for call_outputs in outputs]


def reads_unwritten_memory(run: Callable[[], Outputs], on_poison: Outputs) -> bool:
    """Tell whether the answer is steady on a heap of zeros, and differs from that on the poisoned heap."""
    with suppress(Exception):
        on_zeros = _as_bytes(run())
        return on_zeros != _as_bytes(on_poison) and on_zeros == _as_bytes(run())
    return False


def _as_bytes(outputs: Outputs) -> list[bytes]:
    return [layouts.to_bytes(output, None) for output in tensors_of(outputs)]
