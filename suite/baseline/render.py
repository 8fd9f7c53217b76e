"""A baseline file as text: sorted, one fact a line, so that a review shows only what changed."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import tomlkit

from suite.baseline.comments import END, Anchor, Comments
from suite.baseline.files import FORMAT, BaselineEntry, File
from suite.records.result import Status

_Line = tuple[Anchor | None, str]
_BLANK: _Line = (None, "")


def render(file: File, comments: Comments) -> str:
    lines = list(_lines(file))
    anchors = {anchor for anchor, _ in lines}
    above = defaultdict(list, {key: list(each) for key, each in comments.above.items() if key in anchors})
    # A comment whose line is gone moves up to its entry, or failing that to the end of the file.
    for found in (comments.above, comments.beside):
        for anchor, remarks in found.items():
            if anchor not in anchors:
                above[(anchor[0], "") if (anchor[0], "") in anchors else END] += remarks

    text = []
    for place, line in lines:
        if place:
            indent = line[: len(line) - len(line.lstrip())]
            text += [indent + remark for remark in above.pop(place, [])]
            line = "  ".join([line, *comments.beside.get(place, [])])
        text.append(line)
    if above[END]:
        text += ["", *above[END]]
    return "\n".join(text) + "\n"


def _lines(file: File) -> Iterator[_Line]:
    scope = file.scope
    yield from _values("", {"format": FORMAT, "soc": scope.soc, "flow": scope.flow, "seed": scope.seed})
    yield from _values("", {"note": file.note} if file.note else {})
    for name, table in [
        ("flow_options", dict(scope.flow_options)),
        ("settings", file.settings),
        ("toolchain", file.toolchain),
    ]:
        if table:
            yield from (_BLANK, ((name, ""), f"[{name}]"), *_values(name, dict(sorted(table.items()))))

    passes = defaultdict(list)
    for name, entry in sorted(file.entries.items()):
        if entry.outcome.status is Status.PASS and not (entry.notes or entry.flaky):
            passes[entry.target].append(name)
        else:
            yield from (_BLANK, ((name, ""), f"[known.{_key(name)}]"), *_values(name, _fields(entry)))
    if passes:
        yield from (_BLANK, (("pass", ""), "[pass]"))
    for target, names in sorted(passes.items()):
        yield ("pass", target), f"{_key(target)} = ["
        yield from (((name, ""), f"    {_value(name)},") for name in names)
        yield None, "]"
    if prints := {name: each.fingerprint for name, each in sorted(file.entries.items()) if each.fingerprint}:
        yield from (_BLANK, (("fingerprints", ""), "[fingerprints]"), *_values("fingerprints", prints))


def _fields(entry: BaselineEntry) -> dict[str, Any]:
    outcome = entry.outcome
    fields = {
        "target": entry.target,
        "status": str(outcome.status),
        "stage": outcome.stage and str(outcome.stage),
        "signature": outcome.signature,
        "fallback_ops": dict(sorted(outcome.fallback_ops.items())),
        "wrong_outputs": dict(outcome.wrong_outputs),
        "flaky": [str(status) for status in entry.also] or entry.flaky,
    }
    return {key: value for key, value in fields.items() if value} | dict(entry.notes)


def _values(owner: str, table: Mapping[str, Any]) -> Iterator[_Line]:
    return (((owner, key), f"{_key(key)} = {_value(value)}") for key, value in table.items())


def _key(name: str) -> str:
    return tomlkit.key(name).as_string()


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(key)} = {_value(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_value, value)) + "]"
    if isinstance(value, str) and "\x1b" in value:
        # tomlkit writes TOML 1.1's \e, which tomllib does not read.
        return '"' + "\\u001b".join(_value(piece)[1:-1] for piece in value.split("\x1b")) + '"'
    return tomlkit.item(value).as_string()
