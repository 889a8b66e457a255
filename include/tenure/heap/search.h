/* Finding a slab with room. One thread does it for all lanes of its warp that want one class.
 *
 *   1. the slab that its stripe of the multiprocessors is filling
 *   2. in one segment, whose mail it collects, a slab of the class that was full and has got room;
 *      so survivors' slabs fill up before empty ones are taken
 *   3. an empty slab, at a place where one is likely
 *   4. a sweep over all slabs
 *
 * The first three follow hints, and may miss room. The sweep reads the states themselves, and only
 * it can refuse. Nothing here waits: a thread that has to is told to come again. */
#ifndef TENURE_HEAP_SEARCH_H
#define TENURE_HEAP_SEARCH_H

#include "slab.h"

enum {
    /* A stripe keeps a partly filled slab of each class, so it needs 64 MiB to be a small share. */
    TNR_STRIPE_GROUPS = 32,
    /* So many lanes with one class leave few for others, and can afford more stripes. */
    TNR_CROWD = 16,
    TNR_CROWD_STRIPES = TNR_STRIPES / TNR_TALLIES,
    TNR_LOOKS = 4,
    TNR_PROBES = 16,
    /* Rounds after which a thread stops waiting for another's refill, and for hidden room. */
    TNR_REFILL_PATIENCE = 2048,
    TNR_PATIENCE = 4096,
    /* In `first` of an empty grant. */
    TNR_COME_AGAIN = 0xffff
};

/* A cursor is a slab's id plus one, or zero, or one of these. */
#define TNR_REFILLING (1ULL << 63)
#define TNR_DRY (1ULL << 62) /* the last refill found nothing */

/* The segment if it is open and has these slabs, else zero. Ids in hints may be out of date. */
TNR_INLINE tnr_u64 tnr_segment_with(struct tenure_heap_root *heap, tnr_u32 id, tnr_u32 span) {
    tnr_u64 segment = tnr_recall(&heap->chart.segments[id / TNR_SEGMENT_SLABS % TNR_SEGMENTS]);
    int fits = id % TNR_SEGMENT_SLABS + span <= tnr_slabs_in(segment);
    return fits && !(segment & TNR_CLOSED) ? segment : 0;
}

TNR_INLINE tnr_u64 *tnr_rover(struct tenure_heap_root *heap, struct tnr_want want) {
    return &heap->hints.rovers[tnr_processor() % TNR_TALLIES][want.kind % TNR_CLASSES];
}

/* A bit for each slab of a group. */
struct tnr_survey {
    tnr_u32 empty, roomy;
    tnr_u32 overshot; /* so that its count may hide room */
};

TNR_INLINE struct tnr_survey tnr_survey(struct tnr_books *books, tnr_u32 group, tnr_u32 kind) {
    struct tnr_survey survey = {0, 0, 0};
    tnr_u32 slots = tnr_slots(kind);
    const tnr_u64 *next = books->states + group * TNR_GROUP_SLABS;
    TNR_FOR_UNROLLED (int i = 0; i < TNR_GROUP_SLABS; i++, next++) {
        tnr_u64 state = tnr_load(next);
        survey.empty |= (tnr_u32)!tnr_count(state) << i;
        survey.roomy |= (tnr_u32)(tnr_kind(state) == kind && tnr_count(state) < slots) << i;
        survey.overshot |= (tnr_u32)(tnr_kind(state) == kind && tnr_count(state) > slots) << i;
    }
    survey.roomy &= ~survey.empty;
    return survey;
}

/* ---- Following hints ------------------------------------------------------------------------ */

/* Moves the rover on if its segment has no such slab. */
TNR_INLINE struct tnr_grant tnr_take_reopened(struct tenure_heap_root *heap, tnr_u64 segment,
                                              tnr_u32 number, struct tnr_want want) {
    TNR_FOR (tnr_u32 look = 0; segment && tnr_slots(want.kind) > 1 && look < TNR_LOOKS; look++) {
        struct tnr_books *books = tnr_books_of(segment);
        tnr_u64 rows = tnr_load(&books->reopened_rows[want.kind]);
        if (!rows)
            break;
        tnr_u32 row = tnr_pick_bit(rows, tnr_random() % TNR_SEGMENT_ROWS);
        tnr_u64 slabs = tnr_load(&books->reopened[want.kind][row]);
        if (!(slabs & (slabs - 1)))
            tnr_and(&books->reopened_rows[want.kind], ~(1ULL << row));
        if (!slabs)
            continue;
        /* The slab leaves the hints, since the lanes either fill it or make it their cursor's. */
        tnr_u32 place = tnr_pick_bit(slabs, tnr_random() % TNR_ROW_SLABS);
        tnr_and(&books->reopened[want.kind][row], ~(1ULL << place));
        tnr_u32 slab = row * TNR_ROW_SLABS + place;
        struct tnr_grant grant =
            tnr_reserve(heap, segment, number * TNR_SEGMENT_SLABS + slab, want);
        if (grant.count)
            return grant;
    }
    tnr_store(tnr_rover(heap, want), number + 1);
    return TNR_NOTHING;
}

/* With N slabs in use, slab N is tried first: while a heap only fills, that is empty, and no other
 * thread wants it. Failing that, at least half of the first 2N are empty, so a few random probes
 * find one. Either way the heap's far end stays clear, for large blocks and for giving back. */
TNR_INLINE struct tnr_grant tnr_take_empty(struct tenure_heap_root *heap, struct tnr_want want) {
    tnr_u32 total = tnr_recall32(&heap->chart.group_count) * TNR_GROUP_SLABS;
    tnr_u32 place = (tnr_u32)tnr_add(&heap->hints.used_slabs, want.span) -
                    tnr_recall32(&heap->chart.departed_slabs);
    tnr_u32 choices = tnr_min(2 * tnr_min(place, total) + 2 * want.span, total) / want.span;
    tnr_u32 count = tnr_min(want.count, tnr_slots(want.kind));
    TNR_FOR (tnr_u32 probe = 0; choices && probe < TNR_PROBES; probe++) {
        if (probe || place >= total)
            place = tnr_random() % choices * want.span;
        tnr_u32 id =
            tnr_recall32(&heap->chart.groups[place / TNR_GROUP_SLABS]) + place % TNR_GROUP_SLABS;
        tnr_u64 segment = tnr_segment_with(heap, id, want.span);
        if (!segment || segment & TNR_PLANTED)
            continue;
        struct tnr_books *books = tnr_books_of(segment);
        tnr_u32 slab = id % TNR_SEGMENT_SLABS;
        if (want.span > 1 ? tnr_open_run(heap, segment, slab, want.span) == want.span
                          : tnr_open(&books->states[slab], tnr_state(want.kind, 1, count)))
            return tnr_grant_of(id, 0, count);
    }
    tnr_add(&heap->hints.used_slabs, 0ULL - want.span);
    return TNR_NOTHING;
}

/* ---- The sweep ------------------------------------------------------------------------------ */

/* What a search that finds nothing leaves in `barren`. Only frees make room, and each that does
 * raises `changes`, so the verdict stands for as long as that does. It saves a full heap from being
 * swept by every thread. */
TNR_INLINE tnr_u64 tnr_verdict(struct tnr_books *books, struct tnr_want want) {
    return tnr_load_acquire(&books->changes) << 16 | want.span;
}

/* Runs share the place of class zero, and no room for one means none for a longer one. */
TNR_INLINE int tnr_is_barren(struct tnr_books *books, struct tnr_want want, tnr_u64 verdict) {
    tnr_u64 last = tnr_load(&books->barren[want.kind % TNR_CLASSES]);
    return last >> 16 == verdict >> 16 && last & 0xffff && last <= verdict;
}

/* Rises whenever any segment gets room. Slabs are looked at one by one, so room can appear behind a
 * search and be taken ahead of it. A refusal holds only if this is the same before and after. */
TNR_INLINE tnr_u32 tnr_progress(struct tenure_heap_root *heap) {
    tnr_u32 sum = 0;
    TNR_FOR (tnr_u32 number = tnr_load32_acquire(&heap->chart.segment_count); number--;) {
        tnr_u64 segment = tnr_load_acquire(&heap->chart.segments[number]);
        if (!segment)
            continue;
        struct tnr_books *books = tnr_books_of(segment);
        sum +=
            1 + (tnr_u32)tnr_load(&books->deliveries) + (tnr_u32)tnr_load_acquire(&books->changes);
    }
    return sum;
}

TNR_INLINE struct tnr_grant tnr_sweep_for_slots(struct tenure_heap_root *heap, tnr_u64 segment,
                                                tnr_u32 number, struct tnr_want want) {
    struct tnr_books *books = tnr_books_of(segment);
    tnr_u32 groups = tnr_slabs_in(segment) / TNR_GROUP_SLABS;
    tnr_u32 group = tnr_random() % groups;
    struct tnr_grant refusal = TNR_NOTHING;
    TNR_FOR (tnr_u32 left = groups; left; left--, group = (group + 1) % groups) {
        struct tnr_survey survey = tnr_survey(books, group, want.kind);
        if (survey.overshot)
            refusal.first = TNR_COME_AGAIN;
        TNR_FOR (tnr_u32 untried = survey.roomy | survey.empty; untried;) {
            tnr_u32 best = untried & survey.roomy ? untried & survey.roomy : untried;
            tnr_u32 i = tnr_pick_bit(best, tnr_random() % TNR_GROUP_SLABS);
            tnr_u32 slab = group * TNR_GROUP_SLABS + i;
            untried &= ~(1U << i);
            struct tnr_grant grant =
                tnr_reserve(heap, segment, number * TNR_SEGMENT_SLABS + slab, want);
            if (grant.count)
                return grant;
        }
    }
    return refusal;
}

TNR_INLINE struct tnr_grant tnr_sweep_for_run(struct tenure_heap_root *heap, tnr_u64 segment,
                                              tnr_u32 number, struct tnr_want want) {
    struct tnr_books *books = tnr_books_of(segment);
    tnr_u32 length = 0;
    TNR_FOR (tnr_u32 group = 0; group < tnr_slabs_in(segment) / TNR_GROUP_SLABS; group++) {
        tnr_u32 empty = tnr_survey(books, group, TNR_HEAD).empty;
        TNR_FOR (tnr_u32 i = 0; i < TNR_GROUP_SLABS; i++) {
            length = empty >> i & 1 ? length + 1 : 0;
            if (length < want.span)
                continue;
            tnr_u32 head = group * TNR_GROUP_SLABS + i + 1 - want.span;
            tnr_u32 reached = tnr_open_run(heap, segment, head, want.span);
            if (reached == want.span) {
                tnr_count_used(heap, segment, (int)want.span);
                return tnr_grant_of(number * TNR_SEGMENT_SLABS + head, 0, 1);
            }
            length -= reached + 1;
        }
    }
    return TNR_NOTHING;
}

TNR_INLINE struct tnr_grant tnr_sweep(struct tenure_heap_root *heap, struct tnr_want want) {
    struct tnr_grant refusal = TNR_NOTHING;
    tnr_u32 progress = tnr_progress(heap);
    tnr_u32 count = tnr_load32_acquire(&heap->chart.segment_count);
    /* Threads start apart, and so profit from each other's verdicts. Runs stay close together. */
    tnr_u32 start = want.span > 1 ? 0 : tnr_random() % TNR_SEGMENTS;
    TNR_FOR (tnr_u32 i = 0; i < count; i++) {
        tnr_u32 number = (start + i) % count;
        tnr_u64 segment = tnr_load_acquire(&heap->chart.segments[number]);
        if (!segment || segment & TNR_CLOSED)
            continue;
        struct tnr_books *books = tnr_books_of(segment);
        if (tnr_has_mail(books)) {
            tnr_store(tnr_rover(heap, want), number);
            refusal.first = TNR_COME_AGAIN;
            continue;
        }
        tnr_u64 busy = tnr_load_acquire(&books->busy);
        tnr_u64 verdict = tnr_verdict(books, want);
        int quiet = !(tnr_u32)busy;
        if (quiet && tnr_is_barren(books, want, verdict))
            continue;
        struct tnr_grant grant = want.span > 1 ? tnr_sweep_for_run(heap, segment, number, want)
                                               : tnr_sweep_for_slots(heap, segment, number, want);
        if (grant.count)
            return grant;
        tnr_fence();
        if (quiet && grant.first != TNR_COME_AGAIN && tnr_load(&books->busy) == busy)
            tnr_store(&books->barren[want.kind % TNR_CLASSES], verdict);
        else
            refusal.first = TNR_COME_AGAIN;
    }
    tnr_fence();
    if (tnr_progress(heap) != progress)
        refusal.first = TNR_COME_AGAIN;
    return refusal;
}

/* Whether a sweep would refuse without looking at any slab. */
TNR_INLINE int tnr_is_exhausted(struct tenure_heap_root *heap, struct tnr_want want) {
    tnr_u32 progress = tnr_progress(heap);
    tnr_u32 count = tnr_load32_acquire(&heap->chart.segment_count);
    TNR_FOR (tnr_u32 number = 0; number < count; number++) {
        tnr_u64 segment = tnr_load_acquire(&heap->chart.segments[number]);
        if (!segment || segment & TNR_CLOSED)
            continue;
        struct tnr_books *books = tnr_books_of(segment);
        if (tnr_has_mail(books) || (tnr_u32)tnr_load_acquire(&books->busy) ||
            !tnr_is_barren(books, want, tnr_verdict(books, want)))
            return 0;
    }
    tnr_fence();
    return tnr_progress(heap) == progress;
}

/* ---- Putting the steps together ------------------------------------------------------------- */

/* Steps 2 to 4. If every warp that found the cursor's slab full took a new one, the heap would fill
 * with slabs that are hardly used. So one refills the cursor, and the others come again. */
TNR_INLINE struct tnr_grant tnr_refill(struct tenure_heap_root *heap, struct tnr_want want,
                                       tnr_u64 *cursor, tnr_u64 seen, tnr_u32 round) {
    if (seen == TNR_DRY && tnr_is_exhausted(heap, want))
        return TNR_NOTHING;
    int shared = want.count < tnr_slots(want.kind);
    if (shared && round < TNR_REFILL_PATIENCE &&
        (seen == TNR_REFILLING || tnr_compare_swap_acquire(cursor, seen, TNR_REFILLING) != seen))
        return tnr_grant_of(0, TNR_COME_AGAIN, 0);

    tnr_u32 number = (tnr_u32)tnr_load(tnr_rover(heap, want));
    number = number < tnr_recall32(&heap->chart.segment_count) ? number : 0;
    tnr_u64 segment = tnr_segment_with(heap, number * TNR_SEGMENT_SLABS, 1);
    if (segment && tnr_has_mail(tnr_books_of(segment)))
        tnr_collect(heap, segment);
    tnr_forget(want.kind);
    struct tnr_grant grant = tnr_take_reopened(heap, segment, number, want);
    tnr_forget(want.kind);
    if (!grant.count)
        grant = tnr_take_empty(heap, want);
    tnr_forget(want.kind);
    if (!grant.count)
        grant = tnr_sweep(heap, want);
    if (shared)
        tnr_store(cursor, grant.count ? grant.id + 1 : TNR_DRY);
    else if (seen != TNR_REFILLING && (seen == TNR_DRY) != !grant.count)
        tnr_compare_swap_acquire(cursor, seen, grant.count ? 0 : TNR_DRY);
    return grant;
}

/* A cursor's refills happen one after another, and its warps wait for each. So a stripe has several
 * cursors where slabs fill fast: for a crowd, and unless the heap is small, for large slots. */
TNR_INLINE tnr_u64 *tnr_cursor(struct tenure_heap_root *heap, struct tnr_want want) {
    tnr_u32 stripes = tnr_recall32(&heap->chart.group_count) / TNR_STRIPE_GROUPS;
    tnr_u32 stripe = stripes > 1 ? tnr_processor() % tnr_min(stripes, TNR_TALLIES) : 0;
    int fills_fast = want.count >= TNR_CROWD || (want.kind > TNR_CLASS_OF_2_KIB && stripes > 1);
    tnr_u32 part = fills_fast ? tnr_warp() % TNR_CROWD_STRIPES : 0;
    return &heap->hints.cursors[stripe * TNR_CROWD_STRIPES + part][want.kind % TNR_CLASSES];
}

/* Reserves some of the slots, refuses, or says to come again. From TNR_PATIENCE on it only does the
 * first two. */
TNR_INLINE struct tnr_grant tnr_attempt(struct tenure_heap_root *heap, struct tnr_want want,
                                        tnr_u32 round) {
    tnr_u64 *cursor = tnr_cursor(heap, want);
    tnr_u64 seen = tnr_load(cursor);
    tnr_u32 id = (tnr_u32)seen - 1;
    tnr_u64 segment = (tnr_u32)seen ? tnr_segment_with(heap, id, 1) : 0;
    struct tnr_grant grant = segment ? tnr_reserve(heap, segment, id, want) : TNR_NOTHING;
    if (grant.count)
        return grant;
    grant = tnr_refill(heap, want, cursor, seen, round);
    if (round >= TNR_PATIENCE && !grant.count)
        return TNR_NOTHING;
    if (grant.first == TNR_COME_AGAIN && !grant.count)
        tnr_pause(round);
    return grant;
}

#endif
