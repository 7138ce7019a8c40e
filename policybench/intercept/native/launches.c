// Kernel launches: each goes on under the table's policy, or under its arm's.
#include "policybench.h"

enum { MOST_ATTRIBUTES = 32 };

static void note_limit(Launch *launch, const Attribute *attribute) {
  for (int i = 0; i < LIMIT_COUNT; i++) {
    if (attribute->id != LIMITS[i]) continue;
    launch->given_limits |= 1 << i;
    memcpy(launch->limits[i], attribute->value.sides, (i ? 1 : 3) * sizeof(unsigned));
  }
}

// Returns whether it has made the launch, under a policy of its choice.
static bool launch_with_policy(const Config *config, Function function, void **arguments,
                               void **extra, bool is_per_thread, Turn *turn, Result *refusal) {
  start_once();
  const Mode now = mode;
  if ((now != APPLYING && now != WATCHING) || !config || !function) return false;
  if (config->attribute_count >= MOST_ATTRIBUTES) return false;
  if (config->attribute_count && !config->attributes) return false;
  const uint64_t fingerprint = now == APPLYING ? fingerprint_of(config, function) : 0;
  if (now == APPLYING && is_bypassed(fingerprint)) return false;

  Launch launch = {function, .shape.shared_bytes = config->shared_bytes, .policy = UNCHANGED};
  memcpy(launch.shape.grid, config->grid, sizeof config->grid);
  memcpy(launch.shape.block, config->block, sizeof config->block);
  Attribute attributes[MOST_ATTRIBUTES];
  bool is_chained = false;
  Config changed = *config;
  changed.attributes = attributes, changed.attribute_count = 0;
  for (unsigned i = 0; i < config->attribute_count; i++) {
    const Attribute *each = &config->attributes[i];
    if (each->id == ATTRIBUTE_COOPERATIVE) launch.cooperative = each->value.number;
    if (each->id == ATTRIBUTE_PROGRAMMATIC_ORDER) is_chained = each->value.number;
    if (each->id == ATTRIBUTE_CLUSTER) memcpy(launch.shape.cluster, each->value.sides, 12);
    note_limit(&launch, each);
    if (each->id == ATTRIBUTE_POLICY) {
      launch.policy = each->value.number;
    } else {
      attributes[changed.attribute_count++] = *each;
    }
  }
  const Stream stream = named_stream(config->stream, is_per_thread);
  // A launch that is captured stays as it is. Its graph is seen to when it is instantiated.
  if (now == WATCHING && is_capturing(stream)) return false;
  const Site site = site_of(&launch, stream);
  if (site.is_beyond_the_table) bypass(fingerprint);
  if (now == WATCHING) {
    if (site.captured_symbol) {
      before_capturable_launch(&launch, site.captured_symbol, stream, arguments, extra);
    }
    *turn = take_turn(site.subject, stream, is_chained);
    if (!turn->side) return false;
  }
  if (site.other == UNCHANGED || (now == APPLYING && is_capturing(stream))) return false;
  attributes[changed.attribute_count++] = (Attribute){ATTRIBUTE_POLICY, {.number = site.other}};
  // If this fails, the program's own launch follows, and gives the error that it would have.
  *refusal = is_per_thread ? TRY(cuLaunchKernelEx_ptsz, &changed, function, arguments, extra)
                           : TRY(cuLaunchKernelEx, &changed, function, arguments, extra);
  if (!*refusal && site.rule) site.rule->changed++;
  return !*refusal;
}

#define LAUNCH(config, is_per_thread, as_it_is)                                               \
  calls_under_way++;                                                                          \
  Result refusal = 0;                                                                         \
  Turn turn = {0};                                                                            \
  const bool is_made =                                                                        \
      launch_with_policy(config, function, arguments, extra, is_per_thread, &turn, &refusal); \
  const Result result = is_made ? 0 : as_it_is;                                               \
  if (refusal && !result) reported(NUMBER_cuLaunchKernelEx, refusal), stop_watching();        \
  end_turn(turn, result);                                                                     \
  if (settings.capture) after_capturable_launch(result);                                      \
  calls_under_way--;                                                                          \
  return result

#define WRAP_LAUNCHES(suffix, is_per_thread)                                                       \
  EXPORTED Result cuLaunchKernelEx##suffix(const Config *config, Function function,                \
                                           void **arguments, void **extra) {                       \
    LAUNCH(config, is_per_thread,                                                                  \
           FORWARD(cuLaunchKernelEx##suffix, config, function, arguments, extra));                 \
  }                                                                                                \
  EXPORTED Result cuLaunchKernel##suffix(                                                          \
      Function function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,          \
      unsigned bz, unsigned shared_bytes, Stream stream, void **arguments, void **extra) {         \
    const Config config = {{gx, gy, gz}, {bx, by, bz}, shared_bytes, stream, NULL, 0};             \
    LAUNCH(&config, is_per_thread,                                                                 \
           FORWARD(cuLaunchKernel##suffix, function, gx, gy, gz, bx, by, bz, shared_bytes, stream, \
                   arguments, extra));                                                             \
  }
WRAP_LAUNCHES(, false)
WRAP_LAUNCHES(_ptsz, true)
