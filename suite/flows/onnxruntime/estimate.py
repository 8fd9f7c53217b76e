"""Compiles an ONNX model once more, so that HTP's compiler estimates it. Runs in the child."""

import tempfile
from dataclasses import replace

from suite.flows import graphs
from suite.flows.base import Flow, Job
from suite.flows.htp.graph_estimate import ESTIMATED_SOC, on_chip_megabytes
from suite.flows.lowering import Lowering, Setup
from suite.flows.onnxruntime import options, placement, sessions

_OPTIMIZATION = "htp_graph_finalization_optimization_mode"
# Qualcomm's published times are of models that were compiled at this level, and ExecuTorch always uses it.
_HIGHEST_OPTIMIZATION = "3"
_ASSUMES_OPTIMIZATION = (
    f"the estimate assumes --flow-option {_OPTIMIZATION}={_HIGHEST_OPTIMIZATION}. The provider's default, "
    "with which the model was checked, is often slower"
)
# These options of the user's would write the estimate's files over those of the pair's own compile, or are
# about their own SoC.
_LEFT_OUT = {
    "htp_arch",
    "qnn_saver_path",
    *(name for name in options.OPTIONS if name.startswith(("dump_", "profiling_"))),
    "enable_framework_op_trace",
}


def compile_model(flow: Flow, job: Job, setup: Setup, model: str, counts: graphs.OpCounts) -> list[str]:
    """Compile `model` as `setup` did, but for the SoC that can be estimated. Return what was assumed.

    `counts` says where the ops went on the pair's own SoC. An estimate of another split would mislead.
    """
    estimated_options = {name: value for name, value in setup.options.items() if name not in _LEFT_OUT}
    estimated_options["context_enable"] = "0"
    # The provider takes 0 for all of the memory, which here would be the other SoC's.
    megabytes = on_chip_megabytes(job.soc)
    estimated_options["vtcm_mb"] = str(min(int(setup.options.get("vtcm_mb", 0)) or megabytes, megabytes))
    estimated_options.setdefault(_OPTIMIZATION, _HIGHEST_OPTIMIZATION)
    estimated_setup = replace(setup, soc=ESTIMATED_SOC, options=estimated_options, verbose=False, dump_in="")

    lowering = Lowering(flow.snippets(estimated_setup), job, path=model, folder=tempfile.mkdtemp())
    assigned = placement.assigned_nodes(sessions.htp_session(lowering, "lower"))
    if placement.count_ops(assigned)["fallback_ops"] != counts["fallback_ops"]:
        raise RuntimeError(f"the provider leaves other ops on the CPU for {ESTIMATED_SOC} than for {job.soc}")
    return [] if _OPTIMIZATION in setup.options else [_ASSUMES_OPTIMIZATION]
