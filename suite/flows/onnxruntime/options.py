"""The QNN provider's options: which are passed on, which do nothing here, and which are refused.

Imports no torch.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from suite.core.errors import UsageError, unknown
from suite.flows import htp
from suite.flows.base import SWITCH, Job, Skip
from suite.flows.htp.graph_estimate import on_chip_megabytes
from suite.records.devices import DeviceFacts

_NUMBER = r"\d{1,9}"
_TEXT = r"[^\x00-\x1f]+"
_PERFORMANCE_MODES = (
    "balanced", "burst", "default", "extreme_power_saver", "high_performance", "high_power_saver",
    "low_balanced", "low_power_saver", "power_saver", "sustained_high_performance",
)  # fmt: skip
_HTP_LIBRARIES = ("libQnnHtp.so", "QnnHtp.dll")
# The provider refuses every SoC whose number is below 88, and HTP refuses a convolution on the others.
SOCS_WITH_BF16 = ("SC8480XP",)
_DEVICE_ONLY = "it acts on a device, and the simulator has nothing like it"
_ONE_DEVICE = "the simulator is the only device"
_WINDOWS_ONLY = "the provider has it only on Windows"
NO_CPU_FALLBACK = "session.disable_cpu_ep_fallback"
OPTIMIZATION = "htp_graph_finalization_optimization_mode"
# Qualcomm's published times are of models that were compiled at this level, and ExecuTorch always uses it.
HIGHEST_OPTIMIZATION = "3"
# The options that start like this write files, or are about the pair's own SoC, so an estimate goes without.
_NOT_FOR_ESTIMATES = ("dump_", "profiling_", "enable_framework_op_trace", "qnn_saver_path", "htp_arch")


@dataclass(frozen=True)
class ProviderOption:
    """One option that the provider documents."""

    # A regular expression for its values.
    values: str = SWITCH
    # The value that is the same as leaving it out.
    default: str = "0"
    # Why any other value has no effect on the simulator.
    no_effect: str = ""
    # False where the flow sets it in another way, or where it would stop the simulator.
    passed_on: bool = True
    # The switch without which it does nothing.
    needs: str = ""
    # Whether it acts only while a graph is compiled, and so not on a file that came compiled.
    compiles: bool = False
    # Whether it names the model's ops or writes files, which the health check's tiny model must not do.
    for_the_model: bool = False

    @property
    def acts_on_hardware(self) -> bool:
        """Whether it does something on a real device, though it does nothing on the simulator."""
        return self.no_effect in (_DEVICE_ONLY, _ONE_DEVICE)


OPTIONS = {
    "backend_path": ProviderOption(
        _TEXT,
        no_effect="the toolchain's own HTP library is used. Set QNN_SDK_ROOT to use another",
        passed_on=False,
    ),
    "backend_type": ProviderOption(_TEXT, passed_on=False),
    "device_id": ProviderOption(_NUMBER, no_effect=_ONE_DEVICE, passed_on=False),
    "disable_file_mapped_weights": ProviderOption(no_effect=_WINDOWS_ONLY),
    "dump_json_qnn_graph": ProviderOption(compiles=True, for_the_model=True),
    "dump_qnn_ep_input_graph": ProviderOption(for_the_model=True),
    "dump_qnn_ep_input_graph_dir": ProviderOption(_TEXT, needs="dump_qnn_ep_input_graph", for_the_model=True),
    "dump_qnn_ir_dlc": ProviderOption(),
    "dump_qnn_ir_dlc_dir": ProviderOption(_TEXT, no_effect="no DLC is written"),
    "enable_block_quant_weight_optimization": ProviderOption(compiles=True),
    "enable_dx12_shared_memory_allocator": ProviderOption(no_effect=_WINDOWS_ONLY),
    "enable_framework_op_trace": ProviderOption(compiles=True, for_the_model=True),
    "enable_htp_fp16_clamp_overflow": ProviderOption(),
    "enable_htp_fp16_precision": ProviderOption(
        default="1", no_effect="since QAIRT 2.35, HTP computes floats in fp16"
    ),
    "enable_htp_graph_splitting": ProviderOption(compiles=True),
    "enable_htp_monolithic_lstm": ProviderOption(compiles=True),
    "enable_htp_prepare_and_load": ProviderOption(compiles=True),
    "enable_htp_prepare_only": ProviderOption(
        no_effect="the flow compiles in a session of its own anyway. To run nothing, give --compile-only",
        passed_on=False,
    ),
    "enable_htp_shared_memory_allocator": ProviderOption(no_effect=_DEVICE_ONLY, passed_on=False),
    "enable_htp_spill_fill_buffer": ProviderOption(),
    "enable_vtcm_backup_buffer_sharing": ProviderOption(no_effect=_DEVICE_ONLY, passed_on=False),
    "extended_udma": ProviderOption(),
    "framework_op_trace_dir": ProviderOption(_TEXT, needs="enable_framework_op_trace", for_the_model=True),
    "genie_log_level": ProviderOption("error|warn|info|verbose", "error", "the flow does not use Genie"),
    "htp_arch": ProviderOption(
        _NUMBER, no_effect="the provider takes the architecture from the SoC, so give --soc"
    ),
    "htp_bf16_enable": ProviderOption(compiles=True),
    OPTIMIZATION: ProviderOption("[0-3]", compiles=True),
    "htp_graph_splitting_num_prepare_threads": ProviderOption(_NUMBER, needs="enable_htp_graph_splitting"),
    "htp_performance_mode": ProviderOption("[a-z_]+", "default", _DEVICE_ONLY),
    "htp_reused_io_limit_mb": ProviderOption(_NUMBER, no_effect=_DEVICE_ONLY, passed_on=False),
    "htp_share_resource_optimization": ProviderOption(no_effect=_DEVICE_ONLY, passed_on=False),
    "json_qnn_graph_dir": ProviderOption(_TEXT, needs="dump_json_qnn_graph", for_the_model=True),
    "num_graph_prepare_threads": ProviderOption(_NUMBER, no_effect=_WINDOWS_ONLY),
    "offload_graph_io_quantization": ProviderOption(default="1", compiles=True),
    "op_affinity": ProviderOption(_TEXT, passed_on=False, compiles=True, for_the_model=True),
    "op_packages": ProviderOption(_TEXT),
    "profiling_file_path": ProviderOption(_TEXT, for_the_model=True),
    "profiling_level": ProviderOption("off|basic|detailed|optrace", "off", for_the_model=True),
    "qnn_context_priority": ProviderOption(
        "low|normal_low|normal|normal_high|high|high_plus|critical|critical_plus", "normal", _DEVICE_ONLY
    ),
    "qnn_ir_backend_path": ProviderOption(_TEXT, no_effect="no DLC is written"),
    "qnn_saver_path": ProviderOption(_TEXT),
    "rpc_control_latency": ProviderOption(_NUMBER, no_effect=_DEVICE_ONLY),
    NO_CPU_FALLBACK: ProviderOption(passed_on=False, for_the_model=True),
    "skip_backend_op_validation": ProviderOption(no_effect="it acts only while a DLC is written"),
    "skip_qnn_version_check": ProviderOption(),
    "soc_model": ProviderOption(_TEXT, passed_on=False),
    "vtcm_mb": ProviderOption(_NUMBER, compiles=True),
}


def refusal(key: str, options: Mapping[str, str]) -> str:
    """Say why a run cannot have this option and what to do, or return nothing if it can."""
    value = options[key]
    if _names_another_backend(key, value):
        return "lowercheck checks HTP, and this names another backend. Drop it."
    if key == "qnn_saver_path" or (key, value) == ("dump_qnn_ir_dlc", "1"):
        return "it puts a recorder in HTP's place, so no output would be HTP's. Drop it."
    if key in ("soc_model", "htp_arch") and "," in value:
        return "the provider cannot run a context for several SoCs as it builds it. List them in --soc."
    if key == "profiling_level" and value != "off" and "profiling_file_path" not in options:
        return "the provider needs a file for it. Add --flow-option profiling_file_path=FILE.csv."
    if key == "op_affinity":
        try:
            op_affinity(options)
        except (OSError, ValueError) as error:
            return f"{error}. Give a JSON file such as {affinity_example('Softmax', 'CPU')}."
    return ""


def _names_another_backend(key: str, value: str) -> bool:
    if key == "backend_type":
        return value.lower() != "htp"
    # PureWindowsPath splits a path at either kind of slash.
    return key == "backend_path" and PureWindowsPath(value).name not in _HTP_LIBRARIES


def writes_files(key: str) -> bool:
    """Say whether an option has the provider write files, or names their place."""
    option = OPTIONS.get(key)
    return bool(option and option.for_the_model and option.passed_on)


def op_affinity(options: Mapping[str, str]) -> dict[str, Any]:
    """Read the backend that the user's `op_affinity` file gives to each op type."""
    if "op_affinity" not in options:
        return {}
    config = json.loads(Path(options["op_affinity"]).read_bytes())
    if not (isinstance(config, dict) and list(config) == ["op_type"] and isinstance(config["op_type"], dict)):
        raise ValueError('it must hold one object, "op_type"')
    return config["op_type"]


def affinity_example(op: str, backend: str) -> str:
    """Return the text of an `op_affinity` file that sends one op type to a backend."""
    return json.dumps({"op_type": {op: backend}})


def check(job: Job, *, came_compiled: bool) -> None:
    """Stop where an option does not fit this pair's SoC, and warn of each option that does nothing."""
    _check_soc_model(job)
    if job.options.get("htp_bf16_enable") == "1" and job.soc not in SOCS_WITH_BF16 and not came_compiled:
        raise Skip(
            f"ONNX Runtime has no bfloat16 on {job.soc}. "
            f"Drop --flow-option htp_bf16_enable=1, or give --soc {','.join(SOCS_WITH_BF16)}"
        )
    for key in job.options:
        reason = _why_no_effect(key, job.options, came_compiled=came_compiled)
        if job.device:
            reason = _why_no_effect_on(job.device, key, job.options[key], reason)
        if reason:
            htp.warn_of_option(job, key, reason)


def _why_no_effect_on(device: DeviceFacts, key: str, value: str, reason_on_host: str) -> str:
    """Say why an option does nothing with --device, or return nothing if it has an effect there."""
    if key == "profiling_level" and value != "off":
        return "--device does not profile its calls. The script of --keep-artifacts does"
    acts_there = {
        _DEVICE_ONLY: device.is_hardware,
        _ONE_DEVICE: device.is_hardware,
        _WINDOWS_ONLY: device.system == "Windows",
    }
    return "" if acts_there.get(reason_on_host) else reason_on_host


def _check_soc_model(job: Job) -> None:
    """Refuse a `soc_model` option that names another SoC than the run's, by name or by number."""
    model = job.options.get("soc_model", "0").upper()
    if model in ("0", job.soc, str(htp.SOCS[job.soc])):
        return
    names = [name for name, number in htp.SOCS.items() if model in (name, str(number))]
    fix = f"Give --soc {names[0]} in its place." if names else "It is not known to this toolchain."
    raise UsageError(
        f"--flow-option soc_model={job.options['soc_model']} is not {job.soc}, which this run is for. {fix}"
    )


def _why_no_effect(key: str, options: Mapping[str, str], *, came_compiled: bool) -> str:
    """Say why one of these options does nothing in this run, or return nothing if it has an effect."""
    value, option = options[key], OPTIONS.get(key)
    if came_compiled and (option is None or option.compiles):
        return "this file is compiled already"
    if key == "htp_performance_mode" and value not in _PERFORMANCE_MODES:
        return str(unknown("mode", value, _PERFORMANCE_MODES))
    if key == "vtcm_mb" and int(value) == 0:
        return "the provider takes only a size above 0"
    if key == "profiling_file_path" and options.get("profiling_level", "off") == "off":
        return "it needs --flow-option profiling_level=basic"
    if option is None or value == option.default:
        return ""
    if option.needs and options.get(option.needs) != "1":
        return f"it needs --flow-option {option.needs}=1"
    return option.no_effect


def for_estimate(given: Mapping[str, str], soc: str) -> dict[str, str]:
    """Return the options with which to estimate a model that was lowered for `soc` with the `given` ones."""
    kept = {name: value for name, value in given.items() if not name.startswith(_NOT_FOR_ESTIMATES)}
    # The provider takes 0 for all of the on-chip memory, which here would be that of the estimated SoC.
    all_megabytes = on_chip_megabytes(soc)
    megabytes = min(int(given.get("vtcm_mb", 0)) or all_megabytes, all_megabytes)
    return {OPTIMIZATION: HIGHEST_OPTIMIZATION, **kept, "vtcm_mb": str(megabytes), "context_enable": "0"}
