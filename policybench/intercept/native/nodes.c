// Find the nodes of a graph whose policy may be changed.
#include "policybench.h"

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
  const Site site = site_of(&launch, NULL);
  if (site.other == UNCHANGED) return;
  ClusterNode *grown = realloc(survey->nodes, (survey->count + 1) * sizeof *grown);
  if (grown) {
    survey->nodes = grown;
    grown[survey->count++] = (ClusterNode){node, launch.policy, site, false};
  }
}

static void survey_nodes(Graph graph, Survey *survey) {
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
      survey_nodes(child, survey);
    }
    survey->allows_one_executable |= type >= NODE_ALLOCATION && type != NODE_MEMORY_OPERATIONS;
  }
  free(nodes);
}

Survey survey_graph(Graph graph) {
  Survey survey = {0};
  survey_nodes(graph, &survey);
  return survey;
}

void set_policy(Node node, int policy) {
  const AttributeValue value = {.number = policy};
  CALL(cuGraphKernelNodeSetAttribute, node, ATTRIBUTE_POLICY, &value);
}
