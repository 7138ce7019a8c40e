// A process's three logs, which intercept/log.py reads.
#include "policybench.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <unistd.h>

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static struct Buffer {
  char bytes[1 << 18];
  size_t used;
  bool has_failed;
} buffers[LOG_COUNT];

// The file is opened each time: a program may close descriptors that it does not know, and reuse
// their numbers. Its name has the time in it, as containers and exec repeat a process's id.
static void write_out(Log log) {
  static const char *const SUFFIXES[] = {"log", "launches", "kernels"};
  struct Buffer *buffer = &buffers[log];
  const int error = errno;
  char path[4200];
  snprintf(path, sizeof path, "%s/%020llu-%d.%s", settings.log_folder,
           (unsigned long long)started_ns, owner, SUFFIXES[log]);
  // After a gap, the records that follow could not be told apart.
  const int file =
      buffer->has_failed ? -1 : open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
  size_t done = 0;
  while (file >= 0 && done < buffer->used) {
    const ssize_t written = write(file, buffer->bytes + done, buffer->used - done);
    if (written < 0 && errno != EINTR) break;
    if (written > 0) done += written;
  }
  if (file >= 0) close(file);
  buffer->has_failed = done < buffer->used, buffer->used = 0;
  errno = error;
}

void log_bytes(Log log, const void *bytes, size_t count) {
  if (!settings.log_folder) return;
  struct Buffer *buffer = &buffers[log];
  pthread_mutex_lock(&log_lock);
  if (buffer->used + count > sizeof buffer->bytes) write_out(log);
  if (count <= sizeof buffer->bytes) {
    memcpy(buffer->bytes + buffer->used, bytes, count);
    buffer->used += count;
  }
  pthread_mutex_unlock(&log_lock);
}

void log_line(const char *format, ...) {
  if (!settings.log_folder || !is_own_process()) return;
  char *line;
  va_list arguments;
  va_start(arguments, format);
  const int length = vasprintf(&line, format, arguments);
  va_end(arguments);
  if (length < 0) return;
  line[length] = '\n';
  log_bytes(FACTS, line, length + 1);
  free(line);
}

void flush_log(void) {
  if (!settings.log_folder || !is_own_process()) return;
  pthread_mutex_lock(&log_lock);
  for (Log log = 0; log < LOG_COUNT; log++) {
    if (buffers[log].used) write_out(log);
  }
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
