#include "growth/attempt.h"

#include "growth/slab.h"
#include "pool/cache.h"
#include "pool/run.h"
#include "pool/usage.h"
#include "pool/view.h"
#include "reuse/plot.h"

void attempt_grant_block(struct lane *lane, struct block *block, struct request *request,
                         const struct context *context, fence_id fences) {
    assert(lock_is_held(&lane->account->lock));
    assert(block->state == BLOCK_BUSY || block->state == BLOCK_TAKEN);
    assert(block->size == request->size && block_address(block) % request->alignment == 0);
    assert(block->stitched || region_maps(block));
    ledger_grant(block, request, context);
    if (request_owner(request))
        owner_add(request->owner, block, lane->account, lane_leaves_unlisted(lane, request));
    account_add(lane->account, block);
    if (lane->tenant)
        recent_forget(&lane->recent, lane->account);
    block->fences = fences;
    block->state = BLOCK_TAKEN;
    bool cacheable = block->size <= lane->largest_cached && !fences;
    lane_claim(lane, block, cacheable ? CLAIM_CACHEABLE : CLAIM_NONE);
}

static void grant(struct attempt *attempt, struct lane *own, struct block *block) {
    struct lane *home = attempt->lease ? lane_for(own->pool, &attempt->lease->timeline) : own;
    index_insert(&own->account->index, block);
    attempt_grant_block(home, block, attempt->request, attempt->context, attempt->fences);
    attempt->fences = 0;
    struct tenant *tenant = attempt_tenant(attempt);
    tenants_lose_clean(own->account, tenant,
                       excess(attempt->clean_bytes, lane_idle_bytes(own->pool->clean)));
    if (tenant)
        tenant->admitted -= attempt->admitted;
    attempt->admitted = 0;
}

/* The lane with the plots of the attempt's stream, or NULL. */
static struct lane *find_plots(const struct attempt *attempt, const struct lane *own) {
    if (!attempt->for_graphs || !own->timeline)
        return NULL;
    struct timeline *timeline = &attempt->for_graphs->timeline;
    return attempt_is_capturing(attempt) ? lane_for(own->pool, timeline)
                                         : lane_find(own->pool, timeline);
}

void attempt_grant(struct attempt *attempt, struct lane *own, struct block *block) {
    struct lane *plots = attempt_is_capturing(attempt) ? find_plots(attempt, own) : NULL;
    if (plots)
        plot_create(plots, own, block, &attempt->fences);
    if (block->size > attempt->request->size)
        run_begin(own, block, attempt->request->size);
    grant(attempt, own, block);
}

struct lane *attempt_lane(struct attempt *attempt, struct pool *pool) {
    attempt->clean_bytes = lane_idle_bytes(pool->clean);
    struct lane *own = attempt->ordered ? lane_for(pool, attempt_timeline(attempt)) : NULL;
    if (!own)
        return pool->clean;
    /* In this order: a flush can bring in blocks of a stream that the timeline was rebound to. */
    cache_flush(own);
    return own->tenant || stream_is_bound(&attempt->stream) ? own : pool->clean;
}

static struct block *take_across_blocks(struct lane *own, const struct attempt *attempt,
                                        enum effort effort) {
    const struct request *request = &attempt->sought;
    struct holes holes;
    holes_find_largest(own, &holes);
    struct block *block = holes_take(own, &holes, request);
    if (!block && effort == EXHAUSTIVE)
        block = holes_take_any(own, request);
    if (!block && request->size > SMALLEST_PAGE && request->alignment <= SMALLEST_PAGE &&
        request->size == attempt->request->size)
        block = view_reuse(own, &holes, request->size);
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
size_t attempt_slab_bytes(struct attempt *attempt, size_t needed) {
    struct pool *pool = attempt->pool;
    bool outgrown = pool->size == POOL_WHOLE &&
                    find_usable_slab(attempt_lane(attempt, pool), needed / 2, needed);
    return outgrown ? (size_t)2 << log2_floor(needed - 1) : needed;
}

/* A far smaller block would keep the whole slab from being given back. There are few such slabs. */
static struct block *take_whole_slab(struct lane *own, const struct request *request) {
    size_t room = slab_room_for(own->pool, request);
    struct block *slab = find_usable_slab(own, room, 2 * room);
    if (!slab || !spares_reserve(&own->account->spares, RECORDS_PER_TAKE))
        return NULL;
    /* The rest stays with the block, so that the slab is whole again in one lane. */
    if (own->tenant && lane_of(slab) != own) {
        bins_remove(&own->pool->clean->idle, slab);
        idle_add(own, slab, timeline_latest(own->timeline));
    }
    return idle_take(own->pool, slab, round_up(block_address(slab), request->alignment),
                     request->size);
}

bool attempt_may_take_clean(const struct attempt *attempt) {
    struct tenant *tenant = attempt->unbound ? NULL : attempt_tenant(attempt);
    return !tenant || excess(attempt->sought.size, tenant_allowance(tenant)) <= tenant->left;
}

static struct block *take_idle(struct lane *own, const struct attempt *attempt,
                               enum effort effort) {
    const struct request *sought = &attempt->sought;
    if (own->pool->size == POOL_WHOLE)
        return take_whole_slab(own, sought);
    if (!attempt_may_take_clean(attempt))
        return own->tenant ? idle_take_own_fit(own, attempt->request) : NULL;
    struct block *block = idle_take_fit(own, attempt->request, sought->size);
    return block ? block : take_across_blocks(own, attempt, effort);
}

static struct block *take_from_plots(struct attempt *attempt, struct lane *own) {
    struct lane *plots = find_plots(attempt, own);
    if (!plots)
        return NULL;
    struct block *block = attempt_is_capturing(attempt)
                              ? plots_take(plots, own, attempt->request, &attempt->fences)
                              : NULL;
    if (!block)
        plots_yield(plots, own, attempt->sought.size);
    return block;
}

bool attempt_take(struct attempt *attempt, struct pool *pool, enum effort effort) {
    assert(lock_is_held(&pool->account->lock));
    if (attempt->lease && !lane_for(pool, &attempt->lease->timeline))
        return false;
    struct lane *own = attempt_lane(attempt, pool);
    struct block *block =
        run_is_due(own, attempt->request->size) ? run_take(own, attempt->request) : NULL;
    if (block || (block = take_from_plots(attempt, own))) {
        grant(attempt, own, block);
        return true;
    }
    block = take_idle(own, attempt, effort);
    if (block)
        attempt_grant(attempt, own, block);
    return block;
}
