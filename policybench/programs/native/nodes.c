// Find the nodes of a graph whose policy may be changed.
#include "policybench.h"

typedef struct {
  Survey survey;
  const DisabledNode *disabled;
  size_t disabled_count;
} Walk;

static AttributeValue node_attribute(Node node, int id, Survey *survey) {
  AttributeValue value = {{0}};
  survey->has_failed |= CALL(cuGraphKernelNodeGetAttribute, node, id, &value) != 0;
  survey->attributes =
      mixed(survey->attributes + value.sides[0]) + value.sides[1] * 17 + value.sides[2];
  return value;
}

// An older driver knows only some of them, and gives 0 or -1 for one that was never set.
static void add_limits(Node node, Launch *launch) {
  for (int i = 0; i < LIMIT_COUNT; i++) {
    AttributeValue value = {{0}};
    if (TRY(cuGraphKernelNodeGetAttribute, node, LIMITS[i], &value) || value.number <= 0) continue;
    launch->given_limits |= 1 << i;
    memcpy(launch->limits[i], value.sides, sizeof value.sides);
  }
}

static bool is_disabled(const Walk *walk, Node node) {
  for (size_t i = 0; i < walk->disabled_count; i++) {
    if (walk->disabled[i].of_copy == node) return true;
  }
  return false;
}

static Site site_of_node(Node node, Launch *launch, Survey *survey) {
  if (CALL(cuCtxGetDevice, &launch->device)) return (Site){.other = UNCHANGED};
  if (complete(launch)) {
    survey->has_clusters = true;
    add_limits(node, launch);
  }
  return site_of(launch, NULL);
}

static void survey_kernel(Node node, Walk *walk) {
  Survey *survey = &walk->survey;
  KernelNode kernel = {0};
  const unsigned place = survey->kernels++;
  if ((survey->has_failed |= CALL(cuGraphKernelNodeGetParams_v2, node, &kernel) != 0)) return;
  survey->allows_one_executable |= node_attribute(node, ATTRIBUTE_DEVICE_UPDATABLE, survey).number;
  Launch launch = {kernel.function ? kernel.function : kernel.kernel,
                   .shape.shared_bytes = kernel.shared_bytes};
  const int policy = node_attribute(node, ATTRIBUTE_POLICY, survey).number;
  launch.policy = policy == DEFAULT ? UNCHANGED : policy;  // its function may have one
  launch.cooperative = node_attribute(node, ATTRIBUTE_COOPERATIVE, survey).number;
  const AttributeValue cluster = node_attribute(node, ATTRIBUTE_CLUSTER, survey);
  memcpy(launch.shape.grid, kernel.grid, sizeof kernel.grid);
  memcpy(launch.shape.block, kernel.block, sizeof kernel.block);
  memcpy(launch.shape.cluster, cluster.sides, sizeof cluster.sides);
  if (survey->has_failed || is_disabled(walk, node)) return;
  Site site;
  IN_CONTEXT(kernel.context, site = site_of_node(node, &launch, survey));
  survey->has_named_kernel |= site.is_named;
  if (site.other == UNCHANGED) return;
  ClusterNode *grown = allocate(survey->nodes, (survey->count + 1) * sizeof *grown);
  if ((survey->has_failed = !grown)) return;
  survey->nodes = grown;
  grown[survey->count++] = (ClusterNode){node, place, policy, site};
}

static void survey_nodes(Graph graph, Walk *walk) {
  Survey *survey = &walk->survey;
  size_t count = 0;
  if ((survey->has_failed |= CALL(cuGraphGetNodes, graph, NULL, &count) != 0) || !count) return;
  Node *nodes = allocate(NULL, count * sizeof *nodes);
  survey->has_failed = !nodes || CALL(cuGraphGetNodes, graph, nodes, &count);
  for (size_t i = 0; i < count && !survey->has_failed; i++) {
    int type;
    Graph child;
    if ((survey->has_failed = CALL(cuGraphNodeGetType, nodes[i], &type))) break;
    if (type == NODE_KERNEL) survey_kernel(nodes[i], walk);
    if (type == NODE_GRAPH) {
      survey->has_failed = CALL(cuGraphChildGraphNodeGetGraph, nodes[i], &child);
      if (!survey->has_failed) survey_nodes(child, walk);
    }
    survey->allows_one_executable |= type >= NODE_ALLOCATION && type != NODE_MEMORY_OPERATIONS;
  }
  free(nodes);
}

// One that has failed has no nodes.
Survey survey_graph(Graph graph, const DisabledNode *disabled, size_t disabled_count) {
  Walk walk = {.disabled = disabled, .disabled_count = disabled_count};
  survey_nodes(graph, &walk);
  if (walk.survey.has_failed) walk.survey.count = 0;
  return walk.survey;
}

bool set_policy(Node node, int policy) {
  const AttributeValue value = {.number = policy};
  return !CALL(cuGraphKernelNodeSetAttribute, node, ATTRIBUTE_POLICY, &value);
}
