// A thread that writes the logs as the program runs, so that a killed program still leaves them.
#include "policybench.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

// How long an ending process waits for it. It waits less if it may hold a lock that is needed.
enum { PATIENT_TICKS = 200, HURRIED_TICKS = 5 };

static atomic_bool is_running, is_wanted_to_end;

void write_the_rest(void) {
  if (settings.cupti) stop_tracing();
  if (mode == APPLYING) log_changes(true);
  log_line("ended");
  flush_log();
}

// A process whose `main` has called pthread_exit ends with its last thread, and this one must not
// keep it alive. The main thread is still listed then, but the process has no executable.
static bool is_last_thread(void) {
  enum { LINKS_WITH_TWO_THREADS = 4 };
  struct statx threads = {0};
  char first_letter;
  syscall(SYS_statx, AT_FDCWD, "/proc/self/task", 0, STATX_NLINK, &threads);
  return threads.stx_nlink == LINKS_WITH_TWO_THREADS &&
         readlink("/proc/self/exe", &first_letter, 1) < 0 && errno == ENOENT;
}

static void *keep_logs(void *unused) {
  for (unsigned tick = 1; mode != IDLE && !is_wanted_to_end; tick++) {
    usleep(TICK_US);
    if (settings.cupti) keep_time(tick);
    if (mode == APPLYING && tick % TICKS_PER_SLICE == 0) log_changes(false);
    flush_log();
    if (tick % TICKS_PER_SLICE == 0 && is_last_thread()) break;
  }
  write_the_rest();
  is_running = false;
  return unused;
}

void start_keeper(void) {
  pthread_t thread;
  sigset_t all, before;  // the program's signals are for its own threads
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  is_running = true;
  const int error = pthread_create(&thread, NULL, keep_logs, NULL);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (!error) return (void)pthread_detach(thread);
  is_running = false;
  if (mode < WARMING_UP) return;  // the counts of a table are still written at the end
  tell_user("Nothing was watched, as no thread could be started: %s.", strerror(error));
  stop_tracing();
}

void have_the_rest_written(void) {
  is_wanted_to_end = true;
  const int most_ticks = calls_under_way ? HURRIED_TICKS : PATIENT_TICKS;
  defer_cancelling();
  for (int tick = 0; is_running && tick < most_ticks; tick++) {
    nanosleep(&(struct timespec){.tv_nsec = TICK_US * 1000}, NULL);
  }
  allow_cancelling();
}
