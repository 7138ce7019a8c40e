// Find the driver's own functions, and say when a call of ours fails.
#include "policybench.h"

#include <dlfcn.h>
#include <elf.h>

#define AS_NAME(name, ...) [NUMBER_##name] = #name,
static const char *const NAMES[SYMBOL_COUNT] = {HOOKED(AS_NAME) CALLED(AS_NAME)};

UNCHECKED Dlsym libc_dlsym(void) {
  static Dlsym found;
  Dlsym dlsym = __atomic_load_n(&found, __ATOMIC_RELAXED);
  if (!dlsym) {
    dlsym = (Dlsym)dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC);
    __atomic_store_n(&found, dlsym, __ATOMIC_RELAXED);
  }
  return dlsym;
}

// Not a tail call: RTLD_NEXT is to mean after this library.
void *plain_dlsym(void *handle, const char *name) {
  void *volatile found = libc_dlsym()(handle, name);
  return found;
}

// This library is linked to look in itself first, so RTLD_DEFAULT would not do.
void *global_symbol(const char *name) { return plain_dlsym(dlopen(NULL, RTLD_LAZY), name); }

bool is_variable(const void *address) {
  Dl_info unused;
  const Elf64_Sym *symbol = NULL;
  if (!address || !dladdr1(address, &unused, (void **)&symbol, RTLD_DL_SYMENT)) return false;
  return symbol && ELF64_ST_TYPE(symbol->st_info) == STT_OBJECT;
}

static void *_Atomic driver;

void *real_symbol(int number) {
  static void *_Atomic known[SYMBOL_COUNT];
  void *found = known[number];
  if (found) return found;
  // A driver that the program opened for itself is not on the path that RTLD_NEXT searches.
  if (!driver) driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  found = plain_dlsym(RTLD_NEXT, NAMES[number]);
  if (is_variable(found)) found = NULL;
  if (!found && driver) found = plain_dlsym(driver, NAMES[number]);
  if (found) dlerror();  // the program must not take our failed attempt for one of its own
  return known[number] = found;
}

bool is_wrapped_by_another(int number) {
  return real_symbol(number) &&
         (!driver || real_symbol(number) != plain_dlsym(driver, NAMES[number]));
}

void *own_symbol(int number) { return real_symbol(number); }

Result reported(int number, Result result) {
  static atomic_bool has_told[SYMBOL_COUNT];
  // These two are the program's doing: it has no context, or is ending.
  if (!result || result == INVALID_CONTEXT || result == DEINITIALIZED) return result;
  if (atomic_exchange(&has_told[number], true)) return result;
  if (real_symbol(number)) {
    tell_user(
        "The driver's %s failed with error %d, so some launches were left alone or not timed.",
        NAMES[number], result);
  } else {
    tell_user("The driver has no %s, so some launches were left alone. Update it.", NAMES[number]);
  }
  return result;
}
