#include "intercept/surplus.h"

#include "order/watch.h"
#include "pool/lane.h"

/* Other processes, and the driver's modules and stacks, cannot ask Tenure for memory. */
enum { SHARE_KEPT = 64 };

/* What is owed may be stranded between live blocks, and a row of small frees need not look each
 * time. */
enum { RETRY_MILLISECONDS = 10 };

static struct surplus {
    _Atomic uint64_t bytes;
    _Atomic uint64_t next_try;
    _Atomic bool behind_work; /* at the last try, so that a wait may have changed something */
} surpluses[ACCOUNT_COUNT];

SLOW_PATH size_t give_back(struct account *account, size_t wanted, enum need need) {
    bool was_inside = inside_driver_call;
    inside_driver_call = true;
    size_t released = trim_some(account, wanted, need);
    inside_driver_call = was_inside;
    return released;
}

uint64_t surplus_share(const struct account *account) {
    return load_relaxed(&account->capacity) / SHARE_KEPT;
}

struct idle_bytes surplus_idle_bytes(struct account *account) {
    struct idle_bytes idle = {0};
    account_read(account); /* after which the caches stand still */
    for (struct pool *pool = pool_first(account); pool; pool = pool_next(pool)) {
        idle.clean += lane_idle_bytes(pool->clean);
        for (struct lane *lane = lane_first(pool); lane; lane = lane->next)
            if (!lane->tenant && !lane_waits_for_graph(lane))
                idle.behind_work += lane_idle_bytes(lane) + lane->queued_bytes;
    }
    return idle;
}

void surplus_add(struct account *account, size_t bytes) {
    atomic_fetch_add(&surpluses[account->number].bytes, bytes);
    store_relaxed(&surpluses[account->number].behind_work, true);
}

void surplus_take(struct account *account, size_t bytes) {
    _Atomic uint64_t *count = &surpluses[account->number].bytes;
    uint64_t seen = load_relaxed(count);
    while (seen && !atomic_compare_exchange_weak(count, &seen, excess(seen, bytes))) {
    }
}

/* Others may have taken the memory meanwhile, and no more is owed than lies idle. */
SLOW_PATH static void pay(struct account *account, uint64_t kept, enum need need) {
    struct surplus *surplus = &surpluses[account->number];
    surplus_take(account, give_back(account, excess(load_relaxed(&surplus->bytes), kept), need));
    lock_acquire(&account->lock);
    struct idle_bytes idle = surplus_idle_bytes(account);
    lock_release(&account->lock);
    surplus_take(account, excess(load_relaxed(&surplus->bytes), idle.clean + idle.behind_work));
    store_relaxed(&surplus->behind_work, idle.behind_work != 0);
    store_relaxed(&surplus->next_try, clock_milliseconds() + RETRY_MILLISECONDS);
}

/* A limit says how much the process may hold. It also makes pages small, and slow to get again. */
static uint64_t most_kept(const struct account *account) {
    uint64_t limit = pool_limit(account);
    return limit < load_relaxed(&account->capacity) ? limit : surplus_share(account);
}

/* It goes down to half of what may be kept, so that the next frees need not release anything. */
void surplus_after_free(struct account *account, size_t bytes) {
    struct surplus *surplus = &surpluses[account->number];
    if (atomic_fetch_add(&surplus->bytes, bytes) + bytes > most_kept(account) &&
        (bytes > SMALL_BYTES || clock_milliseconds() >= load_relaxed(&surplus->next_try)))
        pay(account, most_kept(account) / 2, SPARE_ONLY);
}

void surplus_after_wait(struct account *account, size_t bytes) {
    struct surplus *surplus = &surpluses[account->number];
    if (bytes)
        surplus_add(account, bytes);
    if (load_relaxed(&surplus->behind_work) && load_relaxed(&surplus->bytes) > most_kept(account))
        pay(account, most_kept(account) / 2, PAGES_ONLY);
}

void surplus_release(struct account *account, size_t bytes, enum need need) {
    surplus_add(account, smaller(bytes, BLOCK_MAX_BYTES));
    pay(account, 0, need);
}

void surplus_obey_limit(struct account *account) {
    lock_acquire(&account->lock);
    size_t over = pool_overdraft(account);
    lock_release(&account->lock);
    if (over)
        give_back(account, over, PAGES_ONLY);
}
