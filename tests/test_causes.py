"""The logs here are cut from real runs."""

import pytest

from suite.flows import causes, log_reader

logs = log_reader()
LOWER = "\n[lowercheck] stage lower\n"
HARMLESS = "[ERROR] [Qnn ExecuTorch]:  <E> unexpected GraphHtpSettings option 66\n"
VERDICT = "[INFO 2030-01-01 10:51:41,047 qnn_partitioner.py:223] [QnnPartitioner] {} | {}\n"
REFUSED = "[ERROR] [Qnn ExecuTorch]:  <E> [4294967295] has incorrect Rank 6.\n" + VERDICT.format(
    "aten.cat.default", "False"
)
GEN_PAD = """\
[ERROR] [Qnn ExecuTorch]: tcm_migration.cc:2207::ERROR:no properties registered for q::GenPad
[ERROR] [Qnn ExecuTorch]: graph_prepare.cc:1519::ERROR:Graph prepare failed with err:-1
[ERROR] [Qnn ExecuTorch]: Failed to finalize Qnn Graph with error: 1002
"""
ADD_NODE = (
    "\x1b[1;31m2030-01-01 10:51:55.8 [E:onnxruntime:, qnn_model_wrapper.cc:776 ComposeQnnGraph] "
    "QNN.graphAddNode() failed for node `node_masked_fill` of type `ElementWiseSelect` with error code 6007\n"
)
VERBOSE = "2030-01-01 10:51:55.8 [V:onnxruntime:Default, qnn_backend_manager.cc:519 QnnLogging] {}\n"
COMPOSE = "EPFail: [ONNXRuntimeError] : 11 : EP_FAIL : Failed to compose Qnn graph."
STACK = """\
frame #0: c10::FatalSignalHandler::stacktraceSignalHandler(bool) + 0x8f (0x7f1f in /opt/torch/lib/libc10.so)
frame #2: <unknown function> + 0x3c050 (0x7f50 in /lib/x86_64-linux-gnu/libc.so.6)
frame #6: <unknown function> + 0x2204c97 (0x7f97 in /opt/qairt/libQnnHtp.so)
frame #7: GraphPrepare::run_optimize_passes(HexagonNNEnv&) + 0x78 (0x7f38 in /opt/qairt/libQnnHtp.so)
frame #8: <unknown function> + 0x2602bb (0x7fbb in /opt/ort/libonnxruntime_providers_qnn.so)
"""


def test_the_cause_comes_from_the_log_past_harmless_lines_and_ops_that_fell_back():
    log = LOWER + REFUSED + HARMLESS + GEN_PAD
    cause = logs.explain_error(["RuntimeError: Failed to generate Qnn context binary."], log)
    assert cause == "no properties registered for q::GenPad (QNN error 1002)"
    assert logs.hint(cause).startswith("QNN error 1002")
    assert not logs.is_generic_error(cause)


def test_an_exception_with_a_cause_of_its_own_is_not_replaced():
    chain = ["Exception: An error occurred when running a pass", "IndexError: tuple index out of range"]
    assert logs.explain_error(chain, LOWER + GEN_PAD) == "IndexError: tuple index out of range"


def test_the_simulators_own_line_is_a_cause():
    log = "[1] graph.cc:2295::ERROR:Thread: 3bfb6c0:  Got error 10\n"
    log += "[1] gather_16.h:39::ERROR:Gather could not generate valid parameters!\n"
    cause = logs.explain_error(["EPFail: QNN graph execute error. Code: 1100"], log)
    assert cause == "Gather could not generate valid parameters! (QNN error 1100)"


def test_dynamos_wrapper_gives_way_to_what_it_caught():
    exception = (
        "TorchRuntimeError: RuntimeError when making fake tensor call\n  Explanation: Dynamo failed "
        "to run FX node with fake tensors: cat(**{'dim': -1}): got RuntimeError('Sizes must match')\n"
    )
    assert logs.explain_error([exception], "") == "TorchRuntimeError: RuntimeError('Sizes must match')"


def test_an_earlier_stage_is_not_blamed():
    log = LOWER + GEN_PAD + "\n[lowercheck] stage run\n" + HARMLESS
    assert logs.explain_error(["RuntimeError: Failed to execute method"], log).startswith("RuntimeError")


def test_onnx_runtime_names_the_cause_only_when_verbose():
    quiet = logs.explain_error([COMPOSE], LOWER + ADD_NODE)
    assert logs.is_generic_error(quiet)
    bad_scale = VERBOSE.format(
        "graph_prepare.cc:3207::ERROR:Output def has a bad scale (nan, inf, or too small)."
    )
    log = LOWER + VERBOSE.format(" <E> unexpected GraphHtpSettings option 66") + bad_scale + ADD_NODE
    cause = logs.explain_error([COMPOSE], log)
    assert cause == "Output def has a bad scale (nan, inf, or too small). (QNN error 6007)"


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("cannot open /tmp/a1/model.onnx at 0x7f12", "cannot open /home/b/c/m.onnx at 0x55aa"),
        ("Node (node_Conv_9) Op (Conv) is bad", "Node (/features/0/Conv) Op (Conv) is bad"),
        ("failed for node `masked_fill_q` of type `Add`", "failed for node `node_add_2` of type `Add`"),
        ("Node aten_linear_default_3 got torch.Size([3, 4])", "Node aten_linear_default got torch.Size([])"),
        ("Expect inputs_1 to be parameter, not 2.5", "Expect inputs_12 to be parameter, not -7"),
        (
            "running QNNExecutionProvider_390298875_1 node",
            "running QNNExecutionProvider_140200273_2 node",
        ),
        ("weight sel = -1; range is 0...5", "weight sel = -2; range is 0...17"),
        (
            "aten_amax(self: T) where T=INT16 | FLOAT | UI...",
            "aten_amax(self: T) where T=DOUBLE | INT16 | F...",
        ),
    ],
)
def test_one_fault_normalises_alike(one, other):
    assert causes.normalise(one) == causes.normalise(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("failed with error code 6007", "failed with error code 3110"),
        ("kernel 'aten::sort.values' not found.", "kernel 'aten::cumprod.out' not found."),
        ("Signature: torch_lib::aten_amax(self)", "Signature: torch_lib::aten_amin(self)"),
        ("output_padding is too large", "output_size is too large"),
    ],
)
def test_two_faults_normalise_apart(one, other):
    assert causes.normalise(one) != causes.normalise(other)


def test_a_crash_is_placed_below_the_signal_handlers():
    message = logs.explain_crash("SIGFPE", STACK, "")
    assert message == "killed by SIGFPE in libQnnHtp.so, under GraphPrepare::run_optimize_passes"
    assert logs.explain_crash("SIGSEGV", None, "") == "killed by SIGSEGV"


def test_a_crash_reads_the_same_under_every_python():
    stack = "frame #6: <unknown function> + 0x97 (0x7f97 in /x/PyQnn.cpython-313-x86_64-linux-gnu.so)"
    assert logs.explain_crash("SIGSEGV", stack, "") == "killed by SIGSEGV in PyQnn.so"


def test_an_abort_keeps_its_last_words():
    log = LOWER + "free(): invalid pointer\nSIGABRT(6), PID: 7, Thread 7:\n" + STACK
    assert logs.explain_crash("SIGABRT", None, log) == "killed by SIGABRT: free(): invalid pointer"


def test_an_assertion_is_not_lost_behind_its_functions_signature():
    log = f"/usr/stl_vector.h:1149: T& at(int) [with {'_Tp = long; ' * 40}]: Assertion 'n < 2' failed."
    assert logs.explain_crash("SIGABRT", None, log).endswith(": stl_vector.h:1149: Assertion 'n < 2' failed.")


def test_executorch_fallback_reasons():
    log = (
        "/x/torchao/utils.py:156: UserWarning: must run observer before calling calculate_qparams.\n"
        + REFUSED
        + "/x/builders/op_avg_pool2d.py:92: UserWarning: [QNN Delegate Op Builder]: Not support divisor\n"
        + VERDICT.format("aten.avg_pool2d.default", "False")
        + VERDICT.format("aten.cat.default", "True")
        + VERDICT.format("aten.sub.Tensor", "True")
        + VERDICT.format("aten.expm1.default", "No node visitor, unsupported")
    )
    ops = ["aten.cat.default", "aten.avg_pool2d.default", "aten.sub.Tensor", "aten.expm1.default", "aten.x.y"]
    assert logs.fallback_reasons(log, ops) == {
        "aten.cat.default": "A tensor has incorrect Rank 6.",
        "aten.avg_pool2d.default": "Not support divisor",
        "aten.sub.Tensor": "HTP accepts it, but the partitioner put it in no partition",
        "aten.expm1.default": "No node visitor, unsupported",
    }


def test_onnx_runtime_fallback_reasons():
    log = (
        "[W:onnxruntime:, qnn_model_wrapper.cc:565 CreateQnnNode] QNN.backendValidateOpConfig() failed for "
        "node `node_mul` of type `ElementWiseMultiply` with error code 3110\n"
        "[V:onnxruntime:, qnn_execution_provider.cc:1713 LogNodeSupport] Validation FAILED for 1 nodes\n"
        "\tOperator type: Celu Node name: node_celu Node index: 0\n"
        "\tREASON : Operators of type `Celu` are not supported by QNN EP.\n"
    )
    assert logs.fallback_reasons(log, ["Mul", "Celu"]) == {
        "Mul": "HTP refused it as ElementWiseMultiply (QNN error 3110)",
        "Celu": "Operators of type `Celu` are not supported by QNN EP.",
    }


@pytest.mark.parametrize(
    "text", ["error 1002", "code 3110", "error 6007", "error 14001", "kernel 'aten::sort.values' not found."]
)
def test_known_errors_have_hints(text):
    assert logs.hint(text)
    assert not logs.hint("IndexError: tuple index out of range")
