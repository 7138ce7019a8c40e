"""The report, in Chromium."""

import os
import re
import time
from dataclasses import replace
from pathlib import Path

import pytest

import policybench
from policybench.api.run import parts_of
from policybench.report.html.page import report_html
from policybench.workloads.builtin import BUILT_IN
from tests.drive import ROOT

MARKUP = '<img src=x onerror="window.hacked=1"></script>&amp;'
LAPTOP = {"viewport": {"width": 1366, "height": 768}}
DARK_PHONE = {"viewport": {"width": 390, "height": 844}, "color_scheme": "dark"}
ONE_WAVE = {"cluster_size": [2, 4], "blocks_per_sm": 2, "replicates": 2, "progress": False}


@pytest.fixture(scope="module")
def timed_report(reference):
    started = time.monotonic()
    return report_html(parts_of(reference)), time.monotonic() - started


def column(page, key):
    at = page.eval_on_selector(f"#all th[data-key={key}]", "heading => heading.cellIndex") + 1
    return page.locator(f"#all tbody td:nth-child({at})").all_inner_texts()


def require_accessible(page, name):
    """Set SCREENSHOTS to a folder to look at the pages too."""
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"))
    axe = pytest.importorskip("axe_playwright_python.sync_playwright").Axe()
    violations = axe.run(page).response["violations"]
    assert [(each["id"], each["nodes"][0]["html"]) for each in violations] == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_first_screen_has_the_rule_its_exception_and_a_picture(opened, timed_report, reference):
    html, seconds = timed_report
    assert seconds < 30 and len(html.encode()) < 10_000_000
    page = opened(html, **LAPTOP)
    use, avoid, skip = (page.inner_text(f".card.{kind}") for kind in ("use", "avoid", "skip"))
    assert "LOAD_BALANCING where it saves a wave" in use and "except as below" in use
    assert "LOAD_BALANCING for skew" in avoid and "at 1 block per SM" in skip and "SPREAD" in skip
    for part in (".card.other", "#strips svg"):
        box = page.locator(part).bounding_box()
        assert box["y"] + box["height"] < 768
    assert page.evaluate("document.documentElement.scrollHeight") < 5000
    assert page.locator("#kernels tbody tr").count() == len(BUILT_IN)

    verdicts = reference.side_by_side()["verdict"]
    clear = verdicts[(verdicts != "unclear").all(axis=1)].dropna()
    differing = (clear.nunique(axis=1) > 1).sum()
    assert f"disagree in {differing} of the {len(clear):,}" in page.inner_text("#answer")
    assert page.locator("#agreement tbody tr").count() >= differing > 0
    assert "1.157" in page.inner_text("#agreement") and "264" in use
    assert "skew loses up to 46%" not in use  # those cells are under "avoid"
    require_accessible(page, "reference")


def test_filters_are_exact_sorting_is_by_value_and_back_undoes_both(
    opened, timed_report, reference
):
    page, everything = opened(timed_report[0]), "3,456 of 3,456 rows"
    chosen = {"kernel": "read", "gpu": "H100 80GB HBM3", "cluster_shape": "4"}
    for key, value in chosen.items():
        page.select_option(f"#filter-{key}", value)
    page.click("#more")
    wanted = reference.verdicts.query("kernel == 'read' and cluster_size == 4")
    wanted = wanted[wanted["gpu"].str.contains("H100")].sort_values("ratio", kind="stable")
    assert column(page, "number") == [str(cell) for cell in wanted["cell"]]
    page.click("#all th[data-key=us] button")
    page.click("#all th[data-key=us] button")
    assert column(page, "us") == [f"{us:.2f}" for us in wanted["time_us"].nlargest(15)]
    assert page.inner_text("#maps h3") == "Heatmaps of read"
    assert page.locator("#maps .key").count() == page.locator("#maps table").count() == 3

    page.reload()
    assert page.input_value("#filter-kernel") == "read" and "24 of" in page.inner_text("#count")
    for _ in range(5):
        page.go_back()
    assert page.input_value("#filter-kernel") == "" and everything in page.inner_text("#count")
    page.click("#all th[data-key=cluster_shape] button")
    page.click("#all th[data-key=cluster_shape] button")
    assert set(column(page, "cluster_shape")) == {"16"}


def test_every_view_opens_a_cell_whose_link_can_be_shared(opened, timed_report, reference):
    page = opened(timed_report[0], **DARK_PHONE)
    for view in (".card.use", "#kernels", "#agreement", "#maps", "#all", "#strips"):
        link = page.locator(f"{view} a").first
        name = link.get_attribute("href")
        link.focus()
        page.keyboard.press("Enter")
        assert page.inner_text("#detail h2").startswith(f"Cell {name.rpartition('-')[2]}:")
        page.keyboard.press("Escape")
        page.wait_for_function("() => !location.hash.includes('cell')")
        assert page.evaluate("document.activeElement.getAttribute('href')") == name
    page.keyboard.press("ArrowRight")
    assert page.evaluate("document.activeElement.getAttribute('href')") != name
    assert page.locator("#strips a[tabindex='0']").count() == 1

    page.locator("#all a").first.click()
    page.click("text=Copy link")
    link = page.evaluate("navigator.clipboard.readText()")
    other = opened(timed_report[0], "#" + link.partition("#")[2], **DARK_PHONE)
    best = reference.explanations.sort_values("ratio").iloc[0]
    text = other.inner_text("#detail")
    assert best["why"] in text and f"{best['ratio']:.3f}" in text and "SMs used" in text
    assert other.locator("#detail svg").count() == 3
    require_accessible(other, "detail")
    other.click("text=Close")
    other.click("nav >> text=Repeat")
    assert other.locator("nav").bounding_box()["y"] == 0
    other.locator("#repeat .copy").first.click()
    assert other.evaluate("navigator.clipboard.readText()").startswith(
        "python -m policybench sweep"
    )
    require_accessible(other, "phone")


def test_an_interval_as_shown_agrees_with_its_verdict(timed_report):
    shown = re.findall(r'"verdict":"(\w+)"[^{}]*?"interval":"([\d.]+)-([\d.]+)"', timed_report[0])
    for verdict, low, high in ((v, float(a), float(b)) for v, a, b in shown):
        tests = {
            "faster": high <= 0.98,
            "slower": low >= 1.02,
            "same": low >= 0.98 and high <= 1.02,
        }
        assert next((word for word, holds in tests.items() if holds), "unclear") == verdict
    assert len(shown) > 5000


def own_kernel(script, watched):
    script()
    return policybench.sweep(ROOT / "examples/01_row_sum.toml", params={"unroll": 8}, **ONE_WAVE)


def function(script, watched):
    script(step_us=100, noise_us=0.005)
    return policybench.measure(lambda: [("gemm", 4), ("norm", 2), ("copy", 0)], name="step")


def tuned(script, watched):
    script(shapes=True)
    present = {"cluster_size": 2, "block_size": 256}
    return policybench.tune(kernel="gemv", waves=1, present=present, **ONE_WAVE)


def failed(script, watched):
    script(troubles={"fma": "compile"})
    return policybench.sweep(kernel="fma", waves=1, **ONE_WAVE)


def one_policy(script, watched):
    script(policies=("DEFAULT",))
    return policybench.sweep(kernel="fma", waves=1, **ONE_WAVE)


KINDS = {
    "kernel": (
        own_kernel,
        ["Best: row_sum", "0.70 of DEFAULT", "LaunchConfig(", "policybench apply"],
    ),
    "function": (function, ["LOAD_BALANCING for gemm", "from 20.0 to 14.0 us", "LaunchConfig("]),
    "tune": (tuned, ["Best for gemv", "That saves", "LaunchConfig(", "What was searched"]),
    "watch": (lambda _, watched: watched("wins ties big")[0], ["rules save", "policybench apply"]),
    "nothing": (lambda _, watched: watched("plain")[0], ["Nothing to gain"]),
    "failed": (failed, ["2 cells failed", "expected a ';'"]),
    "one policy": (one_policy, ["No policy was measured"]),
    "unfinished": (
        lambda *_: policybench.load(ROOT / "tests/data/format-1/unfinished"),
        ["is incomplete"],
    ),
    "contended": (
        lambda *_: policybench.load(ROOT / "results/contended"),
        ["The conditions disagree in", "is safe (clearly within 2%", "its worst"],
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_run_opens_with_its_own_answer(opened, script, watched, kind):
    make, phrases = KINDS[kind]
    page = opened(make(script, watched), **LAPTOP)
    assert [text for text in phrases if text not in page.inner_text("#answer")] == []
    require_accessible(page, kind)
    page.set_viewport_size(DARK_PHONE["viewport"])
    page.emulate_media(color_scheme="dark")
    for link in page.locator("#answer table a:visible, #all a").all()[:2]:
        link.click()
        assert page.inner_text("#detail h2").startswith(f"Cell {link.inner_text()}:")
        page.click("text=Close")
    require_accessible(page, f"{kind}-phone")


def test_a_finalists_detail_agrees_with_its_dot_and_a_sweep_beside_it_keeps_its_maps(
    opened, script, sweep
):
    run = tuned(script, None)
    page = opened(run)
    assert column(page, "standing")[0] == "winner"
    page.locator("#strips a").last.focus()
    page.keyboard.press("Enter")
    assert f"{1 / run.tuned['ratio'].item():.3f}" in page.inner_text("#detail")
    assert opened(policybench.load(run.path, sweep().path)).locator("#maps table").count() > 0


def test_a_rule_claims_nothing_that_was_not_measured(opened, script, sweep):
    script()
    first = sweep(cluster_size=["none", 4], baseline="load_balancing")
    text = opened(policybench.load(first.path, sweep().path)).inner_text("#answer")
    assert "in place of LOAD_BALANCING" in text and "clusters of 1 " not in text
    assert "no rule counts those" in text and "The runs" in text and "The GPUs" not in text
    script(conditions={"sm_clock_mhz": 500, "throttle_reasons": "hw_slowdown"})
    page = opened(sweep(), "#/cell=unknown")
    assert "throttled throughout 3 cells" in page.inner_text("#answer")
    assert "No verdict is clear" in page.inner_text("#answer")
    assert "by time" not in page.inner_text("#trust") and "not hold" in page.inner_text("#detail")


def test_a_kernel_name_stays_text(opened, script, sweep, monkeypatch):
    monkeypatch.setitem(BUILT_IN, MARKUP, replace(BUILT_IN["fma"], name=MARKUP))
    script(troubles={MARKUP: "fault@2"})
    run = sweep(kernel=[MARKUP])
    for page in (opened(run, f"#/cell={run.meta['id'][:8]}-0"), opened(run._repr_html_())):
        text = page.inner_text("body")
        assert MARKUP in text and "CUDA_ERROR_ILLEGAL_ADDRESS" in text
        assert page.evaluate("window.hacked") is None


def test_back_closes_a_cell_and_its_margin_does_not(opened, timed_report, reference):
    address = f"#/kernel=nothing&cell={reference.runs[0].meta['id'][:8]}-0"
    page = opened(timed_report[0], address, **LAPTOP)
    assert "policybench sweep --kernel=" in page.inner_text("#detail")
    page.locator("#detail ul a").first.click()
    box = page.locator("#detail").bounding_box()
    page.mouse.click(box["x"] + 4, box["y"] + 100)
    assert page.is_visible("#detail")
    assert page.evaluate("getComputedStyle(document.documentElement).overflow") == "hidden"
    page.go_back()
    assert not page.is_visible("#detail") and "no kernel=nothing" in page.inner_text("#count")
    assert "never throttled" in page.inner_text("#trust")
    page.emulate_media(media="print")
    assert page.is_visible("#all th[data-key=ratio] button")


def test_a_phone_shows_the_policy_and_its_ratio(opened, timed_report):
    page = opened(timed_report[0], **DARK_PHONE)
    box = page.locator("#all th[data-key=ratio]").bounding_box()
    assert box["x"] + box["width"] <= DARK_PHONE["viewport"]["width"]


@pytest.mark.parametrize("device", [LAPTOP, DARK_PHONE], ids=["laptop", "phone"])
@pytest.mark.parametrize("name", ["flashinfer", "quack"])
def test_a_real_programs_page_stands_alone(opened, name, device):
    page = opened(policybench.load(ROOT / "results/programs" / name / "watch"), **device)
    text = page.inner_text("body")
    assert "policybench apply policies.toml" in text and "Time by kernel" in text
    assert not re.search(r"UNSET|~[0-9a-f]{6}|\bcells?\b|" + re.escape(str(ROOT)), text)
    assert page.locator("#answer > .first svg circle").count() > 50
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    assert "[[launch]]" in page.inner_text("#answer") and page.locator(".fold tr").count() > 200
    box = page.locator(".fold td[data-heading='us if changed']:not(:empty)").first.bounding_box()
    assert box["x"] + box["width"] <= device["viewport"]["width"]
    page.locator(".fold .copy").last.click()
    assert page.evaluate("navigator.clipboard.readText()")
    require_accessible(page, f"{name}-{device['viewport']['width']}")
