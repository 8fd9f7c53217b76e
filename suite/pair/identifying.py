"""Digests an exported model with its data, so that commands can share their runs of it. Runs in the child."""

import traceback
from collections.abc import Sequence

import torch

from suite.core.fingerprints import digest_of, file_digest, named_file_digests, option_digests
from suite.flows.base import Tensors
from suite.isolation.child import Send
from suite.pair.judged_tensors import for_judge
from suite.pair.postprocess import Postprocess
from suite.pair.spec import PairRequest
from suite.records.identity import ExportedIdentity
from suite.sources.contents import contents_of, tensors_digest
from suite.sources.subject import Subject


def send_identity(
    request: PairRequest,
    subject: Subject,
    reference: Sequence[Tensors],
    postprocess: Postprocess | None,
    send: Send,
) -> None:
    """Send the exported model's `identity`. A model that has none is not shared, and is checked as ever."""
    if subject.compiled or not (subject.program or subject.onnx_model):
        return
    try:
        send(identity=_identity_of(request, subject, reference, postprocess))
    except Exception:
        traceback.print_exc()


def _identity_of(
    request: PairRequest, subject: Subject, reference: Sequence[Tensors], postprocess: Postprocess | None
) -> ExportedIdentity:
    calibration = None
    if subject.calibration is not subject.calls:
        calibration = [tensors_digest(call) for call in subject.calibration]
    postprocessed = []
    if postprocess:
        for inputs, outputs in zip(subject.calls, for_judge(reference), strict=True):
            arrays = postprocess(inputs, outputs[: subject.returned])
            postprocessed.append(tensors_digest(array.values for array in arrays))
    return ExportedIdentity(
        contents=contents_of(request.pair.case, subject),
        outputs=digest_of([tensors_digest(outputs) for outputs in (*reference, *subject.float_outputs)]),
        samples=[tensors_digest(call) for call in subject.calls],
        calibration_samples=calibration,
        has_state=bool(subject.mutated_buffers),
        has_several_shapes=len({tuple(tensor.shape for tensor in call) for call in subject.calls}) > 1,
        graph_names=subject.graph_names,
        prompt_of_call=subject.prompt_of_call,
        graph=_graph_digest(subject),
        judged_outputs=digest_of(postprocessed),
        options=option_digests(request.settings.paths),
        flow_option_files=named_file_digests(request.settings.flow_options.values()),
        nodes=subject.nodes,
        came_quantized=subject.quantized_bits is not None,
    )


def _graph_digest(subject: Subject) -> str:
    """Digest the ops and the weights. Two models may give the same floats, and yet lower differently."""
    if subject.onnx_model:
        return digest_of({file.name: file_digest(file) for file in subject.onnx_model.parent.iterdir()})
    program = subject.program
    assert program
    graphs = [module for module in program.graph_module.modules() if isinstance(module, torch.fx.GraphModule)]
    stored = [*program.state_dict.values(), *program.constants.values()]
    tensors = [value for value in stored if isinstance(value, torch.Tensor)]
    strided = [tensor for tensor in (*tensors, *subject.calls[0]) if tensor.layout is torch.strided]
    return digest_of(
        [
            [module.code for module in graphs],
            tensors_digest(tensors),
            [tensor.stride() for tensor in strided],
            str(list(program.range_constraints.values())),
            subject.dynamic_sizes,
            subject.places,
        ]
    )
