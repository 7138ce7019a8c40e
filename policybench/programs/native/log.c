// A process's logs, which intercept/log.py reads, and what the library has to tell the user.
#include "policybench.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PATH_BYTES = 4200 };
static const size_t AT_THE_END = -1;

static Lock log_lock = PTHREAD_MUTEX_INITIALIZER;
static struct Buffer {
  char bytes[1 << 18];
  size_t used;
} buffers[LOG_COUNT];
static atomic_bool has_failed;  // after a gap, the records that follow could not be told apart

// Returns 0 or the error. A size limit or a closed pipe also raises a signal, which would kill the
// program, so that is taken back.
static int write_all(int file, const char *bytes, size_t count) {
  sigset_t fatal, before, pending;
  sigemptyset(&fatal);
  sigaddset(&fatal, SIGXFSZ);
  sigaddset(&fatal, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &fatal, &before);
  sigpending(&pending);
  int error = 0;
  while (count && !error) {
    const ssize_t written = write(file, bytes, count);
    if (written > 0) {
      bytes += written;
      count -= written;
    }
    if (written <= 0 && errno != EINTR) error = written ? errno : EIO;
  }
  const int raised = error == EFBIG ? SIGXFSZ : error == EPIPE ? SIGPIPE : 0;
  if (raised && !sigismember(&pending, raised)) {
    sigemptyset(&fatal);
    sigaddset(&fatal, raised);
    sigtimedwait(&fatal, NULL, &(struct timespec){0});
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return error;
}

static struct statx first_stderr;

// By the system call, as older C libraries have no symbol for fstat.
static struct statx file_of_stderr(void) {
  struct statx file = {0};
  syscall(SYS_statx, STDERR_FILENO, "", AT_EMPTY_PATH, STATX_INO, &file);
  return file;
}

void note_stderr(void) { first_stderr = file_of_stderr(); }

// A program that closes its stderr may get that descriptor back for a file of its data.
static bool has_first_stderr(void) {
  const struct statx now = file_of_stderr();
  return now.stx_ino == first_stderr.stx_ino && now.stx_dev_major == first_stderr.stx_dev_major &&
         now.stx_dev_minor == first_stderr.stx_dev_minor;
}

static void print(const char *text) {
  char line[PATH_BYTES + 500];
  if (!has_first_stderr()) return;
  snprintf(line, sizeof line, "policybench: %.*s\n", PATH_BYTES + 400, text);
  defer_cancelling();
  write_all(STDERR_FILENO, line, strlen(line));
  allow_cancelling();
}

// The folder comes with a file called "whole". To rename that takes no space and no descriptor.
static void note_failed_write(int error) {
  char whole[PATH_BYTES], failed[PATH_BYTES];
  has_failed = true;
  stop_watching();
  snprintf(whole, sizeof whole, "%s/whole", settings.log_folder);
  snprintf(failed, sizeof failed, "%s/failed-%d", settings.log_folder, error);
  if (!rename(whole, failed) || errno == ENOENT) return;
  snprintf(failed, sizeof failed, "Cannot write to %s: %s.", settings.log_folder, strerror(error));
  print(failed);
}

// Its name has the time in it, as containers and exec repeat a process's id.
static char *path_of(char *path, const char *suffix) {
  snprintf(path, PATH_BYTES, "%s/%020llu-%d.%s", settings.log_folder,
           (unsigned long long)started_ns, owner, suffix);
  return path;
}

// The file is opened each time: a program may close descriptors that it does not know, and reuse
// their numbers.
int write_at(const char *suffix, size_t offset, const void *bytes, size_t count) {
  const int programs_error = errno, flags = offset == AT_THE_END ? O_APPEND : 0;
  char path[PATH_BYTES];
  const int file = open(path_of(path, suffix), O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0600);
  const bool is_ready = file >= 0 && (flags || lseek(file, offset, SEEK_SET) >= 0);
  int error = is_ready ? write_all(file, bytes, count) : errno;
  if (file >= 0 && close(file) && errno != EINTR && !error) error = errno;
  if (error && flags) note_failed_write(error);
  errno = programs_error;
  return error;
}

void delete_file(const char *suffix) {
  char path[PATH_BYTES];
  unlink(path_of(path, suffix));
}

static void write_out(Log log) {
  static const char *const SUFFIXES[] = {"log", "launches", "kernels"};
  if (buffers[log].used && !has_failed) {
    write_at(SUFFIXES[log], AT_THE_END, buffers[log].bytes, buffers[log].used);
  }
  buffers[log].used = 0;
}

static bool has_log(void) { return settings.log_folder && is_own_process(); }

void log_bytes(Log log, const void *bytes, size_t count) {
  if (!settings.log_folder) return;
  struct Buffer *buffer = &buffers[log];
  lock(&log_lock);
  // The facts go first, as the records refer to them.
  if (buffer->used + count > sizeof buffer->bytes) {
    write_out(FACTS);
    write_out(log);
  }
  memcpy(buffer->bytes + buffer->used, bytes, count);
  buffer->used += count;
  unlock(&log_lock);
}

void log_line(const char *format, ...) {
  if (!has_log()) return;
  struct Buffer *buffer = &buffers[FACTS];
  lock(&log_lock);
  for (int attempt = 0; attempt < 2; attempt++, write_out(FACTS)) {
    va_list arguments;
    va_start(arguments, format);
    const size_t room = sizeof buffer->bytes - buffer->used;
    const size_t length = vsnprintf(buffer->bytes + buffer->used, room, format, arguments);
    va_end(arguments);
    if (length >= room) continue;
    buffer->bytes[buffer->used + length] = '\n';
    buffer->used += length + 1;
    break;
  }
  unlock(&log_lock);
}

void log_counts(const uint64_t *counts, size_t count) {
  if (!has_log()) return;
  lock(&log_lock);
  const int error = has_failed ? 0 : write_at("counts", 0, counts, count * sizeof *counts);
  if (error) note_failed_write(error);
  unlock(&log_lock);
}

void flush_log(void) {
  if (!has_log()) return;
  lock(&log_lock);
  for (Log log = 0; log < LOG_COUNT; log++) write_out(log);
  unlock(&log_lock);
}

void leave_mark(const char *name, const char *text) {
  char path[PATH_BYTES];
  snprintf(path, sizeof path, "%s/%s", settings.log_folder, name);
  if (symlink(text, path)) return;  // another process has left it already
}

// Through policybench if it is there to pass it on.
void tell(const char *kind, const char *format, ...) {
  char text[PATH_BYTES + 400];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  if (settings.log_folder) {
    log_line("%s %s", kind, text);
  } else {
    print(text);
  }
}
