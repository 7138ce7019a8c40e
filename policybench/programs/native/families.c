// Keep a family for each executable graph, and choose the variant that its next launch needs.
#include "policybench.h"

enum { MOST_VARIANTS = 64 };

static Lock families_lock = PTHREAD_MUTEX_INITIALIZER;
static Map families;
atomic_bool has_unknown_graph_calls;

// A table's variants differ in their policies, and those of a watch in their launch shapes too.
static uint64_t signature_of(const Survey *survey) {
  uint64_t hash = 0;
  for (const ClusterNode *each = survey->nodes; each < survey->nodes + survey->count; each++) {
    hash = mixed(hash + 4 * each->place + each->site.other + 1) + (uintptr_t)each->site.subject;
  }
  return hash;
}

static void start_variant(Family *family, Variant *variant, uint64_t signature) {
  static atomic_uint count;
  variant->family = family;
  variant->signature = signature;
  start_subject(&variant->subject, ++count);
  variant->subject.is_graph = variant->subject.is_listed = true;
  variant->subject.weight = 1;
}

void drop_twins(Family *family) {
  for (Variant *each = family->variants; each && family->copy; each = each->next) {
    destroy_twins(each);
    log_line("dropped %u", each->subject.number);
  }
  if (family->copy) CALL(cuGraphDestroy, family->copy);
  family->copy = NULL;
  family->current = &family->own;
  family->needs_survey = false;
  family->survey.count = 0;  // what the program's executable launches is no longer known
}

static Variant *new_variant(Family *family, uint64_t signature) {
  if (family->variant_count == MOST_VARIANTS) {
    ONCE(tell_user("A graph was edited in over %d ways, and was left alone in the rest.",
                   MOST_VARIANTS));
    return NULL;
  }
  Variant *variant = allocate(NULL, sizeof *variant);
  if (!variant) return NULL;
  start_variant(family, variant, signature);
  variant->next = family->variants;
  family->variants = variant;
  family->variant_count++;
  if (mode >= WATCHING) set_tracing(false);  // or CUPTI slows the twins for good
  const bool has_event =
      family->last_launch || !CALL(cuEventCreate, &family->last_launch, EVENT_WITHOUT_TIMING);
  if (!has_event) family->last_launch = NULL;
  return has_event && make_twins(variant) ? variant : (drop_twins(family), NULL);
}

static void choose_variant(Family *family) {
  free(family->survey.nodes);
  family->survey = survey_graph(family->copy, family->disabled, family->disabled_count);
  family->needs_survey = false;
  family->current = &family->own;
  if (family->survey.has_failed) return drop_twins(family);
  if (family->survey.attributes != family->attributes) {
    ONCE(tell_user("A graph was left alone once it was updated with other launch attributes."));
    return drop_twins(family);
  }
  uint64_t signature = signature_of(&family->survey);
  if (signature == family->own.signature) return;
  for (size_t i = 0; i < family->disabled_count; i++) {
    signature += mixed((uintptr_t)family->disabled[i].of_program);
  }
  Variant *variant = family->variants;
  while (variant && variant->signature != signature) variant = variant->next;
  if (variant || (variant = new_variant(family, signature))) {
    family->current = variant;
  } else {
    family->survey.count = 0;
  }
}

Variant *current_variant(Family *family) {
  if (family->copy && (mode == IDLE || has_unknown_graph_calls)) drop_twins(family);
  // The code of a kernel that is disabled may have been unloaded.
  if (family->disabled_count && family->unloads_when_disabled != unload_count) drop_twins(family);
  if (family->needs_survey) {
    RELAXED_ABOUT_CAPTURE(IN_CONTEXT(family->context, choose_variant(family)));
  }
  return family->current;
}

// Returns why there cannot be one, or NULL.
static const char *make_copy(Family *family, Executable executable, Graph graph,
                             const Survey *survey) {
  if (settings.cupti && !executable_number(executable)) {
    return "CUPTI would not name it. That needs the CUPTI of CUDA 12.3 or later";
  }
  if (has_unknown_graph_calls) return "CUDA can edit it in ways that this release does not see";
  if (survey->allows_one_executable || family->flags & INSTANTIATE_DEVICE_LAUNCH) {
    return "it has conditional nodes, allocations, batched copies or device-side launch";
  }
  if (CALL(cuGraphClone, &family->copy, graph)) return family->copy = NULL, NULL;
  family->attributes = survey->attributes;
  family->needs_survey = true;
  current_variant(family);
  return NULL;
}

static void free_family(Family *family) {
  while (family->variants) {
    Variant *variant = family->variants;
    family->variants = variant->next;
    free(variant);
  }
  free(family->survey.nodes);
  free(family->disabled);
  free(family);
}

static void close_family(Family *family) {
  lock(&family->lock);
  for (Variant *each = family->variants; each; each = each->next) destroy_twins(each);
  if (family->copy) CALL(cuGraphDestroy, family->copy);
  if (family->last_launch) CALL(cuEventDestroy_v2, family->last_launch);
  unlock(&family->lock);
  free_family(family);
}

static Family *find_family(Executable executable, bool is_taken) {
  if (!families.count || is_forked) return NULL;
  lock(&families_lock);
  Family **found = map_find(&families, &executable, sizeof executable);
  Family *family = found ? *found : NULL;
  if (is_taken) map_remove(&families, &executable, sizeof executable);
  unlock(&families_lock);
  return family;
}

Family *family_of(Executable executable) { return find_family(executable, false); }

void end_family(Executable executable) {
  Family *family = find_family(executable, true);
  if (family) close_family(family);
}

static bool is_of_interest(const Survey *survey) {
  return settings.cupti ? survey->has_clusters : survey->has_named_kernel;
}

// `baked` has the nodes whose policies the executable was given. The family takes them over.
void start_family(Executable executable, Graph graph, unsigned long long flags, Survey *baked) {
  Family *family = find_family(executable, true);
  if (family) free_family(family);  // of an executable that went with its context
  const Mode now = mode;
  if (now == IDLE || (now == APPLYING && !baked->has_named_kernel)) return;
  if (!(family = allocate(NULL, sizeof *family))) return;
  pthread_mutex_init(&family->lock, NULL);
  CALL(cuCtxGetCurrent, &family->context);
  family->flags = flags;
  family->current = &family->own;
  family->survey = *baked;
  baked->nodes = NULL;
  start_variant(family, &family->own, signature_of(&family->survey));
  if (settings.cupti) {
    log_line("executable %u %u", executable_number(executable), family->own.subject.number);
  }
  const Survey survey = survey_graph(graph, NULL, 0);
  free(survey.nodes);
  const char *obstacle = NULL;
  if (is_of_interest(&survey) && !survey.has_failed) {
    RELAXED_ABOUT_CAPTURE(obstacle = make_copy(family, executable, graph, &survey));
  }
  static _Atomic(const char *) told;
  if (obstacle && survey.count > baked->count && atomic_exchange(&told, obstacle) != obstacle) {
    tell_user("Launches in a graph were left alone, as %s.", obstacle);
  }
  lock(&families_lock);
  Family **place = map_add(&families, &executable, sizeof executable, sizeof family);
  if (place) *place = family;
  unlock(&families_lock);
  if (!place) close_family(family);
}
