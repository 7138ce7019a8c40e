// Linked into the library with --wrap, to make its own calls fail. FAULT=N makes the Nth distinct
// place that calls one of these fail once, and FAULT=-N makes it fail from then on. The function
// that failed is written to the file that FAULT_FILE names.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int fails(void *place, int detail, const char *name) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static char *places[1000];
  static int count;
  const int wanted = getenv("FAULT") ? atoi(getenv("FAULT")) : 0;
  pthread_mutex_lock(&lock);
  char *key = (char *)place + ((long)detail << 48);
  int at = 0;
  while (at < count && places[at] != key) at++;
  const int is_new = at == count;
  if (is_new) places[count++] = key;
  pthread_mutex_unlock(&lock);
  if (at + 1 != abs(wanted)) return 0;
  if (is_new) {
    const int file = syscall(SYS_openat, AT_FDCWD, getenv("FAULT_FILE"), O_WRONLY | O_CREAT, 0666);
    syscall(SYS_write, file, name, strlen(name)), syscall(SYS_close, file);
  }
  return is_new || wanted < 0;
}

#define WRAP(type, name, parameters, arguments, error, failure)                      \
  type __real_##name parameters;                                                     \
  type __wrap_##name parameters {                                                    \
    if (fails(__builtin_return_address(0), 0, #name)) return errno = error, failure; \
    return __real_##name arguments;                                                  \
  }

WRAP(void *, malloc, (size_t a), (a), ENOMEM, NULL)
WRAP(void *, allocate, (void *a, size_t b), (a, b), ENOMEM, ({
       void run_out_of_memory(void);
       run_out_of_memory();
       NULL;
     }))
WRAP(void *, calloc, (size_t a, size_t b), (a, b), ENOMEM, NULL)
WRAP(void *, realloc, (void *a, size_t b), (a, b), ENOMEM, NULL)
WRAP(char *, strdup, (const char *a), (a), ENOMEM, NULL)
WRAP(FILE *, fopen, (const char *a, const char *b), (a, b), EMFILE, NULL)
WRAP(int, open, (const char *a, int b, int c), (a, b, c), EMFILE, -1)
WRAP(ssize_t, write, (int a, const void *b, size_t c), (a, b, c), ENOSPC, -1)
WRAP(int, close, (int a), (a), EIO, -1)
WRAP(int, atexit, (void *a), (a), ENOMEM, -1)
WRAP(int, pthread_atfork, (void *a, void *b, void *c), (a, b, c), ENOMEM, ENOMEM)

static int unknown_error(void) { return 999; }

void *__real_own_symbol(int number);
void *__wrap_own_symbol(int number) {
  return fails(__builtin_return_address(0), number + 1, "driver") ? unknown_error
                                                                  : __real_own_symbol(number);
}
