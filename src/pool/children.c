#include "pool/children.h"

#include "order/fence.h"
#include "pool/cache.h"
#include "pool/region.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

/* To the pool, a child looks like a graph. Its record serves another once it has ended. */
struct child {
    struct timeline timeline;
    int lifeline; /* a pipe whose other end only the child has; -1 if none is open */
    struct child *next;
};

STATIC_LOCK(children_lock, LOCK_REGISTRY)
static struct child *children;
/* For a child that cannot be watched, whose blocks must then stay out of use. */
static struct timeline for_good = {.key = TIMELINE_KEY(TIMELINE_GRAPH, 0), .issued = 1};
/* From before a fork until after it. */
static _Thread_local int childs_end = -1;

void children_notice_exits(void) {
    lock_acquire(&children_lock);
    for (struct child *child = children; child; child = child->next) {
        struct pollfd line = {.fd = child->lifeline};
        if (line.fd < 0 || poll(&line, 1, 0) != 1 || !(line.revents & POLLHUP))
            continue;
        close(child->lifeline);
        child->lifeline = -1;
        store_release(&child->timeline.finished, load_relaxed(&child->timeline.issued));
    }
    lock_release(&children_lock);
}

static struct child *take_record(void) {
    struct child *child = children;
    while (child && child->lifeline >= 0)
        child = child->next;
    if (child || !(child = aligned_alloc(_Alignof(struct child), sizeof *child)))
        return child;
    *child = (struct child){
        .timeline = {.key = TIMELINE_KEY(TIMELINE_GRAPH, 0)}, .lifeline = -1, .next = children};
    return children = child;
}

static struct fence fence_for_new_child(void) {
    struct fence fence = {.timeline = &for_good, .ticket = 1};
    int ends[2];
    lock_acquire(&children_lock);
    struct child *child = take_record();
    if (child && pipe2(ends, O_CLOEXEC) == 0) {
        child->lifeline = ends[0];
        childs_end = ends[1];
        fence.timeline = &child->timeline;
        fence.ticket = atomic_fetch_add(&child->timeline.issued, 1) + 1;
    }
    lock_release(&children_lock);
    return fence;
}

static void hold_live_blocks(const struct region *slab, struct fence fence) {
    for (struct block *block = span_locate(&slab->span, slab->range.base); block;
         block = block_or_null(block->after)) {
        if (block->state != BLOCK_TAKEN || !cache_disclaim(block))
            continue;
        fences_drop_finished(&block->fences);
        fences_add(&block->fences, fence.timeline, fence.ticket);
    }
}

static void before_fork(void) {
    struct account *account = account_at(account_number(TENURE_PINNED, NO_DEVICE));
    if (!driver_is_ready() || !account || !pool_read_stats(account).live_blocks)
        return;
    children_notice_exits();
    struct fence fence = fence_for_new_child();
    lock_acquire(&account->lock);
    for (struct pool *pool = pool_first(account); pool; pool = pool_next(pool))
        for (const struct region *slab = pool->regions; slab; slab = slab->next)
            if (!slab->range.unforkable)
                hold_live_blocks(slab, fence);
    lock_release(&account->lock);
}

static void after_fork_in_parent(void) {
    if (childs_end >= 0)
        close(childs_end);
    childs_end = -1;
}

/* It keeps its own end open. The others' are its parent's business. */
static void after_fork_in_child(void) {
    childs_end = -1;
    for (; children; children = children->next)
        if (children->lifeline >= 0)
            close(children->lifeline);
}

/* Handlers that are added later run earlier, so this one runs before a fork takes all the locks. */
static void add_handlers(void) {
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

void children_watch(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, add_handlers);
}
