#include "pool/alloc.h"

#include "base/options.h"
#include "order/shortcut.h"
#include "pool/cache.h"
#include "pool/grow.h"
#include "pool/idle.h"
#include "pool/observe.h"
#include "pool/pinned.h"
#include "pool/pressure.h"
#include "pool/shortage.h"
#include "pool/slab.h"
#include "pool/waiting.h"

static tenure_status open_for_device(struct request *request, CUstream handle) {
    int device = request->wish->device;
    struct context *context;
    tenure_status status = stream_choose_context(handle, device, &context);
    if (status || (status = stream_open(handle, context, &request->stream)))
        return status;
    /* A stream orders nothing on another device, so a block for that one must be clean. */
    if (device != NO_DEVICE && device != context->device)
        return context_choose(device, &request->context);
    request->context = context;
    request->ordered = request->stream.is != STREAM_UNKNOWN;
    return TENURE_OK;
}

/* The device only says where the memory should lie. */
static tenure_status open_with_context(struct request *request, CUstream handle) {
    CUdevice exists;
    int device = request->wish->device;
    tenure_status status = device == NO_DEVICE ? TENURE_OK : device_handle(device, &exists);
    if (status || (status = stream_choose_context(handle, device, &request->context)))
        return status;
    return stream_open(handle, request->context, &request->stream);
}

/* Host memory needs the stream only to learn of a capture, and creates no context. */
static tenure_status open_for_host(struct request *request, CUstream handle) {
    tenure_status status = options_check();
    if (status || !driver_is_in_use() || stream_context(handle, &request->context) ||
        !request->context)
        return status;
    return stream_open(handle, request->context, &request->stream);
}

static tenure_status join_capture(struct request *request) {
    struct timeline *graph = request->stream.timeline;
    struct fence *fence = fences_add(&request->fences, graph, timeline_latest(graph));
    if (!fence)
        return fail_bookkeeping();
    fence->born = true;
    /* What an earlier graph left in this lane must not merge with the new graph's blocks. */
    lock_acquire(&request->pool->account->lock);
    struct lane *lane = lane_for(request->pool, graph);
    lock_release(&request->pool->account->lock);
    if (lane)
        waiting_collect_lane(lane, IDLE_BLOCKS_TOO, STREAMS_ONLY);
    return TENURE_OK;
}

/* Also shows the fast path the way to the stream's lane. Returns that lane in `own`, or NULL. */
static bool take(struct request *request, struct lane **own) {
    struct pool *pool = request->pool;
    lock_acquire(&pool->account->lock);
    *own = request->ordered ? lane_for(pool, request->stream.timeline) : NULL;
    if (*own && !request->wish->flavour)
        lane_show(*own, request->wish->size <= SMALL_BYTES);
    bool granted = request_take(request, pool, BOUNDED);
    lock_release(&pool->account->lock);
    return granted;
}

static tenure_status serve(struct request *request) {
    struct pool *pool = request->pool;
    uint64_t most = smaller(round_down(pool_limit(pool->account), pool->backing->granule),
                            pool->backing->capacity);
    if (request->wish->size > most)
        return shortage_refuse(request);
    bool optional = request->wish->optional;
    if (!optional)
        deferred_drain_if_due();

    /* Also when there is one already, since that may lead to a context from before a reset. */
    if (request->stream.timeline)
        shortcut_open(&request->stream);
    struct lane *own;
    if (take(request, &own))
        return TENURE_OK;
    bool unknown = request->stream.timeline && request->stream.is == STREAM_UNKNOWN;
    waiting_collect(pool, IDLE_BLOCKS_TOO, own, unknown ? WHOLE_CONTEXTS : STREAMS_ONLY);
    bool may_grow = optional || pressure_obey_waiting_cap(request);
    if (take(request, &own))
        return TENURE_OK;
    if (!may_grow)
        return TENURE_OUT_OF_MEMORY;

    slabs_bury_the_dead(pool->account);
    if (pool->account->kind == TENURE_PINNED && !optional)
        pinned_obey_cap(pool->account, WAIT_FOR_FENCES);
    tenure_status status = grow_to_serve(request, ROOMY);
    return status == TENURE_OUT_OF_MEMORY && !optional ? pressure_serve(request) : status;
}

SLOW_PATH static tenure_status open_and_serve(tenure_kind kind, CUstream handle, struct wish *wish,
                                              bool clean) {
    struct request request = {.wish = wish};
    tenure_status status = kind == TENURE_DEVICE ? open_for_device(&request, handle)
                           : kind == TENURE_HOST ? open_for_host(&request, handle)
                                                 : open_with_context(&request, handle);
    request.ordered &= !clean;
    if (!status)
        status = pool_open(kind, wish, request.context, &request.pool);
    if (!status && request_is_capturing(&request))
        status = join_capture(&request);
    if (!status)
        status = serve(&request);
    if (!status && kind == TENURE_PINNED)
        status = pinned_finish(request.pool->account, request.context, wish);
    if (status && request.pool && kind == TENURE_DEVICE)
        wish->device = request.pool->account->device; /* for the trace */
    fences_clear(&request.fences);
    return status;
}

SLOW_PATH static tenure_status alloc_slowly(tenure_kind kind, CUstream handle, struct wish *wish) {
    return open_and_serve(kind, handle, wish, false);
}

tenure_status pool_alloc_clean(tenure_kind kind, CUstream handle, struct wish *wish) {
    return open_and_serve(kind, handle, wish, true);
}

SECOND_PATH static tenure_status alloc_pinned(CUstream handle, struct wish *wish) {
    tenure_status status;
    return pinned_try_alloc(handle, wish, &status) ? status
                                                   : alloc_slowly(TENURE_PINNED, handle, wish);
}

static bool take_from_lane(struct lane *lane, const struct stream *stream, struct wish *wish) {
    struct account *account = lane->account;
    lock_acquire(&account->lock);
    struct block *block = cache_may_hold(wish) ? cache_take(lane, stream, wish, AT_ONCE) : NULL;
    if (!block && LIKELY(stream_is_bound(stream)) &&
        (block = idle_take_fit(lane, wish->size, wish->alignment)))
        index_insert(&account->index, block);
    if (LIKELY(block))
        request_grant_block(lane, block, wish, stream->context, 0);
    lock_release(&account->lock);
    return block;
}

/* The lane that the stream has used for such a block before, unless the slow path is due. */
static struct lane *usual_lane(const struct stream *stream, const struct wish *wish) {
    struct lane *lane =
        load_acquire(lane_hint(stream->timeline, TENURE_DEVICE, wish->size <= SMALL_BYTES));
    bool usable = lane && !deferred_is_due() &&
                  (wish->device == NO_DEVICE || wish->device == lane->account->device);
    return LIKELY(usable) ? lane : NULL;
}

SECOND_PATH static tenure_status alloc_in_lane(struct lane *lane, struct stream stream,
                                               struct wish *wish) {
    return LIKELY(take_from_lane(lane, &stream, wish))
               ? TENURE_OK
               : alloc_slowly(TENURE_DEVICE, stream.handle, wish);
}

static tenure_status alloc_from(struct lane *lane, const struct stream *stream, struct wish *wish) {
    return cache_may_hold(wish) && cache_try_alloc(lane, stream, wish, AT_ONCE)
               ? TENURE_OK
               : alloc_in_lane(lane, *stream, wish);
}

SECOND_PATH static tenure_status alloc_by_id(CUstream handle, struct wish *wish) {
    struct stream stream;
    struct lane *lane = stream_recall(handle, &stream) ? usual_lane(&stream, wish) : NULL;
    if (!lane)
        return alloc_slowly(TENURE_DEVICE, handle, wish);
    shortcut_open(&stream);
    return alloc_from(lane, &stream, wish);
}

/* A shortcut can lead to a dead context, whose slabs would be gone. */
static tenure_status alloc_by_shortcut(const struct stream *stream, struct wish *wish) {
    struct lane *lane = usual_lane(stream, wish);
    return LIKELY(lane && !lane->mortal) ? alloc_from(lane, stream, wish)
                                         : alloc_by_id(stream->handle, wish);
}

tenure_status pool_alloc_unobserved(tenure_kind kind, CUstream handle, struct wish *wish) {
    if (UNLIKELY(kind != TENURE_DEVICE || wish->flavour))
        return kind == TENURE_PINNED ? alloc_pinned(handle, wish)
                                     : alloc_slowly(kind, handle, wish);
    struct stream stream;
    if (stream_is_legacy(handle))
        return shortcut_to_legacy(&stream) ? alloc_by_shortcut(&stream, wish)
                                           : alloc_by_id(NULL, wish);
    return shortcut_to_promised(handle, &stream) ? alloc_by_shortcut(&stream, wish)
                                                 : alloc_by_id(handle, wish);
}

tenure_status pool_alloc(tenure_kind kind, CUstream handle, struct wish *wish) {
    return UNLIKELY(trace_may_be_on()) ? observe_alloc(kind, handle, wish)
                                       : pool_alloc_unobserved(kind, handle, wish);
}
