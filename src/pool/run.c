#include "pool/run.h"

#include "pool/idle.h"

/* Shorter runs are this share of their bin's bytes, which bounds what is set aside in vain. */
enum { RUN_SHARE = 4 };

/* A block at the end of a hole keeps growth from extending it. That is the price of a row only
 * where more could be stranded than this. */
#define LEAST_HOLE_TO_CLOSE (128 * MIB)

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
    rest->state = BLOCK_BUSY;
    rest->reused = block->reused;
    return rest;
}

static void let_go(struct lane *lane, struct block *block) {
    lane->run_bytes -= block->size;
    if (block->reused || lane->tenant)
        idle_add(lane, block, timeline_latest(lane->timeline));
    else
        idle_add(lane->pool->clean, block, 0);
}

static void end(struct lane *lane, block_id *run) {
    if (*run)
        let_go(lane, block_at(*run));
    *run = 0;
}

struct block *run_take(struct lane *lane, const struct wish *wish) {
    block_id *run = run_for(lane, wish->size);
    struct block *block = block_or_null(*run);
    if (!block || block->size < wish->size || block_address(block) % wish->alignment ||
        !spares_reserve(&lane->account->spares, 1))
        return NULL;
    *run = block->size > wish->size ? block_id_of(split(lane, block, wish->size)) : 0;
    lane->run_bytes -= block->size;
    return block;
}

/* A row of like blocks is worth going on with, and a row of small ones is worst to interrupt. */
enum { LEAST_IN_ROW = 3 };
#define MOST_IN_ROW (64 * MIB)
#define LIKE SIZE_MAX
#define INDIFFERENT (SIZE_MAX - 1)

static size_t appeal(const struct lane *lane, const struct block *neighbour, unsigned bin) {
    if (neighbour->state != BLOCK_TAKEN)
        return INDIFFERENT;
    unsigned its_bin = bin_of(neighbour->size);
    bool in_row = neighbour->size >= LEAST_IN_RUN && neighbour->size <= MOST_IN_ROW &&
                  lane->account->index.crowds[its_bin].count >= LEAST_IN_ROW;
    return its_bin == bin ? LIKE : in_row ? neighbour->size : INDIFFERENT;
}

bool run_belongs_at_end(const struct lane *lane, const struct block *hole, size_t size) {
    const struct block *after = block_at(hole->after);
    if (after->state != BLOCK_TAKEN && hole->size < LEAST_HOLE_TO_CLOSE)
        return false;
    unsigned bin = bin_of(size);
    size_t at_start = appeal(lane, block_at(hole->before), bin);
    size_t at_end = appeal(lane, after, bin);
    if (at_start != INDIFFERENT || at_end != INDIFFERENT)
        return at_end > at_start;
    return size <= MOST_IN_ROW && lane->account->index.crowds[bin].count + 1 >= LEAST_IN_ROW;
}

void run_begin(struct lane *lane, struct block *block, size_t size) {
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
