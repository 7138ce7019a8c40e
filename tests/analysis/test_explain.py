from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import policybench
from policybench.analysis.explain import Case, cause_of
from policybench.measuring.tracing import summarize
from policybench.model.measurement import KEPT_TRACES, pack_trace, unpack_trace

EVEN = {
    "resident_blocks": 264,
    "waves_needed": 1,
    "sms_used": 132,
    "most_blocks_on_one_sm": 2,
    "doubled_up": 0,
    "last_start_us": 0.2,
    "mean_block_us": 19,
    "longest_block_us": 20,
    "busiest_sm_us": 40,
    "span_us": 20,
}


def cause(slow, fast=()):
    sides = (SimpleNamespace(policy=p, **EVEN | dict(s)) for p, s in (("A", slow), ("B", fast)))
    return cause_of(Case(*sides, gap_us=10, blocks=264, cluster_size=4, sm_count=132))[0]


def test_a_trace_is_summed_up():
    # Two clusters of two on four SMs: one doubles up on SM 0, the other starts late on 1 and 2.
    trace = np.array([[0, 0, 1000], [0, 0, 2000], [1, 1500, 4000], [2, 1500, 2000]])
    figures = {name: values.item() for name, values in summarize(trace[None], 2, 4).items()}
    assert figures == {
        "sms_used": 3,
        "most_blocks_on_one_sm": 2,
        "doubled_up": 0.5,
        "idle_tail": 0.5,
        "first_wave_blocks": 2,
        "last_start_us": 1.5,
        "mean_block_us": 1.5,
        "longest_block_us": 2.5,
        "busiest_sm_us": 3,
        "span_us": 4,
    }
    assert (unpack_trace(pack_trace(trace)) == trace).all()


@pytest.mark.parametrize(
    ("slow", "fast", "expected"),
    [
        ({"waves_needed": 2}, {}, "extra wave"),
        ({"most_blocks_on_one_sm": 3}, {}, "fuller SM"),
        ({"longest_block_us": 30, "busiest_sm_us": 60}, {}, "piled-up work"),
        ({"last_start_us": 10}, {"doubled_up": 0.4}, "waiting for room"),
        ({"last_start_us": 10, "longest_block_us": 0.1}, {}, "launch rate"),
        ({}, {}, "unexplained"),
        ({}, {"waves_needed": 2, "most_blocks_on_one_sm": 3}, "unexplained"),
        ({"waves_needed": 2, "span_us": 20}, {}, "unexplained"),
        ({"mean_block_us": 29, "longest_block_us": 30, "busiest_sm_us": 60}, {}, "unexplained"),
    ],
)
def test_a_cause_must_point_the_right_way(slow, fast, expected):
    assert cause({"span_us": 30} | slow, fast) == expected


def test_the_command(script, sweep, cli):
    script()
    sweep(out="run", baseline="spread", replicates=3)
    text = cli("explain run").stdout
    assert (
        "SPREAD fits 248 of the 264 blocks at once and leaves 8 SMs idle, so it needs a second "
        "wave; LOAD_BALANCING fits all 264." in text
    )
    assert "does not account for this" in text and "DEFAULT behaved like SPREAD." in text
    assert cli("explain run --cell 1").returncode == 0 and Path("cell-1.png").exists()
    assert cli("explain run -o chart.svg --format json").stdout.startswith("[")
    assert "<svg" in Path("chart.svg").read_text()
    assert cli("explain run --cell 9").returncode == 2


def test_an_untraced_cell_is_explained_by_capacity_alone(script, sweep):
    script()
    run = sweep(launch="graph", replicates=3)
    assert run.traces.empty and list(run.explanations["cause"]) == ["extra wave", "unexplained"]


def test_a_large_run_keeps_only_its_most_telling_traces(script, sweep):
    script()
    run = sweep(cluster_size=[2, 4], waves=np.linspace(0.1, 1, 70), replicates=1)
    traced = run.cells[run.cells["cell"].isin(run.traces["cell"])]
    assert len(traced) == KEPT_TRACES and set(traced["cluster_size"]) == {4}
    is_traced = run.placement.groupby("cell")["sms_used"].count() > 0
    assert set(run.explanations["cell"]) <= set(is_traced.index[is_traced]) < set(run.cells["cell"])
    with pytest.raises(policybench.UsageError, match="no trace of cell 0"):
        policybench.plots.placement(run, cell=0)
