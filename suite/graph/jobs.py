"""The two jobs that a child does on a model of either format: read its graph, and cut that graph.

The ONNX modules are imported only for an ONNX model, so that a PyTorch model's child does not pay for them.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch

from suite.core.errors import UsageError
from suite.flows.base import Tensors
from suite.graph import torch_cut, torch_graph
from suite.graph.nodes import Graph
from suite.graph.request import TENSORS_FILE, CutRequest, GraphRequest
from suite.graph.spelling import Unwritable
from suite.graph.tensors import StoredTensors
from suite.isolation.child import Send
from suite.pair.selected_calls import selected
from suite.sources.jobs import load_subject
from suite.sources.subject import Subject
from suite.sources.torch_subject import TorchSubject


def read_graph(request: GraphRequest, send: Send) -> None:
    """Send the case's `graph` and store its tensors, or send the `problem` that prevents this."""
    try:
        subject = load_subject(request.case, request.settings)
        graph, state = _graph_and_state(subject, request)
    except Unwritable as error:
        send(problem=f"its graph holds {error}, which has no source form")
        return
    except Exception as error:
        send(problem=f"it gives no graph to cut ({type(error).__name__}: {error})")
        return
    calls, calibration = _chosen_calls(subject, request)
    StoredTensors(state=state, calls=calls, calibration=calibration).save(request.folder / TENSORS_FILE)
    has_calibration = subject.calibration is not subject.calls
    send(graph=replace(graph, several_calls=len(subject.calls) > 1 or has_calibration or bool(graph.dynamic)))


def cut_out(request: CutRequest, send: Send) -> None:
    """Write the cut's files and send it as `reduced`. Send nothing if the cut is no valid model."""
    # oneDNN has raised SIGFPE in a plain convolution on some AMD hosts (pytorch/pytorch#177227).
    torch.backends.mkldnn.enabled = False
    stored = StoredTensors.load(request.source / TENSORS_FILE)
    if request.graph.onnx:
        from suite.graph import onnx_cut

        send(reduced=onnx_cut.cut_out(request, stored))
    elif reduced := torch_cut.cut_out(request, stored):
        send(reduced=reduced)


def _graph_and_state(subject: Subject, request: GraphRequest) -> tuple[Graph, dict[str, torch.Tensor]]:
    if subject.compiled:
        raise UsageError("it is a compiled file")
    # Running the model shows which inputs and buffers it mutates.
    subject.reference(keeps_state=request.keeps_state)
    if isinstance(subject, TorchSubject):
        return torch_graph.read(subject)
    from suite.graph import onnx_graph
    from suite.sources.onnx_subject import OnnxSubject

    assert isinstance(subject, OnnxSubject)
    return onnx_graph.read(subject.model, request.folder), {}


def _chosen_calls(subject: Subject, request: GraphRequest) -> tuple[Sequence[Tensors], Sequence[Tensors]]:
    """Return the calls to judge, and the calibration data. That is empty where it is the calls themselves."""
    calls = subject.calls
    calibration = [] if subject.calibration is calls else subject.calibration
    if request.calls:
        calls, calibration = selected(calls, calibration, request.calls, request.calibration_calls)
    return calls, [] if calibration is calls else calibration
