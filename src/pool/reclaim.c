#include "pool/reclaim.h"

#include "base/nvtx.h"
#include "pool/cache.h"
#include "pool/run.h"
#include "pool/waiting.h"

static bool concerns(const struct tenant *asked, const struct lane *lane) {
    return lane->tenant && (!asked || lane->tenant == asked);
}

/* Brings all of their idle bytes into the bins, and says whether they have freed anything. */
static bool gather(struct account *account, const struct tenant *tenant) {
    bool any = false;
    lock_acquire(&account->lock);
    for (struct pool *pool = pool_first(account); pool; pool = pool_next(pool)) {
        for (struct lane *lane = lane_first(pool); lane; lane = lane->next) {
            if (!concerns(tenant, lane))
                continue;
            cache_flush(lane);
            runs_end(lane);
            any |= lane->idle.bytes || lane->tenant->away;
        }
    }
    lock_release(&account->lock);
    return any;
}

bool reclaim(struct account *account, struct tenant *tenant) {
    if (!gather(account, tenant))
        return false;
    nvtx_begin("reclaim");
    bool ended = leases_end_term(account, tenant);
    for (struct pool *pool = pool_first(account); pool && ended; pool = pool_next(pool)) {
        waiting_collect(pool, QUEUES_ONLY, NULL, STREAMS_ONLY);
        for (struct lane *lane = lane_first(pool); lane; lane = lane->next)
            if (concerns(tenant, lane))
                waiting_clean_finished(lane);
    }
    nvtx_end();
    return ended;
}
