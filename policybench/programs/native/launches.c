// Kernel launches: each goes on under the table's policy, or under its arm's.
#include "policybench.h"

enum { MOST_ATTRIBUTES = 32 };

// One call of the program's, and what has been decided about it.
typedef struct {
  const Config *config;
  Function function;
  void **arguments, **extra;
  bool is_per_thread;
  StreamInUse stream;
  Site site;
  Turn turn;
  Result refusal;  // of the launch under the new policy
} KernelLaunch;

static void note_limit(Launch *launch, const Attribute *attribute) {
  for (int i = 0; i < LIMIT_COUNT; i++) {
    if (attribute->id != LIMITS[i]) continue;
    launch->given_limits |= 1 << i;
    memcpy(launch->limits[i], attribute->value.sides, (i ? 1 : 3) * sizeof(unsigned));
  }
}

static Launch read_config(const KernelLaunch *call, bool *is_chained) {
  const Config *config = call->config;
  Launch launch = {call->function, .device = call->stream.device, .policy = UNCHANGED};
  memcpy(launch.shape.grid, config->grid, sizeof config->grid);
  memcpy(launch.shape.block, config->block, sizeof config->block);
  launch.shape.shared_bytes = config->shared_bytes;
  for (unsigned i = 0; i < config->attribute_count; i++) {
    const Attribute *each = &config->attributes[i];
    if (each->id == ATTRIBUTE_COOPERATIVE) launch.cooperative = each->value.number;
    if (each->id == ATTRIBUTE_PROGRAMMATIC_ORDER) *is_chained = each->value.number;
    if (each->id == ATTRIBUTE_POLICY) launch.policy = each->value.number;
    if (each->id == ATTRIBUTE_CLUSTER) {
      memcpy(launch.shape.cluster, each->value.sides, sizeof launch.shape.cluster);
    }
    note_limit(&launch, each);
  }
  return launch;
}

static bool is_readable(const KernelLaunch *call) {
  const Config *config = call->config;
  if (!config || !call->function || config->attribute_count >= MOST_ATTRIBUTES) return false;
  return !config->attribute_count || config->attributes;
}

static void look_up_site(KernelLaunch *call, Mode now) {
  bool is_chained = false;
  Launch launch = read_config(call, &is_chained);
  call->site = site_of(&launch, call->stream.handle);
  if (now != WATCHING) return;
  if (call->site.captured_symbol) {
    before_capturable_launch(&launch, call->site.captured_symbol, call->stream.handle,
                             call->arguments, call->extra);
  }
  call->turn = take_turn(call->site.subject, &call->stream, is_chained);
}

// The policy to give it, or UNCHANGED.
static int choose_policy(KernelLaunch *call) {
  start_once();
  const Mode now = mode;
  if ((now != APPLYING && now != WATCHING) || !is_readable(call)) return UNCHANGED;
  const uint64_t fingerprint = now == APPLYING ? fingerprint_of(call->config, call->function) : 0;
  if (now == APPLYING && is_bypassed(fingerprint)) return UNCHANGED;
  // A launch that is captured stays as it is, until its graph is instantiated.
  const Stream handle = named_stream(call->config->stream, call->is_per_thread);
  if (!identify_stream(handle, &call->stream)) return UNCHANGED;
  IN_CONTEXT(call->stream.context, look_up_site(call, now));
  if (call->site.is_beyond_the_table) bypass(fingerprint);
  return now == APPLYING || call->turn.side ? call->site.other : UNCHANGED;
}

// Returns whether it has made the launch. If not, the program's own follows, and gives the error
// that it would have.
static bool launch_with_new_policy(KernelLaunch *call) {
  const int policy = choose_policy(call);
  if (policy == UNCHANGED) return false;
  Attribute attributes[MOST_ATTRIBUTES];
  Config changed = *call->config;
  changed.attributes = attributes;
  changed.attribute_count = 0;
  for (unsigned i = 0; i < call->config->attribute_count; i++) {
    const Attribute *each = &call->config->attributes[i];
    if (each->id != ATTRIBUTE_POLICY) attributes[changed.attribute_count++] = *each;
  }
  attributes[changed.attribute_count++] = (Attribute){ATTRIBUTE_POLICY, {.number = policy}};
  call->refusal =
      call->is_per_thread
          ? TRY(cuLaunchKernelEx_ptsz, &changed, call->function, call->arguments, call->extra)
          : TRY(cuLaunchKernelEx, &changed, call->function, call->arguments, call->extra);
  if (!call->refusal && call->site.rule) call->site.rule->changed++;
  return !call->refusal;
}

static void after_launch(const KernelLaunch *call, Result result) {
  if (call->refusal && !result) {
    reported(NUMBER_cuLaunchKernelEx, call->refusal);
    stop_watching();
  }
  end_turn(call->turn, &call->stream, result);
  if (call->site.captured_symbol) IN_CONTEXT(call->stream.context, after_capturable_launch(result));
}

#define LAUNCH(given, per_thread, as_it_is)                                             \
  KernelLaunch call = {given, function, arguments, extra, .is_per_thread = per_thread}; \
  calls_under_way++;                                                                    \
  const Result result = launch_with_new_policy(&call) ? 0 : as_it_is;                   \
  after_launch(&call, result);                                                          \
  calls_under_way--;                                                                    \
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
