// What a function says of its own launches.
#include "policybench.h"

// The attributes that bear on a launch's clusters.
enum { CLUSTER = 0, POLICY = 3, OWN_LIMITS = 4, DECLARED_COUNT = 7 };
static const int DECLARED[DECLARED_COUNT] = {
    FUNCTION_CLUSTER_X, FUNCTION_CLUSTER_X + 1, FUNCTION_CLUSTER_X + 2, FUNCTION_POLICY,
    FUNCTION_CARVEOUT,  FUNCTION_NON_PORTABLE,  FUNCTION_SHARED_MODE};

static Lock declarations_lock = PTHREAD_MUTEX_INITIALIZER;
static Map declarations;

// A launch takes a CUkernel or a CUfunction, and the queries take only the latter.
Function as_function(void *handle) {
  Function function;
  return TRY(cuKernelGetFunction, &function, handle) ? handle : function;
}

int function_attribute(Function function, int attribute) {
  int value = 0;
  const Result result = TRY(cuFuncGetAttribute, &value, attribute, function);
  // An older driver does not know that one.
  if (attribute != FUNCTION_SHARED_MODE) reported(NUMBER_cuFuncGetAttribute, result);
  return result ? -1 : value;
}

static void ask_function(void *handle, int *values) {
  const Function function = as_function(handle);
  for (int i = 0; i < DECLARED_COUNT; i++) values[i] = function_attribute(function, DECLARED[i]);
  for (int i = CLUSTER; i < CLUSTER + 3; i++) values[i] = values[i] < 0 ? 0 : values[i];
  if (values[POLICY] < 0) values[POLICY] = POLICY_COUNT;  // which is then left alone
}

static bool recall_declared(Function function, int *values) {
  return recall(&declarations_lock, &declarations, &function, sizeof function, values,
                DECLARED_COUNT * sizeof *values);
}

bool complete(Launch *launch) {
  int own[DECLARED_COUNT];
  if (!recall_declared(launch->function, own)) {
    RELAXED_ABOUT_CAPTURE(ask_function(launch->function, own));
    remember(&declarations_lock, &declarations, &launch->function, sizeof(Function), own,
             sizeof own);
  }
  unsigned *cluster = launch->shape.cluster;
  if (!cluster[0]) memcpy(cluster, &own[CLUSTER], sizeof launch->shape.cluster);
  if (launch->policy == UNCHANGED) launch->policy = own[POLICY];
  memcpy(launch->own_limits, &own[OWN_LIMITS], sizeof launch->own_limits);
  return cluster[0] && cluster[1] && cluster[2];
}

void forget_declarations(void) {
  lock(&declarations_lock);
  map_clear(&declarations);  // all of them, as one function can have several handles
  unlock(&declarations_lock);
}

// Some libraries set the same attributes before every launch, so only a change is acted on.
static void after_setting(Function function, int attribute, int value) {
  int own[DECLARED_COUNT];
  for (int i = 0; mode != IDLE && i < DECLARED_COUNT; i++) {
    if (DECLARED[i] != attribute || (recall_declared(function, own) && own[i] == value)) continue;
    forget_declarations();
  }
}

EXPORTED Result cuFuncSetAttribute(Function function, int attribute, int value) {
  const Result result = FORWARD(cuFuncSetAttribute, function, attribute, value);
  after_setting(function, attribute, value);
  return result;
}

EXPORTED Result cuKernelSetAttribute(int attribute, int value, void *kernel, int device) {
  const Result result = FORWARD(cuKernelSetAttribute, attribute, value, kernel, device);
  after_setting(kernel, attribute, value);
  return result;
}
