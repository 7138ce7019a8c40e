// CUDA graphs. A table is applied as a graph is instantiated. A watched graph gets its twins then,
// and every launch runs one of them.
#include "policybench.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Map families;
atomic_bool has_unknown_graph_calls;

static void before_instantiating(Graph graph) {
  start_once();
  if (mode >= WATCHING) set_tracing(false);  // or CUPTI slows the executable for good
  if (mode != APPLYING || !graph) return;
  const Survey survey = survey_graph(graph);
  for (const ClusterNode *each = survey.nodes; each < survey.nodes + survey.count; each++) {
    set_policy(each->node, each->site.other);
  }
  free(survey.nodes);
}

static Family *family_of(Executable executable, bool take) {
  if (!settings.cupti || !is_own_process()) return NULL;
  pthread_mutex_lock(&lock);
  Family **found = map_find(&families, &executable, sizeof executable);
  Family *family = found ? *found : NULL;
  if (take) map_remove(&families, &executable, sizeof executable);
  pthread_mutex_unlock(&lock);
  return family;
}

static void free_family(Family *family) {
  if (!family) return;
  before_losing_subject(&family->subject);
  free(family->nodes);
  free(family);
}

static void see_to_twins(Family *family, Executable executable, Graph graph, const Survey *survey) {
  if (!executable_number(executable)) {
    tell_user("Graphs were left alone: the program's CUPTI is older than CUDA 12.3.");
  } else if (has_unknown_graph_calls) {
    tell_user("Graphs were left alone: CUDA can edit them in ways newer than this release.");
  } else if (survey->allows_one_executable || family->flags & INSTANTIATE_DEVICE_LAUNCH ||
             !make_twins(family, graph)) {
    tell_user(
        "A graph was left alone, as the driver would not copy it for each policy. That goes "
        "for one with conditional nodes, allocations or device-side launch.");
  }
}

static void after_instantiating(Executable executable, Graph graph, unsigned long long flags) {
  static atomic_uint count;
  free_family(family_of(executable, true));  // of an executable that went with its context
  Family *family = mode >= WARMING_UP ? calloc(1, sizeof *family) : NULL;
  if (!family) return;
  const Survey survey = survey_graph(graph);
  free(survey.nodes);
  pthread_mutex_init(&family->lock, NULL);
  family->flags = flags;
  start_subject(&family->subject, ++count);
  family->subject.is_graph = family->subject.is_listed = true;
  family->subject.weight = 1;
  log_line("executable %u %u", executable_number(executable), family->subject.number);
  if (survey.count) RELAXED_ABOUT_CAPTURE(see_to_twins(family, executable, graph, &survey));
  pthread_mutex_lock(&lock);
  Family **place = map_add(&families, &executable, sizeof executable, sizeof family);
  if (place) *place = family;
  pthread_mutex_unlock(&lock);
  if (!place) drop_twins(family), free_family(family);
}

#define WRAP_INSTANTIATE(name, parameters, flags, ...)                \
  EXPORTED Result name parameters {                                   \
    before_instantiating(graph);                                      \
    const Result result = CALL(name, executable, graph, __VA_ARGS__); \
    if (!result) after_instantiating(*executable, graph, flags);      \
    return result;                                                    \
  }
#define WITH_LOG (Executable * executable, Graph graph, Node * culprit, char *log, size_t size)
#define WITH_FLAGS (Executable * executable, Graph graph, unsigned long long flags)
#define WITH_PARAMS (Executable * executable, Graph graph, unsigned long long *flags_and_more)
WRAP_INSTANTIATE(cuGraphInstantiate, WITH_LOG, 0, culprit, log, size)
WRAP_INSTANTIATE(cuGraphInstantiate_v2, WITH_LOG, 0, culprit, log, size)
WRAP_INSTANTIATE(cuGraphInstantiateWithFlags, WITH_FLAGS, flags, flags)
WRAP_INSTANTIATE(cuGraphInstantiateWithParams, WITH_PARAMS, *flags_and_more, flags_and_more)
WRAP_INSTANTIATE(cuGraphInstantiateWithParams_ptsz, WITH_PARAMS, *flags_and_more, flags_and_more)

// While nothing is watched, only the program's executable runs, and the driver keeps that in order.
// It then gets no event, which would cost every launch some microseconds.
static Result launch_twin(Family *family, Turn *turn, Executable own, Stream stream,
                          Result (*launch)(Executable, Stream)) {
  const bool has_moved = stream != family->last_stream || pthread_self() != family->last_thread;
  const bool must_wait = family->has_launched && has_moved;
  const bool is_in_order =
      !must_wait || (family->is_marked && !CALL(cuStreamWaitEvent, stream, family->last_launch, 0));
  const Executable twin =
      turn->subject && is_in_order ? family->twins[turn->is_traced ? TRACED_TWIN : turn->side] : NULL;
  const bool is_made = twin && !launch(twin, stream);
  const Result result = is_made ? 0 : launch(own, stream);
  if (!is_made) turn->round = 0;
  if (result) return result;
  const bool wants_mark = turn->subject && family->copy;
  family->is_marked = wants_mark && !CALL(cuEventRecord, family->last_launch, stream);
  family->has_launched = true, family->last_stream = stream, family->last_thread = pthread_self();
  if ((twin && !is_made) || wants_mark != family->is_marked || mode == IDLE) drop_twins(family);
  return result;
}

// Only the count's first seven bits are logged, so that the log stays short.
static void count_unwatched(Family *family) {
  const unsigned long long count = ++family->unwatched;
  if (count / (count & -count) < 128) log_line("unwatched %u %llu", family->subject.number, count);
}

static Result launch_one_of(Executable executable, Stream stream,
                            Result (*launch)(Executable, Stream)) {
  Family *family = family_of(executable, false);
  if (!family || is_capturing(stream)) return launch(executable, stream);
  if (!family->subject.is_known) end_rest();  // or its time would be missing from the whole
  const Mode now = mode;
  const bool is_watched = now == WATCHING;
  if (now == RESTING) count_unwatched(family);
  Turn turn = is_watched ? take_turn(&family->subject, stream, true) : (Turn){0};
  Result result;
  if (family->last_launch) {
    pthread_mutex_lock(&family->lock);
    result = launch_twin(family, &turn, executable, stream, launch);
    pthread_mutex_unlock(&family->lock);
  } else {
    result = launch(executable, stream);
  }
  end_turn(turn, result);
  return result;
}

static Result launch_graph(Executable executable, Stream stream,
                           Result (*launch)(Executable, Stream)) {
  calls_under_way++;
  const Result result = launch_one_of(executable, stream, launch);
  calls_under_way--;
  return result;
}

EXPORTED Result cuGraphLaunch(Executable executable, Stream stream) {
  if (!REAL(cuGraphLaunch)) return NOT_INITIALIZED;
  return launch_graph(executable, named_stream(stream, false), REAL(cuGraphLaunch));
}

EXPORTED Result cuGraphLaunch_ptsz(Executable executable, Stream stream) {
  if (!REAL(cuGraphLaunch_ptsz)) return NOT_INITIALIZED;
  return launch_graph(executable, named_stream(stream, true), REAL(cuGraphLaunch_ptsz));
}

EXPORTED Result cuGraphExecDestroy(Executable executable) {
  Family *family = family_of(executable, true);
  if (family) {
    pthread_mutex_lock(&family->lock);
    drop_twins(family);
    pthread_mutex_unlock(&family->lock);
    if (family->last_launch) CALL(cuEventDestroy_v2, family->last_launch);
    free_family(family);
  }
  return CALL(cuGraphExecDestroy, executable);
}

// From an edit on, only the program's own executable does the right work.
static void before_editing(Executable executable) {
  Family *family = family_of(executable, false);
  if (!family) return;
  pthread_mutex_lock(&family->lock);
  if (family->copy) {
    tell_user(
        "A graph was left alone once the program began to edit its executable. For JAX, "
        "set XLA_FLAGS=--xla_gpu_enable_command_buffer= to do without such graphs.");
  }
  drop_twins(family);
  pthread_mutex_unlock(&family->lock);
}

// None has more than four parameters, and all are passed in integer registers.
#define WRAP_EDIT(name, ...)                                               \
  EXPORTED Result name(Executable executable, void *a, void *b, void *c) { \
    before_editing(executable);                                            \
    return CALL(name, executable, a, b, c);                                \
  }
EDITING(WRAP_EDIT)

#define WRAP_UPDATE(name)                                                      \
  EXPORTED Result name(Executable executable, Graph graph, void *a, void *b) { \
    before_editing(executable);                                                \
    before_instantiating(graph);                                               \
    return CALL(name, executable, graph, a, b);                                \
  }
WRAP_UPDATE(cuGraphExecUpdate)
WRAP_UPDATE(cuGraphExecUpdate_v2)
