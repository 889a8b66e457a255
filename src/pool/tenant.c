#include "pool/tenant.h"

#include "pool/lane.h"

#include <stdlib.h>

/* A limit on the bytes in use forgives the idle end of a page in the small and the large pool. */
#define PAGE_ENDS (2 * SMALLEST_PAGE)

STATIC_LOCK(tenants_lock, LOCK_REGISTRY)
static _Atomic(struct tenant *) tenants_of[ACCOUNT_COUNT];
_Atomic(struct account *) tenants_likeliest_account;

struct tenant *tenant_first(const struct account *account) {
    return load_acquire(&tenants_of[account->number]);
}

struct tenant *tenant_find(const struct account *account, tenure_owner owner) {
    struct tenant *tenant = tenant_first(account);
    while (tenant && tenant->owner != owner)
        tenant = tenant->next;
    return tenant;
}

tenure_status tenant_open(struct account *account, tenure_owner owner, struct tenant **tenant) {
    if ((*tenant = tenant_find(account, owner)))
        return TENURE_OK;
    lock_acquire(&tenants_lock);
    if (!(*tenant = tenant_find(account, owner)) && (*tenant = malloc(sizeof **tenant))) {
        **tenant = (struct tenant){
            .owner = owner, .account = account, .next = tenant_first(account), .limit = NO_LIMIT};
        store_release(&tenants_of[account->number], *tenant);
        if (account->kind == TENURE_DEVICE)
            store_release(&tenants_likeliest_account, account);
    }
    lock_release(&tenants_lock);
    return *tenant ? TENURE_OK : fail_bookkeeping();
}

uint64_t tenant_count(struct tenant *tenant) {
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
    return excess(smaller(limit, BLOCK_MAX_BYTES) + forgiven, tenant_count(tenant));
}

static size_t lose(struct tenant *tenant, size_t bytes) {
    size_t lost = smaller(tenant->left, bytes);
    tenant->left -= lost;
    return bytes - lost;
}

void tenants_lose_clean(struct account *account, struct tenant *first, size_t bytes) {
    bytes = first ? lose(first, bytes) : bytes;
    for (struct tenant *each = tenant_first(account); each && bytes; each = each->next)
        bytes = lose(each, bytes);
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

tenure_tenant_info tenant_read(struct tenant *tenant) {
    lock_acquire(&tenant->account->lock);
    uint64_t reserved = tenant_count(tenant);
    tenure_tenant_info info = {.size = sizeof info,
                               .used_bytes = owner_used_bytes(tenant->owner, tenant->account),
                               .idle_blocks = count_idle_blocks(tenant),
                               .waiting_bytes = tenant->away,
                               .reserved_bytes = reserved,
                               .peak_reserved_bytes = tenant->peak_reserved,
                               .growths = tenant->growths,
                               .releases = tenant->releases,
                               .retries = tenant->retries};
    lock_release(&tenant->account->lock);
    return info;
}

void tenant_reset_peak(struct tenant *tenant) {
    lock_acquire(&tenant->account->lock);
    tenant->peak_reserved = tenant_count(tenant);
    lock_release(&tenant->account->lock);
}
