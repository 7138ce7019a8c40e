// The calls before which a segment ends, as the host waits, or a stream gets its last event.
#include "policybench.h"

static void wait_without_stream(void) {
  int device;
  if (!CALL(cuCtxGetDevice, &device) && device < MOST_GPUS) before_waiting(device, NULL);
}

static void wait_for_stream(Stream handle, bool is_per_thread) {
  StreamInUse stream;
  if (identify_stream(named_stream(handle, is_per_thread), &stream)) {
    before_waiting(stream.device, &stream);
  }
}

// That is a wait for its legacy stream too.
static void wait_for_context(Context context) {
  Context current = NULL;
  if (CALL(cuCtxGetCurrent, &current)) return;
  if (!context || context == current) wait_for_stream(LEGACY_STREAM, false);
}

static void mark_before_destroying(Stream handle) {
  StreamInUse stream;
  const bool is_created = handle && handle != LEGACY_STREAM && handle != PER_THREAD_STREAM;
  if (is_created && identify_stream(handle, &stream)) mark_stream_of_window(&stream);
}

// None has more than six parameters, and all are passed in integer registers.
#define WRAP(name, action)                                                     \
  EXPORTED Result name(void *a, void *b, void *c, void *d, void *e, void *f) { \
    calls_under_way++;                                                         \
    if (mode == WATCHING) action;                                              \
    const Result result = FORWARD(name, a, b, c, d, e, f);                     \
    if (mode == WATCHING) after_waiting();                                     \
    calls_under_way--;                                                         \
    return result;                                                             \
  }

WRAP(cuStreamSynchronize, wait_for_stream(a, false))
WRAP(cuStreamSynchronize_ptsz, wait_for_stream(a, true))
WRAP(cuMemcpyDtoH_v2, wait_for_stream(NULL, false))
WRAP(cuMemcpyDtoH_v2_ptds, wait_for_stream(NULL, true))
WRAP(cuCtxSynchronize, wait_for_context(NULL))
WRAP(cuCtxSynchronize_v2, wait_for_context(a))
WRAP(cuEventSynchronize, wait_without_stream())
WRAP(cuStreamDestroy_v2, mark_before_destroying(a))
