"""What is sent to the child that makes a cut into a model, and the files that it gets back."""

from dataclasses import dataclass
from pathlib import Path

from suite.graph.nodes import Cut, Graph
from suite.records.runs import Settings
from suite.sources import CaseRef

CASE_FILE = "cut.py"
ONNX_FILE = "model.onnx"
INPUTS_FILE = "inputs.npz"
CALIBRATION_FILE = "calibration.npz"


@dataclass(frozen=True)
class CutRequest:
    case: CaseRef
    settings: Settings
    graph: Graph
    cut: Cut
    # Whether the model is the user's own.
    private: bool
    keeps_state: bool
    # Where the graph was stored, and where the reduced goes.
    source: Path
    folder: Path
