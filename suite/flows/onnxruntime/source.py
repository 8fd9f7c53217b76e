"""The ONNX Runtime lowerings, as the source that their flows run and their repro scripts hold."""

from suite.flows.base import Flow, precision_of
from suite.flows.htp import SOCS
from suite.flows.lowering import (
    BACKEND_RUNG,
    PREPARED_RUNG,
    SIMULATION_RUNG,
    Setup,
    Snippet,
    lines,
    listing,
    literal,
)
from suite.flows.onnxruntime import options as provider_options
from suite.flows.quantizer_rewrites import quantizer_rewrites, rewrite_calls, rewrite_imports
from suite.records.precision import Precision
from suite.rewrites.source import plain_code

PROVIDER = "QNNExecutionProvider"
CONVERSIONS = ("QuantizeLinear", "DequantizeLinear")
# The name of the intermediate model that the exporter writes. Results store it in `rung`.
EXPORTED_RUNG = "ONNX model on the CPU provider"
# The flow options that go to the provider as they are.
PROVIDER_OPTIONS = [key for key, option in provider_options.OPTIONS.items() if option.passed_on]

_IMPORTS = ("import os", "import onnxruntime as ort")
_NO_TELEMETRY = 'os.environ["ORT_DISABLE_TELEMETRY"] = "1"'
_FEED = "{name: x.numpy() for name, x in zip(names, inputs)}"
_ON_PLAIN_CPU = """\
plain = ort.SessionOptions()
plain.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
session = ort.InferenceSession(path, plain, providers=["CPUExecutionProvider"])"""
_PREPARE = """\
if qnn_preprocess_model(path, f"{folder}/prepared.onnx"):
    path = f"{folder}/prepared.onnx\""""
_QUANTIZE_EDGES = """\
# The quantizer leaves this model alone. In a network, the layers before it would quantize its inputs.
edged = onnx.load(path)
for name in [value.name for value in edged.graph.input if value.type.tensor_type.elem_type == 1]:
    for node in edged.graph.node:
        node.input[:] = [f"{name}_in" if operand == name else operand for operand in node.input]
    edged.graph.node.insert(0, onnx.helper.make_node("Identity", [name], [f"{name}_in"], f"{name}_edge"))
onnx.save(edged, path := f"{folder}/edged.onnx")"""
_PER_CHANNEL_OVERRIDES = """\
outline = onnx.load(path, load_external_data=False).graph
for name in matmul_weights(outline):
    overrides[name] = [{"quant_type": QuantType.QInt8, "symmetric": True, "axis": 1}]
for name in layer_norm_scales(outline):
    overrides[name] = [{"quant_type": QuantType.QUInt8, "symmetric": False}]
del outline"""
_WIDE_OVERRIDES = """\
for name in wide_tensors:
    overrides[name] = [{"quant_type": QuantType.QUInt16}]"""
_KEEP_FLOAT_WEIGHTS = """\
# Or it would quantize the weights of a float node that lies between quantized ones.
options.add_session_config_entry("optimization.disable_specified_optimizers", "WeightBiasQuantization")"""
_WRITE_CONTEXT = """\
options.add_session_config_entry("ep.context_enable", "1")
options.add_session_config_entry("ep.context_embed_mode", "1")
options.add_session_config_entry("ep.context_file_path", context := f"{folder}/model_ctx.onnx")"""
_TAKE_CONTEXT = "path = context if os.path.exists(context) else path  # There is none if nothing runs on HTP."
_OPEN_SESSION = "session = ort.InferenceSession(path, options, enable_fallback=False)"


def is_conversion(op: str) -> bool:
    """Tell whether an ONNX op quantizes or dequantizes."""
    return op in CONVERSIONS


def snippets(flow: Flow, setup: Setup) -> dict[str, Snippet]:
    """Return the steps of a flow's lowering, in order. They start from `program` or an ONNX `model`."""
    precision = precision_of(flow)
    steps = {"export": _export(setup), "check": _check_on_cpu("export", EXPORTED_RUNG, setup)}
    if precision.is_quantized and not setup.already_quantized:
        steps |= _quantization_steps(precision, setup)
    if flow.control:
        code = 'session = ort.InferenceSession(path, providers=["CPUExecutionProvider"])'
        steps["load"] = _judged_session("lower", code, BACKEND_RUNG, setup)
    else:
        steps["register"] = _register(setup)
        steps["provider"] = _provider(setup)
        steps["lower"] = _compile(setup)
        steps["load"] = _load_on_htp(setup)
    return steps


def saving(flow: Flow, path: str) -> Snippet:
    """Return the snippet that copies the lowered model to the expression `path`."""
    return Snippet(stage="serialize", code=f"shutil.copy(path, {path})", imports=["import shutil"])


def _judged_session(stage: str, code: str, rung: str, setup: Setup, *, aside: bool = False) -> Snippet:
    """Return a step whose `code` opens `session`, with the expressions that call it and pick its outputs."""
    return Snippet(
        stage=stage,
        code=code,
        imports=_IMPORTS,
        preamble=_NO_TELEMETRY,
        rung=rung,
        call=f"session.run(None, {_FEED})",
        picks=[f"torch.as_tensor(outputs[{index}])" for index in range(setup.outputs)],
        aside=aside,
    )


def _check_on_cpu(stage: str, rung: str, setup: Setup) -> Snippet:
    """Return a step that opens the model at `path` on the CPU, only so that it can be judged."""
    return _judged_session(stage, _ON_PLAIN_CPU, rung, setup, aside=True)


def _export(setup: Setup) -> Snippet:
    """Return the step that writes the model to `path`, and lists the `names` of its inputs."""
    code, imports = [], []
    # A flow has a folder already.
    if not setup.in_flow:
        imports.append("import tempfile")
        code.append("folder = tempfile.mkdtemp()")
    code.append('path = f"{folder}/model.onnx"')
    if setup.from_onnx:
        imports.append("import onnx")
        code += ["onnx.save(model, path)", "names = [value.name for value in model.graph.input]"]
    else:
        arguments = "program, custom_translation_table=translations" if setup.in_flow else "program"
        code += [
            f"exported = torch.onnx.export({arguments}, verbose=False)",
            "exported.save(path)",
            "names = [value.name for value in exported.model.graph.inputs]",
        ]
    return Snippet(stage="export", code=lines(*code), imports=imports)


def _quantization_steps(precision: Precision, setup: Setup) -> dict[str, Snippet]:
    """Return the steps that prepare and quantize the model at `path`, each followed by its check."""
    imports = _quantizer_imports(setup)
    held = plain_code(_held_functions(precision, setup), __package__)
    definitions = f"\n\n{held.code}\n\n" if held.code else ""
    return {
        "prepare": Snippet(stage="quantize", code=_PREPARE, imports=imports, preamble=_NO_TELEMETRY),
        "check prepared": _check_on_cpu("quantize", PREPARED_RUNG, setup),
        "quantize": Snippet(
            stage="quantize",
            code=lines(definitions, _with_rewrites(_quantize(precision, setup), setup)),
            imports=[*imports, *held.imports, *_imports_for_rewrites(setup)],
        ),
        "simulate": _check_on_cpu("quantize", SIMULATION_RUNG, setup),
    }


def _with_rewrites(quantization: str, setup: Setup) -> str:
    """Follow the statements that quantize the model at `path` with the rewrites of the quantized model."""
    rewrites = quantizer_rewrites(setup.recipe, is_onnx=True)
    if not rewrites:
        return quantization
    return lines(
        "float_path = path",
        quantization,
        "qdq_model = ir.load(path)",
        *rewrite_calls(setup, rewrites, "ir.load(float_path), qdq_model", is_onnx=True),
        "ir.save(qdq_model, path)",
        "del qdq_model",
    )


def _imports_for_rewrites(setup: Setup) -> list[str]:
    if not quantizer_rewrites(setup.recipe, is_onnx=True):
        return []
    return ["import onnx_ir as ir", *rewrite_imports(setup, is_onnx=True)]


def _held_functions(precision: Precision, setup: Setup) -> list[str]:
    """Return the functions of this package that the quantization calls, and that a script must so hold."""
    functions = []
    if _mixes_precisions(precision, setup):
        functions += ["mixing:split_by_precision", "mixing:join_precisions"]
    if is_per_channel(setup):
        functions += ["channels:matmul_weights", "channels:layer_norm_scales"]
    return functions


def _nodes_in_16_bits(precision: Precision, setup: Setup) -> list[str]:
    return setup.recipe.nodes("16") if precision.activation_bits == 8 else []


def _mixes_precisions(precision: Precision, setup: Setup) -> bool:
    return bool(_nodes_in_16_bits(precision, setup) or setup.recipe.nodes("float"))


def is_per_channel(setup: Setup) -> bool:
    return setup.recipe.per_channel or setup.is_on("per_channel")


def _quantizer_imports(setup: Setup) -> list[str]:
    imports = ["import os"]
    if setup.quantized_edges:
        imports.append("import onnx")
    names = ["CalibrationDataReader", "QuantType", "quantize"]
    if setup.recipe.calibration == "histogram":
        names.insert(1, "CalibrationMethod")
    return [
        *imports,
        f"from onnxruntime.quantization import {', '.join(names)}",
        "from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config, "
        "qnn_preprocess_model",
    ]


def _quantize(precision: Precision, setup: Setup) -> str:
    """Write the statements that calibrate and quantize the model at `path`."""
    edges = _QUANTIZE_EDGES if setup.quantized_edges else ""
    feeds = f"{_FEED} for inputs in {setup.calibration}" if setup.calibration else _FEED
    code = f"""{edges}

class Calibration(CalibrationDataReader):
    remaining = iter([{feeds}])

    def get_next(self):
        return next(self.remaining, None)


{lines(*_split_by_precision(precision, setup), _quantizer_config(precision, setup))}
quantize(path, f"{{folder}}/model_qdq.onnx", config)
path = f"{{folder}}/model_qdq.onnx\""""
    if _mixes_precisions(precision, setup):
        code = lines(code, f"join_precisions(path, in_float, cpu_ops={listing(setup.cpu_ops)})")
    return code


def _split_by_precision(precision: Precision, setup: Setup) -> list[str]:
    """Write the statements that list the recipe's nodes, and give each precision its own tensors."""
    if not _mixes_precisions(precision, setup):
        return []
    return [
        f"in_16_bits = {listing(_nodes_in_16_bits(precision, setup))}",
        f"in_float = {listing(setup.recipe.nodes('float'))}",
        'split = f"{folder}/split.onnx"',
        "wide_tensors, unquantized = split_by_precision(path, split, in_16_bits, in_float)",
        "path = split",
    ]


def _quantizer_config(precision: Precision, setup: Setup) -> str:
    """Write the statements that make the quantizer's `config` from the options and the recipe."""
    activations = f"activation_type=QuantType.QUInt{precision.activation_bits}"
    weights = "weight_type=QuantType.QUInt8"
    overrides = []
    if is_per_channel(setup):
        weights = "weight_type=QuantType.QInt8, per_channel=True"
        overrides.append(_PER_CHANNEL_OVERRIDES)
    if _nodes_in_16_bits(precision, setup):
        overrides.append(_WIDE_OVERRIDES)

    arguments = [f"path, Calibration(), {activations}, {weights}"]
    if setup.recipe.calibration == "histogram":
        arguments.append("calibrate_method=CalibrationMethod.Percentile")
    if _mixes_precisions(precision, setup):
        arguments.append("nodes_to_exclude=unquantized")
    if setup.quantized_edges:
        arguments.append("keep_removable_activations=True")
    if overrides:
        arguments.append("init_overrides=overrides, add_qtype_converts=False")
    return lines(
        "overrides = {}" if overrides else "",
        *overrides,
        "config = get_qnn_qdq_config(",
        *(f"    {argument}," for argument in arguments),
        ")",
    )


def _register(setup: Setup) -> Snippet:
    """Return the step that registers the QNN provider's library with ONNX Runtime."""
    code = f'ort.register_execution_provider_library("{PROVIDER}", onnxruntime_qnn.get_library_path())'
    if setup.verbose:
        # The provider reads this level once, when it is registered.
        code = lines("ort.set_default_logger_severity(0)", code)
    return Snippet(
        stage="lower", code=code, imports=[*_IMPORTS, "import onnxruntime_qnn"], preamble=_NO_TELEMETRY
    )


def _provider(setup: Setup) -> Snippet:
    """Return the step that finds the provider's `devices`, and gathers its options in `provider`."""
    entries = {"enable_htp_fp16_precision": "1"}
    entries |= {key: value for key, value in setup.options.items() if key in PROVIDER_OPTIONS}
    if setup.dump_in:
        entries |= {"dump_json_qnn_graph": "1", "json_qnn_graph_dir": setup.dump_in}
    entry_lines = lines(*(f"    {literal(key)}: {literal(value)}," for key, value in entries.items()))
    code = f"""\
devices = [device for device in ort.get_ep_devices() if device.ep_name == "{PROVIDER}"]
sdk = os.environ.get("QNN_SDK_ROOT")
libraries = f"{{sdk}}/lib/x86_64-linux-clang" if sdk else os.path.dirname(onnxruntime_qnn.__file__)
provider = {{
    "backend_path": f"{{libraries}}/libQnnHtp.so",
    "soc_model": "{SOCS[setup.soc]}",  # {setup.soc}
{entry_lines}
}}"""
    imports = [*_IMPORTS, "import onnxruntime_qnn"]
    if affinity := _op_affinity(setup):
        code = lines(code, affinity)
        imports.append("import json")
    return Snippet(stage="lower", code=code, imports=imports)


def _op_affinity(setup: Setup) -> str:
    """Write the user's `op_affinity` and the recipe's CPU ops as one file, which a script then holds."""
    backends = provider_options.op_affinity(setup.options) | dict.fromkeys(setup.cpu_ops, "CPU")
    if not backends:
        return ""
    return f"""\
# The provider can choose a backend only for a whole op type.
provider["op_affinity"] = f"{{folder}}/op_affinity.json"
with open(provider["op_affinity"], "w") as file:
    json.dump({{"op_type": {backends!a}}}, file)"""


def _session_options(setup: Setup) -> list[str]:
    """Write the statements that make the `options` of any session on HTP."""
    code = ["options = ort.SessionOptions()", "options.add_provider_for_devices(devices, provider)"]
    if setup.is_on(provider_options.NO_CPU_FALLBACK):
        code.append(f'options.add_session_config_entry("{provider_options.NO_CPU_FALLBACK}", "1")')
    if setup.in_flow:
        code.append("options.intra_op_num_threads = 1")
    if setup.verbose:
        # Only at this level does the provider pass on what the HTP compiler says.
        code.append("options.log_severity_level = 0")
    return code


def _writes_context(setup: Setup) -> bool:
    return setup.is_on("context_enable", default=True)


def _compile(setup: Setup) -> Snippet:
    """Return the step that compiles the model at `path`. If it writes a context, `path` becomes that file."""
    code = _session_options(setup)
    if setup.in_flow:
        code.append('options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")')
    if setup.recipe.nodes("float"):
        code.append(_KEEP_FLOAT_WEIGHTS)
    if _writes_context(setup):
        code += [_WRITE_CONTEXT, _OPEN_SESSION, _TAKE_CONTEXT]
    else:
        code.append(_OPEN_SESSION)
    return Snippet(stage="lower", code=lines(*code))


def _load_on_htp(setup: Setup) -> Snippet:
    """Return the step that opens the lowered model at `path`, to run it."""
    code = _session_options(setup)
    # A model without a context is compiled again as it loads.
    if setup.recipe.nodes("float") and not _writes_context(setup):
        code.append(_KEEP_FLOAT_WEIGHTS)
    return _judged_session("load", lines(*code, _OPEN_SESSION), BACKEND_RUNG, setup)
