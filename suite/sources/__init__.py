"""The kinds of target, such as a suite or an .onnx file. Each lists, loads and fingerprints its cases.

The names here come from modules that import no torch, since the controller asks them what a target is:

    base          a case's name, and what every kind of target can do
    case_sources  the targets that declare many cases: the built-in suites and a user's .py file
    file_sources  the targets that are one model each
    hub_source    the `hf:` target, which the package `pretrained` loads
    targets       from what the user typed to one of those classes

Every other module runs only in a child. Two of them are the only ones that open a model's file:
`onnx_files` and `pt2_archive`.
"""

from suite.sources.base import PACKAGE, SUITE_ALIASES, SUITES, CaseRef, Source
from suite.sources.file_sources import ModelFile, OnnxFile
from suite.sources.hub_source import HubModel
from suite.sources.targets import expand, is_suite, locate, reference_subject

__all__ = [
    "PACKAGE",
    "SUITES",
    "SUITE_ALIASES",
    "CaseRef",
    "HubModel",
    "ModelFile",
    "OnnxFile",
    "Source",
    "expand",
    "is_suite",
    "locate",
    "reference_subject",
]
