// Under a table, most launches are covered by no rule. They are known again by a fingerprint, so
// that they go on with no lock and no call to the driver. A wrong match only leaves a launch alone.
#include "policybench.h"

enum { SLOT_COUNT = 8192 };

static _Atomic uint64_t slots[SLOT_COUNT], times_forgotten;

static uint64_t with(uint64_t hash, uint64_t word) { return (hash + word) * 0x9E3779B97F4A7C15ULL; }

static uint64_t with_sides(uint64_t hash, const unsigned *sides) {
  return with(with(with(hash, sides[0]), sides[1]), sides[2]);
}

uint64_t fingerprint_of(const Config *config, Function function) {
  uint64_t hash = with(with(with(0, times_forgotten), (uintptr_t)function), config->shared_bytes);
  hash = with_sides(with_sides(hash, config->grid), config->block);
  for (unsigned i = 0; i < config->attribute_count; i++) {
    const Attribute *each = &config->attributes[i];
    if (each->id == ATTRIBUTE_CLUSTER) hash = with_sides(hash, each->value.sides);
  }
  return hash ^ hash >> 32;
}

bool is_bypassed(uint64_t fingerprint) { return slots[fingerprint % SLOT_COUNT] == fingerprint; }

void bypass(uint64_t fingerprint) { slots[fingerprint % SLOT_COUNT] = fingerprint; }

void forget_bypassed(void) { times_forgotten++; }
