"""What the frameworks' trackers already hold on the faults that triage finds. Drafts link to these threads.

Read a thread before you add it, and say what it has to do with the fault.
"""

from collections.abc import Iterable

_GITHUB = "https://github.com"

# The threads on each fault, as Markdown, by the name of its finding. That name is the same in every run.
THREADS = {
    "mismatch-state-076d71": [
        f"{_GITHUB}/pytorch/executorch/pull/11309 shows the same wrong first values of a KV cache.",
        f"{_GITHUB}/pytorch/executorch/pull/11782 made the QNN delegate keep mutated buffers.",
    ],
    "mismatch-conv-batch-norm-f67d2f": [
        f"{_GITHUB}/pytorch/ao/pull/2795 proposes a fix for convolutions that share their weights.",
    ],
    "mismatch-softmax-cat-5b00ba": [
        f"{_GITHUB}/onnxruntime/onnxruntime-qnn/pull/558 reports that HTP needs the output of `Softmax` to "
        "have the range [0, 1], and converts it afterwards.",
        f"{_GITHUB}/pytorch/executorch/pull/19159 discusses replacing `ConcatObserver`.",
    ],
    "mismatch-pad-1daa9f": [
        f"{_GITHUB}/pytorch/executorch/pull/14860 reports wrong answers from QNN's `Pad` with the scheme "
        "`EDGE` too, which points at QAIRT.",
    ],
    "error-amax-0f1a1e": [
        f"{_GITHUB}/microsoft/onnxscript/pull/3035 fixes this and is merged, so try a later release first.",
    ],
    "mismatch-avg-pool-4e4f80": [
        f"{_GITHUB}/pytorch/pytorch/issues/105349 asked for `divisor_override` in the earlier exporter, "
        "which refused it.",
    ],
    "error-max-pool-b21caf": [
        f"{_GITHUB}/pytorch/executorch/pull/21489 fixed the same mistake in the XNNPACK backend.",
    ],
    "error-avg-pool-0c41c1": [
        f"{_GITHUB}/pytorch/executorch/pull/21489 fixed the same mistake for XNNPACK's 2-D pooling.",
    ],
    "error-matmul-a4505b": [
        f"{_GITHUB}/pytorch/executorch/pull/15406 fixed the same mistake for `linear` in the Arm backend.",
    ],
    "mismatch-resize-8474dd": [
        f"{_GITHUB}/onnxruntime/onnxruntime-qnn/pull/53 explains that QNN derives the scales from the "
        "shapes, and refuses other scales, but only in the cubic mode.",
    ],
    "mismatch-resize-bbc8c1": [
        f"{_GITHUB}/microsoft/onnxruntime/pull/17079 removed a check of `nearest_mode`, and its review "
        "doubts that QNN's `ResizeNearestNeighbor` fits several modes.",
    ],
    "mismatch-scatternd-eedede": [
        f"{_GITHUB}/onnxruntime/onnxruntime-qnn/pull/311 counts the negative indices of `ScatterND` from 0 "
        "where they are constant, and only casts the others.",
    ],
    "mismatch-scatterelements-abfe9f": [
        f"{_GITHUB}/onnxruntime/onnxruntime-qnn/pull/317 extends the handling of negative indices to "
        "`ScatterElements`.",
    ],
    "error-max-pool-e1dbcc": [
        f"{_GITHUB}/onnxruntime/onnxruntime-qnn/pull/41 fixed the same error for a `MaxPool` of rank 3, "
        "whose output shape the builder had got wrong.",
    ],
    "mismatch-to-11bf43": [
        f"{_GITHUB}/onnx/onnx/pull/7720 proposes that ONNX's specification say that such a cast truncates.",
    ],
    "mismatch-amax-2d0012": [
        f"{_GITHUB}/microsoft/onnxruntime/issues/10514 reports that `ReduceMax` drops NaN on the CPU.",
    ],
    "error-conv-transpose-20762b": [
        f"{_GITHUB}/microsoft/onnxruntime/issues/14208 reported wrong answers for such a convolution.",
    ],
    "crash-min-f43aee": [
        f"{_GITHUB}/pytorch/executorch/pull/12669 added `min.dim` and `max.dim` to the QNN backend.",
    ],
}


def threads_on(names: Iterable[str]) -> list[str]:
    """Return what upstream holds on the findings with these names, as sentences of Markdown."""
    return list(dict.fromkeys(thread for name in names for thread in THREADS.get(name, ())))
