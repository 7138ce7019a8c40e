// A program may edit its executable graph in place. The family's copy gets the same edit, and a
// twin catches up from the copy before it is next launched. If the copy cannot follow, the twins
// go.
#include "policybench.h"

static void after_edit(Family *family, bool was_followed, bool may_change_shapes) {
  family->edits++;
  // After an unload, a node that looks as it did may have another kernel.
  const unsigned unloads = unload_count;
  family->needs_survey |= may_change_shapes || unloads != family->unloads_when_edited;
  family->unloads_when_edited = unloads;
  if (was_followed) return;
  if (family->own.signature && mode == APPLYING) {
    ONCE(
        tell_of_gap("A graph that cannot be copied was edited. It may keep the policies that the "
                    "table first gave it, and its launches are no longer counted."));
  } else if (family->copy && mode != IDLE) {
    ONCE(tell_user(
        "A graph was left alone once the program edited it in a way that cannot be copied."));
  }
  drop_twins(family);
}

// An edit that brings whole nodes may or may not bring their policies too. If the executable had a
// table's, what it has now is not known, and only twins will do.
static void doubt_own_policies(Family *family) {
  if (family->own.signature) family->own.signature = UNKNOWN_SIGNATURE;
}

// `node` is the program's, and becomes the copy's.
static bool find_in_copy(const Family *family, Node *node) {
  return family->copy && !TRY(cuGraphNodeFindInClone, node, *node, family->copy);
}

static bool has_same_shape(Node node, const KernelNode *wanted) {
  KernelNode now = {0};
  const size_t compared = offsetof(KernelNode, shared_bytes) + sizeof now.shared_bytes;
  return wanted->function && !TRY(cuGraphKernelNodeGetParams_v2, node, &now) &&
         !memcmp(&now, wanted, compared);
}

static Result set_any(Family *family, Node node, const void *parameters) {
  if (*(const int *)parameters == NODE_GRAPH) doubt_own_policies(family);
  return TRY(cuGraphNodeSetParams, node, parameters);
}

static Result set_child(Family *family, Node node, Graph child) {
  const ChildNode parameters = {.type = NODE_GRAPH, .graph = child};
  return set_any(family, node, &parameters);
}

#define WRAP_EDIT(name, may_change_shapes, same_for_the_copy)                         \
  EXPORTED Result name(Executable executable, Node node, void *what, void *context) { \
    const Result result = FORWARD(name, executable, node, what, context);             \
    Family *family = result ? NULL : family_of(executable);                           \
    if (!family) return result;                                                       \
    lock(&family->lock);                                                              \
    bool was_followed = find_in_copy(family, &node), has_new_shapes = false;          \
    if (was_followed) {                                                               \
      has_new_shapes = may_change_shapes;                                             \
      was_followed = !same_for_the_copy;                                              \
    }                                                                                 \
    after_edit(family, was_followed, has_new_shapes);                                 \
    unlock(&family->lock);                                                            \
    return result;                                                                    \
  }
#define WRAP_SETTER(setter, may_change_shapes) \
  WRAP_EDIT(cuGraphExec##setter, may_change_shapes, TRY(cuGraph##setter, node, what))

WRAP_SETTER(KernelNodeSetParams, !has_same_shape(node, what))
WRAP_SETTER(KernelNodeSetParams_v2, !has_same_shape(node, what))
WRAP_EDIT(cuGraphExecNodeSetParams, true, set_any(family, node, what))
WRAP_EDIT(cuGraphExecChildGraphNodeSetParams, true, set_child(family, node, what))
WRAP_SETTER(MemcpyNodeSetParams, false)
WRAP_SETTER(MemsetNodeSetParams, false)
WRAP_SETTER(HostNodeSetParams, false)
WRAP_SETTER(EventRecordNodeSetEvent, false)
WRAP_SETTER(EventWaitNodeSetEvent, false)
WRAP_SETTER(ExternalSemaphoresSignalNodeSetParams, false)
WRAP_SETTER(ExternalSemaphoresWaitNodeSetParams, false)
WRAP_SETTER(BatchMemOpNodeSetParams, false)

// Only an executable can have a node disabled, so each set of such nodes is a variant.
static bool note_enabled(Family *family, Node node, bool is_enabled) {
  DisabledNode wanted = {node, node};
  if (!find_in_copy(family, &wanted.of_copy)) return false;
  for (size_t i = 0; i < family->disabled_count; i++) {
    if (family->disabled[i].of_program != node) continue;
    if (is_enabled) family->disabled[i] = family->disabled[--family->disabled_count];
    return true;
  }
  if (is_enabled) return true;
  // The memory of a copy that is disabled may be freed, and no twin could then be made.
  int type;
  if (CALL(cuGraphNodeGetType, wanted.of_copy, &type) || type != NODE_KERNEL) return false;
  if (!family->disabled_count) family->unloads_when_disabled = unload_count;
  DisabledNode *grown = allocate(family->disabled, (family->disabled_count + 1) * sizeof *grown);
  if (grown) (family->disabled = grown)[family->disabled_count++] = wanted;
  return grown;
}

EXPORTED Result cuGraphNodeSetEnabled(Executable executable, Node node, unsigned is_enabled) {
  const Result result = FORWARD(cuGraphNodeSetEnabled, executable, node, is_enabled);
  Family *family = result ? NULL : family_of(executable);
  if (!family) return result;
  lock(&family->lock);
  after_edit(family, note_enabled(family, node, is_enabled), true);
  unlock(&family->lock);
  return result;
}

static void after_update(Executable executable, Graph graph) {
  Family *family = family_of(executable);
  if (!family) return;
  lock(&family->lock);
  doubt_own_policies(family);
  Graph copy;
  const bool was_followed =
      family->copy && !family->disabled_count && !TRY(cuGraphClone, &copy, graph);
  if (was_followed) {
    CALL(cuGraphDestroy, family->copy);
    family->copy = copy;
  }
  after_edit(family, was_followed, true);
  unlock(&family->lock);
}

#define WRAP_UPDATE(name)                                                      \
  EXPORTED Result name(Executable executable, Graph graph, void *a, void *b) { \
    if (mode >= WATCHING) set_tracing(false);                                  \
    const Result result = FORWARD(name, executable, graph, a, b);              \
    if (!result) after_update(executable, graph);                              \
    return result;                                                             \
  }
WRAP_UPDATE(cuGraphExecUpdate)
WRAP_UPDATE(cuGraphExecUpdate_v2)
