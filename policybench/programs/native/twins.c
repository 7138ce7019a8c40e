// The executables that stand in for a program's graph. An update cannot be relied on to change an
// executable's policies, so each set of policies needs its own.
//
// In a round of a watch, one twin gives a random half of the graph's launch shapes their other
// policy, and the second twin the other half. Executables of one graph differ a little by
// themselves, so the pair is replaced for each round. That difference then counts as noise, and not
// as a policy's effect.
#include "policybench.h"

// Twins are made only while the program instantiates or launches their graph, as what it refers to
// may be freed at any other time. Renewing them may take a share of the time, which is larger until
// a graph has had the rounds that a verdict needs.
enum { FIRST_ROUNDS = 12, PERCENT_AT_FIRST = 40, PERCENT_LATER = 1, HEAD_START_NS = 20000000 };

static int side_that_changes(const ClusterNode *node, uint64_t draw) {
  return node->site.subject ? mixed(draw + node->site.subject->number) & 1 : 0;
}

// Makes a twin, or brings one up to date. The copy is left with the program's policies.
static bool build(Family *family, Executable *twin, int index, uint64_t draw) {
  const ClusterNode *nodes = family->survey.nodes, *end = nodes + family->survey.count;
  const unsigned long long flags = family->flags & ~INSTANTIATE_UPLOAD;
  void *complaint[3];
  bool is_valid = true;
  for (const ClusterNode *each = nodes; each < end; each++) {
    if (side_that_changes(each, draw) == index)
      is_valid &= set_policy(each->node, each->site.other);
  }
  Executable made = *twin;
  is_valid = is_valid && !(made ? CALL(cuGraphExecUpdate_v2, made, family->copy, complaint, NULL)
                                : CALL(cuGraphInstantiateWithFlags, &made, family->copy, flags));
  for (size_t i = 0; is_valid && !*twin && i < family->disabled_count; i++) {
    if (!CALL(cuGraphNodeSetEnabled, made, family->disabled[i].of_copy, 0)) continue;
    CALL(cuGraphExecDestroy, made);
    is_valid = false;
  }
  if (is_valid) *twin = made;
  for (const ClusterNode *each = nodes; each < end; each++) {
    if (side_that_changes(each, draw) == index) is_valid &= set_policy(each->node, each->policy);
  }
  return is_valid;
}

static void destroy(Executable *twins, int count) {
  for (Executable *twin = twins; twin < twins + count; twin++) {
    if (*twin) CALL(cuGraphExecDestroy, *twin);
    *twin = NULL;
  }
}

static void log_changed_sides(const Variant *variant) {
  const Survey *survey = &variant->family->survey;
  for (const ClusterNode *each = survey->nodes; each < survey->nodes + survey->count; each++) {
    const ClusterNode *first = survey->nodes;
    while (first->site.subject != each->site.subject) first++;
    if (first != each) continue;
    log_line("changed %u %u %u %d", variant->subject.number, variant->subject.round,
             each->site.subject->number, side_that_changes(each, variant->draw));
  }
}

static bool make_pair(Variant *variant, Stream upload_on) {
  Family *family = variant->family;
  const uint64_t draw = mixed(mixed(variant->subject.in_windows.random) + variant->subject.round);
  Executable pair[2] = {0};
  if (!build(family, &pair[0], 0, draw) || !build(family, &pair[1], 1, draw)) {
    return destroy(pair, 2), false;
  }
  destroy(variant->twins, 2);
  for (int side = 0; side < 2; side++) {
    variant->twins[side] = pair[side];
    variant->edits_followed[side] = family->edits;
    if (upload_on) CALL(cuGraphUpload, pair[side], upload_on);
  }
  variant->draw = draw;
  variant->subject.round++;
  log_changed_sides(variant);
  return true;
}

static _Atomic uint64_t renewing_at_first_ns, renewing_later_ns;

static bool is_early(const Variant *variant) { return variant->subject.round < FIRST_ROUNDS; }

bool has_time_to_renew(const Variant *variant) {
  const uint64_t spent_ns = is_early(variant) ? renewing_at_first_ns : renewing_later_ns;
  const uint64_t percent = is_early(variant) ? PERCENT_AT_FIRST : PERCENT_LATER;
  return spent_ns <= HEAD_START_NS + (clock_ns(CLOCK_MONOTONIC) - started_ns) * percent / 100;
}

void renew_twins(Variant *variant, Stream stream) {
  _Atomic uint64_t *spent_ns = is_early(variant) ? &renewing_at_first_ns : &renewing_later_ns;
  const uint64_t began_ns = clock_ns(CLOCK_MONOTONIC);
  bool is_made;
  RELAXED_ABOUT_CAPTURE(IN_CONTEXT(variant->family->context, is_made = make_pair(variant, stream)));
  if (!is_made) destroy_twins(variant);
  *spent_ns += clock_ns(CLOCK_MONOTONIC) - began_ns;
}

bool make_twins(Variant *variant) {
  Family *family = variant->family;
  const Survey *survey = &family->survey;
  // CUPTI slows for good an executable that it has traced, so that gets a twin of its own.
  const int first = settings.cupti ? TRACED_TWIN : 0;
  variant->edits_followed[first] = family->edits;
  if (!build(family, &variant->twins[first], first, 0)) return false;
  if (!settings.cupti) return true;
  const unsigned traced = executable_number(variant->twins[TRACED_TWIN]);
  if (!traced || !make_pair(variant, NULL)) return false;
  log_line("executable %u %u", traced, variant->subject.number);
  for (const ClusterNode *each = survey->nodes; each < survey->nodes + survey->count; each++) {
    log_line("node %u %u", variant->subject.number, each->site.subject->number);
  }
  variant->subject.has_twins = true;
  variant->subject.weight = survey->count > 8 ? 2 * survey->count : 16;
  return true;
}

// NULL if there is none that does the program's work.
Executable twin_after_edits(Variant *variant, int index) {
  Family *family = variant->family;
  Executable *twin = &variant->twins[index];
  bool is_valid = *twin;
  if (is_valid && variant->edits_followed[index] != family->edits) {
    RELAXED_ABOUT_CAPTURE(
        IN_CONTEXT(family->context, is_valid = build(family, twin, index, variant->draw)));
    variant->edits_followed[index] = family->edits;
  }
  return is_valid ? *twin : NULL;
}

bool is_pair_stale(const Variant *variant) {
  const uint64_t *followed = variant->edits_followed, edits = variant->family->edits;
  return variant->twins[0] && (followed[0] != edits || followed[1] != edits);
}

// The side that changes more nodes takes longer to update, which must not count as its effect.
void update_pair(Variant *variant) {
  if (!twin_after_edits(variant, 0) || !twin_after_edits(variant, 1)) destroy_twins(variant);
}

void destroy_twins(Variant *variant) { destroy(variant->twins, TWIN_COUNT); }
