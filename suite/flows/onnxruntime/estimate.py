"""Compiles an ONNX model once more, so that HTP's compiler estimates it. Runs in the child."""

import tempfile
from dataclasses import replace

from suite.flows import graphs
from suite.flows.base import Flow, Job
from suite.flows.htp.graph_estimate import ESTIMATED_SOC
from suite.flows.lowering import Lowering, Setup
from suite.flows.onnxruntime import options, placement, sessions

_ASSUMES_OPTIMIZATION = (
    f"the estimate assumes --flow-option {options.OPTIMIZATION}={options.HIGHEST_OPTIMIZATION}. The "
    "provider's default, with which the model was checked, is often slower"
)


def compile_model(flow: Flow, job: Job, setup: Setup, model: str, counts: graphs.OpCounts) -> list[str]:
    """Compile `model` as `setup` did, but for the SoC that can be estimated. Return what was assumed.

    `counts` says where the ops went on the pair's own SoC. An estimate of another split would mislead.
    """
    estimated_options = flow.options_for_estimate(setup.options, job.soc)
    estimated_setup = replace(setup, soc=ESTIMATED_SOC, options=estimated_options, verbose=False, dump_in="")

    lowering = Lowering(flow.snippets(estimated_setup), job, path=model, folder=tempfile.mkdtemp())
    assigned = placement.assigned_nodes(sessions.htp_session(lowering, "lower"))
    if placement.count_ops(assigned)["fallback_ops"] != counts["fallback_ops"]:
        raise RuntimeError(f"the provider leaves other ops on the CPU for {ESTIMATED_SOC} than for {job.soc}")
    return [] if options.OPTIMIZATION in setup.options else [_ASSUMES_OPTIMIZATION]
