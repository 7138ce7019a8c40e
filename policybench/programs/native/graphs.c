// Instantiate and launch CUDA graphs. The program's own graph is left as it made it.
#include "policybench.h"

// A table's policies go into the program's executable, as that needs no twin. They stay there if
// the program edits it, so only LOAD_BALANCING goes in, which is safe for any launch.
static Survey before_instantiating(Graph graph) {
  start_once();
  if (mode >= WATCHING) set_tracing(false);  // or CUPTI slows the executable for good
  if (mode != APPLYING || !graph) return (Survey){0};
  Survey baked = survey_graph(graph, NULL, 0);
  size_t count = 0;
  for (const ClusterNode *each = baked.nodes; each < baked.nodes + baked.count; each++) {
    const bool is_safe = each->site.other == LOAD_BALANCING;
    if (is_safe && set_policy(each->node, each->site.other)) baked.nodes[count++] = *each;
  }
  baked.count = count;
  return baked;
}

static void restore_policies(const Survey *baked) {
  for (const ClusterNode *each = baked->nodes; each < baked->nodes + baked->count; each++) {
    set_policy(each->node, each->policy);
  }
}

#define WRAP_INSTANTIATE(name, parameters, flags, ...)                   \
  EXPORTED Result name parameters {                                      \
    Survey baked = before_instantiating(graph);                          \
    const Result result = FORWARD(name, executable, graph, __VA_ARGS__); \
    defer_cancelling();                                                  \
    restore_policies(&baked);                                            \
    if (!result) start_family(*executable, graph, flags, &baked);        \
    free(baked.nodes);                                                   \
    allow_cancelling();                                                  \
    return result;                                                       \
  }
#define WITH_LOG (Executable * executable, Graph graph, Node * culprit, char *log, size_t size)
#define WITH_FLAGS (Executable * executable, Graph graph, unsigned long long flags)
#define WITH_PARAMS (Executable * executable, Graph graph, unsigned long long *flags_and_more)
WRAP_INSTANTIATE(cuGraphInstantiate, WITH_LOG, 0, culprit, log, size)
WRAP_INSTANTIATE(cuGraphInstantiate_v2, WITH_LOG, 0, culprit, log, size)
WRAP_INSTANTIATE(cuGraphInstantiateWithFlags, WITH_FLAGS, flags, flags)
WRAP_INSTANTIATE(cuGraphInstantiateWithParams, WITH_PARAMS, *flags_and_more, flags_and_more)
WRAP_INSTANTIATE(cuGraphInstantiateWithParams_ptsz, WITH_PARAMS, *flags_and_more, flags_and_more)

typedef struct {
  Executable executable;
  StreamInUse stream;
  bool is_per_thread;
} GraphLaunch;

static Result launch_unchanged(const GraphLaunch *launch) {
  const Stream stream = launch->stream.handle;
  return launch->is_per_thread ? FORWARD(cuGraphLaunch_ptsz, launch->executable, stream)
                               : FORWARD(cuGraphLaunch, launch->executable, stream);
}

// Returns whether this launch will follow the family's last one, whichever executable it is.
static bool keep_order(Family *family, const StreamInUse *stream) {
  if (!family->has_launched || (stream->id && stream->id == family->last_stream_id)) return true;
  if (!family->is_marked) return false;
  return !CALL(cuStreamWaitEvent, stream->handle, family->last_launch, 0) ||
         !CALL(cuEventSynchronize, family->last_launch, NULL, NULL, NULL, NULL, NULL);
}

// While only the program's executable runs, the driver keeps that in order. It then gets no event,
// which would cost every launch some microseconds.
static void mark_launch(Family *family, const StreamInUse *stream, bool was_twin) {
  const bool wants_mark = was_twin || (family->variants && family->copy && mode != RESTING);
  family->is_marked = wants_mark && !CALL(cuEventRecord, family->last_launch, stream->handle);
  family->has_launched = true;
  family->last_stream_id = stream->id;
  if (family->is_marked || !wants_mark) return;
  if (was_twin) CALL(cuStreamSynchronize, stream->handle, NULL, NULL, NULL, NULL, NULL);
  drop_twins(family);
}

static void count_changes(const Survey *survey) {
  for (const ClusterNode *each = survey->nodes; each < survey->nodes + survey->count; each++) {
    if (each->site.rule) each->site.rule->changed++;
  }
}

static Result launch_variant(Variant *variant, Turn *turn, const GraphLaunch *launch) {
  Family *family = variant->family;
  const bool is_own = variant == &family->own;
  const bool is_in_order = keep_order(family, &launch->stream);
  const bool wants_twin = !is_own && is_in_order && (turn->subject || mode == APPLYING) &&
                          variant == family->current && !family->needs_survey;
  const Executable twin =
      wants_twin ? twin_after_edits(variant, turn->is_traced ? TRACED_TWIN : turn->side) : NULL;
  const Result refusal = twin ? TRY(cuGraphLaunch, twin, launch->stream.handle) : 0;
  const bool is_made = twin && !refusal;
  const Result result = is_made ? 0 : launch_unchanged(launch);
  // Another thread may have renewed the twins since the turn was taken.
  if (!is_made || turn->round != variant->subject.round) turn->round = 0;
  if (result) return result;
  if (is_made || is_own) count_changes(&family->survey);
  mark_launch(family, &launch->stream, is_made);
  if (wants_twin && !is_made) {
    reported(NUMBER_cuGraphLaunch, refusal);
    drop_twins(family);
  }
  return 0;
}

// Only the count's first seven bits are logged, so that the log stays short.
static void count_unwatched(Subject *subject) {
  const unsigned long long count = ++subject->unwatched;
  if (count / (count & -count) < 128) log_line("unwatched %u %llu", subject->number, count);
}

// The family's lock comes after a GPU's, so it is not held while a turn is taken.
static Turn turn_of(Variant *variant, const StreamInUse *stream, bool has_twins, bool is_stale) {
  if (!variant->subject.is_known) end_rest();  // or its time would be missing from the whole
  const Mode now = mode;
  if (now == RESTING) count_unwatched(&variant->subject);
  if (now != WATCHING) return (Turn){0};
  const bool is_renewed =
      has_twins && has_time_to_renew(variant) && end_round_if_complete(&variant->subject, stream);
  if (is_renewed || is_stale) {
    set_tracing(false);
    lock(&variant->family->lock);
    const bool is_current = variant == current_variant(variant->family);
    if (is_current && is_renewed) renew_twins(variant, stream->handle);
    if (is_current && !is_renewed) update_pair(variant);
    unlock(&variant->family->lock);
  }
  return take_turn(&variant->subject, stream, true);
}

// On a stream that cannot be identified. It still has to follow the twin that ran last.
static Result launch_without_twins(Family *family, GraphLaunch *launch) {
  int is_capturing = 0;
  TRY(cuStreamIsCapturing, launch->stream.handle, &is_capturing);
  if (is_capturing) return launch_unchanged(launch);
  lock(&family->lock);
  drop_twins(family);
  launch->stream.id = 0;
  const Result result = launch_variant(&family->own, &(Turn){0}, launch);
  unlock(&family->lock);
  return result;
}

static Result launch_graph(Executable executable, Stream handle, bool is_per_thread) {
  GraphLaunch launch = {executable, {.handle = handle}, is_per_thread};
  Family *family = family_of(executable);
  if (!family) return launch_unchanged(&launch);
  if (!identify_stream(handle, &launch.stream)) return launch_without_twins(family, &launch);
  lock(&family->lock);
  Variant *variant = current_variant(family);
  const bool has_twins = variant->twins[0];
  const bool is_stale = is_pair_stale(variant);
  unlock(&family->lock);
  Turn turn = turn_of(variant, &launch.stream, has_twins, is_stale);
  lock(&family->lock);
  const Result result = launch_variant(variant, &turn, &launch);
  unlock(&family->lock);
  end_turn(turn, &launch.stream, result);
  return result;
}

#define WRAP_LAUNCH(name, is_per_thread)                                   \
  EXPORTED Result name(Executable executable, Stream stream) {             \
    const Stream handle = named_stream(stream, is_per_thread);             \
    calls_under_way++;                                                     \
    const Result result = launch_graph(executable, handle, is_per_thread); \
    calls_under_way--;                                                     \
    return result;                                                         \
  }
WRAP_LAUNCH(cuGraphLaunch, false)
WRAP_LAUNCH(cuGraphLaunch_ptsz, true)

EXPORTED Result cuGraphExecDestroy(Executable executable) {
  end_family(executable);
  return FORWARD(cuGraphExecDestroy, executable);
}
