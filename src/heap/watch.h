/* Shows kernels the host's frees from the moment that they are made until they are posted.
 *
 * Each segment has notices in pinned memory, which a free writes with a plain store. Those are slow
 * for a kernel to read, and out of its reach once their context has ended. So it reads them only
 * while a flag in the segment's books is raised: from a free until a settling leaves none pending.
 */
#ifndef TENURE_HEAP_WATCH_H
#define TENURE_HEAP_WATCH_H

#include "heap/heap.h"

struct watch {
    tnr_u64 word;             /* of the segment */
    _Atomic tnr_u32 *notices; /* see tnr_notice_words */
    /* Frees that are under way or pending. While there is one, the segment stays. */
    _Atomic size_t holds;

    /* The heap's `watch_lock` guards the rest. */
    bool open;
    enum { LOWERED, RISING, RAISED } flag;
    struct map told; /* while it is rising, the streams on which that is queued */
    /* The flag is two bytes that take turns, so that a free need not wait while one is lowered. */
    unsigned turn;
    bool other_is_raised;
};

static inline size_t watch_bytes(tnr_u64 word) {
    return 2 * sizeof(tnr_u32) * tnr_notice_words(word);
}

/* The host's copy of a slab's posted words, and of those that follow. */
static inline _Atomic tnr_u32 *watch_posted(const struct watch *watch, uint32_t slab) {
    return watch->notices + tnr_notice_words(watch->word) + slab * TNR_SLAB_WORDS;
}

/* For a segment that is not in the heap yet, or any more. No pool's lock is held. */
tenure_status watch_make(struct heap *heap, tnr_u64 word);
void watch_unmake(struct heap *heap, tnr_u64 word);

struct watch *watch_of(struct heap *heap, tnr_u64 word);

/* ---- A free --------------------------------------------------------------------------------- */

/* Queues the raising of the flag, ahead of the free's fences so that they cover it. Returns the
 * watch with a hold on it, or NULL if the address is in no open segment. No lock is held. */
struct watch *watch_hold(struct heap *heap, const struct heap_free *known, uintptr_t address,
                         CUstream handle);

/* For a free that has not become pending. */
void watch_let_go(struct watch *watch);

/* The heap's `lock` is held for these two, so that only a pending free has a mark. The mark takes
 * over the hold. There need be none to remove. */
void watch_mark(struct watch *watch, uintptr_t address);
void watch_unmark(struct watch *watch, uintptr_t address);

/* ---- With the heap entered ------------------------------------------------------------------ */

/* Tells the segment's books where its notices are. */
tenure_status watch_link(struct heap *heap, struct watch *watch);

/* Only an open watch can be held, and only one that is not held can be closed. */
void watch_open(struct heap *heap, struct watch *watch);
bool watch_close(struct heap *heap, struct watch *watch);

/* Leaves the flag raised if a free is pending, and otherwise lowered. All mail has been sent. */
tenure_status watch_settle(struct heap *heap, struct watch *watch);

#endif
