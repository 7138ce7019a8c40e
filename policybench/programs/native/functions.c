// What a function says of its own launches.
#include "policybench.h"

// The attributes that bear on a launch's clusters.
enum { CLUSTER = 0, POLICY = 3, OWN_LIMITS = 4, NEEDS_CLUSTER = 7, DECLARED_COUNT };
static const int DECLARED[DECLARED_COUNT] = {
    FUNCTION_CLUSTER_X, FUNCTION_CLUSTER_X + 1, FUNCTION_CLUSTER_X + 2, FUNCTION_POLICY,
    FUNCTION_CARVEOUT,  FUNCTION_NON_PORTABLE,  FUNCTION_SHARED_MODE,   FUNCTION_NEEDS_CLUSTER};

// One function can have several handles, so a change to an attribute may concern any handle. Each
// then reads that attribute again at its next launch.
static _Atomic uint64_t changes[DECLARED_COUNT];

typedef struct {
  int values[DECLARED_COUNT];
  uint64_t versions[DECLARED_COUNT];  // 0 until the value has been read
} Declared;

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

static uint64_t latest_version(int i) { return 1 + changes[i]; }

static bool is_current(const Declared *own, int i) { return own->versions[i] == latest_version(i); }

static void read_what_is_stale(void *handle, Declared *own) {
  const Function function = as_function(handle);
  for (int i = 0; i < DECLARED_COUNT; i++) {
    if (is_current(own, i)) continue;
    own->versions[i] = latest_version(i);  // first, so that a change in between is not missed
    own->values[i] = function_attribute(function, DECLARED[i]);
  }
  int *values = own->values;
  for (int i = CLUSTER; i < CLUSTER + 3; i++) values[i] = values[i] < 0 ? 0 : values[i];
  if (values[POLICY] < 0) values[POLICY] = POLICY_COUNT;  // which is then left alone
}

// A CUkernel has attributes of its own on each device.
typedef struct {
  Function function;
  int64_t device;
} FunctionKey;

static Declared recalled(const FunctionKey *key) {
  Declared own = {0};
  recall(&declarations_lock, &declarations, key, sizeof *key, &own, sizeof own);
  return own;
}

static Declared declared_by(Function function, int device) {
  const FunctionKey key = {function, device};
  Declared own = recalled(&key);
  bool is_stale = false;
  for (int i = 0; i < DECLARED_COUNT; i++) is_stale |= !is_current(&own, i);
  if (!is_stale) return own;
  RELAXED_ABOUT_CAPTURE(read_what_is_stale(function, &own));
  remember(&declarations_lock, &declarations, &key, sizeof key, &own, sizeof own);
  return own;
}

bool complete(Launch *launch) {
  const Declared declared = declared_by(launch->function, launch->device);
  const int *own = declared.values;
  unsigned *cluster = launch->shape.cluster;
  if (!cluster[0]) memcpy(cluster, &own[CLUSTER], sizeof launch->shape.cluster);
  if (launch->policy == UNCHANGED) launch->policy = own[POLICY];
  launch->may_count_clusters = own[CLUSTER] && own[NEEDS_CLUSTER] != 1;
  memcpy(launch->own_limits, &own[OWN_LIMITS], sizeof launch->own_limits);
  return cluster[0] && cluster[1] && cluster[2];
}

void forget_declarations(void) {
  lock(&declarations_lock);
  map_clear(&declarations);
  unlock(&declarations_lock);
}

// Some libraries set the same attributes before every launch, so only a change is acted on.
static void after_setting(Function function, int device, int attribute, int value) {
  for (int i = 0; mode != IDLE && i < DECLARED_COUNT; i++) {
    if (DECLARED[i] != attribute) continue;
    const Declared own = recalled(&(FunctionKey){function, device});
    if (is_current(&own, i) && own.values[i] == value) return;
    changes[i]++;
    if (i < CLUSTER + 3) forget_bypassed();
  }
}

EXPORTED Result cuFuncSetAttribute(Function function, int attribute, int value) {
  const Result result = FORWARD(cuFuncSetAttribute, function, attribute, value);
  int device = -1;
  if (mode != IDLE) TRY(cuCtxGetDevice, &device);
  after_setting(function, device, attribute, value);
  return result;
}

EXPORTED Result cuKernelSetAttribute(int attribute, int value, void *kernel, int device) {
  const Result result = FORWARD(cuKernelSetAttribute, attribute, value, kernel, device);
  after_setting(kernel, device, attribute, value);
  return result;
}
