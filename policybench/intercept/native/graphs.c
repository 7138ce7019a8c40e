// CUDA graphs. An executable keeps the policies that it was made with.
//
// So a table is applied as a graph is instantiated. To watch one, a twin executable is made for
// each arm, and every launch runs one of them.
#include "policybench.h"

typedef struct {
  Node node;
  int policy;
  unsigned others;
} ClusterNode;

typedef struct {
  ClusterNode *nodes;
  size_t count;
  bool allows_one_executable;
} Survey;

typedef struct {
  pthread_mutex_t lock;
  Executable twins[POLICY_COUNT + 1];
  int twin_count;
  Deck deck;
  // Launches of one executable run in order, even on different streams. Those of twins must too.
  Event last_launch;
  Stream last_stream;
  pthread_t last_thread;
  bool has_launched;
} Family;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Map families;
atomic_bool has_unknown_graph_calls;

static AttributeValue node_attribute(Node node, int id) {
  AttributeValue value = {{0}};
  CALL(cuGraphKernelNodeGetAttribute, node, id, &value);
  return value;
}

static void survey_kernel(Node node, Survey *survey) {
  KernelNode kernel = {0};
  if (CALL(cuGraphKernelNodeGetParams_v2, node, &kernel)) return;
  survey->allows_one_executable |= node_attribute(node, ATTRIBUTE_DEVICE_UPDATABLE).number;
  Launch launch = {kernel.function ? kernel.function : kernel.kernel,
                   {{0}, {0}, {0}, kernel.shared_bytes},
                   node_attribute(node, ATTRIBUTE_POLICY).number,
                   node_attribute(node, ATTRIBUTE_COOPERATIVE).number};
  const AttributeValue cluster = node_attribute(node, ATTRIBUTE_CLUSTER);
  memcpy(launch.shape.grid, kernel.grid, sizeof kernel.grid);
  memcpy(launch.shape.block, kernel.block, sizeof kernel.block);
  memcpy(launch.shape.cluster, cluster.sides, sizeof cluster.sides);
  const unsigned others = other_policies(&launch);
  ClusterNode *grown = others ? realloc(survey->nodes, (survey->count + 1) * sizeof *grown) : NULL;
  if (grown) {
    survey->nodes = grown;
    grown[survey->count++] = (ClusterNode){node, launch.policy, others};
  }
}

static void survey_graph(Graph graph, Survey *survey) {
  size_t count = 0;
  if (CALL(cuGraphGetNodes, graph, NULL, &count) || !count) return;
  Node *nodes = calloc(count, sizeof *nodes);
  if (!nodes || CALL(cuGraphGetNodes, graph, nodes, &count)) count = 0;
  for (size_t i = 0; i < count; i++) {
    int type;
    Graph child;
    if (CALL(cuGraphNodeGetType, nodes[i], &type)) continue;
    if (type == NODE_KERNEL) survey_kernel(nodes[i], survey);
    if (type == NODE_GRAPH && !CALL(cuGraphChildGraphNodeGetGraph, nodes[i], &child)) {
      survey_graph(child, survey);
    }
    survey->allows_one_executable |= type >= NODE_ALLOCATION && type != NODE_MEMORY_OPERATIONS;
  }
  free(nodes);
}

static void set_policy(Node node, int policy) {
  const AttributeValue value = {.number = policy};
  CALL(cuGraphKernelNodeSetAttribute, node, ATTRIBUTE_POLICY, &value);
}

static void apply_table(Graph graph) {
  start_once();
  if (mode != APPLYING || !graph) return;
  Survey survey = {0};
  survey_graph(graph, &survey);
  for (size_t i = 0; i < survey.count; i++) {
    set_policy(survey.nodes[i].node, __builtin_ctz(survey.nodes[i].others));
  }
  free(survey.nodes);
}

static void drop_twins(Family *family) {
  while (family->twin_count) CALL(cuGraphExecDestroy, family->twins[--family->twin_count]);
}

// One for each policy that some kernel can take, and one that changes nothing: the control.
static bool make_twins(Graph copy, unsigned long long flags, Family *family) {
  Survey survey = {0};
  survey_graph(copy, &survey);
  bool is_whole = survey.count;
  for (int policy = 0; policy <= POLICY_COUNT && is_whole; policy++) {
    bool differs = false;
    for (ClusterNode *each = survey.nodes; each < survey.nodes + survey.count; each++) {
      differs |= each->others >> policy & 1;
      set_policy(each->node, each->others >> policy & 1 ? policy : each->policy);
    }
    if (!differs && policy < POLICY_COUNT) continue;
    Executable *twin = &family->twins[family->twin_count];
    is_whole = !CALL(cuGraphInstantiateWithFlags, twin, copy, flags & ~INSTANTIATE_UPLOAD);
    family->twin_count += is_whole;
  }
  free(survey.nodes);
  return is_whole && !CALL(cuEventCreate, &family->last_launch, EVENT_WITHOUT_TIMING);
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

static bool adopt(Executable executable, Family *family) {
  pthread_mutex_init(&family->lock, NULL);
  for (int i = -1; i < family->twin_count; i++) family->deck.values[family->deck.count++] = i;
  pthread_mutex_lock(&lock);
  Family **place = map_add(&families, &executable, sizeof executable, sizeof family);
  if (place) *place = family;
  pthread_mutex_unlock(&lock);
  for (int i = 0; place && i < family->twin_count; i++) {
    log_line("twin %u %u %d", executable_number(family->twins[i]), executable_number(executable),
             i == family->twin_count - 1);
  }
  return place;
}

static void after_instantiating(Executable executable, Graph graph, unsigned long long flags) {
  free(family_of(executable, true));  // of an executable that went with its context
  if (mode != WARMING_UP && mode != WATCHING) return;
  Survey survey = {0};
  survey_graph(graph, &survey);
  free(survey.nodes);
  if (!survey.count) return;
  if (!executable_number(executable)) {
    return tell_user("Graphs were left alone: the program's CUPTI is older than CUDA 12.3.");
  }
  if (has_unknown_graph_calls) {
    return tell_user("Graphs were left alone: CUDA can edit them in ways newer than this release.");
  }
  int capture_mode = CAPTURE_RELAXED;
  CALL(cuThreadExchangeStreamCaptureMode, &capture_mode);
  Family *family = calloc(1, sizeof *family);
  Graph copy = NULL;
  const bool can_copy = !survey.allows_one_executable && !(flags & INSTANTIATE_DEVICE_LAUNCH);
  if (!family || !can_copy || CALL(cuGraphClone, &copy, graph) ||
      !make_twins(copy, flags, family) || !adopt(executable, family)) {
    tell_user(
        "A graph was left alone, as the driver would not copy it for each policy. That goes "
        "for one with conditional nodes, allocations or device-side launch.");
    if (family) drop_twins(family);
    free(family);
  }
  if (copy) CALL(cuGraphDestroy, copy);
  CALL(cuThreadExchangeStreamCaptureMode, &capture_mode);
}

#define WRAP_INSTANTIATE(name, parameters, flags, ...)                \
  EXPORTED Result name parameters {                                   \
    apply_table(graph);                                               \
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

static Result launch_one_of(Executable executable, Stream stream,
                            Result (*launch)(Executable, Stream)) {
  Family *family = family_of(executable, false);
  int is_capturing = 0;
  if (!family || CALL(cuStreamIsCapturing, stream, &is_capturing) || is_capturing) {
    return launch(executable, stream);
  }
  pthread_mutex_lock(&family->lock);
  const bool has_moved = stream != family->last_stream || pthread_self() != family->last_thread;
  if (family->has_launched && has_moved) CALL(cuStreamWaitEvent, stream, family->last_launch, 0);
  const int twin = family->twin_count && mode == WATCHING ? deal(&family->deck) : -1;
  Result result = twin < 0 ? 0 : launch(family->twins[twin], stream);
  if (twin < 0 || result) result = launch(executable, stream);
  if (!result) {
    family->has_launched = !CALL(cuEventRecord, family->last_launch, stream);
    family->last_stream = stream, family->last_thread = pthread_self();
  }
  if (!family->has_launched || mode == IDLE) drop_twins(family);
  pthread_mutex_unlock(&family->lock);
  return result;
}

EXPORTED Result cuGraphLaunch(Executable executable, Stream stream) {
  if (!REAL(cuGraphLaunch)) return NOT_INITIALIZED;
  return launch_one_of(executable, stream, REAL(cuGraphLaunch));
}

EXPORTED Result cuGraphLaunch_ptsz(Executable executable, Stream stream) {
  if (!REAL(cuGraphLaunch_ptsz)) return NOT_INITIALIZED;
  return launch_one_of(executable, stream ? stream : PER_THREAD_STREAM, REAL(cuGraphLaunch_ptsz));
}

EXPORTED Result cuGraphExecDestroy(Executable executable) {
  Family *family = family_of(executable, true);
  if (family) {
    drop_twins(family);
    CALL(cuEventDestroy_v2, family->last_launch);
    free(family);
  }
  return CALL(cuGraphExecDestroy, executable);
}

// From an edit on, only the program's own executable does the right work.
static void before_editing(Executable executable) {
  Family *family = family_of(executable, false);
  if (!family) return;
  pthread_mutex_lock(&family->lock);
  if (family->twin_count) {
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
    apply_table(graph);                                                        \
    return CALL(name, executable, graph, a, b);                                \
  }
WRAP_UPDATE(cuGraphExecUpdate)
WRAP_UPDATE(cuGraphExecUpdate_v2)
