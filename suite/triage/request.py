"""What the triage process sends to the child that carves a cut, and the files that it gets back."""

from dataclasses import dataclass
from pathlib import Path

from suite.pair.spec import CaseRef
from suite.runs import Settings
from suite.triage.graph import Cut, Graph

CASE_FILE = "cut.py"
ONNX_FILE = "model.onnx"
INPUTS_FILE = "inputs.npz"
CALIBRATION_FILE = "calibration.npz"


@dataclass(frozen=True)
class Carving:
    case: CaseRef
    settings: Settings
    graph: Graph
    cut: Cut
    # Whether the model is the user's own.
    private: bool
    keeps_state: bool
    # Where the graph was dissected, and where the specimen goes.
    source: Path
    folder: Path
