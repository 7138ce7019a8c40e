// CUPTI serves one profiler. If the program starts its own, that one gets it.
//
// The driver serves only the copy of CUPTI that was used first, even after cuptiFinalize. So once
// a watch has begun, a profiler that brings its own copy is handed the functions of that first one.
#include "policybench.h"

#include <dlfcn.h>

static void give_way(void) {
  if (is_forked) return;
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
  X(cuptiActivityEnable_v2, note_kind(b); give_way())

// None has more than four parameters, and all are passed in integer registers.
typedef int (*CuptiFunction)(void *, void *, void *, void *);
#define WRAP(name, action)                                        \
  static _Atomic CuptiFunction real_##name;                       \
  static int wrapped_##name(void *a, void *b, void *c, void *d) { \
    action;                                                       \
    return real_##name(a, b, c, d);                               \
  }
PROFILING(WRAP)

void *route_to_cupti(const char *wanted, void *function) {
  if (attached_cupti) {
    function = plain_dlsym(attached_cupti, wanted) ?: function;
    dlerror();
  } else {
    note_programs_cupti(function);
  }
  if (has_two_cuptis) return function;  // then nothing is watched
#define WRAP_IF_WANTED(name, action) \
  if (!strcmp(wanted, #name)) {      \
    real_##name = function;          \
    return wrapped_##name;           \
  }
  PROFILING(WRAP_IF_WANTED)
  return function;
}
