// Read a policy table in its plain form, as model/policy_table.py writes it: one `key = value` a
// line. Python reads whatever else TOML allows, and writes it again in this form.
#include "policybench.h"

#include <errno.h>

static const char *const POLICIES[POLICY_COUNT] = {"DEFAULT", "SPREAD", "LOAD_BALANCING"};
static const char *const KEYS[] = {"gpu",     "kernel",       "grid",   "block",
                                   "cluster", "shared_bytes", "policy", "independent_blocks"};
enum { GPU, KERNEL, GRID, BLOCK, CLUSTER, SHARED_BYTES, POLICY, INDEPENDENT_BLOCKS, KEY_COUNT };
enum { REQUIRED_KEYS = (1 << INDEPENDENT_BLOCKS) - 1 };

typedef struct {
  char *gpu, *kernel;
  Shape shape;
  int policy;
  bool is_independent;
  unsigned keys;
} Row;

static Row *rows;
static size_t row_count;
static atomic_bool has_matched;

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
  *text = *at, *end = '\0', *at = end + 1;
  return true;
}

static bool read_number(char **at, unsigned *number) {
  skip(at, "");
  const size_t digits = strspn(*at, "0123456789");
  const unsigned long long value = strtoull(*at, NULL, 10);
  *number = value, *at += digits;
  return digits && value <= UINT32_MAX;
}

static bool read_sides(char **at, unsigned *sides) {
  sides[0] = sides[1] = sides[2] = 1;
  if (!skip(at, "[")) return read_number(at, sides) && sides[0];
  for (int i = 0; i < 3 && read_number(at, &sides[i]) && sides[i]; i++) {
    const bool goes_on = skip(at, ",");
    if (skip(at, "]")) return true;
    if (!goes_on) break;
  }
  return false;
}

static bool read_value(char **at, int key, Row *row) {
  char *text;
  switch (key) {
    case GPU: return read_text(at, &text) && (row->gpu = strdup(text));
    case KERNEL: return read_text(at, &text) && (row->kernel = strdup(text));
    case GRID: return read_sides(at, row->shape.grid);
    case BLOCK: return read_sides(at, row->shape.block);
    case CLUSTER: return read_sides(at, row->shape.cluster);
    case SHARED_BYTES: return read_number(at, &row->shape.shared_bytes);
    case INDEPENDENT_BLOCKS: return (row->is_independent = skip(at, "true")) || skip(at, "false");
  }
  if (!read_text(at, &text)) return false;
  while (row->policy < POLICY_COUNT && strcasecmp(text, POLICIES[row->policy])) row->policy++;
  return row->policy < POLICY_COUNT;
}

static bool is_last_row_whole(void) {
  return !row_count || (rows[row_count - 1].keys & REQUIRED_KEYS) == REQUIRED_KEYS;
}

static bool read_line(char *at, unsigned *version) {
  skip(&at, "\xEF\xBB\xBF");
  if (read_end(&at)) return true;
  if (skip(&at, "[[launch]]")) {
    Row *grown = is_last_row_whole() ? realloc(rows, (row_count + 1) * sizeof *rows) : NULL;
    if (grown) (rows = grown)[row_count++] = (Row){0};
    return grown && read_end(&at);
  }
  if (!row_count) {
    return skip(&at, "version") && skip(&at, "=") && read_number(&at, version) && read_end(&at);
  }
  Row *row = &rows[row_count - 1];
  for (int key = 0; key < KEY_COUNT; key++) {
    if (!(row->keys >> key & 1) && skip(&at, KEYS[key])) {
      row->keys |= 1 << key;
      return skip(&at, "=") && read_value(&at, key, row) && read_end(&at);
    }
  }
  return false;
}

static bool is_for(const Row *row, const char *gpu, const char *symbol, const Shape *shape) {
  return !memcmp(&row->shape, shape, sizeof *shape) && !strcmp(row->kernel, symbol) &&
         !strcasecmp(row->gpu, gpu);
}

static bool has_rows_that_disagree(void) {
  for (const Row *row = rows; row < rows + row_count; row++) {
    for (const Row *earlier = rows; earlier < row; earlier++) {
      if (earlier->policy == row->policy) continue;
      if (is_for(earlier, row->gpu, row->kernel, &row->shape)) return true;
    }
  }
  return false;
}

#define EXPORT_AGAIN "Export it again, with policybench apply --export. No launch is changed."

void load_table(const char *path) {
  FILE *file = fopen(path, "re");
  if (!file) return tell_user("Cannot read %s: %s. No launch is changed.", path, strerror(errno));
  char *line = NULL;
  size_t room = 0;
  unsigned number = 0, version = 0;
  bool is_sound = true;
  for (ssize_t length; is_sound && (length = getline(&line, &room, file)) >= 0; number++) {
    is_sound = strlen(line) == (size_t)length && read_line(line, &version);
  }
  free(line);
  fclose(file);
  if (version > 1) {
    tell_user("%s has version %u, and this library reads 1. No launch is changed.", path, version);
  } else if (!is_sound || !is_last_row_whole() || !version) {
    tell_user("%s is damaged, or not in its plain form, at line %u. " EXPORT_AGAIN, path, number);
  } else if (has_rows_that_disagree()) {
    tell_user("%s gives one launch two policies. " EXPORT_AGAIN, path);
  } else {
    mode = APPLYING;
  }
}

int policy_in_table(const char *gpu, const char *symbol, const Shape *shape, bool *is_independent) {
  for (const Row *row = rows; row < rows + row_count; row++) {
    if (!is_for(row, gpu, symbol, shape)) continue;
    has_matched = true;
    *is_independent = row->is_independent;
    return row->policy;
  }
  return UNCHANGED;
}

// Under policybench, that says it once for all the program's processes.
void report_unused_table(void) {
  if (!has_matched && !settings.log_folder) {
    tell_user("%s names no launch that this process made on its GPU model, so none was changed.",
              settings.table);
  }
}
