#include "order/fence.h"

#include "base/table.h"

DEFINE_TABLE(fence_table, struct fence, 1U << 25)

STATIC_LOCK(spares_lock, LOCK_FENCES)
static fence_id spares;

struct fence *fence_at(fence_id id) {
    return TABLE_ITEM(fence_table, struct fence, id);
}

static fence_id take_spare(void) {
    lock_acquire(&spares_lock);
    fence_id id = spares;
    if (id)
        spares = fence_at(id)->next;
    lock_release(&spares_lock);
    return id ? id : table_extend(&fence_table, 1);
}

static fence_id pop(fence_id *link) {
    fence_id id = *link;
    *link = fence_at(id)->next;
    return id;
}

static void drop(fence_id *link) {
    fence_id id = pop(link);
    lock_acquire(&spares_lock);
    fence_at(id)->next = spares;
    spares = id;
    lock_release(&spares_lock);
}

static bool is_finished(const struct fence *fence) {
    return timeline_finished(fence->timeline, fence->ticket);
}

/* The new fence takes over any earlier one on its timeline. */
static void append(fence_id *list, fence_id id) {
    struct fence *added = fence_at(id);
    while (*list) {
        struct fence *old = fence_at(*list);
        if (old->timeline != added->timeline) {
            list = &old->next;
            continue;
        }
        added->ticket = larger(added->ticket, old->ticket);
        added->born |= old->born && !is_finished(old);
        drop(list);
    }
    added->next = 0;
    *list = id;
}

struct fence *fences_add(fence_id *list, struct timeline *timeline, uint64_t ticket) {
    fence_id id = take_spare();
    if (!id)
        return NULL;
    *fence_at(id) = (struct fence){.timeline = timeline, .ticket = ticket};
    append(list, id);
    return fence_at(id);
}

bool fences_copy(fence_id *list, fence_id from) {
    bool whole = true;
    for (; from; from = fence_at(from)->next)
        whole &= fences_add(list, fence_at(from)->timeline, fence_at(from)->ticket) != NULL;
    return whole;
}

void fences_merge(fence_id *list, fence_id more) {
    while (more)
        append(list, pop(&more));
    fences_drop_finished(list);
}

void fences_replace_first(fence_id *list, struct timeline *timeline, uint64_t ticket) {
    fence_id id = pop(list);
    *fence_at(id) = (struct fence){.timeline = timeline, .ticket = ticket};
    append(list, id);
}

uint64_t fences_remove(fence_id *list, const struct timeline *timeline) {
    while (*list && fence_at(*list)->timeline != timeline)
        list = &fence_at(*list)->next;
    if (!*list)
        return 0;
    uint64_t ticket = fence_at(*list)->ticket;
    drop(list);
    return ticket;
}

void fences_fix(fence_id list) {
    for (; list; list = fence_at(list)->next)
        if (fence_at(list)->ticket == TICKET_AT_FREE)
            fence_at(list)->ticket = timeline_latest(fence_at(list)->timeline);
}

void fences_drop_finished(fence_id *list) {
    while (*list) {
        if (is_finished(fence_at(*list)))
            drop(list);
        else
            list = &fence_at(*list)->next;
    }
}

void fences_clear(fence_id *list) {
    while (*list)
        drop(list);
}

bool fences_pass(fence_id list, enum patience patience, enum reach reach) {
    for (; list; list = fence_at(list)->next) {
        const struct fence *fence = fence_at(list);
        if (patience == WAIT_FOR_FENCES ||
            (patience == WAIT_AS_FREES_WOULD && timeline_type(fence->timeline) == TIMELINE_CONTEXT))
            timeline_wait(fence->timeline, fence->ticket);
        else
            timeline_poll(fence->timeline, fence->ticket, reach);
        if (!timeline_finished(fence->timeline, fence->ticket))
            return false;
    }
    return true;
}

bool fences_born_in(fence_id list, uint64_t *capture_id) {
    for (; list; list = fence_at(list)->next) {
        const struct fence *fence = fence_at(list);
        if (fence->born) {
            /* Read first: once the fence has finished, the timeline may serve another capture. */
            *capture_id = atomic_load(&fence->timeline->capture.id);
            return !is_finished(fence);
        }
    }
    return false;
}
