"""Finds the pairs that a request selects, and the order to run them in. Runs in the controller."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from suite.core.errors import UsageError, nearest, unknown
from suite.flows import flow_named
from suite.flows.recipe_fit import refuse_unused_parts
from suite.pair.spec import Pair
from suite.planning.discovery import Discovery, case_key
from suite.planning.options import Request
from suite.records.answers import AGREEMENT
from suite.records.op_names import is_named
from suite.records.recipe import Recipe
from suite.records.runs import Settings
from suite.rewrites import check_names
from suite.sources import CaseRef, HubModel, Source, expand

MAX_PAIRS = 200_000
# The settings that mean nothing without a model file, and their options.
_FOR_MODEL_FILES = {
    "inputs": "--inputs",
    "calibration": "--calibration",
    "reference": "--reference",
    "dims": "--dim",
    "method": "--method",
    "encodings": "--encodings",
}


@dataclass(frozen=True)
class PairSelection:
    """The pairs that one command is to run."""

    pairs: Sequence[Pair]
    # A digest of the ids before sharding, by which `report` knows the shards of one run.
    digest: str


def stable_hash(text: str) -> int:
    """Return a hash that, unlike Python's own, is the same in every process and every release."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8])


def shard_of(pair_id: str, shards: int) -> int:
    """Return the pair's shard, counted from 1. It depends on the id alone, so a new case moves no other."""
    return stable_hash(pair_id) % shards + 1


def select(request: Request, discovery: Discovery) -> PairSelection:
    """Return the pairs that the request asks for. Raises UsageError if that is none, before any sharding."""
    _check_file_options(request)
    pairs = _filter_by_id(_all_pairs(request, discovery), request)
    if not pairs:
        raise UsageError("nothing is selected. Widen the targets, tags or flows; `list` prints a selection.")
    if request.op:
        pairs = _filter_by_op(pairs, request.op, discovery)
    if request.sample:
        pairs = _sample_cases(pairs, request.sample)

    digest = hashlib.sha256("\n".join(sorted(pair.id for pair in pairs)).encode()).hexdigest()[:16]
    if request.shard:
        shard, shards = request.shard
        pairs = [pair for pair in pairs if shard_of(pair.id, shards) == shard]
    socs = request.settings.socs
    if len(socs) > 1:
        pairs = [replace(pair, soc=soc) for pair in pairs for soc in socs]
    if request.settings.device_outputs and len(pairs) > 1:
        raise UsageError(
            "--device-outputs is of one pair, and several are selected. Narrow --flow, --soc or --filter."
        )
    return PairSelection(pairs, digest)


def in_running_order(pairs: Iterable[Pair], jobs: int) -> list[Pair]:
    """Put the slow pairs first, so that no worker is left with one when the others are done."""
    ordered = sorted(pairs, key=lambda pair: _slowness(pair.case), reverse=True)
    if jobs > 1 and len(ordered) >= 2 * jobs:
        # xdist starts by dealing each worker two neighbours. The second is made a quick pair, so that the
        # slowest pairs go to different workers.
        for worker in range(jobs):
            quickest = ordered.pop()
            ordered.insert(2 * worker + 1, quickest)
    return ordered


def _slowness(case: CaseRef) -> tuple[bool, float, bool]:
    """Return a sort key made of the signs that a case is slow, starting with the surest."""
    return "slow" in case.tags, case.timeout or 0.0, case.location.startswith("suite.models")


def _check_file_options(request: Request) -> None:
    """Refuse an option that fits none of the targets, or that names a missing file or a bad recipe."""
    sources = [source for target in request.targets for source in expand(target)]
    settings = request.settings
    _check_options_fit(settings, sources)
    for name, path in settings.paths.items():
        if name == "data" and not Path(path).exists():
            raise UsageError(f"--data {path} does not exist. Check the path.")
        is_allowed_folder = name in ("device_outputs", "data") and Path(path).is_dir()
        if not (Path(path).is_file() or is_allowed_folder):
            raise UsageError(f"--{name.replace('_', '-')} {path} is not a file. Check the path.")
    if settings.recipe:
        recipe = Recipe.load(settings.recipe)
        check_names(recipe)
        refuse_unused_parts(recipe, [flow_named(name) for name in request.flows])


def _check_options_fit(settings: Settings, sources: Sequence[Source]) -> None:
    """Refuse an option that is for a kind of target which the run does not have."""
    has_model_file = any(source.is_model_file for source in sources)
    has_pretrained = any(isinstance(source, HubModel) for source in sources)
    for name, flag in _FOR_MODEL_FILES.items():
        if not getattr(settings, name) or has_model_file:
            continue
        if not has_pretrained:
            raise UsageError(
                f"{flag} is for a model file. A case gives its own model and inputs, so drop it."
            )
        if name not in ("dims", "method"):
            raise UsageError(
                f"{flag} is for a model file, so drop it. An hf: model takes its samples from --data."
            )
    for name in ("data", "generate"):
        if getattr(settings, name) and not has_pretrained:
            raise UsageError(
                f"--{name} is for an hf: model. Drop it. A model file takes its samples from --inputs."
            )
    if AGREEMENT in settings.require and not all(isinstance(source, HubModel) for source in sources):
        raise UsageError(
            f"--require {AGREEMENT} is for hf: models, whose task is known. Require top1 or cosine instead."
        )


def _all_pairs(request: Request, discovery: Discovery) -> list[Pair]:
    """Pair each case that has the right tags with each flow."""
    # Two targets can hold the same case, as a folder and a file in it do.
    distinct = {(case.location, case.name, case.dtype): case for case in discovery.cases(*request.targets)}
    cases = list(distinct.values())
    pair_count = len(cases) * len(request.flows)
    if pair_count > MAX_PAIRS:
        raise UsageError(
            f"that is {pair_count} pairs, and the limit is {MAX_PAIRS}. Run fewer flows at once."
        )
    pairs = [Pair(case, flow) for case in _filter_by_tag(cases, request) for flow in request.flows]
    _refuse_duplicate_ids(pairs)
    return pairs


def _filter_by_tag(cases: Sequence[CaseRef], request: Request) -> list[CaseRef]:
    """Apply --tag and --skip-tag, and refuse a --tag that would leave no case."""
    existing_tags = {tag for case in cases for tag in case.tags}
    wanted, unwanted = set(request.tag), set(request.skip_tag)
    if wanted:
        if not existing_tags:
            raise UsageError("these cases have no tags. Drop --tag.")
        if wanted.isdisjoint(existing_tags):
            raise unknown("tag", request.tag[0], sorted(existing_tags))
        cases = [case for case in cases if wanted.intersection(case.tags)]
    return [case for case in cases if unwanted.isdisjoint(case.tags)]


def _refuse_duplicate_ids(pairs: Sequence[Pair]) -> None:
    for pair_id, count in Counter(pair.id for pair in pairs).most_common(1):
        if count > 1:
            targets = " and ".join(pair.case.target for pair in pairs if pair.id == pair_id)
            raise UsageError(f"two cases have the id {pair_id}, in {targets}. Rename one, or run them apart.")


def _filter_by_id(pairs: list[Pair], request: Request) -> list[Pair]:
    """Apply --rerun-failed and --filter, and refuse a --filter that matches none of the pairs."""
    if request.only is not None:
        pairs = [pair for pair in pairs if pair.id in request.only]
    if not (request.filter and pairs):
        return pairs
    matching = [pair for pair in pairs if request.filter.search(pair.id)]
    if not matching:
        raise UsageError(f"no id matches --filter {request.filter.pattern!r}. Ids look like {pairs[0].id}.")
    return matching


def _filter_by_op(pairs: Sequence[Pair], op_names: Sequence[str], discovery: Discovery) -> list[Pair]:
    """Apply --op. A case whose ops cannot be known is kept, so that it is not passed over in silence."""
    # The pairs of one case share its CaseRef, which cannot be hashed.
    cases = {id(pair.case): pair.case for pair in pairs}
    ops_by_case = dict(zip(cases, discovery.ops(list(cases.values())), strict=True))
    used_ops = {op for ops in ops_by_case.values() for op in ops or ()}
    wanted_ops = {op for name in op_names for op in _ops_meant_by(name, used_ops)}
    kept = []
    for pair in pairs:
        ops = ops_by_case[id(pair.case)]
        if ops is None or wanted_ops.intersection(ops):
            kept.append(pair)
    return kept


def _ops_meant_by(name: str, used_ops: Collection[str]) -> list[str]:
    """Return the used ops that one name of --op means, and refuse a name that means none."""
    meant_ops = [op for op in used_ops if is_named(op, name)]
    if not meant_ops:
        # The short name of "aten.conv2d.default" is "conv2d".
        short_names = {op.split(".")[1] for op in used_ops if "." in op}
        suggestion = nearest(name, sorted({*used_ops, *short_names}))
        raise UsageError(
            f"no selected case uses the op {name!r}.{suggestion} Name one as conv2d or aten.conv2d.default, "
            "or widen the targets."
        )
    return meant_ops


def _sample_cases(pairs: Sequence[Pair], case_count: int) -> list[Pair]:
    """Keep the pairs of the cases with the lowest hashes, which are the same cases every time."""
    keys = {case_key(pair.case) for pair in pairs}
    sampled_keys = set(sorted(keys, key=stable_hash)[:case_count])
    return [pair for pair in pairs if case_key(pair.case) in sampled_keys]
