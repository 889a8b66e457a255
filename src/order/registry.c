#include "order/registry.h"

#include "base/table.h"

enum {
    HINTS = 4096,        /* ids are sequential, so streams of one age never collide */
    STREAMS_KEPT = 128,  /* in a context, before their timelines are rebound; PyTorch pools 96 */
    STREAMS_POLLED = 16, /* in search of one to rebind; if all are busy, another is made */
};

DEFINE_TABLE(timeline_table, struct timeline, 1U << 20)

STATIC_LOCK(registry_lock, LOCK_STREAMS)
static _Atomic uint32_t timeline_count;
static uint32_t hand; /* where the search for a timeline to rebind goes on */
static _Atomic(struct timeline *) hints[HINTS];

static struct timeline *timeline_at(uint32_t number) {
    return number <= load_acquire(&timeline_count)
               ? TABLE_ITEM(timeline_table, struct timeline, number)
               : NULL;
}

struct timeline *registry_first(void) {
    return timeline_at(1);
}

struct timeline *registry_next(struct timeline *timeline) {
    return timeline_at((uint32_t)(timeline - TABLE_ITEM(timeline_table, struct timeline, 0)) + 1);
}

struct timeline *registry_recall(uint64_t key) {
    struct timeline *timeline = load_acquire(&hints[key % HINTS]);
    return timeline && load_acquire(&timeline->key) == key ? timeline : NULL;
}

/* The timeline is new, or its lock is held and it has nothing unfinished. */
static void bind(struct timeline *timeline, uint64_t key, struct context *context) {
    if (load_relaxed(&timeline->context) != context) {
        timeline->open = timeline->sealed = (struct mark){0}; /* they died with their context */
        for (size_t i = 0; i < COUNT_OF(timeline->lanes); i++)
            store_relaxed(&timeline->lanes[i], NULL);
        store_release(&timeline->context, context);
    }
    timeline->created = false;
    store_relaxed(&timeline->watched, false);
    timeline->promises = 0;
    atomic_store(&timeline->promised, NULL);
    atomic_store(&timeline->shortcut, NULL);
    uint64_t past = atomic_fetch_add(&timeline->epoch, 1);
    atomic_store(&timeline->finished, past);
    atomic_store(&timeline->issued, past);
    store_release(&timeline->key, key);
}

static bool try_rebind(struct timeline *timeline, uint64_t key, struct context *context) {
    lock_acquire(&timeline->lock);
    bool orphaned = context_was_found_dead(load_relaxed(&timeline->context));
    bool idle = orphaned
                    ? timeline_end_context(timeline)
                    : !timeline->promises && timeline_finished(timeline, timeline_latest(timeline));
    if (idle)
        bind(timeline, key, context);
    lock_release(&timeline->lock);
    return idle;
}

static bool is_plain_stream_of(const struct timeline *timeline, const struct context *context) {
    return timeline_type(timeline) == TIMELINE_STREAM && !atomic_load(&timeline->promised) &&
           load_relaxed(&timeline->context) == context;
}

static struct timeline *rebind_a_stream(uint64_t key, struct context *context) {
    uint32_t count = load_relaxed(&timeline_count);
    for (uint32_t seen = 0, polled = 0; seen < count && polled < STREAMS_POLLED; seen++) {
        hand = hand % count + 1;
        struct timeline *timeline = timeline_at(hand);
        if (!is_plain_stream_of(timeline, context))
            continue;
        timeline_poll(timeline, timeline_latest(timeline), STREAMS_ONLY);
        if (try_rebind(timeline, key, context))
            return timeline;
        polled++;
    }
    return NULL;
}

static struct timeline *add(uint64_t key, struct context *context) {
    uint32_t number = table_extend(&timeline_table, 1);
    if (!number)
        return NULL;
    struct timeline *timeline = TABLE_ITEM(timeline_table, struct timeline, number);
    lock_init(&timeline->lock, LOCK_TIMELINE);
    bind(timeline, key, context);
    store_release(&timeline_count, number);
    return timeline;
}

static struct timeline *rebind_an_ended_one(uint64_t key, struct context *context) {
    for (struct timeline *each = registry_first(); each; each = registry_next(each)) {
        if (context_was_found_dead(load_relaxed(&each->context)) && try_rebind(each, key, context))
            return each;
    }
    return NULL;
}

static struct timeline *find_or_bind(uint64_t key, struct context *context) {
    unsigned streams = 0;
    for (struct timeline *each = registry_first(); each; each = registry_next(each)) {
        if (load_relaxed(&each->key) == key)
            return each;
        streams += is_plain_stream_of(each, context);
    }
    /* Its own come first. Otherwise a context that lasts would collect the timelines of all that
     * end, and each new context would need new ones. */
    struct timeline *timeline = NULL;
    if (key_type(key) == TIMELINE_STREAM && streams >= STREAMS_KEPT)
        timeline = rebind_a_stream(key, context);
    if (!timeline)
        timeline = rebind_an_ended_one(key, context);
    return timeline ? timeline : add(key, context);
}

struct timeline *registry_bind(uint64_t key, struct context *context) {
    struct timeline *timeline = registry_recall(key);
    if (timeline)
        return timeline;
    lock_acquire(&registry_lock);
    timeline = find_or_bind(key, context);
    store_release(&hints[key % HINTS], timeline);
    lock_release(&registry_lock);
    return timeline;
}
