#include "pool/run.h"

#include "pool/idle.h"

/* Shorter runs are this share of their bin's bytes, which bounds what is set aside in vain. */
enum { RUN_SHARE = 4 };

static block_id *run_for(struct lane *lane, size_t size) {
    return &lane->runs[bin_of(size) - bin_of(LEAST_IN_RUN)];
}

size_t run_length(struct lane *lane, size_t size) {
    size_t count = lane->account->index.crowds[bin_of(size)].count;
    size_t for_a_full_run = (FULL_RUN + size - 1) / size;
    const struct area *area = &idle_grower(lane)->area;
    count = smaller(count, (area->top - area->floor) / size); /* the others are other lanes' */
    return size * smaller(larger(count / RUN_SHARE, 1), for_a_full_run);
}

/* One record is reserved. */
static struct block *split(struct lane *lane, struct block *block, size_t size) {
    struct block *rest = span_split(&region_of(block)->span, &lane->account->spares, block, size);
    rest->reused = block->reused;
    return rest;
}

static void let_go(struct lane *lane, struct block *block) {
    assert(block->state == BLOCK_BUSY);
    lane->run_bytes -= block->size;
    if (block->reused || lane->tenant)
        idle_add_unused(lane, block, timeline_latest(lane->timeline));
    else
        idle_add(lane->pool->clean, block, 0);
}

static void end(struct lane *lane, block_id *run) {
    if (*run)
        let_go(lane, block_at(*run));
    *run = 0;
}

struct block *run_take(struct lane *lane, const struct request *request) {
    assert(lock_is_held(&lane->account->lock));
    block_id *run = run_for(lane, request->size);
    struct block *block = block_or_null(*run);
    if (!block || block->size < request->size || block_address(block) % request->alignment ||
        !spares_reserve(&lane->account->spares, 1))
        return NULL;
    *run = block->size > request->size ? block_id_of(split(lane, block, request->size)) : 0;
    lane->run_bytes -= block->size;
    return block;
}

void run_begin(struct lane *lane, struct block *block, size_t size) {
    assert(lock_is_held(&lane->account->lock));
    assert(block->state == BLOCK_BUSY);
    block_id *run = run_for(lane, size);
    end(lane, run);
    lane->run_bytes += block->size - size;
    *run = block_id_of(split(lane, block, size));
}

void runs_end(struct lane *lane) {
    for (block_id *run = lane->runs; lane->run_bytes; run++)
        end(lane, run);
}

void runs_end_all(struct pool *pool) {
    runs_end(pool->clean);
    for (struct lane *lane = lane_first(pool); lane; lane = lane->next)
        runs_end(lane);
}
