// Whether a launch may be given another policy. model/safety.py is the same rule for Python, and
// the tests hold both to one set of cases. Each function returns the reason why not, or NULL.
#include "policybench.h"

static const char *const COLLECTIVES[] = {
    "nccl",       "nvshmem",    "lamport",      "multimem",      "allreduce",
    "all_reduce", "allgather",  "all_gather",   "reducescatter", "reduce_scatter",
    "alltoall",   "all_to_all", "cross_device", "deep_ep",       "mnnvl"};

const char *why_never_changed(const char *symbol, bool is_cooperative, int policy) {
  for (size_t i = 0; i < sizeof COLLECTIVES / sizeof *COLLECTIVES; i++) {
    if (strcasestr(symbol, COLLECTIVES[i])) return "collective";
  }
  if (is_cooperative) return "cooperative";
  return policy < 0 || policy >= POLICY_COUNT ? "unknown_policy" : NULL;
}

// A later launch may be in a green context of any size, where spreading can hold fewer blocks.
const char *why_spreading_is_unsafe(double blocks, int most_resident_blocks) {
  if (!most_resident_blocks) return "unknown_capacity";
  return blocks <= most_resident_blocks ? "may_wait" : NULL;
}

// Blocks that all run at once may wait for each other, and would hang if some had to queue.
const char *why_change_is_unsafe(double clusters, int fit_before, int fit_after,
                                 bool independent_blocks) {
  if (!fit_before || !fit_after) return "unknown_capacity";
  return fit_after < clusters && clusters <= fit_before && !independent_blocks ? "may_wait" : NULL;
}
