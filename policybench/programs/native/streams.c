// Which stream a handle stands for. A new stream may get a destroyed one's handle, and a thread's
// default stream has the same handle as every other's, so only the driver's id tells them apart.
#include "policybench.h"

// For a green context's stream this gives the primary context, whose events serve all partitions.
static Result context_of(Stream stream, Context *context) {
  static atomic_bool lacks_version_2;  // before CUDA 12.5
  if (!lacks_version_2 && real_symbol(NUMBER_cuStreamGetCtx_v2)) {
    void *green_context;
    return CALL(cuStreamGetCtx_v2, stream, context, &green_context);
  }
  lacks_version_2 = true;
  return CALL(cuStreamGetCtx, stream, context);
}

// If the driver will not say, it may be.
static bool is_capturing(Stream stream) {
  int status = 0;
  return CALL(cuStreamIsCapturing, stream, &status) || status;
}

bool push_context(Context context) {
  Context current = NULL;
  if (!context || CALL(cuCtxGetCurrent, &current) || current == context) return false;
  return !CALL(cuCtxPushCurrent_v2, context);
}

void pop_context(void) {
  Context popped;
  FORWARD(cuCtxPopCurrent_v2, &popped);
}

bool identify_stream(Stream handle, StreamInUse *stream) {
  *stream = (StreamInUse){.handle = handle};
  if (is_capturing(handle)) return false;  // most other queries would end the capture
  const bool is_default = handle == LEGACY_STREAM || handle == PER_THREAD_STREAM;
  Result result =
      is_default ? CALL(cuCtxGetCurrent, &stream->context) : context_of(handle, &stream->context);
  if (result || CALL(cuStreamGetId, handle, &stream->id)) return false;
  IN_CONTEXT(stream->context, result = CALL(cuCtxGetDevice, &stream->device));
  return !result && stream->device < MOST_GPUS;
}
