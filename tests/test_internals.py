"""Fails when a private name that we use moves, or a fact that we copied changes."""

import pkgutil
import re

import pytest

from suite.flows.htp import SOCS
from tests.conftest import ROOT

PRIVATE = """
torch:_C._set_print_stack_traces_on_fatal_signal
torch:_C._dispatch_get_registrations_for_dispatch_key
torch:_C._jit_get_schemas_for_operator
torch:_ops.OpOverload.has_kernel_for_dispatch_key
torch:_ops.OperatorBase.py_impl
torch._subclasses.fake_tensor:unset_fake_temporarily
torch.onnx._internal.exporter._dispatching:dispatch
torchao.quantization.pt2e.quantize_pt2e:_fuse_conv_bn_
torchao.quantization.pt2e.qat_utils:_fold_conv_bn_qat_helper
torchao.quantization.pt2e.qat_utils:itertools.product
executorch.backends.qualcomm.qnn_preprocess:QnnBackend._build_op_wrappers
executorch.backends.qualcomm.quantizer.quantizer:QnnQuantizer._get_quant_config
torch.fx:GraphModule._recompile_submodules
executorch.exir.program._program:_pybind_schema_to_native_schema
torch.utils._python_dispatch:TorchDispatchMode
torch.utils._pytree:tree_flatten_with_path
torch._decomp.decompositions_for_rng:PhiloxState.reset
torch._export.utils:_materialize_cpp_cia_ops
torch._export.utils:_check_valid_to_preserve
torch.export.decomp_utils:_collect_all_valid_cia_ops
torch.export.exported_program:_collect_all_valid_cia_ops
torch.export.exported_program:_AUTOGRAD_ALIAS_BACKEND_KEYS_TO_OVERRIDE
torch.export.exported_program:_BACKEND_KEYS_TO_OVERRIDE
torch.onnx._internal.exporter._registration:ONNXRegistry.from_torchlib
torch.onnx._internal.exporter._torchlib._torchlib_registry:get_torchlib_ops
executorch.backends.qualcomm.builders.node_visitor_manager:_node_visitor_dict
executorch.backends.qualcomm._passes.qnn_pass_manager:get_qnn_pass_manager_cls
executorch.backends.qualcomm._passes:AnnotateQuantAttrs
executorch.backends.qualcomm._passes:LayoutTransform.layout_agnostic_ops
executorch.backends.qualcomm._passes:RemoveRedundancy
executorch.backends.qualcomm._passes.seq_mse:SeqMseModule._make_operator
executorch.backends.qualcomm.quantizer.backend_opinfo_adapter:_HAS_BACKEND_OPINFO
executorch.backends.qualcomm.serialization.qc_schema_serialize:_convert_to_object
executorch.exir._serialize._program:deserialize_pte_binary
executorch.extension.pybindings.portable_lib:ExecuTorchMethod.get_attribute
onnxruntime.capi.onnxruntime_pybind11_state:InvalidArgument
onnxruntime.capi.onnxruntime_pybind11_state:NotImplemented
onnxruntime.quantization.neural_compressor.weight_only:gptq
"""


@pytest.fixture(autouse=True)
def no_sdk_download(monkeypatch, tmp_path):
    monkeypatch.setenv("QNN_SDK_ROOT", str(tmp_path))


@pytest.mark.parametrize("name", PRIVATE.split())
def test_a_private_name_is_where_we_expect(name):
    assert pkgutil.resolve_name(name) is not None


def test_the_socs_are_executorchs():
    from executorch.backends.qualcomm.serialization.qc_schema import _soc_info_table

    assert {chip.name: chip.value for chip in _soc_info_table} == SOCS


def test_no_code_outside_flows_names_a_framework():
    """Help text, the CSV that copies ExecuTorch's columns, and cases' links to bug reports aside."""
    excused = ("flows/", "ops/", "models/", "cli/demo.py", "report/executorch_csv.py")
    # build.py has no flows, so the rewrites that need ONNX Runtime call it themselves.
    excused += ("rewrites/onnx_op_graph.py", "rewrites/gptq.py")
    files = [
        file
        for file in (ROOT / "suite").rglob("*.py")
        if not str(file.relative_to(ROOT / "suite")).startswith(excused)
    ]
    lines = [line for file in files for line in file.read_text().splitlines()]
    named = [line for line in lines if re.search(r"(?i)executorch(?!_csv|'s suite)|onnx ?runtime", line)]
    assert len(files) > 50 and named == []
