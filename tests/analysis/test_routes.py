"""A result is the same by whichever command or function it is reached."""

import json
import shutil

import pandas as pd
import pytest

import policybench
from policybench.store import files
from policybench.store.writer import RunWriter
from tests.drive import ROOT

STORED = ROOT / "tests/data/format-1"
JUDGED = ["policy", "ratio", "ratio_low", "ratio_high", "verdict"]

pytestmark = pytest.mark.filterwarnings("ignore:One replicate only")


def test_each_run_is_judged_as_its_kind_is_whatever_it_is_loaded_with():
    paths = [STORED / name for name in ("complete", "watched", "tuned")]
    alone = pd.concat([policybench.verdicts(policybench.load(path)) for path in paths])
    together = policybench.verdicts(policybench.load(paths))
    pd.testing.assert_frame_equal(together[JUDGED], alone[JUDGED].reset_index(drop=True))
    assert "faster" in set(together["verdict"])


def test_a_run_and_its_samples_get_the_same_verdicts(script, sweep):
    script()
    run = sweep(kernel="fma,read", cluster_size="1,2,4,8", replicates=3)
    for judged in (policybench.verdicts(run), policybench.verdicts(run.samples)):
        own = judged.query("policy != 'CONTROL'").merge(
            run.verdicts, on=["kernel", "cluster_size", "policy"]
        )
        assert len(own) == len(run.verdicts)
        assert list(own["ratio_low_x"]) == pytest.approx(list(own["ratio_low_y"]), rel=1e-9)


@pytest.mark.parametrize("version", [1, 2])
def test_history_leaves_out_a_stall_as_show_does(script, sweep, monkeypatch, version):
    append = RunWriter.append

    def with_a_stall(writer, measurement):
        if (measurement.cell, measurement.replicate) == (0, 0):
            measurement.times_us[0][0] = 1000.0
        append(writer, measurement)

    script()
    monkeypatch.setattr(RunWriter, "append", with_a_stall)
    run = sweep(out="runs/one")
    if version == 1:  # whose stored means counted the stall
        as_version_1(run)
    times = policybench.history("runs").times.astype({"policy": str})
    both = times.merge(run.summary, on=["cluster_size", "policy"])
    assert "Left out as stalls" in str(run) and len(both) == len(run.summary)
    assert list(both["time_us_x"]) == pytest.approx(list(both["time_us_y"]))


def as_version_1(run):
    means = run.samples.groupby(["cell", "policy"])["time_us"].agg(time_us="mean", error_us="sem")
    meta = files.read_meta(run.path)
    files.write_table(run.path, "means", means.reset_index(), meta.id)
    document = meta.updated(format_version=1, checksums={}).as_dict()
    (run.path / "run.json").write_text(json.dumps(document))


def test_a_folder_of_links_to_runs_is_a_folder_of_runs(tmp_path):
    links = tmp_path / "links"
    shutil.copytree(STORED / "complete", links / "real")
    for name, target in {"a": links / "real", "tuned": STORED / "tuned", "loop": links}.items():
        (links / name).symlink_to(target)
    assert [run.path.name for run in policybench.load(links).runs] == ["real", "tuned"]
    assert sorted(policybench.history(links).runs["run"]) == ["real", "tuned"]
