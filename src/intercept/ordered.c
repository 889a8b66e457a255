/* The hooks on stream-ordered allocations and frees. Those of a default pool have Tenure's own
 * rules. */
#include "intercept/alloc.h"
#include "intercept/attach.h"
#include "intercept/counted.h"
#include "intercept/default_pool.h"
#include "intercept/free.h"
#include "intercept/gauge.h"
#include "intercept/library.h"
#include "intercept/pledge.h"
#include "order/capture.h"
#include "order/stream.h"
#include "order/watch.h"
#include "pool/pool.h"

/* Tenure would find a context for a default stream, where the driver has an error to give. */
static bool has_context(CUstream stream) {
    unsigned long long id;
    return !stream_is_implicit(stream) ||
           (stream != TENURE_STREAM_UNKNOWN && !cuda.context_id(NULL, &id));
}

static bool is_in_capture(CUstream stream) {
    return watch_sees_capture(NULL) && capture_involves(stream ? stream : CU_STREAM_LEGACY);
}

/* A call on the legacy stream comes after all blocking streams' work and before their next, so a
 * block can pass from one of them to another with nothing else between. An event has that effect.
 */
SLOW_PATH static void order_blocking_streams(void) {
    struct stream legacy;
    if (!stream_recall(NULL, &legacy)) {
        struct context *context;
        if (context_current(&context) || !context || stream_open(NULL, context, &legacy)) {
            cuda.stream_synchronize(CU_STREAM_LEGACY);
            return;
        }
    }
    if (!timeline_tie(legacy.timeline, legacy.key))
        cuda.stream_synchronize(CU_STREAM_LEGACY);
}

/* `device` is that of the pool, or NO_DEVICE for the stream's. Returns whether `result` is final.
 */
static bool serve(const void *caller, CUdeviceptr *block, size_t bytes, int device, CUstream stream,
                  CUresult *result) {
    struct manner manner = {
        .library = library_of(caller, trace_may_be_on() ? EXACTLY : AS_LAST_TIME), .ordered = true};
    struct request request = request_as_driver(bytes, device);
    tenure_status status = alloc_for(manner, TENURE_DEVICE, stream, &request);
    if (LIKELY(!status))
        *block = request.address;
    if (!status && stream_is_legacy(stream))
        order_blocking_streams();
    if (UNLIKELY(request.grew) && !status)
        default_pool_after_growth(known_at(request.address).account);
    *result = result_for(status);
    return !status || status == TENURE_OUT_OF_MEMORY;
}

/* Where the memory of a call that is passed on comes from. */
struct source {
    CUmemoryPool pool;
    int device; /* NO_DEVICE if it is not known to be on a card */
    bool is_default;
};

static struct source source_for(CUmemoryPool pool) {
    struct source source = {pool, default_pool_device(pool), true};
    if (source.device == NO_DEVICE) {
        source.is_default = false;
        gauge_find(pool, &source.device);
    }
    return source;
}

static struct source source_of_stream(CUstream stream) {
    struct context *context;
    CUdevice handle;
    CUmemoryPool pool = NULL;
    CUstreamCaptureMode mode = driver_relax();
    if (!cuda.current_pool || stream_context(stream, &context) || !context ||
        cuda.device_get(&handle, context->device) || cuda.current_pool(&pool, handle))
        pool = NULL;
    driver_unrelax(mode);
    return source_for(pool);
}

static bool may_serve(struct source source, CUstream stream) {
    return source.is_default && !(default_pools_restricted() >> source.device & 1) &&
           !is_in_capture(stream);
}

static bool open_pledge(struct pledge *pledge, struct source source, size_t bytes,
                        CUstream stream) {
    *pledge = (struct pledge){0};
    if (source.device == NO_DEVICE)
        return true;
    bool for_graph = is_in_capture(stream);
    gauge_add(for_graph ? NULL : source.pool, source.device);
    if (for_graph)
        return pledge_open_for_graph(pledge, source.device, bytes);
    struct account *account = limited_account(TENURE_DEVICE, source.device);
    bool limited = account && pool_limit(account) != NO_LIMIT;
    size_t spare = limited ? gauge_spare_bytes(source.pool) : 0;
    return pledge_open_beside_pools(pledge, TENURE_DEVICE, source.device, excess(bytes, spare)) ||
           (gauges_trim(source.device) &&
            pledge_open_beside_pools(pledge, TENURE_DEVICE, source.device, bytes));
}

static CUresult outcome(const void *caller, struct source source, size_t bytes, CUresult result) {
    if (result != CUDA_ERROR_OUT_OF_MEMORY)
        return result;
    struct manner manner = {.library = library_of(caller, EXACTLY), .ordered = true};
    return counted_outcome(manner, TENURE_DEVICE, source.device, bytes, result);
}

SLOW_PATH static CUresult alloc_after_a_look(alloc_async_call *pass_on, const void *caller,
                                             CUdeviceptr *block, size_t bytes, CUstream stream,
                                             bool tried) {
    struct source source = source_of_stream(stream);
    struct pledge pledge;
    CUresult result;
    if (!tried && may_serve(source, stream) &&
        serve(caller, block, bytes, NO_DEVICE, stream, &result))
        return result;
    if (!open_pledge(&pledge, source, bytes, stream))
        return outcome(caller, source, bytes, CUDA_ERROR_OUT_OF_MEMORY);
    size_t expected = gauge_begin_growth(source.pool, &pledge);
    do
        result = pass_on(block, bytes, stream);
    while (pledge_retry(&pledge, result));
    gauge_end_growth(source.pool, expected);
    pledge_close(&pledge);
    return outcome(caller, source, bytes, result);
}

FAST_PATH CUresult hook_alloc_async(alloc_async_call *pass_on, const void *caller,
                                    CUdeviceptr *block, size_t bytes, CUstream stream) {
    if (UNLIKELY(!block || !bytes || !has_context(stream)))
        return pass_on(block, bytes, stream);
    CUresult result;
    bool usual = !gauges_have_pools() && !default_pools_restricted() && !is_in_capture(stream);
    return LIKELY(usual && serve(caller, block, bytes, NO_DEVICE, stream, &result))
               ? result
               : alloc_after_a_look(pass_on, caller, block, bytes, stream, usual);
}

CUresult hook_alloc_from_pool(alloc_from_pool_call *pass_on, const void *caller, CUdeviceptr *block,
                              size_t bytes, CUmemoryPool pool, CUstream stream) {
    if (UNLIKELY(!block || !bytes || !has_context(stream)))
        return pass_on(block, bytes, pool, stream);
    struct source source = source_for(pool);
    struct pledge pledge;
    CUresult result;
    if (LIKELY(may_serve(source, stream) &&
               serve(caller, block, bytes, source.device, stream, &result)))
        return result;
    if (!open_pledge(&pledge, source, bytes, stream))
        return outcome(caller, source, bytes, CUDA_ERROR_OUT_OF_MEMORY);
    size_t expected = gauge_begin_growth(source.pool, &pledge);
    do
        result = pass_on(block, bytes, pool, stream);
    while (pledge_retry(&pledge, result));
    gauge_end_growth(source.pool, expected);
    pledge_close(&pledge);
    return outcome(caller, source, bytes, result);
}

static CUresult free_in_order(uintptr_t address, uint64_t generation, CUstream stream) {
    inside_driver_call = true;
    tenure_status status = observe_free(address, generation, stream);
    inside_driver_call = false;
    return status ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

SLOW_PATH static CUresult free_after_a_look(free_async_call *pass_on, CUdeviceptr block,
                                            CUstream stream) {
    /* Only a graph's own blocks can be freed in it, and the driver says so. */
    if (!block || !has_context(stream) || is_in_capture(stream))
        return pass_on(block, stream);
    struct known known = known_at(block);
    if (known.is == THE_DRIVERS || known.is == PASSED_ON) {
        struct pledge pledge = free_begin_passing_on(&known, block);
        return free_end_passing_on(&known, block, &pledge, pass_on(block, stream));
    }
    bool whole = known.is == IN_THE_HEAP || (known.is != IN_NO_BLOCK && known.start == block);
    if (whole && known.is != IMPORTED && known.account->kind == TENURE_DEVICE)
        return free_in_order(block, known.is == IN_THE_HEAP ? ANY_GENERATION : known.generation,
                             stream);
    observe_wrong_free(block, whole);
    return whole && known.account->kind == TENURE_MANAGED ? CUDA_ERROR_NOT_SUPPORTED
                                                          : CUDA_ERROR_INVALID_VALUE;
}

/* An address that starts a block of a device's pools is never the driver's. Accounts of devices
 * come first. */
static bool is_surely_served(uintptr_t address) {
    for (struct account *each = account_first(); each && each->kind == TENURE_DEVICE;
         each = account_next(each))
        if (index_find(&each->index, address))
            return true;
    return false;
}

FAST_PATH CUresult hook_free_async(free_async_call *pass_on, CUdeviceptr block, CUstream stream) {
    bool usual = is_surely_served(block) && !ranges_may_nest() && !is_in_capture(stream);
    return LIKELY(usual) ? free_in_order(block, ANY_GENERATION, stream)
                         : free_after_a_look(pass_on, block, stream);
}
