"""What happened to one case x flow pair, and its line in results.jsonl. Imports no torch."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from suite.records.codec import plain
from suite.records.origins import Processor
from suite.records.precision import Precision


class Status(StrEnum):
    """In order from best to worst."""

    PASS = "pass"
    FALLBACK = "fallback"
    COMPILED = "compiled"
    SKIP = "skip"
    INCONCLUSIVE = "inconclusive"
    INVALID = "invalid"
    ERROR = "error"
    TIMEOUT = "timeout"
    OOM = "oom"
    MISMATCH = "mismatch"
    CRASH = "crash"

    @property
    def severity(self) -> int:
        return _SEVERITY[self]

    @property
    def is_right(self) -> bool:
        return self in (Status.PASS, Status.FALLBACK)

    @property
    def fails(self) -> bool:
        return self.severity >= Status.INVALID.severity


_SEVERITY = {status: rank for rank, status in enumerate(Status)}


class Stage(StrEnum):
    BUILD = "build"
    REFERENCE = "reference"
    EXPORT = "export"
    QUANTIZE = "quantize"
    LOWER = "lower"
    SERIALIZE = "serialize"
    LOAD = "load"
    RUN = "run"
    COMPARE = "compare"


class Circumstance(StrEnum):
    """Why a pair has its status, where later decisions depend on more than the status."""

    # A skip, because the quantizer found no tensor that it takes.
    NOTHING_TO_QUANTIZE = "nothing_to_quantize"
    # A timeout that was cut short, because every thread was waiting for another.
    DEADLOCK = "deadlock"


class Problem(StrEnum):
    """How an output departs."""

    COUNT = "count"
    SHAPE = "shape"
    DTYPE = "dtype"
    NONFINITE = "nonfinite"
    VALUES = "values"


class Check(StrEnum):
    """The judge's checks. docs/judge.md gives each one's `measured` and `bound`."""

    COUNT = "count"
    SHAPE = "shape"
    DTYPE = "dtype"
    NONFINITE = "nonfinite"
    EXACT = "exact"
    ZEROS = "zeros"
    SQNR = "sqnr"
    ELEMENT = "element"
    GAIN = "gain"
    VARIATION = "variation"
    SHIFT = "shift"

    @property
    def problem(self) -> Problem:
        return Problem(self) if self in tuple(Problem) else Problem.VALUES


@dataclass(frozen=True, slots=True)
class Region:
    """The values that meet every field which is set."""

    # Positions along one axis, as [start, stop) ranges.
    axis: int | None = None
    ranges: Sequence[Sequence[int]] = ()
    # The reference's size is from `least` to `most`.
    least: float | None = None
    most: float | None = None
    element: Sequence[int] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Violation:
    """A check that an output failed. Calls and outputs count from 0."""

    call: int = 0
    output: int = 0
    region: Region = Region()
    kind: Check
    measured: float | None = None
    bound: float | None = None


# JSON has no infinity, so an exact match is stored as this SQNR, and no signal at all as its negative.
EXACT_DB = 300.0
# The `rung` of a mismatch that is only a missed --require.
REQUIREMENT = "requirement"
# The tags of a case that is one of ONNX's node tests, and of one that `fuzz` made.
NODE_TEST, GENERATED = "node_test", "fuzz"


@dataclass(frozen=True, slots=True)
class Output:
    """One output of the rung that decided the status, measured against the eager reference."""

    name: str
    shape: Sequence[int] = ()
    dtype: str = ""
    sqnr_db: float | None = None
    required_db: float | None = None
    simulation_db: float | None = None
    max_error: float | None = None
    mean_error: float | None = None
    problem: Problem | None = None
    detail: str = ""
    violation: Violation | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Accuracy:
    """One float output's `sqnr`, `cosine` and `top1` against the float model, where they are known."""

    name: str
    backend: Mapping[str, float] = field(default_factory=dict)
    simulation: Mapping[str, float] = field(default_factory=dict)
    # The backend's SQNR against the simulation.
    from_simulation: float | None = None
    # How many values the figures leave out, because the float model gives no number there.
    unmeasured: int = 0


@dataclass(frozen=True, slots=True)
class FallbackNode:
    """A node that stayed on the CPU. `node` is its name in the exported graph, or in the ONNX file."""

    op: str
    node: str = ""
    module: str = ""
    source: str = ""
    reason: str = ""
    remedy: str = ""

    @property
    def place(self) -> str:
        return ", ".join(filter(None, [self.module, self.source])) or self.node


@dataclass(frozen=True, slots=True)
class KnownFinding:
    title: str
    # In lowercheck's repository.
    link: str
    workaround: str = ""


@dataclass(frozen=True, slots=True)
class Attempt:
    status: Status
    stage: Stage | None = None
    signal: str | None = None
    message: str = ""
    seconds: float = 0.0
    isolation: str = "fork"
    log: str | None = None


Key = tuple[str, str, int, tuple[tuple[str, str], ...]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """docs/formats.md describes each field."""

    id: str
    case: str
    flow: str
    dtype: str
    soc: str
    seed: int
    status: Status
    stage: Stage | None = None
    signal: str | None = None
    circumstance: Circumstance | None = None
    message: str = ""
    hint: str = ""
    seconds: float = 0.0
    stage_seconds: Mapping[str, float] = field(default_factory=dict)
    peak_rss_mb: float = 0.0
    graph_ops: Mapping[str, int] = field(default_factory=dict)
    delegated_ops: Mapping[str, int] = field(default_factory=dict)
    fallback_ops: Mapping[str, int] = field(default_factory=dict)
    fallback_reasons: Mapping[str, str] = field(default_factory=dict)
    partitions: int = 0
    quantized: bool = False
    artifact_bytes: int | None = None
    artifacts: str | None = None
    outputs: Sequence[Output] = ()
    rung: str | None = None
    flow_options: Mapping[str, str] = field(default_factory=dict)
    # The options that the flow had to set by itself, on top of those.
    changed_options: Mapping[str, str] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    attempts: Sequence[Attempt] = ()
    native_stack: str | None = None
    python_stack: str | None = None
    log: str | None = None
    target: str = ""
    framework: str = ""
    precision: str = ""
    control: bool = False
    params: Mapping[str, str] = field(default_factory=dict)
    tags: Sequence[str] = ()
    source: str | None = None
    fingerprint: str = ""
    files: Mapping[str, str] = field(default_factory=dict)
    contents: Mapping[str, str] = field(default_factory=dict)
    unwritten_memory: bool = False
    raised: str = ""
    fallback_nodes: Sequence[FallbackNode] = ()
    op_placement: Mapping[str, Processor] = field(default_factory=dict)
    metrics: Mapping[str, float] = field(default_factory=dict)
    accuracy: Sequence[Accuracy] = ()
    require: Mapping[str, float] = field(default_factory=dict)
    missed: Sequence[str] = ()
    on_device: bool = False
    calls: int = 0
    quantized_edges: bool = False
    passes: Sequence[str] = ()
    finding: KnownFinding | None = None

    @property
    def key(self) -> Key:
        return (self.id, self.soc, self.seed, tuple(sorted(self.flow_options.items())))

    @property
    def number_format(self) -> Precision:
        """Return the stored name in `precision` as data."""
        return Precision.named(self.precision)

    @property
    def sqnr_db(self) -> float | None:
        """The worst output's."""
        return min((output.sqnr_db for output in self.outputs if output.sqnr_db is not None), default=None)

    @property
    def from_own_file(self) -> bool:
        """Whether its case is the user's. A built-in case is known by its id, in every release."""
        built_in = self.target in ("", "ops", "operators", "models", "opinfo") or NODE_TEST in self.tags
        return not (built_in or Path(self.target).match("suite/*/*.py"))

    @property
    def from_model_file(self) -> bool:
        return self.from_own_file and not self.target.lower().endswith(".py")

    @property
    def was_compiled(self) -> bool:
        """Whether its target is a file that came compiled."""
        return Stage.LOAD in self.stage_seconds and Stage.LOWER not in self.stage_seconds

    @property
    def cause(self) -> str:
        """A failure as the framework first reported it, which is the same in every release."""
        return self.raised or self.message

    def to_json(self) -> str:
        return json.dumps(plain(self), allow_nan=False)


def stable_problem(problem: str) -> str:
    """Memory that was never written holds NaN one time and a number the next, so both are wrong values."""
    return Problem.VALUES if problem == Problem.NONFINITE else problem


def pair_id(case: str, flow: str, dtype: str) -> str:
    return f"test_{case}_{flow}_{dtype}"


def worst_of(results: Sequence[Result]) -> Result:
    """Several results of one key as one: the first of the worst, holding every attempt."""
    worst = max(results, key=lambda result: result.status.severity)
    return replace(worst, attempts=tuple(attempt for result in results for attempt in result.attempts))
