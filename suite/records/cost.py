"""What a lowered model is estimated to cost on HTP. The names of the fields are a stored format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

# The names in --require that set the most that is allowed. Every other name sets the least.
LATENCY = "latency"
PARTITIONS = "partitions"
SPEED_BARS = (LATENCY, PARTITIONS)


@dataclass(frozen=True, slots=True, kw_only=True)
class Cost:
    """The estimate for one call of a model. Nothing here was measured, except `measured_ms`."""

    # The latency on the result's SoC, and the range that it is likely to lie in.
    # Each is None where there is no honest figure, and `why_missing` then says why, as a clause.
    latency_ms: float | None = None
    low_ms: float | None = None
    high_ms: float | None = None
    why_missing: str = ""
    # Whether all of the model's work was counted. If not, `uncounted` says what is missing.
    complete: bool = False
    uncounted: Sequence[str] = ()
    # What else a reader must know in order to use the figures.
    notes: Sequence[str] = ()

    # The compiler's own figures, summed over the partitions. It gives them for QCS9100, with as much
    # on-chip memory as the result's SoC has. Each is None if the compiler gave no estimate.
    cycles: int | None = None
    # For a model that generates: the cycles of the graphs that run once for each prompt, taken together.
    prompt_cycles: int | None = None
    # The bytes that are read from DDR and written to it.
    traffic_bytes: int | None = None
    # The part of that traffic which is values that did not fit into HTP's on-chip memory.
    spill_bytes: int | None = None
    # The size of the partitions' inputs and outputs, without their weights.
    edge_bytes: int | None = None
    # How many nodes of each QNN op the partitions hold, and how many bytes those nodes write.
    qnn_ops: Mapping[str, int] = field(default_factory=dict)
    qnn_op_bytes: Mapping[str, int] = field(default_factory=dict)
    # The op of each QNN node in order, for a model that has only a few.
    qnn_order: Sequence[str] = ()

    # The time of one call on a real device. The simulator never gives this.
    measured_ms: float | None = None
    # False where no estimate was made, and the record is there only to hold `measured_ms`.
    was_estimated: bool = True
