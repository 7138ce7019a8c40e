// Choose the launches to save for `watch --capture`. The future is not known, so the shapes that
// have cost most so far are saved, and a shape that overtakes one of them takes its place.
#include "policybench.h"

// A shape's first launches are often a warm-up on dummy data, so it is saved again as they add up.
enum { SAVED_AGAIN_AFTER = 16, SAVED_AGAIN_UNTIL = 1024, MOST_KEPT = 64, HEAD_START_S = 20 };
static const double OVERTAKING = 1.5;

typedef struct {
  KernelKey key;
  uint64_t launches, launches_when_saved;
  unsigned number, memory_count;  // of its saved launch
  bool is_refused;
} Candidate;

static Lock capture_lock = PTHREAD_MUTEX_INITIALIZER;  // held from before a launch until after it
static Map candidates;
static Candidate *kept[MOST_KEPT];
static uint64_t began_ns, spent_ns;
static Saved saved;
static Candidate *newcomer, **place;
static _Thread_local bool is_saving;
static atomic_uint frees_under_way;

static double cost_of(const Candidate *candidate, double if_unknown_ns) {
  return candidate->launches * (usual_ns(&candidate->key) ?: if_unknown_ns);
}

// Where among the kept ones this launch belongs, or NULL if it is not to be saved.
static Candidate **place_for(Candidate *candidate) {
  Candidate **cheapest = kept,
            **end =
                kept + (settings.capture_shapes < MOST_KEPT ? settings.capture_shapes : MOST_KEPT);
  if (candidate->is_refused) return NULL;
  for (Candidate **each = kept; each < end; each++) {
    if (!*each) return each;
    if (*each == candidate) {
      const uint64_t due = SAVED_AGAIN_AFTER * candidate->launches_when_saved;
      return candidate->launches >= due && due <= SAVED_AGAIN_UNTIL ? each : NULL;
    }
    if (cost_of(*each, 1) < cost_of(*cheapest, 1)) cheapest = each;
  }
  const double like_it_ns = usual_ns(&(*cheapest)->key) ?: 1;
  const bool has_overtaken =
      cost_of(candidate, like_it_ns) > OVERTAKING * cost_of(*cheapest, like_it_ns);
  return has_overtaken ? cheapest : NULL;
}

static void end_saving(const char *obstacle) {
  if (obstacle) {
    log_line("refused %u %s", saved.number, obstacle);
    newcomer->is_refused = true;
    delete_saved(saved.number, saved.count);
  } else {
    log_line("saved %u", saved.number);
    if (*place) log_line("replaced %u", (*place)->number);
    flush_log();
    if (*place) delete_saved((*place)->number, (*place)->memory_count);
    *place = newcomer;
    newcomer->number = saved.number;
    newcomer->memory_count = saved.count;
    newcomer->launches_when_saved = newcomer->launches;
    flush_trace();  // the GPU has just caught up, so the kernels' times can be had
  }
  spent_ns += clock_ns(CLOCK_MONOTONIC) - began_ns;
  is_saving = false;
  unlock(&capture_lock);
}

void before_capturable_launch(const Launch *launch, const char *symbol, Stream stream,
                              void **arguments, void **extra) {
  const int device = launch->device;
  if (!lock_within(&capture_lock, 0)) return;
  const bool prefers_a_cluster = launch->limits[0][0];
  const KernelKey key = {hash_symbol(symbol), launch->shape, device, prefers_a_cluster};
  began_ns = clock_ns(CLOCK_MONOTONIC);
  if ((newcomer = map_add(&candidates, &key, sizeof key, sizeof *newcomer))) {
    newcomer->key = key;
    newcomer->launches++;
  }
  const bool has_time = spent_ns < HEAD_START_S * 1000000000ULL + (began_ns - started_ns) / 10;
  place = newcomer && has_time && !frees_under_way ? place_for(newcomer) : NULL;
  if (!place) return unlock(&capture_lock);
  drop_window(device);  // whose time would include the saving
  saved.number++;
  saved.count = 0;
  saved.stream = stream;
  log_line("capture %u %d " LAUNCH_FORMAT, saved.number, launch->policy,
           LAUNCH_FIELDS(device, launch->shape, symbol));
  const char *obstacle = why_never_changed(symbol, launch->cooperative, launch->policy);
  if (prefers_a_cluster) obstacle = "preferred_cluster";
  if (!obstacle) {
    RELAXED_ABOUT_CAPTURE(obstacle =
                              save_before(&saved, as_function(launch->function), arguments, extra));
  }
  is_saving = true;
  if (obstacle) end_saving(obstacle);
}

void after_capturable_launch(Result of_launch) {
  if (!is_saving) return;
  const char *obstacle = "launch";
  drop_window(newcomer->key.device);
  if (!of_launch) RELAXED_ABOUT_CAPTURE(obstacle = save_after(&saved));
  end_saving(obstacle);
}

// Whole allocations are saved, and another thread may be done with one. It waits for the copy.
static void begin_freeing(void) {
  lock(&capture_lock);
  frees_under_way++;
  unlock(&capture_lock);
}

#define WRAP_FREE(name, ...)                                      \
  EXPORTED Result name(void *address, void *size_or_stream) {     \
    const bool may_be_saving = settings.capture && !is_forked;    \
    if (may_be_saving) begin_freeing();                           \
    const Result result = FORWARD(name, address, size_or_stream); \
    if (may_be_saving) frees_under_way--;                         \
    return result;                                                \
  }
FREEING(WRAP_FREE)
