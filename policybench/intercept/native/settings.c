// What the environment asks of the library, and what it is doing now.
#include "policybench.h"

#include <unistd.h>

Settings settings;
_Atomic Mode mode = IDLE;
_Atomic pid_t owner;
_Atomic uint64_t started_ns, kernels_watched;
atomic_uint halvings, rest_count;
_Thread_local volatile int calls_under_way;

static const char *setting(const char *name) {
  const char *value = getenv(name);
  return value && *value ? strdup(value) : NULL;
}

// In whole numbers, which no locale can change.
static long long number_setting(const char *name) {
  const char *value = getenv(name);
  return value ? atoll(value) : 0;
}

__attribute__((constructor)) static void read_settings(void) {
  settings = (Settings){
      .table = setting("POLICYBENCH_TABLE"),
      .log_folder = setting("POLICYBENCH_LOG"),
      .cupti = setting("POLICYBENCH_CUPTI"),
      .kernels = setting("POLICYBENCH_KERNELS"),
      .skip_s = number_setting("POLICYBENCH_SKIP_MS") / 1e3,
      .duration_s = number_setting("POLICYBENCH_DURATION_MS") / 1e3,
      .seed = number_setting("POLICYBENCH_SEED"),
      .independent_blocks = number_setting("POLICYBENCH_INDEPENDENT_BLOCKS"),
  };
}

// A forked child cannot use its parent's CUDA, and must not write its parent's log again.
bool is_own_process(void) { return owner == getpid(); }

uint64_t clock_ns(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * 1000000000ULL + now.tv_nsec;
}
