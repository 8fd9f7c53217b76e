"""What a flow is, and what it is given. Imports no torch: the controller reads a flow's attributes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from suite.flows.framework import Framework, Speedup
from suite.flows.lowering import Setup, Snippet
from suite.records.devices import DeviceFacts
from suite.records.error_model import ErrorModel
from suite.records.idle_entries import IdleCause
from suite.records.precision import Precision
from suite.records.recipe import AppliedRecipe

if TYPE_CHECKING:
    from torch import Tensor
    from torch.export import ExportedProgram

    from suite.flows.runner import DeviceLink, Runner

Tensors = Sequence["Tensor"]
# Makes one call of a model. None stands for a mutated buffer that cannot be read.
ModelFunction = Callable[[Tensors], Sequence["Tensor | None"]]
# The dtype and shape that a file declares for a tensor. None is a dynamic size.
Slot = tuple[str, Sequence[int | None]]

# The pattern for the values of a flow option that is either off or on.
SWITCH = r"0|1"
# These kept files say how the pair was run.
SETUP_FILE = "setup.json"
METHOD_INDEX_FILE = "method_index.txt"
# A device script that has seen HTP run the model signs its outputs with a text that starts like this. The
# text is the comment of an .npz file, or else a file beside the raw outputs.
RECEIPT_MARK = "ran on a device:"
RECEIPT_FILE = "ran_on.txt"


class Skip(Exception):
    """A flow raises this, with the reason, if it does not apply to the case."""


@dataclass(frozen=True)
class CallingConvention:
    """How a lowered file lays out its tensors, and gives back what the model mutates."""

    # The positions of the mutated inputs whose new values the file returns ahead of its outputs.
    inputs_returned_first: Sequence[int] = ()
    # The mutated buffers that a runner can read by name after a call.
    readable_buffers: Sequence[str] = ()
    # The axes, outermost first, of each input and output that is not row-major in memory, by its position.
    input_dim_orders: Mapping[int, Sequence[int]] = field(default_factory=dict)
    output_dim_orders: Mapping[int, Sequence[int]] = field(default_factory=dict)
    # The positions of the inputs, and the names of the buffers, that a runner adds to each call's outputs.
    mutated_inputs: Sequence[int] = ()
    mutated_buffers: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class PlacedNode:
    """One node of a lowered graph."""

    op: str
    # The node that it was made from, in the exported graph or the user's ONNX file.
    origin: str = ""
    # The number of its partition, or None if it runs on the CPU.
    partition: int | None = None
    # Why it runs on the CPU, where the framework says.
    reason: str = ""
    # The dtype and shape of each tensor that it reads or writes. None is a dynamic size.
    tensors: Sequence[Slot] = ()


@dataclass(frozen=True)
class EdgeScale:
    """How an integer input or output stands for floats: float = (integer - zero_point) * scale."""

    scale: float
    zero_point: int


@dataclass(frozen=True)
class Chip:
    """The chip that a context was compiled for: QNN's number of the SoC, and HTP's version. 0 is unknown."""

    soc: int = 0
    architecture: int = 0


@dataclass(frozen=True, kw_only=True)
class Built:
    """What a user's compiled file says of itself."""

    inputs: Sequence[Slot]
    outputs: Sequence[Slot]
    # QNN's numbers of the SoCs that it was asked to be compiled for.
    socs: Sequence[int] = ()
    # The build of QAIRT that compiled it.
    qairt: str | None = None
    quantized: bool = False
    # The scale of each quantized input and output, by its position, where the file records one.
    input_scales: Mapping[int, EdgeScale] = field(default_factory=dict)
    output_scales: Mapping[int, EdgeScale] = field(default_factory=dict)
    # For each of its contexts, the chips that the context holds code for.
    chips: Sequence[Sequence[Chip]] = ()
    # The method that this describes, and its position in the file. A file that is one model has no name.
    method: str = ""
    method_index: int = 0
    # The entries of `Lowered.methods` that are run when this method or model is run.
    covers: Sequence[str] = ()
    # The inputs and outputs, by name, that had to be paired with the reference's by their order alone.
    unordered: Sequence[str] = ()
    # The file that holds its weights, if they are kept apart.
    weights: Path | None = None
    # Why the simulator cannot load it, if that is known beforehand.
    simulator_obstacle: str = ""
    # Where the file holds several SoCs: a copy with only this SoC's contexts, since the simulator picks none.
    for_simulator: Path | None = None


@dataclass(frozen=True, kw_only=True)
class Lowered:
    """A lowered model: its file, and where its ops went."""

    artifact: Path
    # How many nodes of each op run on the backend, and how many fall back to the CPU.
    delegated_ops: Mapping[str, int]
    fallback_ops: Mapping[str, int] = field(default_factory=dict)
    partitions: int = 0
    nodes: Sequence[PlacedNode] = ()
    # Other files for --keep-artifacts, such as the quantized model.
    also_kept: Sequence[Path] = ()
    # Only a file that the user compiled has this description.
    built: Built | None = None
    # A compiled file's methods or graphs by name, each as the function that describes it alone.
    methods: Mapping[str, Callable[[], Lowered]] = field(default_factory=dict)
    # The other methods that are loaded, where a compiled file is loaded and not run.
    loaded_with: Sequence[Lowered] = ()
    # The setup of the snippets that made the artifact.
    setup: Setup | None = None
    convention: CallingConvention = field(default_factory=CallingConvention)
    # Compiles the model again, for the SoC that HTP's compiler can estimate, and returns a note on each
    # setting that it had to assume.
    compile_for_estimate: Callable[[], Sequence[str]] | None = None
    # Where the flow quantized the model: the scale that each float input is quantized by as it enters, and
    # each float output dequantized by as it leaves, by its position.
    input_scales: Mapping[int, EdgeScale] = field(default_factory=dict)
    output_scales: Mapping[int, EdgeScale] = field(default_factory=dict)
    # Anything else that `load` needs from `lower`. A flow that sets none runs the very file that is kept.
    state: Any = None


class Job(Protocol):
    """One pair, as its flow sees it. Every model here takes and returns a flat sequence of tensors."""

    soc: str
    options: Mapping[str, str]
    # A scratch folder, removed after the pair.
    folder: Path
    # The inputs of each call that will be judged, and those to calibrate on.
    calls: Sequence[Tensors]
    calibration: Sequence[Tensors]
    # The user's ONNX file, with its dimensions fixed; None for a PyTorch case.
    onnx_model: Path | None
    # The size that was given to each symbolic dimension of that file.
    fixed_dimensions: Mapping[str, int]
    already_quantized: bool
    # The recipe is empty unless the flow sets `takes_recipes`.
    recipe: AppliedRecipe
    keep_artifacts: bool
    # What the machine of --device said of itself, or None if the model is to run on this one.
    device: DeviceFacts | None
    verbose: bool
    # Where to leave the files for `Framework.inspection`, and whether to run the graph after each pass.
    inspect_in: Path | None
    inspects_values: bool
    # The name of one of the inspection's `optional_parts`, which the lowering is to do without.
    leave_out: str
    # The positions of the inputs, and the names of the buffers, that the model mutates.
    mutated_inputs: Sequence[int]
    mutated_buffers: Sequence[str]

    def program(self) -> ExportedProgram:
        """Return a copy of the exported graph, which the flow may change."""

    def stage(self, name: str) -> None:
        """Announce a stage before starting it, so that a crash has one."""

    def run_module(self, module: Any, calls: Sequence[Tensors]) -> list[Tensors]:
        """Call a torch module on copies of `calls`, and put its mutated buffers back afterwards."""

    def rung(self, name: str, outputs: Sequence[Tensors]) -> None:
        """Give the judge a float model's outputs for `calls`. A departure is blamed on the current stage."""

    def simulation(
        self,
        run: Callable[[Sequence[Tensors]], Sequence[Tensors]],
        quantized: bool,  # noqa: FBT001 (plug-ins pass it by position)
    ) -> None:
        """Give the judge the quantizer's CPU simulation, and say whether anything was quantized."""

    def quantizes_edges(self) -> bool:
        """Tell whether to quantize the inputs and outputs. Ask only if the quantizer took no op at all."""

    def recipe_misses(self, causes: Mapping[str, IdleCause]) -> None:
        """Name the nodes on which the recipe has no effect. This may refuse an entry of the user's."""

    def warn(self, message: str) -> None:
        """Add a message to the result's warnings."""

    def cause(self, text: str) -> None:
        """Before raising an error that names no cause, give the log that does."""


class Flow(ABC):
    """Lowers a model to one backend at one precision, and runs it. Import the framework inside methods."""

    name: str
    backend: str
    # A name; or a `Framework`, which gives the flow a health check, a control and owners in triage.
    framework: str | Framework
    # "fp32", "fp16", or the bits of activations and weights, such as "8a8w".
    precision: str = "fp32"
    # A control uses no QNN, and shows whose fault a failure is.
    control: bool = False
    takes_onnx: bool = False
    # If false, the graph also returns what it mutates, and a model with state is called once. If true, the
    # runner adds the mutated inputs and then the buffers to its outputs: None for a buffer it cannot read.
    keeps_state: bool = False
    # Each --flow-option that the flow knows, with a regular expression for its values.
    options: Mapping[str, str] = {}
    # Packages that must be installed, and modules that the warm parent imports.
    packages: Sequence[str] = ()
    modules: Sequence[str] = ()
    # The options that pick out parts of a model, and so are left out of the health check.
    model_options: Sequence[str] = ()
    error_model: ErrorModel = ErrorModel()
    # The option which, at 1, makes the backend compute in bfloat16 where it would use fp16.
    bfloat16_option: str = ""
    uses_qairt: bool = False
    takes_recipes: bool = False
    # Whether it takes --device, for which it needs `load_on_device`. Only built-in flows can.
    runs_on_devices: bool = False
    # The values of a recipe's `weights` that the flow applies, other than the default.
    weight_methods: Sequence[str] = ()
    # The warm parent installs these before it forks any pair.
    speedups: Sequence[Speedup] = ()
    # The warm parent calls each "module:function" with a tiny exported program, to fill caches.
    rehearsals: Sequence[str] = ()

    def snippets(self, setup: Setup) -> Mapping[str, Snippet]:
        """Return the lowering as source, in order, under any names. A flow with these gets repro scripts."""
        return {}

    def options_for_estimate(self, options: Mapping[str, str], soc: str) -> Mapping[str, str]:
        """Return the flow options with which to estimate a model that was lowered for `soc`."""
        return options

    def fused_nodes(self, job: Job) -> Collection[str]:
        """Return the nodes that the flow fuses away before it quantizes, whose values cannot be seen."""
        return ()

    def per_channel_layers(self, job: Job) -> Collection[str]:
        """Return which of "conv" and "linear" the quantizer gives a weight scale for each output channel."""
        return ()

    def saving(self, path: str) -> Snippet:
        """Return the snippet that saves the artifact to the expression `path`. Only recipes need it."""
        raise NotImplementedError

    def adopt(self, job: Job, file: Path, outputs: int | None) -> Lowered:
        """Describe a file that the user compiled, so that `load` can take it as it is.

        `outputs` is the number of tensors that the reference model returns, or None if there is no reference.
        """
        raise Skip(f"{self.name} cannot run a compiled file")

    def device_files(self, lowered: Lowered, soc: str, judging: str) -> Mapping[str, str]:
        """Return the scripts that run a kept artifact on a device, by their file names.

        `judging` is the command that judges the device's outputs, once their path is added to its end.
        """
        return {}

    def load_on_device(self, job: Job, lowered: Lowered, device: DeviceLink) -> Runner:
        """Copy the lowered model to the machine of --device, load it there, and return its runner."""
        raise NotImplementedError

    @abstractmethod
    def lower(self, job: Job) -> Lowered:
        """Lower `job.program()`, announcing each stage with `job.stage`."""

    @abstractmethod
    def load(self, job: Job, lowered: Lowered) -> Runner | ModelFunction:
        """Load the lowered model on this machine, and return a function that makes one call of it.

        The built-in flows return a `Runner`, which also says where the model runs.
        """


def framework_of(flow: Flow) -> Framework:
    """Return a flow's framework as an object, even if the flow gives only a name."""
    return Framework.named(flow.framework) if isinstance(flow.framework, str) else flow.framework


def precision_of(flow: Flow) -> Precision:
    """Return the name in `flow.precision` as data."""
    return Precision.named(flow.precision)
