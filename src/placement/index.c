#include "placement/index.h"

enum { FIRST_BUCKETS = 4096, MOST_BUCKETS = 1 << 26, BUCKETS_PER_BLOCK = 2 };

typedef _Atomic block_id link;

/* Item zero of a table is never handed out, so bucket N is item N + 1. */
static link *bucket_at(const struct index *index, uint32_t number) {
    return TABLE_ITEM(index->buckets, link, number + 1);
}

static link *bucket_of(const struct index *index, uintptr_t address) {
    uint32_t count = load_acquire(&index->bucket_count);
    uint32_t half = 1U << log2_floor(count);
    uint32_t number = scatter(address / BLOCK_GRAIN) & (2 * half - 1);
    /* A bucket not yet split off is still in the lower half. No branch could predict that. */
    return bucket_at(index, number - (half & -(uint32_t)(number >= count)));
}

static void push(link *bucket, struct block *block) {
    store_release(&block->chain, load_relaxed(bucket));
    store_release(bucket, block_id_of(block));
}

bool index_init(struct index *index) {
    if (!index->buckets.item_bytes)
        table_init(&index->buckets, sizeof(link), MOST_BUCKETS);
    else if (!index->buckets.capacity)
        table_reserve(&index->buckets, MOST_BUCKETS);
    if (!table_extend(&index->buckets, FIRST_BUCKETS))
        return false;
    store_release(&index->bucket_count, FIRST_BUCKETS);
    return true;
}

/* Without memory for more buckets, chains just get longer. */
SLOW_PATH static void add_buckets(struct index *index) {
    if (!table_extend(&index->buckets, BUCKETS_PER_BLOCK))
        return;
    for (int added = 0; added < BUCKETS_PER_BLOCK; added++) {
        uint32_t count = load_relaxed(&index->bucket_count);
        link *split = bucket_at(index, count - (1U << log2_floor(count)));
        block_id id = load_relaxed(split);
        store_relaxed(split, 0);
        store_release(&index->bucket_count, count + 1);
        while (id) {
            struct block *block = block_at(id);
            id = load_relaxed(&block->chain);
            push(bucket_of(index, block_address(block)), block);
        }
    }
}

void index_insert(struct index *index, struct block *block) {
    if (UNLIKELY(++index->block_count * BUCKETS_PER_BLOCK > load_relaxed(&index->bucket_count)))
        add_buckets(index);
    push(bucket_of(index, block_address(block)), block);
    struct crowd *crowd = &index->crowds[bin_of(block->size)];
    crowd->record += crowd->count++ == crowd->record;
}

void index_remove(struct index *index, struct block *block) {
    link *from = bucket_of(index, block_address(block));
    while (load_relaxed(from) != block_id_of(block))
        from = &block_at(load_relaxed(from))->chain;
    store_release(from, load_relaxed(&block->chain));
    index->block_count--;
    index->crowds[bin_of(block->size)].count--;
}

void index_forget_records(struct index *index) {
    for (struct crowd *crowd = index->crowds; crowd < index->crowds + BIN_COUNT; crowd++)
        crowd->record = crowd->count;
}

/* A split moves blocks only to a later bucket. Within one, they are taken by rising address. */
struct block *index_search(const struct index *index, struct index_search *search) {
    for (; search->bucket < load_relaxed(&index->bucket_count); search->bucket++) {
        struct block *found = NULL;
        for (block_id id = load_relaxed(bucket_at(index, search->bucket)); id;) {
            struct block *block = block_at(id);
            if (block_address(block) > search->address && search->wants(block, search->argument) &&
                (!found || block_address(block) < block_address(found)))
                found = block;
            id = load_relaxed(&block->chain);
        }
        search->address = found ? block_address(found) : 0;
        if (found)
            return found;
    }
    return NULL;
}

/* A reader without the lock can be led into another chain, but every chain ends. */
struct block *index_find(const struct index *index, uintptr_t address) {
    for (block_id id = load_acquire(bucket_of(index, address)); id;) {
        struct block *block = block_at(id);
        if (LIKELY(block_address(block) == address))
            return block;
        id = load_acquire(&block->chain);
    }
    return NULL;
}
