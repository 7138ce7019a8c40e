// Learn each launch's shape once: what it is, and which other policy it may be given.
#include "policybench.h"

#include <fnmatch.h>

// What a function says of its own clusters.
typedef struct {
  unsigned cluster[3];
  int policy;
} Declared;

typedef struct {
  Launch launch;
  int64_t device;
} SiteKey;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Map declarations;
// Without clusters and with them, so that the first cannot crowd the others out. A subject
// outlasts the handles of its function.
static Map sites[2], subjects[2];
static atomic_bool has_partitions;

static void forget_functions(void) {
  if (mode == IDLE) return;
  pthread_mutex_lock(&lock);
  map_clear(&declarations);
  map_clear(&sites[0]), map_clear(&sites[1]);
  pthread_mutex_unlock(&lock);
}

// Copy a value out of a map, or into it. The lock is never held across a call to the driver.
static bool recall(Map *map, const void *key, size_t key_bytes, void *value, size_t bytes) {
  pthread_mutex_lock(&lock);
  const void *found = map_find(map, key, key_bytes);
  if (found) memcpy(value, found, bytes);
  pthread_mutex_unlock(&lock);
  return found;
}

static void remember(Map *map, const void *key, size_t key_bytes, const void *value, size_t bytes) {
  pthread_mutex_lock(&lock);
  void *place = map_add(map, key, key_bytes, bytes);
  if (place) memcpy(place, value, bytes);
  pthread_mutex_unlock(&lock);
}

// A launch takes a CUkernel or a CUfunction, and the queries take only the latter.
static Function as_function(void *handle) {
  Function function;
  return CALL(cuKernelGetFunction, &function, handle) ? handle : function;
}

static int function_attribute(Function function, int attribute) {
  int value = 0;
  return CALL(cuFuncGetAttribute, &value, attribute, function) ? 0 : value;
}

static Declared declared_by(void *handle) {
  const Function function = as_function(handle);
  Declared own = {.policy = function_attribute(function, FUNCTION_POLICY)};
  for (int i = 0; i < 3; i++) own.cluster[i] = function_attribute(function, FUNCTION_CLUSTER_X + i);
  return own;
}

// Fills in what the launch leaves to its function. Returns whether it is in clusters.
static bool complete(Launch *launch) {
  if (launch->shape.cluster[0] && launch->policy != UNCHANGED) return true;
  Declared own;
  if (!recall(&declarations, &launch->function, sizeof(Function), &own, sizeof own)) {
    RELAXED_ABOUT_CAPTURE(own = declared_by(launch->function));
    remember(&declarations, &launch->function, sizeof(Function), &own, sizeof own);
  }
  if (!launch->shape.cluster[0]) memcpy(launch->shape.cluster, own.cluster, sizeof own.cluster);
  if (launch->policy == UNCHANGED) launch->policy = own.policy;
  return launch->shape.cluster[0] && launch->shape.cluster[1] && launch->shape.cluster[2];
}

static int resident_clusters(Function function, const Shape *shape, int policy, Stream stream) {
  Attribute attributes[] = {{ATTRIBUTE_CLUSTER, {{0}}}, {ATTRIBUTE_POLICY, {.number = policy}}};
  Config config = {{0}, {0}, shape->shared_bytes, stream, attributes, 2};
  memcpy(attributes[0].value.sides, shape->cluster, sizeof shape->cluster);
  memcpy(config.grid, shape->grid, sizeof config.grid);
  memcpy(config.block, shape->block, sizeof config.block);
  int count = 0;
  return CALL(cuOccupancyMaxActiveClusters, &count, function, &config) ? 0 : count;
}

// `settings.kernels` has a pattern on each line.
static bool is_selected(const char *symbol) {
  for (const char *line = settings.kernels; line && *line;) {
    char pattern[1024];
    const int length = strcspn(line, "\n");
    snprintf(pattern, sizeof pattern, "*%.*s*", length, line);
    if (!fnmatch(pattern, symbol, FNM_CASEFOLD)) return true;
    line += length + !!line[length];
  }
  return !settings.kernels;
}

// The driver turns DEFAULT into one of the others, and CUPTI's records show that one.
static int in_effect(int policy, const int *resident) {
  if (policy != DEFAULT) return policy;
  return resident[DEFAULT] == resident[SPREAD] ? SPREAD : LOAD_BALANCING;
}

static int blocks_per_sm(Function function, const Shape *shape) {
  int count = 0;
  CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor, &count, function,
       shape->block[0] * shape->block[1] * shape->block[2], shape->shared_bytes);
  return count;
}

static const char *why_not(int other, const SiteKey *key, Function function, const int *resident,
                           bool is_independent) {
  const Shape *shape = &key->launch.shape;
  const int own = key->launch.policy;
  const double blocks = (double)shape->grid[0] * shape->grid[1] * shape->grid[2];
  const double clusters = blocks / (shape->cluster[0] * shape->cluster[1] * shape->cluster[2]);
  const char *reason =
      why_change_is_unsafe(clusters, resident[own], resident[other], is_independent);
  if (reason || is_independent) return reason;
  // A later launch may be in a green context of any size, where spreading can hold fewer.
  if (!has_partitions || in_effect(own, resident) != LOAD_BALANCING) return NULL;
  int sm_count = 0;
  CALL(cuDeviceGetAttribute, &sm_count, DEVICE_SM_COUNT, key->device);
  return blocks <= sm_count * blocks_per_sm(function, shape) ? "may_wait" : NULL;
}

static void log_site(const SiteKey *key, Function function, const char *symbol, const int *resident,
                     int other, const char *reason) {
  const Shape *shape = &key->launch.shape;
  log_line("site " LAUNCH_FORMAT " %d %d %d %d %d,%d,%d %d %s",
           LAUNCH_FIELDS(key->device, *shape, symbol),
           function_attribute(function, FUNCTION_SHARED_BYTES),
           function_attribute(function, FUNCTION_REGISTERS), blocks_per_sm(function, shape),
           key->launch.policy, resident[0], resident[1], resident[2], other, reason ? reason : "-");
  if (mode == APPLYING) flush_log();  // nothing else will, if the program is killed
}

// The table's policy for it, or when watching the one of SPREAD and LOAD_BALANCING that it lacks.
static int other_policy(const SiteKey *key, Function function, const char *symbol, Stream stream) {
  const Launch *launch = &key->launch;
  bool is_independent = settings.independent_blocks;
  int other = UNCHANGED, resident[POLICY_COUNT];
  if (mode == APPLYING) {
    char gpu[256] = "";
    CALL(cuDeviceGetName, gpu, sizeof gpu, key->device);
    other = policy_in_table(gpu, symbol, &launch->shape, &is_independent);
    if (other == UNCHANGED || other == launch->policy) return UNCHANGED;
  }
  for (int p = 0; p < POLICY_COUNT; p++) {
    resident[p] = resident_clusters(function, &launch->shape, p, stream);
  }
  const char *reason = why_never_changed(symbol, launch->cooperative, launch->policy);
  if (!reason && mode != APPLYING) {
    other = in_effect(launch->policy, resident) == SPREAD ? LOAD_BALANCING : SPREAD;
    if (!is_selected(symbol)) reason = "not_selected";
  }
  if (!reason) reason = why_not(other, key, function, resident, is_independent);
  if (mode == APPLYING && reason) {
    tell_user("%.200s is left alone (%s).%s", symbol, reason,
              strcmp(reason, "may_wait")
                  ? ""
                  : " Its grid would no longer fit at once. If its blocks never wait for each "
                    "other, add independent_blocks = true.");
  }
  if (reason) other = UNCHANGED;
  log_site(key, function, symbol, resident, other, reason);
  return other;
}

static Subject *subject_for(const SiteKey *site, const char *symbol, int other) {
  const Shape *shape = &site->launch.shape;
  const KernelKey key = {name_of(symbol), *shape, site->device, other};
  pthread_mutex_lock(&lock);
  Subject *subject = map_add(&subjects[!!shape->cluster[0]], &key, sizeof key, sizeof *subject);
  if (subject && !subject->number) {
    // Not by its GPU, so that ranks which launch alike get their arms alike.
    uint64_t name = key.symbol;
    for (int i = 0; i < 3; i++)
      name = mixed(name + shape->grid[i]) + shape->block[i] * 17 + shape->cluster[i];
    start_subject(subject, mixed(name) + shape->shared_bytes);
    subject->weight = subject->is_listed = shape->cluster[0];
    log_line("subject %u " LAUNCH_FORMAT, subject->number,
             LAUNCH_FIELDS(site->device, *shape, symbol));
  }
  pthread_mutex_unlock(&lock);
  return subject;
}

static Site new_site(const SiteKey *key, bool has_clusters, Stream stream) {
  const Function function = as_function(key->launch.function);
  const char *symbol = NULL;
  Site site = {UNCHANGED, NULL};
  if (CALL(cuFuncGetName, &symbol, function) || !symbol) return site;
  if (has_clusters) site.other = other_policy(key, function, symbol, stream);
  if (mode != APPLYING && !(site.subject = subject_for(key, symbol, site.other)))
    site.other = UNCHANGED;
  return site;
}

Site site_of(Launch *launch, Stream stream) {
  const bool has_clusters = complete(launch);
  Site site = {UNCHANGED, NULL};
  int device;
  if ((!has_clusters && mode == APPLYING) || CALL(cuCtxGetDevice, &device)) return site;
  const SiteKey key = {*launch, device};
  Map *known = &sites[has_clusters];
  if (!recall(known, &key, sizeof key, &site, sizeof site) && known->count < MOST_ENTRIES) {
    RELAXED_ABOUT_CAPTURE(site = new_site(&key, has_clusters, stream));
    remember(known, &key, sizeof key, &site, sizeof site);
  }
  return site;
}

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

EXPORTED Result cuKernelSetAttribute(int attribute, int value, void *kernel, int device) {
  const Result result = CALL(cuKernelSetAttribute, attribute, value, kernel, device);
  after_setting(kernel, attribute, value);
  return result;
}

EXPORTED Result cuGreenCtxCreate(void **context, void *resources, int device, unsigned flags) {
  if (!atomic_exchange(&has_partitions, true)) forget_functions();
  return CALL(cuGreenCtxCreate, context, resources, device, flags);
}

#define WRAP_UNLOADING(name, ...) WRAP_WITH(name, before_losing_code())
#define WRAP_ENDING_CONTEXT(name, ...) WRAP_WITH(name, before_losing_context())
#define WRAP_WITH(name, action)             \
  EXPORTED Result name(void *what) {        \
    action;                                 \
    const Result result = CALL(name, what); \
    forget_functions();                     \
    return result;                          \
  }
UNLOADING(WRAP_UNLOADING)
ENDING_CONTEXT(WRAP_ENDING_CONTEXT)
