#include "pool/pool.h"

#include "pool/lane.h"
#include "pool/slab.h"
#include "pool/source.h"

#include <stdlib.h>

/* Under a lower limit, a page kept for small blocks would be a noticeable part of it. */
#define LEAST_LIMIT_FOR_TWO_POOLS (256 * MIB)

STATIC_LOCK(pools_lock, LOCK_REGISTRY)
static _Atomic(struct pool *) pools_of[ACCOUNT_COUNT];

struct pool *pool_first(const struct account *account) {
    return load_acquire(&pools_of[account->number]);
}

struct pool *pool_next(const struct pool *pool) {
    return load_acquire(&pool->next);
}

enum option pool_limit_option(const struct account *account) {
    switch (account->kind) {
    case TENURE_DEVICE:
        return OPTION_DEVICE_LIMIT;
    case TENURE_HOST:
        return OPTION_HOST_LIMIT;
    case TENURE_PINNED:
        return OPTION_PINNED_LIMIT;
    default:
        return OPTION_COUNT;
    }
}

uint64_t pool_limit(const struct account *account) {
    enum option option = pool_limit_option(account);
    return option == OPTION_COUNT ? NO_LIMIT : option_value(option);
}

uint64_t pool_allowance(const struct account *account) {
    return excess(pool_limit(account), account->reserved - account->lost);
}

static struct pool *find(const struct account *account, const struct backing *backing,
                         const struct context *context, enum pool_size size) {
    struct pool *pool = pool_first(account);
    while (pool && (pool->backing != backing || load_acquire(&pool->context) != context ||
                    pool->size != size))
        pool = pool_next(pool);
    return pool;
}

static struct pool *add(struct account *account, const struct backing *backing,
                        struct context *context, enum pool_size size) {
    /* The pool of a dead context holds nothing that died with it, and can serve the next. */
    struct pool *pool = context ? find(account, backing, NULL, size) : NULL;
    if (pool) {
        store_release(&pool->context, context);
        return pool;
    }
    if (!(pool = calloc(1, sizeof *pool)))
        return NULL;
    *pool = (struct pool){.account = account,
                          .backing = backing,
                          .context = context,
                          .size = size,
                          .next = pool_first(account)};
    if (!(pool->clean = lane_create(pool, NULL)) || !(pool->vacant = lane_create(pool, NULL))) {
        free(pool);
        return NULL;
    }
    store_release(&pools_of[account->number], pool);
    return pool;
}

SLOW_PATH static tenure_status find_or_add(struct account *account, const struct backing *backing,
                                           struct context *context, enum pool_size size,
                                           struct pool **pool) {
    slabs_bury_the_dead(account);
    lock_acquire(&pools_lock);
    if (!(*pool = find(account, backing, context, size)))
        *pool = add(account, backing, context, size);
    lock_release(&pools_lock);
    return *pool ? TENURE_OK : fail_bookkeeping();
}

tenure_status pool_open(tenure_kind kind, const struct wish *wish, struct context *context,
                        struct pool **pool) {
    struct account *account;
    const struct backing *backing;
    int device = wish->device == NO_DEVICE && context ? context->device : wish->device;
    tenure_status status = account_open(kind, device, &account);
    if (status || (status = source_open(account, wish->flavour, device, &backing)))
        return status;
    if (!backing->slabs)
        context = NULL;
    enum pool_size size = POOL_LARGE;
    if (wish->size <= SMALL_BYTES && pool_limit(account) >= LEAST_LIMIT_FOR_TWO_POOLS)
        size = POOL_SMALL;
    else if (wish->size > LARGEST_SHARED_SLAB && backing->slabs && kind != TENURE_DEVICE)
        size = POOL_WHOLE;
    *pool = find(account, backing, context, size);
    return LIKELY(*pool) ? TENURE_OK : find_or_add(account, backing, context, size, pool);
}

static tenure_stats read_stats(struct account *account) {
    tenure_stats stats = account_read(account);
    for (struct pool *pool = pool_first(account); pool; pool = pool_next(pool)) {
        for (struct lane *lane = lane_first(pool); lane; lane = lane->next) {
            if (!lane->reuses || lane_is_held_by_graph(lane)) {
                stats.cached_bytes -= lane_idle_bytes(lane);
                stats.waiting_bytes += lane_idle_bytes(lane);
            }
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
    stats.live_bytes -= account->annexed_bytes;
    stats.reserved_bytes -= account->annexed_bytes;
    stats.live_blocks -= account->annexed_blocks;
    stats.allocations -= account->annexations;
    lock_release(&account->lock);
    return stats;
}
