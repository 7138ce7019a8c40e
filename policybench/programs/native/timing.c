// When to watch: after the warm-up, for the duration asked for, and ever more thinly in a long run.
#include "policybench.h"

// After so many kernels, only every second slice of time is watched, then every fourth, and so on.
// So the logs, and what watching costs, grow with the logarithm of the run's length.
// A group of slices always ends first, so a burst of launches cannot hide all that follows it.
enum { KERNELS_PER_HALVING = 250000, MOST_HALVINGS = 12 };

static double begins_s;

static void next_slice(unsigned slice) {
  static unsigned level, group_start;
  flush_trace();
  if (slice - group_start >= 1u << level) {
    group_start = slice;
    if (kernels_watched >= KERNELS_PER_HALVING && level < MOST_HALVINGS) {
      kernels_watched = 0;
      level++;
    }
  }
  halvings = level;
  // One slice of each group, at a place that differs, so as not to keep step with the program.
  const bool is_watched = slice - group_start == mixed(settings.seed + group_start) % (1u << level);
  Mode before = is_watched ? RESTING : WATCHING;
  if (atomic_compare_exchange_strong(&mode, &before, is_watched ? WATCHING : RESTING)) rest_count++;
  if (is_watched) return;
  set_tracing(false);
  ONCE(log_line("rested"));
}

void end_rest(void) {
  Mode resting = RESTING;
  if (!atomic_compare_exchange_strong(&mode, &resting, WATCHING)) return;
  halvings = EXTRA_SLICE;
  rest_count++;
}

// A worker that has done its job is often killed next, so its last kernels are fetched at once.
static void flush_if_launches_stopped(void) {
  static uint64_t at_last_tick;
  static bool was_busy;
  const uint64_t now = kernels_watched;
  if (was_busy && now == at_last_tick) flush_trace();
  was_busy = now != at_last_tick;
  at_last_tick = now;
}

void keep_time(unsigned tick) {
  const double now_s = clock_ns(CLOCK_MONOTONIC) / 1e9;
  Mode warming_up = WARMING_UP;
  if (now_s >= begins_s && atomic_compare_exchange_strong(&mode, &warming_up, WATCHING)) {
    set_tracing(true);
  }
  if (settings.duration_s && now_s >= begins_s + settings.duration_s) stop_watching();
  if (mode >= WATCHING && tick % TICKS_PER_SLICE == 0) next_slice(tick / TICKS_PER_SLICE);
  flush_if_launches_stopped();
}

void start_timing(void) {
  if (!connect_to_cupti()) return;
  begins_s = clock_ns(CLOCK_MONOTONIC) / 1e9 + settings.skip_s;
  mode = settings.skip_s ? WARMING_UP : WATCHING;
  if (!settings.skip_s) set_tracing(true);
}
