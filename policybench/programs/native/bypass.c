// Under a table, most launches are covered by no rule. They are known again by a fingerprint, so
// that they go on with no lock and no call to the driver. A wrong match only leaves a launch alone.
#include "policybench.h"

enum { SLOT_COUNT = 8192 };

static _Atomic uint64_t slots[SLOT_COUNT], times_forgotten;

static uint64_t with_sides(uint64_t hash, const unsigned *sides) {
  return mixed(mixed(hash + ((uint64_t)sides[0] << 32 | sides[1])) + sides[2]);
}

uint64_t fingerprint_of(const Config *config, Function function) {
  uint64_t hash = mixed((uintptr_t)function) + (times_forgotten << 32) + config->shared_bytes;
  hash = with_sides(with_sides(mixed(hash), config->grid), config->block);
  for (unsigned i = 0; i < config->attribute_count; i++) {
    const Attribute *each = &config->attributes[i];
    if (each->id == ATTRIBUTE_CLUSTER) hash = with_sides(hash, each->value.sides);
  }
  return hash;
}

bool is_bypassed(uint64_t fingerprint) { return slots[fingerprint % SLOT_COUNT] == fingerprint; }

void bypass(uint64_t fingerprint) { slots[fingerprint % SLOT_COUNT] = fingerprint; }

void forget_bypassed(void) { times_forgotten++; }
