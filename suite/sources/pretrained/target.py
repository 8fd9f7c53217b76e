"""Lists and loads an `hf:` target, by putting this package's steps together."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from suite.core import machine
from suite.core.errors import UsageError, unknown
from suite.records.answers import AGREEMENT, no_agreement
from suite.records.hub_names import PREFIX, HubName
from suite.records.runs import Settings
from suite.sources.base import CaseRef
from suite.sources.file_sources import TIMEOUT_SECONDS, memory_for
from suite.sources.generation import loading as generation
from suite.sources.hub_source import CONFIG_FILE, HubModel
from suite.sources.pretrained import checkpoint
from suite.sources.pretrained.checkpoint import Pretrained
from suite.sources.pretrained.download import download
from suite.sources.pretrained.inputs import PREPROCESSORS, with_decoder_start
from suite.sources.pretrained.samples import SAMPLE_LIMITS, read_samples
from suite.sources.pretrained.subject import PretrainedSubject
from suite.sources.pretrained.tasks import task_of
from suite.sources.subject import Subject

# Each name of a size in --dim, with the kind of data that it is for.
_SIZES = {dim: modality for modality, preprocessor in PREPROCESSORS.items() for dim in preprocessor.dims}
# A model that generates is lowered as up to this many graphs, and each may take as long as a whole model.
_MOST_GRAPHS = 3


def fetch_and_check(source: HubModel, target: str, settings: Settings) -> CaseRef:
    """Bring the model to this machine, and name its one case. Refuse at once what no pair could run."""
    name = target.removeprefix(PREFIX)
    weights_mb = 0.0

    def check_size(folder: Path, stored_bytes: int) -> None:
        nonlocal weights_mb
        weights_mb = max(checkpoint.float32_megabytes(folder, name), stored_bytes / 2**20)
        checkpoint.check_fits(name, weights_mb, settings.memory_limit or machine.default_memory_limit_mb())

    if source.is_on_disk:
        folder, short_name = source.file.parent, source.file.parent.resolve().name
        check_size(folder, 0)
    else:
        model = HubName.of(target)
        folder, short_name = download(model, check_size), model.name.rpartition("/")[2]
    case = CaseRef(
        name=re.sub(r"\W+", "_", short_name),
        target=target,
        location=str(folder / CONFIG_FILE),
        timeout=TIMEOUT_SECONDS,
        memory_mb=memory_for(weights_mb),
        one_of_several=source.one_of_several,
    )
    subject = load(case, settings)
    if not isinstance(subject, PretrainedSubject):
        return replace(case, timeout=_MOST_GRAPHS * TIMEOUT_SECONDS)
    _check_runs(subject, name, settings)
    if AGREEMENT in settings.require and (obstacle := subject.obstacle_to_agreement()):
        raise UsageError(no_agreement(obstacle))
    return case


def load(case: CaseRef, settings: Settings) -> Subject:
    """Load the model and its samples from the disk."""
    name = case.target.removeprefix(PREFIX)
    pretrained = checkpoint.load_pretrained(Path(case.location).parent, name)
    if pretrained.is_encoder_decoder or (settings.generate and pretrained.is_causal):
        subject = _generating(pretrained, case, settings)
        subject.warnings = [*subject.warnings, *checkpoint.random_weight_warnings(pretrained.missing_weights)]
    elif settings.generate and not case.one_of_several:
        model = type(pretrained.model).__name__
        raise UsageError(f"--generate is for a language model, and {name} is a {model}. Drop it.")
    elif settings.method and not case.one_of_several:
        raise UsageError(
            f"--method names a graph of a model that generates, and {name} is checked whole. Drop it."
        )
    else:
        subject = _in_one_pass(pretrained, case, settings)
    unused = [
        f"--dim {dim} has no effect, since the model takes {pretrained.modality}"
        for dim in settings.dims
        if _SIZES.get(dim, pretrained.modality) is not pretrained.modality and not case.one_of_several
    ]
    subject.warnings = [*pretrained.warnings, *unused, *subject.warnings]
    return subject


def check_dims(known: Collection[str], case: CaseRef, settings: Settings) -> None:
    """Refuse a --dim that is neither a pretrained model's size nor a count of samples.

    A size for another kind of data is let through, since a command that reruns one of several models has it.
    """
    choices = [*known, *SAMPLE_LIMITS]
    for dim in settings.dims:
        if dim not in (*choices, *_SIZES) and not case.one_of_several:
            raise unknown("--dim", dim, choices)


def _generating(pretrained: Pretrained, case: CaseRef, settings: Settings) -> Subject:
    name = case.target.removeprefix(PREFIX)
    return generation.load(pretrained, name, settings, lambda known: check_dims(known, case, settings))


def _in_one_pass(pretrained: Pretrained, case: CaseRef, settings: Settings) -> PretrainedSubject:
    """Return the subject of a model whose task is answered by one forward pass."""
    task = task_of(pretrained)
    preprocessor = task.preprocessor(settings.dims)
    check_dims(preprocessor.dims, case, settings)
    split = read_samples(
        settings, pretrained.modality, preprocessor.sampling_rate, preprocessor.identity, task.built_in_lines
    )
    fixed = with_decoder_start(preprocessor.fixed([*split.judged, *split.calibration]), pretrained)
    subject = PretrainedSubject(task, fixed, len(split.judged), pads_on_left=preprocessor.pads_on_left)
    subject.warnings = [*split.warnings, *fixed.warnings]
    return subject


def _check_runs(subject: PretrainedSubject, name: str, settings: Settings) -> None:
    """Refuse a model that raises in PyTorch on the inputs that were made for it."""
    try:
        subject.check_runs()
    except Exception as error:
        sizes = " ".join(f"{dim}={size}" for dim, size in subject.task_record().sizes.items())
        has_own_sizes = settings.dims.keys() - SAMPLE_LIMITS.keys()
        advice = "Give another --dim" if has_own_sizes else "Give the model and its inputs in a .py case"
        raise UsageError(
            f"{name} does not run in PyTorch at {sizes} ({checkpoint.first_sentence(error)}). {advice}."
        ) from None
