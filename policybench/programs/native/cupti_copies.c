// The copies of CUPTI in a process. The driver serves only the first that is used, for good.
#include "policybench.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <unistd.h>

void *_Atomic attached_cupti;
atomic_bool has_two_cuptis;
static void *_Atomic programs_copy;

void note_programs_cupti(const void *function) {
  Dl_info copy;
  if (!dladdr(function, &copy)) return;
  void *earlier = atomic_exchange(&programs_copy, copy.dli_fbase);
  if (earlier && earlier != copy.dli_fbase) has_two_cuptis = true;
}

static bool is_named(const struct dl_phdr_info *object, const char *prefix) {
  return !strncmp(basename(object->dlpi_name), prefix, strlen(prefix));
}

static int find_shared_copy(struct dl_phdr_info *object, size_t size, void *path) {
  (void)size;
  return is_named(object, "libcupti") && snprintf(path, PATH_MAX, "%s", object->dlpi_name);
}

void *loaded_cupti(void) {
  char path[PATH_MAX];
  Dl_info copy;
  if (dladdr(programs_copy, &copy)) return dlopen(copy.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  return dl_iterate_phdr(find_shared_copy, path) ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

// A static copy may have no symbols, but its data holds the names of CUPTI's own kernels. The file
// is read, as a sanitizer would take a search of the program's memory for an overflow.
static bool holds_cuptis_kernels(int file, const Elf64_Phdr *segment) {
  static const char KERNEL[] = ".hopperTraceKernelEnd";
  static char chunk[1 << 16];  // only the thread that starts the library comes here
  for (size_t at = 0; at < segment->p_filesz; at += sizeof chunk - sizeof KERNEL) {
    const size_t left = segment->p_filesz - at;
    const size_t wanted = left < sizeof chunk ? left : sizeof chunk;
    const ssize_t count = pread(file, chunk, wanted, segment->p_offset + at);
    if (count > 0 && memmem(chunk, count, KERNEL, sizeof KERNEL)) return true;
  }
  return false;
}

static int find_static_copy(struct dl_phdr_info *object, size_t size, void *holder) {
  (void)size;
  // The last three have 400 MB of data between them.
  static const char *const KNOWN[] = {"libcupti", "libcuda.", "libcublas", "libcufft", "libcurand"};
  for (size_t i = 0; i < sizeof KNOWN / sizeof *KNOWN; i++) {
    if (is_named(object, KNOWN[i])) return 0;
  }
  const bool is_program = !*object->dlpi_name;
  const int file = open(is_program ? "/proc/self/exe" : object->dlpi_name, O_RDONLY | O_CLOEXEC);
  if (file < 0) return 0;
  bool is_found = false;
  for (int i = 0; i < object->dlpi_phnum && !is_found; i++) {
    const Elf64_Phdr *segment = &object->dlpi_phdr[i];
    const bool is_data = segment->p_type == PT_LOAD && segment->p_flags & PF_W;
    is_found = is_data && holds_cuptis_kernels(file, segment);
  }
  close(file);
  const char *name = is_program ? program_invocation_short_name : basename(object->dlpi_name);
  return is_found && snprintf(holder, PATH_MAX, "%s", name);
}

bool find_static_cupti(char holder[PATH_MAX]) { return dl_iterate_phdr(find_static_copy, holder); }
