from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex

import policybench
from policybench import plots
from policybench.report.figures.style import policy_style
from tests.drive import ROOT

REFERENCE = ROOT / "results/reference"
CELL = {"kernel": "fma", "cluster_size": 4, "blocks_per_sm": 2, "waves": 1}


def panels(figure):
    return [axes for axes in figure.axes if axes.get_label() != "<colorbar>"]


def test_the_heatmap_has_a_panel_for_each_gpu_on_one_scale(reference):
    figure = plots.heatmap(reference, kernel="histogram", waves=1, policy="load_balancing")
    first, second = panels(figure)
    assert "H100" in first.get_title() and "H200" in second.get_title()
    scales = [axes.collections[0].norm for axes in (first, second)]
    assert scales[0] is scales[1] and scales[0](1) == pytest.approx(0.5)
    looks = {(text.get_text() == "skip", text.get_weight()) for text in first.texts}
    assert looks == {(True, "normal"), (False, "normal"), (False, "bold")}


def test_six_gpus_from_another_harness(h100):
    fma = h100.query("kernel == 'fma' and waves == 1 and replicate < 3")
    six = pd.concat([fma.assign(gpu=f"GPU {number}") for number in range(6)])
    assert len(panels(plots.heatmap(six, policy="LOAD_BALANCING"))) == 6
    assert len(panels(plots.heatmap(policybench.verdicts(six), policy="SPREAD"))) == 6
    assert len(panels(plots.along(six, blocks_per_sm=2))) == 6
    assert len(panels(plots.gpu_against_gpu(six))) == 5
    assert len(panels(plots.distribution(six, cluster_size=4, blocks_per_sm=2))) == 6


def test_lines_show_the_stored_times_in_each_policys_colour(reference):
    figure = plots.along(
        reference, kernel="read", blocks_per_sm=2, waves=1, gpu="h200", y="throughput"
    )
    (axes,) = panels(figure)
    rows = reference.runs[1].summary.query("kernel == 'read' and blocks_per_sm == 2 and waves == 1")
    dots = axes.collections[-1]
    drawn = zip(dots.get_offsets()[:, 1], map(to_hex, dots.get_facecolors()), strict=True)
    colours = [policy_style(policy)["color"].lower() for policy in rows["policy"]]
    assert axes.get_ylabel() == "GB/s"
    assert sorted(drawn) == sorted(zip(rows["throughput"], colours, strict=True))


def test_an_axis_that_is_not_drawn_gets_panels_or_an_error(reference):
    assert len(panels(plots.along(reference, kernel="fma", waves=1))) == 2 * 4
    with pytest.raises(
        policybench.UsageError, match=r"Choose a value for some of: .*kernel.*waves"
    ):
        plots.along(reference)
    with pytest.raises(policybench.UsageError, match="one of: empty, fma"):
        plots.heatmap(reference, kernel="nope")


def test_two_modes_show():
    times = np.r_[np.full(90, 27.0), np.full(10, 42.0)]
    frame = pd.DataFrame(
        {"time_us": times, "policy": "DEFAULT", "replicate": 0, "round": range(100)}
    )
    heights = panels(plots.distribution(frame))[0].patches[0].get_data().values
    assert heights[0] > heights[-1] > 0.2 and not heights[1:-1].any()


def test_the_placement_chart_draws_every_block(reference):
    for figure in (
        plots.placement(reference, **CELL),
        plots.placement(reference.runs[0].traces, cell=100),
    ):
        drawn = [
            sum(len(each.get_paths()) for each in axes.collections[:2]) for axes in panels(figure)
        ]
        assert set(drawn) == {264}


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ("--where kernel=gemv --where waves=1", "a.png"),
        (
            "--plot along --x waves --where kernel=fma --where cluster_size=4,8",
            "b.SVG",
        ),
        ("--plot gpu-against-gpu --y time_us", "c.png"),
        ("--plot distribution --where cell=100", "d.png"),
        ("--plot placement --where gpu=H200", "e.svg"),
    ],
)
def test_files_from_the_command_line(cli, tmp_path, flags, name):
    assert cli(f"report {REFERENCE} {flags} -o {tmp_path / name}").returncode == 0
    assert Path(tmp_path / name).read_bytes()[:5] == (b"\x89PNG\r" if "png" in name else b"<?xml")


@pytest.mark.parametrize(
    "flags", ["-o x.pdf", "-o x.html --plot along", "-o x.png --plot pie", "-o x.png --x waves"]
)
def test_bad_requests(cli, flags):
    assert cli(f"report {REFERENCE} {flags}").returncode == 2


def test_along_a_kernels_own_parameter(script, sweep):
    script()
    run = sweep(kernel="skew", cluster_size=4, params={"iterations": [512, 64], "factor": [2, 4]})
    (axes,) = panels(plots.along(run, "iterations", factor=4))
    assert [label.get_text() for label in axes.get_xticklabels()] == ["64", "512"]
    assert len(panels(plots.along(run, "iterations"))) == 2


def test_a_functions_heatmap_shows_the_ratio_of_its_verdict(script):
    script(step_us=100)
    run = policybench.measure(lambda: [("gemm", 4)])
    texts = {text.get_text() for axes in policybench.plots.heatmap(run).axes for text in axes.texts}
    assert any("0.70" in text for text in texts) and not any("0.95" in text for text in texts)
