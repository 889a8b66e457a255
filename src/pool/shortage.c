#include "pool/shortage.h"

#include "pool/grow.h"
#include "trace/trace.h"

static void begin_message(const struct request *request) {
    const struct account *account = request->pool->account;
    if (account->kind != TENURE_DEVICE)
        error_set("cannot allocate %s of %s memory: ", SIZE_TEXT(request->wish->bytes),
                  kind_name(account->kind));
    else
        error_set("cannot allocate %s on device %d: ", SIZE_TEXT(request->wish->bytes),
                  account->device);
}

static const char *limit_variable(const struct account *account) {
    return option_variable(pool_limit_option(account));
}

tenure_status shortage_refuse(const struct request *request) {
    const struct account *account = request->pool->account;
    size_t capacity = request->pool->backing->capacity;
    begin_message(request);
    if (request->wish->size > capacity)
        error_append("that is more than the %s there is. Check how the size was computed",
                     SIZE_TEXT(capacity));
    else
        error_append("the limit is %s, in whole pages of %s. Raise %s",
                     SIZE_TEXT(pool_limit(account)), SIZE_TEXT(request->pool->backing->granule),
                     limit_variable(account));
    return TENURE_OUT_OF_MEMORY;
}

tenure_status shortage_refuse_tenant(const struct request *request) {
    struct tenant *tenant = request->lease->tenant;
    tenure_tenant_info info = tenant_read(tenant);
    begin_message(request);
    error_append("%s uses %s and has reserved %s, and its own limit is %s. Free memory, or raise "
                 "that limit",
                 owner_name(tenant->owner).text, SIZE_TEXT(info.used_bytes),
                 SIZE_TEXT(info.reserved_bytes), SIZE_TEXT(load_relaxed(&tenant->limit)));
    return TENURE_OUT_OF_MEMORY;
}

static bool is_at_tenants_limit(const struct request *request, size_t headroom) {
    struct tenant *tenant = request_tenant(request);
    if (!tenant || request->unbound)
        return false;
    lock_acquire(&tenant->account->lock);
    uint64_t allowance = tenant_allowance(tenant);
    lock_release(&tenant->account->lock);
    return allowance < smaller(headroom, request->wish->size + request->pool->backing->granule);
}

/* Then no fence finishes, and freeing more would not help. A capture or a full card can make the
 * question fail too, and callers recover from running out of memory, so those do not count. */
static bool driver_refuses(const struct request *request) {
    if (!request->context || request_is_capturing(request))
        return false;
    size_t free_bytes, total_bytes;
    CUresult result = context_read_memory(request->context, &free_bytes, &total_bytes);
    if (result == CUDA_ERROR_INVALID_CONTEXT)
        return load_acquire(&request->context->marker); /* without one, it may be well */
    return result && result != CUDA_ERROR_OUT_OF_MEMORY;
}

tenure_status shortage_explain(const struct request *request) {
    struct account *account = request->pool->account;
    /* With room to spare, the cause is the call that failed, and its message stands. */
    size_t margin = account->kind == TENURE_DEVICE ? request->wish->size + GIB : SMALLEST_PAGE;
    size_t headroom = grow_headroom(request);
    if (is_at_tenants_limit(request, headroom))
        return shortage_refuse_tenant(request);
    if (*error_message() && headroom > request->wish->size + margin)
        return TENURE_OUT_OF_MEMORY;
    tenure_stats stats = pool_read_stats(account);
    size_t capacity = request->pool->backing->capacity;
    bool limited = pool_limit(account) < capacity;
    const struct backing *backing = request->pool->backing;
    size_t free_bytes = backing->free_bytes ? backing->free_bytes(request->context) : capacity;
    size_t outside = excess(excess(capacity, free_bytes), stats.reserved_bytes);

    begin_message(request);
    uint64_t freed = stats.cached_bytes + stats.waiting_bytes;
    if (freed && freed + headroom >= request->wish->size && driver_refuses(request)) {
        error_append("%s has been freed, but cannot be used again: the driver refuses, as it does "
                     "after a kernel fault",
                     SIZE_TEXT(freed));
        return TENURE_DRIVER_ERROR;
    }
    error_append("%s of %s%s is live", SIZE_TEXT(stats.live_bytes), limited ? "the limit of " : "",
                 SIZE_TEXT(limited ? pool_limit(account) : capacity));
    owners_append_largest(account);
    lock_acquire(&account->lock);
    uint64_t annexed = account->annexed_bytes;
    lock_release(&account->lock);
    if (annexed)
        error_append(", of which the in-kernel heap has %s", SIZE_TEXT(annexed));
    if (stats.waiting_bytes)
        error_append(", %s waits for graphs, streams, importers or deferred clean-ups",
                     SIZE_TEXT(stats.waiting_bytes));
    if (stats.cached_bytes)
        error_append(", %s is idle (stranded in partly live pages, or behind running work)",
                     SIZE_TEXT(stats.cached_bytes));
    if (outside)
        error_append(", %s is outside Tenure", SIZE_TEXT(outside));
    if (request_is_capturing(request))
        error_append(". A capture cannot wait for memory: before it begins, call "
                     "tenure_synchronize(TENURE_STREAM_UNKNOWN)");
    error_append(". Free memory%s%s", limited ? ", or raise " : ", or use smaller batches",
                 limited ? limit_variable(account) : "");
    if (!trace_is_on() && stats.live_bytes)
        error_append(". Run under `tenure run -o FILE` to see which lines hold it");
    return TENURE_OUT_OF_MEMORY;
}
