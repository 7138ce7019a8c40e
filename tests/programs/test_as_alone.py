"""Under `watch` and `apply`, a program behaves as it does alone."""

import shutil
import subprocess
from pathlib import Path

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


PRELUDE = """
#include <cuda.h>
#include <cupti.h>
#include <dlfcn.h>
#include <stdio.h>
#include "stand_in.h"
static int work = 1, spill;
static Graph graph;
static CUgraphExec executable;
static void launch(Function *function, void *stream) {
  void *arguments[] = {&work, &spill};
  cuLaunchKernel((CUfunction)function, 256, 1, 1, 256, 1, 1, 512, stream, arguments, 0);
}
#define EDIT(set, function) set(executable, (CUgraphNode)graph.kernels, \\
  &(CUDA_KERNEL_NODE_PARAMS){(CUfunction)function, 256, 1, 1, 256, 1, 1, 512, \\
                             (void *[]){&work, &spill}})
"""


@pytest.fixture
def with_driver(build, compiled):
    """Compile against the stand-in driver."""
    includes = f"-isystem{build.headers}", f"-I{Path(__file__).parent}"
    linked = build.driver, f"-Wl,-rpath,{build.driver.parent}"
    return lambda name, code, *flags: compiled(name, PRELUDE + code, *includes, *linked, *flags)


def printed_under_watch(build, program, folder, after_ours=""):
    environment = preloading(build.library, {"CUPTI": build.driver, "LOG": folder})
    environment["LD_PRELOAD"] += f" {after_ours}"
    return subprocess.check_output(program, env=environment, text=True, timeout=20)


def test_a_profiler_that_a_constructor_starts_keeps_its_records(build, with_driver, tmp_path):
    profiler = """size_t got;
    static uint8_t pool[1 << 20];
    static void ask(uint8_t **at, size_t *size, size_t *most) { *at = pool, *size = sizeof pool; }
    static void take(CUcontext c, uint32_t s, uint8_t *at, size_t all, size_t used) { got += used; }
    __attribute__((constructor)) static void start() {
      cuptiActivityRegisterCallbacks(ask, take);
      cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
    }
    int records() { return cuptiActivityFlushAll(0), got / sizeof(CUpti_ActivityKernel9); }"""
    main = """int records(); int main() {
      static Function gemm = {"gemm", 2, 4};
      cuInit(0);
      for (int i = 0; i < 100; i++) launch(&gemm, 0);
      printf("%d", records());
    }"""
    with_driver("libprofiler.so", profiler)
    assert printed_under_watch(build, with_driver("main", main, "-lprofiler"), tmp_path) == "100"


def test_a_constructors_thread_may_load_libraries(with_driver, compiled, output_is_as_alone):
    compiled("libplugin.so", "int unused;")
    loader = """#include <dlfcn.h>
    #include <pthread.h>
    static volatile int has_begun, is_over;
    static pthread_t thread;
    static void *load(void *unused) {
      while (!is_over) dlclose(dlopen("libplugin.so", RTLD_NOW)), has_begun = 1;
      return 0;
    }
    __attribute__((constructor)) static void start() {
      pthread_create(&thread, 0, load, 0);
      while (!has_begun) {}
    }
    void finish() { is_over = 1, pthread_join(thread, 0); }"""
    compiled("libloader.so", loader, "-pthread")
    main = "void finish(); int main() { finish(), cuInit(0), cuStreamSynchronize(0); }"
    program = with_driver("main", main, "-lloader")
    for _ in range(20):
        output_is_as_alone(program, "")


def test_an_edit_that_goes_past_another_wrapper_is_not_lost(build, with_driver, compiled, tmp_path):
    main = """int main() {
      static Function gemm = {"gemm", 2, 4};
      cuInit(0);
      void *driver = dlopen("libcuda.so.1", RTLD_NOW);
      int (*set)(void *, void *, void *) = dlsym(driver, "cuGraphExecKernelNodeSetParams_v2");
      launch(&gemm, &graph);
      cuGraphInstantiate(&executable, (CUgraph)&graph, 0);
      work = 5;
      EDIT(set, &gemm);
      for (int i = 0; i < 100; i++) cuGraphLaunch(executable, (CUstream)10);
      printf("%d", stand_in_counts().work);
    }"""
    wrapper = compiled("libwrapper.so", "int cuGraphExecKernelNodeSetParams_v2() { return 1; }")
    assert printed_under_watch(build, with_driver("main", main), tmp_path, wrapper) == "500"


def test_a_tight_grid_in_a_graph_keeps_its_functions_policy(build, with_driver, tmp_path):
    main = """int main() {
      static Function tight = {"gemm", 2, 4, 2};
      cuInit(0);
      launch(&tight, &graph);
      cuGraphInstantiate(&executable, (CUgraph)&graph, 0);
      for (int i = 0; i < 100; i++) cuGraphLaunch(executable, (CUstream)10);
      printf("%d", stand_in_counts().executables);
    }"""
    assert printed_under_watch(build, with_driver("main", main), tmp_path) == "1"


def test_a_node_whose_handle_means_another_kernel_is_judged_again(build, with_driver, tmp_path):
    main = """int main() {
      static Function kernel = {"gemm", 4, 4, 1};
      cuInit(0);
      launch(&kernel, &graph);
      cuGraphInstantiate(&executable, (CUgraph)&graph, 0);
      cuModuleUnload(0);
      kernel.name = "ncclAllReduce";
      EDIT(cuGraphExecKernelNodeSetParams, &kernel);
      for (int i = 0; i < 100; i++) cuGraphLaunch(executable, (CUstream)10);
      printf("%d", stand_in_counts().by_policy[2]);
    }"""
    assert printed_under_watch(build, with_driver("main", main), tmp_path) == "0"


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
