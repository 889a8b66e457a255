#include "intercept/default_pool.h"

#include "backing/transport.h"
#include "growth/grow.h"
#include "intercept/attach.h"
#include "intercept/client.h"
#include "intercept/gauge.h"
#include "intercept/surplus.h"

/* The pool has no pages of its own. What it has reserved is the most that it has used since it last
 * gave memory back. Allocations keep only their owners' counts, which are folded in here on demand.
 */
struct counts {
    uint64_t used, used_high, reserved, reserved_high;
};

/* A stream that reuses its own blocks seldom has so many times more freed than all have live. */
enum { PILE_OVER_LIVE = 2 };

STATIC_LOCK(counts_lock, LOCK_DEFAULT_POOLS)
static struct counts counts_of[MAX_DEVICES];

static _Atomic(CUmemoryPool) handles[MAX_DEVICES];
static _Atomic uint64_t thresholds[MAX_DEVICES];
static _Atomic uint64_t restricted;

CUmemoryPool default_pool_of(int device) {
    CUmemoryPool pool = NULL;
    CUdevice handle;
    CUstreamCaptureMode mode = driver_relax();
    if (!cuda.default_pool || cuda.device_get(&handle, device) || cuda.default_pool(&pool, handle))
        pool = NULL;
    driver_unrelax(mode);
    store_relaxed(&handles[device], pool);
    return pool;
}

/* The devices that have contexts are asked first, so that the others are usually left alone. */
SLOW_PATH static int ask_for_device(CUmemoryPool pool) {
    int device, count;
    if (gauge_find(pool, &device))
        return device != NO_DEVICE && load_relaxed(&handles[device]) == pool ? device : NO_DEVICE;
    for (const struct context *each = context_first(); each; each = context_next(each))
        if (default_pool_of(each->device) == pool)
            return each->device;
    for (device = device_count(&count) ? 0 : count; device--;)
        if (default_pool_of(device) == pool)
            break;
    return device;
}

int default_pool_device(CUmemoryPool pool) {
    for (int device = 0; pool && device < MAX_DEVICES; device++)
        if (load_relaxed(&handles[device]) == pool)
            return device;
    return pool ? ask_for_device(pool) : NO_DEVICE;
}

uint64_t default_pools_restricted(void) {
    return load_relaxed(&transport_found) ? UINT64_MAX : load_relaxed(&restricted);
}

SLOW_PATH void default_pool_after_growth(struct account *account) {
    transport_look();
    if (!account)
        return;
    lock_acquire(&account->lock);
    uint64_t live = account_read(account).live_bytes;
    uint64_t pile = surplus_idle_bytes(account).behind_work;
    lock_release(&account->lock);
    if (pile > larger(surplus_share(account), PILE_OVER_LIVE * live))
        atomic_fetch_or(&restricted, UINT64_C(1) << account->device);
}

/* Returns the device's counts, up to date, with the lock held. */
static struct counts *lock_counts(int device) {
    struct account *account = account_at(account_number(TENURE_DEVICE, device));
    struct counts *counts = &counts_of[device];
    uint64_t peak = 0;
    lock_acquire(&counts_lock);
    counts->used = 0;
    for (const struct client *each = client_first(); each && account; each = client_next(each)) {
        tenure_stats stats =
            each->manner.ordered ? owner_take_peak(each->owner, account) : (tenure_stats){0};
        counts->used += stats.live_bytes;
        peak += stats.peak_live_bytes;
    }
    if (peak > counts->reserved)
        surplus_take(account, peak - counts->reserved);
    counts->used_high = larger(counts->used_high, peak);
    counts->reserved = larger(counts->reserved, peak);
    counts->reserved_high = larger(counts->reserved_high, peak);
    return counts;
}

/* Returns how much less it has reserved now. */
static size_t shrink(int device, uint64_t kept) {
    struct counts *counts = lock_counts(device);
    size_t bytes = excess(counts->reserved, larger(counts->used, kept));
    counts->reserved -= bytes;
    lock_release(&counts_lock);
    return bytes;
}

void default_pools_obey_thresholds(void) {
    const struct client *client = client_first();
    while (client && !client->manner.ordered)
        client = client_next(client);
    for (struct account *each = account_first(); each && each->kind == TENURE_DEVICE;
         each = account_next(each)) {
        uint64_t threshold = load_relaxed(&thresholds[each->device]);
        size_t bytes = client && threshold < load_relaxed(&each->capacity)
                           ? shrink(each->device, threshold)
                           : 0;
        surplus_after_wait(each, bytes);
    }
}

/* Zero if the attribute is no count. Programs expect a pool to reserve in large steps. */
static uint64_t count_for(const struct counts *counts, CUmemPool_attribute attribute) {
    switch (attribute) {
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
        return counts->used;
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
        return counts->used_high;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
        return round_up(counts->reserved, SMALLEST_PAGE);
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
        return round_up(counts->reserved_high, SMALLEST_PAGE);
    default:
        return 0;
    }
}

CUresult hook_pool_get(pool_get_call *pass_on, CUmemoryPool pool, CUmemPool_attribute attribute,
                       void *value) {
    CUresult result = pass_on(pool, attribute, value);
    int device = result ? NO_DEVICE : default_pool_device(pool);
    if (device == NO_DEVICE)
        return result;
    uint64_t count = count_for(lock_counts(device), attribute);
    if (count)
        *(cuuint64_t *)value += count;
    lock_release(&counts_lock);
    return result;
}

CUresult hook_pool_set(pool_set_call *pass_on, CUmemoryPool pool, CUmemPool_attribute attribute,
                       void *value) {
    CUresult result = pass_on(pool, attribute, value);
    int device = result ? NO_DEVICE : default_pool_device(pool);
    if (device == NO_DEVICE)
        return result;
    if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        store_relaxed(&thresholds[device], *(const cuuint64_t *)value);
    if ((attribute == CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC ||
         attribute == CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES) &&
        !*(const int *)value)
        atomic_fetch_or(&restricted, UINT64_C(1) << device);
    struct counts *counts = lock_counts(device);
    if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH)
        counts->used_high = counts->used;
    if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH)
        counts->reserved_high = counts->reserved;
    lock_release(&counts_lock);
    return result;
}

CUresult hook_pool_trim(pool_trim_call *pass_on, CUmemoryPool pool, size_t kept) {
    CUresult result = pass_on(pool, kept);
    int device = result ? NO_DEVICE : default_pool_device(pool);
    struct account *account =
        device == NO_DEVICE ? NULL : account_at(account_number(TENURE_DEVICE, device));
    if (account)
        surplus_release(account, shrink(device, kept), ALL_THAT_IS_READY);
    gauges_read();
    return result;
}

/* Access that has been given is never taken away again. */
CUresult hook_pool_set_access(pool_set_access_call *pass_on, CUmemoryPool pool,
                              const CUmemAccessDesc *access, size_t count) {
    CUresult result = pass_on(pool, access, count);
    int device = result ? NO_DEVICE : default_pool_device(pool);
    for (size_t i = 0; device != NO_DEVICE && !result && i < count; i++) {
        int peer = access[i].location.id;
        if (access[i].location.type == CU_MEM_LOCATION_TYPE_DEVICE && peer < MAX_DEVICES &&
            access[i].flags != CU_MEM_ACCESS_FLAGS_PROT_NONE && !(device_reach(device) >> peer & 1))
            result = result_for(grow_add_peer(device, peer));
    }
    return result;
}
