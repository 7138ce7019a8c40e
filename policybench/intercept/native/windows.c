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
  Subject *due;      // those that are to be renewed at the end of this window
  uint64_t launches, first_launch, overlap_until, chained_until, last_launch_ns;
  Stream last_stream;
  pthread_t last_thread;
  unsigned rests;  // how many there had been when the window began
  unsigned window, traced_windows, first_subject, weight;
  bool has_window, is_traced, has_first_recurred;
  // The host may pause without a call that we see. It tends to do so at the same point each time.
  unsigned segment_launches, launches_before_pause;
} Gpu;

static Gpu gpus[MOST_GPUS] = {[0 ... MOST_GPUS - 1] = {.lock = PTHREAD_MUTEX_INITIALIZER}};
static atomic_uint subject_count;

void start_subject(Subject *subject, uint64_t name) {
  subject->number = ++subject_count;
  subject->in_windows.random = mixed(name ^ settings.seed);
  subject->one_by_one.random = mixed(subject->in_windows.random);
}

// A thread that holds the lock may be waiting for the GPU, and the GPU for this thread's launch.
static Gpu *locked_gpu(void) {
  int device;
  if (CALL(cuCtxGetDevice, &device) || device >= MOST_GPUS) return NULL;
  return lock_within(&gpus[device].lock, PATIENCE_NS) ? &gpus[device] : NULL;
}

static bool is_long_enough(const Gpu *gpu, unsigned launches) {
  return gpu->weight >= launches * (1 + gpu->window / WINDOWS_PER_GROWTH) ||
         gpu->launches - gpu->first_launch >= LONGEST_WINDOW;
}

// Once watching has rested or ended, the streams hold work that the open segment does not know of.
static Ending ending_now(const Gpu *gpu) {
  return mode == WATCHING && gpu->rests == rest_count ? ON_TIME : UNUSABLE;
}

static void end_window(Gpu *gpu, Ending ending) {
  const Stream stream = end_segment(&gpu->stopwatch, ending);
  gpu->has_window = false;
  for (Subject *each = gpu->due; each; each = each->next_due) {
    if (stream) each->renew(each, stream);
    each->is_due = false;
  }
  gpu->due = NULL;
}

static void host_waits(Gpu *gpu, Ending ending) {
  if (is_long_enough(gpu, WINDOW_AT_A_WAIT)) {
    end_window(gpu, ending);
  } else {
    end_segment(&gpu->stopwatch, ending);
  }
}

static void end_what_is_over(Gpu *gpu, const Subject *subject, uint64_t now_ns) {
  if (!gpu->has_window) return;
  if (gpu->rests != rest_count) return end_window(gpu, UNUSABLE);
  if (now_ns - gpu->last_launch_ns > PAUSE_NS && has_run_dry(&gpu->stopwatch)) {
    gpu->launches_before_pause = gpu->segment_launches;
    host_waits(gpu, AFTER_A_PAUSE);
  }
  // Windows that begin with the same launch tend to hold the same work.
  const bool is_first_again = subject->number == gpu->first_subject;
  const unsigned factor = is_first_again ? 1 : gpu->has_first_recurred ? 8 : 2;
  gpu->has_first_recurred |= is_first_again;
  if (gpu->has_window && is_long_enough(gpu, factor * WINDOW_WITHOUT_A_WAIT)) {
    end_window(gpu, ON_TIME);
  }
}

static bool may_overlap(Gpu *gpu, Stream stream, bool is_chained) {
  const bool has_moved = stream != gpu->last_stream ||
                         (stream == PER_THREAD_STREAM && pthread_self() != gpu->last_thread);
  if (is_chained || (gpu->launches && has_moved))
    gpu->overlap_until = gpu->launches + OVERLAP_LASTS;
  if (is_chained) gpu->chained_until = gpu->overlap_until;
  gpu->last_stream = stream, gpu->last_thread = pthread_self();
  return gpu->launches++ < gpu->overlap_until;
}

static void see_to_window(Gpu *gpu, const Subject *subject) {
  const unsigned wanted =
      gpu->launches < gpu->chained_until ? FIRST_TRACED_IF_CHAINED : FIRST_TRACED;
  const bool is_new =
      subject->is_listed && subject->traced < wanted && gpu->traced_windows <= gpu->window / 2;
  if (gpu->has_window && is_new && !gpu->is_traced) end_window(gpu, UNUSABLE);
  if (gpu->has_window) return;
  gpu->has_window = true, gpu->window++, gpu->weight = 0, gpu->first_launch = gpu->launches;
  gpu->first_subject = subject->number, gpu->has_first_recurred = false, gpu->rests = rest_count;
  gpu->is_traced = is_new || mixed(gpu->window - 1) % WINDOWS_PER_TRACED == 0;
  gpu->traced_windows += gpu->is_traced;
}

static void deal_for_window(Gpu *gpu, Subject *subject) {
  if (subject->window == gpu->window) return;
  subject->window = gpu->window;
  subject->side = deal(&subject->in_windows);
  if (!subject->renew) {
    subject->round = (subject->in_windows.dealt + 1) / 2;
  } else if (subject->in_windows.dealt % 2 == 0 && !subject->is_due) {
    subject->is_due = true, subject->next_due = gpu->due, gpu->due = subject;
  }
}

Turn take_turn(Subject *subject, Stream stream, bool is_chained) {
  Gpu *gpu = locked_gpu();
  if (!gpu) return (Turn){0};
  if (!subject) subject = &gpu->nameless;
  const uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);
  end_what_is_over(gpu, subject, now_ns);
  Turn turn = {.subject = subject->number, .device = gpu - gpus, .halvings = halvings};
  if ((turn.may_overlap = may_overlap(gpu, stream, is_chained))) {
    see_to_window(gpu, subject);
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
    if (!gpu->stopwatch.is_running) gpu->segment_launches = 0, kernels_watched += COST_OF_A_SEGMENT;
    turn.segment = join_segment(&gpu->stopwatch, turn.device, gpu->window, stream);
    deal_for_window(gpu, subject);
    turn.side = subject->side, turn.round = subject->round;
    turn.wants_mark = ++gpu->segment_launches == gpu->launches_before_pause ||
                      needs_own_mark(&gpu->stopwatch, stream);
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

void end_turn(Turn turn, Result of_launch) {
  if (turn.is_taken && !of_launch) log_bytes(LAUNCHES, &turn, sizeof turn);
  Gpu *gpu = turn.wants_mark ? locked_gpu() : NULL;
  if (!gpu) return;
  mark_streams(&gpu->stopwatch);
  unlock(&gpu->lock);
}

void before_waiting(void) {
  Gpu *gpu = mode == WATCHING ? locked_gpu() : NULL;
  if (!gpu) return;
  if (gpu->has_window) host_waits(gpu, ending_now(gpu));
  unlock(&gpu->lock);
}

static void for_each_gpu(void (*act)(Gpu *, void *), void *what) {
  if (!settings.cupti || !owner || is_forked) return;
  for (Gpu *gpu = gpus; gpu < gpus + MOST_GPUS; gpu++) {
    lock(&gpu->lock);
    act(gpu, what);
    unlock(&gpu->lock);
  }
}

static void drop_stream(Gpu *gpu, void *stream) {
  if (stream && !uses_stream(&gpu->stopwatch, stream)) return;
  end_segment(&gpu->stopwatch, ending_now(gpu));
}

// So that no graph is renewed once what it refers to is gone.
static void drop_window(Gpu *gpu, void *unused) { (void)unused, end_window(gpu, UNUSABLE); }

static void drop_events(Gpu *gpu, void *unused) {
  drop_window(gpu, unused), put_away(&gpu->stopwatch);
}

static void drop_subject(Gpu *gpu, void *subject) {
  for (Subject **link = &gpu->due; *link; link = &(*link)->next_due) {
    if (*link == subject) return (void)(*link = (*link)->next_due);
  }
}

void before_losing_stream(Stream stream) { for_each_gpu(drop_stream, stream); }
void before_losing_code(void) { for_each_gpu(drop_window, NULL); }
void before_losing_context(void) { for_each_gpu(drop_events, NULL); }
void before_losing_subject(Subject *subject) { for_each_gpu(drop_subject, subject); }
