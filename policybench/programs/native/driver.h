// As much of the CUDA driver's interface as this library uses, so that it builds with no toolkit.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef int Result;  // 0 is success
typedef void *Context, *Function, *Stream, *Event, *Graph, *Node, *Executable;

enum { ATTRIBUTE_COOPERATIVE = 2, ATTRIBUTE_CLUSTER = 4, ATTRIBUTE_POLICY = 5 };
enum { ATTRIBUTE_PROGRAMMATIC_ORDER = 6, ATTRIBUTE_DEVICE_UPDATABLE = 13 };
// What else decides how many clusters fit: the preferred cluster, the carve-out, and the modes for
// non-portable clusters and for shared memory.
enum { LIMIT_COUNT = 4 };
static const int LIMITS[LIMIT_COUNT] = {11, 14, 17, 18};
enum { FUNCTION_SHARED_BYTES = 1, FUNCTION_REGISTERS = 4, FUNCTION_CLUSTER_X = 11 };
enum { FUNCTION_CARVEOUT = 9, FUNCTION_NON_PORTABLE = 14, FUNCTION_POLICY = 15 };
enum { FUNCTION_NEEDS_CLUSTER = 10, FUNCTION_SHARED_MODE = 17 };
enum { DEVICE_SM_COUNT = 16 };
enum { NODE_KERNEL = 0, NODE_GRAPH = 4, NODE_ALLOCATION = 10, NODE_MEMORY_OPERATIONS = 12 };
enum { INSTANTIATE_UPLOAD = 2, INSTANTIATE_DEVICE_LAUNCH = 4 };
enum { NOT_INITIALIZED = 3, CAPTURE_RELAXED = 2, EVENT_WITHOUT_TIMING = 2, PER_THREAD_LOOKUP = 2 };
enum { DEINITIALIZED = 4, INVALID_CONTEXT = 201, NOT_READY = 600 };
#define LEGACY_STREAM ((Stream)1)
#define PER_THREAD_STREAM ((Stream)2)

typedef union {
  char bytes[64];
  int number;
  unsigned sides[3];
  void *pointer;
} AttributeValue;

typedef struct {
  int id;
  AttributeValue value;
} Attribute;

typedef struct {
  unsigned grid[3], block[3], shared_bytes;
  Stream stream;
  Attribute *attributes;
  unsigned attribute_count;
} Config;

typedef struct {
  Function function;
  unsigned grid[3], block[3], shared_bytes;
  void **arguments, **extra, *kernel, *context;
} KernelNode;

typedef struct {
  int type, unused_a[3];
  Graph graph;
  long long unused_b[29];
} ChildNode;

// Those that are wrapped: the symbol, and how cuGetProcAddress is asked for it.
#define HOOKED(X)                                                              \
  X(cuInit, cuInit, 2000, 0)                                                   \
  X(cuGetProcAddress, cuGetProcAddress, 11030, 0)                              \
  X(cuGetProcAddress_v2, cuGetProcAddress, 12000, 0)                           \
  X(cuLaunchKernel, cuLaunchKernel, 7000, 0)                                   \
  X(cuLaunchKernel_ptsz, cuLaunchKernel, 7000, 1)                              \
  X(cuLaunchKernelEx, cuLaunchKernelEx, 11060, 0)                              \
  X(cuLaunchKernelEx_ptsz, cuLaunchKernelEx, 11060, 1)                         \
  X(cuGraphInstantiate, cuGraphInstantiate, 10000, 0)                          \
  X(cuGraphInstantiate_v2, cuGraphInstantiate, 11000, 0)                       \
  X(cuGraphInstantiateWithFlags, cuGraphInstantiateWithFlags, 11040, 0)        \
  X(cuGraphInstantiateWithParams, cuGraphInstantiateWithParams, 12000, 0)      \
  X(cuGraphInstantiateWithParams_ptsz, cuGraphInstantiateWithParams, 12000, 1) \
  X(cuGraphLaunch, cuGraphLaunch, 10000, 0)                                    \
  X(cuGraphLaunch_ptsz, cuGraphLaunch, 10000, 1)                               \
  X(cuGraphExecDestroy, cuGraphExecDestroy, 10000, 0)                          \
  X(cuGraphExecUpdate, cuGraphExecUpdate, 10020, 0)                            \
  X(cuGraphExecUpdate_v2, cuGraphExecUpdate, 12000, 0)                         \
  X(cuStreamDestroy_v2, cuStreamDestroy, 4000, 0)                              \
  WAITING(X)                                                                   \
  FREEING(X)                                                                   \
  INVALIDATING(X)                                                              \
  EDITING(X)                                                                   \
  X(cuGraphNodeSetEnabled, cuGraphNodeSetEnabled, 11060, 0)

// In these the host waits for the GPU.
#define WAITING(X)                                          \
  X(cuStreamSynchronize, cuStreamSynchronize, 2000, 0)      \
  X(cuStreamSynchronize_ptsz, cuStreamSynchronize, 7000, 1) \
  X(cuEventSynchronize, cuEventSynchronize, 2000, 0)        \
  X(cuCtxSynchronize, cuCtxSynchronize, 2000, 0)            \
  X(cuCtxSynchronize_v2, cuCtxSynchronize, 13000, 0)        \
  X(cuMemcpyDtoH_v2, cuMemcpyDtoH, 3020, 0)                 \
  X(cuMemcpyDtoH_v2_ptds, cuMemcpyDtoH, 7000, 1)

#define FREEING(X)                                 \
  X(cuMemFree_v2, cuMemFree, 3020, 0)              \
  X(cuMemFreeAsync, cuMemFreeAsync, 11020, 0)      \
  X(cuMemFreeAsync_ptsz, cuMemFreeAsync, 11020, 1) \
  X(cuMemUnmap, cuMemUnmap, 10020, 0)

// These outdate what the library has learned. Unless it sees them all, no change is safe.
#define INVALIDATING(X)                                   \
  X(cuGreenCtxCreate, cuGreenCtxCreate, 12040, 0)         \
  X(cuFuncSetAttribute, cuFuncSetAttribute, 9000, 0)      \
  X(cuKernelSetAttribute, cuKernelSetAttribute, 12000, 0) \
  UNLOADING(X)                                            \
  ENDING_CONTEXT(X)

// After these, a function's handle may come to mean another function.
#define UNLOADING(X)                         \
  X(cuModuleUnload, cuModuleUnload, 2000, 0) \
  X(cuLibraryUnload, cuLibraryUnload, 12000, 0)

// So it may after these, and our events may be gone.
#define ENDING_CONTEXT(X)                                          \
  X(cuCtxDestroy, cuCtxDestroy, 2000, 0)                           \
  X(cuCtxDestroy_v2, cuCtxDestroy, 4000, 0)                        \
  X(cuCtxDetach, cuCtxDetach, 2000, 0)                             \
  X(cuGreenCtxDestroy, cuGreenCtxDestroy, 12040, 0)                \
  X(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset, 7000, 0)     \
  X(cuDevicePrimaryCtxReset_v2, cuDevicePrimaryCtxReset, 11000, 0) \
  X(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease, 7000, 0) \
  X(cuDevicePrimaryCtxRelease_v2, cuDevicePrimaryCtxRelease, 11000, 0)

// These give new parameters to a node of an executable graph.
#define EDIT(X, name, version) X(name, name, version, 0)
#define EDITING(X)                                                               \
  EDIT(X, cuGraphExecKernelNodeSetParams, 10010)                                 \
  X(cuGraphExecKernelNodeSetParams_v2, cuGraphExecKernelNodeSetParams, 12000, 0) \
  EDIT(X, cuGraphExecMemcpyNodeSetParams, 10020)                                 \
  EDIT(X, cuGraphExecMemsetNodeSetParams, 10020)                                 \
  EDIT(X, cuGraphExecHostNodeSetParams, 10020)                                   \
  EDIT(X, cuGraphExecChildGraphNodeSetParams, 11010)                             \
  EDIT(X, cuGraphExecEventRecordNodeSetEvent, 11010)                             \
  EDIT(X, cuGraphExecEventWaitNodeSetEvent, 11010)                               \
  EDIT(X, cuGraphExecExternalSemaphoresSignalNodeSetParams, 11020)               \
  EDIT(X, cuGraphExecExternalSemaphoresWaitNodeSetParams, 11020)                 \
  EDIT(X, cuGraphExecBatchMemOpNodeSetParams, 11070)                             \
  EDIT(X, cuGraphExecNodeSetParams, 12020)

// Those that are only called, with their parameters.
#define CALLED(X)                                                              \
  X(cuDriverGetVersion, int *)                                                 \
  X(cuDeviceGetCount, int *)                                                   \
  X(cuCtxGetDevice, int *)                                                     \
  X(cuCtxGetCurrent, Context *)                                                \
  X(cuCtxPushCurrent_v2, Context)                                              \
  X(cuCtxPopCurrent_v2, Context *)                                             \
  X(cuStreamGetId, Stream, unsigned long long *)                               \
  X(cuStreamGetCtx, Stream, Context *)                                         \
  X(cuStreamGetCtx_v2, Stream, Context *, void **)                             \
  X(cuEventQuery, Event)                                                       \
  X(cuDeviceGetName, char *, int, int)                                         \
  X(cuDeviceGetUuid_v2, unsigned char *, int)                                  \
  X(cuDeviceGetAttribute, int *, int, int)                                     \
  X(cuKernelGetFunction, Function *, void *)                                   \
  X(cuFuncGetName, const char **, Function)                                    \
  X(cuFuncGetAttribute, int *, int, Function)                                  \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor, int *, Function, int, size_t) \
  X(cuOccupancyMaxActiveClusters, int *, Function, const Config *)             \
  X(cuThreadExchangeStreamCaptureMode, int *)                                  \
  X(cuStreamIsCapturing, Stream, int *)                                        \
  X(cuStreamWaitEvent, Stream, Event, unsigned)                                \
  X(cuEventCreate, Event *, unsigned)                                          \
  X(cuEventRecord, Event, Stream)                                              \
  X(cuEventElapsedTime, float *, Event, Event)                                 \
  X(cuStreamQuery, Stream)                                                     \
  X(cuGraphUpload, Executable, Stream)                                         \
  X(cuEventDestroy_v2, Event)                                                  \
  X(cuFuncGetParamInfo, Function, size_t, size_t *, size_t *)                  \
  X(cuMemGetAddressRange_v2, uint64_t *, size_t *, uint64_t)                   \
  X(cuPointerGetAttribute, void *, int, uint64_t)                              \
  X(cuMemcpyDtoHAsync_v2, void *, uint64_t, size_t, Stream)                    \
  X(cuGraphClone, Graph *, Graph)                                              \
  X(cuGraphDestroy, Graph)                                                     \
  X(cuGraphGetNodes, Graph, Node *, size_t *)                                  \
  X(cuGraphNodeGetType, Node, int *)                                           \
  X(cuGraphChildGraphNodeGetGraph, Node, Graph *)                              \
  X(cuGraphKernelNodeGetParams_v2, Node, KernelNode *)                         \
  X(cuGraphKernelNodeGetAttribute, Node, int, AttributeValue *)                \
  X(cuGraphNodeFindInClone, Node *, Node, Graph)                               \
  X(cuGraphKernelNodeSetParams, Node, const void *)                            \
  X(cuGraphKernelNodeSetParams_v2, Node, const void *)                         \
  X(cuGraphMemcpyNodeSetParams, Node, const void *)                            \
  X(cuGraphMemsetNodeSetParams, Node, const void *)                            \
  X(cuGraphHostNodeSetParams, Node, const void *)                              \
  X(cuGraphEventRecordNodeSetEvent, Node, const void *)                        \
  X(cuGraphEventWaitNodeSetEvent, Node, const void *)                          \
  X(cuGraphExternalSemaphoresSignalNodeSetParams, Node, const void *)          \
  X(cuGraphExternalSemaphoresWaitNodeSetParams, Node, const void *)            \
  X(cuGraphBatchMemOpNodeSetParams, Node, const void *)                        \
  X(cuGraphNodeSetParams, Node, const void *)                                  \
  X(cuGraphKernelNodeSetAttribute, Node, int, const AttributeValue *)

#define AS_NUMBER(name, ...) NUMBER_##name,
enum { HOOKED(AS_NUMBER) HOOK_COUNT, CALLED(AS_NUMBER) SYMBOL_COUNT };

#define DECLARE(name, ...) Result name(__VA_ARGS__);
CALLED(DECLARE)
#pragma GCC visibility push(default)
Result cuGraphInstantiateWithFlags(Executable *, Graph, unsigned long long);
Result cuGraphExecDestroy(Executable);
Result cuGraphExecUpdate_v2(Executable, Graph, void *, void *);
Result cuGraphNodeSetEnabled(Executable, Node, unsigned);
Result cuGraphLaunch(Executable, Stream);
Result cuGraphLaunch_ptsz(Executable, Stream);
Result cuEventSynchronize(void *, void *, void *, void *, void *, void *);
Result cuStreamSynchronize(void *, void *, void *, void *, void *, void *);
Result cuLaunchKernelEx(const Config *, Function, void **, void **);
Result cuLaunchKernelEx_ptsz(const Config *, Function, void **, void **);
#pragma GCC visibility pop

// The driver's own function, or the next library's wrapper of it. NULL if there is none.
void *real_symbol(int number);

// The same, for a call that the program did not ask for. The tests make these fail.
void *own_symbol(int number);
Result reported(int number, Result result);

#define CALL_AT(symbol, name, ...)                                         \
  ({                                                                       \
    __typeof__(&name) address_ = (__typeof__(&name))symbol(NUMBER_##name); \
    address_ ? address_(__VA_ARGS__) : NOT_INITIALIZED;                    \
  })
// The program's call, a call of ours that may well fail, and one whose failure the user is told of.
#define FORWARD(name, ...) CALL_AT(real_symbol, name, __VA_ARGS__)
#define TRY(name, ...) CALL_AT(own_symbol, name, __VA_ARGS__)
#define CALL(name, ...) reported(NUMBER_##name, TRY(name, __VA_ARGS__))

// For calls that could otherwise break a capture that another thread has begun.
#define RELAXED_ABOUT_CAPTURE(...)                                                   \
  do {                                                                               \
    int capture_mode = CAPTURE_RELAXED;                                              \
    const bool is_relaxed = !CALL(cuThreadExchangeStreamCaptureMode, &capture_mode); \
    __VA_ARGS__;                                                                     \
    if (is_relaxed) CALL(cuThreadExchangeStreamCaptureMode, &capture_mode);          \
  } while (0)

// Never NULL.
static inline Stream named_stream(Stream stream, bool is_per_thread) {
  return stream ? stream : is_per_thread ? PER_THREAD_STREAM : LEGACY_STREAM;
}
