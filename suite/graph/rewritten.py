"""Shows a rewritten model in terms of the user's own nodes. Runs in the child."""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from suite.flows import places
from suite.graph.nodes import Step, reference_to
from suite.pair.rewriting import RewrittenModel
from suite.rewrites.onnx_edits import model_node_of
from suite.sources.onnx_files import read_saved
from suite.sources.onnx_subject import OnnxSubject
from suite.sources.subject import Subject


def subject_of(original: Subject, rewritten: RewrittenModel) -> tuple[Subject, dict[str, str]]:
    """Return a subject whose graph is the rewritten one, and the user's node that each of its nodes is of."""
    if rewritten.onnx_model:
        model = read_saved(rewritten.onnx_model)
        onnx_subject = OnnxSubject(model, original.calls)
        onnx_subject.onnx_model = rewritten.onnx_model
        return onnx_subject, {node.name: model_node_of(node) for node in model.graph}
    assert rewritten.program
    calls = (node for node in rewritten.program.graph.nodes if node.op == "call_function")
    origins = {node.name: places.origin(node.meta.get("stack_trace")) or node.name for node in calls}
    subject = copy.copy(original)
    subject.program = rewritten.program
    subject.places = {name: original.places.get(origin, ("", "")) for name, origin in origins.items()}
    return subject, origins


def merged_steps(
    steps: Sequence[Step], origins: Mapping[str, str], original: Subject, outputs: Collection[str]
) -> list[Step]:
    """Make one step of all the steps that come from one node of the user's, with that node's name and op."""
    parts_by_origin: dict[str, list[Step]] = {}
    readers: dict[str, set[str]] = {}
    for step in steps:
        origin = origins[step.name]
        # Taking the list out first puts the merged step where its last part is.
        parts_by_origin[origin] = [*parts_by_origin.pop(origin, []), step]
        for value in step.reads():
            readers.setdefault(value, set()).add(origin)

    merged = []
    for origin, parts in parts_by_origin.items():
        computed = [value for part in parts for value in part.results]
        operands = dict.fromkeys(value for part in parts for value in part.reads() if value not in computed)
        op, _ = original.nodes.get(origin, (parts[-1].op, ""))
        module, line = original.places.get(origin, ("", ""))
        results = [value for value in computed if readers.get(value) != {origin} or value in outputs]
        arguments = [reference_to(value) for value in operands]
        merged.append(
            replace(
                parts[-1], name=origin, op=op, module=module, line=line, results=results, arguments=arguments
            )
        )
    return merged
