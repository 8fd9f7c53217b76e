"""What is sent to the children that read a graph and make a cut into a model, and the files they write."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from suite.graph.nodes import Cut, Graph
from suite.records.runs import Settings
from suite.sources import CaseRef

# A graph's state, calls and calibration data.
TENSORS_FILE = "tensors.pt"
# A cut of a PyTorch model is a case file. A cut of an ONNX model is the other three.
CASE_FILE = "cut.py"
ONNX_FILE = "model.onnx"
INPUTS_FILE = "inputs.npz"
CALIBRATION_FILE = "calibration.npz"


@dataclass(frozen=True, kw_only=True)
class GraphRequest:
    """Asks for a case's graph."""

    case: CaseRef
    settings: Settings
    # Whether the flow keeps a model's mutated buffers from one call to the next.
    keeps_state: bool
    # The positions of the calls that cuts will be judged on and calibrated on. None stands for all.
    calls: Sequence[int] | None
    calibration_calls: Sequence[int] | None
    # Where the graph's tensors are to be stored.
    folder: Path


@dataclass(frozen=True, kw_only=True)
class CutRequest:
    """Asks for a cut of a graph, as a model of its own."""

    case: CaseRef
    settings: Settings
    graph: Graph
    cut: Cut
    # Whether the model is the user's own.
    private: bool
    keeps_state: bool
    # The folder in which the graph's tensors were stored, and the folder for the cut's files.
    source: Path
    folder: Path
