// The executables that stand in for a watched graph. An executable keeps the policies that it was
// made with, so each arm needs its own.
//
// In a round, one twin gives a random half of the graph's launch shapes their other policy, and the
// second twin the other half. Executables of one graph differ a little by themselves, so the pair
// is replaced for each round. That difference then counts as noise, and not as a policy's effect.
#include "policybench.h"

// New twins are made while the host would wait anyway, and for at most a share of the time. The
// share is larger until a graph has had the rounds that a verdict needs.
enum { FIRST_ROUNDS = 12, PERCENT_AT_FIRST = 40, PERCENT_LATER = 1, HEAD_START_NS = 20000000 };

static bool instantiate(Family *family, Executable *twin, int side, uint64_t draw) {
  for (ClusterNode *each = family->nodes; each < family->nodes + family->node_count; each++) {
    const bool is_changed = (int)(mixed(draw + each->site.subject->number) & 1) == side;
    set_policy(each->node, is_changed ? each->site.other : each->policy);
  }
  const unsigned long long flags = family->flags & ~INSTANTIATE_UPLOAD;
  if (CALL(cuGraphInstantiateWithFlags, twin, family->copy, flags)) return *twin = NULL, false;
  return true;
}

static void destroy(Executable *twins, int count) {
  for (Executable *twin = twins; twin < twins + count; twin++) {
    if (*twin) CALL(cuGraphExecDestroy, *twin);
    *twin = NULL;
  }
}

static bool make_pair(Family *family, Stream upload_on) {
  const uint64_t draw = mixed(mixed(family->subject.in_windows.random) + family->subject.round);
  Executable pair[2] = {0};
  if (!instantiate(family, &pair[0], 0, draw) || !instantiate(family, &pair[1], 1, draw)) {
    return destroy(pair, 2), false;
  }
  destroy(family->twins, 2);
  memcpy(family->twins, pair, sizeof pair);
  for (int side = 0; side < 2 && upload_on; side++) CALL(cuGraphUpload, pair[side], upload_on);
  family->subject.round++;
  for (ClusterNode *each = family->nodes; each < family->nodes + family->node_count; each++) {
    const unsigned shape = each->site.subject->number;
    if (!each->is_first_of_shape) continue;
    log_line("changed %u %u %u %d", family->subject.number, family->subject.round, shape,
             (int)(mixed(draw + shape) & 1));
  }
  return true;
}

static void renew(Subject *subject, Stream stream) {
  static _Atomic uint64_t spent_at_first_ns, spent_later_ns;
  Family *family = (Family *)subject;
  const bool is_early = subject->round < FIRST_ROUNDS;
  _Atomic uint64_t *spent_ns = is_early ? &spent_at_first_ns : &spent_later_ns;
  const uint64_t began_ns = clock_ns(CLOCK_MONOTONIC),
                 percent = is_early ? PERCENT_AT_FIRST : PERCENT_LATER;
  if (*spent_ns > HEAD_START_NS + (began_ns - started_ns) * percent / 100) return;
  if (pthread_mutex_trylock(&family->lock)) return;
  if (family->copy) RELAXED_ABOUT_CAPTURE(make_pair(family, stream));
  pthread_mutex_unlock(&family->lock);
  *spent_ns += clock_ns(CLOCK_MONOTONIC) - began_ns;
}

static void log_members(Family *family) {
  for (ClusterNode *each = family->nodes; each < family->nodes + family->node_count; each++) {
    const ClusterNode *first = family->nodes;
    while (first->site.subject != each->site.subject) first++;
    each->is_first_of_shape = first == each;
    log_line("node %u %u", family->subject.number, each->site.subject->number);
  }
}

bool make_twins(Family *family, Graph graph) {
  if (CALL(cuGraphClone, &family->copy, graph)) return family->copy = NULL, false;
  const Survey survey = survey_graph(family->copy);
  family->nodes = survey.nodes, family->node_count = survey.count;
  log_members(family);
  // CUPTI slows for good an executable that it has traced, so that gets a twin of its own.
  if (!instantiate(family, &family->twins[TRACED_TWIN], -1, 0) || !make_pair(family, NULL) ||
      CALL(cuEventCreate, &family->last_launch, EVENT_WITHOUT_TIMING)) {
    return drop_twins(family), false;
  }
  log_line("executable %u %u", executable_number(family->twins[TRACED_TWIN]),
           family->subject.number);
  family->subject.renew = renew;
  family->subject.weight = survey.count > 8 ? 2 * survey.count : 16;
  return true;
}

void drop_twins(Family *family) {
  destroy(family->twins, TWIN_COUNT);
  if (!family->copy) return;
  family->subject.round = 0;  // launches from now on are in no round
  CALL(cuGraphDestroy, family->copy);
  free(family->nodes);
  family->copy = NULL, family->nodes = NULL, family->node_count = 0;
}
