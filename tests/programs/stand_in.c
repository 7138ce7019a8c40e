// A stand-in for both the driver and CUPTI, built against their real headers. No kernel runs: a
// launch is counted, and gets a scripted time. LOAD_BALANCING takes 0.7 of it in clusters of 4.
// The host and each stream have a clock, so that streams overlap and events can time them.
// Like the real one, it reuses the handles of streams, and faults on memory that has been freed.
#define _GNU_SOURCE
#include <cuda.h>
#include <cupti.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "stand_in.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local int device;
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static int is_timing, correlation, graphs;
static uint8_t *buffer;
static size_t room, used, dropped;
static uint64_t host_ns = 1, done_ns[128], last_start_ns, random_state = 1;
static int spilled_ns;
static Counts counts;

#define LOCKED(...) pthread_mutex_lock(&lock), __VA_ARGS__, pthread_mutex_unlock(&lock)

// STAND_IN names a call that is to fail, or another way in which the driver is to differ.
static int is_set(const char *word) {
  const char *words = getenv("STAND_IN");
  return words && strstr(words, word);
}
#define MAY_FAIL \
  if (is_set(__func__)) return CUDA_ERROR_UNKNOWN

#define CUPTI_MAY_FAIL \
  if (is_set(__func__)) return CUPTI_ERROR_UNKNOWN

static unsigned random_below(unsigned bound) {
  random_state = random_state * 6364136223846793005u + 1442695040888963407u;
  return (random_state >> 33) % bound;
}

// A stream's handle is its number. Those under 30 always exist, on whichever device is current.
enum { FIRST_CREATED = 30, FIRST_PER_THREAD = 101, DESTROYED_STREAMS = 0 };
static struct {
  unsigned long long id;
  int device, is_kept_off;
} streams[128];

// Each thread has a default stream of its own.
static int number_of(CUstream stream) {
  static _Thread_local int own;
  static int threads;
  if (stream == CU_STREAM_PER_THREAD) return own ?: (own = FIRST_PER_THREAD + threads++ % 27);
  const uintptr_t number = stream ? (uintptr_t)stream : 1;
  const int is_captured = number >= FIRST_PER_THREAD;
  if (is_captured || streams[number].is_kept_off) abort();
  if (number >= FIRST_CREATED && !streams[number].id) abort();
  return number;
}
static int device_of(CUstream stream) {
  const int number = number_of(stream);
  return number >= FIRST_CREATED && number < FIRST_PER_THREAD ? streams[number].device : device;
}
void stand_in_keep_off(void *stream, int is_kept_off) {
  LOCKED(streams[(uintptr_t)stream].is_kept_off = is_kept_off);
}

// When the next work on a stream can start.
static uint64_t *clock_of(CUstream stream) {
  uint64_t *clock = &done_ns[number_of(stream)];
  return *clock = *clock > host_ns ? *clock : host_ns, clock;
}

static void wait_for_all(void) {
  for (int i = 0; i < 128; i++) {
    if (done_ns[i] > host_ns) host_ns = done_ns[i];
  }
}

Counts stand_in_counts(void) {
  return LOCKED(wait_for_all(), counts.elapsed_us = host_ns / 1000), counts;
}
void stand_in_pause(int us) { usleep(300), LOCKED(wait_for_all(), host_ns += 1000ull * us); }
void stand_in_use_device(int index) { device = index; }

static void hand_over(void) {
  if (buffer) complete(NULL, 0, buffer, room, used);
  buffer = NULL, used = 0;
}

static void run(const Kernel *k, int graph, CUstream stream) {
  if (!k->function || k->is_disabled) return;
  const unsigned cluster = k->cluster ? k->cluster : k->function->cluster;
  counts.by_policy[k->policy]++, counts.work += k->work;
  counts.crowded += k->blocks == TIGHT_BLOCKS && k->policy == 1;
  if (!k->work) return;
  const int balanced_ns = k->work == TYING_WORK ? 10000 : k->work >= LOSING_WORK ? 13000 : 7000;
  uint64_t *clock = clock_of(stream);
  // A chained kernel starts early, and waits for the one before.
  const uint64_t start =
      k->is_chained && last_start_ns < *clock && *clock > host_ns ? last_start_ns + 100 : *clock;
  *clock += (int)k->work * (k->policy == 2 && cluster == 4 ? balanced_ns : 10000) + spilled_ns;
  const uint64_t end = *clock += random_below(100);
  last_start_ns = end - 1000, spilled_ns = k->policy == 2 ? k->spill_ns : 0;
  if (!is_timing) return;
  if (used + sizeof(CUpti_ActivityKernel9) > room) hand_over();
  if (!buffer) request(&buffer, &room, &(size_t){0});
  if (!buffer || (is_set("drops-records") && correlation % 2)) return (void)dropped++;
  const int has_times = !is_set("zero-times") || cluster != 4;
  counts.traced++;
  *(CUpti_ActivityKernel9 *)(buffer + used) =
      (CUpti_ActivityKernel9){.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                              .start = has_times * start,
                              .end = has_times * end,
                              .deviceId = device_of(stream),
                              .gridX = k->blocks,
                              .gridY = 1,
                              .gridZ = 1,
                              .blockX = 256,
                              .blockY = 1,
                              .blockZ = 1,
                              .dynamicSharedMemory = 512,
                              .correlationId = correlation,
                              .name = k->function->name,
                              .graphId = graph,
                              .clusterX = cluster,
                              .clusterY = !!cluster,
                              .clusterZ = !!cluster,
                              .clusterSchedulingPolicy = k->policy ? k->policy : 1};
  used += sizeof(CUpti_ActivityKernel9);
}

static Kernel from_config(const CUlaunchConfig *config, CUfunction function) {
  Kernel k = {(Function *)function, config->gridDimX};
  for (unsigned i = 0; i < config->numAttrs; i++) {
    const CUlaunchAttribute *each = &config->attrs[i];
    if (each->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) k.cluster = each->value.clusterDim.x;
    if (each->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) {
      k.is_chained = each->value.programmaticStreamSerializationAllowed;
    }
    if (each->id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) k.cooperative = each->value.cooperative;
    if (each->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE) {
      k.policy = each->value.clusterSchedulingPolicyPreference;
    }
  }
  return k;
}

// An event on the legacy stream is a barrier. Only a launch there, before or after it, excuses one.
static _Thread_local int was_on_legacy, has_barrier;
static int is_legacy(CUstream stream) { return !stream || stream == CU_STREAM_LEGACY; }

static CUresult launch(Kernel k, CUstream stream, void **args, int is_per_thread) {
  if (!k.blocks) return CUDA_ERROR_INVALID_VALUE;
  k.work = *(int *)args[0], k.spill_ns = *(int *)args[1];
  if (k.function->parameter_bytes[0] && (uintptr_t)stream < 100) ++**(float **)args[2];
  if (is_per_thread && !stream) stream = CU_STREAM_PER_THREAD;
  Graph *capture = (uintptr_t)stream > 100 ? (Graph *)stream : NULL;
  if (has_barrier && !is_legacy(stream)) abort();
  was_on_legacy = is_legacy(stream), has_barrier = 0;
  LOCKED(capture ? (void)(capture->kernels[capture->count++] = k)
                 : (correlation++, run(&k, 0, stream)),
         counts.per_thread += is_per_thread);
  return 0;
}

#define LAUNCHES(suffix, is_per_thread)                                                          \
  CUresult cuLaunchKernelEx##suffix(const CUlaunchConfig *c, CUfunction f, void **a, void **e) { \
    if (!c || !f || (c->numAttrs && !c->attrs)) return CUDA_ERROR_INVALID_VALUE;                 \
    return launch(from_config(c, f), c->hStream, a, is_per_thread);                              \
  }                                                                                              \
  CUresult cuLaunchKernel##suffix(CUfunction f, unsigned x, unsigned y, unsigned z, unsigned bx, \
                                  unsigned by, unsigned bz, unsigned shared, CUstream stream,    \
                                  void **args, void **extra) {                                   \
    return launch((Kernel){(Function *)f, x}, stream, args, is_per_thread);                      \
  }
LAUNCHES(, 0)
LAUNCHES(_ptsz, 1)

CUresult cuInit(unsigned flags) { return 0; }
CUresult cuDeviceGetCount(int *count) { return *count = 2, 0; }
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) { return 0; }
CUresult cuDriverGetVersion(int *version) { return *version = 13000, 0; }
CUresult cuCtxGetDevice(CUdevice *index) {
  MAY_FAIL;
  return *index = device, 0;
}
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = (CUcontext)(1L + device), 0; }
static _Thread_local int pushed[8], push_count;
CUresult cuCtxPushCurrent(CUcontext context) {
  pushed[push_count++] = device;
  return device = (long)context - 1, 0;
}
CUresult cuCtxPopCurrent(CUcontext *context) { return device = pushed[--push_count], 0; }
CUresult cuCtxSynchronize(void) { return LOCKED(wait_for_all()), 0; }
CUresult cuGreenCtxCreate(CUgreenCtx *g, CUdevResourceDesc r, CUdevice d, unsigned f) { return 0; }
CUresult cuModuleUnload(CUmodule module) { return 0; }
CUresult cuDeviceGetName(char *name, int size, CUdevice index) {
  const char *model = index && is_set("two-models") ? "Another GPU" : "Stand-in GPU";
  return snprintf(name, size, "%s", model), index > 1;
}
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice index) { return memset(uuid, index + 1, 16), 0; }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice index) {
  const int is_major = which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
  return *value = which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT ? 132 : 9 * is_major, 0;
}
#ifndef OLD_DRIVER
CUresult cuFuncGetName(const char **name, CUfunction f) {
  MAY_FAIL;
  return *name = ((Function *)f)->name, 0;
}
#endif
CUresult cuFuncGetAttribute(int *value, CUfunction_attribute which, CUfunction f) {
  LOCKED(counts.questions++);
  if (which == CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET) {
    return *value = ((Function *)f)->cluster && !is_set("grid-in-clusters"), 0;
  }
  if (which == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT)
    return *value = ((Function *)f)->carveout, 0;
  if (which == CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE)
    return *value = ((Function *)f)->policy, 0;
  const int cluster = ((Function *)f)->cluster,
            side = which - CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH;
  return *value = side == 0 ? cluster : (side == 1 || side == 2) && cluster, 0;
}
CUresult cuFuncSetAttribute(CUfunction f, CUfunction_attribute which, int value) {
  const unsigned side = which - CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH;
  if (side == 0) ((Function *)f)->cluster = value;
  if (side < 3) return 0;
  const int is_policy = which == CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE;
  return *(is_policy ? &((Function *)f)->policy : &((Function *)f)->carveout) = value, 0;
}
// A kernel is a second handle of a function: it points to the first.
CUresult cuKernelSetAttribute(CUfunction_attribute which, int value, CUkernel kernel, CUdevice d) {
  return cuFuncSetAttribute(*(CUfunction *)kernel, which, value);
}
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *n, CUfunction f, int threads, size_t s) {
  return *n = ((Function *)f)->occupancy, 0;
}
CUresult cuOccupancyMaxActiveClusters(int *count, CUfunction f, const CUlaunchConfig *config) {
  MAY_FAIL;
  const Kernel k = from_config(config, f);
  const int occupancy = k.function->occupancy;
  for (unsigned i = 0; i < config->numAttrs; i++) {  // a small carve-out halves what fits
    if (config->attrs[i].id != CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) continue;
    return *count = (k.policy == 2 ? 66 : 62) * occupancy / k.cluster, 0;
  }
  return *count =
             ((k.policy == 2 || (!k.policy && is_set("default-balances"))) && occupancy > 1 ? 132
                                                                                            : 124) *
             occupancy / k.cluster,
         0;
}

// A stream that is being captured is its graph.
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  *status = (uintptr_t)stream > 100;
  if (!*status) LOCKED(number_of(stream));
  return 0;
}
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) { return 0; }

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  static unsigned long long last_id = 1000;
  pthread_mutex_lock(&lock);
  uintptr_t number = FIRST_CREATED;
  while (streams[number].id) number++;
  streams[number].id = ++last_id;
  streams[number].device = device;
  *stream = (CUstream)number;
  return pthread_mutex_unlock(&lock);
}
// Its work goes on, and the next stream with its handle does not wait for that.
CUresult cuStreamDestroy(CUstream stream) {
  pthread_mutex_lock(&lock);
  uint64_t *clock = clock_of(stream);
  if (*clock > done_ns[DESTROYED_STREAMS]) done_ns[DESTROYED_STREAMS] = *clock;
  *clock = 0;
  streams[(uintptr_t)stream].id = 0;
  return pthread_mutex_unlock(&lock);
}
CUresult cuStreamGetId(CUstream stream, unsigned long long *id) {
  MAY_FAIL;
  return LOCKED(*id = streams[number_of(stream)].id ?: number_of(stream)), 0;
}
CUresult cuStreamGetCtx_(CUstream stream, CUcontext *context) __asm__("cuStreamGetCtx");
CUresult cuStreamGetCtx_(CUstream stream, CUcontext *context) {
  return LOCKED(*context = (CUcontext)(1L + device_of(stream))), 0;
}

// An event is the time at which it was recorded, and then the device that it belongs to.
CUresult cuEventCreate(CUevent *event, unsigned flags) {
  MAY_FAIL;
  uint64_t *words = calloc(2, sizeof *words);
  words[1] = device;
  return *event = (CUevent)words, 0;
}
CUresult cuEventQuery(CUevent event) {
  int is_busy;
  return LOCKED(is_busy = *(uint64_t *)event > host_ns), is_busy ? CUDA_ERROR_NOT_READY : 0;
}
CUresult cuEventDestroy(CUevent event) { return free(event), 0; }
CUresult cuEventRecord(CUevent event, CUstream stream) {
  MAY_FAIL;
  has_barrier |= is_legacy(stream) && !was_on_legacy;
  int is_foreign;
  LOCKED(is_foreign = ((uint64_t *)event)[1] != device_of(stream));
  if (is_foreign) return CUDA_ERROR_INVALID_HANDLE;
  return LOCKED(*(uint64_t *)event = *clock_of(stream), counts.events++), 0;
}
CUresult cuEventElapsedTime_(float *ms, CUevent start, CUevent end) __asm__("cuEventElapsedTime");
CUresult cuEventElapsedTime_(float *ms, CUevent start, CUevent end) {
  if (is_set("events-take-time") && *(uint64_t *)end > host_ns) return CUDA_ERROR_NOT_READY;
  return *ms = (*(int64_t *)end - *(int64_t *)start) / 1e6, 0;
}
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  pthread_mutex_lock(&lock);
  uint64_t *clock = clock_of(stream);
  if (*clock < *(uint64_t *)event) *clock = *(uint64_t *)event;
  return counts.waits++, pthread_mutex_unlock(&lock);
}
CUresult cuEventSynchronize(CUevent event) { return LOCKED(wait_for_all()), 0; }
static struct {
  CUdeviceptr start;
  size_t bytes;
  int is_on_host;
} allocations[16];
void *stand_in_allocate(unsigned long bytes, int is_on_host) {
  static int count;
  allocations[count].bytes = bytes, allocations[count].is_on_host = is_on_host;
  return (void *)(allocations[count++].start = (CUdeviceptr)calloc(1, bytes));
}
static int allocation_of(CUdeviceptr address) {
  int i = 15;
  while (i >= 0 && address - allocations[i].start >= allocations[i].bytes) i--;
  return i;
}
CUresult cuMemGetAddressRange(CUdeviceptr *start, size_t *bytes, CUdeviceptr address) {
  const int i = allocation_of(address);
  return i < 0 || (*start = allocations[i].start, *bytes = allocations[i].bytes, 0);
}
CUresult cuPointerGetAttribute(void *value, CUpointer_attribute which, CUdeviceptr address) {
  if (which != CU_POINTER_ATTRIBUTE_MEMORY_TYPE) return CUDA_ERROR_INVALID_VALUE;
  return *(unsigned *)value = 2 - allocations[allocation_of(address)].is_on_host, 0;
}
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return memcpy(to, (void *)from, bytes), 0;
}
CUresult cuFuncGetParamInfo(CUfunction f, size_t index, size_t *offset, size_t *bytes) {
  return !(*bytes = index < 2 ? 4 : ((Function *)f)->parameter_bytes[index - 2]);
}
CUresult cuStreamQuery(CUstream stream) {
  if (getenv("POLICYBENCH_CAPTURE") && *getenv("POLICYBENCH_CAPTURE")) LOCKED(wait_for_all());
  int is_busy;
  return LOCKED(is_busy = *clock_of(stream) > host_ns), is_busy ? CUDA_ERROR_NOT_READY : 0;
}
CUresult cuStreamSynchronize(CUstream stream) { return LOCKED(host_ns = *clock_of(stream)), 0; }

static void read_memory_of(const void *graph) {
  const volatile char *memory = ((Graph *)graph)->memory;
  if (memory) (void)*memory;
}
static Graph *copy_of(const void *graph) {
  read_memory_of(graph);
  Graph *copy = memcpy(malloc(sizeof(Graph)), graph, sizeof(Graph));
  for (int i = 0; i < copy->count; i++) copy->kernels[i].origin = &((Graph *)graph)->kernels[i];
  return copy;
}
static Kernel *made_from(void *node, void *copy) {
  Graph *graph = copy;
  for (int i = 0; i < graph->count; i++) {
    if (graph->kernels[i].origin == node) return &graph->kernels[i];
  }
  return NULL;
}
CUresult cuGraphNodeFindInClone(CUgraphNode *found, CUgraphNode node, CUgraph copy) {
  MAY_FAIL;
  return !(*found = (CUgraphNode)made_from(node, copy));
}
CUresult cuGraphKernelNodeSetParams(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *params) {
  Kernel *k = (Kernel *)node;
  return k->blocks = params->gridDimX, k->work = *(int *)params->kernelParams[0], 0;
}
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS *params) {
  return cuGraphKernelNodeSetParams((CUgraphNode)made_from(node, executable), params);
}
// A node takes the new policy only if its grid changes.
CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResultInfo *r) {
  read_memory_of(graph);
  if (is_set("edits-take-time")) LOCKED(host_ns += 20000);
  Kernel *old = ((Graph *)executable)->kernels, *new = ((Graph *)graph)->kernels;
  for (int i = 0; i < ((Graph *)graph)->count; i++) {
    if (old[i].blocks != new[i].blocks) old[i].policy = new[i].policy;
    old[i].blocks = new[i].blocks, old[i].work = new[i].work;
  }
  return 0;
}
CUresult cuGraphUpload(CUgraphExec executable, CUstream stream) { return 0; }
CUresult cuGraphClone(CUgraph *copy, CUgraph graph) { return *copy = (CUgraph)copy_of(graph), 0; }
CUresult cuGraphDestroy(CUgraph graph) { return free(graph), 0; }
CUresult cuGraphExecDestroy(CUgraphExec e) { return free(e), LOCKED(counts.executables--), 0; }
CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long f) {
  if (is_set("one-executable") && counts.executables) return CUDA_ERROR_UNKNOWN;
  Graph *copy = copy_of(graph);
  // Executables of one graph differ a little by themselves.
  LOCKED(copy->id = ++graphs, copy->bias_ns = random_below(1000), counts.executables++);
  return *executable = (CUgraphExec)copy, 0;
}
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  Graph *graph = (Graph *)executable;
  if (graph->id > 1 && is_set("twins-fail")) return CUDA_ERROR_UNKNOWN;
  pthread_mutex_lock(&lock);
  correlation++;
  uint64_t *clock = clock_of(stream);
  if (*clock < graph->done_ns) *clock = graph->done_ns;  // an executable's launches run in order
  counts.overlaps += graph->shared_done_ns && *clock < *graph->shared_done_ns;
  for (int i = 0; i < graph->count; i++) run(&graph->kernels[i], graph->id, stream);
  graph->done_ns = *clock += graph->bias_ns;
  if (graph->shared_done_ns) *graph->shared_done_ns = *clock;
  return pthread_mutex_unlock(&lock);
}
CUresult cuGraphNodeSetEnabled(CUgraphExec executable, CUgraphNode node, unsigned is_enabled) {
  return made_from(node, executable)->is_disabled = !is_enabled, 0;
}
CUresult cuGraphGetNodes(CUgraph handle, CUgraphNode *nodes, size_t *count) {
  Graph *graph = (Graph *)handle;
  for (int i = 0; nodes && i < graph->count; i++) nodes[i] = (CUgraphNode)&graph->kernels[i];
  return *count = graph->count, 0;
}
CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) {
  const int is_allocation = !((Kernel *)node)->function;
  return *type = is_allocation ? CU_GRAPH_NODE_TYPE_MEM_ALLOC : CU_GRAPH_NODE_TYPE_KERNEL, 0;
}
CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS *params) {
  const Kernel *k = (Kernel *)node;
  return *params =
             (CUDA_KERNEL_NODE_PARAMS){(CUfunction)k->function, k->blocks, 1, 1, 256, 1, 1, 512},
         0;
}
CUresult cuGraphKernelNodeGetAttribute(CUgraphNode node, CUkernelNodeAttrID id,
                                       CUkernelNodeAttrValue *v) {
  const Kernel *k = (Kernel *)node;
  if (id == CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE) {
    v->clusterSchedulingPolicyPreference = k->policy;
  } else if (id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) {
    v->cooperative = k->cooperative;
  } else if (id == CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE) {
    v->deviceUpdatableKernelNode.deviceUpdatable = is_set("device-updatable");
  } else if (id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
    v->clusterDim.x = k->cluster, v->clusterDim.y = v->clusterDim.z = !!k->cluster;
  }
  return 0;
}
CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID id,
                                       const CUkernelNodeAttrValue *v) {
  if (is_set("edits-take-time")) LOCKED(host_ns += 200);
  return ((Kernel *)node)->policy = v->clusterSchedulingPolicyPreference, 0;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status) {
  const int is_per_thread = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
  void *found = is_per_thread ? cuLaunchKernelEx_ptsz : cuLaunchKernelEx;
  if (!strcmp(name, "cuModuleUnload") && version > 13000) return *function = cuInit, 0;
  return *function = strcmp(name, "cuLaunchKernelEx") && !strstr(name, "Future") ? NULL : found, 0;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc a,
                                           CUpti_BuffersCallbackCompleteFunc b) {
  CUPTI_MAY_FAIL;
  return LOCKED(request = a, complete = b), 0;
}
CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) {
  return LOCKED(used = 0), 0;  // the records that it still holds are lost
}
CUptiResult cuptiGetGraphExecId(CUgraphExec e, uint32_t *id) {
  CUPTI_MAY_FAIL;
  return *id = ((Graph *)e)->id, 0;
}
CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  CUPTI_MAY_FAIL;
  // For longer than one of the watch's slices of time, so that a rest begins meanwhile.
  if (is_set("slow-to-resume") && counts.traced) usleep(300000);
  return LOCKED(is_timing = 1), 0;
}
CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  CUPTI_MAY_FAIL;
  return LOCKED(is_timing = 0), 0;
}
CUptiResult cuptiActivityFlushAll(uint32_t flags) {
  CUPTI_MAY_FAIL;
  return LOCKED(hand_over()), 0;
}
CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext c, uint32_t stream, size_t *count) {
  CUPTI_MAY_FAIL;
  return LOCKED(*count = dropped, dropped = 0), 0;
}
CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *s, CUpti_CallbackFunc f, void *d) { return 0; }
int subscribe_v2(void) __asm__("cuptiSubscribe_v2");
int subscribe_v2(void) { return 0; }
CUptiResult cuptiActivityGetNextRecord(uint8_t *start, size_t bytes, CUpti_Activity **record) {
  CUPTI_MAY_FAIL;
  uint8_t *next = *record ? (uint8_t *)*record + sizeof(CUpti_ActivityKernel9) : start;
  return *record = (CUpti_Activity *)next, next < start + bytes ? 0 : CUPTI_ERROR_MAX_LIMIT_REACHED;
}
