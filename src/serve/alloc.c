#include "serve/alloc.h"

#include "backing/host_memory.h"
#include "backing/transport.h"
#include "base/options.h"
#include "base/thread.h"
#include "growth/choose.h"
#include "growth/grow.h"
#include "order/capture.h"
#include "order/shortcut.h"
#include "pool/cache.h"
#include "pool/idle.h"
#include "pool/run.h"
#include "pool/usage.h"
#include "reuse/burial.h"
#include "reuse/children.h"
#include "reuse/plot.h"
#include "reuse/waiting.h"
#include "serve/out_of_memory.h"
#include "serve/overflow.h"
#include "serve/pinned.h"
#include "serve/pressure.h"

static tenure_status open_for_device(struct attempt *attempt, CUstream handle) {
    int device = attempt->request->device;
    struct context *context;
    tenure_status status = stream_choose_context(handle, device, &context);
    if (status || (status = stream_open(handle, context, &attempt->stream)))
        return status;
    /* A stream orders nothing on another device, so a block for that one must be clean. */
    if (device != NO_DEVICE && device != context->device)
        return context_choose(device, &attempt->context);
    attempt->context = context;
    attempt->ordered = attempt->stream.is != STREAM_UNKNOWN;
    return TENURE_OK;
}

/* The device only says where the memory should lie. */
static tenure_status open_with_context(struct attempt *attempt, CUstream handle) {
    CUdevice exists;
    int device = attempt->request->device;
    tenure_status status = device == NO_DEVICE ? TENURE_OK : device_handle(device, &exists);
    if (status || (status = stream_choose_context(handle, device, &attempt->context)))
        return status;
    return stream_open(handle, attempt->context, &attempt->stream);
}

/* Host memory needs the stream only to learn of a capture, and creates no context. */
static tenure_status open_for_host(struct attempt *attempt, CUstream handle) {
    tenure_status status = options_check();
    if (status || !driver_is_in_use() || stream_context(handle, &attempt->context) ||
        !attempt->context)
        return status;
    return stream_open(handle, attempt->context, &attempt->stream);
}

static tenure_status join_capture(struct attempt *attempt) {
    struct timeline *graph = attempt->stream.timeline;
    struct fence *fence = fences_add(&attempt->fences, graph, timeline_latest(graph));
    if (!fence)
        return fail_bookkeeping();
    fence->born = true;
    /* What an earlier graph left in this lane must not merge with the new graph's blocks. */
    lock_acquire(&attempt->pool->account->lock);
    struct lane *lane = lane_for(attempt->pool, graph);
    if (lane)
        plots_leave(lane);
    lock_release(&attempt->pool->account->lock);
    if (lane)
        waiting_collect_lane(lane, IDLE_BLOCKS_TOO, STREAMS_ONLY);
    return TENURE_OK;
}

static tenure_status choose_common_pool(struct attempt *attempt) {
    attempt->common_pool = attempt->pool;
    if (LIKELY(!attempt->pool->backing->only_for_tenants))
        return TENURE_OK;
    struct request plain = *attempt->request;
    plain.as_tenant = false;
    plain.unsent = true;
    return pool_choose(TENURE_DEVICE, &plain, attempt->context, &attempt->common_pool);
}

static tenure_status join_tenant(struct attempt *attempt) {
    struct tenant *tenant;
    tenure_status status = tenant_open(attempt->pool->account, attempt->request->owner, &tenant);
    if (status || (status = choose_common_pool(attempt)) ||
        (status = lease_open(tenant, &attempt->stream, attempt->request->bytes, &attempt->lease)))
        return status;
    if (!attempt_is_capturing(attempt)) {
        attempt->ordered = attempt->lease->reuses;
        attempt->for_graphs = load_acquire(&attempt->lease->for_graphs);
    } else if (attempt->ordered) {
        attempt->for_graphs = lease_open_for_graphs(attempt->lease, &attempt->stream);
    }
    return TENURE_OK;
}

/* Shows the fast paths the way to the stream's lane, and returns that lane or NULL. */
static struct lane *show_lane(const struct attempt *attempt) {
    struct pool *pool = attempt->pool;
    const struct request *request = attempt->request;
    struct lane *own = attempt->ordered ? lane_for(pool, attempt_timeline(attempt)) : NULL;
    if (!own || request->flavour || !pool_is_stream_ordered(pool))
        return own;
    lane_show(own, request->size <= SMALL_BYTES);
    /* A free finds the account through the stream's own timeline. */
    struct lane *plain =
        own->tenant ? lane_for(attempt->common_pool, attempt->stream.timeline) : NULL;
    if (plain)
        lane_show(plain, request->size <= SMALL_BYTES);
    return own;
}

static size_t size_to_seek(const struct attempt *attempt, struct lane *own) {
    const struct request *request = attempt->request;
    bool for_run = run_is_due(own, request->size) && request->size % request->alignment == 0 &&
                   !request->optional && !request->guarded && !attempt_is_capturing(attempt);
    return for_run ? run_length(own, request->size) : request->size;
}

static bool take(struct attempt *attempt, struct lane **own) {
    struct pool *pool = attempt->pool;
    lock_acquire(&pool->account->lock);
    *own = show_lane(attempt);
    attempt->sought.size = size_to_seek(attempt, *own ? *own : pool->clean);
    bool granted = attempt_take(attempt, pool, BOUNDED);
    lock_release(&pool->account->lock);
    return granted;
}

static tenure_status grow_or_press(struct attempt *attempt) {
    struct account *account = attempt->pool->account;
    bool optional = attempt->request->optional;
    attempt->request->grew = true;
    slabs_bury_the_dead(account);
    if (account->kind == TENURE_PINNED)
        children_watch();
    if (account->kind == TENURE_PINNED && !optional && !attempt->request->guarded)
        pinned_make_room(attempt);
    attempt->host_room = overflow_under_ceiling(attempt);
    tenure_status status = grow_to_serve(attempt, ROOMY);
    if (status != TENURE_OUT_OF_MEMORY || optional)
        return status;
    attempt->sought.size = attempt->request->size;
    attempt->host_room = 0;
    return overflow_serve(attempt, pressure_serve(attempt));
}

static tenure_status serve(struct attempt *attempt) {
    struct pool *pool = attempt->pool;
    uint64_t limit = pool->backing->passes_limit ? NO_LIMIT : pool_limit(pool->account);
    uint64_t most = smaller(round_down(limit, pool->backing->granule), pool->backing->capacity);
    if (attempt->request->size > most + (pool->backing->spills ? host_total_bytes(NO_SWAP) : 0))
        return out_of_memory_too_large(attempt);
    tenure_status status = attempt->lease ? pressure_admit(attempt) : TENURE_OK;
    if (status)
        return status;
    bool optional = attempt->request->optional;
    if (!optional)
        deferred_drain_if_due();

    /* Also when there is one already, since that may lead to a context from before a reset. */
    if (attempt->stream.timeline)
        shortcut_open(&attempt->stream);
    struct lane *own;
    if (take(attempt, &own))
        return TENURE_OK;
    bool for_any_stream =
        attempt->stream.timeline && attempt->stream.is == STREAM_UNKNOWN && !attempt->lease;
    if (pool->account->kind == TENURE_PINNED)
        children_notice_exits();
    waiting_collect(pool, IDLE_BLOCKS_TOO, own, for_any_stream ? WHOLE_CONTEXTS : STREAMS_ONLY);
    if (attempt->stream.timeline && !attempt->lease)
        timeline_catch_up(attempt->stream.timeline);
    bool may_grow = optional || pressure_obey_waiting_cap(attempt, own);
    if (take(attempt, &own))
        return TENURE_OK;
    return may_grow ? grow_or_press(attempt) : TENURE_OUT_OF_MEMORY;
}

static void count_for_tenant(const struct attempt *attempt) {
    struct tenant *tenant = attempt_tenant(attempt);
    lock_acquire(&tenant->account->lock);
    tenant->admitted -= attempt->admitted;
    tenant->retries += attempt->waited;
    tenant_count(tenant);
    lock_release(&tenant->account->lock);
}

SLOW_PATH static tenure_status open_and_serve(tenure_kind kind, CUstream handle,
                                              struct request *request, bool clean) {
    PUT_OFF_CANCELLING();
    assert(holds_no_lock_from(LOCK_GUARD));
    if (kind == TENURE_PINNED)
        pinned_align(request);
    struct attempt attempt = {.request = request, .sought = *request};
    tenure_status status = kind == TENURE_DEVICE ? open_for_device(&attempt, handle)
                           : kind == TENURE_HOST ? open_for_host(&attempt, handle)
                                                 : open_with_context(&attempt, handle);
    if (!status)
        status = pool_choose(kind, request, attempt.context, &attempt.pool);
    if (!status && request->as_tenant)
        status = join_tenant(&attempt);
    attempt.ordered &= !clean;
    if (!status && attempt_is_capturing(&attempt))
        status = join_capture(&attempt);
    if (!status)
        status = serve(&attempt);
    if (attempt.lease)
        count_for_tenant(&attempt);
    if (!status && kind == TENURE_PINNED)
        status = pinned_finish(attempt.pool->account, attempt.context, request);
    if (status && attempt.pool && kind == TENURE_DEVICE)
        request->device = attempt.pool->account->device; /* for the trace */
    fences_clear(&attempt.fences);
    return status;
}

SLOW_PATH static tenure_status alloc_slowly(tenure_kind kind, CUstream handle,
                                            struct request *request) {
    return open_and_serve(kind, handle, request, false);
}

tenure_status serve_alloc_clean(tenure_kind kind, CUstream handle, struct request *request) {
    return open_and_serve(kind, handle, request, true);
}

SECOND_PATH static tenure_status alloc_pinned(CUstream handle, struct request *request) {
    tenure_status status;
    return pinned_try_alloc(handle, request, &status)
               ? status
               : alloc_slowly(TENURE_PINNED, handle, request);
}

/* What a tenant takes from the clean lane has to be counted, which is for the slow path. */
static struct block *take_idle(struct lane *lane, const struct request *request) {
    if (run_is_due(lane, request->size))
        return run_take(lane, request);
    return lane->tenant ? idle_take_own_fit(lane, request)
                        : idle_take_fit(lane, request, request->size);
}

static bool take_from_lane(struct lane *lane, const struct stream *stream,
                           struct request *request) {
    struct account *account = lane->account;
    lock_acquire(&account->lock);
    struct block *block = cache_suits(request) ? cache_take(lane, stream, request, AT_ONCE) : NULL;
    if (!block && LIKELY(stream_is_bound(stream)) && (block = take_idle(lane, request)))
        index_insert(&account->index, block);
    if (LIKELY(block))
        attempt_grant_block(lane, block, request, stream->context, 0);
    lock_release(&account->lock);
    return block;
}

/* The lane that the stream has used for such a block before, unless the slow path is due. */
static struct lane *usual_lane(const struct stream *stream, const struct request *request) {
    struct timeline *timeline = stream->timeline;
    if (request->as_tenant) {
        struct lease *lease = lease_recall(stream, request->owner);
        if (UNLIKELY(!lease || load_relaxed(&lease->tenant->overdrawn)))
            return NULL;
        timeline = &lease->timeline;
    }
    struct lane *lane =
        load_acquire(lane_hint(timeline, TENURE_DEVICE, request->size <= SMALL_BYTES));
    bool usable = lane && !deferred_is_due() &&
                  (LIKELY(!load_relaxed(&transport_found)) || lane->mortal) &&
                  (request->device == NO_DEVICE || request->device == lane->account->device);
    return LIKELY(usable) ? lane : NULL;
}

/* The stream comes field by field, since a whole copy would stall on the stores that made it. */
SECOND_PATH static tenure_status alloc_in_lane(struct lane *lane, struct request *request,
                                               CUstream handle, struct context *context,
                                               struct timeline *timeline, uint64_t key) {
    struct stream stream = {.handle = handle, .context = context, .timeline = timeline, .key = key};
    return LIKELY(take_from_lane(lane, &stream, request))
               ? TENURE_OK
               : alloc_slowly(TENURE_DEVICE, handle, request);
}

static tenure_status alloc_from(struct lane *lane, const struct stream *stream,
                                struct request *request) {
    return cache_suits(request) && cache_try_alloc(lane, stream, request, AT_ONCE)
               ? TENURE_OK
               : alloc_in_lane(lane, request, stream->handle, stream->context, stream->timeline,
                               stream->key);
}

SECOND_PATH static tenure_status alloc_by_id(CUstream handle, struct request *request) {
    struct stream stream;
    struct lane *lane = stream_recall(handle, &stream) ? usual_lane(&stream, request) : NULL;
    if (!lane)
        return alloc_slowly(TENURE_DEVICE, handle, request);
    shortcut_open(&stream);
    return alloc_from(lane, &stream, request);
}

/* A shortcut can lead to a dead context, whose slabs would be gone. */
static tenure_status alloc_by_shortcut(const struct stream *stream, struct request *request) {
    struct lane *lane = usual_lane(stream, request);
    return LIKELY(lane && !lane->mortal) ? alloc_from(lane, stream, request)
                                         : alloc_by_id(stream->handle, request);
}

tenure_status serve_alloc(tenure_kind kind, CUstream handle, struct request *request) {
    if (UNLIKELY(kind != TENURE_DEVICE || request->flavour))
        return kind == TENURE_PINNED ? alloc_pinned(handle, request)
                                     : alloc_slowly(kind, handle, request);
    struct stream stream;
    if (stream_is_legacy(handle))
        return shortcut_to_legacy(&stream) ? alloc_by_shortcut(&stream, request)
                                           : alloc_by_id(NULL, request);
    return shortcut_to_promised(handle, &stream) && !capture_involves(handle)
               ? alloc_by_shortcut(&stream, request)
               : alloc_by_id(handle, request);
}
