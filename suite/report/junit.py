"""Writes junit.xml, in the form that both Ant's and Jenkins's schemas accept."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from suite.baseline import Assessment
from suite.core.errors import Exit
from suite.records.cost import PARTITIONS
from suite.records.result import Result, Status
from suite.report.excerpts import faulting_frames, python_excerpt
from suite.report.model import Report
from suite.report.text import clean, head, one_line, qualified

_STACK_CHARS = 2000
# The schemas require a timestamp, and allow no time zone in it.
_UNKNOWN_START = "1970-01-01T00:00:00"


def write_junit(report: Report, file: Path) -> None:
    """Write a test suite for each flow, with a test case for each result."""
    cases_by_suite = defaultdict(list)
    figures_by_suite: dict[str, dict[str, object]] = defaultdict(dict)
    for result, assessment in report.assessed():
        suite_name = qualified(result.flow, result)
        cases_by_suite[suite_name].append(_test_case(report, result, assessment))
        figures_by_suite[suite_name] |= _speed_figures(result)
    for case in _run_error_cases(report):
        cases_by_suite["lowercheck"].append(case)

    root = Element("testsuites")
    for number, (name, cases) in enumerate(sorted(cases_by_suite.items())):
        root.append(_test_suite(report, name, number, cases, figures_by_suite[name]))
    indent(root)
    ElementTree(root).write(file, encoding="utf-8", xml_declaration=True)


def _speed_figures(result: Result) -> dict[str, object]:
    """Return a pair's speed as properties of its suite, since Ant's schema gives a test case none."""
    figures: dict[str, object] = {}
    if result.cost:
        figures["measured_ms"] = result.cost.measured_ms
    if cost := result.estimate:
        figures["estimated_latency_ms"] = cost.latency_ms
        figures["estimated_cycles"] = cost.cycles
        figures["estimate_complete"] = str(cost.complete).lower()
    if result.cost or PARTITIONS in result.require:
        figures["partitions"] = result.partitions
    return {f"{result.id}.{name}": value for name, value in figures.items() if value is not None}


def _run_error_cases(report: Report) -> list[Element]:
    """Return a failing test case for each thing that fails the run and is no pair's fault.

    A dashboard reads only this file, so without these cases an incomplete run would look green.
    """
    errors = [("complete", gap) for gap in report.gaps]
    if report.out_of_date:
        errors.append(("baseline_up_to_date", "; ".join(report.review.lines())))
    if report.exit is Exit.USAGE:
        errors.append(("checked_something", report.headline))
    cases = []
    for number, (name, message) in enumerate(errors, 1):
        case = Element("testcase", name=f"{name}_{number}", classname="lowercheck", time="0.000")
        SubElement(case, "error", type="run", message=one_line(message, 1000))
        cases.append(case)
    return cases


def _test_suite(
    report: Report, name: str, number: int, cases: Sequence[Element], figures: Mapping[str, object]
) -> Element:
    """Return a <testsuite> that holds these cases, their counts, the toolchain's versions and `figures`."""
    tag_counts = Counter(child.tag for case in cases for child in case)
    start_times = [manifest.started for manifest in report.sweep.manifests if manifest.started]
    started = min(start_times, default=_UNKNOWN_START)
    suite = Element(
        "testsuite",
        name=name,
        package="lowercheck",
        id=str(number),
        timestamp=one_line(started)[: len(_UNKNOWN_START)],
        hostname="localhost",
        tests=str(len(cases)),
        failures=str(tag_counts["failure"]),
        errors=str(tag_counts["error"]),
        skipped=str(tag_counts["skipped"]),
        time=f"{sum(float(case.attrib['time']) for case in cases):.3f}",
    )
    properties = SubElement(suite, "properties")
    for key, value in {**report.sweep.toolchain, **figures}.items():
        SubElement(properties, "property", name=one_line(key, 1000), value=one_line(str(value)))
    suite.extend([*cases, Element("system-out"), Element("system-err")])
    return suite


def _test_case(report: Report, result: Result, assessment: Assessment) -> Element:
    """Return a result's <testcase>. A known failure, or a pair that proved nothing, counts as skipped."""
    case = Element(
        "testcase",
        name=qualified(result.id, result),
        classname=one_line(result.flow),
        time=f"{result.seconds or 0:.3f}",
    )
    if assessment.unexpected:
        case.append(_fault(report, result, assessment))
    elif result.status.fails:
        SubElement(case, "skipped", message=one_line(f"{assessment.kind}: {assessment.reason}"))
    elif result.status in (Status.SKIP, Status.INCONCLUSIVE):
        SubElement(case, "skipped", message=one_line(f"{result.status}: {result.message}"))
    return case


def _fault(report: Report, result: Result, assessment: Assessment) -> Element:
    """Describe an unexpected result: an <error> if the pair broke down, and otherwise a <failure>."""
    broke_down = result.status.fails and result.status is not Status.MISMATCH
    fault = Element(
        "error" if broke_down else "failure",
        type=str(result.status),
        message=one_line(result.message or assessment.reason),
    )
    paragraphs = [
        one_line(f"{assessment.kind}: {assessment.reason}", 1000),
        one_line(result.hint),
        report.rerun_command(result),
        clean(faulting_frames(result.native_stack)) or head(result.native_stack, _STACK_CHARS),
        python_excerpt(result.python_stack, _STACK_CHARS),
    ]
    fault.text = "\n\n".join(paragraph for paragraph in paragraphs if paragraph)
    return fault
