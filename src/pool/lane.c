#include "pool/lane.h"

#include "order/graph.h"

DEFINE_TABLE(lane_table, struct lane, 1U << 17)

/* Staging buffers are larger than the device blocks that are worth caching, and many of them must
 * fit for one fence to serve them all. */
#define LARGEST_CACHED_PINNED (4 * MIB)
#define PINNED_CACHE_BYTES (96 * MIB)
#define DEVICE_CACHE_BYTES (32 * MIB)

/* A program with hundreds of streams and a few bytes on each must not need a page for each. */
enum { LEASES_WITH_SMALL_PAGES = 8 };

/* Lanes of other accounts may join the timeline's list meanwhile. */
static void list(struct lane *lane) {
    struct pool *pool = lane->pool;
    if (graph_is_captured(lane->timeline)) {
        lane->next = pool->graph_lanes;
        pool->graph_lanes = lane;
    } else {
        lane->next = lane_first(pool);
        store_release(&pool->lanes, lane);
    }
    lane->sibling = atomic_load(&lane->timeline->all_lanes);
    while (!atomic_compare_exchange_weak(&lane->timeline->all_lanes, &lane->sibling, lane)) {
    }
}

struct lane *lane_create(struct pool *pool, struct timeline *timeline) {
    uint32_t number = table_extend(&lane_table, 1);
    if (!number)
        return NULL;
    struct lane *lane = TABLE_ITEM(lane_table, struct lane, number);
    lane->timeline = timeline;
    lane->pool = pool;
    lane->account = pool->account;
    lane->tag = number * CLAIM_KINDS;
    lane->oldest = NO_TICKET;
    bool on_device = pool_is_stream_ordered(pool);
    lane->has_runs = on_device && pool_maps_pages(pool) &&
                     !(timeline && timeline_type(timeline) == TIMELINE_GRAPH);
    if (timeline) {
        const struct lease *lease = lease_of(timeline);
        lane->tenant = lease ? lease->tenant : NULL;
        lane->has_plots = lease && lease->is_for_graphs;
        lane->has_area = lease && !lane->has_plots &&
                         (pool->size != POOL_SMALL || lease->elders < LEASES_WITH_SMALL_PAGES);
        lane->reuses = lease ? lease->reuses : on_device;
        if (!lease || (on_device && lease->reuses))
            lane->largest_cached = on_device ? SMALL_BYTES : LARGEST_CACHED_PINNED;
        lane->cache.most_bytes = on_device ? DEVICE_CACHE_BYTES : PINNED_CACHE_BYTES;
        lane->mortal = pool_dies_with_context(pool);
        lock_init(&lane->tally.lock, LOCK_TALLY);
        list(lane);
    }
    return lane;
}

struct lane *lane_find(const struct pool *pool, struct timeline *timeline) {
    struct lane *lane = load_acquire(&timeline->all_lanes);
    while (lane && lane->pool != pool)
        lane = lane->sibling;
    return lane;
}

struct lane *lane_for(struct pool *pool, struct timeline *timeline) {
    assert(lock_is_held(&pool->account->lock));
    struct lane *lane = lane_find(pool, timeline);
    return lane ? lane : lane_create(pool, timeline);
}

struct lane *lane_after(const struct pool *pool, const struct lane *lane) {
    assert(lock_is_held(&pool->account->lock));
    struct lane *next = lane ? lane->next : lane_first(pool);
    return next || (lane && graph_is_captured(lane->timeline)) ? next : pool->graph_lanes;
}

void lane_show(struct lane *lane, bool small) {
    _Atomic(struct lane *) *hint = lane_hint(lane->timeline, lane->account->kind, small);
    if (load_relaxed(hint) != lane)
        store_release(hint, lane);
}

bool lane_waits_for_graph(const struct lane *lane) {
    return timeline_type(lane->timeline) == TIMELINE_GRAPH &&
           !timeline_finished(lane->timeline, timeline_latest(lane->timeline));
}

size_t lane_held_bytes(const struct lane *lane) {
    bool held = !lane->reuses || lane_waits_for_graph(lane);
    return held ? lane_idle_bytes(lane) - lane->spent_bytes : 0;
}
