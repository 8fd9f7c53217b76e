"""The manual's commands and examples run, its links lead somewhere, and it uses the field's words."""

import re
import shlex

import pytest

from suite.planning import options
from tests.conftest import ROOT

GUIDES = [ROOT / "README.md", *sorted(ROOT.glob("docs/guides/*.md"))]
REFERENCE = sorted(ROOT.glob("docs/reference/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]

# The code's own terms, which only docs/architecture.md defines.
COINED_WORD = re.compile(
    r"\b(?:rungs?|trials?|subjects?|prob(?:e[sdr]?|ing)|(?:un)?tap(?:s|ped|ping)?|snippets?)\b", re.IGNORECASE
)
CODE = re.compile(r"```.*?```|`[^`]*`", re.DOTALL)


def name_of(page):
    return str(page.relative_to(ROOT))


def first_block(page, language):
    """Return the text of a page's first code block in this language."""
    return re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


def run_first_commands(lowercheck, page):
    """Run each line of a page's first `sh` block, and return the finished processes."""
    return [lowercheck(*shlex.split(line)[1:]) for line in first_block(page, "sh").splitlines()]


def assert_exit_statuses(processes, expected):
    output = [process.stdout + process.stderr for process in processes]
    assert [process.returncode for process in processes] == expected, output


def link_targets(page):
    """Return the file and the anchor of each link that stays inside the repository."""
    links = [link.partition("#") for link in re.findall(r"\]\((?!https?:)(.*?)\)", page.read_text())]
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in links]


def anchors_of(page):
    """Return the anchor that GitHub gives each heading of a page."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_readmes_quick_commands(lowercheck):
    processes = run_first_commands(lowercheck, "README.md")
    assert_exit_statuses(processes, [0, 0, 1, 0, 0, 0])
    doctor, listing, first_run, _, second_run, _ = processes
    assert doctor.stdout.count("on the HTP simulator") == 2
    assert "test_resnet18_qnn_float32" in listing.stdout.split()
    assert "1 pass, 1 mismatch" in first_run.stdout
    assert "0 unexpected" in second_run.stdout


@pytest.mark.full
def test_the_nightly_guides_quick_commands(lowercheck):
    processes = run_first_commands(lowercheck, "docs/guides/nightly.md")
    assert_exit_statuses(processes, [1, 0, 0, 0])
    first_run, _, second_run, _ = processes
    assert "mismatch" in first_run.stdout
    assert "0 unexpected" in second_run.stdout


@pytest.mark.full
def test_the_hunting_guides_quick_command(lowercheck, tmp_path):
    (hunt,) = run_first_commands(lowercheck, "docs/guides/fuzz.md")
    assert "Covered" in hunt.stdout, hunt.stdout + hunt.stderr
    assert len([*tmp_path.glob("reports/hunt/cases/*.py")]) == 4
    assert (tmp_path / "reports/hunt/triage/README.md").exists()


@pytest.mark.parametrize(
    ("name", "dtype"), [("conv_relu", "float32"), ("pool_stride2_no_ceil_mode", "float16")]
)
def test_the_example_cases(attempt, tmp_path, name, dtype):
    (tmp_path / "my_cases.py").write_text(first_block("docs/guides/cases.md", "python"))
    assert attempt(tmp_path / "my_cases.py", name, "qnn", dtype).result.status == "pass"


def test_every_option_of_a_run_is_in_the_manual():
    page = (ROOT / "docs/reference/commands.md").read_text()
    long_names = [names[-1] for group in options.GROUPS.values() for names in group]
    assert [name for name in long_names if name not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in link_targets(page):
        assert target.exists()
        if anchor:
            assert anchor in anchors_of(target)


def test_the_readme_links_to_every_page():
    readme = ROOT / "README.md"
    linked = {target for target, _ in link_targets(readme)}
    assert set(PAGES) - linked == {readme}


@pytest.mark.parametrize("page", GUIDES, ids=name_of)
def test_no_guide_has_a_coined_word(page):
    assert COINED_WORD.findall(page.read_text()) == []


@pytest.mark.parametrize("page", REFERENCE, ids=name_of)
def test_the_reference_has_coined_words_only_as_names_in_code(page):
    prose = CODE.sub("", page.read_text())
    assert COINED_WORD.findall(prose) == []


def test_every_page_that_the_code_names_exists():
    files = [ROOT / "pyproject.toml", ROOT / "nightly.mk", *ROOT.glob(".github/**/*.yml")]
    files += [file for folder in ("suite", "benchmarks") for file in (ROOT / folder).rglob("*.py")]
    named_pages = {page for file in files for page in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text())}
    assert named_pages and [page for page in sorted(named_pages) if not (ROOT / page).exists()] == []


def test_the_examples_for_contributors_are_real_code():
    def without_layout(code):
        return re.sub(r"\s", "", code)

    source = without_layout("".join(file.read_text() for file in (ROOT / "suite").rglob("*.py")))
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text(), re.DOTALL)
    assert examples and [example for example in examples if without_layout(example) not in source] == []
