#include "order/graph.h"

#include "base/table.h"

/* A pool that falls further behind looks at all of its graphs, once for so many ends. */
enum { ENDS_REMEMBERED = 1024 };

DEFINE_TABLE(graph_table, struct timeline, 1U << 20)

STATIC_LOCK(graphs_lock, LOCK_GRAPHS)
static struct timeline *spares;
static uint64_t begun, ended;
static struct timeline *last_ended[ENDS_REMEMBERED];

static struct timeline *take_spare(void) {
    struct timeline *timeline = spares;
    if (timeline) {
        spares = timeline->capture.next;
        return timeline;
    }
    uint32_t number = table_extend(&graph_table, 1);
    return number ? TABLE_ITEM(graph_table, struct timeline, number) : NULL;
}

struct timeline *graph_begin(struct context *context) {
    lock_acquire(&graphs_lock);
    struct timeline *timeline = take_spare();
    if (timeline) {
        timeline->capture.ends_awaited = 2;
        store_release(&timeline->context, context);
        atomic_fetch_add(&timeline->issued, 1);
        store_release(&timeline->key, TIMELINE_KEY(TIMELINE_GRAPH, begun++));
    }
    lock_release(&graphs_lock);
    return timeline;
}

static void count_end(struct timeline *timeline) {
    assert(timeline->capture.ends_awaited);
    if (--timeline->capture.ends_awaited)
        return;
    timeline->capture.next = spares;
    spares = timeline;
}

void graph_end_capture(struct timeline *timeline) {
    lock_acquire(&graphs_lock);
    count_end(timeline);
    lock_release(&graphs_lock);
}

/* Under the lock, so that whoever has seen the ticket finished also gets the news. */
void graph_end(void *timeline) {
    struct timeline *graph = timeline;
    lock_acquire(&graphs_lock);
    store_release(&graph->finished, load_relaxed(&graph->issued));
    last_ended[ended++ % ENDS_REMEMBERED] = graph;
    count_end(graph);
    lock_release(&graphs_lock);
}

uint64_t graphs_ended(void) {
    lock_acquire(&graphs_lock);
    uint64_t count = ended;
    lock_release(&graphs_lock);
    return count;
}

struct timeline *graph_that_ended(uint64_t earlier) {
    lock_acquire(&graphs_lock);
    struct timeline *timeline =
        ended - earlier <= ENDS_REMEMBERED ? last_ended[earlier % ENDS_REMEMBERED] : NULL;
    lock_release(&graphs_lock);
    return timeline;
}
