"""Problem sizes in a spec, and as columns."""

import time
from pathlib import Path

import pandas as pd
import pytest

import policybench
from policybench import plots
from policybench.api.run import parts_of
from policybench.measuring.planning import cells_of, plan
from policybench.measuring.request import make_request, stored_request
from policybench.model import arithmetic
from policybench.model.sizes import size_rows
from policybench.report.html.page import report_html

KERNEL = {
    "code": "__global__ void mine(float* y) {}  // names that sizes may have: n grid rate kind",
    "entry": "mine",
    "grid": "batch",
    "bytes": "4 * batch",
    "args": {"y": {"dtype": "float32", "shape": "batch"}},
}
ONE = {"kernel": KERNEL, "cluster_size": 2, "blocks_per_sm": "max", "replicates": 2, "rounds": 4}
SIZES = [{"batch": batch, "n": n} for batch in (1, 4, 16, 64) for n in (1024, 4096)]


def cells(**settings):
    return cells_of(make_request(ONE, settings))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("batch,n,weight\n1,8192,0.5\n32,16384,2\n", "utf-8"),
        ("batch, n ,Weight\r\n1,8192,0.5\r\n,,\r\n\r\n32,16384,2\r\n,,\r\n", "utf-8-sig"),
        ("Größen von März;;\nbatch;n;weight\n1;8192;0,5\n32;16384;2\n", "cp1252"),
        ("Sizes\n\n\tbatch\tn\tweight\n\t1\t8192\t0.5\n\t32.0\t16384\t2\n", "utf-16"),
        ('batch,n,weight\n1,"8,192",0.5%\n32,"16,384",2%\n', "utf-8"),
    ],
)
def test_a_csv_reads_as_spreadsheets_save_it(tmp_path, text, encoding):
    (tmp_path / "sizes.csv").write_text(text, encoding, newline="")
    assert size_rows("sizes.csv", tmp_path) == [
        {"batch": 1, "n": 8192, "weight": 0.5},
        {"batch": 32, "n": 16384, "weight": 2},
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2\n3,4\n", "name above every column"),
        ("batch,n\n1,2\n3,\n", "size 2 has no value for n"),
        ("batch,n\n1,2\n1,8,192\n", "no heading"),
        ("batch;n\n1;8.192\n", "whole number or a fraction"),
        ("batch,batch\n1,2\n", "one name"),
        ("batch,weight\n1,-2\n", "weight of size 1"),
    ],
)
def test_an_unclear_csv_names_the_cause(tmp_path, text, cause):
    (tmp_path / "sizes.csv").write_text(text)
    with pytest.raises(policybench.UsageError, match=cause):
        size_rows("sizes.csv", tmp_path)


def test_sizes_are_crossed_with_params_and_not_with_each_other():
    kernel = {**KERNEL, "params": {"k": [1, 2]}}
    sizes = pd.DataFrame({"Batch": [1, 2], "n": [10, 20]})
    listed = [cell.row()["params"] for cell in cells(kernel=kernel, sizes=sizes)]
    assert listed == [f"batch={b} n={10 * b} k={k}" for b in (1, 2) for k in (1, 2)]


def test_a_range_has_a_step():
    kernel = {**KERNEL, "params": {"batch": {"from": 1000, "to": 4096, "multiple_of": 1024}}}
    assert [dict(c.params)["batch"] for c in cells(kernel=kernel)] == [1024, 2048, 3072, 4096]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("8 if n <= 32 else 4 if n < 128 else 2", 4),
        ("1 < n <= 64 and not n % 2", True),
        ("n == 1 or kind != 'half'", False),
        ("1 if n else 1 / 0", 1),
    ],
)
def test_conditions(text, value):
    assert arithmetic.evaluate("x", text, {"n": 64, "kind": "half"}) == value


@pytest.mark.parametrize("text", ["__import__('os')", "n.real", "[n][0]", "'a' * 3", "n is n"])
def test_an_expression_is_never_run(text):
    with pytest.raises(policybench.UsageError):
        arithmetic.evaluate("x", text, {"n": 1})


def test_the_launch_follows_the_size_and_an_impossible_cell_is_skipped(script):
    script()
    launch = {"cluster_size": "32 // batch", "block_size": "min(n // 8, 256)"}
    run = policybench.sweep(ONE, sizes=SIZES, where="n > batch * 64", **launch, progress=False)
    ok = run.cells.query("status == 'ok'")
    assert set(zip(ok["batch"], ok["cluster_size"], ok["block_size"], strict=True)) == {
        (4, 8, 128),
        (4, 8, 256),
        (16, 2, 256),
    }
    reasons = " ".join(run.cells.query("status == 'skipped'")["reason"])
    assert "does not meet where" in reasons and "32 is not allowed" in reasons
    again = stored_request(parts_of(run)[0].meta)
    assert [cell.row()["params"] for cell in cells_of(again)] == list(run.cells["params"])
    with pytest.raises(policybench.UsageError, match="No cell is left"):
        policybench.sweep(ONE, sizes=SIZES, where="n < 0")


def test_every_table_has_typed_columns(script):
    script(plots=True)
    sizes = [{"batch": 2, "grid": 3, "rate": 0.5, "kind": "a b", "weight": w} for w in (1, 2)]
    first, second = (policybench.sweep(ONE, sizes=sizes, out=f"runs/{n}") for n in "ab")
    for table in first.samples, first.verdicts, first.best, pd.read_csv("runs/a/summary.csv"):
        row = table.iloc[0]
        assert (row["batch"], row["param_grid"], row["rate"], row["kind"]) == (2, 3, 0.5, "a b")
        assert row["weight"] == 3 and table["batch"].dtype == "int64"
    assert set(policybench.compare(first, second)["batch"]) == {2}
    assert set(policybench.history("runs").times["rate"]) == {0.5}
    assert set(policybench.load("runs").summary["run"]) == {"runs/a", "runs/b"}
    assert policybench.verdicts(first.samples)["batch"].eq(2).all()


def test_a_function_is_timed_where_it_launches_no_cluster(script):
    script()
    Path("f.py").write_text("def make(batch):\n    return lambda: [('k', 4 * (batch > 1))]\n")
    target = {"function": "f.py:make", "bytes": "batch", "sizes": [{"batch": 1}, {"batch": 2}]}
    run = policybench.sweep(target=target, replicates=2, progress=False)
    assert list(run.cells["status"]) == ["ok", "ok"] and set(run.summary["unit"]) == {"GB/s"}


def test_plots_along_a_size(script):
    script(by_size=True, cards=(0, 1), plots=True)
    settings = {"sizes": SIZES, "policy": "DEFAULT", "device": "all", "out": "run"}
    run = policybench.sweep(ONE, cluster_size=[2, 8], **settings)
    figure = plots.along(run, "batch", n=1024)
    assert [axes.get_xscale() for axes in figure.axes] == ["log", "log"]
    assert [text.get_text() for text in figure.legends[0].texts] == ["cluster 2", "cluster 8"]
    dots = plots.winners(run, "batch", "n").axes[0].collections[-1]
    by_batch = dict(zip(dots.get_offsets()[:, 0], map(tuple, dots.get_facecolors()), strict=True))
    assert by_batch[1] == by_batch[16] != by_batch[64]
    assert "By problem size" in report_html(parts_of(run))
    assert {p.name for p in Path("run/plots").iterdir()} == {"mine-along.png", "mine-winners.png"}
    follows = policybench.sweep(ONE, cluster_size="8 if batch < 9 else 2", sizes=SIZES)
    assert len(plots.along(follows, "batch", n=1024).legends[0].texts) == 3  # the policies


def test_2000_sizes_plan_in_seconds_with_each_build_once(compiler):
    kernel = {**KERNEL, "entry": "mine<{cluster_size}>"}
    kernel["code"] = "template <int> __global__ void mine(float* y) {}"
    sizes = [{"batch": batch} for batch in range(1, 2001)]
    began_s = time.process_time()
    request = make_request(ONE, {"kernel": kernel, "sizes": sizes, "cluster_size": [2, 4]})
    planned, compiled = plan(request, (9, 0))
    assert (len(planned), len(compiled)) == (4000, 2) and time.process_time() - began_s < 10


def test_a_flag_picks_from_the_sizes_of_a_spec_or_replaces_its_params():
    listed = {"kernel": "rmsnorm", "sizes": [{"rows": 8}, {"rows": 16}, {"rows": 32}]}
    picked = make_request(listed, {"params": {"rows": "16-64"}}).spec
    assert [size["rows"] for size in picked.sizes] == [16, 32]
    crossed = {"kernel": "rmsnorm", "params": {"rows": [1, 2]}}
    assert list(make_request(crossed, listed).spec.sizes) == listed["sizes"]
    with pytest.raises(policybench.UsageError, match="none of the sizes"):
        make_request(listed, {"params": {"rows": 7}})
    with pytest.raises(policybench.UsageError, match="Leave one of them out"):
        make_request(listed | crossed, {})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rows,cols\n1,4096\n", "does not use cols"),
        ("rows,columns,count\n1,4096,100\n", "does not use count.* weight"),
        ("rows,columns\n1,1.31E+05\n", "may have been rounded"),
        (",rows,columns\n0,1,4096\n", "a name above every column"),
    ],
)
def test_a_csv_that_would_be_misread_is_refused(tmp_path, text, message):
    (tmp_path / "sizes.csv").write_text(text)
    example = Path(__file__).parents[2] / "examples/08_heuristic.toml"
    with pytest.raises(policybench.UsageError, match=message):
        make_request(example, {"sizes": tmp_path / "sizes.csv"})
