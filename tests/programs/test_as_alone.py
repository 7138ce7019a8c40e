"""Under `watch` and `apply`, a program behaves as it does alone."""

import shutil
import subprocess

import pytest

import policybench
from policybench.api.run import parts_of
from policybench.model.policy_table import table_text
from policybench.programs.intercept import library
from policybench.programs.intercept.program import preloading
from policybench.programs.watch.from_logs import NothingTimed
from tests.programs.test_apply import preloaded, rule


@pytest.fixture
def table(tmp_path):
    def written(*rules):
        (tmp_path / "table.toml").write_text(table_text(rules))
        return tmp_path / "table.toml"

    return written


@pytest.fixture(params=["watch", "apply"])
def settings(request, build, table, tmp_path):
    if request.param == "watch":
        return {"CUPTI": build.driver, "LOG": tmp_path}
    return {"TABLE": table(rule()), "LOG": tmp_path}


@pytest.fixture
def compiled(tmp_path):
    def compile_(name, code, *flags):
        shared = ["-shared", "-fPIC", f"-Wl,-soname,{name}"] if name.endswith(".so") else []
        linked = [f"-L{tmp_path}", f"-Wl,-rpath,{tmp_path}", *flags, "-ldl"]
        command = [*library.compiler(), "-xc", "-", "-xnone", *shared, *linked, "-o", name]
        subprocess.run(command, input=code, text=True, check=True, cwd=tmp_path)
        return tmp_path / name

    return compile_


@pytest.fixture
def output_is_as_alone(build, settings):
    def check(program, expected):
        for environment in None, preloading(build.library, settings):
            done = subprocess.run(program, env=environment, capture_output=True, timeout=20)
            assert (done.returncode, done.stdout.decode()) == (0, expected)

    return check


def test_a_graphs_launches_stay_in_order_on_streams_that_share_a_handle(build, table, tmp_path):
    seen, _ = preloaded(build, "graph-on-new-streams", CUPTI=build.driver, LOG=tmp_path)
    assert seen["overlaps"] == 0 and seen["policies"][2] > 100
    spread = table(rule(policy="SPREAD", independent_blocks=True))
    seen, _ = preloaded(build, "balanced-graph-on-new-streams", TABLE=spread)
    assert seen["overlaps"] == 0 and seen["policies"][1] == 600


def test_a_graphs_memory_may_be_freed_after_its_last_launch(build, settings):
    assert preloaded(build, "freed", **settings)[0]["executables"] == 0


def test_a_stream_is_touched_only_while_the_program_uses_it(watched):
    run, seen = watched("one-stream-at-a-time")
    assert run.meta["program"]["exit_statuses"] == [0] and seen["events"] > 200


@pytest.mark.parametrize("wait", ["context", "event"])
@pytest.mark.parametrize("steps", ["chain", "chain-graph"])
def test_a_wait_that_names_no_stream_still_ends_a_timed_window(watched, wait, steps):
    run, _ = watched(f"between={wait} {steps}")
    assert list(run.verdicts["verdict"]) == ["faster", "slower", "same"]
    assert parts_of(run)[0].saving.share == pytest.approx(4 / 60.3, abs=0.005)


def test_a_launch_is_on_the_gpu_of_its_stream(build, table, watched, monkeypatch):
    monkeypatch.setenv("STAND_IN", "two-models")
    run, _ = watched("foreign-chain")
    assert set(run.verdicts["gpu"]) == {"Another GPU"} and "faster" in set(run.verdicts["verdict"])
    for gpu, changed in ("Another GPU", "600"), ("Stand-in GPU", "0"):
        environment = preloading(build.library, {"TABLE": table(rule(gpu=gpu))})
        printed = subprocess.check_output([build.program, "foreign-wins"], env=environment)
        assert printed.decode().split(", ")[2] == changed


def test_a_profiler_with_its_own_copy_of_cupti_works(build, watched, tmp_path):
    copy = shutil.copy(build.driver, tmp_path / "libcupti-of-the-program.so")
    run, _ = watched(f"wins profiler={copy}")
    assert run.meta["program"]["exit_statuses"] == [0] and "profiler of its own" in str(run)


def test_so_does_one_that_is_linked_to_its_copy(build, compiled, tmp_path):
    compiled("libcupti-other.so", "int cuptiSubscribe() { return 39; }")
    plugin = "int cuptiSubscribe(); int profile() { return cuptiSubscribe(); }"
    compiled("libplugin.so", plugin, "-lcupti-other")
    code = f"""#include <dlfcn.h>
    int main() {{
      ((int (*)(int))dlsym(dlopen("{build.driver}", RTLD_NOW), "cuInit"))(0);
      return ((int (*)())dlsym(dlopen("libplugin.so", RTLD_LAZY), "profile"))();
    }}"""
    environment = preloading(build.library, {"CUPTI": build.driver, "LOG": tmp_path})
    assert subprocess.run([compiled("program", code)], env=environment).returncode == 0


@pytest.mark.parametrize("holder", ["program", "libprofiler.so"])
def test_cupti_is_left_to_a_profiler_that_has_it_linked_in(build, compiled, script, holder):
    data = 'struct { char before[99999], name[99]; } static_cupti = {"", ".hopperTraceKernelEnd"};'
    main = "int cuInit(unsigned); int main() { return cuInit(0); }"
    if holder == "program":
        program = compiled("program", data + main, build.driver)
    else:
        profiler = compiled(holder, data)
        program = compiled("program", main, build.driver, "-Wl,--no-as-needed", profiler)
    script(cupti_path=str(build.driver))
    command = ["env", f"LD_LIBRARY_PATH={build.driver.parent}", program]
    with pytest.raises(NothingTimed, match=f"{holder} has CUPTI linked in statically"):
        policybench.watch(command)


LOADER = """
int (*cuInit)(unsigned);
static int loaded(unsigned flags) { return 7; }
%s void load(void) { if (!cuInit) cuInit = loaded; }
int use(void) { load(); return cuInit(0); }
"""
CALLS_USE = '#include <stdio.h>\nint use(void); int main() { printf("%d", use()); }'
OPENS_USE = """#include <dlfcn.h>
#include <stdio.h>
int main() { printf("%d", ((int (*)())dlsym(dlopen("libuser.so", RTLD_LAZY), "use"))()); }
"""


@pytest.mark.parametrize("loader", [LOADER % "", LOADER % "__attribute__((constructor))"])
def test_a_library_may_have_a_variable_called_cuinit(compiled, output_is_as_alone, loader):
    compiled("libuser.so", loader, "-Wl,-z,relro,-z,now")
    output_is_as_alone(compiled("linked", CALLS_USE, "-luser"), "7")
    output_is_as_alone(compiled("opening", OPENS_USE), "7")
    code = "extern int (*cuInit)(unsigned); void load(void);\n#include <stdio.h>\n"
    code += 'int main() { load(); printf("%d", cuInit(0)); }'
    output_is_as_alone(compiled("copying", code, "-luser"), "7")


def test_a_library_may_have_its_own_stub_of_a_drivers_function(compiled, output_is_as_alone):
    compiled("libstub.so", "int cuInit(unsigned flags) { return 7; }")
    compiled("libuser.so", "int cuInit(unsigned); int use() { return cuInit(0); }", "-lstub")
    output_is_as_alone(compiled("opening", OPENS_USE), "7")


def test_what_is_not_loaded_is_not_found(compiled, output_is_as_alone):
    code = """#define _GNU_SOURCE
    #include <dlfcn.h>
    #include <stdio.h>
    int cuInit(unsigned) __attribute__((weak));
    int main() {
      const char *names[] = {"cuptiSubscribe_v2", "cuInit"};
      void *scopes[] = {RTLD_DEFAULT, RTLD_NEXT, dlopen(NULL, RTLD_LAZY)};
      for (int i = 0; i < 6; i++) printf("%d", dlsym(scopes[i / 2], names[i % 2]) || !dlerror());
      printf("%d", cuInit != NULL);
    }"""
    output_is_as_alone(compiled("program", code, "-fPIE", "-pie"), "0000000")


def test_main_may_end_with_pthread_exit(build, output_is_as_alone):
    output_is_as_alone([build.program, "wins", "ends-thread"], "{}\n")


def test_nothing_is_changed_once_an_unloading_could_go_unseen(build, table):
    seen, said = preloaded(build, "wins newer-unload wins", TABLE=table(rule()))
    assert seen["policies"] == [0, 180, 180, 0] and "cuModuleUnload cannot be seen" in said


@pytest.mark.parametrize(("driver", "changed"), [("", 90), ("grid-in-clusters", 0)])
def test_a_grid_that_may_count_clusters_is_not_spread(watched, monkeypatch, driver, changed):
    monkeypatch.setenv("STAND_IN", driver)
    assert watched("fixed-64")[1]["policies"][1] == changed
