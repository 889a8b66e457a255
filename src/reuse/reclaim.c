#include "reuse/reclaim.h"

#include "base/nvtx.h"
#include "driver/quiesce.h"
#include "pool/cache.h"
#include "pool/region.h"
#include "pool/run.h"
#include "reuse/plot.h"
#include "reuse/waiting.h"

static bool concerns(const struct tenant *asked, const struct lane *lane) {
    return lane->tenant && (!asked || lane->tenant == asked);
}

enum recents { FORGET_RECENT, KEEP_RECENT };

/* Brings all of their idle bytes into the bins, and says whether they have freed anything. */
static bool gather(struct account *account, const struct tenant *tenant, enum recents recents) {
    for (struct pool *pool = pool_first(account); pool; pool = pool_next(pool))
        waiting_collect_graphs(pool);
    bool any = false;
    lock_acquire(&account->lock);
    for (struct pool *pool = pool_first(account); pool; pool = pool_next(pool)) {
        for (struct lane *lane = lane_first(pool); lane; lane = lane->next) {
            if (!concerns(tenant, lane))
                continue;
            cache_flush(lane);
            runs_end(lane);
            if (recents == FORGET_RECENT)
                recent_forget(&lane->recent, account);
            any |= (lane->has_plots ? lane->spent_bytes : lane->idle.bytes) || lane->tenant->away;
        }
    }
    lock_release(&account->lock);
    return any;
}

static bool is_idle(const struct pool *pool, block_id id) {
    return block_at(id)->state == BLOCK_IDLE && lane_of(block_at(id)) != pool->vacant;
}

/* With the idle blocks around it, whoever's they are. */
static bool spans_a_page(const struct pool *pool, const struct block *block) {
    const struct block *first = block, *last = block;
    while (is_idle(pool, first->before))
        first = block_at(first->before);
    while (is_idle(pool, last->after))
        last = block_at(last->after);
    if (!pool_maps_pages(pool))
        return !first->before && !last->after;
    struct extent hole = {block_address(first), block_end(last)};
    return extent_bytes(region_whole_pages(region_of(block), hole));
}

static bool has_idle_page(const struct lane *lane) {
    struct block *block = bins_first(&lane->idle);
    while (block &&
           ((lane->has_plots && !plot_is_spent(block)) || !spans_a_page(lane->pool, block)))
        block = bins_next(&lane->idle, block);
    return block;
}

bool reclaim_would_release(struct tenant *tenant) {
    struct account *account = tenant->account;
    if (!gather(account, tenant, FORGET_RECENT))
        return false;
    lock_acquire(&account->growth);
    lock_acquire(&account->lock);
    bool would = tenant->away;
    for (struct pool *pool = pool_first(account); pool; pool = pool_next(pool))
        for (struct lane *lane = lane_first(pool); lane && !would; lane = lane->next)
            would = concerns(tenant, lane) && has_idle_page(lane);
    lock_release(&account->lock);
    lock_release(&account->growth);
    return would;
}

bool reclaim_by(struct account *account, struct tenant *tenant, wait_for_devices *wait) {
    assert(holds_no_lock_from(LOCK_GUARD));
    if (!gather(account, tenant, FORGET_RECENT))
        return false;
    nvtx_begin("reclaim");
    bool ended = leases_end_term(account, tenant, wait);
    for (struct pool *pool = pool_first(account); pool && ended; pool = pool_next(pool)) {
        waiting_collect(pool, QUEUES_ONLY, NULL, STREAMS_ONLY);
        for (struct lane *lane = lane_first(pool); lane; lane = lane->next)
            if (concerns(tenant, lane))
                waiting_clean_finished(lane);
    }
    nvtx_end();
    return ended;
}

bool reclaim(struct account *account, struct tenant *tenant) {
    return reclaim_by(account, tenant, quiesce);
}

static void yield_spent_plots(struct pool *pool) {
    lock_acquire(&pool->account->lock);
    for (struct tenant *tenant = tenant_first(pool->account); tenant; tenant = tenant->next) {
        for (struct lease *lease = load_acquire(&tenant->leases); lease; lease = lease->next) {
            struct lease *for_graphs = load_acquire(&lease->for_graphs);
            struct lane *plots = for_graphs ? lane_find(pool, &for_graphs->timeline) : NULL;
            struct lane *own = plots ? lane_find(pool, &lease->timeline) : NULL;
            if (own)
                plots_yield_spent(plots, own);
        }
    }
    lock_release(&pool->account->lock);
}

static void count_holds(struct account *account, int change) {
    lock_acquire(&account->lock);
    account->recent_holds += (unsigned)change;
    lock_release(&account->lock);
}

/* No ticket finishes, or a recent block that waits for another stream would come back clean. */
bool reclaim_older(struct account *account, wait_for_devices *wait) {
    assert(holds_no_lock_from(LOCK_GUARD));
    /* A library's own pool ends with its context. */
    if (!gather(account, NULL, context_may_live_on(account->device) ? KEEP_RECENT : FORGET_RECENT))
        return false;
    nvtx_begin("reclaim");
    count_holds(account, 1);
    uint64_t covered = leases_wait(account, NULL, wait);
    for (struct pool *pool = pool_first(account); pool && covered; pool = pool_next(pool)) {
        if (!pool_maps_pages(pool))
            continue;
        waiting_collect(pool, QUEUES_ONLY, NULL, STREAMS_ONLY);
        yield_spent_plots(pool);
        for (struct lane *lane = lane_first(pool); lane; lane = lane->next)
            if (lane->tenant && !lane->has_plots)
                waiting_clean_older(lane, covered);
    }
    count_holds(account, -1);
    nvtx_end();
    return covered;
}
