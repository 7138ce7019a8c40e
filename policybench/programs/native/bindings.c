// Correct how the dynamic linker has bound the program's symbols.
//
// This library exports the names of the driver's functions, so it also captures references that are
// not to the driver: a loader's variable or stub called cuInit, or a weak reference with no driver
// behind it. Those get back what they would have had alone. References to CUPTI are routed as
// lookups are.
#include "policybench.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#if defined(__x86_64__)
enum { COPY = R_X86_64_COPY, ABSOLUTE = R_X86_64_64 };
enum { GLOBAL_DATA = R_X86_64_GLOB_DAT, JUMP_SLOT = R_X86_64_JUMP_SLOT };
#else
enum { COPY = R_AARCH64_COPY, ABSOLUTE = R_AARCH64_ABS64 };
enum { GLOBAL_DATA = R_AARCH64_GLOB_DAT, JUMP_SLOT = R_AARCH64_JUMP_SLOT };
#endif

// Under another name, so as not to clash with their real declarations.
#define DECLARE_WRAPPER(name, ...) extern void wrapper_##name(void) __asm__(#name);
HOOKED(DECLARE_WRAPPER)

static const struct {
  const char *name;
  void (*wrapper)(void);
} HOOKS[HOOK_COUNT] = {
#define AS_HOOK(name, ...) [NUMBER_##name] = {#name, wrapper_##name},
    HOOKED(AS_HOOK)};

int hook_called(const char *name) {
  for (int hook = 0; hook < HOOK_COUNT; hook++) {
    if (!strcmp(name, HOOKS[hook].name)) return hook;
  }
  return -1;
}

void *wrapper_of(int hook) { return (void *)HOOKS[hook].wrapper; }

typedef struct dl_phdr_info Object;

static const Elf64_Phdr *segment_of(const Object *object, unsigned type) {
  for (int i = 0; i < object->dlpi_phnum; i++) {
    if (object->dlpi_phdr[i].p_type == type) return &object->dlpi_phdr[i];
  }
  return NULL;
}

// 0 if it has no such entry.
static uintptr_t dynamic_value(const Object *object, long tag) {
  const Elf64_Phdr *segment = segment_of(object, PT_DYNAMIC);
  const Elf64_Dyn *entry = segment ? (void *)(object->dlpi_addr + segment->p_vaddr) : NULL;
  while (entry && entry->d_tag != DT_NULL && entry->d_tag != tag) entry++;
  return entry && entry->d_tag == tag ? entry->d_un.d_val : 0;
}

// The linker relocates these in place, unless the section is read-only.
static const void *dynamic_table(const Object *object, long tag) {
  const uintptr_t value = dynamic_value(object, tag);
  return (void *)(value && value < object->dlpi_addr ? object->dlpi_addr + value : value);
}

// Through its GNU hash table. dlsym would need a handle, and dlopen would run its constructors.
static void *definition_in(const Object *object, const char *name) {
  const uint32_t *table = dynamic_table(object, DT_GNU_HASH);
  if (!table || !table[0]) return NULL;
  const uint32_t bucket_count = table[0], first_symbol = table[1], bloom_words = table[2];
  const uint32_t *buckets = table + 4 + 2 * bloom_words, *chains = buckets + bucket_count;
  const Elf64_Sym *symbols = dynamic_table(object, DT_SYMTAB);
  const char *names = dynamic_table(object, DT_STRTAB);
  uint32_t hash = 5381;
  for (const char *letter = name; *letter; letter++) hash = 33 * hash + *letter;
  for (uint32_t i = buckets[hash % bucket_count]; i && i >= first_symbol; i++) {
    if (symbols[i].st_shndx != SHN_UNDEF && !strcmp(name, names + symbols[i].st_name)) {
      return (void *)(object->dlpi_addr + symbols[i].st_value);
    }
    if (chains[i - first_symbol] & 1) break;
  }
  return NULL;
}

typedef struct {
  const char *name;
  long to_skip;  // objects
  void *address;
  bool is_in_driver;
} Search;

static bool is_this_library(const Object *object) {
  return definition_in(object, "cuInit") == wrapper_of(NUMBER_cuInit);
}

static int search_object(Object *object, size_t size, void *data) {
  (void)size;
  Search *search = data;
  if (search->to_skip-- > 0 || is_this_library(object)) return 0;
  search->address = definition_in(object, search->name);
  search->is_in_driver = search->address && definition_in(object, "cuGetProcAddress_v2") &&
                         strstr(object->dlpi_name, "libcuda.so");
  return search->address != NULL;
}

static Search first_definition(const char *name, long first_object) {
  Search search = {name, first_object, NULL, false};
  dl_iterate_phdr(search_object, &search);
  return search;
}

typedef struct {
  long first_new, position;  // among the loaded objects
  bool is_at_start;          // before any constructor of the program's has run
} Pass;

// Each of these two returns whether the reference is to be changed, to `*target`.
static bool target_for_hook(int hook, const Elf64_Sym *symbol, const Pass *pass, void **target) {
  const char *name = HOOKS[hook].name;
  if (global_symbol(name) != wrapper_of(hook)) return false;
  *target = plain_dlsym(RTLD_NEXT, name);
  if (*target) return is_variable(*target);
  const Search loaded_with_it = first_definition(name, pass->first_new);
  *target = loaded_with_it.address;
  if (*target) return !loaded_with_it.is_in_driver;
  if (ELF64_ST_TYPE(symbol->st_info) != STT_OBJECT) {
    return ELF64_ST_BIND(symbol->st_info) == STB_WEAK && !real_symbol(hook);
  }
  *target = first_definition(name, 0).address;
  return is_variable(*target);
}

static bool target_for_cupti(const char *name, const Pass *pass, void **target) {
  void *function = global_symbol(name);
  if (!function) function = first_definition(name, pass->first_new).address;
  if (!function) function = first_definition(name, 0).address;
  *target = function ? route_to_cupti(name, function) : NULL;
  return *target != function;
}

static void write_relocated(const Object *object, uintptr_t at, const void *bytes, size_t count) {
  const uintptr_t page_bytes = getpagesize();
  const Elf64_Phdr *relro = segment_of(object, PT_GNU_RELRO);
  const uintptr_t start = relro ? object->dlpi_addr + relro->p_vaddr : 0;
  const uintptr_t first_page = start & -page_bytes;
  const uintptr_t end = relro ? (start + relro->p_memsz) & -page_bytes : 0;
  const bool is_read_only = first_page <= at && at < end;
  if (is_read_only && mprotect((void *)first_page, end - first_page, PROT_READ | PROT_WRITE))
    return;
  memcpy((void *)at, bytes, count);
  if (is_read_only) mprotect((void *)first_page, end - first_page, PROT_READ);
}

static void rebind(const Object *object, const Elf64_Rela *relocation, const Elf64_Sym *symbol,
                   const char *name, const Pass *pass) {
  const uintptr_t at = object->dlpi_addr + relocation->r_offset;
  const unsigned type = ELF64_R_TYPE(relocation->r_info);
  const int hook = hook_called(name);
  void *target = NULL;
  if (type == COPY && hook >= 0 && pass->is_at_start) {
    target = plain_dlsym(RTLD_NEXT, name);
    if (is_variable(target)) write_relocated(object, at, target, symbol->st_size);
  }
  if (type != ABSOLUTE && type != GLOBAL_DATA && type != JUMP_SLOT) return;
  // Such a word may be a variable of the program's, which it has set since.
  if (type == ABSOLUTE && (hook < 0 || *(void **)at != wrapper_of(hook))) return;
  const bool is_to_cupti =
      settings.cupti && symbol->st_shndx == SHN_UNDEF && !strncmp(name, "cupti", strlen("cupti"));
  const bool is_changed = hook >= 0 ? target_for_hook(hook, symbol, pass, &target)
                                    : is_to_cupti && target_for_cupti(name, pass, &target);
  if (is_changed) write_relocated(object, at, &target, sizeof target);
}

static void rebind_table(const Object *object, long table_tag, long size_tag, const Pass *pass) {
  const Elf64_Rela *relocations = dynamic_table(object, table_tag);
  const size_t count = dynamic_value(object, size_tag) / sizeof *relocations;
  const size_t without_symbol = table_tag == DT_RELA ? dynamic_value(object, DT_RELACOUNT) : 0;
  const Elf64_Sym *symbols = dynamic_table(object, DT_SYMTAB);
  const char *names = dynamic_table(object, DT_STRTAB);
  for (size_t i = without_symbol; i < count; i++) {
    const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(relocations[i].r_info)];
    const char *name = names + symbol->st_name;
    if (name[0] == 'c' && name[1] == 'u') rebind(object, &relocations[i], symbol, name, pass);
  }
}

static int rebind_object(Object *object, size_t size, void *data) {
  (void)size;
  Pass *pass = data;
  if (pass->position++ < pass->first_new || dynamic_value(object, DT_TEXTREL)) return 0;
  if (is_this_library(object)) return 0;
  rebind_table(object, DT_RELA, DT_RELASZ, pass);
  rebind_table(object, DT_JMPREL, DT_PLTRELSZ, pass);
  return 0;
}

typedef struct {
  uintptr_t address;
  long loaded, ever_loaded, before_address;
} ObjectCounts;

static int count_object(Object *object, size_t size, void *data) {
  (void)size;
  ObjectCounts *counts = data;
  for (int i = 0; i < object->dlpi_phnum; i++) {
    const Elf64_Phdr *segment = &object->dlpi_phdr[i];
    const uintptr_t offset = counts->address - object->dlpi_addr - segment->p_vaddr;
    const bool has_address = segment->p_type == PT_LOAD && offset < segment->p_memsz;
    if (has_address) counts->before_address = counts->loaded;
  }
  counts->loaded++;
  counts->ever_loaded = object->dlpi_adds;
  return 0;
}

// The linker adds objects at the end of its list, and in dlopen holds its lock while it initializes
// them. At the start it holds none, and a lookup in a pass would deadlock with another thread's
// dlopen. So the first objects get just one pass, before any of them can have started a thread.
void on_object_loaded(const void *address_in_it) {
  static atomic_long seen, loaded_at_start;
  const int programs_error = errno;
  ObjectCounts counts = {.address = (uintptr_t)address_in_it};
  dl_iterate_phdr(count_object, &counts);
  // A library that does not need the C library can start before there is an environment.
  if (!environ && !seen) return;
  if (counts.before_address < loaded_at_start) return;
  const long seen_before = atomic_exchange(&seen, counts.ever_loaded);
  const long added = seen_before ? counts.ever_loaded - seen_before : counts.loaded;
  if (!added) return;
  if (!seen_before) {
    loaded_at_start = counts.loaded;
    read_settings();
    note_stderr();
  }
  Pass pass = {.first_new = counts.loaded - added, .is_at_start = !seen_before};
  dl_iterate_phdr(rebind_object, &pass);
  dlerror();
  errno = programs_error;
}

// The start-up code of every object calls gprof's hook, if there is one. That is after the object
// has been relocated, and before its constructors run.
EXPORTED void __gmon_start__(void) { on_object_loaded(__builtin_return_address(0)); }
