#include "reuse/children.h"

#include "order/fence.h"
#include "pool/cache.h"
#include "pool/region.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/shm.h>

/* To the pool, a child looks like a graph. Its record serves another once it has ended. */
struct child {
    struct timeline timeline;
    /* A shared segment that only the child has attached, and that goes when it detaches; or -1.
     * A descriptor would not do, since a daemon closes all of those. */
    int lifeline;
    struct child *next;
};

STATIC_LOCK(children_lock, LOCK_CHILDREN)
static struct child *children;
/* For a child that cannot be watched, whose blocks must then stay out of use. */
static struct timeline for_good = {.key = TIMELINE_KEY(TIMELINE_GRAPH, 0), .issued = 1};
/* The lifeline's address, from before a fork until after it. */
static _Thread_local void *attached;

static bool is_gone(int lifeline) {
    struct shmid_ds facts;
    return shmctl(lifeline, IPC_STAT, &facts) != 0 && (errno == EINVAL || errno == EIDRM);
}

void children_notice_exits(void) {
    lock_acquire(&children_lock);
    for (struct child *child = children; child; child = child->next) {
        if (child->lifeline < 0 || !is_gone(child->lifeline))
            continue;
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

static int attach_lifeline(void) {
    int lifeline = shmget(IPC_PRIVATE, 1, SHM_R | SHM_W);
    if (lifeline < 0)
        return -1;
    void *address = shmat(lifeline, NULL, SHM_RDONLY);
    attached = (intptr_t)address == -1 ? NULL : address;
    shmctl(lifeline, IPC_RMID, NULL);
    return attached ? lifeline : -1;
}

static struct fence fence_for_new_child(void) {
    struct fence fence = {.timeline = &for_good, .ticket = 1};
    lock_acquire(&children_lock);
    struct child *child = take_record();
    if (child && (child->lifeline = attach_lifeline()) >= 0) {
        fence.timeline = &child->timeline;
        fence.ticket = atomic_fetch_add(&child->timeline.issued, 1) + 1;
    }
    lock_release(&children_lock);
    return fence;
}

static void fence_live_blocks(const struct region *slab, struct fence fence) {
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
    if (!driver_is_ready() || !account || !account_stats(account).live_blocks)
        return;
    children_notice_exits();
    struct fence fence = fence_for_new_child();
    lock_acquire(&account->lock);
    for (struct pool *pool = pool_first(account); pool; pool = pool_next(pool))
        for (const struct region *slab = pool->regions; slab; slab = slab->next)
            if (!slab->range.unforkable)
                fence_live_blocks(slab, fence);
    lock_release(&account->lock);
}

static void after_fork_in_parent(void) {
    if (attached)
        shmdt(attached);
    attached = NULL;
}

/* It stays attached. */
static void after_fork_in_child(void) {
    attached = NULL;
}

/* Handlers that are added later run earlier, so this one runs before a fork takes all the locks. */
static void add_handlers(void) {
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

void children_watch(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, add_handlers);
}
