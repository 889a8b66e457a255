#include "pool/cache.h"

#include "pool/idle.h"

/* Past this or its most bytes, the cache starts afresh: that bounds both what it keeps from merging
 * and how long a flush takes, and it sheds sizes that have gone out of use. */
#define MOST_BLOCKS 2048

static struct shelf *shelf_for(struct cache *cache, size_t size) {
    return &cache->shelves[scatter(size / BLOCK_GRAIN) >> (32 - SHELF_BITS)];
}

static struct block *pop(struct cache *cache, struct shelf *shelf) {
    struct block *block = block_at(shelf->first);
    assert(lane_claims(lane_of(block), block, CLAIM_CACHED));
    shelf->first = block->next;
    cache->bytes -= shelf->size;
    cache->count--;
    return block;
}

/* The binding is checked under the lock: a stream that the timeline has been rebound to must have
 * taken this lock to leave a block here. */
static struct block *pop_for(struct lane *lane, const struct stream *stream,
                             const struct request *request, enum turn turn) {
    assert(lock_is_held(&lane->tally.lock));
    struct shelf *shelf = shelf_for(&lane->cache, request->size);
    if (shelf->size != request->size || !shelf->first)
        return NULL;
    if (UNLIKELY(request->alignment > BLOCK_GRAIN) &&
        block_address(block_at(shelf->first)) & (request->alignment - 1))
        return NULL;
    if (UNLIKELY(turn == AT_ONCE
                     ? !stream_is_bound(stream)
                     : !timeline_finished(lane->timeline, block_at(shelf->first)->ticket)))
        return NULL;
    struct block *block = pop(&lane->cache, shelf);
    block->reused = turn == AT_ONCE;
    return block;
}

static void push(struct lane *lane, struct shelf *shelf, struct block *block, uint64_t ticket,
                 enum turn turn) {
    assert(lock_is_held(&lane->tally.lock));
    assert(block->state == BLOCK_TAKEN && !block->exported && !block->stitched);
    block->ticket = ticket;
    lane_claim(lane, block, CLAIM_CACHED);
    if (turn == AT_ONCE) {
        block->next = shelf->first;
        shelf->first = block_id_of(block);
    } else {
        block->next = 0;
        *(shelf->first ? &block_at(shelf->last)->next : &shelf->first) = block_id_of(block);
        shelf->last = block_id_of(block);
    }
    shelf->size = (uint32_t)block->size;
    lane->cache.bytes += shelf->size;
    lane->cache.count++;
}

static bool is_full(const struct cache *cache) {
    return cache->bytes >= cache->most_bytes || cache->count >= MOST_BLOCKS;
}

static bool has_another_size(const struct shelf *shelf, size_t size) {
    return shelf->size != size && shelf->first;
}

struct block *cache_try_alloc(struct lane *lane, const struct stream *stream,
                              struct request *request, enum turn turn) {
    const struct share *share = owner_share(request_owner(request), lane->account);
    lock_acquire(&lane->tally.lock);
    struct block *block = tally_can_add(&lane->tally, share, request->bytes)
                              ? pop_for(lane, stream, request, turn)
                              : NULL;
    if (LIKELY(block)) {
        ledger_grant(block, request, stream->context);
        bool owned =
            share && owner_link(request->owner, block, lane_leaves_unlisted(lane, request));
        tally_add(&lane->tally, owned ? share : NULL, block);
        lane_claim(lane, block, CLAIM_CACHEABLE);
    }
    lock_release(&lane->tally.lock);
    return block;
}

bool cache_try_free(struct lane *lane, struct block *block, uintptr_t address, uint64_t generation,
                    uint64_t ticket, enum turn turn) {
    bool freed = false;
    lock_acquire(&lane->tally.lock);
    /* The block is only a hint until its claim has been seen under the lock. */
    if (LIKELY(lane_claims(lane, block, CLAIM_CACHEABLE) &&
               ledger_matches(block, address, generation))) {
        struct share *share = owner_share(block->owner, lane->account);
        struct shelf *shelf = shelf_for(&lane->cache, block->size);
        freed = tally_can_remove(&lane->tally, share) && !is_full(&lane->cache) &&
                !has_another_size(shelf, block->size);
        if (LIKELY(freed)) {
            if (share)
                owner_unlink(block);
            tally_remove(&lane->tally, share, block);
            push(lane, shelf, block, ticket, turn);
        }
    }
    lock_release(&lane->tally.lock);
    return freed;
}

uint64_t cache_next_ticket(struct lane *lane, size_t size) {
    lock_acquire(&lane->tally.lock);
    const struct shelf *shelf = shelf_for(&lane->cache, size);
    uint64_t ticket = shelf->size == size && shelf->first ? block_at(shelf->first)->ticket : 0;
    lock_release(&lane->tally.lock);
    return ticket;
}

struct block *cache_take(struct lane *lane, const struct stream *stream,
                         const struct request *request, enum turn turn) {
    assert(lock_is_held(&lane->account->lock));
    lock_acquire(&lane->tally.lock);
    struct block *block = pop_for(lane, stream, request, turn);
    if (block)
        lane_claim(lane, block, CLAIM_NONE);
    lock_release(&lane->tally.lock);
    return block;
}

SLOW_PATH static void empty_shelf(struct lane *lane, struct shelf *shelf) {
    assert(lock_is_held(&lane->account->lock));
    account_doubt_cap(lane->account);
    while (shelf->first) {
        struct block *block = pop(&lane->cache, shelf);
        index_remove(&lane->account->index, block);
        region_note_use(lane->account, block);
        idle_add(lane, block, block->ticket);
    }
}

SLOW_PATH static void empty(struct lane *lane) {
    for (struct shelf *shelf = lane->cache.shelves; lane->cache.count; shelf++)
        if (shelf->first)
            empty_shelf(lane, shelf);
}

void cache_put(struct lane *lane, struct block *block, uint64_t ticket) {
    assert(lock_is_held(&lane->account->lock));
    lock_acquire(&lane->tally.lock);
    account_attach(lane->account, &lane->tally);
    struct shelf *shelf = shelf_for(&lane->cache, block->size);
    if (is_full(&lane->cache))
        empty(lane);
    else if (has_another_size(shelf, block->size))
        empty_shelf(lane, shelf);
    push(lane, shelf, block, ticket, lane->reuses ? AT_ONCE : WHEN_FINISHED);
    lock_release(&lane->tally.lock);
}

void cache_flush(struct lane *lane) {
    lock_acquire(&lane->tally.lock);
    empty(lane);
    lock_release(&lane->tally.lock);
}

bool cache_disclaim(struct block *block) {
    /* Without the account's lock a claim only changes between the cache's two kinds. */
    uint32_t claimant = load_acquire(&block->claimant);
    if (claimant % CLAIM_KINDS == CLAIM_NONE)
        return true;
    struct lane *lane = lane_of_claimant(claimant);
    lock_acquire(&lane->tally.lock);
    bool live = lane_claims(lane, block, CLAIM_CACHEABLE);
    if (live)
        lane_claim(lane, block, CLAIM_NONE);
    lock_release(&lane->tally.lock);
    return live;
}
