import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import policybench

SERIES = ["kernel", "cluster_size", "blocks_per_sm", "waves", "policy"]


def counts(comparison):
    return comparison["status"].value_counts().to_dict()


@pytest.mark.parametrize("first", [(0, 1, 2, 3, 4), (5, 6, 7, 8, 9), (0, 2, 4, 6, 8)])
def test_real_noise_raises_no_alarm_and_real_slowdowns_are_caught(h100, first):
    base, new = h100[h100["replicate"].isin(first)], h100[~h100["replicate"].isin(first)]
    quiet = policybench.compare(base, new)
    assert len(quiet) == 576 and quiet.passed and set(counts(quiet)) <= {"unchanged", "unclear"}
    assert quiet.winners.empty

    slowed = quiet[SERIES].sample(40, random_state=0).assign(factor=1.1)
    new = new.merge(slowed, "left")
    result = policybench.compare(base, new.assign(time_us=new["time_us"] * new["factor"].fillna(1)))
    caught = result[result["status"] == "regressed"]
    assert len(caught) == len(caught.merge(slowed)) >= 36


def test_one_replicate_a_side_is_never_confident(h100):
    base, new = (h100[h100["replicate"] == replicate] for replicate in (0, 1))
    result = policybench.compare(base, new.assign(time_us=new["time_us"] * 2))
    assert counts(result) == {"unclear": 576} and "one replicate on each side" in result.warnings[0]
    assert not result.passed and policybench.compare(base, new).passed


def test_pooled_runs_count_as_more_processes(h100):
    empty = h100[h100["kernel"] == "empty"]
    *base, new = (empty[empty["replicate"] == r].assign(replicate=0) for r in range(6))
    assert counts(policybench.compare(base, new.assign(time_us=new["time_us"] * 2))) == {
        "regressed": 96
    }


def test_many_cells_do_not_make_an_alarm():
    index = pd.MultiIndex.from_product([range(5000), range(6)], names=["kernel", "replicate"])
    noisy = np.random.default_rng(0).lognormal(2, 0.1, len(index))
    frame = pd.DataFrame({"time_us": noisy, "policy": "DEFAULT", "round": 0}, index).reset_index()
    result = policybench.compare(frame[frame["replicate"] < 3], frame[frame["replicate"] >= 3])
    assert (result["ratio_low"] > 1.05).sum() > 10 and result.passed


def test_missing_and_added_cells(script, sweep, cli):
    script()
    sweep(out="base", cluster_size="1-12", policy="default")
    sweep(out="new", cluster_size="10-13", policy="default", seed=2)
    assert counts(policybench.compare("base", "new")) == {"missing": 9, "unchanged": 3, "added": 1}
    assert cli("compare base new --allow-missing").returncode == 0
    assert cli("compare base new --fail-on missing").returncode == 1
    result = cli("compare base new")
    assert result.returncode == 1 and "--allow-missing" in result.stdout
    sweep(out="other", cluster_size=16)
    result = cli("compare base other")
    assert (
        result.returncode == 2 and "no cell in common: they differ in cluster_size" in result.stderr
    )


@pytest.mark.parametrize(
    ("card", "l2", "word"), [(1, "warm", "GPUs"), (0, "flushed", "cache modes")]
)
def test_unlike_runs_are_refused_unless_allowed(script, sweep, cli, card, l2, word):
    script()
    sweep(out="base")
    script(cards=(card,))
    sweep(out="new", l2=l2)
    result = cli("compare base new")
    assert result.returncode == 2 and f"different {word}" in result.stderr
    assert "9 unchanged" in cli("compare base new --allow-mismatch").stdout


@pytest.mark.parametrize(
    "trouble",
    [
        {"troubles": {"fma": "fault@4"}},
        {"troubles": {"fma": "compile"}},
        {"troubles": {"fma": "lost@4"}},
        {"conditions": {"sm_clock_mhz": 500, "throttle_reasons": "hw_slowdown"}},
    ],
)
def test_a_cell_that_no_longer_measures_cannot_pass(script, sweep, cli, trouble):
    script()
    sweep(out="base")
    script(**trouble)
    sweep(out="new")
    result = cli("compare base new")
    assert result.returncode == 1 and "Not measured" in result.stdout
    assert (cli("compare new base").returncode == 1) == ("conditions" in trouble)


def test_a_regression_in_every_format(script, sweep, cli):
    script()
    sweep(out="base", replicates=3)
    script(gain=0.0, compiler="2")
    sweep(out="new", replicates=3, seed=2)
    said = {
        f: cli(f"compare base new --format {f}")
        for f in ("table", "markdown", "json", "junit", "benchmark-action", "csv")
    }
    assert {result.returncode for result in said.values()} == {1}
    for text in (said["table"].stdout, said["markdown"].stdout):
        assert all(
            part in text for part in ("1 regressed, 8 unchanged", "Best policy changed", "NVRTC")
        )

    document = json.loads(said["json"].stdout)
    assert not document["passed"] and document["environment"] == {"compiler (NVRTC)": "1 -> 2"}
    (winner,) = document["winners"]
    assert (winner["base_winner"], winner["new_winner"]) == ("LOAD_BALANCING", "DEFAULT")
    suite = ElementTree.fromstring(said["junit"].stdout)[0]
    assert (suite.get("tests"), suite.get("failures")) == ("9", "1")
    entries = json.loads(said["benchmark-action"].stdout)
    assert len({entry["name"] for entry in entries}) == 9 and {e["unit"] for e in entries} == {"us"}
    assert cli("compare base new --threshold 0.5").returncode == 0
    assert counts(policybench.compare("new", "base"))["improved"] == 1
    assert "Failed at a threshold" in policybench.compare("base", "new")._repr_html_()


def test_markdown_fits_a_comment_and_names_stay_text(h100):
    from policybench.tracking.ci_formats import comparison_junit
    from policybench.tracking.screens import comparison_markdown

    named = h100.assign(kernel=h100["kernel"] + "<img>|\x01" + "x" * 500)
    result = policybench.compare(named, named.assign(time_us=named["time_us"] * 2))
    text = comparison_markdown(result.outcome())
    assert len(text) < 65_536 and "first 15 of 144" in text and "<img>" not in text
    assert ElementTree.fromstring(comparison_junit(result.outcome()))[0].get("failures") == "576"
    assert type(result.head()) is pd.DataFrame


def test_an_axis_that_one_side_lacks_is_not_averaged(h100):
    with pytest.raises(policybench.UsageError, match="Only base has waves"):
        policybench.compare(h100, h100.drop(columns="waves"))


def test_a_run_against_its_own_parquet_file(script, sweep):
    script()
    run = sweep()
    frame = pd.read_parquet(Path(run.path) / "samples.parquet")
    assert (
        counts(policybench.compare(frame, run))
        == counts(policybench.compare(run, frame))
        == {"unchanged": 9}
    )


def test_a_run_is_not_pooled_into_its_own_base(script, sweep, cli):
    script()
    sweep(out="runs/old", replicates=3)
    script(gain=0.2)
    sweep(out="runs/new", replicates=3)
    for line in ("compare runs runs/new", "compare runs/old runs"):
        result = cli(line)
        assert result.returncode == 1 and "on both sides" in result.stdout


def test_an_unfinished_run_cannot_pass():
    stored = Path(__file__).parent.parent / "data/format-1"
    assert not policybench.compare(stored / "complete", stored / "unfinished").passed


@pytest.mark.parametrize(("replicates", "factor"), [(2, 2.0), (3, 1.25), (5, 1.1)])
def test_a_single_slow_cell_is_caught_with_few_replicates(h100, replicates, factor):
    short, rng, caught = h100[h100["round"] < 16], np.random.default_rng(0), []
    for _ in range(6):
        drawn = rng.permutation(10)[: 2 * replicates].reshape(2, -1)
        base, new = (short[short["replicate"].isin(each)] for each in drawn)
        result = policybench.compare(base, new)
        assert result.passed
        result["caught"] = result["ratio"] * factor > 1 + result["detectable"]
        caught.append(result.groupby(SERIES[:-1])["caught"].any().mean())
    assert np.mean(caught) >= 0.95

    # What it says that it could have caught is just what it would have.
    row = result.nlargest(20, "detectable").tail(1)
    is_slowed = (new[SERIES] == row[SERIES].iloc[0]).all(axis=1)
    needed = ((1 + row["detectable"]) / row["ratio"]).item()
    for scale, passes in ((0.999, True), (1.001, False)):
        slowed = new.assign(time_us=new["time_us"].mask(is_slowed, new["time_us"] * needed * scale))
        assert policybench.compare(base, slowed)["status"].ne("regressed").all() == passes


def test_a_blunt_comparison_says_so(h100):
    def compared(count):
        replicate = h100["replicate"]
        return policybench.compare(h100[replicate < count], h100[replicate >= 10 - count])

    assert "far above the threshold" in compared(2).warnings[0] and not compared(5).warnings
    assert "least slowdown that could have been caught" in compared(5)._repr_html_()


def test_the_order_and_spelling_of_settings_do_not_matter(h100):
    base = h100[h100["kernel"] == "empty"].assign(params="m=2 N=1.0 kind=a b")
    new = base.assign(params="kind=a b n=1 m=2", time_us=base["time_us"] * 3)
    result = policybench.compare(base, new)
    assert counts(result) == {"regressed": 96} and set(result["params"]) == {"kind=a b n=1 m=2"}


def test_samples_mean_the_same_after_csv_or_an_index(script, sweep, tmp_path):
    script()
    run = sweep(kernel="empty", cluster_size="2,4", blocks_per_sm="2,max", sms="all,64")
    run.samples.assign(policy=run.samples["policy"].str.lower()).to_csv(tmp_path / "samples.csv")
    for frame in (pd.read_csv(tmp_path / "samples.csv"), run.samples.set_index(SERIES)):
        for pair in ((run, frame), (frame, run)):
            assert counts(policybench.compare(*pair)) == {"unchanged": 24}
        assert list(policybench.verdicts(frame)["ratio"]) == pytest.approx(
            list(policybench.verdicts(run.samples)["ratio"])
        )


def test_junit_has_bodies_and_times_in_any_encoding(h100):
    from policybench.tracking.ci_formats import comparison_junit

    base = h100[h100["kernel"] == "empty"].assign(kernel="caf\u00e9")
    result = policybench.compare(base, base.assign(time_us=base["time_us"] * 2))
    (suite,) = ElementTree.fromstring(comparison_junit(result.outcome()).encode("cp1252"))
    assert "caf\u00e9" in suite.find("*/failure").text and len(suite.get("time").split(".")[1]) == 3


def test_a_resumed_run_names_both_of_its_drivers(script, sweep):
    script()
    base, new = sweep(out="base"), sweep(out="new")
    later = {"gpu": new.meta["gpu"] | {"driver_version": "999"}, "packages": {}, "git": {}}
    resumed = {"resumed": [{"created": new.meta["created"], **later}]}
    (new.path / "run.json").write_text(json.dumps(new.meta | resumed))
    first = base.meta["gpu"]["driver_version"]
    assert policybench.compare(base, "new").environment == {"driver": f"{first} -> {first}, 999"}
