// What the environment asks of the library, and what it is doing now.
#include "policybench.h"

#include <unistd.h>

Settings settings;
_Atomic Mode mode = IDLE;
_Atomic pid_t owner;
atomic_bool is_forked;
_Atomic uint64_t started_ns, kernels_watched;
atomic_uint halvings, rest_count;

// A copy, as a program that sets its title writes over its environment.
static const char *setting(const char *name) {
  const char *value = getenv(name);
  return value && *value ? strdup(value) ?: value : NULL;
}

// Neither a locale nor the C library's version has a say in it.
uint64_t whole_number(const char *digits) {
  uint64_t value = 0;
  while (digits && *digits >= '0' && *digits <= '9') value = 10 * value + (*digits++ - '0');
  return value;
}

void read_settings(void) {
  settings = (Settings){
      .table = setting("POLICYBENCH_TABLE"),
      .log_folder = setting("POLICYBENCH_LOG"),
      .cupti = setting("POLICYBENCH_CUPTI"),
      .kernels = setting("POLICYBENCH_KERNELS"),
      .capture = setting("POLICYBENCH_CAPTURE"),
      .capture_shapes = whole_number(getenv("POLICYBENCH_CAPTURE_SHAPES")) ?: 1,
      .capture_bytes = whole_number(getenv("POLICYBENCH_CAPTURE_BYTES")),
      .skip_s = whole_number(getenv("POLICYBENCH_SKIP_MS")) / 1e3,
      .duration_s = whole_number(getenv("POLICYBENCH_DURATION_MS")) / 1e3,
      .seed = whole_number(getenv("POLICYBENCH_SEED")),
      .independent_blocks = whole_number(getenv("POLICYBENCH_INDEPENDENT_BLOCKS")),
  };
}

// A forked child cannot use its parent's CUDA, and must not write its parent's log again.
bool is_own_process(void) { return owner == getpid(); }

void stop_watching(void) {
  if (mode != APPLYING) mode = IDLE;
}

uint64_t clock_ns(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * 1000000000ULL + now.tv_nsec;
}
