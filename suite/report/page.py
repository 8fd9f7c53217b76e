"""Renders a page that works offline from one file. The report and explain's page are both built on this."""

import base64
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from suite.records.result import EXACT_DB, Status
from suite.report.text import clean, shell_line

_TEMPLATES = Path(__file__).parent / "templates"
# A page holds all its scripts as one, so they share their top-level names. These come before the page's own.
_SHARED_SCRIPTS = ("data.js", "elements.js", "copy.js", "tables.js", "search.js", "address.js", "panel.js")
_LAST_SCRIPT = "main.js"
_STATUS_MEANINGS = {
    Status.PASS: "The outputs are right, and every op ran on the backend.",
    Status.FALLBACK: "The outputs are right, but some or all ops ran on the CPU.",
    Status.COMPILED: "It was lowered and loaded, and not run.",
    Status.SKIP: "The flow does not apply to this case.",
    Status.INCONCLUSIVE: "It ran, but the comparison cannot tell right from wrong.",
    Status.INVALID: "The case itself raises, before any backend is involved.",
    Status.ERROR: "The toolchain raised an error.",
    Status.TIMEOUT: "It passed its time limit, or deadlocked.",
    Status.OOM: "It passed its memory limit.",
    Status.MISMATCH: "The outputs are wrong, or miss a requirement.",
    Status.CRASH: "A signal killed the process.",
}


def render_page(
    template: Path, scripts: Sequence[str], data: Mapping[str, Any], **variables: Any
) -> Iterator[str]:
    """Return the text of a page in pieces, with its style, its scripts and its data inside it.

    `template` extends page.html, and gets `variables`. `scripts` are the names of files beside it, which
    define what main.js asks of a page. They read `data` under that name.
    """
    # Only a run that has ended needs Jinja, so the start of the command line does not pay for the import.
    import jinja2

    loader = jinja2.FileSystemLoader([template.parent, _TEMPLATES])
    environment = jinja2.Environment(loader=loader, autoescape=True)
    environment.filters["clean"] = lambda value: clean(str(value))
    environment.filters["shell_line"] = shell_line
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    names = [*_SHARED_SCRIPTS, *scripts, _LAST_SCRIPT]
    script = "\n".join(loader.get_source(environment, name)[0] for name in names)
    shared_data = {
        "statuses": [[status, status.fails, _STATUS_MEANINGS[status]] for status in Status],
        "exactDb": EXACT_DB,
    }
    return environment.get_template(template.name).generate(
        data={**shared_data, **data},
        script=script,
        # The page's content security policy lets only the script with this hash run.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **variables,
    )
