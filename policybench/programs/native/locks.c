// Locks that a cancelled thread cannot take with it.
#include "policybench.h"

_Thread_local volatile int calls_under_way;
static _Thread_local int deferrals, state_before;

void defer_cancelling(void) {
  calls_under_way++;
  if (!deferrals++) pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state_before);
}

void allow_cancelling(void) {
  calls_under_way--;
  if (!--deferrals) pthread_setcancelstate(state_before, NULL);
}

void lock(Lock *mutex) { defer_cancelling(), pthread_mutex_lock(mutex); }
void unlock(Lock *mutex) { pthread_mutex_unlock(mutex), allow_cancelling(); }

bool lock_within(Lock *mutex, uint64_t patience_ns) {
  defer_cancelling();
  if (!pthread_mutex_trylock(mutex)) return true;
  const uint64_t until_ns = clock_ns(CLOCK_REALTIME) + patience_ns;
  const struct timespec until = {until_ns / 1000000000, until_ns % 1000000000};
  if (patience_ns && !pthread_mutex_timedlock(mutex, &until)) return true;
  return allow_cancelling(), false;
}
