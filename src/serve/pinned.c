#include "serve/pinned.h"

#include "backing/host_memory.h"
#include "growth/choose.h"
#include "growth/grow.h"
#include "growth/slab.h"
#include "pool/cache.h"
#include "pool/idle.h"
#include "reuse/reclaim.h"
#include "reuse/waiting.h"
#include "serve/free.h"

/* No pinned block is reused before a fence, which costs ten times what an allocation does. A pool
 * that has needed this many gets room for this many blocks between two, a slab at a time. */
enum { FENCES_BEFORE_GROWTH = 64, BLOCKS_PER_FENCE = 64 };
#define MOST_FOR_ROTATION (64 * MIB)

/* Frees into a cache leave no word, so under a lower cap than this the caches are not used. */
#define LEAST_CAP_FOR_CACHES (4 * MOST_FOR_ROTATION)

/* That of the largest pages that hosts have. */
#define LARGEST_CACHED_ALIGNMENT (64 * KIB)

static bool caches_are_allowed(void) {
    return option_value(OPTION_PINNED_CACHE_LIMIT) >= LEAST_CAP_FOR_CACHES;
}

void pinned_align(struct request *request) {
    static _Atomic size_t known;
    size_t page = load_relaxed(&known);
    if (UNLIKELY(!page))
        store_relaxed(&known, page = host_page_bytes());
    if (request->size >= page)
        request->alignment = larger(request->alignment, page);
}

static size_t read_excess(struct account *account, uint64_t cap) {
    return cap == NO_LIMIT ? 0 : excess(account_stats(account).cached_bytes, cap);
}

static void release_excess(struct account *account, uint64_t cap, enum patience patience) {
    if (patience == WAIT_FOR_FENCES)
        reclaim(account, NULL);
    for (struct pool *pool = pool_first(account); pool; pool = pool_next(pool)) {
        if (patience == WAIT_FOR_FENCES)
            waiting_wait(pool, IDLE_BLOCKS_TOO);
        waiting_collect(pool, IDLE_BLOCKS_TOO, NULL, STREAMS_ONLY);
    }
    grow_release(account, read_excess(account, cap));
    deferred_drain(ONLY_IF_READY, STREAMS_ONLY);
}

static void keep_under(struct account *account, uint64_t cap, enum patience patience) {
    if (!read_excess(account, cap) || !deferred_can_drain())
        return;
    release_excess(account, cap, ONLY_IF_READY);
    if (patience == WAIT_FOR_FENCES && read_excess(account, cap))
        release_excess(account, cap, WAIT_FOR_FENCES);
}

void pinned_obey_cap(struct account *account, enum patience patience) {
    uint64_t cap = option_value(OPTION_PINNED_CACHE_LIMIT);
    store_relaxed(&account->may_exceed_cap, !caches_are_allowed());
    keep_under(account, cap, patience);
    if (read_excess(account, cap))
        store_relaxed(&account->may_exceed_cap, true);
}

/* The system cannot page pinned memory out, and kills a process rather than fail its next malloc.
 * So no more of it lies idle, or waits for work, than the host would have left. */
void pinned_make_room(const struct attempt *attempt) {
    struct account *account = attempt->pool->account;
    pinned_obey_cap(account, WAIT_FOR_FENCES);
    size_t left = excess(host_available_bytes(NO_SWAP), attempt->request->size);
    tenure_stats stats = account_stats(account);
    if (stats.cached_bytes + stats.waiting_bytes > left && !attempt_is_capturing(attempt)) {
        for (struct pool *pool = pool_first(account); pool; pool = pool_next(pool))
            waiting_wait(pool, QUEUES_ONLY);
        keep_under(account, left, WAIT_FOR_FENCES);
    }
}

/* Blocks in a cache count as taken: they are few, and their reuse leaves no time. */
static bool is_idle(const struct region *slab) {
    const struct block *block = span_locate(&slab->span, slab->range.base);
    while (block->state == BLOCK_IDLE && block->after)
        block = block_at(block->after);
    return block->state == BLOCK_IDLE;
}

static bool has_unused_slab(struct account *account, uint64_t before) {
    bool found = false;
    lock_acquire(&account->lock);
    for (struct pool *pool = pool_first(account); pool; pool = pool_next(pool))
        for (const struct region *slab = pool->regions; slab && !found; slab = slab->next)
            found = slab->used_at < before && is_idle(slab);
    lock_release(&account->lock);
    return found;
}

static bool are_all_among(uint64_t devices) {
    unsigned alive = 0, others = 0;
    for (struct context *each = context_first(); each; each = context_next(each)) {
        bool dead = context_is_dead(each);
        alive += !dead;
        others += !dead && !(devices >> each->device & 1);
    }
    return !others || alive == 1;
}

void pinned_release_unused(uint64_t devices) {
    struct account *account = account_at(account_number(TENURE_PINNED, NO_DEVICE));
    uint64_t seconds = smaller(option_value(OPTION_PINNED_IDLE_SECONDS), UINT32_MAX);
    uint64_t before = excess(clock_milliseconds() + 1, 1000 * seconds);
    if (!account || !driver_is_ready() || !has_unused_slab(account, before) ||
        !are_all_among(devices) || !deferred_can_drain())
        return;
    reclaim(account, NULL);
    for (struct pool *pool = pool_first(account); pool; pool = pool_next(pool))
        waiting_collect(pool, IDLE_BLOCKS_TOO, NULL, STREAMS_ONLY);
    grow_release_unused(account, before);
    deferred_drain(ONLY_IF_READY, STREAMS_ONLY);
}

SLOW_PATH tenure_status pinned_finish(struct account *account, struct context *context,
                                      const struct request *request) {
    tenure_status status = slab_revive(request->address, context);
    if (status)
        serve_free(request->address, request->generation, TENURE_STREAM_UNKNOWN);
    else
        pinned_obey_cap(account, ONLY_IF_READY);
    return status;
}

static bool may_use_cache(const struct lane *lane, const struct request *request) {
    return request->size <= lane->largest_cached && request->alignment <= LARGEST_CACHED_ALIGNMENT;
}

/* A block from the clean lane is granted as the stream's, so that its free finds the way back. */
static struct block *take(struct lane *lane, const struct stream *stream, struct request *request) {
    struct account *account = lane->account;
    lock_acquire(&account->lock);
    struct block *block =
        may_use_cache(lane, request) ? cache_take(lane, stream, request, WHEN_FINISHED) : NULL;
    if (!block && (block = idle_take_fit(lane->pool->clean, request, request->size)))
        index_insert(&account->index, block);
    if (block)
        attempt_grant_block(lane, block, request, stream->context, 0);
    lock_release(&account->lock);
    return block;
}

static void note_fence(struct pool *pool, struct context *context, size_t size) {
    size_t wanted = smaller(size * BLOCKS_PER_FENCE, MOST_FOR_ROTATION);
    lock_acquire(&pool->account->lock);
    bool due = pool->reserved < wanted && ++pool->fences % FENCES_BEFORE_GROWTH == 0;
    lock_release(&pool->account->lock);
    if (due)
        grow_ahead(pool, context, smaller(wanted, LARGEST_SHARED_SLAB));
}

/* A shelf that has blocks of this size is kept as it is, and only its fence is asked about. */
static struct block *take_after_poll(struct lane *lane, const struct stream *stream,
                                     struct request *request) {
    bool cacheable = may_use_cache(lane, request);
    uint64_t ticket = cacheable ? cache_next_ticket(lane, request->size) : 0;
    if (ticket)
        timeline_poll(lane->timeline, ticket, STREAMS_ONLY);
    else
        waiting_collect_lane(lane, IDLE_BLOCKS_TOO, STREAMS_ONLY);
    timeline_catch_up(lane->timeline);
    struct block *block = ticket ? cache_try_alloc(lane, stream, request, WHEN_FINISHED) : NULL;
    if (!block)
        block = take(lane, stream, request);
    if (block && cacheable)
        note_fence(lane->pool, stream->context, request->size);
    return block;
}

SLOW_PATH static struct block *take_slowly(struct lane *lane, struct stream stream,
                                           struct request *request) {
    struct block *block = take(lane, &stream, request);
    return block ? block : take_after_poll(lane, &stream, request);
}

SLOW_PATH static struct lane *find_lane(struct stream stream, const struct request *request) {
    struct pool *pool;
    if (!caches_are_allowed() ||
        pool_choose(TENURE_PINNED, request, stream.context, &pool) != TENURE_OK)
        return NULL;
    lock_acquire(&pool->account->lock);
    struct lane *lane = lane_for(pool, stream.timeline);
    lock_release(&pool->account->lock);
    if (lane && !request->flavour)
        lane_show(lane, request->size <= SMALL_BYTES);
    return lane;
}

/* The context is found by its id, since after a reset its slabs are no longer pinned. */
bool pinned_try_alloc(CUstream handle, struct request *request, tenure_status *status) {
    struct stream stream;
    pinned_align(request);
    if (request->device != NO_DEVICE || request->as_tenant || request->size > LARGEST_SHARED_SLAB ||
        deferred_is_due() || !stream_recall(handle, &stream))
        return false;
    struct lane *lane =
        load_acquire(lane_hint(stream.timeline, TENURE_PINNED, request->size <= SMALL_BYTES));
    if (UNLIKELY(!lane || request->flavour || load_relaxed(&lane->account->may_exceed_cap)) &&
        !(lane = find_lane(stream, request)))
        return false;
    struct block *block = may_use_cache(lane, request)
                              ? cache_try_alloc(lane, &stream, request, WHEN_FINISHED)
                              : NULL;
    if (!block && !(block = take_slowly(lane, stream, request)))
        return false;
    bool finished = load_relaxed(&region_of(block)->home) == stream.context &&
                    !load_relaxed(&lane->account->may_exceed_cap);
    *status = LIKELY(finished) ? TENURE_OK : pinned_finish(lane->account, stream.context, request);
    return true;
}
