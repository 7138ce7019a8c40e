// Learn each launch's shape once: what it is, and which other policy it may be given.
#include "policybench.h"

#include <fnmatch.h>

enum { MOST_SEEN = 2000 };

static Lock sites_lock = PTHREAD_MUTEX_INITIALIZER;  // never held across a call to the driver
// Without clusters and with them, so that the first cannot crowd the others out. A subject
// outlasts the handles of its function.
static Map sites[2], subjects[2];
static atomic_bool has_partitions;
atomic_uint unload_count;

static void forget_functions(void) {
  if (mode == IDLE) return;
  forget_declarations();
  lock(&sites_lock);
  map_clear(&sites[0]);
  map_clear(&sites[1]);
  unlock(&sites_lock);
  forget_bypassed();
}

static int resident_clusters(Function function, const Launch *launch, int policy, Stream stream) {
  const Shape *shape = &launch->shape;
  Attribute attributes[2 + LIMIT_COUNT] = {{ATTRIBUTE_CLUSTER, {{0}}},
                                           {ATTRIBUTE_POLICY, {.number = policy}}};
  Config config = {{0}, {0}, shape->shared_bytes, stream, attributes, 2};
  memcpy(attributes[0].value.sides, shape->cluster, sizeof shape->cluster);
  memcpy(config.grid, shape->grid, sizeof config.grid);
  memcpy(config.block, shape->block, sizeof config.block);
  for (int i = 0; i < LIMIT_COUNT; i++) {
    if (!(launch->given_limits >> i & 1)) continue;
    Attribute *limit = &attributes[config.attribute_count++];
    limit->id = LIMITS[i];
    memcpy(limit->value.sides, launch->limits[i], sizeof launch->limits[i]);
  }
  int count = 0;
  return TRY(cuOccupancyMaxActiveClusters, &count, function, &config) ? 0 : count;
}

// There is a pattern on each line.
static bool contains_one_of(const char *patterns, const char *symbol) {
  for (const char *line = patterns; line && *line;) {
    char pattern[1024];
    const int length = strcspn(line, "\n");
    snprintf(pattern, sizeof pattern, "*%.*s*", length, line);
    if (!fnmatch(pattern, symbol, FNM_CASEFOLD)) return true;
    line += length + !!line[length];
  }
  return false;
}

// The driver turns DEFAULT into one of the others, and CUPTI's records show that one.
static int in_effect(int policy, const int *resident) {
  if (policy != DEFAULT) return policy;
  return resident[DEFAULT] == resident[SPREAD] ? SPREAD : LOAD_BALANCING;
}

static int blocks_per_sm(Function function, const Shape *shape) {
  int count = 0;
  TRY(cuOccupancyMaxActiveBlocksPerMultiprocessor, &count, function,
      shape->block[0] * shape->block[1] * shape->block[2], shape->shared_bytes);
  return count;
}

static const char *why_not(int other, const Launch *launch, Function function, const int *resident,
                           bool is_independent) {
  const Shape *shape = &launch->shape;
  const int own = launch->policy;
  const double blocks = (double)shape->grid[0] * shape->grid[1] * shape->grid[2];
  const double clusters = blocks / (shape->cluster[0] * shape->cluster[1] * shape->cluster[2]);
  const char *reason =
      why_change_is_unsafe(clusters, resident[own], resident[other], is_independent);
  if (!reason && launch->may_count_clusters) {
    reason = why_change_is_unsafe(blocks, resident[own], resident[other], is_independent);
  }
  if (reason || is_independent) return reason;
  if (!has_partitions || in_effect(own, resident) != LOAD_BALANCING) return NULL;
  int sm_count = 0;
  CALL(cuDeviceGetAttribute, &sm_count, DEVICE_SM_COUNT, launch->device);
  return why_spreading_is_unsafe(blocks, sm_count * blocks_per_sm(function, shape));
}

static void log_site(const Launch *launch, Function function, const char *symbol,
                     const int *resident, int other, const char *reason) {
  static atomic_uint applied;
  const Shape *shape = &launch->shape;
  if (!settings.log_folder || (mode == APPLYING && applied >= MOST_ENTRIES)) return;
  applied++;
  log_line("site " LAUNCH_FORMAT " %d %d %d %d %d,%d,%d %d %s",
           LAUNCH_FIELDS(launch->device, *shape, symbol),
           function_attribute(function, FUNCTION_SHARED_BYTES),
           function_attribute(function, FUNCTION_REGISTERS), blocks_per_sm(function, shape),
           launch->policy, resident[0], resident[1], resident[2], other, reason ? reason : "-");
}

static void tell_of_refusal(Rule *rule, const char *symbol, const char *reason) {
  if (settings.log_folder || atomic_exchange(&rule->was_refused, true)) return;
  tell_user("%.200s is left alone (%s).%s", symbol, reason,
            strcmp(reason, "may_wait")
                ? ""
                : " Its grid would no longer fit at once. If its blocks never wait for each "
                  "other, add independent_blocks = true.");
}

// The rule's policy, or when watching the one of SPREAD and LOAD_BALANCING that the launch lacks.
static int other_policy(const Launch *launch, Function function, const char *symbol, Stream stream,
                        Rule *rule) {
  int other = rule ? rule->policy : UNCHANGED, resident[POLICY_COUNT];
  for (int p = 0; p < POLICY_COUNT; p++)
    resident[p] = resident_clusters(function, launch, p, stream);
  const char *reason = why_never_changed(symbol, launch->cooperative, launch->policy);
  if (!reason && !rule) {
    other = in_effect(launch->policy, resident) == SPREAD ? LOAD_BALANCING : SPREAD;
    if (settings.kernels && !contains_one_of(settings.kernels, symbol)) reason = "not_selected";
  }
  const bool is_independent = rule ? rule->is_independent : settings.independent_blocks;
  if (!reason) reason = why_not(other, launch, function, resident, is_independent);
  if (reason && rule) tell_of_refusal(rule, symbol, reason);
  if (reason) other = UNCHANGED;
  log_site(launch, function, symbol, resident, other, reason);
  return other;
}

static Site applied_site(const Launch *launch, Function function, const char *symbol,
                         Stream stream) {
  static atomic_uint seen[2];
  const Shape *shape = &launch->shape;
  char gpu[256] = "";
  CALL(cuDeviceGetName, gpu, sizeof gpu, launch->device);
  Site site = {UNCHANGED, .rule = rule_for(gpu, symbol, shape)};
  site.is_named = site.rule || is_named_by_a_rule(symbol);
  site.is_beyond_the_table = !is_covered_on_some_gpu(symbol, shape);
  if (site.rule && site.rule->policy != launch->policy) {
    site.other = other_policy(launch, function, symbol, stream, site.rule);
  } else if (seen[site.is_named] < MOST_SEEN) {  // to name the nearest to a rule that matched none
    seen[site.is_named]++;
    log_line("seen " LAUNCH_FORMAT, LAUNCH_FIELDS(launch->device, *shape, symbol));
  }
  return site;
}

static Subject *subject_for(const Launch *launch, const char *symbol, int other) {
  const Shape *shape = &launch->shape;
  const KernelKey key = {hash_symbol(symbol), *shape, launch->device, other};
  lock(&sites_lock);
  Subject *subject = map_add(&subjects[!!shape->cluster[0]], &key, sizeof key, sizeof *subject);
  if (subject && !subject->number) {
    // Not by its GPU, so that ranks which launch alike get their arms alike.
    uint64_t name = key.symbol;
    for (int i = 0; i < 3; i++)
      name = mixed(name + shape->grid[i]) + shape->block[i] * 17 + shape->cluster[i];
    start_subject(subject, mixed(name) + shape->shared_bytes);
    subject->weight = subject->is_listed = shape->cluster[0];
    log_line("subject %u " LAUNCH_FORMAT, subject->number,
             LAUNCH_FIELDS(launch->device, *shape, symbol));
  }
  unlock(&sites_lock);
  return subject;
}

static Site new_site(const Launch *launch, bool has_clusters, Mode now, Stream stream) {
  const Function function = as_function(launch->function);
  const char *symbol = NULL;
  Site site = {.other = UNCHANGED};
  if (CALL(cuFuncGetName, &symbol, function) || !symbol) return site;
  if (now == APPLYING) return applied_site(launch, function, symbol, stream);
  const int other = has_clusters ? other_policy(launch, function, symbol, stream, NULL) : UNCHANGED;
  if ((site.subject = subject_for(launch, symbol, other))) site.other = other;
  if (contains_one_of(settings.capture, symbol)) site.captured_symbol = symbol;
  return site;
}

Site site_of(Launch *launch, Stream stream) {
  const Mode now = mode;
  Site site = {.other = UNCHANGED};
  if (now == IDLE) return site;
  const bool has_clusters = complete(launch);
  if (!has_clusters && now == APPLYING) return (Site){UNCHANGED, .is_beyond_the_table = true};
  Map *known = &sites[has_clusters];
  if (recall(&sites_lock, known, launch, sizeof *launch, &site, sizeof site)) return site;
  if (is_full(&subjects[has_clusters])) return site;  // no new one could be watched
  RELAXED_ABOUT_CAPTURE(site = new_site(launch, has_clusters, now, stream));
  remember(&sites_lock, known, launch, sizeof *launch, &site, sizeof site);
  return site;
}

EXPORTED Result cuGreenCtxCreate(void **context, void *resources, int device, unsigned flags) {
  if (!atomic_exchange(&has_partitions, true)) forget_functions();
  return FORWARD(cuGreenCtxCreate, context, resources, device, flags);
}

// They are forgotten beforehand too, as another thread may get a freed handle at once.
#define WRAP_UNLOADING(name, ...) WRAP_WITH(name, unload_count++)
#define WRAP_ENDING_CONTEXT(name, ...) WRAP_WITH(name, before_losing_context())
#define WRAP_WITH(name, action)                \
  EXPORTED Result name(void *what) {           \
    action;                                    \
    forget_functions();                        \
    const Result result = FORWARD(name, what); \
    forget_functions();                        \
    return result;                             \
  }
UNLOADING(WRAP_UNLOADING)
ENDING_CONTEXT(WRAP_ENDING_CONTEXT)
