"""junit.xml, in the form that both Ant's and Jenkins's schemas accept."""

from collections import Counter, defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from suite.baseline import Assessment
from suite.core.errors import Exit
from suite.records.result import Result, Status
from suite.report.model import Report
from suite.report.text import head, one_line, qualified, tail

_STACK = 2000


def write_junit(report: Report, file: Path) -> None:
    suites = defaultdict(list)
    for result, assessment in report.assessed():
        suites[qualified(result.flow, result)].append(_case(report, result, assessment))
    # A dashboard reads only this file, so whatever else fails the run has to be a test in it.
    faults = [("complete", gap) for gap in report.gaps]
    if report.out_of_date:
        faults.append(("baseline_up_to_date", "; ".join(report.review.lines())))
    if report.exit is Exit.USAGE:
        faults.append(("checked_something", report.headline))
    for number, (name, message) in enumerate(faults, 1):
        case = Element("testcase", name=f"{name}_{number}", classname="lowercheck", time="0.000")
        SubElement(case, "error", type="run", message=one_line(message, 1000))
        suites["lowercheck"].append(case)

    root = Element("testsuites")
    started = min(
        filter(None, (each.started for each in report.sweep.manifests)), default="1970-01-01T00:00:00"
    )
    for number, (name, cases) in enumerate(sorted(suites.items())):
        counts = Counter(child.tag for case in cases for child in case)
        suite = SubElement(root, "testsuite", name=name, package="lowercheck", id=str(number))
        suite.attrib |= {
            "timestamp": one_line(started)[:19],
            "hostname": "localhost",
            "tests": str(len(cases)),
            "failures": str(counts["failure"]),
            "errors": str(counts["error"]),
            "skipped": str(counts["skipped"]),
            "time": f"{sum(float(case.attrib['time']) for case in cases):.3f}",
        }
        properties = SubElement(suite, "properties")
        for package, version in report.sweep.toolchain.items():
            SubElement(properties, "property", name=one_line(package), value=one_line(version))
        suite.extend([*cases, Element("system-out"), Element("system-err")])
    indent(root)
    ElementTree(root).write(file, encoding="utf-8", xml_declaration=True)


def _case(report: Report, result: Result, assessment: Assessment) -> Element:
    name, flow = qualified(result.id, result), one_line(result.flow)
    case = Element("testcase", name=name, classname=flow, time=f"{result.seconds or 0:.3f}")
    if assessment.unexpected:
        wrong_answer = result.status is Status.MISMATCH or not result.status.fails
        message = one_line(result.message or assessment.reason)
        fault = SubElement(
            case, "failure" if wrong_answer else "error", type=str(result.status), message=message
        )
        paragraphs = [
            one_line(f"{assessment.kind}: {assessment.reason}", 1000),
            one_line(result.hint),
            report.rerun(result),
            head(result.native_stack, _STACK),
            tail(result.python_stack, _STACK),
        ]
        fault.text = "\n\n".join(filter(None, paragraphs))
    elif result.status.fails:
        SubElement(case, "skipped", message=one_line(f"{assessment.kind}: {assessment.reason}"))
    elif result.status in (Status.SKIP, Status.INCONCLUSIVE):
        SubElement(case, "skipped", message=one_line(f"{result.status}: {result.message}"))
    return case
