"""A log or a message may be any text of 256 KB, and nothing that reads one may be slower than linear."""

import re
import time

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from suite.baseline.outcome import Outcome
from suite.flows import FRAMEWORKS, log_reader
from suite.isolation.capture import HEAD_BYTES, TAIL_BYTES, Capture
from suite.probes.symptom import Symptom, Trace, trimmed
from suite.report import text as report_text
from suite.report.excerpts import faulting_frames, log_excerpt, python_excerpt
from suite.triage import draft, markup
from tests.report import builders

logs = log_reader()
# The openings of what the patterns look for. A repeated opening with no close is what makes one quadratic.
PIECES = [
    "[E:onnxruntime:", "[V:onnxruntime:", "[W:onnxruntime:, a.cc:1 f] ", "[ERROR] [Qnn ExecuTorch]: ", "<E>",
    "[QnnPartitioner] op | False\n", "[QnnPartitioner] ", "builders/", "backendValidateOpConfig() failed ",
    "Operator type: Pad ", "REASON : ", "Kernel '", "a.cc:1:", "[1] ", "frame #1: ", " + 0x1 (0x1 in ",
    "Dynamo failed to run FX node with fake tensors: ", "<EdgeOpOverload: a>: schema = ", "Load model from ",
    "Traceback (most recent call last):\n", '  File "', '", line 1, in ', "SIGSEGV(11), PID: 1, Thread 1",
    "SIG", "error ", "node '", "AB | ", "\x1b[",
    "/", "=/", "a", "1", "N", ".", ":", ": ", ",", "(", "[", "`", " ", "\n",
]  # fmt: skip


def captured(text):
    capture = Capture()
    capture.feed(text.encode())
    return capture.native_stack()


def failed(status, text):
    return builders.result(status=status, message=text, native_stack=text, python_stack=text)


READERS = {
    "crash": lambda text: logs.explain_crash("SIGABRT", text, text),
    "error": lambda text: (logs.explain_error([text], text), logs.explain_error(["error 0x1"], text)),
    "fallback": lambda text: logs.fallback_reasons(text, ["op"]),
    "hint": lambda text: (logs.hint(text), logs.is_generic_error(text)),
    "signature": lambda text: [Outcome.of(failed(status, text)) for status in ("crash", "error")],
    "symptom": lambda text: (
        Symptom.of(failed("error", text), text),
        Trace.last_in(text).site(FRAMEWORKS["executorch"]),
    ),
    "report": lambda text: (
        report_text.clean(text),
        report_text.prose(text),
        log_excerpt(text.encode()),
        faulting_frames(text),
        python_excerpt(f"(most recent call first)\n{text}"),
    ),
    "draft": lambda text: (markup.fence(text), draft._short(text), trimmed(text.encode())),
    "capture": captured,
}


def work(read, unit, size):
    text = unit * (size // len(unit))
    started = time.process_time()
    read(text)
    return time.process_time() - started


def assert_linear(unit):
    size = HEAD_BYTES + TAIL_BYTES
    for name, read in READERS.items():
        # This is no test of speed: 8 times the text may cost 24 times the work, where a square costs 64.
        small = work(read, unit, size // 8)
        assert work(read, unit, size) < 24 * small + 0.5, name


@pytest.mark.parametrize("piece", PIECES, ids=lambda piece: re.sub(r"\W", "_", piece))
def test_one_piece_repeated(piece):
    assert_linear(piece)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.sampled_from(PIECES), min_size=2, max_size=4).map("".join))
@example("Operator type: Pad \n")
def test_any_pieces_repeated(unit):
    assert_linear(unit)
