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
#include <sys/wait.h>
#include <unistd.h>

#include "stand_in.h"

enum { SPREAD = 1, BALANCING = 2, LAUNCHES = 180 };

static Function gemm = {"gemm", 2}, big = {"big", 1}, fixed = {"fixed", 2, 4}, plain = {"plain", 2};
static Function nccl = {"ncclDevKernel_AllReduce", 2};
static __typeof__(&cuLaunchKernelEx) launch_ex = cuLaunchKernelEx;

static CUresult launch(Kernel k, CUstream stream) {
  CUlaunchAttribute attributes[] = {
      {CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
       .value.clusterSchedulingPolicyPreference = k.policy},
      {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {k.cluster, 1, 1}},
      {CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = k.cooperative}};
  const CUlaunchConfig config = {k.blocks, 1, 1, 256, 1, 1, 512, stream, attributes, 3};
  void *args[] = {&k.work};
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
  for (int i = 0; i < 3 && !getenv("POLICYBENCH_TABLE")[0]; i++) {
    if (captured.kernels[i].policy != SPREAD) exit(98);
  }
  cuGraphInstantiate(&executable, (CUgraph)&captured, 0);
  if (is_edited) cuGraphNodeSetEnabled(executable, NULL, 0);
  for (int i = 0; i < LAUNCHES; i++) cuGraphLaunch(executable, (CUstream)(uintptr_t)(10 + i / 100));
  cuGraphExecDestroy(executable);
  return NULL;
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

// From here, the next dlsym is the preloaded one. Asked from there, it would be the C library's.
static void check_lookups(void) {
  const int found_ours = dlsym(RTLD_NEXT, "cuGraphInstantiateWithParams") != NULL;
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
  if (IS("tying-graph")) tying_graph();
  if (IS("drifts")) with_work(22500, LOSING_WORK - 1), with_work(72000, LOSING_WORK);
  for (int i = 0; IS("rarely-heavy") && i < 7; i++) with_work(199, 1), with_work(1, 1000);
  if (IS("partition")) cuGreenCtxCreate(NULL, NULL, 0, 0);
  if (IS("small")) repeat(&gemm, 64, 4, BALANCING, 0);
  if (IS("pause")) usleep(700000);
  if (IS("killed")) raise(SIGKILL);
  if (IS("fork")) fork() ? (void)wait(NULL) : exit(0);
  if (IS("exec")) execv("/proc/self/exe", rest);
}

int main(int count, char **words) {
  cuInit(0);
  for (int i = 1; i < count; i++) step(words[i], words + i);
  const Counts c = stand_in_counts();
  printf(
      "{\"policies\": [%d, %d, %d, %d], \"work\": %d, \"per_thread\": %d, \"waits\": %d, "
      "\"executables\": %d}\n",
      c.by_policy[0], c.by_policy[1], c.by_policy[2], c.by_policy[3], c.work, c.per_thread, c.waits,
      c.executables);
}
