// The calls before which a segment ends: the host waits, or a stream ceases to take our events.
#include "policybench.h"

// None has more than six parameters, and all are passed in integer registers.
#define WRAP_WITH(name, action)                                                \
  EXPORTED Result name(void *a, void *b, void *c, void *d, void *e, void *f) { \
    calls_under_way++;                                                         \
    action;                                                                    \
    const Result result = FORWARD(name, a, b, c, d, e, f);                     \
    calls_under_way--;                                                         \
    return result;                                                             \
  }

#define WRAP_WAIT(name, ...) WRAP_WITH(name, before_waiting())
WAITING(WRAP_WAIT)

// Any other stream may join a capture.
#define WRAP_CAPTURE(name, ...) WRAP_WITH(name, before_losing_stream(NULL))
CAPTURING(WRAP_CAPTURE)

WRAP_WITH(cuStreamDestroy_v2, before_losing_stream(a))
