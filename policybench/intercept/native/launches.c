// Kernel launches: learn each one's shape once, and choose its policy every time.
#include "policybench.h"

#include <fnmatch.h>

enum { MOST_ATTRIBUTES = 32 };

// What a function says of its own clusters.
typedef struct {
  unsigned cluster[3];
  int policy;
} Declared;

typedef struct {
  Launch launch;
  int64_t device;
} SiteKey;

// One function in one shape on one GPU.
typedef struct {
  unsigned others;  // a bit for each other policy that it may be given
  Deck deck;
} Site;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Map declarations, sites;
static atomic_bool has_partitions;

static void forget_functions(void) {
  if (mode == IDLE) return;
  pthread_mutex_lock(&lock);
  map_clear(&declarations);
  map_clear(&sites);
  pthread_mutex_unlock(&lock);
}

// Copy a value out of a map, or into it. The lock is never held across a call to the driver.
static bool recall(Map* map, const void* key, size_t key_bytes, void* value, size_t bytes) {
  pthread_mutex_lock(&lock);
  const void* found = map_find(map, key, key_bytes);
  if (found) memcpy(value, found, bytes);
  pthread_mutex_unlock(&lock);
  return found;
}

static void remember(Map* map, const void* key, size_t key_bytes, const void* value, size_t bytes) {
  pthread_mutex_lock(&lock);
  void* place = map_add(map, key, key_bytes, bytes);
  if (place) memcpy(place, value, bytes);
  pthread_mutex_unlock(&lock);
}

// A launch takes a CUkernel or a CUfunction, and the queries take only the latter.
static Function as_function(void* handle) {
  Function function;
  return CALL(cuKernelGetFunction, &function, handle) ? handle : function;
}

static int function_attribute(Function function, int attribute) {
  int value = 0;
  return CALL(cuFuncGetAttribute, &value, attribute, function) ? 0 : value;
}

// Fills in what the launch leaves to its function. Returns whether it is in clusters.
static bool complete(Launch* launch) {
  if (launch->shape.cluster[0] && launch->policy != UNCHANGED) return true;
  Declared own;
  if (!recall(&declarations, &launch->function, sizeof(Function), &own, sizeof own)) {
    int capture_mode = CAPTURE_RELAXED;  // or a query could break another thread's capture
    CALL(cuThreadExchangeStreamCaptureMode, &capture_mode);
    const Function function = as_function(launch->function);
    for (int i = 0; i < 3; i++)
      own.cluster[i] = function_attribute(function, FUNCTION_CLUSTER_X + i);
    own.policy = function_attribute(function, FUNCTION_POLICY);
    CALL(cuThreadExchangeStreamCaptureMode, &capture_mode);
    remember(&declarations, &launch->function, sizeof(Function), &own, sizeof own);
  }
  if (!launch->shape.cluster[0]) memcpy(launch->shape.cluster, own.cluster, sizeof own.cluster);
  if (launch->policy == UNCHANGED) launch->policy = own.policy;
  return launch->shape.cluster[0] && launch->shape.cluster[1] && launch->shape.cluster[2];
}

static int resident_clusters(Function function, const Shape* shape, int policy, Stream stream) {
  Attribute attributes[] = {{ATTRIBUTE_CLUSTER, {{0}}}, {ATTRIBUTE_POLICY, {.number = policy}}};
  Config config = {{0}, {0}, shape->shared_bytes, stream, attributes, 2};
  memcpy(attributes[0].value.sides, shape->cluster, sizeof shape->cluster);
  memcpy(config.grid, shape->grid, sizeof config.grid);
  memcpy(config.block, shape->block, sizeof config.block);
  int count = 0;
  return CALL(cuOccupancyMaxActiveClusters, &count, function, &config) ? 0 : count;
}

// `settings.kernels` has a pattern on each line.
static bool is_selected(const char* symbol) {
  for (const char* line = settings.kernels; line && *line;) {
    char pattern[1024];
    const int length = strcspn(line, "\n");
    snprintf(pattern, sizeof pattern, "*%.*s*", length, line);
    if (!fnmatch(pattern, symbol, FNM_CASEFOLD)) return true;
    line += length + !!line[length];
  }
  return !settings.kernels;
}

// The driver turns DEFAULT into one of the others, and CUPTI's records show that one.
static int in_effect(int policy, const int* resident) {
  if (policy != DEFAULT) return policy;
  return resident[DEFAULT] == resident[SPREAD] ? SPREAD : LOAD_BALANCING;
}

static int blocks_per_sm(Function function, const Shape* shape) {
  int count = 0;
  CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor, &count, function,
       shape->block[0] * shape->block[1] * shape->block[2], shape->shared_bytes);
  return count;
}

static const char* why_not(int other, const SiteKey* key, Function function, const int* resident,
                           bool is_independent) {
  const Shape* shape = &key->launch.shape;
  const int own = key->launch.policy;
  const double blocks = (double)shape->grid[0] * shape->grid[1] * shape->grid[2];
  const double clusters = blocks / (shape->cluster[0] * shape->cluster[1] * shape->cluster[2]);
  const char* reason =
      why_change_is_unsafe(clusters, resident[own], resident[other], is_independent);
  if (reason || is_independent) return reason;
  // A later launch may be in a green context of any size, where spreading can hold fewer.
  if (!has_partitions || in_effect(own, resident) != LOAD_BALANCING) return NULL;
  int sm_count = 0;
  CALL(cuDeviceGetAttribute, &sm_count, DEVICE_SM_COUNT, key->device);
  return blocks <= sm_count * blocks_per_sm(function, shape) ? "may_wait" : NULL;
}

static void log_site(const SiteKey* key, Function function, const char* symbol, const int* resident,
                     unsigned others, const char* reason) {
  const Shape* s = &key->launch.shape;
  log_line("site %d %ux%ux%u %ux%ux%u %ux%ux%u %u %s %d %d %d %d %d,%d,%d %u %s", (int)key->device,
           s->grid[0], s->grid[1], s->grid[2], s->block[0], s->block[1], s->block[2], s->cluster[0],
           s->cluster[1], s->cluster[2], s->shared_bytes, symbol,
           function_attribute(function, FUNCTION_SHARED_BYTES),
           function_attribute(function, FUNCTION_REGISTERS), blocks_per_sm(function, s),
           key->launch.policy, resident[0], resident[1], resident[2], others,
           reason ? reason : "-");
  if (mode == APPLYING) flush_log();  // nothing else will, if the program is killed
}

static Site new_site(const SiteKey* key, Stream stream) {
  const Launch* launch = &key->launch;
  const Function function = as_function(launch->function);
  const char* symbol = NULL;
  Site site = {0};
  if (CALL(cuFuncGetName, &symbol, function) || !symbol) return site;

  unsigned wanted = 1 << SPREAD | 1 << LOAD_BALANCING;
  bool is_independent = settings.independent_blocks;
  if (mode == APPLYING) {
    char gpu[256] = "";
    CALL(cuDeviceGetName, gpu, sizeof gpu, key->device);
    const int policy = policy_in_table(gpu, symbol, &launch->shape, &is_independent);
    if (policy == UNCHANGED) return site;
    wanted = 1 << policy;
  }
  int resident[POLICY_COUNT];
  for (int p = 0; p < POLICY_COUNT; p++)
    resident[p] = resident_clusters(function, &launch->shape, p, stream);

  const char* reason = why_never_changed(symbol, launch->cooperative, launch->policy);
  if (!reason && mode != APPLYING && !is_selected(symbol)) reason = "not_selected";
  if (!reason) {
    wanted &= ~(1u << (mode == APPLYING ? launch->policy : in_effect(launch->policy, resident)));
    for (int p = 0; p < POLICY_COUNT; p++) {
      if (!(wanted >> p & 1)) continue;
      if (!(reason = why_not(p, key, function, resident, is_independent))) site.others |= 1 << p;
    }
    if (site.others) reason = NULL;
  }
  if (mode == APPLYING && reason) {
    tell_user("%.200s is left alone (%s).%s", symbol, reason,
              strcmp(reason, "may_wait")
                  ? ""
                  : " Its grid would no longer fit at once. If its blocks never wait for each "
                    "other, add independent_blocks = true.");
  }
  log_site(key, function, symbol, resident, site.others, reason);

  for (int p = 0; p < POLICY_COUNT; p++) {
    if (site.others >> p & 1) site.deck.values[site.deck.count++] = p;
  }
  // Its own policy comes up twice: as the baseline, and as the control.
  for (int i = 0; i < 2 && site.others && mode != APPLYING; i++) {
    site.deck.values[site.deck.count++] = launch->policy;
  }
  return site;
}

// The policies that it may be given, and if `dealt` is there, this launch's.
static unsigned visit(Launch* launch, Stream stream, int* dealt) {
  int device;
  if (CALL(cuCtxGetDevice, &device)) return 0;
  const SiteKey key = {*launch, device};
  for (bool is_new = false;; is_new = true) {
    pthread_mutex_lock(&lock);
    Site* site = map_find(&sites, &key, sizeof key);
    const unsigned others = site ? site->others : 0;
    const bool is_full = sites.count >= MOST_ENTRIES;
    if (others && dealt) *dealt = deal(&site->deck);
    pthread_mutex_unlock(&lock);
    if (site || is_new || is_full) return others;

    int capture_mode = CAPTURE_RELAXED;
    CALL(cuThreadExchangeStreamCaptureMode, &capture_mode);
    const Site made = new_site(&key, stream);
    CALL(cuThreadExchangeStreamCaptureMode, &capture_mode);
    remember(&sites, &key, sizeof key, &made, sizeof made);
  }
}

unsigned other_policies(Launch* launch) { return complete(launch) ? visit(launch, NULL, NULL) : 0; }

static int policy_for_launch(Launch* launch, Stream stream) {
  int policy = UNCHANGED, is_capturing = 0;
  if (!complete(launch)) return UNCHANGED;
  // A graph would keep the one policy drawn now. It gets its arms when it is instantiated.
  if (mode == WATCHING && (CALL(cuStreamIsCapturing, stream, &is_capturing) || is_capturing)) {
    return UNCHANGED;
  }
  visit(launch, stream, &policy);
  return policy;
}

// Returns whether it has made the launch, under a policy of its choice.
static bool launch_with_policy(const Config* config, Function function, void** arguments,
                               void** extra, bool is_per_thread) {
  start_once();
  const Mode now = mode;
  if ((now != APPLYING && now != WATCHING) || !config || !function) return false;
  if (config->attribute_count >= MOST_ATTRIBUTES) return false;
  if (config->attribute_count && !config->attributes) return false;

  Launch launch = {function, {{0}, {0}, {0}, config->shared_bytes}, UNCHANGED, 0};
  memcpy(launch.shape.grid, config->grid, sizeof config->grid);
  memcpy(launch.shape.block, config->block, sizeof config->block);
  Attribute attributes[MOST_ATTRIBUTES];
  Config changed = *config;
  changed.attributes = attributes, changed.attribute_count = 0;
  for (unsigned i = 0; i < config->attribute_count; i++) {
    const Attribute* each = &config->attributes[i];
    if (each->id == ATTRIBUTE_COOPERATIVE) launch.cooperative = each->value.number;
    if (each->id == ATTRIBUTE_CLUSTER) memcpy(launch.shape.cluster, each->value.sides, 12);
    if (each->id == ATTRIBUTE_POLICY) {
      launch.policy = each->value.number;
    } else {
      attributes[changed.attribute_count++] = *each;
    }
  }
  const Stream stream = is_per_thread && !config->stream ? PER_THREAD_STREAM : config->stream;
  const int policy = policy_for_launch(&launch, stream);
  if (policy == UNCHANGED) return false;
  attributes[changed.attribute_count++] = (Attribute){ATTRIBUTE_POLICY, {.number = policy}};
  // If this fails, the program's own launch follows, and gives the error that it would have.
  return !(is_per_thread ? CALL(cuLaunchKernelEx_ptsz, &changed, function, arguments, extra)
                         : CALL(cuLaunchKernelEx, &changed, function, arguments, extra));
}

#define WRAP_LAUNCHES(suffix, is_per_thread)                                                    \
  EXPORTED Result cuLaunchKernelEx##suffix(const Config* config, Function function,             \
                                           void** arguments, void** extra) {                    \
    if (launch_with_policy(config, function, arguments, extra, is_per_thread)) return 0;        \
    return CALL(cuLaunchKernelEx##suffix, config, function, arguments, extra);                  \
  }                                                                                             \
  EXPORTED Result cuLaunchKernel##suffix(                                                       \
      Function function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,       \
      unsigned bz, unsigned shared_bytes, Stream stream, void** arguments, void** extra) {      \
    const Config config = {{gx, gy, gz}, {bx, by, bz}, shared_bytes, stream, NULL, 0};          \
    if (launch_with_policy(&config, function, arguments, extra, is_per_thread)) return 0;       \
    return CALL(cuLaunchKernel##suffix, function, gx, gy, gz, bx, by, bz, shared_bytes, stream, \
                arguments, extra);                                                              \
  }
WRAP_LAUNCHES(, false)
WRAP_LAUNCHES(_ptsz, true)

// Some libraries set the same attributes before every launch, so only a change is acted on.
static void after_setting(Function function, int attribute, int value) {
  if (mode == IDLE || attribute < FUNCTION_CLUSTER_X || attribute == FUNCTION_NON_PORTABLE) return;
  if (attribute > FUNCTION_POLICY) return;
  Declared own;
  const bool is_known = recall(&declarations, &function, sizeof function, &own, sizeof own);
  const bool is_policy = attribute == FUNCTION_POLICY;
  if (is_known &&
      value == (is_policy ? own.policy : (int)own.cluster[attribute - FUNCTION_CLUSTER_X])) {
    return;
  }
  pthread_mutex_lock(&lock);
  map_clear(&declarations);  // all of them, as one function can have several handles
  pthread_mutex_unlock(&lock);
}

EXPORTED Result cuFuncSetAttribute(Function function, int attribute, int value) {
  const Result result = CALL(cuFuncSetAttribute, function, attribute, value);
  after_setting(function, attribute, value);
  return result;
}

EXPORTED Result cuKernelSetAttribute(int attribute, int value, void* kernel, int device) {
  const Result result = CALL(cuKernelSetAttribute, attribute, value, kernel, device);
  after_setting(kernel, attribute, value);
  return result;
}

EXPORTED Result cuGreenCtxCreate(void** context, void* resources, int device, unsigned flags) {
  if (!atomic_exchange(&has_partitions, true)) forget_functions();
  return CALL(cuGreenCtxCreate, context, resources, device, flags);
}

#define WRAP_UNLOADING(name, ...)           \
  EXPORTED Result name(void* what) {        \
    const Result result = CALL(name, what); \
    forget_functions();                     \
    return result;                          \
  }
UNLOADING(WRAP_UNLOADING)
