"""How a lowered model is opened on another machine, as data. Imports no torch.

On this machine, the `provider` and `load` snippets of `source` do the same. A test holds the two together.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from suite.flows.htp import SOCS
from suite.flows.lowering import Setup
from suite.flows.onnxruntime import options


@dataclass(frozen=True, kw_only=True)
class SessionSettings:
    """All that an ONNX Runtime session needs beside its model, apart from paths on its own machine."""

    # The options of the QNN provider, or None for a session on the CPU alone.
    provider: Mapping[str, str] | None
    # The entries of the session's own configuration.
    config: Mapping[str, str] = field(default_factory=dict)
    # The backend of each op type that has one. The provider takes these as a file.
    op_affinity: Mapping[str, str] = field(default_factory=dict)
    # How many threads run the ops on the CPU. 0 leaves that to ONNX Runtime.
    threads: int = 0
    verbose: bool = False


def for_htp(setup: Setup, *, on_hardware: bool) -> SessionSettings:
    """Return the settings that load a model which was lowered with `setup`."""
    provider = {"soc_model": str(SOCS[setup.soc]), "enable_htp_fp16_precision": "1"}
    for key, value in setup.options.items():
        option = options.OPTIONS.get(key)
        if option and (option.passed_on or (on_hardware and option.acts_on_hardware)):
            provider[key] = value
    config = {}
    if setup.is_on(options.NO_CPU_FALLBACK):
        config[options.NO_CPU_FALLBACK] = "1"
    # A model without a context is compiled again as it loads.
    if setup.recipe.nodes("float") and not setup.is_on("context_enable", default=True):
        config["optimization.disable_specified_optimizers"] = "WeightBiasQuantization"
    return SessionSettings(
        provider=provider,
        config=config,
        op_affinity=options.op_affinity(setup.options) | dict.fromkeys(setup.cpu_ops, "CPU"),
        verbose=setup.verbose,
    )


def for_cpu() -> SessionSettings:
    """Return the settings of a control's session, which are those of `sessions.cpu_session`."""
    return SessionSettings(provider=None, config={"session.x64quantprecision": "1"})
