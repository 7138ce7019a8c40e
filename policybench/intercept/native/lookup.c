// Hand our wrappers to a program that looks the driver's functions up instead of linking to them.
#include "policybench.h"

#include <dlfcn.h>

// Under another name, so as not to clash with their real declarations.
#define DECLARE_WRAPPER(name, ...) extern void wrapper_##name(void) __asm__(#name);
HOOKED(DECLARE_WRAPPER)

static const struct {
  const char *name, *lookup_name;
  int version, is_per_thread;
  void (*wrapper)(void);
} SYMBOLS[HOOK_COUNT] = {
#define AS_HOOK(name, lookup_name, version, is_per_thread) \
  [NUMBER_##name] = {#name, #lookup_name, version, is_per_thread, wrapper_##name},
    HOOKED(AS_HOOK)};

static int hook_called(const char *name) {
  for (int number = 0; number < HOOK_COUNT; number++) {
    if (!strcmp(name, SYMBOLS[number].name)) return number;
  }
  return -1;
}

// An edit that we did not see would leave our copies of an executable graph out of date.
static void note_if_it_edits_graphs(const char *name) {
  const bool is_edit = strstr(name, "Set") || strstr(name, "Update");
  if (is_edit && !strncmp(name, "cuGraphExec", strlen("cuGraphExec"))) {
    has_unknown_graph_calls = true;
  }
}

static void *dlsym_of_hook(void *handle, const char *name) {
  const int number = hook_called(name);
  void *real = real_symbol(number), *wrapper = (void *)SYMBOLS[number].wrapper;
  void *found = plain_dlsym(handle, name);
  if (found == wrapper && !real) return plain_dlsym(RTLD_NEXT, name);  // no driver is loaded
  return found && found == real ? wrapper : found;
}

static void *dlsym_of_profiler(void *handle, const char *name) {
  return plain_dlsym(handle, name) ? wrapper_for_profiler(name) : NULL;
}

UNCHECKED __attribute__((used)) Dlsym choose_dlsym(void *handle, const char *name) {
  if (handle == RTLD_NEXT || !name || name[0] != 'c' || name[1] != 'u') return libc_dlsym();
  if (settings.cupti && wrapper_for_profiler(name)) return dlsym_of_profiler;
  return hook_called(name) < 0 ? libc_dlsym() : dlsym_of_hook;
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
    if (strcmp(name, SYMBOLS[number].lookup_name)) continue;
    void *ours = NULL;
    const uint64_t flags = SYMBOLS[number].is_per_thread ? PER_THREAD_LOOKUP : 1;
    TRY(cuGetProcAddress_v2, name, &ours, SYMBOLS[number].version, flags, NULL);
    if (ours != *function || !real_symbol(number)) continue;
    // If another library wraps it too, that may be who asks, and our wrapper would call it back.
    if (!is_wrapped_by_another(number)) {
      *function = (void *)SYMBOLS[number].wrapper;
      return;
    }
    if (!strncmp(name, "cuGraph", strlen("cuGraph"))) has_unknown_graph_calls = true;
  }
  note_if_it_edits_graphs(name);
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
