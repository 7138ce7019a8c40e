// CUPTI serves one profiler. If the program starts its own, that one gets it.
#include "policybench.h"

#include <dlfcn.h>

enum { CONCURRENT_KERNEL = 10, CUPTI_NOT_INITIALIZED = 15 };

static void give_way(void) {
  if (!settings.cupti || is_forked) return;
  if (mode != IDLE) tell_user("Watching ended when the program started a profiler of its own.");
  stop_tracing();
  flush_log();
}

// A profiler may ask for kernels before it takes over, and must not then lose them.
static void note_kind(void *kind) {
  if ((int)(intptr_t)kind == CONCURRENT_KERNEL) program_times_kernels = true;
}

// PyTorch's profiler first changes the clock, which spoils every record that CUPTI still holds.
#define PROFILING(X)                                    \
  X(cuptiSubscribe, give_way())                         \
  X(cuptiSubscribe_v2, give_way())                      \
  X(cuptiActivityRegisterCallbacks, give_way())         \
  X(cuptiActivityRegisterCallbacks_v2, give_way())      \
  X(cuptiActivityRegisterTimestampCallback, give_way()) \
  X(cuptiActivityEnable, note_kind(a))                  \
  X(cuptiActivityEnable_v2, (note_kind(b), give_way()))

static void *real_cupti(const char *name) {
  void *real = plain_dlsym(RTLD_NEXT, name), *library = real ? NULL : loaded_cupti();
  if (library && (real = plain_dlsym(library, name))) dlerror();
  return real;
}

// None has more than four parameters, and all are passed in integer registers.
#define WRAP(name, action)                                  \
  EXPORTED int name(void *a, void *b, void *c, void *d) {   \
    action;                                                 \
    __typeof__(&name) real = real_cupti(#name);             \
    return real ? real(a, b, c, d) : CUPTI_NOT_INITIALIZED; \
  }
PROFILING(WRAP)

void *wrapper_for_profiler(const char *wanted) {
#define RETURN_IF_WANTED(name, action) \
  if (!strcmp(wanted, #name)) return name;
  PROFILING(RETURN_IF_WANTED)
  return NULL;
}
