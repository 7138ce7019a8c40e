"""Policy tables, and the library that puts them into force."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

import policybench
from policybench.api.run import parts_of
from policybench.model.launches import LaunchKey
from policybench.model.policy_table import is_plain, read_table, table_text
from policybench.model.rule import Rule
from policybench.programs.apply import export
from policybench.programs.intercept import library
from policybench.programs.intercept.log import read_logs
from tests.drive import ROOT, finish, start


def rule(blocks=264, policy="LOAD_BALANCING", gpu="Stand-in GPU", symbol="gemm", last=None, **more):
    def key(blocks):
        return LaunchKey(symbol, (blocks, 1, 1), (256, 1, 1), (4, 1, 1), 512)

    return Rule(gpu, key(blocks), policy, last=last and key(last), **more)


TABLE = table_text([rule(remark="0.70\nof its time")])
DAMAGED = [
    TABLE[:-12],
    TABLE.replace("policy = ", "# "),
    TABLE.replace("LOAD_", "LOUD_"),
    TABLE.replace("[264, 1, 1]", "[264, 0, 1]"),
    TABLE.replace("[264, 1, 1]", "[264, 1, 1, 1]"),
    TABLE.replace("512", "-512"),
    TABLE.replace("version = 2", ""),
    TABLE.replace("version = 2", "version = 3"),
    TABLE.replace("[264, ", '["288-252", '),
    TABLE.replace("[264, ", '["252-", '),
    TABLE.replace("[264, ", '["0-288", '),
    TABLE.replace("[256, ", '["128-256", '),
    TABLE.replace("gemm", "ge\0mm"),
    TABLE + "colour = 1\n",
    TABLE + "shared_bytes = 512\n",
    TABLE.replace("gemm", "ge\\\\mm"),
    TABLE.replace("512", "4294967808"),
    TABLE.replace("512", ""),
    TABLE.replace("[264, 1, 1]", "0"),
    TABLE.replace("[[launch]]", "[[launch]]\n[[launch]]"),
    TABLE.replace("512", "512\0"),
    "",
]
DISAGREEING = [
    table_text([rule(252, last=288), rule(264, "SPREAD", last=300)]),
    table_text([rule(), rule(policy="SPREAD", symbol="g*")]),
    table_text([rule(), rule(policy="SPREAD")]),
]


def preloaded(build, steps, **settings):
    """As in a container, with only the library and its settings."""
    environment = {
        f"POLICYBENCH_{name}": str(value) for name, value in {"TABLE": "", **settings}.items()
    }
    environment |= {"LD_PRELOAD": str(build.library), "ASAN_OPTIONS": "verify_asan_link_order=0"}
    done = subprocess.run(
        [build.program, *steps.split()],
        env=environment,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


@pytest.fixture
def table(tmp_path):
    def written(text):
        (tmp_path / "table.toml").write_bytes(text.encode())
        return tmp_path / "table.toml"

    return written


def test_only_the_named_launch_changes_in_streams_and_graphs(build, table):
    seen, said = preloaded(build, "wins ties big graph", TABLE=table(TABLE))
    assert seen["policies"] == [0, 360, 720, 0] and not said


def test_a_table_reads_the_same_however_it_was_saved(build, table):
    edited = TABLE.replace("[264, 1, 1]", "264").replace('"LOAD_BALANCING"', "'load_balancing' # !")
    path = table("\ufeff" + edited.replace("gpu =", "GPU=").replace("\n", "\r\n"))
    assert read_table(path) == [rule()]
    assert preloaded(build, "wins", TABLE=path)[0]["policies"][2] == 180


@pytest.mark.parametrize("text", DAMAGED + DISAGREEING)
def test_a_damaged_table_changes_nothing(build, table, cli, tmp_path, text):
    result = cli(f"apply {table(text)} -- touch {tmp_path}/ran")
    assert (
        result.returncode == 2 and "table.toml" in result.stderr and not (tmp_path / "ran").exists()
    )
    seen, said = preloaded(build, "wins", TABLE=table(text))
    assert seen["policies"][1] == 180
    assert said.endswith("No launch is changed.\n" if text in DAMAGED else "disagree on it.\n")


@pytest.mark.parametrize("other", [rule(gpu="Another GPU"), rule(blocks=8), rule(symbol="gemv")])
def test_a_table_that_does_not_apply_is_said_in_one_line(build, table, other):
    path = table(table_text([other]))
    seen, said = preloaded(build, "wins", TABLE=path)
    result = finish(start({}, "apply", path, "--", build.program, "wins"))
    assert seen["policies"][1] == json.loads(result.stdout)["policies"][1] == 180
    assert said.count("\n") == 1 and "changed nothing" in result.stderr


def test_a_table_cannot_make_a_launch_hang_unless_it_vouches_for_it(build, table):
    for vouches, expected in ((False, [0, 180, 180, 0]), (True, [0, 360, 0, 0])):
        rules = [rule(256, "SPREAD", independent_blocks=vouches), rule(240)]
        seen, said = preloaded(build, "tight cooperative", TABLE=table(table_text(rules)))
        assert seen["policies"] == expected and ("independent_blocks" in said) != vouches


def test_from_watching_to_a_folder_that_needs_no_python(build, watched):
    run, _ = watched("wins ties")
    lines = finish(start({}, "apply", run.path, "--export", "ship")).stdout.splitlines()
    assert Path("ship/policybench.env").read_text().splitlines()[2:] == lines
    printed = subprocess.check_output(
        [build.program, "wins"], env=dict(each.split("=") for each in lines)
    )
    assert json.loads(printed)["policies"][2] == 180
    Path("other.toml").write_text(table_text([rule(8)]))
    assert (
        "holds another table" in finish(start({}, "apply", "other.toml", "--export", "ship")).stderr
    )


def test_a_sweep_of_a_users_kernel_writes_its_clear_wins(script, sweep):
    script()
    run = policybench.sweep(
        ROOT / "examples/01_row_sum.toml", replicates=2, blocks_per_sm=2, progress=False
    )
    (found,) = parts_of(run)[0].policy_table
    assert (found.launch.cluster, found.policy) == ((4, 1, 1), "LOAD_BALANCING")
    assert not parts_of(sweep(replicates=1))[0].policy_table


@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_under_a_sanitizer(sanitized, tmp_path, table, sanitizer):
    build = sanitized(sanitizer)
    steps = "threads lookups fixed edited tight invalid by-dlsym wins per-thread wins pause"
    steps += " steps=60 edits updates tight-updates steals chain-graph chain-threads short-lived"
    steps += " graph-on-new-streams freed foreign-chain"
    seen, said = preloaded(build, steps, CUPTI=build.driver, LOG=tmp_path)
    (log,) = read_logs(tmp_path)
    assert not said and len(log.launches) > 3000 and log.segments
    assert preloaded(build, steps, TABLE=table(TABLE))[0]["work"] == seen["work"]
    for text in DAMAGED:
        preloaded(build, "wins", TABLE=table(text))


def test_a_library_that_wraps_the_driver_too_is_not_called_in_circles(build, table, tmp_path):
    shim = tmp_path / "shim.so"
    flags = ["-shared", "-fPIC", "-ldl", "-o", shim]
    subprocess.run([*library.compiler(), Path(__file__).with_name("shim.c"), *flags], check=True)
    both = replace(build, library=f"{build.library} {shim}")
    assert preloaded(both, "wins", TABLE=table(TABLE))[0]["policies"] == [0, 0, 180, 0]


def test_the_table_lasts_for_a_process_that_outlives_the_command(build, table, tmp_path):
    line = f"(sleep 0.5; {build.program} wins) &"
    process = start({}, "apply", table(TABLE), "--", "sh", "-c", line, cwd=tmp_path)
    assert json.loads(finish(process).stdout)["policies"] == [0, 0, 180, 0]


def test_a_table_of_version_1_is_read_by_python_and_by_the_library(build):
    path = ROOT / "tests/data/format-1/policies.toml"
    assert len(read_table(path)) == 10 and is_plain(path)
    assert "names no launch" in preloaded(build, "wins", TABLE=path)[1]


@pytest.mark.parametrize(
    "text",
    [
        TABLE.replace("512", "5_12"),
        TABLE.replace("[264, 1, 1]", "[\n264,\n]"),
        TABLE.replace("LOAD_BALANCING", "load-balancing"),
    ],
)
def test_an_edited_table_is_readable_once_it_is_exported_again(build, tmp_path, text):
    (path := tmp_path / "policies.toml").write_text(text)
    assert "Export it again" in preloaded(build, "wins", TABLE=path)[1]
    export(path, tmp_path)
    assert preloaded(build, "wins", TABLE=path)[0]["policies"][2] == 180
    assert (tmp_path / "policies.edited-1.toml").read_text() == text


def test_a_table_leaves_a_graphs_cooperative_and_tight_nodes_alone(build, table):
    path = table(table_text([rule(), rule(240), rule(256, "SPREAD")]))
    assert preloaded(build, "mixed-graph", TABLE=path)[0]["policies"] == [360, 0, 360, 0]
