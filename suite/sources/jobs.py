"""Runs in the child: lists a target's cases, and builds the one that a pair names."""

import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress

import torch

from suite.core.cases import case
from suite.core.errors import UsageError
from suite.records.runs import Settings
from suite.sources import CaseRef, ModelFile, Source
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


@case
def canary() -> tuple[torch.nn.Module, tuple[torch.Tensor]]:
    """What every working toolchain lowers whole."""
    layers = torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(8 * 6 * 6, 32)
    return torch.nn.Sequential(*layers), (torch.randn(1, 3, 8, 8),)
