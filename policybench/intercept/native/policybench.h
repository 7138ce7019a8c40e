// A library that is preloaded into another program, to change the policy of its cluster launches.
//
// With POLICYBENCH_TABLE it applies that table. With POLICYBENCH_CUPTI it watches: launches get
// policies at random, and are timed. Whenever anything is in doubt, the launch goes on unchanged.
#pragma once
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <time.h>

#include "driver.h"

#define EXPORTED __attribute__((visibility("default")))

enum { UNCHANGED = -1, DEFAULT, SPREAD, LOAD_BALANCING, POLICY_COUNT };  // the driver's values

typedef struct {
  unsigned grid[3], block[3], cluster[3], shared_bytes;
} Shape;

// As the program asked for it. It is a key, so it has no padding.
typedef struct {
  Function function;
  Shape shape;
  int policy, cooperative;
} Launch;

// What tells launches apart in the logs, and how they are written there.
typedef struct {
  uint64_t symbol;
  Shape shape;
  int device, other;
} KernelKey;
#define LAUNCH_FORMAT "%d %ux%ux%u %ux%ux%u %ux%ux%u %u %s"
#define SIDES(sides) (sides)[0], (sides)[1], (sides)[2]
#define LAUNCH_FIELDS(device, shape, symbol)                                        \
  (int)(device), SIDES((shape).grid), SIDES((shape).block), SIDES((shape).cluster), \
      (shape).shared_bytes, symbol

enum { MOST_GPUS = 64 };

// The files follow in order: each uses only those above it.

// settings.c

typedef struct {
  const char *table, *log_folder, *cupti, *kernels;
  double skip_s, duration_s;
  uint64_t seed;
  bool independent_blocks;
} Settings;

typedef enum { IDLE, APPLYING, WARMING_UP, WATCHING, RESTING } Mode;

extern Settings settings;
extern _Atomic Mode mode;

extern _Atomic pid_t owner;
extern _Atomic uint64_t started_ns, kernels_watched;
// In a long run, one slice of time in 2^halvings is watched. A window never spans a rest.
extern atomic_uint halvings, rest_count;
enum { EXTRA_SLICE = 255 };  // as `halvings`: the other slices already stand for this one
// Launches and waits of this thread. They hold locks, and a signal's handler may call exit().
extern _Thread_local volatile int calls_under_way;
bool is_own_process(void);
uint64_t clock_ns(clockid_t clock);

// log.c

typedef enum { FACTS, LAUNCHES, KERNELS, LOG_COUNT } Log;
void log_bytes(Log log, const void *bytes, size_t count);
void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));
void flush_log(void);
void tell_user(const char *format, ...) __attribute__((format(printf, 1, 2)));

// containers.c

// A map from bytes to a value that starts as zeros. Its user does the locking.
enum { MOST_ENTRIES = 50000 };
typedef struct Entry Entry;
typedef struct {
  Entry *buckets[4096];
  _Atomic size_t count;
} Map;

void *map_find(Map *map, const void *key, size_t key_bytes);
void *map_add(Map *map, const void *key, size_t key_bytes, size_t value_bytes);
void map_remove(Map *map, const void *key, size_t key_bytes);
void map_clear(Map *map);

uint64_t mixed(uint64_t value);
uint64_t name_of(const char *symbol);

// Deals true and false once each, in a random order, and then starts again.
typedef struct {
  uint64_t random;
  unsigned dealt;
} Deck;
bool deal(Deck *deck);

// driver.c

// A sanitizer calls dlsym before it is ready to check anything.
#define UNCHECKED __attribute__((no_sanitize("address", "thread", "undefined")))
typedef void *(*Dlsym)(void *, const char *);
Dlsym libc_dlsym(void);
void *plain_dlsym(void *handle, const char *name);
bool is_wrapped_by_another(int number);
bool is_capturing(Stream stream);
Stream named_stream(Stream stream, bool is_per_thread);  // never NULL

// safety.c

const char *why_never_changed(const char *symbol, bool is_cooperative, int policy);
const char *why_change_is_unsafe(double clusters, int fit_before, int fit_after,
                                 bool independent_blocks);

// table.c

void load_table(const char *path);
int policy_in_table(const char *gpu, const char *symbol, const Shape *shape, bool *is_independent);
void report_unused_table(void);

// tracing.c

bool connect_to_cupti(void);
void set_tracing(bool is_wanted);
void flush_trace(void);
void stop_tracing(void);                            // and watching, for good
unsigned executable_number(Executable executable);  // as the records give it, or 0

// timing.c

void start_timing(void);
void end_rest(void);  // watch the remainder of this slice of time

// segments.c

enum { MOST_STREAMS = 32 };
typedef enum { ON_TIME, AFTER_A_PAUSE, UNUSABLE } Ending;
typedef struct Segment Segment;
// Its user does the locking.
typedef struct {
  void *context;
  Segment *open, *pending, *newest, *last, *spare;
  unsigned pending_count;
  double last_start_ns;
  bool is_running, has_several_threads;
} Stopwatch;
// Before a launch. Returns the segment's number, or 0 if it cannot be timed.
unsigned join_segment(Stopwatch *stopwatch, unsigned device, unsigned window, Stream stream);
bool needs_own_mark(const Stopwatch *stopwatch, Stream stream);
bool uses_stream(const Stopwatch *stopwatch, Stream stream);
void mark_streams(Stopwatch *stopwatch);  // in case the segment ends here
bool has_run_dry(const Stopwatch *stopwatch);
// Returns a stream that has just taken one of its events, if there is one.
Stream end_segment(Stopwatch *stopwatch, Ending ending);
void put_away(Stopwatch *stopwatch);

// windows.c

// What a program launches again and again: a kernel in one shape, or an executable graph.
typedef struct Subject {
  unsigned number;
  unsigned weight;  // what a launch adds to the length of a window
  bool is_listed;   // whether its own time is wanted
  bool is_graph;
  unsigned traced, window;
  atomic_uint round;
  Deck in_windows, one_by_one;
  bool side, is_due;
  // Called after the window in which a round ends. It begins the next, if it can.
  void (*renew)(struct Subject *subject, Stream stream);
  struct Subject *next_due;
  unsigned launches;     // a graph's, while it is new
  atomic_bool is_known;  // whether a graph has been watched for long enough to be thinned
} Subject;

// How one launch is made, as it is logged. intercept/log.py has the same layout.
typedef struct {
  uint32_t subject, segment, round, at_ms;
  uint8_t device, halvings;
  bool side;  // a kernel's other policy, or the second of a graph's twins
  bool is_traced, may_overlap, wants_mark, is_taken, unused;
} Turn;

void start_subject(Subject *subject, uint64_t name);
Turn take_turn(Subject *subject, Stream stream, bool is_chained);
void end_turn(Turn turn, Result of_launch);
void before_waiting(void);
void before_losing_stream(Stream stream);  // NULL for any
void before_losing_code(void);
void before_losing_context(void);
void before_losing_subject(Subject *subject);

// process.c

void start_once(void);

// sites.c

typedef struct {
  int other;  // the policy that it may be given, or UNCHANGED
  Subject *subject;
} Site;
Site site_of(Launch *launch,
             Stream stream);  // which fills in what the launch leaves to its function

// nodes.c

typedef struct {
  Node node;
  int policy;
  Site site;
  bool is_first_of_shape;
} ClusterNode;

typedef struct {
  ClusterNode *nodes;  // for the caller to free
  size_t count;
  bool allows_one_executable;
} Survey;
Survey survey_graph(Graph graph);
void set_policy(Node node, int policy);

// twins.c

enum { TRACED_TWIN = 2, TWIN_COUNT };
// An executable graph of the program's, and its twins.
typedef struct {
  Subject subject;
  pthread_mutex_t lock;
  Graph copy;  // NULL while it has no twins
  unsigned long long flags;
  ClusterNode *nodes;
  size_t node_count;
  Executable twins[TWIN_COUNT];
  // Launches of one executable run in order, even on different streams. Those of twins must too.
  Event last_launch;
  Stream last_stream;
  pthread_t last_thread;
  bool has_launched, is_marked;  // the latter if `last_launch` follows the latest launch
  _Atomic uint64_t unwatched;  // launches while the watch was resting
} Family;
bool make_twins(Family *family, Graph graph);
void drop_twins(Family *family);

// graphs.c

extern atomic_bool has_unknown_graph_calls;

// launches.c, waits.c and lookup.c have only wrappers.
