#include "pool/idle.h"

/* In a hole of fewer bytes, or fewer times a block's size, it matters little at which end that
 * lies. */
#define ROOMY_BYTES (64 * MIB)
enum { ROOMY_HOLE = 4 };

/* A block at the end of a hole keeps growth from extending it. That is the price of a row only
 * where more could be stranded than this. */
#define LEAST_HOLE_TO_CLOSE (128 * MIB)

static void put(struct lane *lane, struct block *block, uint64_t ticket) {
    block->state = BLOCK_IDLE;
    block->ticket = ticket;
    lane_claim(lane, block, CLAIM_IDLE);
    bins_insert(&lane->idle, block);
}

static void join(const struct lane *lane, struct block *block) {
    span_join(&region_of(block)->span, &lane->account->spares, block);
}

/* A free during a wait for the device must not take its neighbours out of that wait. */
static bool may_merge(const struct lane *lane, const struct block *neighbour, uint64_t ticket) {
    return lane_claims(lane, neighbour, CLAIM_IDLE) &&
           (neighbour->ticket == ticket || !lane->tenant);
}

void idle_add_unused(struct lane *lane, struct block *block, uint64_t ticket) {
    assert(lock_is_held(&lane->account->lock));
    assert(block->state != BLOCK_SPARE && !block->stitched);
    assert(region_of(block)->pool == lane->pool);
    assert(region_maps(block) == (lane != lane->pool->vacant));
    lane->oldest = smaller(lane->oldest, ticket);
    struct block *before = block_at(block->before);
    struct block *after = block_at(block->after);
    if (may_merge(lane, after, ticket)) {
        ticket = larger(ticket, after->ticket);
        bins_remove(&lane->idle, after);
        join(lane, block);
    }
    if (may_merge(lane, before, ticket)) {
        ticket = larger(ticket, before->ticket);
        bins_remove(&lane->idle, before);
        join(lane, before);
        block = before;
    }
    put(lane, block, ticket);
}

void idle_add_fresh(struct lane *lane, struct block *block) {
    struct pool *pool = lane->pool;
    struct range *range = &region_of(block)->range;
    range->used_bytes = larger(range->used_bytes, block_end(block) - range->base);
    pool->reserved += block->size;
    account_raise(pool->account, COUNT_RESERVED, block->size);
    idle_add_unused(lane, block, lane->timeline ? timeline_latest(lane->timeline) : 0);
}

struct block *idle_take(struct pool *pool, struct block *first, uintptr_t address, size_t size) {
    assert(lock_is_held(&pool->account->lock));
    struct span *span = &region_of(first)->span;
    struct spares *spares = &pool->account->spares;
    struct block *block = first;
    while (UNLIKELY(block_end(block) <= address))
        block = block_at(block->after);

    assert(block->state == BLOCK_IDLE && block_address(block) <= address);
    struct lane *lane = lane_of(block);
    uint64_t ticket = block->ticket;
    bins_remove(&lane->idle, block);
    if (UNLIKELY(block_address(block) < address)) {
        struct block *front = block;
        block = span_split(span, spares, front, address - block_address(front));
        put(lane, front, ticket);
    }
    block->reused = lane->timeline;
    while (UNLIKELY(block->size < size)) {
        struct block *after = block_at(block->after);
        assert(after->state == BLOCK_IDLE);
        lane = lane_of(after);
        ticket = after->ticket;
        block->reused |= lane->timeline != NULL;
        bins_remove(&lane->idle, after);
        join(lane, block);
    }
    if (block->size > size)
        put(lane, span_split(span, spares, block, size), ticket);
    block->state = BLOCK_BUSY;
    store_relaxed(&block->claimant, 0);
    return block;
}

struct block *idle_hole_start(const struct lane *own, struct block *block, size_t steps) {
    for (; steps && idle_is_usable(own, block_at(block->before)); steps--)
        block = block_at(block->before);
    return block;
}

/* The idle bytes below the vacant top are the only ones that growth can extend. Keeping them for
 * last keeps the pool small, and makes a warm pool place blocks as it did while it grew. */
static bool is_at_top(const struct lane *grower, const struct block *block) {
    const struct block *after = block_at(block->after);
    bool joined = lane_claims(grower->pool->clean, after, CLAIM_IDLE);
    return block_end(joined ? after : block) == grower->area.top;
}

static inline struct block *find_in(const struct lane *lane, const struct lane *grower, size_t size,
                                    bool *at_top) {
    struct block *block = bins_find(&lane->idle, size, NULL);
    *at_top = block && is_at_top(grower, block);
    bool has_room = *at_top && lane->idle.bytes - block->size >= size;
    struct block *other = has_room ? bins_find(&lane->idle, size, block) : NULL;
    if (!other)
        return block;
    *at_top = false;
    return other;
}

SECOND_PATH static struct block *compare_with_clean(struct lane *own, size_t size,
                                                    struct block *best, bool best_at_top) {
    bool at_top;
    struct block *clean = find_in(own->pool->clean, idle_grower(own), size, &at_top);
    if (!clean || (best && (at_top || (!best_at_top && best->size <= clean->size))))
        return best;
    /* Where the two lanes meet is no true edge of the hole. */
    return idle_hole_start(own, clean, SHORT_WALK);
}

static struct block *find_fit(struct lane *own, size_t room, bool with_clean) {
    const struct lane *clean = own->pool->clean;
    bool at_top;
    struct block *block = find_in(own, idle_grower(own), room, &at_top);
    bool is_exact = block && !at_top && block->size == room;
    return with_clean && !is_exact && clean->idle.bytes >= room && own != clean
               ? compare_with_clean(own, room, block, at_top)
               : block;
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

/* Whether a block of that size should lie at the end of a hole that is several times as large.
 * Two sizes that fill a hole from its two ends can later be freed without stranding pages. */
static bool belongs_at_end(const struct lane *lane, const struct block *hole, size_t size) {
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

/* A block that followed the top would move with each growth, and so could cause another in each
 * turn of a loop. So it follows in steps, which are larger than a growth that no view would save.
 */
enum { STEPS_IN_AREA = 128 };

static uintptr_t steady_end(struct lane *own, const struct block *hole) {
    const struct area *area = &idle_grower(own)->area;
    size_t bytes = area->top - area->floor;
    size_t step = (size_t)1 << log2_floor(larger(bytes / STEPS_IN_AREA, ROOMY_BYTES));
    uintptr_t end = area->floor + round_down(bytes, step);
    return block_end(hole) == area->top && end >= block_address(hole) + hole->size / 2
               ? end
               : block_end(hole);
}

static struct block *take_fit(struct lane *own, const struct request *request, size_t size,
                              bool with_clean) {
    struct pool *pool = own->pool;
    size_t alignment = request->alignment;
    /* The hole that an aligned block leaves has no room to spare, but suits the next such block. */
    struct block *block = find_fit(own, size, with_clean);
    if (UNLIKELY(alignment > BLOCK_GRAIN) && block &&
        round_up(block_address(block), alignment) + size > block_end(block))
        block = find_fit(own, size + alignment - BLOCK_GRAIN, with_clean);
    if (!block || !spares_reserve(&pool->account->spares, RECORDS_PER_TAKE))
        return NULL;
    bool at_end = block->size >= larger(ROOMY_BYTES, ROOMY_HOLE * size) && size >= LEAST_IN_RUN &&
                  own->has_runs && belongs_at_end(own, block, request->size);
    uintptr_t address = round_up(block_address(block), alignment);
    if (at_end)
        address = larger(address, round_down(steady_end(own, block) - size, alignment));
    return idle_take(pool, block, address, size);
}

struct block *idle_take_fit(struct lane *own, const struct request *request, size_t size) {
    return take_fit(own, request, size, true);
}

struct block *idle_take_own_fit(struct lane *own, const struct request *request) {
    return take_fit(own, request, request->size, false);
}
