#include "growth/choose.h"

#include "backing/transport.h"
#include "growth/peers.h"
#include "growth/source.h"
#include "pool/lane.h"
#include "reuse/burial.h"

#include <stdlib.h>

/* Under a lower limit, a page kept for small blocks would be a noticeable part of it. */
#define LEAST_LIMIT_FOR_TWO_POOLS (256 * MIB)

STATIC_LOCK(pools_lock, LOCK_POOLS)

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
    *pool = (struct pool){.account = account, .backing = backing, .context = context, .size = size};
    if (!(pool->clean = lane_create(pool, NULL)) || !(pool->vacant = lane_create(pool, NULL))) {
        free(pool);
        return NULL;
    }
    pool_list(pool);
    return pool;
}

SLOW_PATH static tenure_status find_or_add(struct account *account, const struct backing *backing,
                                           struct context *context, enum pool_size size,
                                           struct pool **pool) {
    slabs_bury_the_dead(account);
    if (account->kind == TENURE_DEVICE)
        peers_note_use(account->device);
    lock_acquire(&pools_lock);
    if (!(*pool = find(account, backing, context, size)))
        *pool = add(account, backing, context, size);
    lock_release(&pools_lock);
    return *pool ? TENURE_OK : fail_bookkeeping();
}

/* Kernels must be able to use a pinned block by its address, unless it only stages copies. */
static tenure_status choose_pinned_flavour(const struct request *request, uint32_t *flavour) {
    if (request->flavour == TENURE_WRITE_COMBINED || request->optional)
        return TENURE_OK;
    bool reach;
    tenure_status status = devices_reach_registered(&reach);
    if (!status && !reach)
        *flavour = FLAVOUR_ALLOCATED;
    return status;
}

tenure_status pool_choose(tenure_kind kind, const struct request *request, struct context *context,
                          struct pool **pool) {
    struct account *account;
    const struct backing *backing;
    int device = request->device == NO_DEVICE && context ? context->device : request->device;
    bool may_be_sent = kind == TENURE_DEVICE && !request->flavour && !request->unsent;
    uint32_t flavour = may_be_sent && transport_needs_classic() ? TENURE_CLASSIC : request->flavour;
    tenure_status status = account_open(kind, device, &account);
    if (!status && kind == TENURE_PINNED)
        status = choose_pinned_flavour(request, &flavour);
    if (status || (status = source_open(account, flavour, device, &backing)))
        return status;
    if (kind == TENURE_DEVICE && request->as_tenant && backing->pages &&
        source_has_classic_tenants(device) &&
        (status = source_open(account, FLAVOUR_FOR_TENANTS, device, &backing)))
        return status;
    if (may_be_sent && backing->pages)
        transport_note_pages();
    if (!backing->slabs)
        context = NULL;
    enum pool_size size = POOL_LARGE;
    if (request->size <= SMALL_BYTES && pool_limit(account) >= LEAST_LIMIT_FOR_TWO_POOLS)
        size = POOL_SMALL;
    else if (request->size > LARGEST_SHARED_SLAB && backing->slabs && kind != TENURE_DEVICE)
        size = POOL_WHOLE;
    *pool = find(account, backing, context, size);
    return LIKELY(*pool) ? TENURE_OK : find_or_add(account, backing, context, size, pool);
}
