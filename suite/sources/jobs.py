"""The jobs that a child does with a source: lists its cases, builds one, or tells what one holds.

Each function that takes a `send` is started by name, and gives its answer by sending fields.
"""

import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress

import torch

from suite.core.cases import case
from suite.core.errors import UsageError
from suite.core.fingerprints import digest_of
from suite.records.runs import Settings
from suite.sources.base import CaseRef, Source
from suite.sources.contents import contents_of, tensors_digest
from suite.sources.file_sources import ModelFile
from suite.sources.subject import Subject
from suite.sources.tensors import seed_everything


def list_cases(request: tuple[str, Source, Settings], send: Callable[..., None]) -> None:
    """Send a target's `cases`, or else the `problem` that keeps them from being listed."""
    target, source, settings = request
    try:
        send(cases=list(source.cases(target, settings)))
    except UsageError as error:
        send(problem=str(error))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        frames_in_target = [frame for frame in frames if frame.filename == source.location]
        line = f", line {frames_in_target[-1].lineno}" if frames_in_target else ""
        send(problem=f"cannot load {target}{line}: {type(error).__name__}: {error}")


def list_dtypes(files: Sequence[ModelFile], send: Callable[..., None]) -> None:
    """Send the dtypes of each file's inputs, under the file's location."""
    for file in files:
        # A bad file's own pairs will say what is wrong with it.
        with suppress(Exception):
            send(**{file.location: sorted(file.input_dtypes())})


def load_subject(ref: CaseRef, settings: Settings) -> Subject:
    """Build a case's model and inputs, in the same way in every child."""
    # oneDNN has raised SIGFPE in a plain convolution on some AMD hosts (pytorch/pytorch#177227).
    torch.backends.mkldnn.enabled = False
    # An import may draw random numbers too, and must draw the same ones in every child.
    seed_everything(settings.seed)
    return ref.origin.load(ref, settings)


def send_contents(request: tuple[CaseRef, Settings], send: Callable[..., None]) -> None:
    """Build a case, and send the `contents` that a result of it would have."""
    ref, settings = request
    send(contents=contents_of(ref, load_subject(ref, settings)))


def send_identity(request: tuple[CaseRef, Settings], send: Callable[..., None]) -> None:
    """Build a case and run its float model, and send the fields of its `Identity`."""
    ref, settings = request
    subject = load_subject(ref, settings)
    send(contents=contents_of(ref, subject))
    send(samples=[tensors_digest(call) for call in subject.calls])
    if subject.calibration is not subject.calls:
        send(calibration_samples=[tensors_digest(call) for call in subject.calibration])
    input_shapes = {tuple(tensor.shape for tensor in call) for call in subject.calls}
    send(has_several_shapes=len(input_shapes) > 1)
    reference = subject.reference(keeps_state=True)
    send(outputs=digest_of([tensors_digest(outputs) for outputs in reference]))
    send(has_state=bool(subject.mutated_buffers))


@case
def canary() -> tuple[torch.nn.Module, tuple[torch.Tensor]]:
    """Build a tiny model that every working toolchain lowers whole."""
    layers = torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(8 * 6 * 6, 32)
    return torch.nn.Sequential(*layers), (torch.randn(1, 3, 8, 8),)
