// The start and the end of the library's work in a process.
#include "policybench.h"

#include <dlfcn.h>
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

static void log_gpus(void) {
  enum { L2_BYTES = 38, MAJOR = 75, MINOR = 76, SHARED_BYTES_PER_SM = 81 };
  const int attributes[] = {MAJOR, MINOR, DEVICE_SM_COUNT, L2_BYTES, SHARED_BYTES_PER_SM};
  char name[256], uuid[33];
  int version = 0, count = 0, values[5] = {0};
  CALL(cuDriverGetVersion, &version);
  CALL(cuDeviceGetCount, &count);
  for (int i = 0; i < count && i < MOST_GPUS; i++) {
    unsigned char bytes[16] = {0};
    if (CALL(cuDeviceGetName, name, sizeof name, i)) continue;
    CALL(cuDeviceGetUuid_v2, bytes, i);
    for (int at = 0; at < 16; at++) sprintf(uuid + 2 * at, "%02x", bytes[at]);
    for (int at = 0; at < 5; at++) CALL(cuDeviceGetAttribute, &values[at], attributes[at], i);
    log_line("gpu %d %s %d %d %d %d %d %d %s", i, uuid, values[0], values[1], values[2], values[3],
             values[4], version, name);
  }
}

static void after_fork(void) {
  mode = IDLE;
  is_forked = true;
}

static void at_exit(void) {
  if (!is_own_process()) return;
  if (calls_under_way) return have_the_rest_written();
  if (mode == APPLYING) report_unused_table();
  before_losing_context();
  write_the_rest();
}

static _Atomic(const char *) first_unseen_call;

static void tell_of_unseen_call(void) {
  mode = IDLE;
  ONCE(
      tell_of_gap("Launches were left alone, as the program's calls of %s cannot be seen. Take "
                  "any library that wraps it out of LD_PRELOAD, or upgrade policybench.",
                  first_unseen_call));
}

void stand_down(const char *unseen_call) {
  first_unseen_call = unseen_call;
  if (mode != IDLE) tell_of_unseen_call();
}

static void start(void) {
  owner = getpid();
  started_ns = clock_ns(CLOCK_MONOTONIC);
  log_line("start");
  if (settings.log_folder) log_gpus();
  if (pthread_atfork(NULL, NULL, after_fork)) {
    run_out_of_memory();
  } else if (!real_symbol(NUMBER_cuFuncGetName)) {
    dlerror();
    tell_user("No launch is changed, as that needs driver 550 (CUDA 12.4) or later. Update it.");
  } else if (first_unseen_call) {
    tell_of_unseen_call();
  } else if (settings.cupti) {
    start_timing();
  } else if (load_table(settings.table)) {
    mode = APPLYING;
  }
  if (atexit(at_exit)) run_out_of_memory();  // after CUPTI's own, so that it runs before that
  if (settings.log_folder) start_keeper();
  flush_log();
}

// CUPTI calls the driver as it starts, which leads back here.
void start_once(void) {
  static atomic_bool has_started;
  if (has_started || !(settings.cupti || settings.table) || atomic_exchange(&has_started, true)) {
    return;
  }
  const int programs_error = errno;
  defer_cancelling();
  start();
  allow_cancelling();
  errno = programs_error;
}

static void (*next_exit)(int);

// This is how a worker that Python has forked ends.
EXPORTED void _exit(int status) {
  if (is_own_process()) have_the_rest_written();
  if (next_exit) next_exit(status);
  for (;;) syscall(SYS_exit_group, status);
}

// The marks let policybench tell why a program has left no log.
__attribute__((constructor)) static void on_load(void) {
  const int programs_error = errno;
  on_object_loaded(on_load);
  next_exit = plain_dlsym(RTLD_NEXT, "_exit");
  Dl_info first, own;
  if (settings.log_folder) {
    leave_mark("loaded", "yes");
    if (dladdr(global_symbol("dlsym"), &first) && dladdr(on_load, &own) &&
        first.dli_fbase != own.dli_fbase) {
      leave_mark("dlsym", first.dli_fname);
    }
  }
  errno = programs_error;
}
