"""explain's page in a browser, for a made-up explanation of a model with 300 nodes."""

import shlex
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from suite.explain import output
from suite.explain.explainer import Explanation
from suite.explain.layers import Cause, Culprit, Layer
from suite.explain.shares import EstimatedPart, TimeShares
from suite.records.runs import Settings
from tests.estimate.builders import cost
from tests.report.builders import result
from tests.report.pages import tab

MARKUP = "/data/</script><img src=x onerror=alert(1)>/MatMul"
TARGET = "it's a $(model).onnx"


def layer(position):
    return Layer(
        name=f"/encoder/layer.{position // 10}/attention/output/dense/Add_{position}",
        op="Add",
        module=f"encoder.layer.{position // 10}",
        source="/home/ann/model.py:7: hidden = self.accumulate(hidden)",
        placement="htp",
        partition=0,
        range=(-1.25e-5, 12345.0),
        simulation_db=41.0,
        own_simulation_db=52.0,
        backend_db=33.0,
        own_backend_db=44.0,
        cost_share=0.002,
    )


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("why")
    layers = [layer(position) for position in range(300)]
    blamed = {"blame": 1, "cause": Cause.MASK, "effect_db": 3.0, "reads": [layers[249].name]}
    layers[250] = replace(layers[250], name=MARKUP, op="MatMul", **blamed)
    layers[280] = replace(layers[280], placement="cpu", partition=None, fallback_reason="rank 6")
    layers[290] = replace(layers[290], cost_share=0.402)
    parts = [
        EstimatedPart(name="encoder", blocks=(), cost=cost(spill_bytes=2_000_000), share=0.75),
        EstimatedPart(name="pooler", blocks=(), cost=None, share=None),
    ]
    explanation = Explanation(
        result("net", "mismatch", "ort_qnn_16a8w", target=TARGET, cost=cost()),
        layers,
        [Culprit(cause=Cause.MASK, nodes=[MARKUP], detail="a mask's fill is -1e+09")],
        caveats=[],
        shares=TimeShares(parts=parts, sum_over_whole=1.0),
    )
    output.write(explanation, Settings(inputs="my inputs.npz", compile_only=True), folder)
    return folder / "index.html"


def test_each_figure_has_its_own_heading_and_the_blamed_node_comes_first(page, report):
    headings = page.locator(".figures th").all_inner_texts()
    first_row = page.locator(".figures tbody tr").first.locator("td").all_inner_texts()
    assert first_row[0].startswith(MARKUP) and "model.py:7" in first_row[0]
    assert list(zip(headings, first_row, strict=True))[1:] == [
        ("blame", "1 mask"),
        ("ran on", "HTP 1"),
        ("range", "-1.25e-05 to 1.23e+04"),
        ("simulation SQNR", "41 dB"),
        ("own error in simulation", "52 dB"),
        ("backend SQNR", "33 dB"),
        ("own error on backend", "44 dB"),
        ("effect on outputs", "3 dB"),
        ("share of time", "0.2%"),
    ]
    expect(page.locator(".paragraphs")).to_contain_text("a mask's fill is -1e+09")
    expect(page.locator("img")).to_have_count(0)
    assert "/home/ann" not in report.read_text()

    command = shlex.split(page.locator(".tune pre").inner_text())
    pair = [TARGET, "--flow", "ort_qnn_16a8w", "--filter", "^test_net_ort_qnn_16a8w_float32$"]
    assert command == ["lowercheck", "tune", *pair, "--inputs", "my inputs.npz"]

    page.locator("#theme").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 19, 24)")


@pytest.mark.full
def test_a_few_tab_presses_cross_the_page_and_the_keys_reach_every_node(page):
    rows = page.locator(".figures .link")
    presses = 0
    while not rows.first.evaluate("row => row === document.activeElement"):
        page.keyboard.press("Tab")
        presses += 1
        assert presses <= 10
    page.keyboard.press("Tab")
    expect(page.locator(".figures :focus")).to_have_count(0)

    page.keyboard.press("/")
    page.keyboard.type("mul")
    expect(rows).to_have_text([MARKUP])
    page.get_by_role("searchbox").fill("layer.28")
    rows.first.focus()
    for key in ("ArrowDown", "ArrowUp", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#detail")).to_contain_text("It stayed on the CPU: rank 6")
    page.keyboard.press("Escape")
    expect(rows.first).to_be_focused()


@pytest.mark.parametrize("width", [1000, pytest.param(360, marks=pytest.mark.full)])
def test_all_is_legible_without_scrolling_sideways(page, width):
    page.set_viewport_size({"width": width, "height": 700})
    for name in ("Modules", "Where the time goes", "Nodes"):
        tab(page, name)
        overflowing = page.locator("html, main, .wide, .list").evaluate_all(
            "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.tagName)"
        )
        assert overflowing == [], name
    expect(page.locator(".plot")).to_have_count(2)
    assert page.locator(".plot text").first.bounding_box()["height"] >= 11
    first_row = page.locator(".figures tbody tr").first
    assert first_row.locator("td").first.bounding_box()["width"] >= 200
    expect(first_row.locator("td:visible")).to_have_count(10)


@pytest.mark.full
def test_the_plots_the_modules_and_an_older_address_open_a_node(page, report):
    panel = page.locator("#detail")
    mark = page.locator(".plot .blamed").first
    mark.scroll_into_view_if_needed()
    box = mark.bounding_box()
    page.mouse.click(box["x"] + 4, box["y"] + 50)
    expect(panel.locator("h2")).to_have_text(MARKUP)
    panel.get_by_role("link", name="Add_249").click()
    expect(panel).to_contain_text("node 250 of 300")

    modules = tab(page, "Modules")
    modules.get_by_label("Order").select_option(label="Slowest first")
    rows = [row.split() for row in modules.locator("tbody tr").all_inner_texts()]
    assert rows[0] == ["encoder", "1", "mask", "300", "1", "100.0%"]
    assert rows[2] == ["encoder.layer.29", "10", "42.0%"]
    modules.locator(".link").nth(2).click()
    panel.locator(".link").last.click()
    expect(panel).to_contain_text("node 300 of 300")

    parts = tab(page, "Where the time goes")
    expect(parts.locator("td")).to_have_text(
        ["encoder", "75.0%", "4,000,000", "2.0 MB", "pooler", "no estimate", "", ""]
    )
    page.goto(f"{report.as_uri()}#node-250")
    expect(panel.locator("h2")).to_have_text(MARKUP)


def test_a_flow_that_takes_no_recipe_has_no_tune_command():
    assert output.tune_command(result(flow="portable"), Settings()) == ""
