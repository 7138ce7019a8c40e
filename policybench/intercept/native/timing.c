// Time every kernel where it runs, from CUPTI's activity records.
#include "policybench.h"

#include <dlfcn.h>
#include <signal.h>
#include <unistd.h>

enum { CONCURRENT_KERNEL = 10, FLUSH_FORCED = 1, BUFFER_BYTES = 1 << 20, MOST_GPUS = 64 };
enum { CUPTI_NOT_INITIALIZED = 15, TICK_US = 10000, TICKS_PER_FLUSH = 25 };

// A cell keeps its first samples. After those it keeps every second run of them, then every fourth,
// and so on as its own count and the total grow. So the log grows with the logarithm of the
// launches.
enum { KEPT_IN_FULL = 480, RUN = 60, CELL_HALVING = 1500, TOTAL_HALVING = 100000 };

// The start of CUpti_ActivityKernel9 and of its successors.
typedef struct {
  uint32_t kind, unused_a[3];
  uint64_t start_ns, end_ns, unused_b;
  uint32_t device, unused_c[2], grid[3], block[3], static_shared_bytes, shared_bytes, unused_d[2];
  uint32_t correlation, unused_e[2];
  const char *symbol;
  uint32_t unused_f[11], graph, unused_g[4], cluster[3], policy;
} Record;

typedef struct Cell {
  unsigned number;
  uint64_t launches, time_ns;  // since the log was last told
  uint64_t samples, kept;
  struct Cell *next_changed;
  // The sample in hand. A graph's launch is one sample, however many of its nodes are this cell's.
  unsigned correlation, policy, graph, nodes;
  uint64_t start_ns, sample_ns;
} Cell;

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
static pthread_mutex_t cells_lock = PTHREAD_MUTEX_INITIALIZER;
static Map cells;
static bool is_over;
static atomic_bool program_times_kernels;

static void close_sample(Cell *cell) {
  static uint64_t total_thinned;
  const unsigned halvings = cell->kept / CELL_HALVING + total_thinned / TOTAL_HALVING;
  const uint64_t stride = cell->kept < KEPT_IN_FULL ? 1 : 1ULL << (halvings < 40 ? halvings : 40);
  if (cell->nodes && cell->samples++ / RUN % stride == 0) {
    total_thinned += cell->kept++ >= KEPT_IN_FULL;
    log_line("sample %u %u %u %u %llu %u %llu %llu", cell->number, cell->correlation, cell->policy,
             cell->graph, (unsigned long long)cell->start_ns, cell->nodes,
             (unsigned long long)cell->sample_ns, (unsigned long long)stride);
  }
  cell->nodes = cell->sample_ns = 0;
}

static Cell *cell_of(const Record *r) {
  struct {
    uint64_t symbol_hash;
    Shape shape;
    unsigned device, is_in_graph;
  } key = {0, {{0}, {0}, {0}, r->shared_bytes}, r->device, r->graph != 0};
  for (const char *c = r->symbol; *c; c++) key.symbol_hash = (key.symbol_hash ^ *c) * 0x100000001B3;
  memcpy(key.shape.grid, r->grid, sizeof r->grid);
  memcpy(key.shape.block, r->block, sizeof r->block);
  memcpy(key.shape.cluster, r->cluster, sizeof r->cluster);
  Cell *cell = map_add(&cells, &key, sizeof key, sizeof *cell);
  if (cell && !cell->number) {
    cell->number = cells.count;
    log_line("cell %u %ux%ux%u %ux%ux%u %ux%ux%u %u %s %u %u", r->device, r->grid[0], r->grid[1],
             r->grid[2], r->block[0], r->block[1], r->block[2], r->cluster[0], r->cluster[1],
             r->cluster[2], r->shared_bytes, r->symbol, cell->number, key.is_in_graph);
  }
  return cell;
}

static void on_request(uint8_t **buffer, size_t *size, size_t *most_records) {
  *buffer = malloc(BUFFER_BYTES);
  *size = *buffer ? BUFFER_BYTES : 0;
  *most_records = 0;
}

static void on_complete(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used) {
  (void)context, (void)stream, (void)size;
  unsigned long long launches[MOST_GPUS] = {0}, time_ns[MOST_GPUS] = {0};
  Cell *changed = NULL;
  pthread_mutex_lock(&cells_lock);
  for (Record *r = NULL; !cupti.next_record(buffer, used, &r);) {
    if (r->kind != CONCURRENT_KERNEL || !r->start_ns || r->end_ns <= r->start_ns) continue;
    if (r->device >= MOST_GPUS) continue;
    const uint64_t duration_ns = r->end_ns - r->start_ns;
    launches[r->device]++, time_ns[r->device] += duration_ns;
    Cell *cell = r->cluster[0] && r->symbol ? cell_of(r) : NULL;
    if (!cell) continue;
    if (!cell->launches++) cell->next_changed = changed, changed = cell;
    cell->time_ns += duration_ns;
    if (!r->graph || r->correlation != cell->correlation) close_sample(cell);
    if (!cell->nodes++) cell->start_ns = r->start_ns;
    cell->correlation = r->correlation, cell->policy = r->policy, cell->graph = r->graph;
    cell->sample_ns += duration_ns;
  }
  for (Cell *cell = changed; cell; cell = cell->next_changed) {
    close_sample(cell);
    log_line("launched %u %llu %llu", cell->number, (unsigned long long)cell->launches,
             (unsigned long long)cell->time_ns);
    cell->launches = cell->time_ns = 0;
  }
  for (int i = 0; i < MOST_GPUS; i++) {
    if (launches[i]) log_line("busy %d %llu %llu", i, launches[i], time_ns[i]);
  }
  pthread_mutex_unlock(&cells_lock);
  flush_log();
  free(buffer);
}

static void log_gpus(void) {
  enum { L2_BYTES = 38, MAJOR = 75, MINOR = 76, SHARED_BYTES_PER_SM = 81 };
  const int attributes[] = {MAJOR, MINOR, DEVICE_SM_COUNT, L2_BYTES, SHARED_BYTES_PER_SM};
  char name[256], uuid[33];
  int version = 0, values[5] = {0};
  CALL(cuDriverGetVersion, &version);
  for (int i = 0; i < MOST_GPUS && !CALL(cuDeviceGetName, name, sizeof name, i); i++) {
    unsigned char bytes[16] = {0};
    CALL(cuDeviceGetUuid_v2, bytes, i);
    for (int at = 0; at < 16; at++) sprintf(uuid + 2 * at, "%02x", bytes[at]);
    for (int at = 0; at < 5; at++) CALL(cuDeviceGetAttribute, &values[at], attributes[at], i);
    log_line("gpu %d %s %d %d %d %d %d %d %s", i, uuid, values[0], values[1], values[2], values[3],
             values[4], version, name);
  }
}

// The program's own, if it has one: a second copy would not work beside it.
static void *loaded_cupti(void) {
  const char *names[] = {"libcupti.so.13", "libcupti.so.12", "libcupti.so"};
  void *library = NULL;
  for (int i = 0; i < 3 && !library; i++) library = dlopen(names[i], RTLD_LAZY | RTLD_NOLOAD);
  return library;
}

// Arms are dealt before timing starts and after it stops, so every timed launch has had one.
static void begin(void) {
  mode = WATCHING;
  const int status = cupti.enable(CONCURRENT_KERNEL);
  if (status) {
    tell_user("CUPTI would not time kernels (error %d). Is another profiler attached?", status);
    mode = IDLE;
    is_over = true;
  }
}

static void end(void) {
  if (mode == WATCHING) {
    cupti.flush(0);
    if (!program_times_kernels) cupti.disable(CONCURRENT_KERNEL);
    cupti.flush(FLUSH_FORCED);
  }
  mode = IDLE;
  is_over = true;
}

static double now_s(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

// Flushing as it goes means that a killed program still leaves a run.
static void *keep_time(void *unused) {
  const double begins_s = now_s() + settings.skip_s;
  for (unsigned tick = 1;; tick++) {
    usleep(TICK_US);
    pthread_mutex_lock(&control_lock);
    if (mode == WARMING_UP && now_s() >= begins_s) begin();
    if (settings.duration_s && now_s() >= begins_s + settings.duration_s) end();
    if (mode == WATCHING && tick % TICKS_PER_FLUSH == 0) cupti.flush(0);
    const bool is_done = is_over;
    pthread_mutex_unlock(&control_lock);
    flush_log();
    if (is_done) return unused;
  }
}

static void start_with(void *library) {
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
  mode = WARMING_UP;
  if (!settings.skip_s) begin();

  pthread_t thread;
  sigset_t all, before;  // the program's signals are for its own threads
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  if (!pthread_create(&thread, NULL, keep_time, NULL)) pthread_detach(thread);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

unsigned executable_number(Executable executable) {
  uint32_t number;
  return cupti.executable_number && !cupti.executable_number(executable, &number) ? number : 0;
}

void start_timing(void) {
  log_gpus();
  void *library = loaded_cupti();
  if (!library && !(library = dlopen(settings.cupti, RTLD_LAZY))) {
    return tell_user("CUPTI does not load: %s", dlerror());
  }
  dlerror();
  pthread_mutex_lock(&control_lock);
  if (is_over) {
    tell_user("Nothing was timed, as the program runs a profiler of its own. Turn that off.");
  } else {
    start_with(library);
  }
  pthread_mutex_unlock(&control_lock);
}

void stop_timing(void) {
  pthread_mutex_lock(&control_lock);
  end();
  pthread_mutex_unlock(&control_lock);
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
  stop_timing();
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
