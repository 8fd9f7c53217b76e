"""Finds a target's cases. Runs in the controller, which has a child import or parse every file."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from suite.core import machine
from suite.core.errors import CannotLoad, UsageError, disk_full
from suite.isolation import watch
from suite.isolation.launcher import Launcher, ParentKeepsDying
from suite.pair.execute import out_of_room
from suite.planning import listing_cache
from suite.records.codec import decode
from suite.records.runs import Settings
from suite.sources import CaseRef, HubModel, ModelFile, Source, expand, is_suite

# The ops that one case uses, or None where they cannot be known, as for a case that dies.
UsedOps = Sequence[str] | None


def preload_for(cases: Iterable[CaseRef]) -> list[str]:
    """Return the slow modules that these cases import, which a warm parent should import once for all."""
    return sorted({module for case in cases for module in case.origin.preload})


def case_key(case: CaseRef) -> str:
    """Return the text that tells a case from the others of its target. --sample hashes it, so it is fixed."""
    return f"{case.name} {case.dtype}"


class Discovery:
    """Answers questions about targets. It starts a warm parent only if an answer is not in the cache."""

    def __init__(self, launcher: Launcher, settings: Settings, directory: Path | None = None) -> None:
        """Relative targets start from `directory`, or else from the working folder."""
        self._launcher = launcher
        self._settings = settings
        self._directory = directory
        self._parent_started = False

    def cases(self, *targets: str) -> list[CaseRef]:
        """Return the cases of these targets, in the targets' order.

        A lone model file is loaded whole, so that a bad one is refused at once. Among several, or in a
        folder, a bad file must not stop the others, so it is listed unloaded and gets a result of its own.
        """
        sources = [(target, source) for target in targets for source in expand(target, self._directory)]
        model_files = [(target, source) for target, source in sources if isinstance(source, ModelFile)]
        model_count = sum(isinstance(source, ModelFile | HubModel) for _, source in sources)
        has_lone_model_file = (
            model_count == len(model_files) == 1 and not self._path_of(model_files[0][0]).is_dir()
        )
        cases = []
        if model_files and not has_lone_model_file:
            cases += self._cases_of_unloaded_files(model_files)
        for target, source in sources:
            if isinstance(source, HubModel):
                cases += self._cases_of_pretrained(target, replace(source, one_of_several=model_count > 1))
            elif has_lone_model_file or not source.is_model_file:
                cases += self._cases_of_source(target, source)
        return sorted(cases, key=lambda case: targets.index(case.target))

    def _path_of(self, target: str) -> Path:
        return Path(self._directory or "", target).absolute()

    def _cases_of_source(self, target: str, source: Source) -> list[CaseRef]:
        """Have a child load one source and list its cases, unless it is a suite whose listing is cached."""
        cache_file = self._cache_file(target, source) if is_suite(target, self._directory) else None
        listing = listing_cache.read(cache_file) if cache_file else None
        if listing is None:
            request = (target, source, self._settings)
            listing = self.ask("suite.sources.jobs:list_cases", request, target, source.listing_seconds)[
                "cases"
            ]
            if cache_file:
                listing_cache.write(cache_file, listing)
        if not listing:
            raise UsageError(f"{target} has no cases. Mark each with @case, after `from suite import case`.")
        return decode(list[CaseRef], listing)

    def _cases_of_pretrained(self, target: str, source: HubModel) -> list[CaseRef]:
        """List a pretrained model. The warm parent imports transformers first, so that no pair has to."""
        self._start_parent()
        self._launcher.warm("suite.pair.warm:import_modules", source.preload)
        return self._cases_of_source(target, source)

    def _cases_of_unloaded_files(self, model_files: Sequence[tuple[str, ModelFile]]) -> list[CaseRef]:
        """Return one case for each (target, model file), reading no more of a file than its input dtypes."""
        models = [model for _, model in model_files]
        dtypes_by_location = self._run_job("suite.sources.jobs:list_dtypes", models, "the model files").fields
        paths = {model.file for model in models}
        stem_counts = Counter(path.with_suffix("") for path in paths)
        cases = []
        for target, model in model_files:
            input_dtypes = dtypes_by_location.get(model.location, ())
            case = replace(model.ref(target, input_dtypes), one_of_several=True)
            if self._path_of(target).is_dir():
                # A file in a folder is named for its path there. The suffix stays only if it is needed, as
                # for net.onnx beside net.pt2.
                path = model.file.relative_to(self._path_of(target))
                if stem_counts[model.file.with_suffix("")] == 1:
                    path = path.with_suffix("")
                case = replace(case, name=re.sub(r"\W+", "_", str(path)))
            cases.append(case)
        return cases

    def ops(self, cases: Sequence[CaseRef]) -> list[UsedOps]:
        """Return the ops that each of the cases uses."""
        cache_files = {
            target: self._cache_file(target, expand(target)[0]).with_suffix(".ops.json")
            for target in {case.target for case in cases}
            if is_suite(target, self._directory)
        }
        ops_by_target: dict[str, dict[str, UsedOps]] = defaultdict(dict)
        for target, file in cache_files.items():
            ops_by_target[target] = listing_cache.read(file) or {}

        unlisted = [case for case in cases if case_key(case) not in ops_by_target[case.target]]
        while unlisted:
            answers = self._ops_until_death(unlisted)
            for case, ops in zip(unlisted, answers, strict=False):
                ops_by_target[case.target][case_key(case)] = ops
            unlisted = unlisted[len(answers) :]
            for target, file in cache_files.items():
                listing_cache.write(file, ops_by_target[target])
        return [ops_by_target[case.target][case_key(case)] for case in cases]

    def _ops_until_death(self, cases: Sequence[CaseRef]) -> list[UsedOps]:
        """Have one child list the cases' ops, in order. If a case kills it, end with None for that case."""
        fields = self._run_job("suite.sources.used_ops:list_ops", (cases, self._settings), "the cases").fields
        # The child sends each answer under the case's position.
        answers = []
        for position in range(len(cases)):
            answers.append(fields.get(str(position)))
            if str(position) not in fields:
                break
        return answers

    def ask(
        self, function: str, argument: Any, description: str, seconds: float = Source.listing_seconds
    ) -> dict[str, Any]:
        """Run a job in a child and return the fields that it sent. Raises CannotLoad if the job fails.

        `description` names what the job loads, for the message.
        """
        report = self._run_job(function, argument, description, seconds)
        if not isinstance(report.ending, watch.Finished):
            raise CannotLoad(
                f"cannot load {description}: the process {report.ending}. Check that it loads alone."
            )
        if problem := report.fields.get("problem"):
            raise CannotLoad(problem)
        return report.fields

    def _start_parent(self) -> None:
        if not self._parent_started:
            self._launcher.toolchain.require(["torch"])
            self._launcher.warm("suite.pair.warm:import_modules", [])
            self._parent_started = True

    def _run_job(
        self, function: str, argument: Any, description: str, seconds: float = Source.listing_seconds
    ) -> watch.ChildReport:
        """Run a job in a child, and return its report even if the child died."""
        self._start_parent()
        limits = watch.Limits(seconds, machine.default_memory_limit_mb())
        try:
            with self._launcher.run(function, argument, limits) as (report, folder):
                if report.fields.get("problem") and out_of_room(folder, report):
                    raise disk_full()
        except ParentKeepsDying:
            raise UsageError(
                f"loading {description} kills the process above it. Move that code into a case."
            ) from None
        return report

    def _cache_file(self, suite_name: str, source: Source) -> Path:
        return listing_cache.file_for(suite_name, source, self._launcher.toolchain, self._settings)
