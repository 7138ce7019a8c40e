// Time the GPU's work with events. A segment is the launches of a window between two waits of the
// host. It starts before its first launch, and ends when every stream that it used is done, so the
// time for which the host then pauses is no part of it.
//
// A segment keeps no stream's handle. An event goes to a stream only in a call in which the program
// uses that stream, and a segment that cannot get all its events in that way is not timed.
#include "policybench.h"

// The part of a segment that is on one stream.
typedef struct {
  unsigned long long stream_id;
  Event end;
  unsigned last_position;  // of its latest launch
  bool is_marked;          // whether `end` follows that launch
} Lane;

struct Segment {
  Segment *next;
  unsigned number, device, window, lane_count;
  Ending ending;
  Event start;
  Lane lanes[MOST_STREAMS];
};

enum { MOST_PENDING = 4096 };
static atomic_uint segment_count;

static bool record_in_context(Event *event, Stream stream) {
  if (!*event && CALL(cuEventCreate, event, 0)) return false;
  return !CALL(cuEventRecord, *event, stream);
}

static bool record(Event *event, const StreamInUse *stream) {
  bool is_recorded;
  RELAXED_ABOUT_CAPTURE(
      IN_CONTEXT(stream->context, is_recorded = record_in_context(event, stream->handle)));
  return is_recorded;
}

static void destroy_all(Segment **list) {
  while (*list) {
    Segment *segment = *list;
    *list = segment->next;
    if (segment->start) CALL(cuEventDestroy_v2, segment->start);
    for (int i = 0; i < MOST_STREAMS; i++) {
      if (segment->lanes[i].end) CALL(cuEventDestroy_v2, segment->lanes[i].end);
    }
    free(segment);
  }
}

static void recycle(Stopwatch *stopwatch, Segment *segment) {
  if (!segment) return;
  segment->next = stopwatch->unused;
  stopwatch->unused = segment;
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

void log_finished(Stopwatch *stopwatch) {
  while (stopwatch->pending && log_if_done(stopwatch, stopwatch->pending)) {
    Segment *oldest = stopwatch->pending;
    stopwatch->pending = oldest->next;
    stopwatch->pending_count--;
    recycle(stopwatch, stopwatch->last);
    oldest->next = NULL;
    stopwatch->last = oldest;
  }
}

static Segment *new_segment(Stopwatch *stopwatch, const StreamInUse *stream) {
  if (stopwatch->context != stream->context) {  // events belong to a context
    destroy_events(stopwatch);
    stopwatch->context = stream->context;
  }
  if (stopwatch->pending_count >= MOST_PENDING) return NULL;
  Segment *segment = stopwatch->unused ? stopwatch->unused : allocate(NULL, sizeof *segment);
  if (!segment) return NULL;
  stopwatch->unused = segment->next;
  segment->next = NULL;
  segment->lane_count = 0;
  segment->number = ++segment_count;
  segment->device = stream->device;
  segment->ending = record(&segment->start, stream) ? ON_TIME : UNUSABLE;
  return segment;
}

static Lane *lane_of(const Stopwatch *stopwatch, const StreamInUse *stream) {
  Segment *segment = stopwatch->open;
  for (unsigned i = 0; stream && segment && i < segment->lane_count; i++) {
    if (segment->lanes[i].stream_id == stream->id) return &segment->lanes[i];
  }
  return NULL;
}

unsigned join_segment(Stopwatch *stopwatch, const StreamInUse *stream, unsigned window,
                      unsigned position) {
  if (!stopwatch->is_running) {
    stopwatch->open = new_segment(stopwatch, stream);
    stopwatch->is_running = true;
  }
  Segment *segment = stopwatch->open;
  if (!segment) return 0;
  segment->window = window;
  Lane *lane = lane_of(stopwatch, stream);
  if (!lane && segment->lane_count < MOST_STREAMS && stream->context == stopwatch->context) {
    lane = &segment->lanes[segment->lane_count++];
  }
  if (lane) {
    lane->stream_id = stream->id;
    lane->last_position = position;
    lane->is_marked = false;
  } else {
    segment->ending = UNUSABLE;
  }
  return segment->number;
}

bool is_side_stream(const Stopwatch *stopwatch, const StreamInUse *stream) {
  const Lane *lane = lane_of(stopwatch, stream);
  return lane && lane != stopwatch->open->lanes;
}

bool mark_stream(Stopwatch *stopwatch, const StreamInUse *stream) {
  Lane *lane = lane_of(stopwatch, stream);
  if (!lane || lane->is_marked || stopwatch->open->ending == UNUSABLE) return false;
  lane->is_marked = record(&lane->end, stream);
  return true;
}

bool are_others_marked(const Stopwatch *stopwatch, const StreamInUse *stream) {
  const Segment *segment = stopwatch->open;
  const Lane *excepted = lane_of(stopwatch, stream);
  for (unsigned i = 0; segment && i < segment->lane_count; i++) {
    if (&segment->lanes[i] != excepted && !segment->lanes[i].is_marked) return false;
  }
  return true;
}

unsigned last_positions(const Stopwatch *stopwatch, const StreamInUse *stream,
                        unsigned *positions) {
  const Segment *segment = stopwatch->open;
  const Lane *excepted = lane_of(stopwatch, stream);
  unsigned count = 0;
  for (unsigned i = 0; i < segment->lane_count; i++) {
    if (&segment->lanes[i] != excepted) positions[count++] = segment->lanes[i].last_position;
  }
  return count;
}

static bool is_known_to_be_busy(const Stopwatch *stopwatch, const StreamInUse *stream) {
  const Segment *segment = stopwatch->open;
  for (unsigned i = 0; i < segment->lane_count; i++) {
    const Lane *lane = &segment->lanes[i];
    if (lane->is_marked && TRY(cuEventQuery, lane->end)) return true;
  }
  return lane_of(stopwatch, stream) && TRY(cuStreamQuery, stream->handle);
}

bool may_be_idle(const Stopwatch *stopwatch, const StreamInUse *stream) {
  bool is_busy = false;
  if (stopwatch->open) RELAXED_ABOUT_CAPTURE(is_busy = is_known_to_be_busy(stopwatch, stream));
  return !is_busy;
}

void end_segment(Stopwatch *stopwatch, Ending ending) {
  Segment *segment = stopwatch->open;
  if (segment && ending > segment->ending) segment->ending = ending;
  const bool is_timed =
      segment && segment->ending != UNUSABLE && are_others_marked(stopwatch, NULL);
  stopwatch->open = NULL;
  stopwatch->is_running = false;
  if (!is_timed) return recycle(stopwatch, segment);
  *(stopwatch->pending ? &stopwatch->newest->next : &stopwatch->pending) = segment;
  stopwatch->newest = segment;
  stopwatch->pending_count++;
  RELAXED_ABOUT_CAPTURE(log_finished(stopwatch));
}

static void log_and_destroy(Stopwatch *stopwatch) {
  log_finished(stopwatch);
  destroy_all(&stopwatch->pending);
  destroy_all(&stopwatch->last);
  destroy_all(&stopwatch->unused);
}

void destroy_events(Stopwatch *stopwatch) {
  if (!stopwatch->context) return;
  end_segment(stopwatch, UNUSABLE);
  RELAXED_ABOUT_CAPTURE(log_and_destroy(stopwatch));
  // What follows cannot be placed against what went before, and must not seem to overlap it.
  *stopwatch = (Stopwatch){.last_start_ns = stopwatch->last_start_ns + 1e13};
}
