// Each kernel's start and end, from CUPTI's activity records.
#include "policybench.h"

#include <dlfcn.h>

enum { CONCURRENT_KERNEL = 10, FLUSH_FORCED = 1, BUFFER_BYTES = 1 << 20 };
enum { CUPTI_NOT_INITIALIZED = 15 };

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

typedef uint64_t (*Clock)(void);
typedef void (*Request)(uint8_t **, size_t *, size_t *);
typedef void (*Complete)(void *, uint32_t, uint8_t *, size_t, size_t);

static struct {
  int (*register_callbacks)(Request, Complete);
  int (*enable)(int), (*disable)(int), (*flush)(unsigned);
  int (*next_record)(uint8_t *, size_t, Record **);
  int (*executable_number)(Executable, uint32_t *);
} cupti;

static pthread_mutex_t control_lock = PTHREAD_MUTEX_INITIALIZER;  // around starting and stopping
static pthread_mutex_t kernels_lock = PTHREAD_MUTEX_INITIALIZER;
static Map
    kernels[2];  // without clusters and with them, so that the first cannot crowd the others out
static bool is_over, is_connected;
static atomic_bool is_tracing, program_times_kernels;

// 0 if there are too many to tell apart.
static unsigned number_of(const Record *r) {
  static unsigned count;
  KernelKey key = {name_of(r->symbol), {{0}, {0}, {0}, r->shared_bytes}, r->device, 0};
  memcpy(key.shape.grid, r->grid, sizeof r->grid);
  memcpy(key.shape.block, r->block, sizeof r->block);
  memcpy(key.shape.cluster, r->cluster, sizeof r->cluster);
  unsigned *number = map_add(&kernels[!!r->cluster[0]], &key, sizeof key, sizeof *number);
  if (number && !*number) {
    log_line("kernel %u " LAUNCH_FORMAT, *number = ++count,
             LAUNCH_FIELDS(r->device, key.shape, r->symbol));
  }
  return number ? *number : 0;
}

static void on_request(uint8_t **buffer, size_t *size, size_t *most_records) {
  *buffer = malloc(BUFFER_BYTES);
  *size = *buffer ? BUFFER_BYTES : 0;
  *most_records = 0;
}

static void on_complete(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used) {
  (void)context, (void)stream, (void)size;
  pthread_mutex_lock(&kernels_lock);
  for (Record *r = NULL; !cupti.next_record(buffer, used, &r);) {
    if (r->kind != CONCURRENT_KERNEL || !r->start_ns || r->end_ns <= r->start_ns) continue;
    const Traced traced = {r->start_ns,    r->end_ns, r->symbol ? number_of(r) : 0,
                           r->correlation, r->graph,  r->device,
                           r->policy,      halvings,  0};
    log_bytes(KERNELS, &traced, sizeof traced);
  }
  pthread_mutex_unlock(&kernels_lock);
  free(buffer);
}

// The program's own, if it has one: a second copy would not work beside it.
static void *loaded_cupti(void) {
  const char *names[] = {"libcupti.so.13", "libcupti.so.12", "libcupti.so"};
  void *library = NULL;
  for (int i = 0; i < 3 && !library; i++) library = dlopen(names[i], RTLD_LAZY | RTLD_NOLOAD);
  return library;
}

// It takes microseconds, and does not wait for the GPU.
void set_tracing(bool is_wanted) {
  if (is_tracing == is_wanted) return;
  pthread_mutex_lock(&control_lock);
  int status = 0;
  if (is_connected && !is_over && is_tracing != is_wanted) {
    if (is_wanted) status = cupti.enable(CONCURRENT_KERNEL);
    if (!is_wanted && !program_times_kernels) cupti.disable(CONCURRENT_KERNEL);
    is_tracing = is_wanted && !status;
  }
  if (status) {
    tell_user("CUPTI would not time kernels (error %d). Is another profiler attached?", status);
    mode = IDLE;
    is_over = true;
  }
  pthread_mutex_unlock(&control_lock);
}

// Around a flush, which can be slow. A launch that starts or stops tracing does not wait for it.
static pthread_mutex_t flush_lock = PTHREAD_MUTEX_INITIALIZER;

void flush_trace(void) {
  pthread_mutex_lock(&flush_lock);
  if (mode != IDLE) cupti.flush(0);
  pthread_mutex_unlock(&flush_lock);
}

void stop_tracing(void) {
  pthread_mutex_lock(&flush_lock);
  pthread_mutex_lock(&control_lock);
  mode = IDLE;
  if (is_connected && !is_over) {
    cupti.flush(0);
    if (is_tracing && !program_times_kernels) cupti.disable(CONCURRENT_KERNEL);
    cupti.flush(FLUSH_FORCED);
  }
  is_over = true, is_tracing = false;
  pthread_mutex_unlock(&control_lock);
  pthread_mutex_unlock(&flush_lock);
}

static void connect_to(void *library) {
  cupti.register_callbacks = plain_dlsym(library, "cuptiActivityRegisterCallbacks");
  cupti.enable = plain_dlsym(library, "cuptiActivityEnable");
  cupti.disable = plain_dlsym(library, "cuptiActivityDisable");
  cupti.flush = plain_dlsym(library, "cuptiActivityFlushAll");
  cupti.executable_number = plain_dlsym(library, "cuptiGetGraphExecId");  // from CUDA 12.3
  dlerror();
  cupti.next_record = plain_dlsym(library, "cuptiActivityGetNextRecord");
  const int status = cupti.register_callbacks(on_request, on_complete);
  if (status)
    return tell_user("CUPTI would not start (error %d). Is another profiler attached?", status);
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
  pthread_mutex_lock(&control_lock);
  if (is_over) {
    tell_user("Nothing was timed, as the program runs a profiler of its own. Turn that off.");
  } else {
    connect_to(library);
  }
  pthread_mutex_unlock(&control_lock);
  return is_connected;
}

static void *real_cupti(const char *name) {
  void *real = plain_dlsym(RTLD_NEXT, name), *library = real ? NULL : loaded_cupti();
  return library ? plain_dlsym(library, name) : real;
}

// A profiler may ask for kernels before it takes over, and must not then lose them.
EXPORTED int cuptiActivityEnable(int kind) {
  if (kind == CONCURRENT_KERNEL) program_times_kernels = true;
  int (*real)(int) = real_cupti("cuptiActivityEnable");
  return real ? real(kind) : CUPTI_NOT_INITIALIZED;
}

// CUPTI serves one profiler. If the program starts its own, that one gets it.
static void give_way(void) {
  if (!settings.cupti) return;
  if (mode != IDLE) tell_user("Watching ended when the program started a profiler of its own.");
  stop_tracing();
  flush_log();
}

// PyTorch's first changes the clock, which spoils every record that CUPTI still holds.
EXPORTED int cuptiActivityRegisterTimestampCallback(Clock clock) {
  give_way();
  int (*real)(Clock) = real_cupti("cuptiActivityRegisterTimestampCallback");
  return real ? real(clock) : CUPTI_NOT_INITIALIZED;
}

EXPORTED int cuptiActivityRegisterCallbacks(Request request, Complete complete) {
  give_way();
  int (*real)(Request, Complete) = real_cupti("cuptiActivityRegisterCallbacks");
  return real ? real(request, complete) : CUPTI_NOT_INITIALIZED;
}
