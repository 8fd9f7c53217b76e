"""Runs in the child: lists a target's cases, and builds the one that a pair names."""

import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress

import torch

from suite.core.cases import case
from suite.core.errors import UsageError
from suite.core.fingerprints import digest_of
from suite.records.runs import Settings
from suite.sources import CaseRef, ModelFile, Source
from suite.sources.contents import contents_of, tensors_digest
from suite.sources.subject import Subject, seed_everything


def list_cases(request: tuple[str, Source, Settings], send: Callable[..., None]) -> None:
    target, source, settings = request
    try:
        send(cases=list(source.cases(target, settings)))
    except UsageError as error:
        send(problem=str(error))
    except (Exception, SystemExit) as error:
        frames = [
            each for each in traceback.extract_tb(error.__traceback__) if each.filename == source.location
        ]
        line = f", line {frames[-1].lineno}" if frames else ""
        send(problem=f"cannot load {target}{line}: {type(error).__name__}: {error}")


def list_dtypes(files: Sequence[ModelFile], send: Callable[..., None]) -> None:
    """Of each file's inputs, by its location. A bad file's own pairs will say what is wrong."""
    for file in files:
        with suppress(Exception):
            send(**{file.location: sorted(file.input_dtypes())})


def load_subject(ref: CaseRef, settings: Settings) -> Subject:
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
    send(has_several_shapes=len({tuple(tensor.shape for tensor in call) for call in subject.calls}) > 1)
    reference = subject.reference(keeps_state=True)
    send(outputs=digest_of([tensors_digest(outputs) for outputs in reference]))
    send(has_state=bool(subject.mutated_buffers))


@case
def canary() -> tuple[torch.nn.Module, tuple[torch.Tensor]]:
    """What every working toolchain lowers whole."""
    layers = torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(8 * 6 * 6, 32)
    return torch.nn.Sequential(*layers), (torch.randn(1, 3, 8, 8),)
