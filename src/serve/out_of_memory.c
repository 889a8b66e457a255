#include "serve/out_of_memory.h"

#include "growth/grow.h"
#include "order/watch.h"
#include "pool/usage.h"
#include "trace/trace.h"

static void begin_message(const struct attempt *attempt) {
    const struct account *account = attempt->pool->account;
    if (account->kind != TENURE_DEVICE)
        error_set("cannot allocate %s of %s memory: ", SIZE_TEXT(attempt->request->bytes),
                  kind_name(account->kind));
    else
        error_set("cannot allocate %s on device %d: ", SIZE_TEXT(attempt->request->bytes),
                  account->device);
}

static const char *limit_variable(const struct account *account) {
    return option_variable(pool_limit_option(account));
}

static void advise_on_spilling(const struct attempt *attempt) {
    struct pool *pool = attempt->pool;
    if (pool->account->kind != TENURE_DEVICE || !pool_maps_pages(pool))
        return;
    if (option_value(OPTION_SPILL) == SPILL_OFF) {
        error_append(". `tenure run --spill` lets a job that is too large go on more slowly");
    } else if (pool->backing->spills && watch_is_on()) {
        uint64_t spilled = account_stats(pool->account).spilled_bytes;
        uint64_t room = grow_room_on_host(pool);
        bool limited = spilled + room + pool->backing->granule > option_value(OPTION_SPILL_LIMIT);
        error_append(". %s has been spilled, and %s %s more", SIZE_TEXT(spilled),
                     limited ? "TENURE_SPILL_LIMIT allows" : "the host can spare", SIZE_TEXT(room));
    }
}

tenure_status out_of_memory_too_large(const struct attempt *attempt) {
    const struct account *account = attempt->pool->account;
    size_t capacity = attempt->pool->backing->capacity;
    begin_message(attempt);
    if (attempt->request->size > capacity)
        error_append("that is more than the %s there is. Check how the size was computed",
                     SIZE_TEXT(capacity));
    else
        error_append("the limit is %s, in whole pages of %s. Raise %s",
                     SIZE_TEXT(pool_limit(account)), SIZE_TEXT(attempt->pool->backing->granule),
                     limit_variable(account));
    advise_on_spilling(attempt);
    return TENURE_OUT_OF_MEMORY;
}

tenure_status out_of_memory_for_tenant(const struct attempt *attempt) {
    struct tenant *tenant = attempt->lease->tenant;
    tenure_tenant_info info = tenant_read(tenant);
    begin_message(attempt);
    error_append("%s uses %s and has reserved %s, and its own limit is %s. Free memory, or raise "
                 "that limit",
                 owner_name(tenant->owner).text, SIZE_TEXT(info.used_bytes),
                 SIZE_TEXT(info.reserved_bytes), SIZE_TEXT(load_relaxed(&tenant->limit)));
    return TENURE_OUT_OF_MEMORY;
}

static bool is_at_tenants_limit(const struct attempt *attempt, size_t headroom) {
    struct tenant *tenant = attempt_tenant(attempt);
    if (!tenant || attempt->unbound)
        return false;
    lock_acquire(&tenant->account->lock);
    uint64_t allowance = tenant_allowance(tenant);
    lock_release(&tenant->account->lock);
    return allowance < smaller(headroom, attempt->request->size + attempt->pool->backing->granule);
}

/* Then no fence finishes, and freeing more would not help. A capture or a full card can make the
 * question fail too, and callers recover from running out of memory, so those do not count. */
static bool driver_refuses(const struct attempt *attempt) {
    if (!attempt->context || attempt_is_capturing(attempt))
        return false;
    size_t free_bytes, total_bytes;
    CUresult result = context_read_memory(attempt->context, &free_bytes, &total_bytes);
    if (result == CUDA_ERROR_INVALID_CONTEXT)
        return load_acquire(&attempt->context->marker); /* without one, it may be well */
    return result && result != CUDA_ERROR_OUT_OF_MEMORY;
}

tenure_status out_of_memory_explain(const struct attempt *attempt) {
    struct account *account = attempt->pool->account;
    /* With room to spare, the cause is the call that failed, and its message stands. */
    size_t margin = account->kind == TENURE_DEVICE ? attempt->request->size + GIB : SMALLEST_PAGE;
    size_t headroom = grow_headroom(attempt);
    if (is_at_tenants_limit(attempt, headroom))
        return out_of_memory_for_tenant(attempt);
    if (*error_message() && headroom > attempt->request->size + margin)
        return TENURE_OUT_OF_MEMORY;
    tenure_stats stats = pool_read_stats(account);
    size_t capacity = attempt->pool->backing->capacity;
    bool limited = pool_limit(account) < capacity;
    const struct backing *backing = attempt->pool->backing;
    size_t free_bytes = backing->free_bytes ? backing->free_bytes(attempt->context) : capacity;
    size_t outside =
        excess(excess(capacity, free_bytes), excess(stats.reserved_bytes, stats.spilled_bytes));

    begin_message(attempt);
    uint64_t freed = stats.cached_bytes + stats.waiting_bytes;
    if (freed && freed + headroom >= attempt->request->size && driver_refuses(attempt)) {
        error_append("%s has been freed, but cannot be used again: the driver refuses, as it does "
                     "after a kernel fault",
                     SIZE_TEXT(freed));
        return TENURE_DRIVER_ERROR;
    }
    error_append("%s of %s%s is live", SIZE_TEXT(stats.live_bytes), limited ? "the limit of " : "",
                 SIZE_TEXT(limited ? pool_limit(account) : capacity));
    owners_append_largest(account);
    lock_acquire(&account->lock);
    uint64_t in_heap = account->heap_bytes;
    lock_release(&account->lock);
    if (in_heap)
        error_append(", of which the in-kernel heap has %s", SIZE_TEXT(in_heap));
    if (stats.waiting_bytes)
        error_append(", %s waits for graphs, streams, importers or deferred clean-ups",
                     SIZE_TEXT(stats.waiting_bytes));
    if (stats.cached_bytes)
        error_append(", %s is idle (stranded in partly live pages, or behind running work)",
                     SIZE_TEXT(stats.cached_bytes));
    if (outside)
        error_append(", %s is outside Tenure", SIZE_TEXT(outside));
    if (attempt_is_capturing(attempt))
        error_append(". A capture cannot wait for memory: before it begins, call "
                     "tenure_synchronize(TENURE_STREAM_UNKNOWN)");
    error_append(". Free memory%s%s", limited ? ", or raise " : ", or use smaller batches",
                 limited ? limit_variable(account) : "");
    advise_on_spilling(attempt);
    if (!trace_is_on() && stats.live_bytes)
        error_append(". Run under `tenure run -o FILE` to see which lines hold it");
    return TENURE_OUT_OF_MEMORY;
}
