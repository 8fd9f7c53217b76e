"""Turns the parsed options of a run into a checked `Request`. `flags` declares the options."""

import argparse
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from suite import flows
from suite.core.errors import UsageError, print_error
from suite.flows.base import Flow
from suite.flows.htp import SOCS
from suite.planning.flags import GROUPS, add_to, count, positive
from suite.planning.required import requirements_by_name
from suite.records.cost import LATENCY
from suite.records.result import Result
from suite.records.runs import Settings, load_run
from suite.sources import SUITE_ALIASES, expand

# A command needs only this module, both to declare its options and to read them.
__all__ = ["GROUPS", "Request", "add_to", "compile_filter", "count", "positive", "request_from", "socs_from"]


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a command was asked to run. A field without a comment holds the option of the same name."""

    # The words of the command line, which the run records.
    command: Sequence[str]
    targets: Sequence[str]
    # The flows' full names, from --flow and --backend or from the targets' defaults.
    flows: Sequence[str]
    settings: Settings
    filter: re.Pattern[str] | None = None
    tag: Sequence[str] = ()
    skip_tag: Sequence[str] = ()
    op: Sequence[str] = ()
    sample: int | None = None
    shard: tuple[int, int] | None = None
    # With --rerun-failed, the ids that failed before. No other pair is selected.
    only: frozenset[str] | None = None
    out: Path | None = None
    resume: bool = False
    report: Path | None = None
    keep_artifacts: bool = False
    repeat: int = 1
    baseline: Path | None = None
    strict: bool = False
    fail_on: Sequence[str] = ()
    max_fail: int | None = None
    # Whether the targets have more cases than any one run holds, as the graphs of `fuzz` do.
    is_sample: bool = False
    # Whether --soc was given. Without it, a device's own SoC takes the place of the default.
    has_chosen_soc: bool = False

    @property
    def narrowed(self) -> bool:
        """Whether the run may leave out some of its targets' cases. A shard alone does not count."""
        narrowing_options = (self.filter, self.tag, self.skip_tag, self.op, self.sample, self.is_sample)
        return any(narrowing_options) or self.only is not None


def compile_filter(pattern: str) -> re.Pattern[str]:
    """Compile the value of --filter. Raises UsageError if it is no regular expression."""
    try:
        return re.compile(pattern)
    except re.error as error:
        raise UsageError(
            f"--filter {pattern!r} is not a regular expression: {error}. Escape it with \\."
        ) from None


def request_from(args: argparse.Namespace, targets: Sequence[str], command: Sequence[str]) -> Request:
    """Check the parsed options, fill in their defaults, and return them as a request."""
    # Only the options that were given. A command need not declare them all.
    options = {name: value for name, value in vars(args).items() if value is not None}
    base_settings = Settings()
    earlier_failures: list[Result] = []
    if "rerun_failed" in options:
        base_settings, earlier_failures = _settings_and_failures_of(options["rerun_failed"])

    targets = _distinct_targets(targets or [result.target for result in earlier_failures])
    chosen_flows = _choose_flows(options, targets, earlier_failures)
    settings = _override(base_settings, options)
    flows.check_options(chosen_flows, dict(options.get("flow_option", [])))
    if settings.accuracy_bars and settings.compile_only:
        raise UsageError("--require needs outputs, and --compile-only gives none. Drop one of them.")
    if LATENCY in settings.require and settings.estimate is False:
        raise UsageError("--require latency needs the estimate. Drop --no-estimate.")
    if settings.device is not None:
        _check_device(settings)
    if options.get("strict") and "baseline" not in options:
        raise UsageError("--strict needs --baseline DIR.")

    request_fields = _options_named_as_fields(Request, options)
    request_fields.update(
        command=command,
        targets=targets,
        flows=[flow.name for flow in chosen_flows],
        settings=settings,
        has_chosen_soc="soc" in options,
        filter=compile_filter(options["filter"]) if "filter" in options else None,
        only=frozenset(result.id for result in earlier_failures) if earlier_failures else None,
    )
    return Request(**request_fields)


def _check_device(settings: Settings) -> None:
    """Refuse what is wrong with --device, as far as that shows without a connection."""
    from suite.devices import spec

    spec.parse(settings.device or "")
    if settings.device_outputs:
        raise UsageError(
            "--device runs the model, and --device-outputs stands in for that. Drop one of them."
        )


def _options_named_as_fields(record_class: type, options: Mapping[str, Any]) -> dict[str, Any]:
    return {field.name: options[field.name] for field in fields(record_class) if field.name in options}


def _settings_and_failures_of(run_folder: Path) -> tuple[Settings, list[Result]]:
    """Read the run that --rerun-failed names, and refuse one in which nothing failed."""
    run = load_run(run_folder)
    failures = [result for result in run.results if result.status.fails]
    if not failures:
        raise UsageError(f"nothing failed in {run_folder}, so there is nothing to rerun.")
    # A device is asked again what it is.
    return replace(run.manifest.settings, device_facts=None), failures


def _distinct_targets(targets: Sequence[str]) -> list[str]:
    """Return each target once, with a suite's alias replaced by its name, and refuse an empty list."""
    if not targets:
        raise UsageError(
            "no target. Give ops, models, opinfo, onnx, a .py, .pt2, .onnx or .pte file, a context "
            "binary, a folder, or hf:NAME, ahead of the options."
        )
    return list(dict.fromkeys(SUITE_ALIASES.get(target, target) for target in targets))


def _choose_flows(
    options: Mapping[str, Any], targets: Sequence[str], earlier_failures: Sequence[Result]
) -> Sequence[Flow]:
    """Return the flows that the options name, or else those that failed before, or else the defaults."""
    flow_names = options.get("flow", [])
    backends = options.get("backend", [])
    if not flow_names and not backends:
        flow_names = [result.flow for result in earlier_failures]
    named_flows = flows.select(flow_names, backends)
    # This is done even where the defaults are not needed, because it also refuses a bad target.
    default_names = dict.fromkeys(source.default_flow for target in targets for source in expand(target))
    return named_flows or flows.select(default_names, [])


def _override(base: Settings, options: Mapping[str, Any]) -> Settings:
    """Return `base` with each setting that the options give. NAME=VALUE options add to those of `base`."""
    overrides = _options_named_as_fields(Settings, options)
    overrides.update(
        soc=",".join(socs_from(options.get("soc", [base.soc]))),
        flow_options={**base.flow_options, **dict(options.get("flow_option", []))},
        dims={**base.dims, **dict(options.get("dim", []))},
        require={**base.require, **requirements_by_name(options.get("require", []))},
    )
    if options.get("no_estimate"):
        if options.get("estimate"):
            raise UsageError("--estimate and --no-estimate contradict each other. Drop one of them.")
        overrides["estimate"] = False
    return replace(base, **overrides)


def socs_from(soc_options: Sequence[str]) -> list[str]:
    """Return the distinct SoCs that the last --soc lists, and refuse any that is unknown."""
    if len(soc_options) > 1:
        all_together = ",".join(soc_options)
        print_error(f"warning: only the last --soc counts. For several, give --soc {all_together}")
    socs = list(dict.fromkeys(name.strip().upper() for name in soc_options[-1].split(",")))
    for soc in socs:
        if soc not in SOCS:
            raise _unknown_soc(soc)
    return socs


def _unknown_soc(name: str) -> UsageError:
    """Return the error for an unknown SoC.

    It offers another only where `name` is a part of that one's name. A name that is merely alike is a
    different chip.
    """
    completions = [soc for soc in SOCS if name in soc]
    suggestion = f" Did you mean {completions[0]!r}?" if len(completions) == 1 else ""
    return UsageError(
        f"the SoC {name!r} is not known to this toolchain.{suggestion} It compiles for: {', '.join(SOCS)}."
    )
