#include "order/deferred.h"

#include "base/nvtx.h"
#include "base/options.h"
#include "base/thread.h"
#include "order/capture.h"
#include "order/watch.h"

#include <pthread.h>

STATIC_LOCK(queue_lock, LOCK_DEFERRED)
static struct deferred *first, **end = &first;
static size_t queued_count;
static size_t capped_count, capped_bytes; /* of the entries that are not held */
static unsigned postponed;
static unsigned taken;             /* entries that some thread has taken out to run */
static unsigned calling_out;       /* of those, the ones that are in the program's code */
static uint64_t call_out_deadline; /* the latest of theirs */
static uint64_t runs_ended;        /* ever */
static _Atomic bool due;
static _Thread_local bool running_call_out;
static _Thread_local bool running; /* this thread is inside a clean-up */

/* In the child, the threads that took entries out do not exist. */
static void after_fork_in_child(void) {
    taken = running;
    calling_out = running_call_out;
}

AT_LOAD(watch_forks) {
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

/* The options have been loaded by now, so reading them takes no lock. */
static void unlock_queue(void) {
    store_relaxed(&due, !postponed && capped_count &&
                            (capped_count > option_value(OPTION_DEFERRED_COUNT) ||
                             capped_bytes > option_value(OPTION_DEFERRED_LIMIT)));
    lock_release(&queue_lock);
}

static void append(struct deferred *entry) {
    entry->next = NULL;
    *end = entry;
    end = &entry->next;
    queued_count++;
    capped_count += !entry->held;
    capped_bytes += entry->held ? 0 : entry->bytes;
}

void deferred_add(struct deferred *entry) {
    lock_acquire(&queue_lock);
    append(entry);
    unlock_queue();
}

bool deferred_is_due(void) {
    return load_relaxed(&due);
}

void deferred_caps_changed(void) {
    lock_acquire(&queue_lock);
    unlock_queue();
}

static void unlink_at(struct deferred **link) {
    struct deferred *entry = *link;
    if (!(*link = entry->next))
        end = link;
    queued_count--;
    capped_count -= !entry->held;
    capped_bytes -= entry->held ? 0 : entry->bytes;
}

bool deferred_cancel(struct deferred *entry) {
    lock_acquire(&queue_lock);
    struct deferred **link = &first;
    while (*link && *link != entry)
        link = &(*link)->next;
    bool queued = *link;
    if (queued)
        unlink_at(link);
    unlock_queue();
    return queued;
}

static struct deferred *take_first(bool only_prompt) {
    lock_acquire(&queue_lock);
    struct deferred **link = &first;
    while (only_prompt && *link && !(*link)->prompt)
        link = &(*link)->next;
    struct deferred *entry = postponed ? NULL : *link;
    if (entry) {
        unlink_at(link);
        taken++;
    }
    unlock_queue();
    return entry;
}

/* `unrun` goes back to the end of the queue. */
static void done_with(struct deferred *unrun) {
    lock_acquire(&queue_lock);
    if (unrun)
        append(unrun);
    else
        runs_ended++;
    taken--;
    calling_out -= running_call_out;
    running_call_out = false;
    unlock_queue();
}

bool deferred_can_drain(void) {
    /* A clean-up that allocates must not start the next one, or the recursion has no bound. */
    if (running || capture_is_known(NULL))
        return false;
    lock_acquire(&queue_lock);
    bool can = !postponed;
    lock_release(&queue_lock);
    return can;
}

static void begin_call_out(unsigned patience_milliseconds) {
    uint64_t deadline = clock_milliseconds() + patience_milliseconds;
    lock_acquire(&queue_lock);
    call_out_deadline = calling_out++ ? larger(call_out_deadline, deadline) : deadline;
    lock_release(&queue_lock);
    running_call_out = true;
}

static bool try_to_run(struct deferred *entry, enum patience patience, enum reach reach) {
    assert(holds_no_lock_from(LOCK_GUARD));
    if (entry->patience_milliseconds && inside_driver_call)
        return false;
    if (!fences_pass(entry->fences, patience, reach)) {
        entry->held |= patience != ONLY_IF_READY;
        return false;
    }
    /* A wait may have been long. */
    if (patience != ONLY_IF_READY && entry->fences && !deferred_can_drain())
        return false;
    struct context_scope scope;
    bool entered = entry->context && context_enter(entry->context, &scope);
    if (entry->context && !entered && !context_is_dead(entry->context))
        return false;
    fences_clear(&entry->fences);
    if (entry->patience_milliseconds)
        begin_call_out(entry->patience_milliseconds);
    running = true;
    nvtx_begin("deferred clean-up");
    entry->run(entry, entered || !entry->context);
    nvtx_end();
    running = false;
    if (entered)
        context_leave(&scope);
    return true;
}

struct progress {
    size_t queued;
    unsigned taken;
    uint64_t runs_ended;
    uint64_t deadline; /* for all that are taken */
};

static struct progress read_progress(void) {
    lock_acquire(&queue_lock);
    struct progress progress = {queued_count, taken, runs_ended,
                                taken == calling_out ? call_out_deadline : UINT64_MAX};
    lock_release(&queue_lock);
    return progress;
}

/* What another thread is freeing right now counts as freed for a caller that is out of memory. */
static void wait_for_others(void) {
    struct progress start = read_progress();
    unsigned round = 0;
    for (struct progress now = start; now.taken && now.runs_ended < start.runs_ended + start.taken;
         now = read_progress()) {
        if (clock_milliseconds() > now.deadline)
            return;
        back_off(&round);
    }
}

bool deferred_drain(enum patience patience, enum reach reach) {
    struct progress start = read_progress();
    if ((!start.queued && !start.taken) || !deferred_can_drain())
        return false;
    PUT_OFF_CANCELLING();
    struct deferred *entry;
    for (size_t left = start.queued; left && (entry = take_first(false)); left--)
        done_with(try_to_run(entry, patience, reach) ? NULL : entry);
    if (patience == WAIT_FOR_FENCES)
        wait_for_others();
    return read_progress().runs_ended != start.runs_ended;
}

void deferred_run_prompt(void) {
    size_t left = read_progress().queued;
    for (struct deferred *entry; left && deferred_can_drain() && (entry = take_first(true)); left--)
        done_with(try_to_run(entry, ONLY_IF_READY, WHOLE_CONTEXTS) ? NULL : entry);
}

void deferred_drain_if_due(void) {
    if (deferred_is_due())
        deferred_drain(WAIT_AS_FREES_WOULD, WHOLE_CONTEXTS);
}

void deferred_postpone(void) {
    lock_acquire(&queue_lock);
    postponed++;
    unlock_queue();
}

bool deferred_resume(void) {
    lock_acquire(&queue_lock);
    bool was_postponed = postponed;
    postponed -= was_postponed;
    unlock_queue();
    return was_postponed;
}
