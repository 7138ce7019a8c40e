// A library that is preloaded into another program, to change the policy of its cluster launches.
//
// With POLICYBENCH_TABLE it applies that table. With POLICYBENCH_CUPTI it watches: each launch gets
// a policy at random, and is timed. Whenever anything is in doubt, the launch goes on unchanged.
#pragma once
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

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

// The files follow in order: each uses only those above it.

// settings.c

typedef struct {
  const char *table, *log_folder, *cupti, *kernels;
  double skip_s, duration_s;
  uint64_t seed;
  bool independent_blocks;
} Settings;

typedef enum { IDLE, APPLYING, WARMING_UP, WATCHING } Mode;

extern Settings settings;
extern _Atomic Mode mode;

extern _Atomic pid_t owner;
bool is_own_process(void);

// log.c

void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));
void flush_log(void);
void tell_user(const char *format, ...) __attribute__((format(printf, 1, 2)));

// containers.c

// A map from bytes to a value that starts as zeros. Its user does the locking.
enum { MOST_ENTRIES = 50000 };
typedef struct Entry Entry;
typedef struct {
  Entry *buckets[4096];
  size_t count;
} Map;

void *map_find(Map *map, const void *key, size_t key_bytes);
void *map_add(Map *map, const void *key, size_t key_bytes, size_t value_bytes);
void map_remove(Map *map, const void *key, size_t key_bytes);
void map_clear(Map *map);

// Deals each of `count` values once, in a random order, and then starts again.
typedef struct {
  int values[POLICY_COUNT + 2], count, dealt;
} Deck;

void seed_decks(uint64_t seed);
int deal(Deck *deck);

// driver.c

// A sanitizer calls dlsym before it is ready to check anything.
#define UNCHECKED __attribute__((no_sanitize("address", "thread", "undefined")))
typedef void *(*Dlsym)(void *, const char *);
Dlsym libc_dlsym(void);
void *plain_dlsym(void *handle, const char *name);
bool is_wrapped_by_another(int number);

// safety.c

const char *why_never_changed(const char *symbol, bool is_cooperative, int policy);
const char *why_change_is_unsafe(double clusters, int fit_before, int fit_after,
                                 bool independent_blocks);

// table.c

void load_table(const char *path);
int policy_in_table(const char *gpu, const char *symbol, const Shape *shape, bool *is_independent);
void report_unused_table(void);

// timing.c

unsigned executable_number(Executable executable);  // as the records give it, or 0
void start_timing(void);
void stop_timing(void);

// process.c

void start_once(void);

// launches.c

unsigned other_policies(Launch *launch);

// graphs.c

extern atomic_bool has_unknown_graph_calls;

// lookup.c has only the exported dlsym, cuInit and cuGetProcAddress.
