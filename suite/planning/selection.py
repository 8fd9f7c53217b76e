"""From a request to the pairs that it selects, and the order to run them in. Runs in the controller."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from suite.core.errors import UsageError, nearest, unknown
from suite.pair.spec import Pair
from suite.planning.discovery import Discovery
from suite.planning.options import Request
from suite.records.op_names import is_named
from suite.records.recipe import Recipe
from suite.sources import CaseRef, expand

MAX_PAIRS = 200_000


@dataclass(frozen=True)
class PairSelection:
    pairs: Sequence[Pair]
    # Of the ids before sharding, so that `report` knows which shards make one run.
    digest: str


def stable_hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8])


def shard_of(pair_id: str, shards: int) -> int:
    """From 1. It depends on the id alone, so a new case moves no other."""
    return stable_hash(pair_id) % shards + 1


def select(request: Request, discovery: Discovery) -> PairSelection:
    _check_files(request)
    found = discovery.cases(*request.targets)
    cases = list({(case.location, case.name, case.dtype): case for case in found}.values())
    if (count := len(cases) * len(request.flows)) > MAX_PAIRS:
        raise UsageError(f"that is {count} pairs, and the limit is {MAX_PAIRS}. Run fewer flows at once.")
    pairs = [Pair(case, flow) for case in _tagged(cases, request) for flow in request.flows]
    _refuse_duplicates(pairs)
    if request.only is not None:
        pairs = [pair for pair in pairs if pair.id in request.only]
    if request.filter:
        example = pairs[0].id if pairs else ""
        pairs = [pair for pair in pairs if request.filter.search(pair.id)]
        if example and not pairs:
            raise UsageError(f"no id matches --filter {request.filter.pattern!r}. Ids look like {example}.")
    if not pairs:
        raise UsageError("nothing is selected. Widen the targets, tags or flows; `list` prints a selection.")
    if request.op:
        pairs = _using(request.op, pairs, discovery)
    if request.sample:
        names = {f"{pair.case.name} {pair.case.dtype}" for pair in pairs}
        sampled = set(sorted(names, key=stable_hash)[: request.sample])
        pairs = [pair for pair in pairs if f"{pair.case.name} {pair.case.dtype}" in sampled]

    digest = hashlib.sha256("\n".join(sorted(pair.id for pair in pairs)).encode()).hexdigest()[:16]
    if request.shard:
        number, shards = request.shard
        pairs = [pair for pair in pairs if shard_of(pair.id, shards) == number]
    socs = request.settings.socs
    if request.settings.device_outputs and len(pairs) * len(socs) > 1:
        raise UsageError(
            "--device-outputs is of one pair, and several are selected. Narrow --flow, --soc or --filter."
        )
    return PairSelection(
        [replace(pair, soc=soc) for pair in pairs for soc in socs] if socs[1:] else pairs, digest
    )


def in_running_order(pairs: Iterable[Pair], jobs: int) -> list[Pair]:
    """Slow pairs first. xdist deals each worker two neighbours at the start, so those are kept apart."""
    ordered = sorted(pairs, key=lambda pair: _cost(pair.case), reverse=True)
    if len(ordered) >= 2 * jobs > 2:
        for worker in range(jobs):
            ordered.insert(2 * worker + 1, ordered.pop())
    return ordered


def _cost(case: CaseRef) -> tuple[bool, float, bool]:
    return "slow" in case.tags, case.timeout or 0.0, case.location.startswith("suite.models")


def _check_files(request: Request) -> None:
    sources = [source for target in request.targets for source in expand(target)]
    settings = request.settings
    for name in ("inputs", "calibration", "reference", "dims", "method", "encodings"):
        if getattr(settings, name) and not any(source.is_model_file for source in sources):
            flag = "--dim" if name == "dims" else f"--{name}"
            raise UsageError(
                f"{flag} is for a model file. A case gives its own model and inputs, so drop it."
            )
    for name, path in settings.paths.items():
        if not (Path(path).is_file() or (name == "device_outputs" and Path(path).is_dir())):
            raise UsageError(f"--{name.replace('_', '-')} {path} is not a file. Check the path.")
    if settings.recipe:
        Recipe.load(settings.recipe)


def _tagged(cases: Sequence[CaseRef], request: Request) -> list[CaseRef]:
    known = sorted({tag for case in cases for tag in case.tags})
    if request.tag and not set(request.tag) & set(known):
        raise (
            unknown("tag", request.tag[0], known)
            if known
            else UsageError("these cases have no tags. Drop --tag.")
        )
    wanted, unwanted = set(request.tag), set(request.skip_tag)
    return [
        case for case in cases if (not wanted or wanted & set(case.tags)) and not unwanted & set(case.tags)
    ]


def _using(names: Sequence[str], pairs: Sequence[Pair], discovery: Discovery) -> list[Pair]:
    """A case whose ops cannot be known is kept, so that it is not passed over in silence."""
    cases = {id(pair.case): pair.case for pair in pairs}
    ops = dict(zip(cases, discovery.ops(list(cases.values())), strict=True))
    used = {op for each in ops.values() for op in each or ()}
    wanted = set()
    for name in names:
        if not (meant := {op for op in used if is_named(op, name)}):
            near = nearest(name, sorted({*used, *(op.split(".")[1] for op in used if "." in op)}))
            raise UsageError(
                f"no selected case uses the op {name!r}.{near} Name one as conv2d or aten.conv2d.default, "
                "or widen the targets."
            )
        wanted |= meant
    return [pair for pair in pairs if (own := ops[id(pair.case)]) is None or wanted.intersection(own)]


def _refuse_duplicates(pairs: Sequence[Pair]) -> None:
    for pair_id, count in Counter(pair.id for pair in pairs).most_common(1):
        if count > 1:
            homes = " and ".join(pair.case.target for pair in pairs if pair.id == pair_id)
            raise UsageError(f"two cases have the id {pair_id}, in {homes}. Rename one, or run them apart.")
