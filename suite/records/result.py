"""What happened to one pair (a case in a flow), and its line in results.jsonl. Imports no torch.

The names of the fields and the values of the enums are a stored format: add to them, and never rename one.

Some words that the fields use:

- The *reference* is the model's own output in eager PyTorch.
- A *call* is one run of the model on one set of inputs. A pair may have several.
- A quantized flow's *simulation* is the quantized graph, run on the CPU.
- *SQNR* is the ratio of the reference's RMS to the error's, in decibels. Higher is better.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from suite.records.answers import TaskRecord
from suite.records.codec import plain
from suite.records.cost import Cost
from suite.records.idle_entries import IdleEntry
from suite.records.origins import Processor
from suite.records.precision import Precision
from suite.records.ran_on import RanOn
from suite.records.texts import GeneratedText


class Status(StrEnum):
    """How a pair ended. The members are in order from best to worst."""

    # The outputs are right, and every op ran on the flow's backend.
    PASS = "pass"
    # The outputs are right, but some or all ops ran on the CPU.
    FALLBACK = "fallback"
    # The model was lowered and loaded, and on request was not run.
    COMPILED = "compiled"
    # The flow does not apply to this case.
    SKIP = "skip"
    # The model ran, but the comparison cannot tell right from wrong.
    INCONCLUSIVE = "inconclusive"
    # The case itself raises, when it is built or in eager mode. This status and all below it are failures.
    INVALID = "invalid"
    # The toolchain raised an exception, or the process exited before it had a result.
    ERROR = "error"
    TIMEOUT = "timeout"
    # The process used more memory than its limit.
    OOM = "oom"
    # The outputs are wrong, or miss a --require.
    MISMATCH = "mismatch"
    # The process was killed by a signal that lowercheck did not send.
    CRASH = "crash"

    @property
    def severity(self) -> int:
        """The position in the order above, so that a worse status has a higher number."""
        return _SEVERITY[self]

    @property
    def is_right(self) -> bool:
        """Whether the outputs were shown to be right. A skip neither is right nor fails."""
        return self in (Status.PASS, Status.FALLBACK)

    @property
    def fails(self) -> bool:
        return self.severity >= Status.INVALID.severity


_SEVERITY = {status: rank for rank, status in enumerate(Status)}


class Stage(StrEnum):
    """The steps of a pair, in order."""

    # Calling the case's function, or reading the model's file.
    BUILD = "build"
    # Running the model as it was given, to get the right outputs.
    REFERENCE = "reference"
    EXPORT = "export"
    QUANTIZE = "quantize"
    LOWER = "lower"
    # Writing the lowered model to a file, and then loading and running that file.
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
    """The broad way in which an output differs from the reference."""

    # There are too many outputs, or too few.
    COUNT = "count"
    SHAPE = "shape"
    DTYPE = "dtype"
    # NaN or infinity is in other places than in the reference.
    NONFINITE = "nonfinite"
    VALUES = "values"


class Check(StrEnum):
    """The judge's checks of an output. Each comment gives the unit of a `Violation`'s figures."""

    # These four are the problems of the same names. The figures are counts, or ranks for a shape.
    COUNT = "count"
    SHAPE = "shape"
    DTYPE = "dtype"
    NONFINITE = "nonfinite"
    # Integers and booleans must be equal. A count of values.
    EXACT = "exact"
    # Where the reference is all zeros, the output must be near zero. An absolute error.
    ZEROS = "zeros"
    # The error of the whole output, or of a region, must be small enough. Decibels.
    SQNR = "sqnr"
    # No single value may be far off. An absolute error.
    ELEMENT = "element"
    # The output must not be scaled. A factor, and its allowed distance from 1.
    GAIN = "gain"
    # The same, for what is left of the output without its mean.
    VARIATION = "variation"
    # A smooth output must not be moved along an axis. Positions.
    SHIFT = "shift"

    @property
    def problem(self) -> Problem:
        """The problem of an output that fails this check."""
        return Problem(self) if self in tuple(Problem) else Problem.VALUES


@dataclass(frozen=True, slots=True)
class Region:
    """A part of an output: the values that meet every field which is set. With none set, it is the whole."""

    # The values at these positions along one axis, as [start, stop) ranges.
    axis: int | None = None
    ranges: Sequence[Sequence[int]] = ()
    # The values whose magnitude in the reference is from `least` to `most`.
    least: float | None = None
    most: float | None = None
    # The one value at this index.
    element: Sequence[int] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Violation:
    """A check that an output failed. Messages and repro scripts are made from it."""

    # Which output of which call failed, both counted from 0, and in which part.
    call: int = 0
    output: int = 0
    region: Region = Region()
    kind: Check
    # What the check found, and what it allows, in the unit that `Check` gives.
    measured: float | None = None
    bound: float | None = None


# JSON has no infinity, so an exact match is stored as this SQNR, and no signal at all as its negative.
EXACT_DB = 300.0
# The `rung` of a mismatch whose outputs are as right as their precision allows, but miss a --require.
REQUIREMENT = "requirement"
# The tag of a case that is one of ONNX's own node tests.
NODE_TEST = "node_test"
# The tag of a case that `fuzz` generated.
GENERATED = "fuzz"


@dataclass(frozen=True, slots=True)
class Output:
    """One output of the model that decided the status, measured against the reference."""

    # Such as "output['boxes'][0]", "buffer cache" or "call 2, output".
    name: str
    shape: Sequence[int] = ()
    dtype: str = ""
    # None where nothing can be measured, as with a wrong shape.
    sqnr_db: float | None = None
    # The least SQNR that the judge would accept.
    required_db: float | None = None
    # The simulation's own SQNR, in a quantized flow.
    simulation_db: float | None = None
    # Absolute errors, over the values that are finite in both the output and the reference.
    max_error: float | None = None
    mean_error: float | None = None
    # What is wrong with the output: in one word, in a sentence, and as data. None if nothing is.
    problem: Problem | None = None
    detail: str = ""
    violation: Violation | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Accuracy:
    """How near one float output is to the float model's, whether or not its precision explains the error."""

    name: str
    # Each holds "sqnr", "cosine" and "top1" against the float model, as far as they are known.
    backend: Mapping[str, float] = field(default_factory=dict)
    simulation: Mapping[str, float] = field(default_factory=dict)
    # The backend's SQNR against the simulation.
    from_simulation: float | None = None
    # How many values the figures leave out, because the float model gives no number there.
    unmeasured: int = 0


@dataclass(frozen=True, slots=True)
class FallbackNode:
    """A node that stayed on the CPU."""

    op: str
    # The node's name in the exported graph, or in the ONNX file.
    node: str = ""
    # The submodule and the line of the model's source that the node came from.
    module: str = ""
    source: str = ""
    # Why the node was not delegated, and what the user can do about that.
    reason: str = ""
    remedy: str = ""

    @property
    def place(self) -> str:
        """Where a user can find the node: its module and source line, or else its name."""
        return ", ".join(part for part in (self.module, self.source) if part) or self.node


@dataclass(frozen=True, slots=True)
class KnownFinding:
    """A known fault of the toolchain, which a model seems to have hit."""

    title: str
    # The path of the fault's description in lowercheck's repository.
    link: str
    workaround: str = ""


@dataclass(frozen=True, slots=True)
class Attempt:
    """One of the times that a pair was run. The fields mean the same as in `Result`."""

    status: Status
    stage: Stage | None = None
    signal: str | None = None
    message: str = ""
    seconds: float = 0.0
    # "fork" if the process was forked from a warm one, and "fresh" if it was a new interpreter.
    isolation: str = "fork"
    log: str | None = None


# What makes two results the same pair under the same conditions: the id, SoC, seed, sorted flow options
# and device.
Key = tuple[str, str, int, tuple[tuple[str, str], ...], str]


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """All that is recorded of one pair. With several attempts, the fields are those of the worst one."""

    # "test_<case>_<flow>_<dtype>", which is made of the next three fields.
    id: str
    case: str
    flow: str
    dtype: str
    # The chip that the model was compiled for, such as "SM8650".
    soc: str
    # The seed of the case's random weights and inputs.
    seed: int

    status: Status
    # Where the pair went wrong. None if it is right, or was only compiled.
    stage: Stage | None = None
    # The signal of a crash, such as "SIGFPE".
    signal: str | None = None
    circumstance: Circumstance | None = None
    # The cause in one line, for people.
    message: str = ""
    # Advice, where the failure is a known error of QNN.
    hint: str = ""

    # The wall time of the whole pair, and of each stage that it went through, by the stage's name.
    seconds: float = 0.0
    stage_seconds: Mapping[str, float] = field(default_factory=dict)
    # The most resident memory that the pair's processes held.
    peak_rss_mb: float = 0.0

    # How many nodes of each op the exported graph has.
    graph_ops: Mapping[str, int] = field(default_factory=dict)
    # How many nodes of each op went to the backend, and how many stayed on the CPU. These use the
    # framework's names for ops after lowering, so they need not match `graph_ops`.
    delegated_ops: Mapping[str, int] = field(default_factory=dict)
    fallback_ops: Mapping[str, int] = field(default_factory=dict)
    # For each of `fallback_ops`, why it was not delegated.
    fallback_reasons: Mapping[str, str] = field(default_factory=dict)
    # How many separate subgraphs went to the backend.
    partitions: int = 0
    # Whether any tensor was quantized.
    quantized: bool = False
    # The size of the lowered file. None if the pair did not get as far as having one.
    artifact_bytes: int | None = None
    # The folder that --keep-artifacts wrote, relative to the run's folder.
    artifacts: str | None = None

    # The outputs of the model that `rung` names, or else of the backend.
    outputs: Sequence[Output] = ()
    # For a mismatch: the first model on the way to the backend whose outputs were wrong, such as the
    # exported graph or the backend itself. It is REQUIREMENT if only a --require was missed.
    rung: str | None = None

    # Those of the user's --flow-option that this flow takes.
    flow_options: Mapping[str, str] = field(default_factory=dict)
    # The options that the flow had to set by itself, on top of the user's.
    changed_options: Mapping[str, str] = field(default_factory=dict)
    # The entries of the recipe that change nothing in this model and flow.
    idle_entries: Sequence[IdleEntry] = ()
    # What the user should know, even of a pass.
    warnings: Sequence[str] = ()
    # Each time that the pair was run: --repeat gives several, and so does a failure that is checked again.
    attempts: Sequence[Attempt] = ()

    # The C++ frames of the thread that crashed.
    native_stack: str | None = None
    # Python's stack at a crash, or the traceback of an error.
    python_stack: str | None = None
    # The file with all that the pair printed, relative to the run's folder.
    log: str | None = None

    # Where the case came from, as the user typed it: a suite's name or a path.
    target: str = ""
    # The flow's framework, and the name of its precision, such as "fp16" or "16a8w". See `number_format`.
    framework: str = ""
    precision: str = ""
    # Whether the flow is a control: one that runs on the CPU, to tell a framework's faults from QNN's.
    control: bool = False
    # The case's point in its grid, its tags, and the URL of the report that it comes from.
    params: Mapping[str, str] = field(default_factory=dict)
    tags: Sequence[str] = ()
    source: str | None = None

    # One digest of the content of all `files`, which tells this model from another of the same name.
    fingerprint: str = ""
    # A digest of the target's file, and then of each of the user's files that the case imported or read.
    files: Mapping[str, str] = field(default_factory=dict)
    # Digests of what `files` does not show: the file that each option names, under a key such as
    # "--inputs", and the loaded parts of a user's own case, under keys such as "weights".
    contents: Mapping[str, str] = field(default_factory=dict)

    # Whether a wrong answer changes with what the heap held before, and so is memory that nobody wrote.
    unwritten_memory: bool = False
    # What the framework raised, where `message` gives a deeper cause from the log instead. See `cause`.
    raised: str = ""
    # The single nodes behind `fallback_ops`.
    fallback_nodes: Sequence[FallbackNode] = ()
    # Where something fell back: the processor of each of `graph_ops` whose place is known.
    op_placement: Mapping[str, Processor] = field(default_factory=dict)

    # The worst "sqnr", "cosine" and "top1" of any output against the float model, and then each output's.
    # For a pretrained model, `metrics` also has the "agreement" of the task's answers.
    metrics: Mapping[str, float] = field(default_factory=dict)
    accuracy: Sequence[Accuracy] = ()
    # The figures of `metrics` for the quantized model on the CPU. A pair that fails later still has them.
    simulated: Mapping[str, float] = field(default_factory=dict)
    # The bars that --require sets, by name, and the names of those that were missed.
    require: Mapping[str, float] = field(default_factory=dict)
    missed: Sequence[str] = ()
    # How much the error could grow and still meet the bars that count answers. Only tune's simulations say.
    headroom_db: float | None = None

    # Whether the outputs came from a real device, and not from the simulator.
    on_device: bool = False
    # Where the model ran, as its runner found. None if it was never loaded, or nothing shows where it ran.
    ran_on: RanOn | None = None
    # The platform of --device, such as "linux-aarch64", even for a pair that failed before it got there.
    device: str = ""
    # How many calls were judged.
    calls: int = 0
    # Whether the quantizer left the whole model alone, so that the flow had to quantize the model's inputs
    # and outputs to get anything quantized.
    quantized_edges: bool = False
    # The framework's passes that changed the graph. Only a run that watches them, such as `fuzz`, has any.
    passes: Sequence[str] = ()
    finding: KnownFinding | None = None

    # The estimate of the model's speed on HTP. None where no estimate was asked for.
    cost: Cost | None = None
    # For an `hf:` target: its task and its samples, and with --generate the text that each sample led to.
    task: TaskRecord | None = None
    texts: Sequence[GeneratedText] = ()
    # For a model that generates: the graph that a failure or a doubt is in, as --method names it.
    graph: str = ""
    # The names of the recipe's rewrites, if what was lowered is not the model as the user gave it.
    rewrites: Sequence[str] = ()

    @property
    def key(self) -> Key:
        return (self.id, self.soc, self.seed, tuple(sorted(self.flow_options.items())), self.device)

    @property
    def estimate(self) -> Cost | None:
        """The pair's cost, unless that holds nothing but a device's measured time."""
        return self.cost if self.cost and self.cost.was_estimated else None

    @property
    def needs_hardware(self) -> bool:
        """Whether a real device had a part in the outcome, so that this machine cannot repeat it."""
        if self.on_device or self.ran_on is RanOn.DEVICE:
            return True
        return (
            bool(self.device) and self.stage in (Stage.LOAD, Stage.RUN) and self.ran_on is not RanOn.SIMULATOR
        )

    @property
    def number_format(self) -> Precision:
        """Return the stored name in `precision` as data."""
        return Precision.named(self.precision)

    @property
    def sqnr_db(self) -> float | None:
        """The SQNR of the worst output, or None if no output has one."""
        return min((output.sqnr_db for output in self.outputs if output.sqnr_db is not None), default=None)

    @property
    def from_own_file(self) -> bool:
        """Whether the case is the user's. A built-in case is known by its id, in every release."""
        return is_own_target(self.target, self.tags)

    @property
    def from_model_file(self) -> bool:
        """Whether the case is a user's saved model, such as an .onnx file, and not a `@case` function."""
        return self.from_own_file and not self.target.lower().endswith(".py")

    @property
    def was_compiled(self) -> bool:
        """Whether the target is a file that came compiled, and so was loaded without being lowered."""
        return Stage.LOAD in self.stage_seconds and Stage.LOWER not in self.stage_seconds

    @property
    def cause(self) -> str:
        """The failure as the framework first reported it, which is the same in every release."""
        return self.raised or self.message

    def to_json(self) -> str:
        """Return the result's line in results.jsonl, without the newline."""
        return json.dumps(plain(self), allow_nan=False)


def is_own_target(target: str, tags: Sequence[str]) -> bool:
    """Say whether a case with this target and these tags is the user's own, and not a built-in one."""
    is_from_suite = target in ("", "ops", "operators", "models", "opinfo") or NODE_TEST in tags
    # pytest can be given one module of a suite by its path.
    is_from_suite_module = Path(target).match("suite/*/*.py")
    return not (is_from_suite or is_from_suite_module)


def stable_problem(problem: str) -> str:
    """Return the problem in a form that is the same in every run, by counting NaN as a wrong value.

    Memory that was never written holds NaN one time, and a number the next.
    """
    return Problem.VALUES if problem == Problem.NONFINITE else problem


def pair_id(case: str, flow: str, dtype: str) -> str:
    return f"test_{case}_{flow}_{dtype}"


def worst_of(results: Sequence[Result]) -> Result:
    """Merge several results of one pair: return the first with the worst status, holding every attempt."""
    worst = max(results, key=lambda result: result.status.severity)
    return replace(worst, attempts=tuple(attempt for result in results for attempt in result.attempts))
