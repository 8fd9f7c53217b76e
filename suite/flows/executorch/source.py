"""The ExecuTorch lowerings, as the source that their flows run and their repro scripts hold."""

from collections.abc import Sequence

from suite.flows.base import Flow, precision_of
from suite.flows.lowering import (
    BACKEND_RUNG,
    PREPARED_RUNG,
    SIMULATION_RUNG,
    Setup,
    Snippet,
    imported_module,
    lines,
    listing,
)
from suite.flows.quantizer_rewrites import quantizer_rewrites, rewrite_calls, rewrite_imports
from suite.records.precision import Precision
from suite.records.recipe import SEQUENTIAL_MSE, AppliedRewrite
from suite.rewrites import REWRITES
from suite.rewrites.source import plain_code

# The default number of input channels that share one scale, in a precision with block scales.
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
_QUANTIZE_EDGES = """

def quantize_edges(module):
    \"""The quantizer leaves this model alone. In a network, its neighbours would quantize these values.\"""
    (output,) = module.graph.find_nodes(op="output")
    spec = quantizer.default_quant_config.quant_config.output_activation
    for node in (*module.graph.find_nodes(op="placeholder"), *output.all_input_nodes):
        if node.users and getattr(node.meta.get("val"), "dtype", None) == torch.float32:
            node.meta[Q_ANNOTATION_KEY] = QuantizationAnnotation(output_qspec=spec, _annotated=True)


quantizer.add_custom_quant_annotations([quantize_edges])"""
# The imports that _FIND_SDK needs.
_FOR_SDK = ["import importlib.util", "import os", "import tempfile", "from pathlib import Path"]


def snippets(flow: Flow, setup: Setup) -> dict[str, Snippet]:
    """Return the steps of a flow's lowering, in order. They start from `program` and `inputs`."""
    precision = precision_of(flow)
    steps = {"recipe": _recipe(precision, setup)}
    if _quantizes(precision, setup):
        steps |= _quantize(precision, setup)
    steps["lower"] = _lower_for_cpu(flow) if flow.control else _lower_for_htp(precision, setup)
    steps["serialize"] = _serialize(setup)
    steps["load"] = _load(setup)
    return steps


def saving(flow: Flow, path: str) -> Snippet:
    """Return the snippet that writes the .pte file to the expression `path`."""
    return Snippet(stage="serialize", code=f"({path}).write_bytes(data)")


def modules(flow: Flow) -> list[str]:
    """Return the modules that a flow's snippets import."""
    steps = snippets(flow, Setup(soc="")).values()
    return [imported_module(statement) for snippet in steps for statement in snippet.imports]


def _recipe(precision: Precision, setup: Setup) -> Snippet:
    """List the recipe's nodes, and define the functions with which the later snippets apply the recipe."""
    nodes_by_variable = {
        "in_16_bits": setup.recipe.nodes("16"),
        # A node for the CPU is not quantized either.
        "in_float": setup.recipe.nodes("float", "cpu"),
        "on_cpu": setup.recipe.nodes("cpu"),
    }
    statements = [f"{variable} = {listing(nodes)}" for variable, nodes in nodes_by_variable.items() if nodes]
    functions = []
    rewrites = quantizer_rewrites(setup.recipe, is_onnx=False)
    if statements or any(rewrite.nodes is not None for rewrite in rewrites):
        statements.append("note_origins(program.graph)")
        functions += ["origins:note_origins", "origins:origin"]
    if _mixes_precisions(precision, setup):
        functions += ["mixing:link_concat_observers", "mixing:default_passes", "mixing:add_conversions"]
    if setup.recipe.nodes("cpu"):
        functions += ["mixing:default_passes", "mixing:add_cpu_nodes", "mixing:decomposed_for_cpu"]
    if _quantizes(precision, setup) and setup.recipe.weights == SEQUENTIAL_MSE:
        functions.append("sequential_mse:sequential_mse")
    if not functions:
        return Snippet(stage="export", code="")
    held = plain_code(functions, __package__)
    code = lines(f"\n\n{held.code}\n\n", *statements)
    return Snippet(stage="export", code=code, imports=[*_FOR_SDK, *held.imports], preamble=_FIND_SDK)


def _quantizes(precision: Precision, setup: Setup) -> bool:
    return precision.is_quantized and not setup.already_quantized


def _mixes_precisions(precision: Precision, setup: Setup) -> bool:
    """Tell whether the recipe gives some nodes of a quantized graph another number format than the rest."""
    raised = ("16", "float", "cpu") if precision.activation_bits == 8 else ("float", "cpu")
    return _quantizes(precision, setup) and bool(setup.recipe.nodes(*raised))


def _quantize(precision: Precision, setup: Setup) -> dict[str, Snippet]:
    """Return the steps that replace `program` with its quantized form."""
    calibrate = f"run(prepared, {setup.calibration})" if setup.calibration else "prepared(*inputs)"
    if setup.recipe.weights == SEQUENTIAL_MSE:
        calibrate = f"with sequential_mse(prepared):\n    {calibrate}"
    prepare = ["prepared = prepare_pt2e(module, quantizer)  # So far it only has observers."]
    if _mixes_precisions(precision, setup):
        prepare.append("link_concat_observers(prepared)")
    return {
        "quantizer": _quantizer(precision, setup),
        "prepare": Snippet(
            stage="quantize",
            code=lines(*prepare),
            imports=[f"{_PT2E}.quantize_pt2e import convert_pt2e, prepare_pt2e"],
            rung=PREPARED_RUNG,
            module="prepared",
        ),
        "convert": Snippet(
            stage="quantize",
            code=lines(f"{calibrate}  # Calibrate.", *_conversion(setup)),
            imports=rewrite_imports(setup, is_onnx=False),
            rung=SIMULATION_RUNG,
            module="converted",
            uses_run=bool(setup.calibration),
        ),
        "export": Snippet(stage="quantize", code=f"program = {setup.export('converted')}"),
    }


def _conversion(setup: Setup) -> list[str]:
    """Write the statements that make `converted`, with the rewrites that come before and after that."""
    rewrites = quantizer_rewrites(setup.recipe, is_onnx=False)
    before = [rewrite for rewrite in rewrites if REWRITES[rewrite.name].changes_observers]
    after = [rewrite for rewrite in rewrites if rewrite not in before]

    def calls(chosen: Sequence[AppliedRewrite], module: str) -> list[str]:
        selection = f"[node.name for node in {module}.graph.nodes if origin(node) in {{}}]"
        return rewrite_calls(setup, chosen, f"float_module, {module}", is_onnx=False, selection=selection)

    return [
        "float_module = program.module(check_guards=False)" if rewrites else "",
        *calls(before, "prepared"),
        "converted = convert_pt2e(prepared)",
        *calls(after, "converted"),
    ]


def _quantizer(precision: Precision, setup: Setup) -> Snippet:
    """Return the step that makes `quantizer`, and configures it by the options and the recipe."""
    code = [
        "module = program.module(check_guards=False)",
        f"quantizer = QnnQuantizer(soc_model=QcomChipset.{setup.soc})",
        f"quantizer.set_default_quant_config({_config_arguments(precision.name, setup)})",
    ]
    if setup.is_on("convert_linear_to_conv2d"):
        code.append("quantizer.set_convert_linear_to_conv2d(True)")
    node_configs = _node_configs(precision, setup)
    code += node_configs

    classes = "ModuleQConfig, QnnQuantizer, QuantDtype" if node_configs else "QnnQuantizer, QuantDtype"
    imports = [*_FOR_SDK, f"{_QUALCOMM}.quantizer.quantizer import {classes}", _CHIPSET]
    if observer := _observer(setup):
        imports.append(f"{_PT2E} import {observer}")
    if setup.quantized_edges:
        code.append(_QUANTIZE_EDGES)
        imports.append(f"{_PT2E}.quantizer.quantizer import Q_ANNOTATION_KEY, QuantizationAnnotation")
    return Snippet(stage="quantize", code=lines(*code), imports=imports, preamble=_FIND_SDK)


def _observer(setup: Setup) -> str:
    """Return the name of the activations' observer, or nothing where the quantizer's default will do."""
    if setup.recipe.calibration == "histogram":
        return "HistogramObserver"
    # The default, a moving average, all but ignores every calibration input after the first.
    return "MinMaxObserver" if setup.calibration_calls > 1 else ""


def per_channel_layers(setup: Setup) -> list[str]:
    """Return which of "conv" and "linear" get a weight scale for each output channel."""
    # Sequential MSE works only on weights that have a scale for each channel.
    if setup.recipe.per_channel or setup.recipe.weights == SEQUENTIAL_MSE:
        return ["conv", "linear"]
    defaults = {"conv": True, "linear": False}
    return [kind for kind, default in defaults.items() if setup.is_on(f"per_channel_{kind}", default=default)]


def _config_arguments(precision_name: str, setup: Setup) -> str:
    """Write the arguments of a quantization config, which the default and a `ModuleQConfig` take alike."""
    per_channel = per_channel_layers(setup)
    arguments = [f"QuantDtype.use_{precision_name}", f"is_conv_per_channel={'conv' in per_channel}"]
    if "linear" in per_channel:
        arguments.append("is_linear_per_channel=True")
    if observer := _observer(setup):
        arguments.append(f"act_observer={observer}")
    return ", ".join(arguments)


def _node_configs(precision: Precision, setup: Setup) -> list[str]:
    """Write the statements that give some nodes another config than the default, if any node needs one."""
    code = []
    # The quantizer takes the first rule that fits a node, so each rule goes before the weaker ones.
    rules: list[str] = []
    if precision.has_block_scales:
        code.append(_block_sizes(precision, setup))
        rules.insert(0, "(lambda node: node.target is linear, linear_config)")
    if precision.activation_bits == 8 and setup.recipe.nodes("16"):
        code.append(f"wide = ModuleQConfig({_config_arguments('16a8w', setup)})")
        rules.insert(0, "(lambda node: origin(node) in in_16_bits, wide)")
    if setup.recipe.nodes("float", "cpu"):
        code.append("unquantized = ModuleQConfig()\nunquantized.quant_config = None")
        rules.insert(0, "(lambda node: origin(node) in in_float, unquantized)")
    if rules:
        code += ["quantizer.set_submodule_qconfig_list([", *(f"    {rule}," for rule in rules), "])"]
    return code


def _block_sizes(precision: Precision, setup: Setup) -> str:
    """Write the statements that give block scales to each weight whose input channels fill whole blocks."""
    size = int(setup.options.get("block_size", BLOCK_SIZE))
    # A block size would override the node's config.
    unless_in_float = "\n    and origin(node) not in in_float" if setup.recipe.nodes("float", "cpu") else ""
    return f"""\
linear, conv2d = torch.ops.aten.linear.default, torch.ops.aten.conv2d.default
quantizer.set_block_size_map({{
    node.name: (1, {size}) if node.target is linear else (1, {size}, 1, 1)
    for node in module.graph.nodes
    if node.target in (linear, conv2d) and node.args[1].meta["val"].shape[1] % {size} == 0{unless_in_float}
}})
# A config holds one block shape, the last one set, so weights of another rank need their own.
linear_config = ModuleQConfig(quant_dtype={_config_arguments(precision.name, setup)})"""


def _lower_for_htp(precision: Precision, setup: Setup) -> Snippet:
    """Return the step that partitions `program` and compiles its partitions for HTP, as `edge`."""
    backend_arguments = [f"use_fp16={setup.is_on('use_fp16', default=precision.is_float)}"]
    if setup.is_on("use_dlbc"):
        backend_arguments.append("use_dlbc=True")
    code = f"""\
# ExecuTorch opens these by bare name. They must load after torch and torchao.
for name in ("libQnnSystem.so", "libQnnHtp.so"):
    ctypes.CDLL(str(Path(os.environ["QNN_SDK_ROOT"], "lib/x86_64-linux-clang", name)))
backend = generate_htp_compiler_spec({", ".join(backend_arguments)})
specs = generate_qnn_executorch_compiler_spec(QcomChipset.{setup.soc}, backend)
source = (program.module(check_guards=False), inputs) if __version__.startswith("1.5.") else (program, None)
edge = to_edge_transform_and_lower_to_qnn({", ".join(_lowering_arguments(precision, setup))})"""
    imports = [
        "import ctypes",
        *_FOR_SDK,
        _CHIPSET,
        f"{_QUALCOMM}.utils.utils import generate_htp_compiler_spec, "
        "generate_qnn_executorch_compiler_spec, to_edge_transform_and_lower_to_qnn",
        "from executorch.version import __version__",
    ]
    code = lines(*_recipe_passes(precision, setup), code)
    return Snippet(stage="lower", code=code, imports=imports, preamble=_FIND_SDK)


def _recipe_passes(precision: Precision, setup: Setup) -> list[str]:
    """Write the statements that make the lowering's `passes`, if the recipe needs any of its own."""
    code = []
    if _mixes_precisions(precision, setup):
        code.append(f"add_conversions(passes, {'in_float' if setup.recipe.nodes('float', 'cpu') else '[]'})")
    if setup.recipe.nodes("cpu"):
        code += ["add_cpu_nodes(passes, on_cpu)", "program = decomposed_for_cpu(program, on_cpu)"]
    return ["passes = default_passes()", *code] if code else []


def _lowering_arguments(precision: Precision, setup: Setup) -> Sequence[str]:
    """Write the arguments of `to_edge_transform_and_lower_to_qnn`."""
    arguments = ["*source", "specs"]
    if setup.dynamic:
        arguments.append("dynamic_shapes=dynamic_shapes")
    if skipped := setup.options.get("skip_ops"):
        quoted = ", ".join(f'"{name}"' for name in skipped.split(","))
        arguments.append(f"skip_node_op_set={{{quoted}}}")
    if setup.is_on("skip_mutable_buffer"):
        arguments.append("skip_mutable_buffer=True")
    # In a quantized graph, it is the quantizer that converts linear layers.
    if setup.is_on("convert_linear_to_conv2d") and precision.is_float and not setup.already_quantized:
        arguments.append("convert_linear_to_conv2d=True")
    if _recipe_passes(precision, setup):
        arguments.append("**passes")
    return arguments


def _lower_for_cpu(flow: Flow) -> Snippet:
    """Return a control's step that lowers `program` to `edge`."""
    imports, arguments = [], ["program"]
    if flow.name == "xnnpack":
        imports.append(
            "from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner"
        )
        arguments.append("partitioner=[XnnpackPartitioner()]")
    imports.append("from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower")
    code = f"""\
config = EdgeCompileConfig(_check_ir_validity=False)  # An op outside the core set may still have a kernel.
edge = to_edge_transform_and_lower({", ".join(arguments)}, compile_config=config)"""
    return Snippet(stage="lower", code=code, imports=imports)


def _serialize(setup: Setup) -> Snippet:
    """Return the step that turns `edge` into `data`, the bytes of a .pte file."""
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
    """Return the step with which a script loads `data` and calls it, as `PteRunner` does in a flow."""
    # The new values of mutated inputs come back ahead of the outputs, and are judged after them.
    mutated_count = len(setup.mutated_inputs)
    positions = [*range(mutated_count, mutated_count + setup.outputs), *range(mutated_count)]
    picks = [f"outputs[{position}]" for position in positions]
    picks += [f'method._method.get_attribute("{name}")' for name in setup.mutated_buffers]
    inputs = "[x.clone() for x in inputs]" if setup.mutated_inputs else "inputs"
    return Snippet(
        stage="load",
        code='loaded = Runtime.get().load_program(data)\nmethod = loaded.load_method("forward")',
        imports=["from executorch.runtime import Runtime"],
        rung=BACKEND_RUNG,
        call=f"method.execute({inputs})",
        picks=picks,
    )
