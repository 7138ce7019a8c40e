// Decide how each launch of a watched program is measured, and under which arm.
//
// While launches follow each other on one stream, no kernel overlaps another. They are traced, and
// each is dealt its own arm. Where kernels may overlap, a kernel's duration says little about the
// program, and tracing changes how they overlap. So each arm is held for a window of launches, and
// events time the window with tracing off. Only a few windows are traced, for the kernels' times.
#include "policybench.h"

enum {
  // In cluster launches. One launch's placement carries over to the next, so a window that does
  // not end where the host waits has to be longer.
  WINDOW_AT_A_WAIT = 16,
  WINDOW_WITHOUT_A_WAIT = 32,
  LONGEST_WINDOW = 4096,  // in launches of any kind
  // As multiples of its least length: when a window ends even without the launch that began it,
  // and when it is given up for want of a side stream's event.
  WITHOUT_ITS_FIRST = 2,
  WITHOUT_ITS_FIRST_AGAIN = 8,
  WITHOUT_ITS_EVENTS = 16,
  WINDOWS_PER_GROWTH = 2048,
  WINDOWS_PER_TRACED = 64,
  // A new shape is traced for its time. Unless launches are chained it may overlap nothing after
  // all, and then a few more of its durations can settle it.
  FIRST_TRACED_IF_CHAINED = 2,
  FIRST_TRACED = 48,
  // In kernels, what these count toward watching less. See timing.c.
  COST_OF_A_SEGMENT = 10,
  COST_OF_A_GRAPH = 256,
  // A graph is new until it has had either.
  FIRST_WINDOWS = 48,
  FIRST_LAUNCHES = 1024,
  OVERLAP_LASTS = 512,  // launches, after the latest sign of it
  PAUSE_NS = 200000,
  PATIENCE_NS = 2000000,
};

typedef struct {
  Lock lock;
  Stopwatch stopwatch;
  Subject nameless;  // stands for the launches that are too many to tell apart
  uint64_t launches, first_launch, overlap_until, chained_until, last_launch_ns;
  unsigned long long last_stream_id;
  unsigned rests;  // how many there had been when the window began
  unsigned window, traced_windows, first_subject, weight;
  bool has_window, is_traced, has_first_recurred;
  // When the host waits or pauses, it is too late to give an event to the streams that it does not
  // name. But it tends to do so at the same point each time. So launches are counted from the last
  // wait, and the ones that were then the last on their streams are followed by an event.
  unsigned position, positions_to_mark[MOST_STREAMS], mark_count;
} Gpu;

static Gpu gpus[MOST_GPUS] = {[0 ... MOST_GPUS - 1] = {.lock = PTHREAD_MUTEX_INITIALIZER}};
static atomic_uint subject_count;
static _Thread_local Gpu *with_backlog;  // of segments, as this thread began to wait

void start_subject(Subject *subject, uint64_t name) {
  subject->number = ++subject_count;
  subject->in_windows.random = mixed(name ^ settings.seed);
  subject->one_by_one.random = mixed(subject->in_windows.random);
}

// A thread that holds the lock may be waiting for the GPU, and the GPU for this thread's launch.
static Gpu *locked_gpu(int device) {
  return lock_within(&gpus[device].lock, PATIENCE_NS) ? &gpus[device] : NULL;
}

static bool is_long_enough(const Gpu *gpu, unsigned launches) {
  return gpu->weight >= launches * (1 + gpu->window / WINDOWS_PER_GROWTH) ||
         gpu->launches - gpu->first_launch >= LONGEST_WINDOW;
}

static void end_window(Gpu *gpu, Ending ending) {
  end_segment(&gpu->stopwatch, ending);
  gpu->has_window = false;
}

// Once watching has rested or ended, the streams hold work that the open segment does not know of.
static void drop_window_if_interrupted(Gpu *gpu) {
  if (gpu->has_window && (mode != WATCHING || gpu->rests != rest_count)) end_window(gpu, UNUSABLE);
}

// `named` is a stream that gets its event in the wait itself, or NULL.
static void end_at_wait(Gpu *gpu, const StreamInUse *named, Ending ending) {
  if (gpu->stopwatch.open) {
    gpu->mark_count = last_positions(&gpu->stopwatch, named, gpu->positions_to_mark);
  }
  gpu->position = 0;
  end_segment(&gpu->stopwatch, ending);
  if (is_long_enough(gpu, WINDOW_AT_A_WAIT)) gpu->has_window = false;
}

static void end_if_paused(Gpu *gpu, const StreamInUse *stream, uint64_t now_ns) {
  if (now_ns - gpu->last_launch_ns <= PAUSE_NS || !may_be_idle(&gpu->stopwatch, stream)) return;
  const bool is_late = mark_stream(&gpu->stopwatch, stream);
  end_at_wait(gpu, NULL, is_late ? AFTER_A_PAUSE : ON_TIME);
}

// Windows that begin with the same launch tend to hold the same work.
static void end_if_long_enough(Gpu *gpu, const Subject *subject, const StreamInUse *stream) {
  const bool is_first_again = subject->number == gpu->first_subject;
  const unsigned otherwise = gpu->has_first_recurred ? WITHOUT_ITS_FIRST_AGAIN : WITHOUT_ITS_FIRST;
  gpu->has_first_recurred |= is_first_again;
  if (!is_long_enough(gpu, (is_first_again ? 1 : otherwise) * WINDOW_WITHOUT_A_WAIT)) return;
  if (are_others_marked(&gpu->stopwatch, stream)) {
    mark_stream(&gpu->stopwatch, stream);
    end_window(gpu, ON_TIME);
  } else if (is_long_enough(gpu, WITHOUT_ITS_EVENTS * WINDOW_WITHOUT_A_WAIT)) {
    end_window(gpu, UNUSABLE);
  }
}

static bool may_overlap(Gpu *gpu, const StreamInUse *stream, bool is_chained) {
  const bool has_moved = gpu->launches && stream->id != gpu->last_stream_id;
  if (is_chained || has_moved) gpu->overlap_until = gpu->launches + OVERLAP_LASTS;
  if (is_chained) gpu->chained_until = gpu->overlap_until;
  gpu->last_stream_id = stream->id;
  return gpu->launches++ < gpu->overlap_until;
}

static void open_window_if_needed(Gpu *gpu, const Subject *subject) {
  const unsigned wanted =
      gpu->launches < gpu->chained_until ? FIRST_TRACED_IF_CHAINED : FIRST_TRACED;
  const bool is_new =
      subject->is_listed && subject->traced < wanted && gpu->traced_windows <= gpu->window / 2;
  if (gpu->has_window && is_new && !gpu->is_traced) end_window(gpu, UNUSABLE);
  if (gpu->has_window) return;
  gpu->has_window = true;
  gpu->window++;
  gpu->weight = 0;
  gpu->first_launch = gpu->launches;
  gpu->first_subject = subject->number;
  gpu->has_first_recurred = false;
  gpu->rests = rest_count;
  gpu->is_traced = is_new || mixed(gpu->window - 1) % WINDOWS_PER_TRACED == 0;
  gpu->traced_windows += gpu->is_traced;
}

static void deal_for_window(Gpu *gpu, Subject *subject) {
  if (subject->window == gpu->window) return;
  subject->window = gpu->window;
  subject->side = deal(&subject->in_windows);
  if (!subject->has_twins) subject->round = (subject->in_windows.dealt + 1) / 2;
}

// A window can end only once its side streams have their events, so they get them as it nears that.
static bool wants_mark(const Gpu *gpu, const StreamInUse *stream) {
  for (unsigned i = 0; i < gpu->mark_count; i++) {
    if (gpu->positions_to_mark[i] == gpu->position) return true;
  }
  return is_side_stream(&gpu->stopwatch, stream) && is_long_enough(gpu, WINDOW_WITHOUT_A_WAIT - 1);
}

static void end_what_is_over(Gpu *gpu, const Subject *subject, const StreamInUse *stream,
                             uint64_t now_ns) {
  drop_window_if_interrupted(gpu);
  if (gpu->has_window) end_if_paused(gpu, stream, now_ns);
  if (gpu->has_window) end_if_long_enough(gpu, subject, stream);
}

bool end_round_if_complete(Subject *subject, const StreamInUse *stream) {
  Gpu *gpu = locked_gpu(stream->device);
  if (!gpu) return false;
  const unsigned dealt = subject->in_windows.dealt;
  bool is_complete = dealt % 2 == 0 && dealt != subject->dealt_before_round;
  if (is_complete) end_what_is_over(gpu, subject, stream, clock_ns(CLOCK_MONOTONIC));
  is_complete &= !gpu->has_window || subject->window != gpu->window;
  if (is_complete) {
    subject->dealt_before_round = dealt;
    mark_stream(&gpu->stopwatch, stream);
    end_segment(&gpu->stopwatch, ON_TIME);
  }
  unlock(&gpu->lock);
  return is_complete;
}

Turn take_turn(Subject *subject, const StreamInUse *stream, bool is_chained) {
  Gpu *gpu = locked_gpu(stream->device);
  if (!gpu) return (Turn){0};
  if (!subject) subject = &gpu->nameless;
  const uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);
  end_what_is_over(gpu, subject, stream, now_ns);
  gpu->position++;
  Turn turn = {.subject = subject->number, .device = stream->device, .halvings = halvings};
  turn.may_overlap = may_overlap(gpu, stream, is_chained);
  if (turn.may_overlap) {
    open_window_if_needed(gpu, subject);
    gpu->weight += subject->weight;
  } else if (gpu->has_window) {
    end_window(gpu, UNUSABLE);
  }
  turn.is_traced = !turn.may_overlap || gpu->is_traced;
  set_tracing(turn.is_traced);
  if (turn.is_traced) {
    // The first is as the program makes it, so that even a shape launched once has its own time.
    turn.side = ++subject->traced <= 2 ? subject->traced == 2 : deal(&subject->one_by_one);
  } else {
    if (!gpu->stopwatch.is_running) kernels_watched += COST_OF_A_SEGMENT;
    turn.segment = join_segment(&gpu->stopwatch, stream, gpu->window, gpu->position);
    deal_for_window(gpu, subject);
    turn.side = subject->side;
    turn.round = subject->round;
    turn.wants_mark = wants_mark(gpu, stream);
  }
  gpu->last_launch_ns = clock_ns(CLOCK_MONOTONIC);
  turn.at_ms = (now_ns - started_ns) / 1000000;
  if (subject->is_graph && !subject->is_known) {
    subject->is_known =
        ++subject->launches > FIRST_LAUNCHES || subject->in_windows.dealt > FIRST_WINDOWS;
  }
  kernels_watched += subject->is_known ? COST_OF_A_GRAPH : 1;
  unlock(&gpu->lock);
  turn.is_taken = true;
  return turn;
}

void mark_stream_of_window(const StreamInUse *stream) {
  Gpu *gpu = locked_gpu(stream->device);
  if (!gpu) return;
  drop_window_if_interrupted(gpu);
  mark_stream(&gpu->stopwatch, stream);
  unlock(&gpu->lock);
}

void end_turn(Turn turn, const StreamInUse *stream, Result of_launch) {
  if (turn.is_taken && !of_launch) log_bytes(LAUNCHES, &turn, sizeof turn);
  if (turn.wants_mark) mark_stream_of_window(stream);
}

void before_waiting(int device, const StreamInUse *stream) {
  Gpu *gpu = locked_gpu(device);
  if (!gpu) return;
  drop_window_if_interrupted(gpu);
  // An event on the legacy stream waits for the other streams, and holds up their later work. So it
  // must directly follow a launch of the program's there, which does the same.
  if (stream && stream->handle == LEGACY_STREAM && stream->id != gpu->last_stream_id) stream = NULL;
  // If the host did other work first, the stream may be long done. Its launch is marked next time.
  const bool has_paused = clock_ns(CLOCK_MONOTONIC) - gpu->last_launch_ns > PAUSE_NS;
  const bool is_idle = has_paused && may_be_idle(&gpu->stopwatch, stream);
  const bool is_late = mark_stream(&gpu->stopwatch, stream) && is_idle;
  end_at_wait(gpu, has_paused ? NULL : stream, is_late ? AFTER_A_PAUSE : ON_TIME);
  with_backlog = gpu->stopwatch.pending_count > 1 ? gpu : NULL;
  unlock(&gpu->lock);
}

// The process may end with no further call. One segment can wait, so that a step is not held up.
void after_waiting(void) {
  Gpu *gpu = with_backlog ? locked_gpu(with_backlog - gpus) : NULL;
  with_backlog = NULL;
  if (!gpu) return;
  RELAXED_ABOUT_CAPTURE(log_finished(&gpu->stopwatch));
  unlock(&gpu->lock);
}

void drop_window(int device) {
  lock(&gpus[device].lock);
  end_window(&gpus[device], UNUSABLE);
  unlock(&gpus[device].lock);
}

void before_losing_context(void) {
  if (!settings.cupti || !owner || is_forked) return;
  for (Gpu *gpu = gpus; gpu < gpus + MOST_GPUS; gpu++) {
    lock(&gpu->lock);
    end_window(gpu, UNUSABLE);
    destroy_events(&gpu->stopwatch);
    unlock(&gpu->lock);
  }
}
