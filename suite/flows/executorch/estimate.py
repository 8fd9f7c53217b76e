"""Compiles a lowered model's partitions once more, so that HTP's compiler estimates them. Runs in the child.

The partitions are those that were made for the pair's own SoC. Only their last step is done again.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from executorch.backends.qualcomm.qnn_preprocess import QnnBackend
from executorch.backends.qualcomm.serialization import qc_schema, qc_schema_serialize
from executorch.backends.qualcomm.utils.qnn_manager_lifecycle import QnnManagerContext
from executorch.exir.backend.compile_spec_schema import CompileSpec

from suite.flows.htp.chips import ARCHITECTURES
from suite.flows.htp.graph_estimate import ESTIMATED_SOC, on_chip_megabytes


def compile_partitions(partitions: Sequence[Any], specs: Sequence[CompileSpec], soc: str) -> list[str]:
    """Compile each partition's program with `specs`, but for the SoC that can be estimated.

    Return what was assumed beyond the pair's own settings, which in this framework is nothing.
    """
    options = qc_schema_serialize.flatbuffer_to_option(specs[0].value)
    htp = qc_schema.HtpInfo(qc_schema.HtpArch(ARCHITECTURES[ESTIMATED_SOC]), on_chip_megabytes(soc))
    options = replace(options, soc_info=qc_schema.SocInfo(qc_schema.QcomChipset[ESTIMATED_SOC], htp))
    estimated_specs = [CompileSpec(specs[0].key, qc_schema_serialize.option_to_flatbuffer(options))]
    with QnnManagerContext({"forward": estimated_specs}):
        for program in partitions:
            # The backend's last passes change the program in place.
            QnnBackend.preprocess(copy.deepcopy(program), estimated_specs)
    return []
