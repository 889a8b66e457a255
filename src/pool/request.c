#include "pool/request.h"

#include "pool/cache.h"
#include "pool/run.h"
#include "pool/slab.h"
#include "pool/view.h"

void request_grant_block(struct lane *lane, struct block *block, struct wish *wish,
                         const struct context *context, fence_id fences) {
    ledger_grant(block, wish, context, lane->account);
    account_add(lane->account, block);
    block->fences = fences;
    block->state = BLOCK_TAKEN;
    bool cacheable = block->size <= lane->largest_cached && !fences;
    lane_claim(lane, block, cacheable ? CLAIM_CACHEABLE : CLAIM_NONE);
}

static void grant(struct request *request, struct lane *own, struct block *block) {
    struct lane *home = request->lease ? lane_for(own->pool, &request->lease->timeline) : own;
    index_insert(&own->account->index, block);
    request_grant_block(home, block, request->wish, request->context, request->fences);
    request->fences = 0;
    struct tenant *tenant = request_tenant(request);
    tenants_lose_clean(own->account, tenant,
                       excess(request->clean_bytes, lane_idle_bytes(own->pool->clean)));
    if (tenant)
        tenant->admitted -= request->admitted;
    request->admitted = 0;
}

void request_grant(struct request *request, struct lane *own, struct block *block) {
    if (block->size > request->wish->size)
        run_begin(own, block, request->wish->size);
    grant(request, own, block);
}

struct lane *request_lane(struct request *request, struct pool *pool) {
    request->clean_bytes = lane_idle_bytes(pool->clean);
    struct lane *own = request->ordered ? lane_for(pool, request_timeline(request)) : NULL;
    if (!own)
        return pool->clean;
    /* In this order: a flush can bring in blocks of a stream that the timeline was rebound to. */
    cache_flush(own);
    return own->tenant || stream_is_bound(&request->stream) ? own : pool->clean;
}

static struct block *take_across_blocks(struct lane *own, const struct request *request,
                                        enum effort effort) {
    const struct wish *wish = &request->sought;
    struct holes holes;
    holes_find_largest(own, &holes);
    struct block *block = holes_take(own, &holes, wish);
    if (!block && effort == EXHAUSTIVE)
        block = holes_take_any(own, wish);
    if (!block && wish->size > SMALLEST_PAGE && wish->alignment <= SMALLEST_PAGE &&
        wish->size == request->wish->size)
        block = view_reuse(own, &holes, wish->size);
    return block;
}

/* The smallest idle slab of the lane with a size in this range, if it beats `best`. */
static struct block *find_whole_slab(const struct lane *lane, size_t least, size_t most,
                                     struct block *best) {
    for (struct block *each = bins_first(&lane->idle); each; each = bins_next(&lane->idle, each))
        if (!each->before && !each->after && each->size >= least && each->size <= most &&
            (!best || each->size < best->size))
            best = each;
    return best;
}

static struct block *find_usable_slab(const struct lane *own, size_t least, size_t most) {
    return find_whole_slab(own->pool->clean, least, most, find_whole_slab(own, least, most, NULL));
}

/* Idle slabs are kept, so sizes that creep up would each leave one behind. */
size_t request_slab_bytes(struct request *request, size_t needed) {
    struct pool *pool = request->pool;
    bool outgrown = pool->size == POOL_WHOLE &&
                    find_usable_slab(request_lane(request, pool), needed / 2, needed);
    return outgrown ? (size_t)2 << log2_floor(needed - 1) : needed;
}

/* A far smaller block would keep the whole slab from being given back. There are few such slabs. */
static struct block *take_whole_slab(struct lane *own, const struct wish *wish) {
    size_t room = slab_room_for(own->pool, wish);
    struct block *slab = find_usable_slab(own, room, 2 * room);
    if (!slab || !spares_reserve(&own->account->spares, RECORDS_PER_TAKE))
        return NULL;
    /* The rest stays with the block, so that the slab is whole again in one lane. */
    if (own->tenant && lane_of(slab) != own) {
        bins_remove(&own->pool->clean->idle, slab);
        idle_add(own, slab, timeline_latest(own->timeline));
    }
    return idle_take(own->pool, slab, round_up(block_address(slab), wish->alignment), wish->size);
}

bool request_may_take_clean(const struct request *request) {
    struct tenant *tenant = request->unbound ? NULL : request_tenant(request);
    return !tenant || excess(request->sought.size, tenant_allowance(tenant)) <= tenant->left;
}

static struct block *take_idle(struct lane *own, const struct request *request,
                               enum effort effort) {
    const struct wish *sought = &request->sought;
    if (own->pool->size == POOL_WHOLE)
        return take_whole_slab(own, sought);
    if (!request_may_take_clean(request))
        return own->tenant ? idle_take_own_fit(own, request->wish) : NULL;
    struct block *block = idle_take_fit(own, request->wish, sought->size);
    return block ? block : take_across_blocks(own, request, effort);
}

bool request_take(struct request *request, struct pool *pool, enum effort effort) {
    if (request->lease && !lane_for(pool, &request->lease->timeline))
        return false;
    struct lane *own = request_lane(request, pool);
    struct block *block =
        run_may_hold(own, request->wish->size) ? run_take(own, request->wish) : NULL;
    if (block) {
        grant(request, own, block);
        return true;
    }
    block = take_idle(own, request, effort);
    if (block)
        request_grant(request, own, block);
    return block;
}
