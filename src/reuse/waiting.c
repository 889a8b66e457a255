#include "reuse/waiting.h"

#include "ledger/heap_blocks.h"
#include "order/graph.h"
#include "pool/cache.h"
#include "pool/idle.h"
#include "pool/view.h"
#include "reuse/plot.h"

/* Bounds that end the chase after other threads' frees. A lane's first round may only bring
 * `oldest` up to date, and each of the timeline's two marks takes another. A pool's round takes a
 * fence off each block that moves on. */
enum { LANE_ROUNDS = 3, POOL_ROUNDS = 64 };

void waiting_settle(struct lane *lane, struct block *block, uint64_t ticket) {
    if (UNLIKELY(block->stitched)) {
        view_settle(lane, block, ticket);
        return;
    }
    region_note_use(lane->account, block);
    idle_add(lane, block, ticket);
}

static bool can_lie_idle(const struct fence *fence) {
    enum timeline_type type = timeline_type(fence->timeline);
    return !fence->next && (type == TIMELINE_LEGACY || type == TIMELINE_STREAM ||
                            type == TIMELINE_LEASE || fence->born);
}

/* Where no stream may reuse a lane's idle blocks, they wait just as its queue does. */
static enum gather widen(const struct lane *lane, enum gather gather) {
    return lane->tenant ? QUEUES_ONLY : lane->reuses ? gather : IDLE_BLOCKS_TOO;
}

static void come_to_rest(struct lane *lane, struct block *block, uint64_t ticket) {
    struct tenant *tenant = lane_of(block)->tenant;
    if (tenant) {
        tenant->away -= block->size;
        tenant->left += lane->timeline ? 0 : block->size;
    }
    waiting_settle(lane, block, ticket);
}

/* Without a lane to wait in, a block waits for ever. */
void waiting_route(struct pool *pool, struct block *block) {
    assert(lock_is_held(&pool->account->lock));
    assert(block->state == BLOCK_WAITING);
    fences_drop_finished(&block->fences);
    if (!block->fences) {
        if (block->offered)
            heap_calls->withdraw(pool->account->device, block_address(block));
        block->offered = false;
        come_to_rest(pool->clean, block, 0);
        return;
    }
    if (plot_receives(block))
        return;
    const struct fence *first = fence_at(block->fences);
    uint64_t ticket = first->ticket;
    struct lane *lane = lane_for(pool, first->timeline);
    if (lane && can_lie_idle(first) && !block->offered) {
        fences_clear(&block->fences);
        come_to_rest(lane, block, ticket);
        return;
    }
    account_raise(pool->account, COUNT_WAITING, block->size);
    if (lane) {
        block->next = lane->queue;
        lane->queue = block_id_of(block);
        lane->queued_bytes += block->size;
        lane->oldest = smaller(lane->oldest, ticket);
    }
}

/* Blocks up to a ticket go to `heir` with a ticket of its timeline, or none if it is clean. */
struct handover {
    uint64_t up_to;
    struct lane *heir;
    uint64_t ticket;
};

static void hand_over_idle(struct lane *lane, struct handover handover) {
    for (struct block *block = bins_first(&lane->idle), *next; block; block = next) {
        next = bins_next(&lane->idle, block);
        if (block->ticket <= handover.up_to) {
            bins_remove(&lane->idle, block);
            idle_add(handover.heir, block, handover.ticket);
        } else {
            lane->oldest = smaller(lane->oldest, block->ticket);
        }
    }
}

static void hand_over_queue(struct lane *lane, struct handover handover) {
    struct block *block = block_or_null(lane->queue);
    account_lower(lane->account, COUNT_WAITING, lane->queued_bytes);
    lane->queued_bytes = 0;
    lane->queue = 0;
    for (struct block *next; block; block = next) {
        next = block_or_null(block->next);
        if (handover.heir->timeline && fence_at(block->fences)->ticket <= handover.up_to)
            fences_replace_first(&block->fences, handover.heir->timeline, handover.ticket);
        waiting_route(lane->pool, block);
    }
}

/* Returns whether a queued block has left. */
static bool hand_over(struct lane *lane, enum gather gather, struct handover handover) {
    assert(lock_is_held(&lane->account->lock));
    if (gather == IDLE_BLOCKS_TOO || !lane->idle.bytes) {
        lane->oldest = NO_TICKET;
        hand_over_idle(lane, handover);
    }
    size_t queued = lane->queued_bytes;
    hand_over_queue(lane, handover);
    return lane->queued_bytes != queued;
}

static uint64_t oldest_queued(const struct lane *lane) {
    uint64_t oldest = NO_TICKET;
    for (struct block *each = block_or_null(lane->queue); each; each = block_or_null(each->next))
        oldest = smaller(oldest, fence_at(each->fences)->ticket);
    return oldest;
}

/* The earliest ticket worth asking about, or NO_TICKET. */
static uint64_t look_at(struct lane *lane, enum gather gather) {
    lock_acquire(&lane->account->lock);
    if (gather == IDLE_BLOCKS_TOO)
        cache_flush(lane);
    if (!lane->idle.bytes && !lane->queue)
        lane->oldest = NO_TICKET;
    uint64_t oldest =
        gather == QUEUES_ONLY && lane->idle.bytes ? oldest_queued(lane) : lane->oldest;
    lock_release(&lane->account->lock);
    return oldest;
}

bool waiting_collect_lane(struct lane *lane, enum gather gather, enum reach reach) {
    gather = widen(lane, gather);
    bool moved_on = false;
    for (int round = 0; round < LANE_ROUNDS; round++) {
        uint64_t oldest = look_at(lane, gather);
        if (oldest == NO_TICKET)
            break;
        timeline_poll(lane->timeline, oldest, reach);
        uint64_t finished = load_acquire(&lane->timeline->finished);
        if (finished < oldest)
            break;
        lock_acquire(&lane->account->lock);
        moved_on |= hand_over(lane, gather, (struct handover){finished, lane->pool->clean, 0});
        lock_release(&lane->account->lock);
    }
    return moved_on;
}

/* A graph's ticket needs no poll. Its plots come first, so that their temporaries are clean before
 * a result returns that would leave them spent. */
static void collect_graph(struct lane *lane) {
    uint64_t finished = load_acquire(&lane->timeline->finished);
    plots_leave(lane);
    if (lane->oldest <= finished)
        hand_over(lane, IDLE_BLOCKS_TOO, (struct handover){finished, lane->pool->clean, 0});
}

void waiting_collect_graphs(struct pool *pool) {
    lock_acquire(&pool->account->lock);
    uint64_t ended = pool->graph_lanes ? graphs_ended() : pool->graphs_seen;
    for (struct timeline *graph;
         pool->graphs_seen < ended && (graph = graph_that_ended(pool->graphs_seen));
         pool->graphs_seen++) {
        struct lane *lane = lane_find(pool, graph);
        if (lane)
            collect_graph(lane);
    }
    for (struct lane *lane = pool->graph_lanes; lane && pool->graphs_seen < ended;
         lane = lane->next)
        collect_graph(lane);
    pool->graphs_seen = ended;
    lock_release(&pool->account->lock);
}

void waiting_collect(struct pool *pool, enum gather gather, const struct lane *spared,
                     enum reach reach) {
    waiting_collect_graphs(pool);
    bool moved_on = true;
    for (int round = 0; moved_on && round < POOL_ROUNDS; round++) {
        moved_on = false;
        for (struct lane *lane = lane_first(pool); lane; lane = lane->next)
            moved_on |= waiting_collect_lane(lane, lane == spared ? QUEUES_ONLY : gather, reach);
    }
}

static void clean_up_to(struct lane *lane, uint64_t ticket) {
    size_t idle = lane->idle.bytes;
    hand_over(lane, IDLE_BLOCKS_TOO, (struct handover){ticket, lane->pool->clean, 0});
    if (lane->tenant)
        lane->tenant->left += excess(idle, lane->idle.bytes);
}

void waiting_clean_finished(struct lane *lane) {
    uint64_t finished = load_acquire(&lane->timeline->finished);
    lock_acquire(&lane->account->lock);
    if (lane->has_plots)
        plots_clean_finished(lane);
    else
        clean_up_to(lane, finished);
    lock_release(&lane->account->lock);
}

/* Moves the lane's idle bytes within the extent to the list. False for lack of records. */
static bool set_aside(struct lane *lane, struct extent bytes, block_id *list) {
    struct block *block = span_locate(&lane->pool->regions->span, bytes.start);
    for (; block && block_address(block) < bytes.end; block = block_or_null(block->after)) {
        if (!lane_claims(lane, block, CLAIM_IDLE))
            continue;
        if (!spares_reserve(&lane->account->spares, RECORDS_PER_TAKE))
            return false;
        uint64_t ticket = block->ticket;
        uintptr_t start = larger(block_address(block), bytes.start);
        block = idle_take(lane->pool, block, start, smaller(block_end(block), bytes.end) - start);
        block->ticket = ticket;
        block->next = *list;
        *list = block_id_of(block);
    }
    return true;
}

void waiting_clean_older(struct lane *lane, uint64_t up_to) {
    assert(lane->tenant && !lane->has_plots && pool_maps_pages(lane->pool));
    lock_acquire(&lane->account->lock);
    block_id aside = 0;
    bool whole = true;
    for (uint32_t i = 0; whole && i < lane->recent.count; i++)
        whole = set_aside(lane, lane->recent.extents[i], &aside);
    if (whole)
        clean_up_to(lane, up_to);
    for (struct block *block; (block = block_or_null(aside));) {
        aside = block->next;
        idle_add_unused(lane, block, block->ticket);
    }
    lock_release(&lane->account->lock);
}

bool waiting_is_over_cap(const struct pool *pool, size_t more) {
    uint64_t cap = option_value(OPTION_WAITING_LIMIT);
    if (pool->account->counts[COUNT_WAITING] + more <= cap)
        return false;
    for (struct lane *lane = lane_first(pool); lane; lane = lane->next)
        more += lane_waits_for_graph(lane) ? 0 : lane->queued_bytes;
    return more > cap;
}

void waiting_note_overdue(struct pool *pool, const struct fence *fence) {
    timeline_cover(fence->timeline, WHOLE_CONTEXTS);
    lock_acquire(&pool->account->lock);
    struct lane *lane = lane_for(pool, fence->timeline);
    if (lane)
        lane->overdue = larger(lane->overdue, fence->ticket);
    lock_release(&pool->account->lock);
}

bool waiting_borrow(struct lane *lane, enum gather gather, struct lane *own,
                    struct stream *stream) {
    if (lane->tenant)
        return false;
    /* The stream's own queue needs no wait: its blocks just move on to their other fences. */
    if (lane == own)
        gather = QUEUES_ONLY;
    uint64_t oldest = look_at(lane, gather);
    if (oldest == NO_TICKET)
        return false;
    uint64_t followed =
        lane == own ? timeline_latest(lane->timeline)
                    : timeline_precede(lane->timeline, oldest, stream->handle, stream->context);
    /* Taken after the wait was queued, so that whoever follows this ticket follows that too. */
    uint64_t ticket = followed < oldest ? 0 : stream_ticket(stream);
    if (!ticket || stream->timeline != own->timeline)
        return false;
    lock_acquire(&lane->account->lock);
    hand_over(lane, gather, (struct handover){lane == own ? ticket : followed, own, ticket});
    lock_release(&lane->account->lock);
    return true;
}

uint64_t waiting_horizon(struct lane *lane, enum gather gather) {
    bool worth_waiting =
        look_at(lane, widen(lane, gather)) != NO_TICKET && !lane_waits_for_graph(lane);
    return worth_waiting ? timeline_latest(lane->timeline) : 0;
}

void waiting_wait(struct pool *pool, enum gather gather) {
    /* A block's later fences are in no lane's sight until its first has finished. */
    for (int round = 0; round < POOL_ROUNDS; round++) {
        waiting_collect(pool, gather, NULL, WHOLE_CONTEXTS);
        bool waited = false;
        for (struct lane *lane = lane_first(pool); lane; lane = lane->next) {
            /* Idle blocks that are new since the last round are other threads' business. */
            uint64_t ticket = waiting_horizon(lane, round < LANE_ROUNDS ? gather : QUEUES_ONLY);
            waited |= ticket && timeline_wait(lane->timeline, ticket);
        }
        if (!waited)
            return;
    }
}
