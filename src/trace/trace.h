/* Follows every block by its call site, for the trace file and for messages that name lines.
 *
 * An allocation is told after it has happened and a free before, so an address's events are in
 * order without any lock of the pool's. Only outer locks may be held. */
#ifndef TENURE_TRACE_TRACE_H
#define TENURE_TRACE_TRACE_H

#include "ledger/ledger.h"

enum misuse {
    MISUSE_REPEATED_FREE = 1,
    MISUSE_INTERIOR_FREE,
    MISUSE_UNKNOWN_FREE,
    MISUSE_FOREIGN_FREE,
    MISUSE_OVERRUN,
    MISUSE_WRITE_AFTER_FREE
};

enum level {
    LEVEL_RESERVED = 1,
    LEVEL_OUTSIDE,
    LEVEL_LIVE,
    LEVEL_BLOCKS,
    LEVEL_ALLOCATIONS,
    LEVEL_ALLOCATED,
    LEVEL_OUTSIDE_OWN,
    LEVEL_OUTSIDE_OTHERS,
    LEVEL_REFUSED,
    LEVEL_SPILLED,
    LEVEL_SPILL_MOVED,
    LEVEL_SPILL_MILLISECONDS,
    LEVEL_END
};

extern _Atomic bool trace_is_wanted;

/* The one cost of tracing while it is off. */
static inline bool trace_may_be_on(void) {
    return load_relaxed(&trace_is_wanted);
}

/* Reads the options, the first time and after a change. The calls below need a yes. The first
 * call may wait for the loader, so make one before taking a lock under which events are traced. */
bool trace_is_on(void);
void trace_options_changed(void);

/* How many traced allocations and frees this thread is inside. Programs do call exit() from a
 * signal handler, and the exit must then not wait for a lock that its own thread may hold. */
extern _Thread_local unsigned trace_calls_under_way;

void trace_set_stack_source(tenure_stack_walker walk, tenure_frame_reader read);

void trace_allocation(struct account *account, CUstream stream, const struct request *request,
                      bool only_counted);

/* The most that an account could have had: a limit, or else all that there is. */
struct bound {
    uint64_t bytes;
    bool is_limit;
};

/* Adds the stacks that hold most of the account to the thread's error. */
void trace_failure(struct account *account, CUstream stream, const struct request *request,
                   struct bound bound);

/* Does nothing unless such a block is live. */
void trace_free(uintptr_t address, uint64_t generation, CUstream stream);

struct incident {
    enum misuse what;
    uintptr_t address;
    uintptr_t block; /* that it concerns, if any */
    uint64_t count;
    bool by_kernel;
    bool found_late; /* and not by the call that was wrong */
};

/* Under the option `check` it is printed too, once for each place. The thread's error is kept. */
void trace_misuse(struct incident incident);

/* For the in-kernel heap and registered memory, which have no single blocks here. */
void trace_totals(tenure_kind kind, int device, const tenure_stats *stats);

/* Each is recorded only if it has changed. */
void trace_level(tenure_kind kind, int device, enum level level, uint64_t value);
void trace_reserved_bytes(void);

/* The label by which an interpreter says that the program's own work has ended. */
#define EXIT_MARK "exit"

void trace_mark(const char *label);

/* The addresses of the live blocks, which the caller frees; or NULL. */
uintptr_t *trace_list_blocks(size_t *count);

#endif
