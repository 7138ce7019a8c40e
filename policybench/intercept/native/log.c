// The log, which intercept/log.py reads.
#include "policybench.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static char pending[1 << 18];
static size_t pending_bytes;

// The file is opened each time: a program may close descriptors that it does not know, and reuse
// their numbers. Its name has the time in it, as containers and exec repeat a process's id.
static void write_pending(void) {
  static char path[4200];
  const int error = errno;
  if (!*path) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    snprintf(path, sizeof path, "%s/%lld%09ld-%d.log", settings.log_folder, (long long)now.tv_sec,
             now.tv_nsec, owner);
  }
  const int file = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
  for (size_t done = 0; file >= 0 && done < pending_bytes;) {
    const ssize_t written = write(file, pending + done, pending_bytes - done);
    if (written < 0 && errno != EINTR) break;
    if (written > 0) done += written;
  }
  if (file >= 0) close(file);
  pending_bytes = 0;
  errno = error;
}

void log_line(const char *format, ...) {
  if (!settings.log_folder || !is_own_process()) return;
  pthread_mutex_lock(&log_lock);
  if (pending_bytes > sizeof pending / 2) write_pending();
  va_list arguments;
  va_start(arguments, format);
  const size_t room = sizeof pending - pending_bytes;
  const size_t length = vsnprintf(pending + pending_bytes, room, format, arguments);
  va_end(arguments);
  if (length < room) {
    pending_bytes += length;
    pending[pending_bytes++] = '\n';
  }
  pthread_mutex_unlock(&log_lock);
}

void flush_log(void) {
  if (!settings.log_folder || !is_own_process()) return;
  pthread_mutex_lock(&log_lock);
  if (pending_bytes) write_pending();
  pthread_mutex_unlock(&log_lock);
}

// Through policybench if it is there to pass it on.
void tell_user(const char *format, ...) {
  char text[4600];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  if (settings.log_folder) {
    log_line("note %s", text);
  } else {
    fprintf(stderr, "policybench: %s\n", text);
  }
}
