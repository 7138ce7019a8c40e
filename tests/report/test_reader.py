"""What a reader must find on a page or a screen, in recorded runs."""

import pytest

import policybench
from tests.drive import ROOT

RESULTS = ROOT / "results"
PHONE = {"width": 375, "height": 700}


def test_a_watched_gain_opens_to_its_interval_reason_and_samples(opened):
    page = opened(policybench.load(RESULTS / "programs/flashinfer-batch-64/watch"))
    rule = page.locator("details.fold", has_text="of working time").first
    rule.locator("summary").click()
    assert "95% interval" in rule.inner_text() and "saves a wave" in rule.inner_text()
    assert rule.locator("circle").count() > 10
    assert "--metric REGEX --" in page.inner_text("#answer")


def test_nothing_to_gain_has_a_cause():
    assert "at one block per SM, where" in str(policybench.load(RESULTS / "programs/encoder/watch"))


def test_a_verify_page_gives_the_unit_and_the_command_that_ships(opened):
    run = policybench.load(RESULTS / "programs/flashinfer-batch-64/verify")
    text = opened(run).inner_text("#answer")
    assert "[0-9" not in text and 'N in "' in text and "policybench apply policies.toml --" in text
    assert "Try --runs " in str(policybench.load(RESULTS / "programs/quack/verify"))


def test_safe_is_borne_out_by_the_intervals():
    run = policybench.load(RESULTS / "contended/h200")
    launch = ["kernel", "cluster_size", "blocks_per_sm", "policy"]
    safe = run.verdicts.merge(run.worst_cases.query("safe")[launch])
    assert len(safe) and (safe["ratio_high"] <= 1.02).all()


def test_back_returns_from_a_section_and_disagreements_are_marked(opened):
    page = opened(policybench.load(RESULTS / "contended"))
    page.click("nav >> text=Compare")
    page.go_back()
    assert page.url.startswith("file:")
    for table in page.locator("#agreement table").all():
        assert table.locator("th").first.inner_text() == "kernel"
    assert "disagree" in page.locator("#agreement td").all_inner_texts()
    page.click("text=What each kernel does")
    assert "Split-K" in page.inner_text("#kernels")


@pytest.mark.parametrize(
    "run", ["contended/h200", "programs/quack/verify", "top-k", "two-versions"]
)
def test_a_phone_shows_the_answer_without_sideways_scrolling(opened, run):
    page = opened(policybench.load(RESULTS / run), viewport=PHONE, color_scheme="dark")
    hidden = "boxes => boxes.map(box => box.scrollWidth - box.clientWidth)"
    assert max(page.eval_on_selector_all("html, .card .scrolls", hidden)) <= 1


def test_a_map_of_winners_names_its_conditions_once():
    figure = policybench.plots.winners(RESULTS / "top-k")
    assert "stream launch" in figure.get_suptitle()
    assert figure.axes[0].get_title() == "flushed L2. Lines are the heuristic's boundaries."


def test_the_chart_of_an_untraced_tie_gives_the_sweep_that_traces_it(cli, tmp_path):
    result = cli(f"explain {ROOT}/notebooks/data/sizes --cell 90 -o {tmp_path}/chart.png")
    assert result.returncode == 2 and "policybench sweep" in result.stderr
