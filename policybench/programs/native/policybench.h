// A library that is preloaded into another program, to change the policy of its cluster launches.
//
// With POLICYBENCH_TABLE it applies that table. With POLICYBENCH_CUPTI it watches: launches get
// policies at random, and are timed. Whenever anything is in doubt, the launch goes on unchanged.
//
// Two rules keep the program safe. A handle is not an identity: streams, threads, graphs and
// addresses are reused. And the program's graph, stream or memory is touched only inside a call in
// which the program itself uses it.
#pragma once
#define _GNU_SOURCE
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <time.h>

#include "driver.h"
#include "portable.h"

#define EXPORTED __attribute__((visibility("default")))

enum { UNCHANGED = -1, DEFAULT, SPREAD, LOAD_BALANCING, POLICY_COUNT };  // the driver's values

typedef struct {
  unsigned grid[3], block[3], cluster[3], shared_bytes;
} Shape;

// As the program asked for it. It is a key, so it has no padding.
typedef struct {
  Function function;
  Shape shape;
  int device, policy, cooperative;
  int may_count_clusters;  // whether its grid may be in clusters, as under __block_size__
  unsigned limits[LIMIT_COUNT][3];
  unsigned given_limits;  // a bit for each
  int own_limits[3];      // the function's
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
  const char *table, *log_folder, *cupti, *kernels, *capture;
  double skip_s, duration_s;
  uint64_t seed, capture_shapes, capture_bytes;
  bool independent_blocks;
} Settings;

typedef enum { IDLE, APPLYING, WARMING_UP, WATCHING, RESTING } Mode;

extern Settings settings;
extern _Atomic Mode mode;

extern _Atomic pid_t owner;
extern atomic_bool is_forked;  // quicker than is_own_process, but blind to vfork
extern _Atomic uint64_t started_ns, kernels_watched;
// In a long run, one slice of time in 2^halvings is watched. A window never spans a rest.
extern atomic_uint halvings, rest_count;
enum { EXTRA_SLICE = 255 };  // as `halvings`: the other slices already stand for this one
void read_settings(void);
uint64_t whole_number(const char *digits);
bool is_own_process(void);
void stop_watching(void);  // for good. A table goes on being applied
uint64_t clock_ns(clockid_t clock);

// locks.c

// Of this thread. They hold our locks or the driver's, and a signal's handler may call exit().
extern _Thread_local volatile int calls_under_way;
void defer_cancelling(void);
void allow_cancelling(void);
typedef pthread_mutex_t Lock;
void lock(Lock *mutex);
bool lock_within(Lock *mutex, uint64_t patience_ns);
void unlock(Lock *mutex);

// log.c

typedef enum { FACTS, LAUNCHES, KERNELS, LOG_COUNT } Log;
void log_bytes(Log log, const void *record, size_t count);
void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));
void log_counts(const uint64_t *counts, size_t count);  // in place of the earlier ones
void flush_log(void);
// A file of this process's that is no log. A failed write returns its error, and ends nothing.
int write_at(const char *suffix, size_t offset, const void *bytes, size_t count);
void delete_file(const char *suffix);
void note_stderr(void);
void leave_mark(const char *name, const char *text);  // one for all the program's processes
void tell(const char *kind, const char *format, ...) __attribute__((format(printf, 2, 3)));
#define tell_user(...) tell("note", __VA_ARGS__)
#define tell_of_gap(...) tell("gap", __VA_ARGS__)  // something is missing from the totals
#define ONCE(...)                                      \
  do {                                                 \
    static atomic_bool is_done;                        \
    if (!atomic_exchange(&is_done, true)) __VA_ARGS__; \
  } while (0)

// containers.c

void run_out_of_memory(void);             // the user is told, and watching ends
void *allocate(void *old, size_t bytes);  // zeros, or `old` made larger

// A map from bytes to a value that starts as zeros. Its user does the locking.
enum { MOST_ENTRIES = 50000 };
typedef struct Entry Entry;
typedef struct {
  Entry *buckets[16384];
  _Atomic size_t count;
} Map;

bool is_full(const Map *map);
void *map_find(Map *map, const void *key, size_t key_bytes);
void *map_add(Map *map, const void *key, size_t key_bytes, size_t value_bytes);
void map_remove(Map *map, const void *key, size_t key_bytes);
void map_clear(Map *map);
// For a map that is a cache, and starts afresh when it is full. These copy the value.
bool recall(Lock *mutex, Map *map, const void *key, size_t key_bytes, void *value, size_t bytes);
void remember(Lock *mutex, Map *map, const void *key, size_t key_bytes, const void *value,
              size_t bytes);

uint64_t mixed(uint64_t value);
uint64_t hash_symbol(const char *symbol);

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
void *global_symbol(const char *name);
bool is_variable(const void *address);
bool is_wrapped_by_another(int number);

// streams.c

// It is valid only during the program's call that names the stream, so only its `id` is ever kept.
typedef struct {
  Stream handle;
  unsigned long long id;
  Context context;
  int device;
} StreamInUse;
bool identify_stream(Stream handle, StreamInUse *stream);  // false while it is being captured

// The program may use a stream or a graph of a context that is not the current one.
bool push_context(Context context);  // returns whether there is one to pop
void pop_context(void);
#define IN_CONTEXT(context, ...)                  \
  do {                                            \
    const bool is_pushed = push_context(context); \
    __VA_ARGS__;                                  \
    if (is_pushed) pop_context();                 \
  } while (0)

// safety.c

const char *why_never_changed(const char *symbol, bool is_cooperative, int policy);
const char *why_spreading_is_unsafe(double blocks, int most_resident_blocks);
const char *why_change_is_unsafe(double clusters, int fit_before, int fit_after,
                                 bool independent_blocks);

// rules.c

typedef struct {
  char *gpu, *kernel;
  Shape first, last;  // which differ where it covers a range
  int policy;
  bool is_independent;
  atomic_bool has_matched, was_refused;
  _Atomic uint64_t changed;  // launches
} Rule;
extern Rule *rules;
extern size_t rule_count;
Rule *rule_for(const char *gpu, const char *symbol, const Shape *shape);
bool is_named_by_a_rule(const char *symbol);
bool is_covered_on_some_gpu(const char *symbol, const Shape *shape);
void log_changes(bool is_last_time);
void report_unused_table(void);

// table.c

bool load_table(const char *path);

// cupti_copies.c

extern void *_Atomic attached_cupti;  // the handle of the copy that the driver serves, or NULL
extern atomic_bool has_two_cuptis;
void note_programs_cupti(const void *function);
void *loaded_cupti(void);  // the handle of the program's own copy, or NULL
bool find_static_cupti(char holder[PATH_MAX]);

// tracing.c

enum { CONCURRENT_KERNEL = 10 };  // CUPTI's kind of record
extern atomic_bool program_times_kernels;
bool connect_to_cupti(void);
void set_tracing(bool is_wanted);
void flush_trace(void);
double usual_ns(const KernelKey *key);              // 0 until one of its launches has been traced
void stop_tracing(void);                            // and watching, for good
unsigned executable_number(Executable executable);  // as the records give it, or 0

// profilers.c

// What the program gets in place of a `function` of its CUPTI.
void *route_to_cupti(const char *name, void *function);

// timing.c

void start_timing(void);
void keep_time(unsigned tick);
void end_rest(void);  // watch the remainder of this slice of time

// keeper.c

enum { TICK_US = 10000, TICKS_PER_SLICE = 25 };
void start_keeper(void);
void write_the_rest(void);
void have_the_rest_written(void);  // for a thread that may take no lock

// segments.c

enum { MOST_STREAMS = 32 };
typedef enum { ON_TIME, AFTER_A_PAUSE, UNUSABLE } Ending;
typedef struct Segment Segment;
// Its user does the locking.
typedef struct {
  Context context;
  Segment *open, *pending, *newest, *last, *unused;
  unsigned pending_count;
  double last_start_ns;
  bool is_running;
} Stopwatch;

// Before a launch. Returns the segment's number, or 0 if it cannot be timed.
unsigned join_segment(Stopwatch *stopwatch, const StreamInUse *stream, unsigned window,
                      unsigned position);
bool is_side_stream(const Stopwatch *stopwatch, const StreamInUse *stream);
bool may_be_idle(const Stopwatch *stopwatch, const StreamInUse *stream);
// In these three `stream` may be NULL. The first records an event, in case the segment ends here,
// and returns whether one was lacking. The other two are about all the streams but that one.
bool mark_stream(Stopwatch *stopwatch, const StreamInUse *stream);
bool are_others_marked(const Stopwatch *stopwatch, const StreamInUse *stream);
unsigned last_positions(const Stopwatch *stopwatch, const StreamInUse *stream, unsigned *positions);
void end_segment(Stopwatch *stopwatch, Ending ending);
void log_finished(Stopwatch *stopwatch);
void destroy_events(Stopwatch *stopwatch);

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
  bool side;
  bool has_twins;  // whose renewal then begins each round
  unsigned dealt_before_round;
  unsigned launches;           // a graph's, while it is new
  _Atomic uint64_t unwatched;  // a graph's launches while the watch was resting
  atomic_bool is_known;        // whether a graph has been watched for long enough to be thinned
} Subject;

// How one launch is made, as it is logged. intercept/log.py has the same layout.
typedef struct {
  uint32_t subject, segment, round, at_ms;
  uint8_t device, halvings;
  bool side;  // a kernel's other policy, or the second of a graph's twins
  bool is_traced, may_overlap, wants_mark, is_taken, unused;
} Turn;

void start_subject(Subject *subject, uint64_t name);
// Before a graph's turn. If this is true, no segment is open, and it is time for new twins.
bool end_round_if_complete(Subject *subject, const StreamInUse *stream);
Turn take_turn(Subject *subject, const StreamInUse *stream, bool is_chained);
void end_turn(Turn turn, const StreamInUse *stream, Result of_launch);
void mark_stream_of_window(const StreamInUse *stream);
void before_waiting(int device, const StreamInUse *stream);  // NULL if the wait names none
void after_waiting(void);
void drop_window(int device);
void before_losing_context(void);

// bindings.c

int hook_called(const char *name);  // its number, or -1
void *wrapper_of(int hook);
void on_object_loaded(const void *address_in_it);  // before its constructors, if that can be

// process.c
void stand_down(const char *unseen_call);  // change no launch from now on

void start_once(void);

// bypass.c

uint64_t fingerprint_of(const Config *config, Function function);  // of all that a rule looks at
bool is_bypassed(uint64_t fingerprint);
void bypass(uint64_t fingerprint);
void forget_bypassed(void);  // once a handle may mean another function, or another cluster

// functions.c

Function as_function(void *handle);
int function_attribute(Function function, int attribute);  // -1 if the driver will not say
// Fills in what the launch leaves to its function. Returns whether it is in clusters.
bool complete(Launch *launch);
void forget_declarations(void);

// sites.c

typedef struct {
  int other;  // the policy that it may be given, or UNCHANGED
  Subject *subject;
  Rule *rule;
  const char *captured_symbol;  // if it is a kernel to capture
  bool is_named;                // whether a rule names its kernel, in this shape or another
  bool is_beyond_the_table;     // whether no rule covers it, on any GPU model
} Site;
// It completes the launch, whose context must be current.
Site site_of(Launch *launch, Stream stream);
extern atomic_uint unload_count;

// saving.c

enum { MOST_MEMORIES = 256 };
typedef struct {
  uint64_t start, hash;
  size_t bytes;
} Memory;
typedef struct {
  unsigned number, count;
  Stream stream;
  Memory memories[MOST_MEMORIES];
} Saved;
// These return why the launch cannot be saved, or NULL.
const char *save_before(Saved *saved, Function function, void **arguments, void **extra);
const char *save_after(const Saved *saved);
void delete_saved(unsigned number, unsigned memory_count);

// capture.c

void before_capturable_launch(const Launch *launch, const char *symbol, Stream stream,
                              void **arguments, void **extra);
void after_capturable_launch(Result of_launch);

// nodes.c

typedef struct {
  Node node;
  unsigned place;  // among the graph's kernels
  int policy;
  Site site;
} ClusterNode;

typedef struct {
  Node of_program, of_copy;
} DisabledNode;

typedef struct {
  ClusterNode *nodes;  // those that may be changed, for the caller to free
  size_t count;
  unsigned kernels;
  uint64_t attributes;  // a hash of those that an executable keeps when it is updated
  bool has_clusters, has_named_kernel, allows_one_executable, has_failed;
} Survey;
Survey survey_graph(Graph graph, const DisabledNode *disabled, size_t disabled_count);
bool set_policy(Node node, int policy);

// twins.c

enum { TRACED_TWIN = 2, TWIN_COUNT };
#define UNKNOWN_SIGNATURE UINT64_MAX
typedef struct Family Family;

// What the program's edits have made of a graph, as far as our changes go.
typedef struct Variant {
  Subject subject;
  Family *family;
  struct Variant *next;
  uint64_t signature, draw;
  Executable twins[TWIN_COUNT];  // a table needs only the first
  uint64_t edits_followed[TWIN_COUNT];
} Variant;

// An executable graph of the program's, and all that stands in for it.
struct Family {
  Lock lock;
  Context context;
  unsigned long long flags;
  Graph copy;  // which follows the program's edits. NULL if there are no twins
  uint64_t edits, attributes;
  DisabledNode *disabled;
  size_t disabled_count;
  unsigned unloads_when_disabled, unloads_when_edited;
  Survey survey;
  bool needs_survey;
  Variant own, *variants, *current;
  unsigned variant_count;
  // Launches of one executable run in order, even on different streams. Those of twins must too.
  Event last_launch;
  unsigned long long last_stream_id;
  bool has_launched, is_marked;  // the latter if `last_launch` follows the latest launch
};
bool make_twins(Variant *variant);
bool has_time_to_renew(const Variant *variant);
void renew_twins(Variant *variant, Stream stream);
bool is_pair_stale(const Variant *variant);
void update_pair(Variant *variant);
Executable twin_after_edits(Variant *variant, int index);
void destroy_twins(Variant *variant);

// families.c

extern atomic_bool has_unknown_graph_calls;
void start_family(Executable executable, Graph graph, unsigned long long flags, Survey *baked);
Family *family_of(Executable executable);
void end_family(Executable executable);
// These two need its lock.
Variant *current_variant(Family *family);
void drop_twins(Family *family);

// edits.c, graphs.c, launches.c, waits.c and lookup.c have only wrappers.
