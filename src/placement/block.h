/* The record of one block: a cache line of host memory, kept outside the memory that it describes.
 *
 * All records lie in one table and name each other by number. The lock of the account that a record
 * belongs to guards it. The atomic fields are also read without that lock, as hints. */
#ifndef TENURE_PLACEMENT_BLOCK_H
#define TENURE_PLACEMENT_BLOCK_H

#include "base/table.h"

/* Every address and size is a multiple of this, which is the alignment of cudaMalloc. */
#define BLOCK_GRAIN ((size_t)256)
/* No address space is larger. */
#define BLOCK_MAX_BYTES ((size_t)1 << 47)

typedef uint32_t block_id;

enum block_state {
    BLOCK_SPARE,   /* the record describes nothing; so does record zero */
    BLOCK_IDLE,    /* in a set of bins */
    BLOCK_TAKEN,   /* handed out, and in the index */
    BLOCK_WAITING, /* freed, and in no bin yet */
    BLOCK_BUSY     /* on no list: a new record, a run, a piece of a view, or pages on their way */
};

struct block {
    _Alignas(CACHE_LINE) _Atomic uintptr_t address;
    size_t size;
    block_id before, after;  /* its neighbours in memory */
    block_id previous, next; /* in the one list that it is on */
    _Atomic block_id chain;  /* in the index */

    /* Of these, placement reads only `bin`. */
    uint32_t region;
    union {
        uint64_t ticket; /* idle: its place on its lane's timeline */
        struct {
            uint32_t fences; /* taken or waiting: what it must outlast */
            uint32_t owner;
        };
    };
    _Atomic uint32_t claimant; /* see pool/lane.h */
    uint32_t generation;       /* how often this record has been handed out */
    union {
        uint32_t context; /* taken: the number of the allocating context */
        uint32_t bin;     /* idle */
    };
    uint16_t padding; /* its size less the bytes asked for */
    bool reused;      /* its last user's work may still be running, on the allocating stream */
    uint8_t state : 3;
    bool stitched : 1;
    bool exported : 1; /* a token has been made for it */
    bool in_heap : 1;  /* for these two, see ledger/heap_blocks.h */
    bool offered : 1;
};

_Static_assert(sizeof(struct block) == CACHE_LINE, "threads must not share a record's cache line");

extern struct table block_table;

static inline struct block *block_at(block_id id) {
    return TABLE_ITEM(block_table, struct block, id);
}

static inline struct block *block_or_null(block_id id) {
    return id ? block_at(id) : NULL;
}

static inline block_id block_id_of(const struct block *block) {
    return (block_id)(block - block_at(0));
}

static inline uintptr_t block_address(const struct block *block) {
    return load_relaxed(&block->address);
}

static inline uintptr_t block_end(const struct block *block) {
    return block_address(block) + block->size;
}

/* The bytes that were asked for. */
static inline size_t block_bytes(const struct block *block) {
    return block->size - block->padding;
}

/* No other block has this number, until one record has been handed out 2^32 times. Never zero. */
static inline uint64_t block_generation(const struct block *block) {
    return (uint64_t)block_id_of(block) << 32 | block->generation;
}

/* Unused records. Reserving comes first and may fail, so that nothing fails halfway. */
struct spares {
    block_id first;
    uint32_t count;
};

bool spares_reserve(struct spares *spares, uint32_t count);
/* A reserved record for the given bytes: busy, and with no neighbours. */
struct block *spares_take(struct spares *spares, uintptr_t address, size_t size);
void spares_put(struct spares *spares, struct block *block);

#endif
