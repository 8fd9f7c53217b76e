"""Writes a baseline file as text: sorted, with one fact a line, so that a review shows only what changed."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import tomlkit

from suite.baseline.comments import END_OF_FILE, Anchor, Comments
from suite.baseline.files import FORMAT, BaselineEntry, BaselineFile
from suite.records.result import Status

_ESCAPE = "\x1b"


class _AnchoredLine(NamedTuple):
    """Holds a line of TOML. A line without an anchor cannot have a comment."""

    anchor: Anchor | None
    text: str


_BLANK_LINE = _AnchoredLine(None, "")


def render(file: BaselineFile, comments: Comments) -> str:
    """Return the text of a file, with each comment back at the line that it was written for."""
    lines = list(_file_lines(file))
    comments_above = _comments_above(comments, {line.anchor for line in lines if line.anchor is not None})

    output = []
    for anchor, text in lines:
        if anchor is None:
            output.append(text)
            continue
        indent = text.removesuffix(text.lstrip())
        output += [indent + comment for comment in comments_above.pop(anchor, [])]
        output.append("  ".join([text, *comments.beside.get(anchor, [])]))
    if closing_comments := comments_above.get(END_OF_FILE):
        output += ["", *closing_comments]
    return "\n".join(output) + "\n"


def _comments_above(comments: Comments, anchors: Collection[Anchor]) -> dict[Anchor, list[str]]:
    """Return the comments to write above each of the lines in `anchors`.

    A comment whose line is gone moves up to the header of its entry, or failing that to the end of the file.
    """
    placed = {anchor: list(texts) for anchor, texts in comments.above.items() if anchor in anchors}
    for anchor, texts in [*comments.above.items(), *comments.beside.items()]:
        if anchor not in anchors:
            header = Anchor(anchor.owner)
            new_anchor = header if header in anchors else END_OF_FILE
            placed.setdefault(new_anchor, []).extend(texts)
    return placed


def _file_lines(file: BaselineFile) -> Iterator[_AnchoredLine]:
    """Yield every line of a file, in order and without comments."""
    scope = file.scope
    top_level = {"format": FORMAT, "soc": scope.soc, "flow": scope.flow, "seed": scope.seed}
    if scope.device:
        top_level["device"] = scope.device
    if file.note:
        top_level["note"] = file.note
    yield from _assignments("", top_level)
    yield from _sorted_table("flow_options", dict(scope.flow_options))
    yield from _sorted_table("settings", file.settings)
    yield from _sorted_table("toolchain", file.toolchain)

    passing_ids_by_target = defaultdict(list)
    for pair_id, entry in sorted(file.entries.items()):
        if entry.outcome.status is Status.PASS and not entry.notes and not entry.flaky:
            passing_ids_by_target[entry.target].append(pair_id)
        else:
            yield _BLANK_LINE
            yield _AnchoredLine(Anchor(pair_id), f"[known.{_toml_key(pair_id)}]")
            yield from _assignments(pair_id, _entry_fields(entry))
    yield from _pass_table(passing_ids_by_target)

    fingerprints = {
        pair_id: entry.fingerprint for pair_id, entry in file.entries.items() if entry.fingerprint
    }
    yield from _sorted_table("fingerprints", fingerprints)
    cycles = {pair_id: entry.cycles for pair_id, entry in file.entries.items() if entry.cycles}
    yield from _sorted_table("cycles", cycles)


def _sorted_table(name: str, table: Mapping[str, Any]) -> Iterator[_AnchoredLine]:
    """Yield a table with its keys sorted, or nothing if it is empty."""
    if table:
        yield _BLANK_LINE
        yield _AnchoredLine(Anchor(name), f"[{name}]")
        yield from _assignments(name, dict(sorted(table.items())))


def _pass_table(ids_by_target: Mapping[str, list[str]]) -> Iterator[_AnchoredLine]:
    """Yield the [pass] table, which lists the ids under their targets, or nothing if it is empty."""
    if ids_by_target:
        yield _BLANK_LINE
        yield _AnchoredLine(Anchor("pass"), "[pass]")
    for target, pair_ids in sorted(ids_by_target.items()):
        yield _AnchoredLine(Anchor("pass", target), f"{_toml_key(target)} = [")
        for pair_id in pair_ids:
            yield _AnchoredLine(Anchor(pair_id), f"    {_toml_value(pair_id)},")
        yield _AnchoredLine(None, "]")


def _entry_fields(entry: BaselineEntry) -> dict[str, Any]:
    """Return the keys and values of an entry's table. Empty fields are left out, and notes come last."""
    outcome = entry.outcome
    fields = {
        "target": entry.target,
        "status": str(outcome.status),
        "stage": str(outcome.stage) if outcome.stage else None,
        "signature": outcome.signature,
        "fallback_ops": dict(sorted(outcome.fallback_ops.items())),
        "wrong_outputs": dict(outcome.wrong_outputs),
        "flaky": [str(status) for status in entry.also] if entry.also else entry.flaky,
    }
    return {key: value for key, value in fields.items() if value} | dict(entry.notes)


def _assignments(owner: str, table: Mapping[str, Any]) -> Iterator[_AnchoredLine]:
    for key, value in table.items():
        yield _AnchoredLine(Anchor(owner, key), f"{_toml_key(key)} = {_toml_value(value)}")


def _toml_key(name: str) -> str:
    return tomlkit.key(name).as_string()


def _toml_value(value: Any) -> str:
    """Return a value as TOML on one line."""
    if isinstance(value, dict):
        assignments = [f"{_toml_key(key)} = {_toml_value(item)}" for key, item in value.items()]
        return "{ " + ", ".join(assignments) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml_value, value)) + "]"
    if isinstance(value, str) and _ESCAPE in value:
        # tomlkit would write this character as TOML 1.1's \e, which tomllib does not read.
        unquoted_pieces = [_toml_value(piece)[1:-1] for piece in value.split(_ESCAPE)]
        return '"' + "\\u001b".join(unquoted_pieces) + '"'
    return tomlkit.item(value).as_string()
