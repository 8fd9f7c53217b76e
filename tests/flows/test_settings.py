"""A setting does what it says, or the result says why not."""

import pytest

from suite.flows.htp import SOCS, SOCS_WITHOUT_FP16
from suite.records.runs import Settings


@pytest.mark.parametrize("flow", ["qnn", "ort_qnn"])
def test_a_float_flow_skips_an_soc_without_fp16(attempt, flow):
    result = attempt("plain.py", "linear", flow, soc="SM8635").result
    assert result.status == "skip" and f"{flow}_8a8w" in result.message
    assert attempt("plain.py", "linear", f"{flow}_8a8w", soc="SM8635").result.status == "pass"


@pytest.mark.parametrize(
    "soc", [pytest.param(soc, marks=[] if soc == "SA8295" else pytest.mark.full) for soc in SOCS]
)
def test_every_other_soc_runs_fp16(attempt, soc):
    result = attempt("plain.py", "conv_linear", "ort_qnn", soc=soc).result
    assert (result.status, result.warnings) == ("skip" if soc in SOCS_WITHOUT_FP16 else "pass", ())


@pytest.mark.parametrize("flow", ["qnn", "qnn_8a8w"])
def test_linear_becomes_a_convolution(attempt, flow):
    result = attempt("plain.py", "linear", flow, flow_options={"convert_linear_to_conv2d": "1"}).result
    assert result.status == "pass" and "aten.convolution.default" in result.delegated_ops, result.message


@pytest.mark.parametrize(
    ("flow", "key", "value", "warning"),
    [
        ("ort_qnn", "htp_arch", "68", "give --soc"),
        ("ort_qnn", "enable_htp_fp16_precision", "0", "no effect"),
        ("ort_qnn", "htp_performance_mode", "brust", "Did you mean 'burst'?"),
        ("qnn", "skip_ops", "aten.relu", "Did you mean 'aten.relu.default'?"),
    ],
)
def test_an_option_without_effect_is_accepted_with_a_warning(attempt, flow, key, value, warning):
    result = attempt("plain.py", "conv_linear", flow, flow_options={key: value}).result
    assert result.status == "pass" and warning in result.warnings[0]


def test_the_toolchain_is_checked_with_the_runs_own_settings(executor):
    settings = Settings(
        soc="SM8635", flow_options={"per_channel_linear": "1", "skip_ops": "aten.relu.default"}
    )
    result = executor.check("qnn_8a8w", settings)
    assert (result.status, result.soc, result.flow_options) == ("pass", "SM8635", {"per_channel_linear": "1"})
