// The start and the end of the library's work in a process.
#include "policybench.h"

#include <unistd.h>

static void log_gpus(void) {
  enum { L2_BYTES = 38, MAJOR = 75, MINOR = 76, SHARED_BYTES_PER_SM = 81 };
  const int attributes[] = {MAJOR, MINOR, DEVICE_SM_COUNT, L2_BYTES, SHARED_BYTES_PER_SM};
  char name[256], uuid[33];
  int version = 0, values[5] = {0};
  CALL(cuDriverGetVersion, &version);
  for (int i = 0; i < MOST_GPUS && !CALL(cuDeviceGetName, name, sizeof name, i); i++) {
    unsigned char bytes[16] = {0};
    CALL(cuDeviceGetUuid_v2, bytes, i);
    for (int at = 0; at < 16; at++) sprintf(uuid + 2 * at, "%02x", bytes[at]);
    for (int at = 0; at < 5; at++) CALL(cuDeviceGetAttribute, &values[at], attributes[at], i);
    log_line("gpu %d %s %d %d %d %d %d %d %s", i, uuid, values[0], values[1], values[2], values[3],
             values[4], version, name);
  }
}

static void after_fork(void) { mode = IDLE; }

static void at_exit(void) {
  if (!is_own_process() || calls_under_way) return;
  if (mode == APPLYING) report_unused_table();
  if (settings.cupti) before_losing_context(), stop_tracing();
  flush_log();
}

// CUPTI calls the driver as it starts, which leads back here.
void start_once(void) {
  static atomic_bool has_started;
  if (has_started || !(settings.cupti || settings.table) || atomic_exchange(&has_started, true)) {
    return;
  }
  owner = getpid();
  started_ns = clock_ns(CLOCK_MONOTONIC);
  pthread_atfork(NULL, NULL, after_fork);
  log_line("start");
  if (settings.log_folder) log_gpus();
  if (settings.cupti) {
    start_timing();
  } else {
    load_table(settings.table);
  }
  flush_log();
  atexit(at_exit);  // after CUPTI's own, so that it runs before that
}
