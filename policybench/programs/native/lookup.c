// Hand our wrappers to a program that looks the driver's functions up instead of linking to them.
#include "policybench.h"

#include <dlfcn.h>

static const struct {
  const char *name;
  int version, is_per_thread;
} LOOKUPS[HOOK_COUNT] = {
#define AS_LOOKUP(symbol, name, version, is_per_thread) \
  [NUMBER_##symbol] = {#name, version, is_per_thread},
    HOOKED(AS_LOOKUP)};

#define AS_ITEM(symbol, name, ...) #name,
static const char *const INVALIDATING_CALLS[] = {INVALIDATING(AS_ITEM)};

// An edit that we did not see would leave our copies of an executable graph out of date.
static void note_unseen_call(const char *name) {
  for (size_t i = 0; i < sizeof INVALIDATING_CALLS / sizeof *INVALIDATING_CALLS; i++) {
    if (!strcmp(name, INVALIDATING_CALLS[i])) stand_down(INVALIDATING_CALLS[i]);
  }
  const bool is_edit = strstr(name, "Set") || strstr(name, "Update");
  if (is_edit && !strncmp(name, "cuGraphExec", strlen("cuGraphExec"))) {
    has_unknown_graph_calls = true;
  }
}

// The program has the driver's own function, which our wrapper cannot stand for.
static void note_bypassed_hook(int hook) {
  const char *name = LOOKUPS[hook].name;
  if (!strncmp(name, "cuGraph", strlen("cuGraph"))) has_unknown_graph_calls = true;
  note_unseen_call(name);
}

// The global scope, less this library, and then what the caller's own library is linked to.
static void *find_by_default(const char *name, const void *caller) {
  void *found = global_symbol(name);
  const int hook = hook_called(name);
  if (hook >= 0 && found == wrapper_of(hook)) found = plain_dlsym(RTLD_NEXT, name);
  Dl_info object;
  if (found || !dladdr(caller, &object)) return found;
  void *handle = dlopen(object.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  if (handle) {
    found = plain_dlsym(handle, name);
    dlclose(handle);
  }
  if (hook >= 0 && found == wrapper_of(hook)) found = NULL;
  return found ? found : plain_dlsym(RTLD_NEXT, name);  // which leaves the error for dlerror
}

static void *dlsym_of_hook(void *handle, const char *name) {
  const int hook = hook_called(name);
  void *real = real_symbol(hook);
  void *found = plain_dlsym(handle, name);
  if (found == wrapper_of(hook)) found = find_by_default(name, __builtin_return_address(0));
  if (found && found != real && is_wrapped_by_another(hook)) note_bypassed_hook(hook);
  return found && found == real ? wrapper_of(hook) : found;
}

static void *dlsym_of_cupti(void *handle, const char *name) {
  void *found = handle == RTLD_DEFAULT ? find_by_default(name, __builtin_return_address(0))
                                       : plain_dlsym(handle, name);
  return found ? route_to_cupti(name, found) : NULL;
}

UNCHECKED __attribute__((used)) Dlsym choose_dlsym(void *handle, const char *name) {
  if (!name || name[0] != 'c' || name[1] != 'u') return libc_dlsym();
  const int hook = hook_called(name);
  // With no driver there is nothing for a wrapper to stand for.
  if (handle == RTLD_NEXT) {
    return hook >= 0 && !real_symbol(hook) ? plain_dlsym : libc_dlsym();
  }
  if (settings.cupti && !strncmp(name, "cupti", strlen("cupti"))) return dlsym_of_cupti;
  return hook < 0 ? libc_dlsym() : dlsym_of_hook;
}

// What dlsym finds depends on who called it, which it reads from the return address. So ours must
// jump, and only assembly can promise that.
#if defined(__x86_64__)
#define CHOOSE_AND_JUMP                           \
  "endbr64; push %rdi; push %rsi; sub $8, %rsp\n" \
  "call choose_dlsym\n"                           \
  "add $8, %rsp; pop %rsi; pop %rdi; jmp *%rax\n"
#elif defined(__aarch64__)
#define CHOOSE_AND_JUMP                                       \
  "hint 34; stp x29, x30, [sp, -32]!; stp x0, x1, [sp, 16]\n" \
  "bl choose_dlsym; mov x16, x0\n"                            \
  "ldp x0, x1, [sp, 16]; ldp x29, x30, [sp], 32; br x16\n"
#else
#error "policybench's library is for x86-64 and AArch64"
#endif
__asm__(
    ".pushsection .text\n.globl dlsym\n.type dlsym, %function\n.p2align 4\n"
    "dlsym:\n" CHOOSE_AND_JUMP ".size dlsym, .-dlsym\n.popsection");

EXPORTED Result cuGetProcAddress_v2(const char *, void **, int, uint64_t, int *);

// One name has several versions, with different parameters. A wrapper stands in only for the very
// function that it was written for.
static void swap_in_wrapper(const char *name, void **function) {
  if (!name || !function || !*function) return;
  for (int number = 0; number < HOOK_COUNT; number++) {
    if (strcmp(name, LOOKUPS[number].name)) continue;
    void *ours = NULL;
    const uint64_t flags = LOOKUPS[number].is_per_thread ? PER_THREAD_LOOKUP : 1;
    TRY(cuGetProcAddress_v2, name, &ours, LOOKUPS[number].version, flags, NULL);
    if (ours != *function || !real_symbol(number)) continue;
    // If another library wraps it too, that may be who asks, and our wrapper would call it back.
    if (!is_wrapped_by_another(number)) {
      *function = wrapper_of(number);
      return;
    }
    note_bypassed_hook(number);
  }
  note_unseen_call(name);
}

EXPORTED Result cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                                    int *status) {
  const Result result = FORWARD(cuGetProcAddress_v2, name, function, version, flags, status);
  if (!result) swap_in_wrapper(name, function);
  return result;
}

EXPORTED Result cuGetProcAddress(const char *name, void **function, int version, uint64_t flags) {
  const Result result = FORWARD(cuGetProcAddress, name, function, version, flags);
  if (!result) swap_in_wrapper(name, function);
  return result;
}

EXPORTED Result cuInit(unsigned flags) {
  const Result result = FORWARD(cuInit, flags);
  if (!result) start_once();
  return result;
}
