"""The ONNX Runtime lowerings, as the source that their flows run and their repro scripts hold."""

from typing import Any

from suite.flows.base import Flow, activation_bits
from suite.flows.htp import SOCS
from suite.flows.lowering import Setup, Snippet, lines, listing, literal
from suite.flows.onnxruntime import options as provider_options

PROVIDER = "QNNExecutionProvider"
CONTEXT_FILE = "model_ctx.onnx"
CONVERSIONS = ("QuantizeLinear", "DequantizeLinear")
ON_CPU = "ONNX model on the CPU provider"
# The flow options that go to the provider as they are.
PROVIDER_OPTIONS = [key for key, option in provider_options.OPTIONS.items() if option.passed_on]
_ORT: dict[str, Any] = {
    "imports": ["import os", "import onnxruntime as ort"],
    "preamble": 'os.environ["ORT_DISABLE_TELEMETRY"] = "1"',
}
_QUANTIZE_EDGES = """\
# The quantizer leaves this model alone. In a network, the layers before it would quantize its inputs.
edged = onnx.load(path)
for name in [each.name for each in edged.graph.input if each.type.tensor_type.elem_type == 1]:
    for node in edged.graph.node:
        node.input[:] = [f"{name}_in" if each == name else each for each in node.input]
    edged.graph.node.insert(0, onnx.helper.make_node("Identity", [name], [f"{name}_in"], f"{name}_edge"))
onnx.save(edged, path := f"{folder}/edged.onnx")"""
_FEED = "{name: x.numpy() for name, x in zip(names, inputs)}"


def snippets(flow: Flow, setup: Setup) -> dict[str, Snippet]:
    found = {"export": _export(setup), "check": _on_cpu("export", ON_CPU, setup)}
    if activation_bits(flow.precision) and not setup.already_quantized:
        found |= _quantize(flow, setup)
    if flow.control:
        code = 'session = ort.InferenceSession(path, providers=["CPUExecutionProvider"])'
        return found | {"load": Snippet(stage="lower", code=code, **_judged("backend", setup), **_ORT)}
    return found | _lower_for_htp(setup)


def saving(flow: Flow, path: str) -> Snippet:
    return Snippet(stage="serialize", code=f"shutil.copy(path, {path})", imports=["import shutil"])


def _judged(rung: str, setup: Setup) -> dict[str, Any]:
    picks = [f"torch.as_tensor(outputs[{index}])" for index in range(setup.outputs)]
    return {"rung": rung, "call": f"session.run(None, {_FEED})", "picks": picks}


def _export(setup: Setup) -> Snippet:
    made = "onnx.save(model, path)\nnames = [each.name for each in model.graph.input]"
    if not setup.from_onnx:
        custom = "custom_translation_table=translations, " * setup.in_flow
        made = f"""\
exported = torch.onnx.export(program, {custom}verbose=False)
exported.save(path)
names = [each.name for each in exported.model.graph.inputs]"""
    code = lines("folder = tempfile.mkdtemp()" * (not setup.in_flow), 'path = f"{folder}/model.onnx"', made)
    return Snippet(stage="export", code=code, imports=["import tempfile"])


def _on_cpu(stage: str, rung: str, setup: Setup) -> Snippet:
    code = """\
plain = ort.SessionOptions()
plain.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
session = ort.InferenceSession(path, plain, providers=["CPUExecutionProvider"])"""
    return Snippet(stage=stage, code=code, aside=True, **_judged(rung, setup), **_ORT)


def _quantize(flow: Flow, setup: Setup) -> dict[str, Snippet]:
    feeds = f"{_FEED} for inputs in {setup.calibration}" if setup.calibration else _FEED
    bits = activation_bits(flow.precision)
    weights = (
        "QInt8, per_channel=True" if setup.recipe.per_channel or setup.is_on("per_channel") else "QUInt8"
    )
    # Its 16-bit entries name tensors, and its float ones nodes.
    wide, in_float = setup.recipe.nodes("16") if bits == 8 else [], setup.recipe.nodes("float")
    clips = setup.recipe.calibration == "histogram"
    more = {
        "calibrate_method=CalibrationMethod.Percentile": clips,
        "nodes_to_exclude=in_float": in_float,
        "keep_removable_activations=True": setup.quantized_edges,
        'init_overrides={name: [{"quant_type": QuantType.QUInt16}] for name in in_16_bits}': wide,
    }
    lists = lines(
        f"in_16_bits = {listing(wide)}" * bool(wide), f"in_float = {listing(in_float)}" * bool(in_float)
    )
    arguments = lines(
        f"    path, Calibration(), activation_type=QuantType.QUInt{bits}, weight_type=QuantType.{weights},",
        *(f"    {each}," for each, wanted in more.items() if wanted),
    )
    prepare = """\
if qnn_preprocess_model(path, f"{folder}/prepared.onnx"):
    path = f"{folder}/prepared.onnx\""""
    code = f"""{_QUANTIZE_EDGES * setup.quantized_edges}

class Calibration(CalibrationDataReader):
    remaining = iter([{feeds}])

    def get_next(self):
        return next(self.remaining, None)


{lines(lists, "config = get_qnn_qdq_config(", arguments)}
)
quantize(path, f"{{folder}}/model_qdq.onnx", config)
path = f"{{folder}}/model_qdq.onnx\""""
    imports = [
        "import os",
        *["import onnx"] * setup.quantized_edges,
        "from onnxruntime.quantization import "
        f"CalibrationDataReader, {'CalibrationMethod, ' * clips}QuantType, quantize",
        "from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config, "
        "qnn_preprocess_model",
    ]
    return {
        "prepare": Snippet(stage="quantize", code=prepare, imports=imports, preamble=_ORT["preamble"]),
        "check prepared": _on_cpu("quantize", "graph prepared for quantization", setup),
        "quantize": Snippet(stage="quantize", code=code, imports=imports),
        "simulate": _on_cpu("quantize", "quantizer's simulation", setup),
    }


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


def _lower_for_htp(setup: Setup) -> dict[str, Snippet]:
    given = {key: value for key, value in setup.options.items() if key in PROVIDER_OPTIONS}
    given |= {"dump_json_qnn_graph": "1", "json_qnn_graph_dir": setup.dump_in} if setup.dump_in else {}
    pairs = {"enable_htp_fp16_precision": "1", **given}.items()
    provider = f"""\
devices = [device for device in ort.get_ep_devices() if device.ep_name == "{PROVIDER}"]
sdk = os.environ.get("QNN_SDK_ROOT")
libraries = f"{{sdk}}/lib/x86_64-linux-clang" if sdk else os.path.dirname(onnxruntime_qnn.__file__)
provider = {{
    "backend_path": f"{{libraries}}/libQnnHtp.so",
    "soc_model": "{SOCS[setup.soc]}",  # {setup.soc}
{lines(*(f"    {literal(key)}: {literal(value)}," for key, value in pairs))}
}}"""
    affinity = _op_affinity(setup)
    no_fallback = ""
    if setup.is_on(provider_options.NO_CPU_FALLBACK):
        no_fallback = f'options.add_session_config_entry("{provider_options.NO_CPU_FALLBACK}", "1")'
    options = lines(
        "options = ort.SessionOptions()",
        "options.add_provider_for_devices(devices, provider)",
        no_fallback,
        "options.intra_op_num_threads = 1" * setup.in_flow,
        # Only at this level does the provider pass on what the HTP compiler says.
        "options.log_severity_level = 0" * setup.verbose,
    )
    ahead = setup.is_on("context_enable", default=True)
    writes_context = f"""\
options.add_session_config_entry("ep.context_enable", "1")
options.add_session_config_entry("ep.context_embed_mode", "1")
options.add_session_config_entry("ep.context_file_path", context := f"{{folder}}/{CONTEXT_FILE}")"""
    takes_context = (
        "path = context if os.path.exists(context) else path  # There is none if nothing runs on HTP."
    )
    keeps_floats = """\
# Or it would quantize the weights of a float node that lies between quantized ones.
options.add_session_config_entry("optimization.disable_specified_optimizers", "WeightBiasQuantization")"""
    keeps_floats *= bool(setup.recipe.nodes("float"))
    session = "session = ort.InferenceSession(path, options, enable_fallback=False)"
    compiled = lines(
        options,
        'options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")' * setup.in_flow,
        keeps_floats,
        writes_context * ahead,
        session,
        takes_context * ahead,
    )
    register = f'ort.register_execution_provider_library("{PROVIDER}", onnxruntime_qnn.get_library_path())'
    if setup.verbose:
        # The provider reads this level once, when it is registered.
        register = f"ort.set_default_logger_severity(0)\n{register}"
    loaded = lines(options, keeps_floats * (not ahead), session)
    return {
        "register": Snippet(
            stage="lower",
            code=register,
            imports=[*_ORT["imports"], "import onnxruntime_qnn"],
            preamble=_ORT["preamble"],
        ),
        "provider": Snippet(
            stage="lower",
            code=lines(provider, affinity),
            imports=[*_ORT["imports"], "import onnxruntime_qnn", *(["import json"] if affinity else [])],
        ),
        "lower": Snippet(stage="lower", code=compiled),
        "load": Snippet(stage="load", code=loaded, **_judged("backend", setup)),
    }
