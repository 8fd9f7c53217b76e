"""The search for the published faults in real models. Only the last test needs the toolchain."""

import shutil
from dataclasses import replace

import pytest
import torch

from benchmarks.published import FINDINGS
from benchmarks.real_models import jobs
from benchmarks.real_models.__main__ import main
from benchmarks.real_models.choosing import FindingSearch, SearchLimits, in_turns
from benchmarks.real_models.crediting import Creditor, CutOutcome, with_models
from benchmarks.real_models.matching import candidates_in
from benchmarks.real_models.sketches import GraphSketch, SketchedModel, SketchStore, TensorSketch
from suite.graph.nodes import Cut, Graph, Step
from suite.records.faults import Fault
from suite.records.findings import FindingRecord, read_finding_records
from suite.records.result import Status
from suite.sources.torch_subject import TorchSubject
from suite.triage import draft, index

SOFTMAX, CAT, PAD = "aten.softmax.int", "aten.cat.default", "aten.pad.default"


def step(op, result, *reads, facts=()):
    return Step(
        op=op, results=[result], function=op, arguments=[f"${{{name}}}" for name in reads], facts=facts
    )


def model(name, *steps, shape=(2, 3), dtype="float32", origin="", state=(), overwrites=None):
    results = [result for node in steps for result in node.results]
    graph = Graph(
        steps=steps,
        inputs=["x"],
        outputs=results[-1:],
        state=dict.fromkeys(state, "buffer"),
        varying=["x", *results],
    )
    tensors = dict.fromkeys(["x", *state, *results], TensorSketch(dtype, shape, origin))
    return SketchedModel(name, [GraphSketch(graph=graph, tensors=tensors, overwrites=overwrites or {})])


def finding(trigger, name="fault", **fields):
    defaults = {"signature": "", "title": "", "flows": ["qnn"]}
    return FindingRecord(dir=name, recognised_by=[trigger], **defaults | fields)


def candidates(record, *models):
    return candidates_in(models, [record]).get(record.dir, [])


def padding(name, *facts, **fields):
    return model(name, step(PAD, "a", "x", facts=facts), **fields)


def test_a_trigger_matches_only_connected_nodes_that_have_its_facts():
    net = model(
        "net",
        step(SOFTMAX, "a", "x", facts=["dtype: float16"]),
        step(SOFTMAX, "b", "x", facts=["dtype: float32"]),
        step(CAT, "c", "b"),
        step(CAT, "d", "a", "c"),
    )
    (match,) = candidates(finding({SOFTMAX: ["dtype: float16"], CAT: []}), net)
    assert match.cut.place.cut == Cut((0, 3), ("d",))
    assert candidates(finding({SOFTMAX: ["dtype: float64"]}), net) == []


def test_models_share_a_cut_only_if_its_shapes_and_the_origin_of_its_integers_are_the_same():
    models = [
        padding("a", origin="relu"),
        padding("b", origin="gelu"),
        padding("wider", shape=(2, 4)),
        padding("positions", dtype="int64", origin="arange"),
        padding("indices", dtype="int64", origin="topk"),
    ]
    sharing = sorted(sorted(match.cut.models) for match in candidates(finding({PAD: []}), *models))
    assert sharing == [["a", "b"], ["indices"], ["positions"], ["wider"]]


def test_a_fault_of_state_matches_any_reader_of_a_buffer_but_no_write_to_an_input():
    write = "aten.index_copy_.default"
    record = finding({write: [], "aten.transpose.int": []}, needs_state=True)
    steps = step(write, "a", "cache", "x"), step(CAT, "b", "a")
    assert len(candidates(record, model("net", *steps, state=["cache"], overwrites={0: ["cache"]}))) == 1
    assert candidates(record, model("net", *steps, state=["cache"], overwrites={0: ["x"]})) == []


def test_an_onnx_trigger_is_sought_only_in_the_flows_that_export():
    record = finding({"Resize": ["dtype: float32", "mode: nearest"]}, flows=["qnn", "ort_qnn"])
    net = model("net", step("aten.upsample_nearest2d.vec", "a", "x", facts=["dtype: float32"]))
    assert [match.flow for match in candidates(record, net)] == ["ort_qnn"]


def test_a_cut_needs_the_rank_that_the_title_names():
    record = finding({PAD: []}, title="`pad` with rank-5 input fails")
    (match,) = candidates(record, padding("image"), padding("video", shape=(1, 2, 2, 2, 2)))
    assert match.cut.models == {"video"}


def test_a_batch_norm_that_is_folded_into_a_convolution_is_no_cut():
    norm = "aten.batch_norm.default"
    folded = model("resnet", step("aten.conv2d.default", "a", "x"), step(norm, "b", "a"))
    alone = model("densenet", step(CAT, "a", "x"), step(norm, "b", "a"))
    (match,) = candidates(finding({norm: []}), folded, alone)
    assert match.cut.models == {"densenet"}


def order_of_runs(search, hits=()):
    names = []
    for _, candidate in in_turns([search]):
        names.append(min(candidate.cut.models))
        search.note(candidate, is_hit=names[-1] in hits)
    return names


def test_the_search_tries_each_kind_from_its_smallest_cut_and_follows_up_a_hit():
    models = [
        padding("small", "rank: 2"),
        padding("larger", "rank: 2", shape=(9, 9)),
        padding("hit", "rank: 3", shape=(9, 9, 9)),
        padding("like the hit", "rank: 3", shape=(20, 9, 9)),
        padding("too large", "rank: 3", shape=(999, 999, 9)),
    ]
    matches = candidates(finding({PAD: []}), *models)
    search = FindingSearch("fault", matches, SearchLimits())
    assert order_of_runs(search, ["hit", "like the hit"]) == ["small", "hit", "like the hit", "larger"]
    assert search.models_hit == {"hit", "like the hit"}
    assert order_of_runs(FindingSearch("fault", matches, SearchLimits(misses=2))) == ["small", "hit"]
    assert order_of_runs(FindingSearch("fault", matches, SearchLimits(runs=1)), ["small"]) == ["small"]


WRONG_PAD = Fault(status=Status.MISMATCH, culprit="pad", trigger={PAD: ["mode: reflect"]})


def failure(fault, *traits):
    return CutOutcome(
        key="", kind="", flow="qnn", models=["net"], status=fault.status, faults=[fault], traits=traits
    )


@pytest.mark.parametrize(
    ("title", "outcome", "is_credited"),
    [
        ("`pad` is wrong", failure(WRONG_PAD), True),
        ("`pad` is wrong", failure(replace(WRONG_PAD, trigger={PAD: ["mode: circular"]})), False),
        ("`pad` is wrong", failure(Fault(status=Status.ERROR, cause="no kernel")), False),
        ("`pad` is wrong", replace(failure(WRONG_PAD), faults=()), False),
        ("`pad` is wrong", failure(WRONG_PAD, "values up to 9.8e+06"), False),
        ("`pad` with values up to 340 is wrong", failure(WRONG_PAD, "values up to 500"), False),
        ("`pad` with NaN or Inf in the input is wrong", failure(WRONG_PAD), False),
        ("`pad` with rank-5 input is wrong", failure(WRONG_PAD, "rank-5 input"), True),
    ],
)
def test_a_model_is_credited_only_for_the_findings_own_reason(title, outcome, is_credited):
    creditor = Creditor([finding({PAD: []}, title=title, faults=[WRONG_PAD])])
    assert creditor.models_by_finding([outcome]) == ({"fault": {"net"}} if is_credited else {})


def test_a_failure_that_fits_two_findings_goes_to_the_one_whose_trigger_it_holds_or_to_neither():
    error = Fault(status=Status.ERROR, cause="no kernel")
    creditor = Creditor([finding({op: []}, op, faults=[error]) for op in (PAD, CAT)])
    assert creditor.models_by_finding([replace(failure(error), uses=[(CAT, [])])]) == {CAT: {"net"}}
    assert creditor.models_by_finding([replace(failure(error), uses=[(SOFTMAX, [])])]) == {}


def test_writing_again_withdraws_a_credit_but_keeps_a_model_that_fails_whole():
    record = finding({}, real_models=["whole", "withdrawn", "not_read"], ids=["test_whole_qnn_float32"])
    written = with_models(record, {"fault": {"new"}}, searched={"whole", "withdrawn", "new"})
    assert written.real_models == ["new", "not_read", "whole"]


def test_dozens_of_models_are_counted_and_not_all_named():
    record = finding({}, real_models=[f"timm/net{number}" for number in range(40)], attempts=1)
    readme = index.exported_pages([record], [], {"packages": {}, "qairt": ""})[index.README_FILE]
    assert "| `timm/net0`, `timm/net1`, `timm/net2` and 37 more |" in readme
    assert "`timm/net11` and 28 more. Nodes that were cut out" in draft.head(record)


class Router(torch.nn.Module):
    """Gathers at indices that it computes, one of which it overwrites through a view."""

    def __init__(self):
        super().__init__()
        self.scores = torch.nn.Linear(4, 6)

    def forward(self, x):
        weights = self.scores(x).softmax(-1)
        indices = weights.argsort(-1)
        indices[:, 0] = 5
        return weights.gather(1, indices)


def test_a_cut_gets_values_that_the_models_own_nodes_compute(tmp_path):
    store = SketchStore(tmp_path)
    store.folder_of("router").mkdir()
    sketch = jobs.sketch_of(TorchSubject(Router(), (torch.randn(3, 4),)), store.tensors_file("router", 0))
    store.save(SketchedModel("router", [sketch]))
    (match,) = candidates(finding({"aten.gather.default": ["index: int64"]}), *store.models())
    sent = {}
    jobs.write_cut((match.cut.place, store, tmp_path), sent.update)
    scope = {"torch": torch}
    exec(sent["reduced"].source, scope)
    weights, indices = scope["inputs"]
    assert torch.allclose(weights.sum(-1), torch.ones(3))
    assert indices[:, 0].tolist() == [5, 5, 5] and indices[:, 1:].equal(weights.argsort(-1)[:, 1:])


@pytest.mark.full
def test_a_router_hits_the_fault_of_topk_and_a_pool_that_rounds_nothing_up_hits_none(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", "")
    topk, ceil_mode = "mismatch-argsort-cf4126", "mismatch-avg-pool-9e4241"
    findings = shutil.copytree(FINDINGS, tmp_path / "findings")
    folders = ["--out", str(tmp_path / "out"), "--findings", str(findings)]
    main(["read", *folders, "--filter", "^(transformers/(mixtral|encodec)|timm/resnet18d)$"])
    main(["confirm", *folders, "--filter", f"{topk}|{ceil_mode}", "--misses", "2", "--timeout", "300"])
    main(["write", *folders])
    printed = capsys.readouterr().out
    records = read_finding_records(findings / "findings.json")
    models = {form.dir: record.real_models for record in records for form in record.forms}
    assert "transformers/mixtral" in models[topk] and "timm/resnet18d" not in models[ceil_mode]
    assert "avg_pool2d of timm/resnet18d in ort_qnn: pass" in printed
    assert "not searched: transformers/encodec, since it cannot be exported" in printed
