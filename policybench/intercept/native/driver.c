// Find the driver's own functions.
#include "policybench.h"

#include <dlfcn.h>

#define AS_NAME(name, ...) [NUMBER_##name] = #name,
static const char *const NAMES[SYMBOL_COUNT] = {HOOKED(AS_NAME) CALLED(AS_NAME)};

UNCHECKED Dlsym libc_dlsym(void) {
  static Dlsym found;
  Dlsym dlsym = __atomic_load_n(&found, __ATOMIC_RELAXED);
  if (!dlsym) {
#if defined(__x86_64__)
    dlsym = (Dlsym)dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
#else
    dlsym = (Dlsym)dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");
#endif
    __atomic_store_n(&found, dlsym, __ATOMIC_RELAXED);
  }
  return dlsym;
}

// Not a tail call: RTLD_NEXT is to mean after this library.
void *plain_dlsym(void *handle, const char *name) {
  void *volatile found = libc_dlsym()(handle, name);
  return found;
}

static void *_Atomic driver;

void *real_symbol(int number) {
  static void *_Atomic known[SYMBOL_COUNT];
  void *found = known[number];
  if (found) return found;
  // A driver that the program opened for itself is not on the path that RTLD_NEXT searches.
  if (!driver) driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (!(found = plain_dlsym(RTLD_NEXT, NAMES[number])) && driver) {
    found = plain_dlsym(driver, NAMES[number]);
  }
  if (found) dlerror();  // the program must not take our failed attempt for one of its own
  return known[number] = found;
}

bool is_wrapped_by_another(int number) {
  return real_symbol(number) &&
         (!driver || real_symbol(number) != plain_dlsym(driver, NAMES[number]));
}

// If the driver will not say, it may be.
bool is_capturing(Stream stream) {
  int status = 0;
  return CALL(cuStreamIsCapturing, stream, &status) || status;
}

Stream named_stream(Stream stream, bool is_per_thread) {
  return stream ? stream : is_per_thread ? PER_THREAD_STREAM : LEGACY_STREAM;
}
