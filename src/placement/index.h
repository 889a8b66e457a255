/* Finds a taken block by its exact address, in constant time.
 *
 * It is a linear hash table, which grows by splitting one bucket at a time: no insertion pauses to
 * rehash, and none can fail. Changes are made under the account's lock. */
#ifndef TENURE_PLACEMENT_INDEX_H
#define TENURE_PLACEMENT_INDEX_H

#include "placement/bins.h"

struct index {
    struct table buckets;
    _Atomic uint32_t bucket_count;
    _Alignas(CACHE_LINE) uint32_t block_count; /* apart from what lock-free readers need */
    /* For each bin: how many of its blocks are here, and the most that have been. */
    struct crowd {
        uint32_t count, record;
    } crowds[BIN_COUNT];
};

/* Fails for lack of memory, and can then be tried again. */
bool index_init(struct index *index);

void index_insert(struct index *index, struct block *block);
void index_remove(struct index *index, struct block *block);

/* Lowers each crowd's record to its count. */
void index_forget_records(struct index *index);

/* A search for one block after another. The lock may be released between its steps: it then finds
 * every block that is wanted throughout, and perhaps some more than once. */
struct index_search {
    bool (*wants)(const struct block *block, const void *argument);
    const void *argument;
    uint32_t bucket;   /* these two start at zero */
    uintptr_t address; /* of the last block that was found there */
};

/* NULL at the end. */
struct block *index_search(const struct index *index, struct index_search *search);

/* Exact under the lock. Without it the answer is a hint: the block may be missed or out of date. */
struct block *index_find(const struct index *index, uintptr_t address);

#endif
