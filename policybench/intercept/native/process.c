// The start and the end of the library's work in a process.
#include "policybench.h"

#include <unistd.h>

static void after_fork(void) { mode = IDLE; }

static void at_exit(void) {
  if (!is_own_process()) return;
  if (mode == APPLYING) report_unused_table();
  if (settings.cupti) stop_timing();
  flush_log();
}

// CUPTI calls the driver as it starts, which leads back here.
void start_once(void) {
  static atomic_bool has_started;
  if (has_started || !(settings.cupti || settings.table) || atomic_exchange(&has_started, true)) {
    return;
  }
  owner = getpid();
  seed_decks(settings.seed);
  pthread_atfork(NULL, NULL, after_fork);
  log_line("start");
  if (settings.cupti) {
    start_timing();
  } else {
    load_table(settings.table);
  }
  flush_log();
  atexit(at_exit);  // after CUPTI's own, so that it runs before that
}
