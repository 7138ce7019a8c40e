"""`sweep --against`. On the scripted GPU, a source says how slow it is and what its result is."""

import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest

import policybench

SPEC = """
present = { cluster_size = "4 if batch < 3 else 2" }
replicates = 3
[kernel]
source = "mine.cu"
entry = "mine"
grid = "batch"
params = { batch = "1-4" }
args.y = { dtype = "float32", shape = 8 }
"""


def git(*words, cwd="."):
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    command = ["git", *identity, "-c", "protocol.file.allow=always", *words]
    return subprocess.check_output(command, text=True, cwd=cwd, stderr=subprocess.DEVNULL)


def commit(**files):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    git("add", "-A")
    git("commit", "-m", "change")


@pytest.fixture(autouse=True)
def repository(script, tmp_path, monkeypatch):
    script(reads_sources=True, noise_us=0.02)
    monkeypatch.setenv("POLICYBENCH_CACHE", str(tmp_path / "cache"))
    (tmp_path / "repo").mkdir()
    monkeypatch.chdir(tmp_path / "repo")
    git("init", "-b", "main")
    source = '#include "mine.h"\n__global__ void mine(float* y) {}'
    files = {"spec.toml": SPEC, "mine.cu": source, "mine.h": "SLOWER 1\n"}
    commit(**files, **{".gitattributes": "*.h export-ignore"})


def against(ref="main", spec="spec.toml", **settings):
    return policybench.sweep(spec, against=ref, out="../run", progress=False, **settings)


def test_an_uncommitted_2_percent_fails_in_every_format_and_nothing_is_touched(cli):
    Path("mine.h").write_text("SLOWER 1.02\n")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    result = cli("sweep spec.toml --against main --out ../run")
    assert result.returncode == 1 and "Failed at a threshold of 1%: 4 regressed" in result.stdout
    now = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert {p: b for p, b in now.items() if p.name != "index"} == {
        p: b for p, b in before.items() if p.name != "index"
    }
    assert git("status", "--porcelain") == " M mine.h\n"

    run = policybench.load("../run")
    for given in run, "../run", run.samples:
        assert list(policybench.compare(given)["ratio"]) == pytest.approx([1.02] * 4, abs=0.003)
    assert policybench.compare(run, threshold=0.05).passed
    assert "#### Regressed" in cli("show ../run --format markdown").stdout
    suite = ElementTree.fromstring(cli("compare ../run --format junit").stdout)
    assert len(suite.findall("*/*/failure")) == 4
    assert cli("report ../run -o ../page.html").returncode == 0
    assert "4 regressed" in Path("../page.html").read_text()
    assert len(policybench.history("../run").times) == 4 and policybench.compare(run, run).passed


def test_the_same_machine_code_and_launch_are_not_timed(cli):
    Path("mine.h").write_text("SLOWER 1\n// a comment\n")
    run = against()
    assert run.samples.empty and "Not timed, as their machine code" in str(run)
    assert list(policybench.compare(run)["status"]) == ["unchanged"] * 4
    assert cli("compare ../run").returncode == cli("report ../run -o ../a.html").returncode == 0


def test_a_changed_launcher_is_compared_and_named(script):
    script(reads_sources=True, by_size=True)
    Path("spec.toml").write_text(SPEC.replace("4 if batch < 3", "8 if batch < 2"))
    result = policybench.compare(against()).set_index("batch").sort_index()
    assert list(result["status"]) == ["improved", "regressed", "unchanged", "unchanged"]
    assert result["note"][2] == "cluster 4 -> cluster 2"


def test_results_that_differ_fail():
    Path("mine.h").write_text("RESULT other\n")
    result = policybench.compare(against())
    assert result["fails"].all() and "different results" in result["note"][0]


def test_the_reports_command_names_the_flags_that_were_given(cli):
    Path("sizes.csv").write_text("batch\n1\n2\n")
    Path("spec.toml").write_text(SPEC.replace('params = { batch = "1-4" }', ""))
    commit()
    cli("sweep spec.toml --against main --sizes sizes.csv --out ../run")
    assert cli("report ../run -o ../page.html").returncode == 0
    (flags,) = set(re.findall(r"--against \w+ (.*?)--seed", Path("../page.html").read_text()))
    assert flags == "--sizes=SIZES "


def test_sizes_that_came_and_went():
    Path("spec.toml").write_text(SPEC.replace("1-4", "2-5"))
    run = against()
    result = policybench.compare(run).set_index("batch")
    assert (result["status"][1], result["status"][5]) == ("missing", "added")
    assert (
        not policybench.compare(run).passed and policybench.compare(run, allow_missing=True).passed
    )


def test_a_spec_that_the_base_lacks_is_built_with_its_sources():
    Path("new.toml").write_text(SPEC)
    Path("mine.h").write_text("SLOWER 0.9\n")
    assert set(policybench.compare(against(spec="new.toml"))["status"]) == {"improved"}
    Path("new.toml").write_text(SPEC.replace("mine.cu", "new.cu"))
    Path("new.cu").write_text("")
    with pytest.raises(policybench.UsageError, match=r"(?s)In the base.*nothing to compare"):
        policybench.sweep("new.toml", against="main")


def test_a_folder_and_a_submodule():
    git("clone", ".", "../library")
    git("submodule", "add", "../library", "library")
    commit(**{"spec.toml": SPEC.replace("mine.cu", "library/mine.cu")})
    Path("library/mine.h").write_text("SLOWER 1.5\n")
    assert set(policybench.compare(against())["status"]) == {"regressed"}
    run = policybench.sweep("library/spec.toml", against="../library", out="../other")
    assert set(policybench.compare(run)["status"]) == {"regressed"}


def test_a_submodule_that_is_fetched_later_is_found(monkeypatch):
    git("clone", ".", "../library")
    git("submodule", "add", "../library", "library")
    commit(**{"other.toml": SPEC.replace("mine.cu", "library/mine.cu")})
    git("clone", ".", "../bare")
    monkeypatch.chdir("../bare")
    with pytest.raises(policybench.UsageError, match="no file"):
        against(spec="other.toml")
    git("submodule", "update", "--init")
    assert policybench.compare(against(spec="other.toml")).passed


def test_a_kernel_whose_base_does_not_compile_cannot_pass_beside_one_that_does():
    first = SPEC.replace("[kernel]", "[[kernel]]")
    second = first[first.index("[[") :].replace("mine", "second")
    commit(**{"spec.toml": first + second, "second.cu": "#error"})
    Path("second.cu").write_text("SLOWER 3")
    with pytest.raises(policybench.UsageError, match=r"In the base version: second\.cu"):
        against()


def test_the_new_version_does_not_stand_in_for_a_base_that_stops_launching():
    commit(**{"mine.h": "UNLAUNCHABLE_LATER\n"})
    Path("mine.h").write_text("SLOWER 1.02\n")
    result = policybench.compare(against())
    assert result["fails"].all() and "in the base, it does not fit" in result["note"][0]


def test_a_present_launch_with_another_tile_is_the_same_series():
    spec = SPEC.replace('"1-4"', '"1-4", tile = [64, 128]').replace('2" }', '2", tile = 64 }')
    commit(**{"spec.toml": spec})
    Path("spec.toml").write_text(spec.replace("tile = 64", "tile = 128"))
    Path("mine.h").write_text("SLOWER 1.5\n")
    assert list(policybench.compare(against())["status"]) == ["regressed"] * 4


def test_a_present_launch_that_names_no_policy_has_the_baseline():
    target = 'present = { rows = 8 }\nreplicates = 2\ntarget = "f.py:make"'
    commit(**{"f.py": "def make(rows=4):\n    return lambda: [('k', 4)]", "f.toml": target})
    assert set(against(spec="f.toml").samples["policy"]) == {"UNSET"}
    commit(**{"spec.toml": f'baseline = "SPREAD"{SPEC}'})
    assert policybench.sweep("spec.toml", against="main").meta["spec"]["policy"] == ["SPREAD"]


def test_a_policy_that_follows_the_size_must_be_compared_under_each():
    policy = """policy = "'SPREAD' if batch < 2 else 'DEFAULT'", """
    commit(**{"spec.toml": SPEC.replace("present = { ", "present = { " + policy)})
    with pytest.raises(policybench.UsageError, match="add --policy"):
        policybench.sweep("spec.toml", against="main")
    Path("mine.h").write_text("SLOWER 1.5\n")
    result = policybench.compare(against(policy="default,spread"))
    assert list(result["status"]) == ["regressed"] * 8


def test_a_ref_that_is_not_there_names_the_fix(monkeypatch):
    with pytest.raises(policybench.UsageError, match="neither a folder nor a git ref"):
        against("--mian")
    commit(other="")
    git("clone", "--depth", "1", f"file://{Path.cwd()}", "../shallow")
    monkeypatch.chdir("../shallow")
    with pytest.raises(policybench.UsageError, match="git fetch --unshallow"):
        against("HEAD~1")


def test_an_absolute_path_cannot_make_the_base_the_new_version():
    commit(**{"spec.toml": SPEC.replace('"mine.cu"', f'"{Path.cwd()}/mine.cu"')})
    with pytest.raises(policybench.UsageError, match="built with the new version's"):
        against()


TARGET = "import mylib\ndef make():\n    return lambda: [('k', mylib.CLUSTER)]\n"


def test_each_process_imports_its_own_tree(monkeypatch):
    commit(**{"bench/f.py": TARGET, "src/mylib.py": "CLUSTER = 4"})
    Path("src/mylib.py").write_text("CLUSTER = 8")
    monkeypatch.syspath_prepend("src")
    run = against(spec=None, target="bench/f.py:make", replicates=2)
    assert list(policybench.compare(run)["note"]) == ["cluster 4 -> cluster 8"]
    assert set(run.versions["imports"]) == {"bench/f.py\nsrc/mylib.py"}
    assert set(run.samples.groupby("version")["replicate"].nunique()) == {2}
    assert not list(Path().rglob("__pycache__"))


def test_a_base_that_imports_the_new_tree_fails():
    sneaks = f"import sys; sys.path.insert(0, {str(Path('elsewhere').absolute())!r})\n"
    commit(**{"f.py": sneaks + TARGET, "elsewhere/mylib.py": "CLUSTER = 4"})
    result = policybench.compare(against(spec=None, target="f.py:make", replicates=2))
    assert not result.passed and "not from its own version" in result["note"][0]


def test_recorded_builds():
    samples = pd.read_parquet(Path(__file__).parents[1] / "data/h100-two-builds.parquet")

    def compared(build):
        version = samples["build"].astype(str).map({"old": "base", build: "new"})
        return policybench.compare(samples.assign(version=version).dropna().drop(columns="build"))

    assert compared("same").passed
    slowed = compared("plus 2%").query("ratio > 1.015")
    assert len(slowed) > 70 and slowed["fails"].mean() >= 0.9


def test_a_target_opens_its_own_versions_files():
    reads = "def make():\n    return lambda n=int(open('cluster.txt').read()): [('k', n)]\n"
    commit(**{"f.py": reads, "cluster.txt": "4"})
    Path("cluster.txt").write_text("8")
    run = against(spec=None, target="f.py:make", replicates=2)
    assert list(policybench.compare(run)["note"]) == ["cluster 4 -> cluster 8"]


def test_an_installed_copy_cannot_stand_for_a_package_that_changed(tmp_path, monkeypatch):
    for folder in tmp_path / "site-packages/mylib", Path("packages/mine/src/mylib"):
        folder.mkdir(parents=True)
        (folder / "__init__.py").write_text("CLUSTER = 4")
    commit(**{"f.py": TARGET})
    (folder / "__init__.py").write_text("CLUSTER = 8")
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    result = policybench.compare(against(spec=None, target="f.py:make", replicates=2))
    assert not result.passed and "not from its own version" in result["note"][0]
