// Save one launch: its arguments, and the device memory that they point to, before it and after it.
#include "policybench.h"

enum { CHUNK_BYTES = 8 << 20, MOST_PARAMETER_BYTES = 32768, PATIENCE_S = 10 };
enum { MEMORY_TYPE = 2, DEVICE_MEMORY = 2, RANGE_START = 11, RANGE_BYTES = 12 };
enum { BUFFER_POINTER = 1 };  // a key of a launch's `extra`

// With a limit, as its work may be waiting for something that this thread has yet to do.
static bool wait_for(Stream stream) {
  const uint64_t until_ns = clock_ns(CLOCK_MONOTONIC) + PATIENCE_S * 1000000000ULL;
  Result result;
  while ((result = TRY(cuStreamQuery, stream)) == NOT_READY &&
         clock_ns(CLOCK_MONOTONIC) < until_ns) {
    nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
  }
  return !result;
}

// An allocator may map many pieces side by side in one reservation, and let an array span them.
static void widen(Memory *memory) {
  uint64_t first = 0, bytes = 0, start;
  size_t size;
  if (TRY(cuPointerGetAttribute, &first, RANGE_START, memory->start) ||
      TRY(cuPointerGetAttribute, &bytes, RANGE_BYTES, memory->start)) {
    return;
  }
  while (memory->start > first && !TRY(cuMemGetAddressRange_v2, &start, &size, memory->start - 1)) {
    memory->bytes += memory->start - start;
    memory->start = start;
  }
  while (memory->start + memory->bytes < first + bytes &&
         !TRY(cuMemGetAddressRange_v2, &start, &size, memory->start + memory->bytes)) {
    memory->bytes = start + size - memory->start;
  }
}

// Each of these returns why the launch cannot be saved, or NULL.

static const char *note_if_pointer(Saved *saved, size_t parameter, size_t at, uint64_t word) {
  Memory found = {0};
  unsigned type = 0, number = 0;
  if (word >> 32 == 0 || TRY(cuMemGetAddressRange_v2, &found.start, &found.bytes, word))
    return NULL;
  if (TRY(cuPointerGetAttribute, &type, MEMORY_TYPE, word) || type != DEVICE_MEMORY) return "host";
  widen(&found);
  while (number < saved->count && saved->memories[number].start != found.start) number++;
  if (number == MOST_MEMORIES) return "allocations";
  if (number == saved->count) saved->memories[saved->count++] = found;
  log_line("pointer %u %zu %zu %u %llu", saved->number, parameter, at, number,
           (unsigned long long)(word - found.start));
  return NULL;
}

static const char *save_parameters(Saved *saved, Function function, void **arguments, void **extra,
                                   char *text) {
  const char *packed = NULL;
  for (; !arguments && extra && extra[0]; extra += 2) {
    if (extra[0] == (void *)BUFFER_POINTER) packed = extra[1];
  }
  size_t offset, size;
  for (size_t i = 0; !TRY(cuFuncGetParamInfo, function, i, &offset, &size); i++) {
    const unsigned char *bytes = arguments ? arguments[i]
                                 : packed  ? (void *)(packed + offset)
                                           : NULL;
    if (!bytes || size > MOST_PARAMETER_BYTES) return "arguments";
    for (size_t at = 0; at < size; at++) sprintf(text + 2 * at, "%02x", bytes[at]);
    log_line("parameter %u %.*s", saved->number, (int)(2 * size), text);
    for (size_t at = 0; at + sizeof(uint64_t) <= size; at += sizeof(uint64_t)) {
      uint64_t word;
      memcpy(&word, bytes + at, sizeof word);
      const char *obstacle = note_if_pointer(saved, i, at, word);
      if (obstacle) return obstacle;
    }
  }
  return saved->count ? NULL : "no_memory";
}

static void suffix_of(char *suffix, unsigned capture, unsigned memory, const char *when) {
  sprintf(suffix, "%u-%u.%s", capture, memory, when);
}

// With no `when` it only takes the hash. Chunks of zeros are left as holes in the file.
static const char *copy_out(const Saved *saved, unsigned number, const char *when, uint64_t *chunk,
                            uint64_t *hash) {
  const Memory *memory = &saved->memories[number];
  char suffix[64];
  *hash = 0;
  for (size_t at = 0; at < memory->bytes; at += CHUNK_BYTES) {
    const bool is_last = memory->bytes - at <= CHUNK_BYTES;
    const size_t bytes = is_last ? memory->bytes - at : CHUNK_BYTES, words = (bytes + 7) / 8;
    chunk[words - 1] = 0;
    if (CALL(cuMemcpyDtoHAsync_v2, chunk, memory->start + at, bytes, saved->stream) ||
        !wait_for(saved->stream)) {
      return "copy";
    }
    uint64_t any = 0;
    for (size_t i = 0; i < words; i++) {
      any |= chunk[i];
      *hash += mixed(chunk[i] + mixed(at + i));
    }
    if (!when || !(any || is_last)) continue;
    suffix_of(suffix, saved->number, number, when);
    if (write_at(suffix, at, chunk, bytes)) return "write";
  }
  return NULL;
}

const char *save_before(Saved *saved, Function function, void **arguments, void **extra) {
  uint64_t *chunk = malloc(CHUNK_BYTES), total = 0;
  if (!chunk) return "host_memory";
  const char *obstacle = save_parameters(saved, function, arguments, extra, (char *)chunk);
  for (unsigned i = 0; i < saved->count; i++) {
    total += saved->memories[i].bytes;
    log_line("memory %u %llu %zu", saved->number, (unsigned long long)saved->memories[i].start,
             saved->memories[i].bytes);
  }
  if (!obstacle && total > settings.capture_bytes) obstacle = "limit";
  if (!obstacle && !wait_for(saved->stream)) obstacle = "busy";
  for (unsigned i = 0; i < saved->count && !obstacle; i++) {
    obstacle = copy_out(saved, i, "before", chunk, &saved->memories[i].hash);
  }
  free(chunk);
  return obstacle;
}

const char *save_after(const Saved *saved) {
  uint64_t *chunk = malloc(CHUNK_BYTES), hash;
  const char *obstacle = !chunk ? "host_memory" : wait_for(saved->stream) ? NULL : "busy";
  for (unsigned i = 0; i < saved->count && !obstacle; i++) {
    obstacle = copy_out(saved, i, NULL, chunk, &hash);
    if (!obstacle && hash != saved->memories[i].hash) {
      obstacle = copy_out(saved, i, "after", chunk, &hash);
    }
  }
  free(chunk);
  return obstacle;
}

void delete_saved(unsigned number, unsigned memory_count) {
  char suffix[64];
  for (unsigned i = 0; i < 2 * memory_count; i++) {
    suffix_of(suffix, number, i / 2, i % 2 ? "after" : "before");
    delete_file(suffix);
  }
}
