/* A set of idle blocks sorted by size, with insertion, removal and near-best fit in constant time.
 *
 * Each doubling of size has 32 bins, so the sizes in a bin differ by 3% at most, and two levels of
 * bitmap lead to the next bin that is not empty. Zeroed memory is an empty set. */
#ifndef TENURE_PLACEMENT_BINS_H
#define TENURE_PLACEMENT_BINS_H

#include "placement/block.h"

enum {
    BIN_BITS = 5,
    BIN_COUNT = 36 << BIN_BITS, /* reaches BLOCK_MAX_BYTES */
    BIN_WORDS = BIN_COUNT / 64 + 1
};

struct bins {
    size_t bytes, count;
    uint64_t used_words;
    uint64_t used[BIN_WORDS];
    block_id first[BIN_COUNT];
};

static inline unsigned bin_of(size_t size) {
    size_t grains = size / BLOCK_GRAIN;
    unsigned shift = log2_floor(grains | 1U << BIN_BITS) - BIN_BITS;
    return (shift << BIN_BITS) + (unsigned)(grains >> shift);
}

/* A block keeps its size while it is in the set. */
void bins_insert(struct bins *bins, struct block *block);
void bins_remove(struct bins *bins, struct block *block);

/* A block of at least `size` other than `skip`, or NULL. It looks at a few blocks of each bin only,
 * so it can miss one that is within 3% of `size`. */
struct block *bins_find(const struct bins *bins, size_t size, const struct block *skip);

/* A walk from the bin of the largest blocks down. */
struct block *bins_first(const struct bins *bins);
struct block *bins_next(const struct bins *bins, const struct block *block);

#endif
