// Memory, a map and a deck.
#include "policybench.h"

#include <errno.h>

struct Entry {
  Entry *next;
  size_t key_bytes;
  void *key;
  _Alignas(16) char value[];
};

void run_out_of_memory(void) {
  ONCE(tell_of_gap("The program was out of memory, so policybench left launches out."));
  stop_watching();
  errno = ENOMEM;
}

void *allocate(void *old, size_t bytes) {
  void *memory = old ? realloc(old, bytes) : calloc(1, bytes);
  if (!memory) run_out_of_memory();
  return memory;
}

uint64_t mixed(uint64_t z) {  // SplitMix64's finalizer
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9ULL;
  z = (z ^ z >> 27) * 0x94D049BB133111EBULL;
  return z ^ z >> 31;
}

static Entry **link_to(Map *map, const void *key, size_t key_bytes) {
  uint64_t hash = key_bytes, word;
  for (size_t at = 0; at + sizeof word <= key_bytes; at += sizeof word) {
    memcpy(&word, (const char *)key + at, sizeof word);
    hash = (hash << 23 | hash >> 41) * 0x9E3779B97F4A7C15ULL + word;
  }
  Entry **link = &map->buckets[mixed(hash) % (sizeof map->buckets / sizeof *map->buckets)];
  while (*link && ((*link)->key_bytes != key_bytes || memcmp((*link)->key, key, key_bytes))) {
    link = &(*link)->next;
  }
  return link;
}

void *map_find(Map *map, const void *key, size_t key_bytes) {
  Entry *entry = *link_to(map, key, key_bytes);
  return entry ? entry->value : NULL;
}

// So that a program of ever new shapes cannot make it grow without end.
bool is_full(const Map *map) {
  if (map->count < MOST_ENTRIES) return false;
  ONCE(tell_of_gap(
      "The program has over 50,000 launch shapes or graphs. Later ones were left out."));
  return true;
}

void *map_add(Map *map, const void *key, size_t key_bytes, size_t value_bytes) {
  Entry **link = link_to(map, key, key_bytes);
  if (!*link) {
    if (is_full(map) || !(*link = allocate(NULL, sizeof(Entry) + value_bytes + key_bytes))) {
      return NULL;
    }
    (*link)->key_bytes = key_bytes;
    (*link)->key = memcpy((*link)->value + value_bytes, key, key_bytes);
    map->count++;
  }
  return (*link)->value;
}

static void unlink_entry(Map *map, Entry **link) {
  Entry *entry = *link;
  *link = entry->next;
  free(entry);
  map->count--;
}

void map_remove(Map *map, const void *key, size_t key_bytes) {
  Entry **link = link_to(map, key, key_bytes);
  if (*link) unlink_entry(map, link);
}

void map_clear(Map *map) {
  for (Entry **link = map->buckets; map->count; link++) {
    while (*link) unlink_entry(map, link);
  }
}

uint64_t hash_symbol(const char *symbol) {
  uint64_t hash = 0;
  for (const char *c = symbol; *c; c++) hash = (hash ^ *c) * 0x100000001B3;
  return hash;
}

bool deal(Deck *deck) {
  const unsigned dealt = deck->dealt++;
  return (mixed(deck->random + dealt / 2 * 0x9E3779B97F4A7C15ULL) + dealt) & 1;
}

bool recall(Lock *mutex, Map *map, const void *key, size_t key_bytes, void *value, size_t bytes) {
  lock(mutex);
  const void *found = map_find(map, key, key_bytes);
  if (found) memcpy(value, found, bytes);
  unlock(mutex);
  return found;
}

void remember(Lock *mutex, Map *map, const void *key, size_t key_bytes, const void *value,
              size_t bytes) {
  lock(mutex);
  if (map->count >= MOST_ENTRIES) map_clear(map);
  void *place = map_add(map, key, key_bytes, bytes);
  if (place) memcpy(place, value, bytes);
  unlock(mutex);
}
