// What the stand-in driver's handles point to.
typedef struct {
  const char *name;
  int occupancy, cluster, policy;
  int parameter_bytes[8];  // after its work and spill. Such a kernel adds 1 through its third
  int carveout;
} Function;

typedef struct {
  Function *function;
  unsigned blocks, cluster, policy, cooperative, work, is_chained;
  int spill_ns;  // what LOAD_BALANCING adds to the time of the next launch
  int is_disabled;
  const void *origin;  // in a copy or an executable, the node that it was made from
} Kernel;

typedef struct {
  Kernel kernels[8];
  int count, id, bias_ns;
  const char *memory;            // which the driver reads whenever it instantiates or updates it
  unsigned long long *shared_done_ns;  // of a graph whose launches must not overlap, in any copy
  unsigned long long done_ns;
} Graph;

typedef struct {
  int by_policy[4], work, crowded, per_thread, waits, executables, traced, events, questions, overlaps;
  long long elapsed_us;
} Counts;

Counts stand_in_counts(void);
void *stand_in_allocate(unsigned long bytes, int is_on_host);
void stand_in_pause(int us);
void stand_in_use_device(int index);
// The program is not using that stream now, so any call that names it aborts.
void stand_in_keep_off(void *stream, int is_kept_off);

// With so much work in a launch, LOAD_BALANCING does not win.
enum { LOSING_WORK = 11, TYING_WORK = 77 };
// Such a grid fits at once only under LOAD_BALANCING. Under SPREAD it counts as `crowded`.
enum { TIGHT_BLOCKS = 256 };
