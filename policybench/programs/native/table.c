// Read a policy table in its plain form, as model/policy_table.py writes it: one `key = value` a
// line. Python reads whatever else TOML allows, and writes it again in this form.
#include "policybench.h"

#include <errno.h>

static const char *const POLICIES[POLICY_COUNT] = {"DEFAULT", "SPREAD", "LOAD_BALANCING"};
static const char *const KEYS[] = {"gpu",     "kernel",       "grid",   "block",
                                   "cluster", "shared_bytes", "policy", "independent_blocks"};
enum { GPU, KERNEL, GRID, BLOCK, CLUSTER, SHARED_BYTES, POLICY, INDEPENDENT_BLOCKS, KEY_COUNT };
enum { VERSION = 2, REQUIRED_KEYS = (1 << INDEPENDENT_BLOCKS) - 1 };

static unsigned keys_of_last_rule;

// Each of these reads something at `*at`, moves past it, and returns whether it was there.

static bool skip(char **at, const char *word) {
  *at += strspn(*at, " \t\r\n");
  if (strncasecmp(*at, word, strlen(word))) return false;
  *at += strlen(word);
  return true;
}

static bool read_end(char **at) { return skip(at, "#") || !**at; }

static bool read_text(char **at, char **text) {
  if (!skip(at, "\"") && !skip(at, "'")) return false;
  char *end = strchr(*at, (*at)[-1]);
  if (!end || memchr(*at, '\\', end - *at)) return false;
  *text = *at;
  *end = '\0';
  *at = end + 1;
  return true;
}

static bool read_number(char **at, unsigned *number) {
  skip(at, "");
  const size_t digits = strspn(*at, "0123456789");
  const uint64_t value = whole_number(*at);
  *number = value;
  *at += digits;
  return digits && digits <= 10 && value <= UINT32_MAX;
}

// A number, or a range such as "252-288".
static bool read_span(char **at, unsigned *first, unsigned *last) {
  char *range;
  if (!skip(at, "\"") && !skip(at, "'")) return read_number(at, first) && (*last = *first, true);
  --*at;
  return read_text(at, &range) && read_number(&range, first) && skip(&range, "-") &&
         read_number(&range, last) && skip(&range, "") && !*range && *first <= *last;
}

static bool read_sides(char **at, unsigned *first, unsigned *last) {
  for (int i = 0; i < 3; i++) first[i] = last[i] = 1;
  if (!skip(at, "[")) return read_span(at, first, last) && first[0];
  for (int i = 0; i < 3 && read_span(at, &first[i], &last[i]) && first[i]; i++) {
    const bool goes_on = skip(at, ",");
    if (skip(at, "]")) return true;
    if (!goes_on) break;
  }
  return false;
}

static bool read_exact_sides(char **at, unsigned *first, unsigned *last) {
  return read_sides(at, first, last) && !memcmp(first, last, 3 * sizeof *first);
}

static bool read_name(char **at, char **name) {
  char *text;
  return read_text(at, &text) && (*name = allocate(NULL, strlen(text) + 1)) && strcpy(*name, text);
}

static bool read_value(char **at, int key, Rule *rule) {
  Shape *first = &rule->first, *last = &rule->last;
  char *text;
  switch (key) {
    case GPU: return read_name(at, &rule->gpu);
    case KERNEL: return read_name(at, &rule->kernel);
    case GRID: return read_sides(at, first->grid, last->grid);
    case BLOCK: return read_exact_sides(at, first->block, last->block);
    case CLUSTER: return read_exact_sides(at, first->cluster, last->cluster);
    case SHARED_BYTES: return read_span(at, &first->shared_bytes, &last->shared_bytes);
    case INDEPENDENT_BLOCKS: return (rule->is_independent = skip(at, "true")) || skip(at, "false");
  }
  if (!read_text(at, &text)) return false;
  while (rule->policy < POLICY_COUNT && strcasecmp(text, POLICIES[rule->policy])) rule->policy++;
  return rule->policy < POLICY_COUNT;
}

static bool is_last_rule_whole(void) {
  return !rule_count || (keys_of_last_rule & REQUIRED_KEYS) == REQUIRED_KEYS;
}

static bool read_line(char *at, unsigned *version) {
  skip(&at, "\xEF\xBB\xBF");
  if (read_end(&at)) return true;
  if (skip(&at, "[[launch]]")) {
    Rule *grown = is_last_rule_whole() ? allocate(rules, (rule_count + 1) * sizeof *rules) : NULL;
    if (grown) {
      (rules = grown)[rule_count++] = (Rule){0};
      keys_of_last_rule = 0;
    }
    return grown && read_end(&at);
  }
  if (!rule_count) {
    return skip(&at, "version") && skip(&at, "=") && read_number(&at, version) && read_end(&at);
  }
  for (int key = 0; key < KEY_COUNT; key++) {
    if (!(keys_of_last_rule >> key & 1) && skip(&at, KEYS[key])) {
      keys_of_last_rule |= 1 << key;
      return skip(&at, "=") && read_value(&at, key, &rules[rule_count - 1]) && read_end(&at);
    }
  }
  return false;
}

#define UNUSED " No launch is changed."
#define EXPORT_AGAIN " Export it again, with policybench apply --export." UNUSED

bool load_table(const char *path) {
  FILE *file = fopen(path, "re");
  char *line = NULL;
  size_t room = 0;
  unsigned number = 0, version = 0;
  bool is_valid = file;
  for (ssize_t length; is_valid && (length = getline(&line, &room, file)) >= 0; number++) {
    errno = 0;
    is_valid = strlen(line) == (size_t)length && read_line(line, &version);
  }
  const int error = !file || (is_valid ? !feof(file) : errno == ENOMEM) ? errno : 0;
  free(line);
  if (file) fclose(file);
  if (error) {
    tell_user("Cannot read %s: %s." UNUSED, path, strerror(error));
  } else if (version > VERSION) {
    tell_user("%s has version %u, and this library reads %d." UNUSED, path, version, VERSION);
  } else if (!is_valid || !is_last_rule_whole() || !version) {
    tell_user("%s is damaged, or not in its plain form, at line %u." EXPORT_AGAIN, path, number);
  } else {
    return true;
  }
  return false;
}
