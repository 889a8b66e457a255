/* The host's record of one device's in-kernel heap, and its way to that heap's memory.
 *
 * The library runs no kernel. It reads and writes the heap with copies on a stream of its own,
 * while kernels may be running, and relies on a copy moving each aligned word whole. Only a watch
 * uses other streams. <tenure/heap/layout.h> says which side writes what. A heap lives for ever. */
#ifndef TENURE_HEAP_HEAP_H
#define TENURE_HEAP_HEAP_H

#include "base/map.h"
#include "ledger/heap_blocks.h"

#include <tenure/heap/layout.h>

#define GROUP_BYTES ((size_t)TNR_GROUP_SLABS * TNR_SLAB_BYTES)
#define SEGMENT_BYTES ((size_t)TNR_SEGMENT_SLABS * TNR_SLAB_BYTES)

struct segment {
    tnr_u64 word; /* as in the chart; zero if the record is unused */
    bool retired; /* out of the chart, but kernels from before then may still read its books */
    struct watch *watch;
    /* The mail as the host has written it, or NULL; and the slabs that the device lags in. */
    struct mailbag *mail;
    uint32_t first_unsent, end_unsent;
};

struct offer_table {
    _Atomic tnr_u64 *offers; /* pinned; the answers follow */
    uint64_t *generations;
};

struct wrong_free {
    uintptr_t address;
    unsigned why; /* such as TNR_INTERIOR */
    bool by_host;
};

/* Of segments. */
struct amount {
    size_t count, bytes;
};

struct heap {
    int device;
    struct tenure_heap_root *root; /* on the device */

    struct lock shape; /* held while waiting for the device, to take segments away or clear them */

    /* Held across the heap's own copies only, never by a free, and never while a pool is asked for
     * memory, since that can run the program's handlers. It guards what follows. */
    struct lock work;
    struct context *context; /* of the stream */
    CUstream stream;
    struct context_scope scope;
    size_t wanted_bytes;
    struct amount spared; /* the planted segments that the last search for empty ones left */
    struct segment segments[TNR_SEGMENTS];
    struct tnr_chart chart;
    _Atomic bool chart_unsent; /* may be read without the lock */
    struct tnr_report report;  /* as last read */
    struct tnr_tally by_kernels, by_host;
    uint64_t wrong_frees_seen;

    /* Taken after `work`. It is held while work is queued, but never while any is waited for. */
    struct lock watch_lock;
    struct map watches;            /* by the start of their segments */
    struct context *watch_context; /* these two are copies of the above, for a free to read */
    CUstream watch_stream;

    struct lock lock;   /* guards the rest; `tables` grows under both locks */
    struct map pending; /* the fences of each address that the host has freed and not posted */
    struct offer_table tables[TNR_TABLES];
    _Atomic unsigned table_count;
    uint16_t last_serial;
    tenure_stats stats;                      /* as of the last settling */
    uint64_t highest_live, highest_reserved; /* which no reset lowers */
    uint64_t capacity, failures, wrong_frees, wrong_frees_traced, unnamed_wrong_frees;
    struct wrong_free last_wrong;
};

/* NULL if the device has none. */
struct heap *heap_at(int device);

/* All heaps, in the order of their devices. */
struct heap *heap_next(const struct heap *heap);

static inline struct heap *heap_first(void) {
    return heap_next(NULL);
}

/* Makes it if need be, with no segment. No lock is held. */
tenure_status heap_open(int device, struct heap **heap);

/* Whether a context may be created where the device has none that Tenure knows. */
enum urge { IF_THERE_IS_A_CONTEXT, CREATE_A_CONTEXT };

/* Takes the work lock and makes the stream's context current, until heap_leave(). */
tenure_status heap_enter(struct heap *heap, enum urge urge);
void heap_leave(struct heap *heap);

/* The heap has been entered for these three. Each is over when it returns. */
tenure_status heap_copy(struct heap *heap, void *target, const void *source, size_t bytes);
tenure_status heap_fill(struct heap *heap, void *target, uint8_t value, size_t bytes);

static inline tenure_status heap_zero(struct heap *heap, void *target, size_t bytes) {
    return heap_fill(heap, target, 0, bytes);
}

/* Idle memory from a pool, which the ledger then counts as the heap's; a multiple of 256 bytes. No
 * lock is held. */
tenure_status heap_take_memory(int device, tenure_kind kind, size_t bytes, uintptr_t *address);
/* No work uses it. */
void heap_return_memory(uintptr_t address);

/* Keeps wrong frees for the next synchronize. The caller does not hold `lock`. */
void heap_note_wrong(struct heap *heap, uint64_t count, struct wrong_free last);

#endif
