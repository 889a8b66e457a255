#include "pool/hole.h"

static uintptr_t hole_end(const struct lane *own, const struct block *block, size_t steps) {
    for (; steps && idle_is_usable(own, block_at(block->after)); steps--)
        block = block_at(block->after);
    return block_end(block);
}

static struct hole hole_around(const struct lane *own, struct block *block, size_t steps) {
    struct block *first = idle_hole_start(own, block, steps);
    return (struct hole){first, {block_address(first), hole_end(own, block, steps)}};
}

static void note(struct holes *holes, struct hole hole) {
    for (int i = 0; i < holes->count; i++)
        if (hole.extent.start < holes->hole[i].extent.end &&
            holes->hole[i].extent.start < hole.extent.end)
            return;
    int rank = holes->count++;
    for (; rank > 0 && extent_bytes(holes->hole[rank - 1].extent) < extent_bytes(hole.extent);
         rank--)
        holes->hole[rank] = holes->hole[rank - 1];
    holes->hole[rank] = hole;
}

static void note_largest(const struct lane *own, const struct lane *lane, struct holes *holes) {
    struct block *block = bins_first(&lane->idle);
    for (int left = MAX_HOLES / 2; block && left; left--, block = bins_next(&lane->idle, block))
        note(holes, hole_around(own, block, SHORT_WALK));
}

void holes_find_largest(struct lane *own, struct holes *holes) {
    assert(lock_is_held(&own->account->lock));
    holes->count = 0;
    note_largest(own, own, holes);
    if (own != own->pool->clean)
        note_largest(own, own->pool->clean, holes);
}

static struct block *take(struct lane *own, struct hole hole, uintptr_t address, size_t size) {
    if (address + size > hole.extent.end ||
        !spares_reserve(&own->account->spares, RECORDS_PER_TAKE))
        return NULL;
    return idle_take(own->pool, hole.first, address, size);
}

static struct block *take_aligned(struct lane *own, struct hole hole,
                                  const struct request *request) {
    return take(own, hole, round_up(hole.extent.start, request->alignment), request->size);
}

struct block *holes_take(struct lane *own, const struct holes *holes,
                         const struct request *request) {
    struct block *block = NULL;
    for (int i = holes->count - 1; i >= 0 && !block; i--)
        block = take_aligned(own, holes->hole[i], request);
    return block;
}

/* Each hole is walked once, from its first block. */
static struct block *take_any_from(struct lane *own, struct lane *lane,
                                   const struct request *request) {
    for (struct block *each = bins_first(&lane->idle); each; each = bins_next(&lane->idle, each)) {
        if (idle_is_usable(own, block_at(each->before)))
            continue;
        struct block *block = take_aligned(own, hole_around(own, each, SIZE_MAX), request);
        if (block)
            return block;
    }
    return NULL;
}

struct block *holes_take_any(struct lane *own, const struct request *request) {
    struct lane *clean = own->pool->clean;
    if (own->idle.bytes + clean->idle.bytes < request->size)
        return NULL;
    struct block *block = take_any_from(own, own, request);
    return block || own == clean ? block : take_any_from(own, clean, request);
}

struct block *holes_take_at(struct lane *own, uintptr_t address, size_t size) {
    struct block *first = span_locate(&own->pool->regions->span, address);
    if (!idle_is_usable(own, first))
        return NULL;
    struct hole hole = {first, {address, hole_end(own, first, SIZE_MAX)}};
    return take(own, hole, address, size);
}

/* A tenant's lane takes half of the largest vacant stretch in the upper half of the addresses, and
 * leaves the rest to whoever grows into it from below. Returns the block, or NULL. */
static struct block *find_own_area(const struct pool *pool, size_t bytes, uintptr_t *floor) {
    const struct range *range = &pool->regions->range;
    const struct bins *vacant = &pool->vacant->idle;
    size_t granule = pool->backing->granule;
    uintptr_t middle = range->base + round_down(range->bytes / 2, granule);
    struct block *best = NULL;
    for (struct block *each = bins_first(vacant); each; each = bins_next(vacant, each)) {
        uintptr_t start = block_address(each) + round_down(each->size / 2, granule);
        start = block_address(each) < middle ? middle : start;
        size_t room = excess(block_end(each), start);
        if (room >= bytes && (!best || room > block_end(best) - *floor)) {
            best = each;
            *floor = start;
        }
    }
    return best;
}

/* The lower half is never divided, so that it has room for the largest block. */
static struct block *move_area(struct lane *lane, size_t bytes) {
    uintptr_t floor = 0;
    struct block *vacant = lane->has_area ? find_own_area(lane->pool, bytes, &floor) : NULL;
    if (!vacant) {
        vacant = bins_first(&lane->pool->vacant->idle);
        if (!vacant || vacant->size < bytes)
            return NULL;
        floor = block_address(vacant);
    }
    lane->pool->areas += lane->has_area && !lane->area.top;
    lane->area = (struct area){.floor = floor, .top = floor};
    return vacant;
}

static struct block *vacant_at(const struct pool *pool, uintptr_t top) {
    const struct range *range = &pool->regions->range;
    struct block *block =
        top && top < range->base + range->bytes ? span_locate(&pool->regions->span, top) : NULL;
    return block && lane_claims(pool->vacant, block, CLAIM_IDLE) ? block : NULL;
}

/* Brings the area up to date, and returns the vacant block that its top lies in, or NULL. */
static struct block *find_top(struct lane *lane, size_t bytes) {
    struct area *area = &lane->area;
    struct block *vacant = vacant_at(lane->pool, area->top);
    if (vacant)
        area->top = larger(block_address(vacant), area->floor);
    if (vacant && block_end(vacant) - area->top >= bytes)
        return vacant;
    return move_area(lane, bytes);
}

struct extent holes_gap_at_top(struct lane *own, size_t bytes) {
    struct area *area = &idle_grower(own)->area;
    bool found = find_top(idle_grower(own), bytes);
    return (struct extent){area->top, area->top + (found ? bytes : 0)};
}

/* The target that starts at a vacant address or, if that is its block's first, with the usable
 * bytes just below. */
static struct target target_at(const struct lane *own, struct block *vacant, uintptr_t address,
                               const struct request *request) {
    const struct pool *pool = own->pool;
    size_t granule = pool->backing->granule;
    struct block *block = vacant;
    if (address == block_address(vacant))
        address = block_address(block = idle_hole_start(own, vacant, SIZE_MAX));
    uintptr_t start = round_up(address, request->alignment);
    struct target target = {.extent = {start, start + request->size}};
    for (;; block = block_at(block->after)) {
        if (lane_claims(pool->vacant, block, CLAIM_IDLE)) {
            struct extent gap = {larger(block_address(block), round_down(start, granule)),
                                 smaller(block_end(block), round_up(target.extent.end, granule))};
            if (!target.missing)
                target.gap = gap;
            target.missing += extent_bytes(gap);
        } else if (!idle_is_usable(own, block)) {
            return (struct target){.missing = SIZE_MAX};
        }
        if (block_end(block) >= target.extent.end)
            return target;
    }
}

struct target holes_find_target(struct lane *own, const struct request *request) {
    assert(lock_is_held(&own->account->lock));
    assert(lock_is_held(&own->account->growth));
    struct area *area = &idle_grower(own)->area;
    struct block *top = find_top(idle_grower(own), request->size + request->alignment);
    struct target best =
        top ? target_at(own, top, area->top, request) : (struct target){.missing = SIZE_MAX};
    const struct bins *vacant = &own->pool->vacant->idle;
    for (struct block *each = bins_first(vacant); each; each = bins_next(vacant, each)) {
        struct target target = target_at(own, each, block_address(each), request);
        bool lower = block_address(each) >= area->floor && target.extent.start < best.extent.start;
        if (target.missing < best.missing || (target.missing == best.missing && lower))
            best = target;
    }
    return best;
}
