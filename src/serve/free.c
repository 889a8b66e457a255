#include "serve/free.h"

#include "base/thread.h"
#include "driver/gate.h"
#include "ledger/heap_blocks.h"
#include "order/capture.h"
#include "order/deferred.h"
#include "order/shortcut.h"
#include "order/watch.h"
#include "outside/adopt.h"
#include "pool/cache.h"
#include "reuse/waiting.h"

/* A stream that was promised without the program's knowledge keeps this share of the memory at most
 * behind a fence that has yet to be recorded. */
enum { SHARE_UNRECORDED = 1024 };

/* The block at exactly this address, with its account's lock held; or NULL. */
static struct block *lock_exact(uintptr_t address, uint64_t generation, struct range **range) {
    struct block *block = ledger_lock_block(address, range);
    if (block && UNLIKELY((*range)->nested) && generation != ANY_GENERATION &&
        generation != block_generation(block)) {
        lock_release(&(*range)->account->lock);
        block = ledger_lock_block_beneath(address, range);
    } else if (!block && generation != ANY_GENERATION && UNLIKELY(ranges_may_nest())) {
        block = ledger_lock_block_beneath(address, range);
    }
    if (!block || (ledger_matches(block, address, generation) && !block->in_heap))
        return block;
    lock_release(&(*range)->account->lock);
    return NULL;
}

static struct origin origin_of(const struct block *block, const struct account *account) {
    struct origin origin = {.context = context_at(block->context),
                            .devices = device_reach(account->device)};
    origin.captured = fences_born_in(block->fences, &origin.capture_id);
    /* A block can be freed on another stream before anything has ordered that stream after its
     * allocation. A graph's own fence is on the block already. */
    const struct lane *lane = lane_if_any(block);
    struct timeline *allocating = lane ? lane->timeline : NULL;
    if (lane && lane->tenant)
        origin.lease = allocating;
    else if (block->reused && allocating && timeline_type(allocating) != TIMELINE_GRAPH)
        origin.earlier = allocating;
    return origin;
}

static tenure_status free_absent(uintptr_t address, uint64_t generation, CUstream handle,
                                 bool waited) {
    tenure_status status = TENURE_OK;
    if (ledger_free_in_heap(address, generation, handle, waited, &status) ||
        adopt_free_evicted(address, generation))
        return status;
    return ledger_refuse_free(address, generation);
}

/* The block has gone back to its pool all the same. Releasing an owner cannot know of a kernel's
 * free that has not settled, so only a free by address alone is counted as a mistake. */
static tenure_status refuse_second_side(uintptr_t address, bool by_address_alone) {
    ledger_count_wrong_frees(by_address_alone);
    return fail(TENURE_ALREADY_FREED, "cannot free %p: a kernel has freed it already",
                (void *)address);
}

/* A copy of the block's fences, if the free has to record any of them. For a tenant those are its
 * declared uses, as in the libraries' pools, so that work which is queued later does not hold the
 * block up. */
static fence_id fences_to_record(const struct block *block, fence_id added, CUstream handle) {
    const struct lane *lane = lane_if_any(block);
    fence_id copy = 0;
    if (lane && lane->tenant)
        fences_copy(&copy, block->fences);
    else if (lane && handle == TENURE_STREAM_UNKNOWN &&
             waiting_is_over_cap(lane->pool, block->size))
        fences_copy(&copy, added);
    return copy;
}

static void record_fences(struct pool *pool, fence_id list) {
    for (fence_id each = list; each; each = fence_at(each)->next) {
        const struct fence *fence = fence_at(each);
        bool unknown = timeline_type(fence->timeline) == TIMELINE_CONTEXT;
        if (fence->ticket == TICKET_AT_FREE)
            timeline_cover(fence->timeline, unknown ? WHOLE_CONTEXTS : STREAMS_ONLY);
        else if (unknown)
            waiting_note_overdue(pool, fence);
    }
    fences_clear(&list);
}

/* A fence that is recorded late covers later work too, which may be waiting for the next user of
 * the memory. A program that has promised nothing must not be exposed to that. */
static bool must_not_be_late(const struct timeline *timeline, CUstream named) {
    enum timeline_type type = timeline_type(timeline);
    return load_relaxed(&timeline->watched) ||
           ((type == TIMELINE_CONTEXT || (type == TIMELINE_LEGACY && stream_is_legacy(named))) &&
            inside_driver_call);
}

static void record_early(fence_id list, CUstream named) {
    for (; list; list = fence_at(list)->next) {
        struct timeline *timeline = fence_at(list)->timeline;
        if (must_not_be_late(timeline, named))
            timeline_cover(timeline, WHOLE_CONTEXTS);
    }
}

/* The caller need not have waited for the block's last user, if that was only ordered before it. */
static bool follow_earlier(fence_id *fences, const struct origin *origin) {
    return !origin->earlier ||
           fences_add(fences, origin->earlier, timeline_latest(origin->earlier));
}

/* The block stays live while its fences are made, which needs the driver and so no lock. */
SLOW_PATH static tenure_status free_behind_fences(uintptr_t address, uint64_t generation,
                                                  CUstream handle, bool waited) {
    PUT_OFF_CANCELLING();
    struct range *range;
    struct block *block = lock_exact(address, generation, &range);
    if (!block)
        return free_absent(address, generation, handle, waited);
    struct origin origin = origin_of(block, range->account);
    bool by_address_alone = generation == ANY_GENERATION;
    bool large = block->size > SMALL_BYTES;
    generation = block_generation(block);
    struct pool *pool = lane_if_any(block) ? lane_of(block)->pool : NULL;
    lock_release(&range->account->lock);

    fence_id fences = 0;
    bool safe = waited ? follow_earlier(&fences, &origin) : follow_free(&fences, handle, &origin);
    if (UNLIKELY(watch_is_on()) && !origin.lease && (large || handle == TENURE_STREAM_UNKNOWN))
        record_early(fences, handle);

    if (!(block = lock_exact(address, generation, &range))) {
        fences_clear(&fences);
        return free_absent(address, generation, handle, waited);
    }
    struct account *account = range->account;
    enum offer_state offer = block->offered
                                 ? heap_calls->abandon(account->device, address, by_address_alone)
                                 : OFFER_GONE;
    block->offered = offer != OFFER_GONE;
    fence_id to_record = fences_to_record(block, fences, handle);
    ledger_revoke(block, account);
    fences_fix(block->fences);
    fences_merge(&block->fences, fences);
    account_doubt_cap(account);
    struct deferred *clean_up = range->calls->free(range, block, safe);
    lock_release(&account->lock);
    if (clean_up)
        clean_up->run(clean_up, true);
    record_fences(pool, to_record);
    return offer == OFFER_ANSWERED ? refuse_second_side(address, by_address_alone) : TENURE_OK;
}

static tenure_status free_slowly(uintptr_t address, uint64_t generation, CUstream handle) {
    gate_expect_thread(); /* it may yet launch on a tenant's block: see serve/grace.h */
    return free_behind_fences(address, generation, handle, false);
}

tenure_status serve_free_after_wait(uintptr_t address, uint64_t generation) {
    return free_behind_fences(address, generation, TENURE_STREAM_UNKNOWN, true);
}

/* By the shortcut, a legacy stream's timeline may be a dead context's, whose events are gone. */
SLOW_PATH static void record_now(struct timeline *timeline, CUstream handle) {
    if (stream_is_legacy(handle))
        timeline_cover(timeline, STREAMS_ONLY);
    else
        timeline_mark(timeline, load_relaxed(&timeline->key), handle);
}

/* The account's lock is held. */
SECOND_PATH static bool holds_much(const struct lane *lane) {
    return lane->idle.bytes >
           smaller(lane->pool->backing->capacity, pool_limit(lane->account)) / SHARE_UNRECORDED;
}

/* Falls back on the slow path, which also names a wrong free. */
SECOND_PATH static tenure_status free_into_lane(struct lane *lane, struct block *block,
                                                uintptr_t address, uint64_t generation,
                                                CUstream handle, uint64_t ticket) {
    struct account *account = lane->account;
    bool due = false;
    lock_acquire(&account->lock);
    bool plain = block->state == BLOCK_TAKEN && lane_of(block) == lane && cache_disclaim(block) &&
                 ledger_matches(block, address, generation) && !block->fences && !block->exported &&
                 !block->in_heap && !block->offered;
    if (LIKELY(plain)) {
        ledger_revoke(block, account);
        if (block->size <= lane->largest_cached) {
            cache_put(lane, block, ticket);
        } else {
            account_doubt_cap(account);
            index_remove(&account->index, block);
            waiting_settle(lane, block, ticket);
            due = must_not_be_late(lane->timeline, handle) && holds_much(lane);
        }
    }
    lock_release(&account->lock);
    if (UNLIKELY(due))
        record_now(lane->timeline, handle);
    return LIKELY(plain) ? TENURE_OK : free_slowly(address, generation, handle);
}

struct guess {
    struct lane *lane;
    struct block *block;
};

/* The lane is guessed from the stream, so that finding it overlaps with finding the block. */
static struct guess guess_block(const struct stream *stream, tenure_kind kind, uintptr_t address) {
    struct lane *lane = load_acquire(lane_hint(stream->timeline, kind, kind == TENURE_DEVICE));
    if (UNLIKELY(!lane))
        lane = load_acquire(lane_hint(stream->timeline, kind, kind != TENURE_DEVICE));
    return (struct guess){lane, LIKELY(lane) ? index_find(&lane->account->index, address) : NULL};
}

/* Any stream will do that is not capturing. The block is only a hint, and may be anyone's. */
static tenure_status free_to_tenant(struct block *block, uintptr_t address, uint64_t generation,
                                    CUstream handle) {
    struct lane *lane = lane_of(block);
    if (UNLIKELY(!lane->tenant))
        return free_slowly(address, generation, handle);
    gate_expect_thread();
    uint64_t ticket = atomic_load(&lane->timeline->epoch);
    return lane_claims(lane, block, CLAIM_CACHEABLE) &&
                   cache_try_free(lane, block, address, generation, ticket, AT_ONCE)
               ? TENURE_OK
               : free_into_lane(lane, block, address, generation, handle, ticket);
}

static tenure_status free_guessed(const struct stream *stream, struct guess guess, enum turn turn,
                                  uintptr_t address, uint64_t generation) {
    struct lane *lane = guess.lane;
    bool cacheable = lane_claims(lane, guess.block, CLAIM_CACHEABLE);
    if (!cacheable) {
        lane = lane_of(guess.block);
        if (lane->tenant) {
            /* For the stream that gets this one's handle next: see pool/lease.c. */
            if (stream->is == STREAM_PLAIN)
                stream_try_ticket(stream);
            return free_to_tenant(guess.block, address, generation, stream->handle);
        }
        cacheable = turn == WHEN_FINISHED && lane_claims(lane, guess.block, CLAIM_CACHEABLE);
    }
    uint64_t ticket = LIKELY(lane->timeline == stream->timeline) ? stream_try_ticket(stream) : 0;
    if (UNLIKELY(!ticket))
        return free_slowly(address, generation, stream->handle);
    return cacheable && cache_try_free(lane, guess.block, address, generation, ticket, turn)
               ? TENURE_OK
               : free_into_lane(lane, guess.block, address, generation, stream->handle, ticket);
}

SECOND_PATH static tenure_status free_off_device(struct stream stream, uintptr_t address,
                                                 uint64_t generation) {
    struct guess guess = guess_block(&stream, TENURE_PINNED, address);
    return guess.block ? free_guessed(&stream, guess, WHEN_FINISHED, address, generation)
                       : free_slowly(address, generation, stream.handle);
}

/* Fast for a device or pinned block that was allocated on this stream, and has no other uses. */
static tenure_status free_on(const struct stream *stream, uintptr_t address, uint64_t generation) {
    struct guess guess = guess_block(stream, TENURE_DEVICE, address);
    return LIKELY(guess.block) ? free_guessed(stream, guess, AT_ONCE, address, generation)
                               : free_off_device(*stream, address, generation);
}

static struct block *guess_tenants_block(const struct account *account, uintptr_t address) {
    struct block *block = index_find(&account->index, address);
    return block && lane_of(block)->tenant ? block : NULL;
}

static tenure_status free_on_unknown(uintptr_t address, uint64_t generation) {
    for (struct account *each = account_first(); each; each = account_next(each)) {
        struct block *block = tenant_first(each) ? guess_tenants_block(each, address) : NULL;
        if (block)
            return free_to_tenant(block, address, generation, TENURE_STREAM_UNKNOWN);
    }
    return free_slowly(address, generation, TENURE_STREAM_UNKNOWN);
}

SECOND_PATH static tenure_status free_by_id(uintptr_t address, uint64_t generation,
                                            CUstream handle) {
    if (handle == TENURE_STREAM_UNKNOWN)
        return free_on_unknown(address, generation);
    struct stream stream;
    return stream_recall(handle, &stream) ? free_on(&stream, address, generation)
                                          : free_slowly(address, generation, handle);
}

tenure_status serve_free(uintptr_t address, uint64_t generation, CUstream handle) {
    struct stream stream;
    if (stream_is_legacy(handle)) {
        /* That stream cannot capture, so a tenant's block needs no driver call. */
        const struct account *account = load_acquire(&tenants_likeliest_account);
        struct block *block = account ? guess_tenants_block(account, address) : NULL;
        if (block)
            return free_to_tenant(block, address, generation, NULL);
        return shortcut_to_legacy(&stream) ? free_on(&stream, address, generation)
                                           : free_by_id(address, generation, NULL);
    }
    /* The stand-in has looked for captures, and CUDA forbids such a free in any that it missed. */
    return shortcut_to_promised(handle, &stream) &&
                   (inside_driver_call || !capture_involves(handle))
               ? free_on(&stream, address, generation)
               : free_by_id(address, generation, handle);
}

bool serve_foresee_free(fence_id *fences, uintptr_t address, uint64_t generation, CUstream handle) {
    struct range *range;
    const struct block *block = lock_exact(address, generation, &range);
    if (!block)
        return false;
    struct origin origin = origin_of(block, range->account);
    bool known = fences_copy(fences, block->fences);
    lock_release(&range->account->lock);
    fences_fix(*fences);
    return known && follow_free(fences, handle, &origin);
}

void serve_end_lease_of(uintptr_t address) {
    struct range *range;
    struct block *block = ledger_lock_block(address, &range);
    if (!block)
        return;
    if (lane_if_any(block) && lane_of(block)->tenant && !block->reused)
        lane_claim(lane_of(block)->pool->clean, block, CLAIM_NONE);
    lock_release(&range->account->lock);
}

tenure_status serve_attach_fences(uintptr_t address, fence_id fences) {
    struct range *range;
    struct block *block = ledger_lock_block(address, &range);
    if (!block) {
        fences_clear(&fences);
        return ledger_refuse("record a use of", address, ANY_GENERATION);
    }
    fences_merge(&block->fences, fences);
    lock_release(&range->account->lock);
    return TENURE_OK;
}

tenure_status serve_record_use_on(uintptr_t address, struct stream *stream, enum use use) {
    fence_id fences = 0;
    tenure_status status = follow_use(&fences, stream, use);
    return status ? status : serve_attach_fences(address, fences);
}

tenure_status serve_record_use(uintptr_t address, CUstream handle) {
    if (!driver_is_in_use())
        return serve_attach_fences(address, 0);
    struct context *context;
    tenure_status status = stream_context(handle, &context);
    if (status)
        return status;
    if (!context) {
        /* Whichever context the caller meant, it is one of these. */
        for (context = context_first(); context && !status; context = context_next(context)) {
            struct stream stream;
            if (!context_is_dead(context) && !(status = stream_open(handle, context, &stream)))
                status = serve_record_use_on(address, &stream, UNTIL_THE_FREE);
        }
        return status ? status : serve_attach_fences(address, 0);
    }
    struct stream stream;
    status = stream_open(handle, context, &stream);
    return status ? status : serve_record_use_on(address, &stream, UNTIL_THE_FREE);
}
