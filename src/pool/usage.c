#include "pool/usage.h"

#include "pool/lane.h"

/* A limit on the bytes in use forgives the idle end of a page in the small and the large pool. */
#define PAGE_ENDS (2 * SMALLEST_PAGE)

static tenure_stats read_stats(struct account *account) {
    tenure_stats stats = account_read(account);
    for (struct pool *pool = pool_first(account); pool; pool = pool_next(pool)) {
        for (struct lane *lane = lane_after(pool, NULL); lane; lane = lane_after(pool, lane)) {
            size_t held = lane_held_bytes(lane);
            stats.cached_bytes -= held;
            stats.waiting_bytes += held;
        }
    }
    return stats;
}

tenure_stats pool_read_stats(struct account *account) {
    lock_acquire(&account->lock);
    tenure_stats stats = read_stats(account);
    lock_release(&account->lock);
    return stats;
}

tenure_stats pool_report_stats(struct account *account) {
    lock_acquire(&account->lock);
    tenure_stats stats = read_stats(account);
    stats.live_bytes -= account->heap_bytes;
    stats.reserved_bytes -= account->heap_bytes;
    stats.live_blocks -= account->heap_blocks;
    stats.allocations -= account->heap_allocations;
    lock_release(&account->lock);
    return stats;
}

uint64_t tenant_count(struct tenant *tenant) {
    assert(lock_is_held(&tenant->account->lock));
    struct account *account = tenant->account;
    account_read(account); /* after which the caches stand still */
    uint64_t reserved = owner_used_bytes(tenant->owner, account) + tenant->away;
    uint64_t clean = 0;
    for (struct pool *pool = pool_first(account); pool; pool = pool_next(pool)) {
        clean += lane_idle_bytes(pool->clean);
        for (struct lane *lane = lane_first(pool); lane; lane = lane->next)
            if (lane->tenant == tenant)
                reserved += lane_idle_bytes(lane);
    }
    tenant->left = smaller(tenant->left, clean);
    reserved += tenant->left;
    tenant->peak_reserved = larger(tenant->peak_reserved, reserved);
    store_relaxed(&tenant->overdrawn, reserved > load_relaxed(&tenant->limit));
    return reserved;
}

uint64_t tenant_allowance(struct tenant *tenant) {
    uint64_t limit = load_relaxed(&tenant->limit);
    if (limit == NO_LIMIT)
        return NO_LIMIT;
    uint64_t forgiven = tenant->bound == TENURE_BOUND_USED ? PAGE_ENDS : 0;
    for (const struct pool *pool = pool_first(tenant->account); pool; pool = pool_next(pool))
        forgiven += pool->backing->spills ? pool->backing->granule - SMALLEST_PAGE : 0;
    return excess(smaller(limit, BLOCK_MAX_BYTES) + forgiven, tenant_count(tenant));
}

bool tenant_admit(struct tenant *tenant, size_t bytes, size_t *noted) {
    uint64_t limit = load_relaxed(&tenant->limit);
    if (limit == NO_LIMIT)
        return true;
    lock_acquire(&tenant->account->lock);
    bool room =
        bytes <= excess(limit, owner_used_bytes(tenant->owner, tenant->account) + tenant->admitted);
    tenant->admitted += *noted = room ? bytes : 0;
    lock_release(&tenant->account->lock);
    return room;
}

bool tenant_has_limit(const struct tenant *tenant, tenure_tenant_bound bound) {
    lock_acquire(&tenant->account->lock);
    bool has = load_relaxed(&tenant->limit) != NO_LIMIT && tenant->bound == bound;
    lock_release(&tenant->account->lock);
    return has;
}

void tenant_set_limit(struct tenant *tenant, uint64_t bytes, tenure_tenant_bound bound) {
    lock_acquire(&tenant->account->lock);
    store_relaxed(&tenant->limit, bytes);
    tenant->bound = bound;
    tenant_count(tenant);
    lock_release(&tenant->account->lock);
}

static uint64_t count_idle_blocks(const struct tenant *tenant) {
    uint64_t count = 0;
    for (struct pool *pool = pool_first(tenant->account); pool; pool = pool_next(pool))
        for (struct lane *lane = lane_first(pool); lane; lane = lane->next)
            if (lane->tenant == tenant)
                count += lane->cache.count + lane->idle.count;
    return count;
}

static uint64_t count_held_bytes(const struct tenant *tenant, bool only_for_graphs) {
    uint64_t bytes = 0;
    for (struct pool *pool = pool_first(tenant->account); pool; pool = pool_next(pool))
        for (struct lane *lane = lane_first(pool); lane; lane = lane->next)
            if (lane->tenant == tenant && (lane->has_plots || !only_for_graphs))
                bytes += lane_held_bytes(lane);
    return bytes;
}

tenure_tenant_info tenant_read(struct tenant *tenant) {
    lock_acquire(&tenant->account->lock);
    uint64_t reserved = tenant_count(tenant);
    tenure_tenant_info info = {.size = sizeof info,
                               .used_bytes = owner_used_bytes(tenant->owner, tenant->account),
                               .idle_blocks = count_idle_blocks(tenant),
                               .waiting_bytes = tenant->away + count_held_bytes(tenant, true),
                               .reserved_bytes = reserved,
                               .peak_reserved_bytes = tenant->peak_reserved,
                               .growths = tenant->growths,
                               .releases = tenant->releases,
                               .retries = tenant->retries};
    lock_release(&tenant->account->lock);
    return info;
}

uint64_t tenant_waiting_bytes(struct tenant *tenant) {
    lock_acquire(&tenant->account->lock);
    account_read(tenant->account); /* after which the caches stand still */
    uint64_t bytes = tenant->away + count_held_bytes(tenant, false);
    lock_release(&tenant->account->lock);
    return bytes;
}

void tenant_reset_peak(struct tenant *tenant) {
    lock_acquire(&tenant->account->lock);
    tenant->peak_reserved = tenant_count(tenant);
    lock_release(&tenant->account->lock);
}
