// A program for the stand-in driver. Each argument is a step. It prints what the driver saw.
#define _GNU_SOURCE
#include <cuda.h>
#include <cupti.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "stand_in.h"

enum { SPREAD = 1, BALANCING = 2, LAUNCHES = 180 };

static Function gemm = {"gemm", 2}, big = {"big", 1}, fixed = {"fixed", 2, 4}, plain = {"plain", 2};
static Function nccl = {"ncclDevKernel_AllReduce", 2};
static int steps = 600, is_sometimes_off;
static __typeof__(&cuLaunchKernelEx) launch_ex = cuLaunchKernelEx;

static CUresult launch(Kernel k, CUstream stream) {
  CUlaunchAttribute attributes[] = {
      {CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
       .value.clusterSchedulingPolicyPreference = k.policy},
      {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {k.cluster, 1, 1}},
      {CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = k.cooperative},
      {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
       .value.programmaticStreamSerializationAllowed = k.is_chained}};
  const CUlaunchConfig config = {k.blocks, 1, 1, 256, 1, 1, 512, stream, attributes, 4};
  void *args[] = {&k.work, &k.spill_ns};
  const CUfunction function = (CUfunction)k.function;
  if (k.cluster) return launch_ex(&config, function, args, NULL);
  return cuLaunchKernel(function, k.blocks, 1, 1, 256, 1, 1, 512, stream, args, NULL);
}

static void repeat(Function *function, int blocks, int cluster, int policy, int cooperative) {
  for (int i = 0; i < LAUNCHES; i++) {
    if (launch((Kernel){function, blocks, cluster, policy, cooperative, 1}, 0)) exit(99);
  }
}

static void *wins(void *unused) { return repeat(&gemm, 264, 4, SPREAD, 0), unused; }

static void *graph(void *is_edited) {
  Graph captured = {0};
  CUgraphExec executable;
  for (int work = 1; work <= 3; work++) {
    launch((Kernel){&gemm, 264, 4, SPREAD, 0, work}, (CUstream)&captured);
  }
  cuGraphInstantiate(&executable, (CUgraph)&captured, 0);
  for (int i = 0; i < 3 && !getenv("FAULT"); i++) {
    if (captured.kernels[i].policy != SPREAD) exit(98);
  }
  if (is_edited) cuGraphNodeSetEnabled(executable, (CUgraphNode)captured.kernels, 0);
  for (int i = 0; i < LAUNCHES; i++) cuGraphLaunch(executable, (CUstream)(uintptr_t)(10 + i / 100));
  cuGraphExecDestroy(executable);
  return NULL;
}

// One executable serves three batch sizes: by edits to its node, or by updates from other graphs.
static void edited_in_place(int is_updated, int policy) {
  const unsigned grids[] = {264, TIGHT_BLOCKS - (policy == SPREAD) * 8, 200};
  Graph first = {0};
  CUgraphExec executable;
  launch((Kernel){&gemm, 264, 4, policy, 0, 1}, (CUstream)&first);
  cuGraphInstantiate(&executable, (CUgraph)&first, 0);
  for (int i = 0; i < 3 * steps; i++) {
    // The work changes at every step, so a copy that is out of date does the wrong amount.
    int work = (i % 3 == 2 ? LOSING_WORK : 5) + (i == 30), spill_ns = 0;
    Graph next = {0};
    launch((Kernel){&gemm, grids[i % 3], 4, policy, 0, work}, (CUstream)&next);
    const CUDA_KERNEL_NODE_PARAMS params = {
        (CUfunction)&gemm, grids[i % 3], 1, 1, 256, 1, 1, 512, (void *[]){&work, &spill_ns}};
    if (is_updated) {
      cuGraphExecUpdate(executable, (CUgraph)&next, NULL);
    } else {
      cuGraphExecKernelNodeSetParams(executable, (CUgraphNode)first.kernels, &params);
    }
    if (is_sometimes_off) cuGraphNodeSetEnabled(executable, (CUgraphNode)first.kernels, i % 7);
    cuGraphLaunch(executable, (CUstream)10), cuStreamSynchronize((CUstream)10);
  }
  cuGraphExecDestroy(executable);
}

static void edited_at_each_step(void) {
  Graph captured = {0};
  CUgraphExec executable;
  int work = 1, spill = 0;
  for (int i = 0; i < 8; i++) launch((Kernel){&gemm, 264, 4, SPREAD, 0, 1}, (CUstream)&captured);
  cuGraphInstantiate(&executable, (CUgraph)&captured, 0);
  const CUDA_KERNEL_NODE_PARAMS params = {
      (CUfunction)&gemm, 264, 1, 1, 256, 1, 1, 512, (void *[]){&work, &spill}};
  for (int i = 0; i < 1500; i++) {
    cuGraphExecKernelNodeSetParams(executable, (CUgraphNode)captured.kernels, &params);
    cuGraphLaunch(executable, (CUstream)10);
    cuStreamSynchronize((CUstream)10);
  }
  cuGraphExecDestroy(executable);
}

static void tying_graph(void) {
  Graph captured = {0};
  CUgraphExec executable;
  launch((Kernel){&gemm, 264, 4, SPREAD, 0, TYING_WORK}, (CUstream)&captured);
  cuGraphInstantiate(&executable, (CUgraph)&captured, 0);
  for (int i = 0; i < 5 * LAUNCHES; i++) cuGraphLaunch(executable, (CUstream)10);
}

static void with_work(int count, int work) {
  for (int i = 0; i < count; i++) launch((Kernel){&gemm, 264, 4, SPREAD, 0, work}, 0);
}

// Steps in which kernels overlap. Each is repeated, and `between` says what the host does after it.
#define FIRST ((CUstream)20)
#define SECOND ((CUstream)21)
static const char *between = "sync";

// LOAD_BALANCING saves the cluster kernel 6 us, and costs its neighbour 9.
static void steals(CUstream stream) {
  CUevent join;
  cuEventCreate(&join, 0);
  launch((Kernel){&gemm, 264, 4, SPREAD, 0, 2, 0, 9000}, stream);
  launch((Kernel){&plain, 200, 0, 0, 0, 2}, SECOND);
  cuEventRecord(join, SECOND), cuStreamWaitEvent(stream, join, 0);
  cuEventRecord(join, stream), cuStreamWaitEvent(SECOND, join, 0);
  cuEventDestroy(join);
}

// No kernel's own time shows it: under LOAD_BALANCING the shape of 100 blocks saves the step 4 us,
// that of 200 costs it 4, and that of 300 makes no difference.
static void chain(CUstream stream) {
  for (int i = 0; i < 3; i++) {
    launch((Kernel){&gemm, 100 * (i + 1), 2, SPREAD, 0, 1, 1, (int[]){-4000, 4000, 0}[i]}, stream);
    launch((Kernel){&gemm, 50, 1, SPREAD, 1, 1, 1}, stream);
  }
}

// The batch sets the grid and the work. Only the largest gains.
static void batch(CUstream stream) {
  const int size = 1 + rand() % 6;
  for (int i = 0; i < 4; i++) {
    launch((Kernel){&gemm, 2 * size, 2, SPREAD, 0, size, 1, size == 6 ? -6000 : 0}, stream);
    launch((Kernel){&gemm, size, 1, SPREAD, 1, size, 1}, stream);
  }
}

static void repeat_step(void (*step)(CUstream), int in_graph, CUstream stream) {
  Graph captured = {0};
  CUgraphExec executable;
  if (in_graph) step((CUstream)&captured), cuGraphInstantiate(&executable, (CUgraph)&captured, 0);
  for (int i = 0; i < steps; i++) {
    in_graph ? (void)cuGraphLaunch(executable, stream) : step(stream);
    if (strstr(between, "work")) stand_in_pause(500);
    if (strstr(between, "sync")) cuStreamSynchronize(stream);
    if (strstr(between, "context")) cuCtxSynchronize();
    if (strstr(between, "event")) cuEventSynchronize(NULL);
    if (strstr(between, "sleep") && i % 10 == 0) usleep(1000);
    if (strstr(between, "pause")) stand_in_pause(rand() % 5000);
  }
  if (in_graph) cuGraphExecDestroy(executable);
}

static void leave(int number) { exit(0); }

static void new_graph(int launches) {
  Graph captured = {0};
  CUgraphExec executable;
  launch((Kernel){&gemm, 264, 4, SPREAD, 0, 1}, (CUstream)&captured);
  cuGraphInstantiate(&executable, (CUgraph)&captured, 0);
  for (int i = 0; i < launches; i++) cuGraphLaunch(executable, FIRST);
  cuGraphExecDestroy(executable);
}

static void *chain_on_own_stream(void *unused) {
  return repeat_step(chain, 0, CU_STREAM_PER_THREAD), unused;
}

static void chain_in_threads(void) {
  pthread_t started[2];
  for (int i = 0; i < 2; i++) pthread_create(&started[i], NULL, chain_on_own_stream, NULL);
  for (int i = 0; i < 2; i++) pthread_join(started[i], NULL);
}

static CUstream new_stream(void) {
  CUstream stream;
  cuStreamCreate(&stream, 0);
  return stream;
}

static void short_lived_streams(void) {
  for (int count = 0; count < 70; count++) {
    const CUstream stream = new_stream();
    for (int i = 0; i < 3; i++) chain(stream);
    cuStreamDestroy(stream);
  }
}

static CUgraphExec instantiated(Graph graph, int policy) {
  CUgraphExec executable;
  launch((Kernel){&gemm, 264, 4, policy, 0, 1}, (CUstream)&graph);
  cuGraphInstantiate(&executable, (CUgraph)&graph, 0);
  return executable;
}

// Every stream gets the handle of the one before. At times the program's own executable runs.
static void graph_on_short_lived_streams(int policy) {
  static unsigned long long done_ns;
  const CUgraphExec executable = instantiated((Graph){.shared_done_ns = &done_ns}, policy);
  for (int i = 0; i < steps; i++) {
    const CUstream stream = new_stream();
    cuGraphLaunch(executable, stream);
    cuStreamDestroy(stream);
  }
  cuGraphExecDestroy(executable);
}

// A graph's memory may be freed once it will not be launched again.
static void graphs_with_freed_memory(void) {
  for (int launches = 1; launches < 40; launches++) {
    char *memory = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const CUgraphExec executable = instantiated((Graph){.memory = memory}, SPREAD);
    for (int i = 0; i < launches; i++) cuGraphLaunch(executable, FIRST);
    mprotect(memory, 4096, PROT_NONE);
    for (int i = 0; i < 40; i++) chain(FIRST);
    cuStreamSynchronize(FIRST);
    cuGraphExecDestroy(executable);
  }
}

// Each stream is out of bounds while the program is using the other one, or waiting.
static void one_stream_at_a_time(void) {
  const CUstream both[] = {FIRST, SECOND};
  for (int i = 0; i < 2 * steps; i++) {
    stand_in_keep_off(both[i % 2], 0);
    chain(both[i % 2]);
    stand_in_keep_off(both[i % 2], 1);
    if (i % 50 == 49) cuCtxSynchronize();
    if (i % 170 == 0) stand_in_pause(100);
  }
}

static void on_a_stream_of_the_second_gpu(void (*step)(CUstream)) {
  stand_in_use_device(1);
  const CUstream stream = new_stream();
  stand_in_use_device(0);
  repeat_step(step, 0, stream);
  CUdevice current;
  if (cuCtxGetDevice(&current) || current) exit(91);
}

static void one_win(CUstream stream) { launch((Kernel){&gemm, 264, 4, SPREAD, 0, 1}, stream); }

// A graph of a kernel that may be changed, and three that may not.
static void mixed_graph(int has_allocation, unsigned long long flags) {
  Graph captured = {0};
  CUgraphExec executable;
  launch((Kernel){&gemm, 264, 4, SPREAD, 0, 1}, (CUstream)&captured);
  launch((Kernel){&gemm, 240, 4, 0, 1, 1}, (CUstream)&captured);
  launch((Kernel){&nccl, 264, 4, 0, 0, 1}, (CUstream)&captured);
  launch((Kernel){&gemm, 256, 4, BALANCING, 0, 1}, (CUstream)&captured);
  captured.count += has_allocation;
  cuGraphInstantiate(&executable, (CUgraph)&captured, flags);
  for (int i = 0; i < LAUNCHES; i++) cuGraphLaunch(executable, FIRST);
  cuGraphExecDestroy(executable);
}

static void odd_launches(void) {
  CUlaunchAttribute many[40] = {
      {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {4, 1, 1}}};
  CUlaunchConfig config = {264, 1, 1, 256, 1, 1, 512, NULL, many, 40};
  int work = 1, spill_ns = 0;
  void *args[] = {&work, &spill_ns};
  for (int i = 0; i < LAUNCHES; i++) launch_ex(&config, (CUfunction)&gemm, args, NULL);
  int refused =
      launch_ex(NULL, (CUfunction)&gemm, args, NULL) + launch_ex(&config, NULL, args, NULL);
  config.attrs = NULL, config.numAttrs = 1;
  if (refused + launch_ex(&config, (CUfunction)&gemm, args, NULL) != 3) exit(93);
}

static void set_attribute(Function *function, int attribute, int value, int is_by_kernel) {
  if (is_by_kernel) {
    cuKernelSetAttribute(attribute, value, (CUkernel)&function, 0);
  } else {
    cuFuncSetAttribute((CUfunction)function, attribute, value);
  }
}

// As FlashInfer does, each kernel has its attributes set before every launch.
static void setting_before_each_launch(int is_by_kernel) {
  const int carveout = CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
  for (int i = 0; i < steps; i++) {
    set_attribute(&gemm, carveout, 100, is_by_kernel);
    launch((Kernel){&gemm, 264, 4, SPREAD, 0, 1}, 0);
    set_attribute(&big, carveout, 50, is_by_kernel);
    launch((Kernel){&big, 528, 4, SPREAD, 0, 1}, 0);
  }
}

static void with_the_functions_policy(int is_by_kernel) {
  int work = 1, spill_ns = 0;
  void *args[] = {&work, &spill_ns};
  for (int i = 0; i <= LAUNCHES; i++) {
    cuLaunchKernel((CUfunction)&fixed, i ? 256 : 8, 1, 1, 256, 1, 1, 512, NULL, args, NULL);
    set_attribute(&fixed, CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE, BALANCING,
                  is_by_kernel);
  }
}

static size_t profiled_bytes;
static void request(uint8_t **buffer, size_t *size, size_t *most) {
  *buffer = malloc(*size = 1 << 20);
}
static void complete(CUcontext c, uint32_t s, uint8_t *buffer, size_t size, size_t used) {
  profiled_bytes += used, free(buffer);
}

static void profile(void) {
  cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
  cuptiActivityRegisterCallbacks(request, complete);
  repeat(&gemm, 264, 2, SPREAD, 0);
  cuptiActivityFlushAll(0);
  if (profiled_bytes != LAUNCHES * sizeof(CUpti_ActivityKernel9)) exit(94);
}

// The driver serves only one copy of CUPTI, which for the stand-in is the driver itself.
static void profile_with_copy(const char *path) {
  void *copy = dlopen(path, RTLD_NOW | RTLD_LOCAL);
#define FROM_COPY(name) ((__typeof__(&name))dlsym(copy, #name))
  FROM_COPY(cuptiActivityRegisterCallbacks)(request, complete);
  FROM_COPY(cuptiActivityEnable)(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
  repeat(&gemm, 264, 2, SPREAD, 0);
  FROM_COPY(cuptiActivityFlushAll)(0);
  if (profiled_bytes != LAUNCHES * sizeof(CUpti_ActivityKernel9)) exit(94);
}

static void *unloads(void *unused) {
  for (int i = 0; i < 5; i++) cuModuleUnload(NULL);
  return unused;
}

static void threads(void) {
  void *(*jobs[])(void *) = {wins, wins, graph, graph, unloads};
  pthread_t started[5];
  for (int i = 0; i < 5; i++) pthread_create(&started[i], NULL, jobs[i], NULL);
  for (int i = 0; i < 5; i++) pthread_join(started[i], NULL);
}

static void *launch_until_cancelled(void *unused) {
  for (int i = 0; i < 10000000; i++) {
    with_work(1, 1);
    if (i % 30000 == 29999) pthread_testcancel();  // after a buffer of the log has been written
  }
  return unused;
}

static void cancel_a_thread(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, launch_until_cancelled, NULL);
  pthread_cancel(thread), pthread_join(thread, NULL);
}

static void with_carveout(void) {
  CUlaunchAttribute attributes[] = {
      {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {4, 1, 1}},
      {CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, .value.sharedMemCarveout = 50},
      {CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
       .value.clusterSchedulingPolicyPreference = BALANCING}};
  const CUlaunchConfig config = {128, 1, 1, 256, 1, 1, 512, NULL, attributes, 3};
  int work = 1, spill_ns = 0;
  for (int i = 0; i < LAUNCHES; i++) {
    launch_ex(&config, (CUfunction)&gemm, (void *[]){&work, &spill_ns}, NULL);
  }
}

// scale<4>(int work, int spill, float* y, float const* x, Job job, float* unused, float factor)
static void captured(const char *how) {
  static Function scale = {"_Z5scaleILi4EEviiPfPKf3JobS0_f", 2,
                           .parameter_bytes = {8, 8, 16, 8, 4}};
  float *pool = stand_in_allocate(4096, 0), *x = pool + 256, *unused = NULL, factor = 0.1f;
  float *y = pool + 512;
  struct {
    long rows, *lengths;
  } job = {7, stand_in_allocate(1 << 20, !strcmp(how, "host"))};
  if (!strcmp(how, "stray")) unused = &factor;
  if (!strcmp(how, "indirect")) job.lengths[0] = (long)pool;
  if (!strcmp(how, "later")) job.lengths[1] = (long)pool;
  if (!strcmp(how, "flag"))
    scale.name = "_Z5scaleILi4EEviiPfPKf3JobS0_b", scale.parameter_bytes[4] = 1;
  Graph graph = {0};
  CUgraphExec executable;
  for (int i = 0; i < 400; i++) {
    int work = i < 5 || i % 4 ? 1 : 2, spill_ns = 0;
    const unsigned blocks = i < 5 ? 4 * (i + 1) : 100 * work;  // after a warm-up
    CUlaunchAttribute cluster = {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                 .value.clusterDim = {4, 1, 1}};
    CUlaunchConfig config = {blocks, 1, 1, 256, 1, 1, 512, NULL, &cluster, 1};
    if (!strcmp(how, "plain")) config.numAttrs = 0;
    if (!strcmp(how, "graph")) config.hStream = (CUstream)&graph, i = 400;
    *x = i;
    launch_ex(&config, (CUfunction)&scale,
              (void *[]){&work, &spill_ns, &y, &x, &job, &unused, &factor}, NULL);
  }
  if (graph.count)
    cuGraphInstantiate(&executable, (CUgraph)&graph, 0), cuGraphLaunch(executable, 0);
  if (!graph.count && *y != 400) exit(92);
}

static void limit(int resource, rlim_t most) { setrlimit(resource, &(struct rlimit){most, most}); }

// From here, the next dlsym is the preloaded one. Asked from there, it would be the C library's.
static void check_lookups(void) {
  const int found_ours = dlsym(RTLD_NEXT, "cuInit") == dlsym(RTLD_DEFAULT, "cuInit");
  if (!found_ours || dlsym(RTLD_DEFAULT, "cuNothing") || !dlerror()) exit(97);
  if (!dlsym(RTLD_DEFAULT, "cuInit") || dlerror()) exit(96);
}

static void step(const char *name, char **rest) {
#define IS(text) !strcmp(name, text)
  if (IS("wins")) wins(NULL);
  if (IS("ties")) repeat(&gemm, 264, 2, SPREAD, 0);
  if (IS("big")) repeat(&big, 128, 8, SPREAD, 0);
  if (IS("fixed")) repeat(&fixed, 264, 0, 0, 0);
  if (IS("plain")) repeat(&plain, 264, 0, 0, 0);
  if (IS("rare")) launch((Kernel){&gemm, 8, 4, SPREAD, 0, 1}, 0);
  if (IS("cooperative")) repeat(&gemm, 240, 4, SPREAD, 1);
  if (IS("collective")) repeat(&nccl, 16, 4, SPREAD, 0);
  if (IS("newer")) repeat(&gemm, 232, 4, 3, 0);
  if (IS("tight")) repeat(&gemm, 256, 4, BALANCING, 0);
  if (IS("invalid") && launch((Kernel){&gemm, 0, 4, SPREAD, 0, 1}, 0) != 1) exit(95);
  if (IS("graph") || IS("edited")) graph(IS("edited") ? &gemm : NULL);
  if (IS("threads")) threads();
  if (IS("lookups")) check_lookups();
  if (IS("by-dlsym")) launch_ex = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernelEx");
  if (IS("per-thread")) cuGetProcAddress("cuLaunchKernelEx", (void **)&launch_ex, 13000, 2, NULL);
  if (IS("second-gpu")) stand_in_use_device(1);
  if (IS("clock")) cuptiActivityRegisterTimestampCallback(NULL);
  if (IS("profiler")) profile();
  if (IS("edited-at-each-step")) edited_at_each_step();
  if (IS("sync-first")) cuStreamSynchronize(FIRST);
  if (IS("sync")) cuStreamSynchronize(0);
  if (IS("tying-graph")) tying_graph();
  if (IS("drifts")) with_work(22500, LOSING_WORK - 1), with_work(72000, LOSING_WORK);
  for (int i = 0; IS("rarely-heavy") && i < 7; i++) with_work(199, 1), with_work(1, 1000);
  if (!strncmp(name, "between=", 8)) between = name;
  if (!strncmp(name, "steps=", 6)) steps = atoi(name + 6);
  if (IS("steals")) repeat_step(steals, 0, FIRST);
  if (IS("chain") || IS("chain-graph")) repeat_step(chain, IS("chain-graph"), FIRST);
  for (int i = 1; IS("many-shapes") && i <= 36; i++) {
    for (int j = 0; j < 8; j++) launch((Kernel){&gemm, 4 * i, 4, SPREAD, 0, 1}, 0);
  }
  if (IS("exit-in-handler")) signal(SIGALRM, leave), ualarm(30000, 0);
  for (int i = 0; IS("legacy") && i < 400; i++) {
    launch((Kernel){&gemm, 264, 4, SPREAD, 0, 1}, 0),
        launch((Kernel){&plain, 1, 0, 0, 0, 1}, FIRST);
    cuStreamSynchronize((CUstream)22), launch((Kernel){&plain, 2, 0, 0, 0, 1}, SECOND);
  }
  if (IS("burst")) new_graph(8000), usleep(600000);
  for (int i = 0; IS("plain-for-long") && i < 20; i++, usleep(100000)) {
    for (int j = 0; j < 1000; j++) launch((Kernel){&plain, 264, 0, 0, 0, 10}, FIRST);
  }
  for (int i = 0; IS("new-graphs") && i < 200; i++, usleep(10000)) {
    new_graph(1);
    for (int j = 0; j < 50; j++) launch((Kernel){&gemm, 528, 4, SPREAD, 0, 1}, FIRST);
  }
  if (IS("batches")) repeat_step(batch, 0, FIRST);
  if (IS("chain-threads")) chain_in_threads();
  if (IS("short-lived")) short_lived_streams();
  // It pauses, so as to last for a dozen of the watch's slices however quick the machine is.
  for (int i = 0; IS("long") && i < 40; i++) with_work(40000, 1), usleep(80000);
  for (int i = 0; IS("long-chain") && i < 30; i++) {
    const CUstream stream = new_stream();
    repeat_step(chain, 0, stream), usleep(80000);
    repeat_step(chain, 0, stream), cuStreamSynchronize(stream);
    cuStreamDestroy(stream);
  }
  if (IS("graph-on-new-streams")) graph_on_short_lived_streams(SPREAD);
  if (IS("balanced-graph-on-new-streams")) graph_on_short_lived_streams(BALANCING);
  if (IS("freed")) graphs_with_freed_memory();
  if (IS("one-stream-at-a-time")) one_stream_at_a_time();
  if (IS("foreign-wins")) on_a_stream_of_the_second_gpu(one_win);
  if (IS("foreign-chain")) on_a_stream_of_the_second_gpu(chain);
  if (!strncmp(name, "profiler=", 9)) profile_with_copy(name + 9);
  if (IS("newer-unload")) cuGetProcAddress("cuModuleUnload", &(void *){0}, 99000, 0, NULL);
  if (IS("fixed-64")) repeat(&fixed, 64, 4, BALANCING, 0);
  if (IS("ends-thread")) puts("{}"), pthread_exit(NULL);
  if (IS("mixed-graph") || IS("allocating-graph")) mixed_graph(IS("allocating-graph"), 0);
  if (IS("device-graph")) mixed_graph(0, CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH);
  if (IS("newer-edit"))
    cuGetProcAddress("cuGraphExecFutureSetParams", &(void *){0}, 13000, 0, NULL);
  if (IS("odd")) odd_launches();
  if (IS("declared") || IS("declared-by-kernel")) with_the_functions_policy(!IS("declared"));
  if (IS("sets") || IS("sets-by-kernel")) setting_before_each_launch(!IS("sets"));
  for (int i = 0; (IS("gets-clusters") || IS("gets-clusters-by-kernel")) && i < 3; i++) {
    const int side = CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH + i;
    set_attribute(&plain, side, i ? 1 : 4, !IS("gets-clusters"));
  }
  if (IS("reloaded")) cuModuleUnload(NULL), gemm.name = "reloaded";
  if (IS("tight-default")) repeat(&gemm, 256, 4, 0, 0);
  if (IS("partition")) cuGreenCtxCreate(NULL, NULL, 0, 0);
  if (IS("small")) repeat(&gemm, 64, 4, BALANCING, 0);
  if (IS("pause")) usleep(700000);
  if (IS("edits") || IS("updates")) edited_in_place(IS("updates"), SPREAD);
  if (IS("tight-edits") || IS("tight-updates")) edited_in_place(IS("tight-updates"), BALANCING);
  for (int i = 1; IS("ever-new") && i <= steps; i++) {
    launch((Kernel){&gemm, 4 * i, 4, SPREAD, 0, 1}, 0);
  }
  if (!strncmp(name, "captured=", 9)) captured(name + 9);
  is_sometimes_off |= IS("sometimes-off");
  if (IS("cancel")) cancel_a_thread();
  if (IS("carveout")) with_carveout();
  if (IS("small-files")) limit(RLIMIT_FSIZE, 6000);
  if (IS("no-files")) limit(RLIMIT_NOFILE, 3);
  if (IS("subscribe")) cuptiSubscribe(NULL, NULL, NULL);
  if (IS("subscribe-v2")) ((int (*)(void))dlsym(RTLD_DEFAULT, "cuptiSubscribe_v2"))();
  if (IS("memory")) system("grep VmRSS /proc/$PPID/status >&2");
  if (IS("ready")) puts("ready"), fflush(stdout);
  if (IS("quits")) _exit(0);
  if (IS("interrupted")) raise(SIGINT);
  if (IS("killed")) raise(SIGKILL);
  if (IS("fork")) fork() ? (void)wait(NULL) : exit(0);
  if (IS("exec")) execv("/proc/self/exe", rest);
}

int main(int count, char **words) {
  cuInit(0);
  for (int i = 1; i < count; i++) step(words[i], words + i);
  const Counts c = stand_in_counts();
  printf(
      "{\"policies\": [%d, %d, %d, %d], \"work\": %d, \"crowded\": %d, \"per_thread\": %d, "
      "\"waits\": %d, \"overlaps\": %d, "
      "\"executables\": %d, \"traced\": %d, \"events\": %d, \"questions\": %d, "
      "\"elapsed_us\": %lld}\n",
      c.by_policy[0], c.by_policy[1], c.by_policy[2], c.by_policy[3], c.work, c.crowded,
      c.per_thread, c.waits, c.overlaps, c.executables, c.traced, c.events, c.questions, c.elapsed_us);
}
