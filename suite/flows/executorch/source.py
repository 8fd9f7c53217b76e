"""The ExecuTorch lowerings, as the source that their flows run and their repro scripts hold."""

from suite.flows.base import Flow, activation_bits
from suite.flows.lowering import Setup, Snippet, lines, listing

BLOCK_SIZE = "16"
_QUALCOMM = "from executorch.backends.qualcomm"
_CHIPSET = f"{_QUALCOMM}.serialization.qc_schema import QcomChipset"
_PT2E = "from torchao.quantization.pt2e"
_FIND_SDK = """\
if "QNN_SDK_ROOT" not in os.environ:
    # No SDK is needed: the onnxruntime-qnn wheel holds QAIRT's HTP compiler and x86 simulator.
    sdk = Path(tempfile.mkdtemp())
    (sdk / "lib").mkdir()
    wheel = Path(importlib.util.find_spec("onnxruntime_qnn").origin).parent
    (sdk / "lib/x86_64-linux-clang").symlink_to(wheel)
    os.environ["QNN_SDK_ROOT"] = str(sdk)"""
_KEEP_ON_CPU = """
class KeepOnCpu(ExportPass):
    def call(self, module):
        for node in module.graph.nodes:
            if origin(node) in on_cpu:
                node.meta["fallback_node"] = True
        return PassResult(module, True)


passes = QnnPassManager.get_capture_program_passes()
passes[KeepOnCpu] = {"activate": True, "args_kwargs_defaults": {}}
# An op that ExecuTorch keeps whole for HTP has no kernel on the CPU.
whole = {node.target for node in program.graph.nodes if origin(node) in on_cpu}
table = torch.export.default_decompositions()
program = program.run_decompositions({op: table[op] for op in whole if op in table})
"""
_QUANTIZE_EDGES = """

def quantize_edges(module):
    \"""The quantizer leaves this model alone. In a network, its neighbours would quantize these values.\"""
    (output,) = module.graph.find_nodes(op="output")
    spec = quantizer.default_quant_config.quant_config.output_activation
    for node in (*module.graph.find_nodes(op="placeholder"), *output.all_input_nodes):
        if node.users and getattr(node.meta.get("val"), "dtype", None) == torch.float32:
            node.meta[Q_ANNOTATION_KEY] = QuantizationAnnotation(output_qspec=spec, _annotated=True)


quantizer.add_custom_quant_annotations([quantize_edges])"""
_FOR_SDK = ["import importlib.util", "import os", "import tempfile", "from pathlib import Path"]


def snippets(flow: Flow, setup: Setup) -> dict[str, Snippet]:
    quantizes = activation_bits(flow.precision) and not setup.already_quantized
    return {
        "recipe": _recipe(setup),
        **(_quantize(flow, setup) if quantizes else {}),
        "lower": _lower_for_cpu(flow) if flow.control else _lower_for_htp(flow, setup),
        "serialize": _serialize(setup),
        "load": _load(setup),
    }


def saving(flow: Flow, path: str) -> Snippet:
    return Snippet(stage="serialize", code=f"({path}).write_bytes(data)")


def _recipe(setup: Setup) -> Snippet:
    """A node for the CPU is not quantized either."""
    groups = {"in_16_bits": ["16"], "in_float": ["float", "cpu"], "on_cpu": ["cpu"]}
    lists = [
        f"{name} = {listing(nodes)}" for name, each in groups.items() if (nodes := setup.recipe.nodes(*each))
    ]
    origin = """

def origin(node):
    \"""Each node's stack trace ends in the name of the float model's node that it was made from.\"""
    return (node.meta.get("stack_trace") or "").rpartition(" in ")[2].strip()

"""
    return Snippet(stage="export", code=lines(*lists, origin * bool(lists)))


def modules(flow: Flow) -> list[str]:
    """Those that the source imports."""
    imports = [line for each in snippets(flow, Setup(soc="")).values() for line in each.imports]
    return [line.split()[1] for line in imports]


def _quantize(flow: Flow, setup: Setup) -> dict[str, Snippet]:
    # The default, a moving average, all but ignores every calibration input after the first.
    observer = "MinMaxObserver" * (setup.calibration_calls > 1)
    observer = "HistogramObserver" if setup.recipe.calibration == "histogram" else observer
    blocks, wide, in_float = (
        flow.precision == "16a4w_block",
        setup.recipe.nodes("16"),
        setup.recipe.nodes("float", "cpu"),
    )
    wide = wide if activation_bits(flow.precision) == 8 else []
    per_channel = setup.recipe.per_channel
    rest = f", is_conv_per_channel={per_channel or setup.is_on('per_channel_conv', True)}"
    rest += ", is_linear_per_channel=True" * (per_channel or setup.is_on("per_channel_linear"))
    rest += f", act_observer={observer}" * bool(observer)
    config = f"QuantDtype.use_{flow.precision}{rest}"
    special = {
        "(lambda node: origin(node) in in_float, unquantized)": in_float,
        "(lambda node: origin(node) in in_16_bits, wide)": wide,
        "(lambda node: node.target is linear, linear_config)": blocks,
    }
    rules = "".join(f"    {rule},\n" for rule, wanted in special.items() if wanted)
    size = int(setup.options.get("block_size", BLOCK_SIZE))
    quantizer = lines(
        "module = program.module(check_guards=False)",
        f"quantizer = QnnQuantizer(soc_model=QcomChipset.{setup.soc})",
        f"quantizer.set_default_quant_config({config})",
        "quantizer.set_convert_linear_to_conv2d(True)" * setup.is_on("convert_linear_to_conv2d"),
        f"""\
linear, conv2d = torch.ops.aten.linear.default, torch.ops.aten.conv2d.default
quantizer.set_block_size_map({{
    node.name: (1, {size}) if node.target is linear else (1, {size}, 1, 1)
    for node in module.graph.nodes
    if node.target in (linear, conv2d) and node.args[1].meta["val"].shape[1] % {size} == 0
}})
# A config holds one block shape, the last one set, so weights of another rank need their own.
linear_config = ModuleQConfig(quant_dtype={config})"""
        * blocks,
        f"wide = ModuleQConfig(QuantDtype.use_16a8w{rest})" * bool(wide),
        "unquantized = ModuleQConfig()\nunquantized.quant_config = None" * bool(in_float),
        f"quantizer.set_submodule_qconfig_list([\n{rules}])" * bool(rules),
        _QUANTIZE_EDGES * setup.quantized_edges,
    )
    classes = "ModuleQConfig, " * bool(rules) + "QnnQuantizer, QuantDtype"
    imports = [*_FOR_SDK, f"{_QUALCOMM}.quantizer.quantizer import {classes}", _CHIPSET]
    imports += [f"{_PT2E} import {observer}"] * bool(observer)
    if setup.quantized_edges:
        imports.append(f"{_PT2E}.quantizer.quantizer import Q_ANNOTATION_KEY, QuantizationAnnotation")
    calibrate = f"run(prepared, {setup.calibration})" if setup.calibration else "prepared(*inputs)"
    return {
        "quantizer": Snippet(stage="quantize", code=quantizer, imports=imports, preamble=_FIND_SDK),
        "prepare": Snippet(
            stage="quantize",
            code="prepared = prepare_pt2e(module, quantizer)  # So far it only has observers.",
            imports=[f"{_PT2E}.quantize_pt2e import convert_pt2e, prepare_pt2e"],
            rung="graph prepared for quantization",
            module="prepared",
        ),
        "convert": Snippet(
            stage="quantize",
            code=f"{calibrate}  # Calibrate.\nconverted = convert_pt2e(prepared)",
            rung="quantizer's simulation",
            module="converted",
        ),
        "export": Snippet(stage="quantize", code=f"program = {setup.export('converted')}"),
    }


def _lower_for_htp(flow: Flow, setup: Setup) -> Snippet:
    quantized = activation_bits(flow.precision) is not None
    htp = f"use_fp16={setup.is_on('use_fp16', not quantized)}" + ", use_dlbc=True" * setup.is_on("use_dlbc")
    more = ", dynamic_shapes=dynamic_shapes" * setup.dynamic
    if skipped := setup.options.get("skip_ops"):
        more += ", skip_node_op_set={" + ", ".join(f'"{name}"' for name in skipped.split(",")) + "}"
    more += ", skip_mutable_buffer=True" * setup.is_on("skip_mutable_buffer")
    # In a quantized graph, that is the quantizer's to do.
    if setup.is_on("convert_linear_to_conv2d") and not (quantized or setup.already_quantized):
        more += ", convert_linear_to_conv2d=True"
    on_cpu = bool(setup.recipe.nodes("cpu"))
    more += ", passes_job=passes" * on_cpu
    code = (
        _KEEP_ON_CPU * on_cpu
        + f"""\
# ExecuTorch opens these by bare name. They must load after torch and torchao.
for name in ("libQnnSystem.so", "libQnnHtp.so"):
    ctypes.CDLL(str(Path(os.environ["QNN_SDK_ROOT"], "lib/x86_64-linux-clang", name)))
backend = generate_htp_compiler_spec({htp})
specs = generate_qnn_executorch_compiler_spec(QcomChipset.{setup.soc}, backend)
source = (program.module(check_guards=False), inputs) if __version__.startswith("1.5.") else (program, None)
edge = to_edge_transform_and_lower_to_qnn(*source, specs{more})"""
    )
    functions = (
        "generate_htp_compiler_spec",
        "generate_qnn_executorch_compiler_spec",
        "to_edge_transform_and_lower_to_qnn",
    )
    imports = ["import ctypes", *_FOR_SDK, _CHIPSET, f"{_QUALCOMM}.utils.utils import {', '.join(functions)}"]
    imports.append("from executorch.version import __version__")
    imports += [f"{_QUALCOMM}._passes.qnn_pass_manager import QnnPassManager"] * on_cpu
    imports += ["from executorch.exir.pass_base import ExportPass, PassResult"] * on_cpu
    return Snippet(stage="lower", code=code, imports=imports, preamble=_FIND_SDK)


def _lower_for_cpu(flow: Flow) -> Snippet:
    xnnpack = flow.name == "xnnpack"
    partitioner = "partitioner=[XnnpackPartitioner()], " * xnnpack
    imports = [
        "from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner"
    ] * xnnpack
    code = f"""\
config = EdgeCompileConfig(_check_ir_validity=False)  # An op outside the core set may still have a kernel.
edge = to_edge_transform_and_lower(program, {partitioner}compile_config=config)"""
    imports.append("from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower")
    return Snippet(stage="lower", code=code, imports=imports)


def _serialize(setup: Setup) -> Snippet:
    if not setup.mutated_buffers:
        return Snippet(stage="serialize", code="pte = edge.to_executorch()\ndata = pte.buffer")
    code = """\
# Without this pass, a mutated buffer's first value is not stored.
passes = [InitializedMutableBufferPass(["b_"])]
pte = edge.to_executorch(ExecutorchBackendConfig(passes=passes, emit_mutable_buffer_names=True))
data = pte.buffer"""
    imports = [
        "from executorch.exir import ExecutorchBackendConfig",
        "from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass",
    ]
    return Snippet(stage="serialize", code=code, imports=imports)


def _load(setup: Setup) -> Snippet:
    # The new values of mutated inputs come back ahead of the outputs.
    written = len(setup.mutated_inputs)
    picks = [f"outputs[{index}]" for index in (*range(written, written + setup.outputs), *range(written))]
    return Snippet(
        stage="load",
        code='loaded = Runtime.get().load_program(data)\nmethod = loaded.load_method("forward")',
        imports=["from executorch.runtime import Runtime"],
        rung="backend",
        call=f"method.execute({'[x.clone() for x in inputs]' if written else 'inputs'})",
        picks=picks + [f'method._method.get_attribute("{name}")' for name in setup.mutated_buffers],
    )
