"""The manual's commands and examples run, and its links lead somewhere."""

import re
import shlex

import pytest

from suite.planning import options
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


def test_the_readmes_quick_commands(lowercheck):
    done = [lowercheck(*shlex.split(line)[1:]) for line in block("README.md", "sh").splitlines()]
    assert [each.returncode for each in done] == [0, 0, 1, 0, 0, 0], [
        each.stdout + each.stderr for each in done
    ]
    assert done[0].stdout.count("on the HTP simulator") == 2
    assert "test_resnet18_qnn_float32" in done[1].stdout.split()
    assert "1 pass, 1 mismatch" in done[2].stdout and "0 unexpected" in done[4].stdout


@pytest.mark.full
def test_the_nightly_guides_quick_commands(lowercheck):
    done = [lowercheck(*shlex.split(line)[1:]) for line in block("docs/guides/nightly.md", "sh").splitlines()]
    assert [each.returncode for each in done] == [1, 0, 0, 0], [each.stdout + each.stderr for each in done]
    assert "mismatch" in done[0].stdout and "0 unexpected" in done[2].stdout


@pytest.mark.full
def test_the_hunting_guides_quick_command(lowercheck, tmp_path):
    done = lowercheck(*shlex.split(block("docs/guides/fuzz.md", "sh"))[1:])
    assert "Covered" in done.stdout, done.stdout + done.stderr
    assert len([*tmp_path.glob("reports/hunt/cases/*.py")]) == 4
    assert (tmp_path / "reports/hunt/triage/README.md").exists()


@pytest.mark.parametrize(
    ("name", "dtype"), [("conv_relu", "float32"), ("pool_stride2_no_ceil_mode", "float16")]
)
def test_the_example_cases(attempt, tmp_path, name, dtype):
    (tmp_path / "my_cases.py").write_text(block("docs/guides/cases.md", "python"))
    assert attempt(tmp_path / "my_cases.py", name, "qnn", dtype).result.status == "pass"


def test_every_option_of_a_run_is_in_the_manual():
    page = (ROOT / "docs/reference/commands.md").read_text()
    assert [names[-1] for table in options.GROUPS.values() for names in table if names[-1] not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((?!https?:)(.*?)\)", page.read_text())
    ):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
