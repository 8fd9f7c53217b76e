"""Loads the model that stands for a user's compiled file. Runs in the child."""

from pathlib import Path

from suite.records.runs import Settings
from suite.sources import encodings
from suite.sources.subject import NoModel, Subject
from suite.sources.targets import reference_subject


def load(file: Path, settings: Settings) -> Subject:
    """Return the --reference model, or an empty one without that option, marked with the compiled file."""
    warnings = encodings.not_applied(file, settings, "is compiled")
    subject = reference_subject(settings) if settings.reference else NoModel()
    subject.compiled = file
    subject.warnings = [*subject.warnings, *warnings]
    return subject
