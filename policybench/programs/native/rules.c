// Match launches to the rules of a table, as model/rule.py does, and count what they change.
#include "policybench.h"

Rule *rules;
size_t rule_count;

// In a pattern, * stands for any text.
static bool matches(const char *pattern, const char *text) {
  const char *after_star = NULL, *tried_from = NULL;
  while (*text) {
    if (*pattern == '*') {
      after_star = ++pattern;
      tried_from = text;
    } else if (*pattern == *text) {
      pattern++;
      text++;
    } else if (after_star) {
      pattern = after_star;
      text = ++tried_from;
    } else {
      return false;
    }
  }
  return !pattern[strspn(pattern, "*")];
}

static bool reaches(const Shape *larger, const Shape *smaller) {
  for (int i = 0; i < 3; i++) {
    if (larger->grid[i] < smaller->grid[i] || larger->block[i] < smaller->block[i]) return false;
    if (larger->cluster[i] < smaller->cluster[i]) return false;
  }
  return larger->shared_bytes >= smaller->shared_bytes;
}

static bool covers(const Rule *rule, const char *symbol, const Shape *shape) {
  return reaches(shape, &rule->first) && reaches(&rule->last, shape) &&
         matches(rule->kernel, symbol);
}

// The first that covers the launch, unless another that covers it disagrees.
Rule *rule_for(const char *gpu, const char *symbol, const Shape *shape) {
  Rule *found = NULL;
  for (Rule *rule = rules; rule < rules + rule_count; rule++) {
    if (!covers(rule, symbol, shape) || strcasecmp(rule->gpu, gpu)) continue;
    rule->has_matched = true;
    if (found && found->policy != rule->policy) {
      ONCE(tell_user(
          "%.200s is left alone, as launch %zu and launch %zu of the table disagree on it.", symbol,
          (size_t)(found - rules + 1), (size_t)(rule - rules + 1)));
      return NULL;
    }
    if (!found) found = rule;
  }
  return found;
}

bool is_named_by_a_rule(const char *symbol) {
  for (const Rule *rule = rules; rule < rules + rule_count; rule++) {
    if (matches(rule->kernel, symbol)) return true;
  }
  return false;
}

bool is_covered_on_some_gpu(const char *symbol, const Shape *shape) {
  for (const Rule *rule = rules; rule < rules + rule_count; rule++) {
    if (covers(rule, symbol, shape)) return true;
  }
  return false;
}

// The counts are followed by whether they are the last.
void log_changes(bool is_last_time) {
  static Lock counts_lock = PTHREAD_MUTEX_INITIALIZER;
  static uint64_t *counts;
  if (!settings.log_folder) return;
  lock(&counts_lock);
  if (!counts) counts = allocate(NULL, (rule_count + 1) * sizeof *counts);
  bool has_news = is_last_time;
  for (size_t i = 0; counts && i < rule_count; i++) {
    has_news |= counts[i] != rules[i].changed;
    counts[i] = rules[i].changed;
  }
  if (counts && has_news) {
    counts[rule_count] |= is_last_time;
    log_counts(counts, rule_count + 1);
  }
  unlock(&counts_lock);
}

// Under policybench, that says it once for all the program's processes.
void report_unused_table(void) {
  for (const Rule *rule = rules; rule < rules + rule_count; rule++) {
    if (rule->has_matched) return;
  }
  if (settings.log_folder) return;
  tell_user("%s names no launch that this process made on its GPU model, so none was changed.",
            settings.table);
}
