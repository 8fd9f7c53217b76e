"""Runs `check`, `explain` and `tune` through the code of their commands, in the user's own process."""

import argparse
import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from suite.api.keywords import Keywords, in_pythons_words, path_text
from suite.api.results import CheckResult
from suite.api.session import LastingLauncher, current_session
from suite.api.wording import shown_check, shown_lines
from suite.cli import one_pair
from suite.cli.explain import explain_pair
from suite.cli.tune import tune_pair
from suite.core.errors import Stop, UsageError
from suite.planning.discovery import Discovery
from suite.planning.options import Request, request_from
from suite.planning.selection import select
from suite.plugin.controller import Controller
from suite.plugin.recorder import refuse_to_overwrite
from suite.plugin.worker import Worker
from suite.records.result import Result, Status
from suite.records.runs import Run, load_run
from suite.sources import expand

# The subfolder of the output folder that holds what was given in memory.
_GIVEN = "given"
# The keywords that take calls as well as a file.
_DATA_KEYWORDS = ("inputs", "calibration")


@dataclass(frozen=True)
class _Invocation:
    """One call of a function, as the arguments of its command."""

    args: argparse.Namespace
    # The output folder as an absolute path, and whether it is removed when Python exits.
    folder: Path
    is_temporary: bool

    @property
    def farewell(self) -> list[str]:
        """The line that tells of a folder which will not last, if this is one."""
        return ["These files last until Python exits. Give out= to keep them."] if self.is_temporary else []


def check(model: Any, inputs: Any, options: Mapping[str, Any]) -> CheckResult:
    with _invoked("check", model, {**options, "inputs": inputs}) as invocation:
        args = invocation.args
        request = request_from(args, args.targets, args.command)
        with current_session().launcher() as launcher:
            run, result = _run_one_pair(request, launcher)
        if invocation.is_temporary:
            # A training script may check its model after each epoch, and the copies would fill the disk.
            shutil.rmtree(invocation.folder / _GIVEN, ignore_errors=True)
    shown = shown_check(run, result, invocation.folder, invocation.farewell)
    return CheckResult(result, invocation.folder, shown, fail_on=request.fail_on)


def explain(model: Any, inputs: Any, options: Mapping[str, Any]) -> CheckResult:
    from suite.explain.output import sentences

    with _invoked("explain", model, {**options, "inputs": inputs}) as invocation:
        explanation, _, _ = explain_pair(invocation.args, _progress())
    lines = [*sentences(explanation), "", f"page: {invocation.folder / 'index.html'}", *invocation.farewell]
    shown = shown_lines(explanation.result, lines)
    return CheckResult(explanation.result, invocation.folder, shown, layers=explanation.layers)


def tune(model: Any, inputs: Any, options: Mapping[str, Any]) -> CheckResult:
    with _invoked("tune", model, {**options, "inputs": inputs}) as invocation:
        result, lines = tune_pair(invocation.args, _progress())
    return CheckResult(result, invocation.folder, shown_lines(result, [*lines, *invocation.farewell]))


def _progress() -> Callable[[str], None]:
    return partial(one_pair.say, started=time.monotonic())


@contextmanager
def _invoked(function: str, model: Any, options: Mapping[str, Any]) -> Iterator[_Invocation]:
    """Give the command's arguments for a call, and raise the command's errors as Python's own."""
    keywords = Keywords(function)
    data = {name: options[name] for name in _DATA_KEYWORDS if _is_in_memory(options.get(name))}
    options = {name: value for name, value in options.items() if name not in data}
    target = path_text(model) if isinstance(model, str | os.PathLike) else model
    needs_files = bool(data) or not isinstance(target, str)
    temporary_folder = None
    try:
        # A mistake in the options is refused before a large model is written. The target decides the default
        # flow, and a model in memory has the same one as `ops`.
        args = keywords.parse(target if isinstance(target, str) else "ops", options)
        request_from(args, args.targets, args.command)
        if function == "check":
            _refuse_used_folder(args, needs_files=needs_files)
        if args.out is None:
            temporary_folder = options["out"] = current_session().new_folder(function)
        folder = Path(temporary_folder or args.out).absolute()
        if needs_files:
            target, files = _handed_over(target, data, folder / _GIVEN)
            options.update(files)
        yield _Invocation(keywords.parse(target, options), folder, is_temporary=bool(temporary_folder))
    except BaseException as error:
        if temporary_folder:
            shutil.rmtree(temporary_folder, ignore_errors=True)
        if isinstance(error, Stop):
            kind = ValueError if isinstance(error, UsageError) else RuntimeError
            raise kind(in_pythons_words(str(error))) from None
        raise


def _is_in_memory(value: Any) -> bool:
    return value is not None and not isinstance(value, str | os.PathLike)


def _refuse_used_folder(args: argparse.Namespace, *, needs_files: bool) -> None:
    """Refuse an output folder whose run would be overwritten, before anything is written to it."""
    if args.resume and (needs_files or not args.out):
        raise UsageError("--resume needs --out, and a model and inputs that are files. Drop it.")
    if args.out:
        refuse_to_overwrite(args.out, resume=bool(args.resume))


def _handed_over(model: Any, data: Mapping[str, Any], folder: Path) -> tuple[str, dict[str, Path]]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write to {folder.parent}: {error.strerror}. Give another --out.") from None
    # Imported by name, so that `lint-imports` can prove that nothing else here needs torch.
    return import_module("suite.api.handover").hand_over(model, data, folder)


def _run_one_pair(request: Request, launcher: LastingLauncher) -> tuple[Run, Result]:
    """Run and record the request's pair, as a run of one job does, but with no summary."""
    # Listing the case then shares these slow imports with the pair itself.
    for source in expand(request.targets[0]):
        if source.is_model_file:
            launcher.warm("suite.pair.warm:import_modules", sorted(source.preload))
    selection = select(request, Discovery(launcher, request.settings))
    if not selection.pairs:
        raise UsageError("the pair is in another shard. Drop --shard.")
    pair = one_pair.only_pair(selection.pairs, "check")
    with closing(Controller(request, 1, selection=selection, launcher=launcher)) as controller:
        controller.display.console.quiet = True
        controller.begin([pending.item for pending in controller.plan.pairs])
        if not controller.is_done(pair.item):
            if request.settings.isolation == "fork":
                controller.executor.warm(rehearse=launcher.has_run_a_pair)
            records = Worker(controller.plan, controller.executor).run(pair)
            launcher.has_run_a_pair = True
            controller.record(records)
        controller.conclude()
        run = load_run(controller.folder)
    item_of = run.manifest.settings.item
    (result,) = [result for result in run.results if item_of(result.id, result.soc) == pair.item]
    # The command also stops over a run in which every pair was skipped. Here that is a result like any other.
    if controller.stop and result.status is not Status.SKIP:
        raise controller.stop
    return run, result
