// Each kernel's start and end, from CUPTI's activity records.
#include "policybench.h"

#include <dlfcn.h>

enum { FLUSH_FORCED = 1, NO_MORE_RECORDS = 12, BUFFER_BYTES = 1 << 20 };

// The start of CUpti_ActivityKernel9 and of its successors.
typedef struct {
  uint32_t kind, unused_a[3];
  uint64_t start_ns, end_ns, unused_b;
  uint32_t device, unused_c, stream, grid[3], block[3], static_shared_bytes, shared_bytes,
      unused_d[2];
  uint32_t correlation, unused_e[2];
  const char *symbol;
  uint32_t unused_f[11], graph, unused_g[4], cluster[3], policy;
} Record;

// As it is logged. intercept/log.py has the same layout.
typedef struct {
  uint64_t start_ns, end_ns;
  uint32_t kernel, correlation, graph;
  uint8_t device, policy, halvings, unused;
} Traced;

typedef void (*Request)(uint8_t **, size_t *, size_t *);
typedef void (*Complete)(void *, uint32_t, uint8_t *, size_t, size_t);

static struct {
  int (*register_callbacks)(Request, Complete);
  int (*enable)(int), (*disable)(int), (*flush)(unsigned);
  int (*next_record)(uint8_t *, size_t, Record **);
  int (*dropped)(void *, uint32_t, size_t *);
  int (*executable_number)(Executable, uint32_t *);
} cupti;

static Lock control_lock = PTHREAD_MUTEX_INITIALIZER;  // around starting and stopping
static Lock kernels_lock = PTHREAD_MUTEX_INITIALIZER;
static Map
    kernels[2];  // without clusters and with them, so that the first cannot crowd the others out
static bool is_over, is_connected;
static atomic_bool is_tracing, is_flushing_by_force;
atomic_bool program_times_kernels;

typedef struct {
  unsigned number;
  uint64_t launches, total_ns;
} Kernel;

// 0 if there are too many to tell apart.
static unsigned number_of(const Record *r) {
  static unsigned count;
  KernelKey key = {hash_symbol(r->symbol), {{0}, {0}, {0}, r->shared_bytes}, r->device, 0};
  memcpy(key.shape.grid, r->grid, sizeof r->grid);
  memcpy(key.shape.block, r->block, sizeof r->block);
  memcpy(key.shape.cluster, r->cluster, sizeof r->cluster);
  Kernel *kernel = map_add(&kernels[!!r->cluster[0]], &key, sizeof key, sizeof *kernel);
  if (!kernel) return 0;
  if (!kernel->launches++) {
    log_line("kernel %u " LAUNCH_FORMAT, kernel->number = ++count,
             LAUNCH_FIELDS(r->device, key.shape, r->symbol));
  }
  kernel->total_ns += r->end_ns - r->start_ns;
  return kernel->number;
}

double usual_ns(const KernelKey *key) {
  Kernel kernel;
  Map *known = &kernels[!!key->shape.cluster[0]];
  if (!recall(&kernels_lock, known, key, sizeof *key, &kernel, sizeof kernel)) return 0;
  return (double)kernel.total_ns / kernel.launches;
}

static void on_request(uint8_t **buffer, size_t *size, size_t *most_records) {
  *buffer = malloc(BUFFER_BYTES);  // it would take too long to zero
  if (!*buffer) run_out_of_memory();
  *size = *buffer ? BUFFER_BYTES : 0;
  *most_records = 0;
}

static void on_complete(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used) {
  (void)context;
  (void)stream;
  (void)size;
  lock(&kernels_lock);
  size_t untimed = 0;
  int status;
  for (Record *r = NULL; !(status = cupti.next_record(buffer, used, &r));) {
    if (r->kind != CONCURRENT_KERNEL) continue;
    if (!r->start_ns || r->end_ns <= r->start_ns) {
      untimed++;
      continue;
    }
    const Traced traced = {r->start_ns,    r->end_ns, r->symbol ? number_of(r) : 0,
                           r->correlation, r->graph,  r->device,
                           r->policy,      halvings,  0};
    log_bytes(KERNELS, &traced, sizeof traced);
  }
  unlock(&kernels_lock);
  // A flush by force also hands over the kernels that have not ended yet.
  if (untimed) log_line("%s %zu", is_flushing_by_force ? "unfinished" : "untimed", untimed);
  if (used && status != NO_MORE_RECORDS) {
    ONCE(tell_of_gap("CUPTI could not read its own records (error %d).", status));
  }
  free(buffer);
}

// It takes microseconds, and does not wait for the GPU.
void set_tracing(bool is_wanted) {
  if (is_tracing == is_wanted) return;
  lock(&control_lock);
  int status = 0;
  if (is_connected && mode != IDLE && is_tracing != is_wanted) {
    if (is_wanted) status = cupti.enable(CONCURRENT_KERNEL);
    if (!is_wanted && !program_times_kernels) status = cupti.disable(CONCURRENT_KERNEL);
    if (!status) is_tracing = is_wanted;
  }
  if (status) {
    tell_user("CUPTI would not %s timing kernels (error %d). Is another profiler attached?",
              is_wanted ? "start" : "stop", status);
    stop_watching();
  }
  unlock(&control_lock);
  // A rest (see timing.c) may have begun meanwhile. Nothing else would then turn tracing off.
  if (is_wanted && mode == RESTING) set_tracing(false);
}

// Around a flush, which can be slow. A launch that starts or stops tracing does not wait for it.
static Lock flush_lock = PTHREAD_MUTEX_INITIALIZER;

static void flush(unsigned flags) {
  size_t dropped = 0;
  const int status = cupti.flush(flags) ?: cupti.dropped(NULL, 0, &dropped);
  if (dropped) log_line("untimed %zu", dropped);
  if (status) ONCE(tell_of_gap("CUPTI would not hand over its records (error %d).", status));
}

void flush_trace(void) {
  lock(&flush_lock);
  if (mode != IDLE) flush(0);
  unlock(&flush_lock);
}

void stop_tracing(void) {
  lock(&flush_lock);
  lock(&control_lock);
  mode = IDLE;
  if (is_connected && !is_over) {
    flush(0);
    if (is_tracing && !program_times_kernels) cupti.disable(CONCURRENT_KERNEL);
    is_flushing_by_force = true;
    flush(FLUSH_FORCED);
  }
  is_over = true;
  is_tracing = false;
  unlock(&control_lock);
  unlock(&flush_lock);
}

static void connect_to(void *library) {
  cupti.register_callbacks = plain_dlsym(library, "cuptiActivityRegisterCallbacks");
  cupti.enable = plain_dlsym(library, "cuptiActivityEnable");
  cupti.disable = plain_dlsym(library, "cuptiActivityDisable");
  cupti.flush = plain_dlsym(library, "cuptiActivityFlushAll");
  cupti.executable_number = plain_dlsym(library, "cuptiGetGraphExecId");  // from CUDA 12.3
  dlerror();
  cupti.next_record = plain_dlsym(library, "cuptiActivityGetNextRecord");
  cupti.dropped = plain_dlsym(library, "cuptiActivityGetNumDroppedRecords");
  if (!cupti.register_callbacks || !cupti.enable || !cupti.disable || !cupti.flush ||
      !cupti.next_record || !cupti.dropped) {
    return dlerror(), tell_user("The CUPTI that is loaded lacks calls that are needed. Update it.");
  }
  attached_cupti = library;
  const int status = cupti.register_callbacks(on_request, on_complete);
  if (status) {
    return tell_user("CUPTI would not start (error %d). Is another profiler attached?", status);
  }
  is_connected = true;
}

unsigned executable_number(Executable executable) {
  uint32_t number;
  return cupti.executable_number && !cupti.executable_number(executable, &number) ? number : 0;
}

bool connect_to_cupti(void) {
  void *library = loaded_cupti();
  if (!library && !(library = dlopen(settings.cupti, RTLD_LAZY))) {
    return tell_user("CUPTI does not load: %s", dlerror()), false;
  }
  dlerror();
  char holder[PATH_MAX];
  const bool has_static_copy = find_static_cupti(holder);
  lock(&control_lock);
  if (is_over) {
    tell_user("Nothing was timed, as the program runs a profiler of its own. Turn that off.");
  } else if (has_two_cuptis) {
    tell_user("Nothing was timed, as the program uses two copies of CUPTI. Have it load only one.");
  } else if (has_static_copy) {
    tell_user("Nothing was timed, as %s has CUPTI linked in statically. Link it to libcupti.so.",
              holder);
  } else {
    connect_to(library);
  }
  unlock(&control_lock);
  return is_connected;
}
