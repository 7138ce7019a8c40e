// Time the GPU's work with events. A segment is the launches of a window between two waits of the
// host. It starts before its first launch, and ends when every stream that it used is done, so the
// time for which the host then pauses is no part of it.
#include "policybench.h"

struct Segment {
  Segment *next;
  unsigned number, device, window, lane_count;
  Ending ending;
  Event start;
  struct Lane {
    Stream stream;
    pthread_t thread;
    Event end;
    bool is_marked;  // whether `end` follows its latest launch
  } lanes[MOST_STREAMS];
};

enum { MOST_PENDING = 4096 };
static atomic_uint segment_count;

static bool is_same(const struct Lane *lane, Stream stream) {
  return lane->stream == stream && (stream != PER_THREAD_STREAM || lane->thread == pthread_self());
}

// An event must never become part of a graph that the program is capturing.
static bool record(Event *event, Stream stream) {
  if (is_capturing(stream) || (!*event && CALL(cuEventCreate, event, 0))) return false;
  return !CALL(cuEventRecord, *event, stream);
}

static bool is_in_its_context(const Stopwatch *stopwatch) {
  void *context = NULL;
  return !CALL(cuCtxGetCurrent, &context) && context == stopwatch->context;
}

static void destroy_all(Segment **list) {
  for (Segment *each; (each = *list); free(each)) {
    *list = each->next;
    if (each->start) CALL(cuEventDestroy_v2, each->start);
    for (int i = 0; i < MOST_STREAMS && each->lanes[i].end; i++) {
      CALL(cuEventDestroy_v2, each->lanes[i].end);
    }
  }
}

static void recycle(Stopwatch *stopwatch, Segment *segment) {
  if (segment) segment->next = stopwatch->spare, stopwatch->spare = segment;
}

// Each start is timed from the one before, as a float would soon be too coarse for the whole run.
static bool log_if_done(Stopwatch *stopwatch, const Segment *segment) {
  float since_last_ms = 0, longest_ms = 0;
  Result result = 0;
  for (unsigned i = 0; i < segment->lane_count && !result; i++) {
    float ms = 0;
    result = TRY(cuEventElapsedTime, &ms, segment->start, segment->lanes[i].end);
    if (ms > longest_ms) longest_ms = ms;
  }
  if (result == NOT_READY) return false;
  if (reported(NUMBER_cuEventElapsedTime, result)) return true;
  if (stopwatch->last) {
    result = CALL(cuEventElapsedTime, &since_last_ms, stopwatch->last->start, segment->start);
  }
  stopwatch->last_start_ns += since_last_ms * 1e6;
  if (!result) {
    log_line("segment %u %u %u %d %lld %lld", segment->number, segment->device, segment->window,
             segment->ending == AFTER_A_PAUSE, (long long)stopwatch->last_start_ns,
             (long long)(longest_ms * 1e6));
  }
  return true;
}

static void collect(Stopwatch *stopwatch) {
  for (Segment *oldest; (oldest = stopwatch->pending) && log_if_done(stopwatch, oldest);) {
    stopwatch->pending = oldest->next, stopwatch->pending_count--;
    recycle(stopwatch, stopwatch->last);
    stopwatch->last = oldest, oldest->next = NULL;
  }
}

static Segment *new_segment(Stopwatch *stopwatch, Stream stream) {
  if (!is_in_its_context(stopwatch)) {  // events belong to a context
    put_away(stopwatch);
    CALL(cuCtxGetCurrent, &stopwatch->context);
  }
  if (stopwatch->pending_count >= MOST_PENDING) return NULL;
  Segment *segment = stopwatch->spare ? stopwatch->spare : allocate(NULL, sizeof *segment);
  if (!segment) return NULL;
  stopwatch->spare = segment->next;
  segment->next = NULL, segment->lane_count = 0, segment->number = ++segment_count;
  segment->ending = record(&segment->start, stream) ? ON_TIME : UNUSABLE;
  return segment;
}

// An event on the legacy stream waits for the other streams, and holds up their later work. So it
// must directly follow a launch of the program's there, which does the same.
static void mark_legacy_stream(Segment *segment) {
  for (struct Lane *lane = segment->lanes; lane < segment->lanes + segment->lane_count; lane++) {
    if (lane->stream != LEGACY_STREAM || lane->is_marked || segment->ending == UNUSABLE) continue;
    RELAXED_ABOUT_CAPTURE(lane->is_marked = record(&lane->end, LEGACY_STREAM));
    if (!lane->is_marked) segment->ending = UNUSABLE;
  }
}

unsigned join_segment(Stopwatch *stopwatch, unsigned device, unsigned window, Stream stream) {
  if (!stopwatch->is_running) {
    RELAXED_ABOUT_CAPTURE(stopwatch->open = new_segment(stopwatch, stream));
    stopwatch->is_running = true;
  }
  Segment *segment = stopwatch->open;
  if (!segment) return 0;
  segment->device = device, segment->window = window;
  if (stream != LEGACY_STREAM && uses_stream(stopwatch, LEGACY_STREAM)) {
    if (is_in_its_context(stopwatch)) mark_legacy_stream(segment);
  }
  struct Lane *lane = segment->lanes;
  while (lane < segment->lanes + segment->lane_count && !is_same(lane, stream)) lane++;
  if (lane == segment->lanes + MOST_STREAMS) {
    segment->ending = UNUSABLE;
  } else {
    segment->lane_count += lane == segment->lanes + segment->lane_count;
    lane->stream = stream, lane->thread = pthread_self(), lane->is_marked = false;
  }
  return segment->number;
}

// No other thread can reach a thread's own default stream.
bool needs_own_mark(const Stopwatch *stopwatch, Stream stream) {
  return stream == PER_THREAD_STREAM && stopwatch->has_several_threads;
}

bool uses_stream(const Stopwatch *stopwatch, Stream stream) {
  const Segment *segment = stopwatch->open;
  for (unsigned i = 0; segment && i < segment->lane_count; i++) {
    if (segment->lanes[i].stream == stream) return true;
  }
  return false;
}

static bool are_all_marked(const Segment *segment) {
  bool all = true;
  for (unsigned i = 0; i < segment->lane_count; i++) all &= segment->lanes[i].is_marked;
  return all;
}

static void mark_unmarked(Stopwatch *stopwatch, Segment *segment) {
  for (struct Lane *lane = segment->lanes; lane < segment->lanes + segment->lane_count; lane++) {
    if (!is_same(lane, lane->stream)) {
      stopwatch->has_several_threads = true;
    } else if (!lane->is_marked) {
      lane->is_marked = record(&lane->end, lane->stream);
    }
  }
}

void mark_streams(Stopwatch *stopwatch) {
  if (!stopwatch->open || stopwatch->open->ending == UNUSABLE) return;
  if (!is_in_its_context(stopwatch)) return;
  RELAXED_ABOUT_CAPTURE(mark_unmarked(stopwatch, stopwatch->open));
}

static bool are_idle(const Segment *segment) {
  for (const struct Lane *lane = segment->lanes; lane < segment->lanes + segment->lane_count;
       lane++) {
    if (is_capturing(lane->stream) || TRY(cuStreamQuery, lane->stream)) return false;
  }
  return true;
}

bool has_run_dry(const Stopwatch *stopwatch) {
  bool is_dry = false;
  if (stopwatch->open) RELAXED_ABOUT_CAPTURE(is_dry = are_idle(stopwatch->open));
  return is_dry;
}

Stream end_segment(Stopwatch *stopwatch, Ending ending) {
  Segment *segment = stopwatch->open;
  if (segment && ending == AFTER_A_PAUSE && are_all_marked(segment)) ending = ON_TIME;
  if (segment && ending > segment->ending) segment->ending = ending;
  if (segment && segment->ending != UNUSABLE) mark_streams(stopwatch);
  stopwatch->open = NULL, stopwatch->is_running = false;
  if (!segment || segment->ending == UNUSABLE || !are_all_marked(segment)) {
    return recycle(stopwatch, segment), NULL;
  }
  const bool avoids_first = segment->lanes[0].stream == LEGACY_STREAM && segment->lane_count > 1;
  const Stream stream = segment->lanes[avoids_first].stream;
  *(stopwatch->pending ? &stopwatch->newest->next : &stopwatch->pending) = segment;
  stopwatch->newest = segment, stopwatch->pending_count++;
  RELAXED_ABOUT_CAPTURE(collect(stopwatch));
  return stream;
}

static void collect_and_destroy(Stopwatch *stopwatch) {
  collect(stopwatch);
  destroy_all(&stopwatch->pending), destroy_all(&stopwatch->last), destroy_all(&stopwatch->spare);
}

void put_away(Stopwatch *stopwatch) {
  if (!stopwatch->context) return;
  end_segment(stopwatch, UNUSABLE);
  RELAXED_ABOUT_CAPTURE(collect_and_destroy(stopwatch));
  // What follows cannot be placed against what went before, and must not seem to overlap it.
  *stopwatch = (Stopwatch){.last_start_ns = stopwatch->last_start_ns + 1e13};
}
