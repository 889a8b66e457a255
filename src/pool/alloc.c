#include "pool/alloc.h"

#include "base/options.h"
#include "order/shortcut.h"
#include "pool/cache.h"
#include "pool/children.h"
#include "pool/grow.h"
#include "pool/idle.h"
#include "pool/observe.h"
#include "pool/pinned.h"
#include "pool/pressure.h"
#include "pool/run.h"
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

static tenure_status join_tenant(struct request *request) {
    struct tenant *tenant;
    tenure_status status = tenant_open(request->pool->account, request->wish->owner, &tenant);
    if (status ||
        (status = lease_open(tenant, &request->stream, request->wish->bytes, &request->lease)))
        return status;
    if (!request_is_capturing(request))
        request->ordered = request->lease->reuses;
    return TENURE_OK;
}

/* Shows the fast paths the way to the stream's lane, and returns that lane or NULL. */
static struct lane *show_lane(const struct request *request) {
    struct pool *pool = request->pool;
    const struct wish *wish = request->wish;
    struct lane *own = request->ordered ? lane_for(pool, request_timeline(request)) : NULL;
    if (!own || wish->flavour || !pool_is_stream_ordered(pool))
        return own;
    lane_show(own, wish->size <= SMALL_BYTES);
    /* A free finds the account through the stream's own timeline. */
    struct lane *plain = own->tenant ? lane_for(pool, request->stream.timeline) : NULL;
    if (plain)
        lane_show(plain, wish->size <= SMALL_BYTES);
    return own;
}

static size_t size_to_seek(const struct request *request, struct lane *own) {
    const struct wish *wish = request->wish;
    bool for_run = run_is_due(own, wish->size) && wish->size % wish->alignment == 0 &&
                   !wish->optional && !wish->guarded && !request_is_capturing(request);
    return for_run ? run_length(own, wish->size) : wish->size;
}

static bool take(struct request *request, struct lane **own) {
    struct pool *pool = request->pool;
    lock_acquire(&pool->account->lock);
    *own = show_lane(request);
    request->sought.size = size_to_seek(request, *own ? *own : pool->clean);
    bool granted = request_take(request, pool, BOUNDED);
    lock_release(&pool->account->lock);
    return granted;
}

static tenure_status grow_or_press(struct request *request) {
    struct account *account = request->pool->account;
    bool optional = request->wish->optional;
    slabs_bury_the_dead(account);
    if (account->kind == TENURE_PINNED)
        children_watch();
    if (account->kind == TENURE_PINNED && !optional && !request->wish->guarded)
        pinned_make_room(request);
    tenure_status status = grow_to_serve(request, ROOMY);
    if (status != TENURE_OUT_OF_MEMORY || optional)
        return status;
    request->sought.size = request->wish->size;
    return pressure_serve(request);
}

static tenure_status serve(struct request *request) {
    struct pool *pool = request->pool;
    uint64_t most = smaller(round_down(pool_limit(pool->account), pool->backing->granule),
                            pool->backing->capacity);
    if (request->wish->size > most)
        return shortage_refuse(request);
    tenure_status status = request->lease ? pressure_admit(request) : TENURE_OK;
    if (status)
        return status;
    bool optional = request->wish->optional;
    if (!optional)
        deferred_drain_if_due();

    /* Also when there is one already, since that may lead to a context from before a reset. */
    if (request->stream.timeline)
        shortcut_open(&request->stream);
    struct lane *own;
    if (take(request, &own))
        return TENURE_OK;
    bool for_any_stream =
        request->stream.timeline && request->stream.is == STREAM_UNKNOWN && !request->lease;
    if (pool->account->kind == TENURE_PINNED)
        children_notice_exits();
    waiting_collect(pool, IDLE_BLOCKS_TOO, own, for_any_stream ? WHOLE_CONTEXTS : STREAMS_ONLY);
    if (request->stream.timeline && !request->lease)
        timeline_catch_up(request->stream.timeline);
    bool may_grow = optional || pressure_obey_waiting_cap(request, own);
    if (take(request, &own))
        return TENURE_OK;
    return may_grow ? grow_or_press(request) : TENURE_OUT_OF_MEMORY;
}

static void count_for_tenant(const struct request *request) {
    struct tenant *tenant = request_tenant(request);
    lock_acquire(&tenant->account->lock);
    tenant->admitted -= request->admitted;
    tenant->retries += request->waited;
    tenant_count(tenant);
    lock_release(&tenant->account->lock);
}

SLOW_PATH static tenure_status open_and_serve(tenure_kind kind, CUstream handle, struct wish *wish,
                                              bool clean) {
    if (kind == TENURE_PINNED)
        pinned_align(wish);
    struct request request = {.wish = wish, .sought = *wish};
    tenure_status status = kind == TENURE_DEVICE ? open_for_device(&request, handle)
                           : kind == TENURE_HOST ? open_for_host(&request, handle)
                                                 : open_with_context(&request, handle);
    if (!status)
        status = pool_open(kind, wish, request.context, &request.pool);
    if (!status && wish->as_tenant)
        status = join_tenant(&request);
    request.ordered &= !clean;
    if (!status && request_is_capturing(&request))
        status = join_capture(&request);
    if (!status)
        status = serve(&request);
    if (request.lease)
        count_for_tenant(&request);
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

/* What a tenant takes from the clean lane has to be counted, which is for the slow path. */
static struct block *take_idle(struct lane *lane, const struct wish *wish) {
    if (run_is_due(lane, wish->size))
        return run_take(lane, wish);
    return lane->tenant ? idle_take_own_fit(lane, wish) : idle_take_fit(lane, wish, wish->size);
}

static bool take_from_lane(struct lane *lane, const struct stream *stream, struct wish *wish) {
    struct account *account = lane->account;
    lock_acquire(&account->lock);
    struct block *block = cache_may_hold(wish) ? cache_take(lane, stream, wish, AT_ONCE) : NULL;
    if (!block && LIKELY(stream_is_bound(stream)) && (block = take_idle(lane, wish)))
        index_insert(&account->index, block);
    if (LIKELY(block))
        request_grant_block(lane, block, wish, stream->context, 0);
    lock_release(&account->lock);
    return block;
}

/* The lane that the stream has used for such a block before, unless the slow path is due. */
static struct lane *usual_lane(const struct stream *stream, const struct wish *wish) {
    struct timeline *timeline = stream->timeline;
    if (wish->as_tenant) {
        struct lease *lease = lease_recall(stream, wish->owner);
        if (UNLIKELY(!lease || load_relaxed(&lease->tenant->overdrawn)))
            return NULL;
        timeline = &lease->timeline;
    }
    struct lane *lane = load_acquire(lane_hint(timeline, TENURE_DEVICE, wish->size <= SMALL_BYTES));
    bool usable = lane && !deferred_is_due() &&
                  (wish->device == NO_DEVICE || wish->device == lane->account->device);
    return LIKELY(usable) ? lane : NULL;
}

/* The stream comes field by field, since copying it whole would stall on the stores that made it.
 */
SECOND_PATH static tenure_status alloc_in_lane(struct lane *lane, struct wish *wish,
                                               CUstream handle, struct context *context,
                                               struct timeline *timeline, uint64_t key) {
    struct stream stream = {.handle = handle, .context = context, .timeline = timeline, .key = key};
    return LIKELY(take_from_lane(lane, &stream, wish)) ? TENURE_OK
                                                       : alloc_slowly(TENURE_DEVICE, handle, wish);
}

static tenure_status alloc_from(struct lane *lane, const struct stream *stream, struct wish *wish) {
    return cache_may_hold(wish) && cache_try_alloc(lane, stream, wish, AT_ONCE)
               ? TENURE_OK
               : alloc_in_lane(lane, wish, stream->handle, stream->context, stream->timeline,
                               stream->key);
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
