/* What one thread does to a slab: reserving room, taking and vacating slots, collecting the mail.
 *
 * A slot is first reserved in the slab's state and then taken in a slot word; a free undoes the two
 * in the opposite order. So whoever has reserved finds a vacant slot, and a slab keeps its kind for
 * as long as it has a block. Both steps acquire, and both of a free release: the slot word orders
 * one owner of a slot after the last, and the state does so when the slab has changed its kind. */
#ifndef TENURE_HEAP_SLAB_H
#define TENURE_HEAP_SLAB_H

#include "machine.h"

/* Each lost race for a slot is another thread's success, so only damaged books get this far. */
enum { TNR_SLOT_TRIES = 1 << 20 };

/* In `collected`, while one thread collects. */
#define TNR_COLLECTING (1ULL << 63)

TNR_INLINE struct tnr_tally *tnr_tally(struct tenure_heap_root *heap) {
    return &heap->report.tallies[tnr_processor() % TNR_TALLIES];
}

TNR_INLINE void tnr_report_wrong(struct tenure_heap_root *heap, tnr_u64 address, tnr_u32 why) {
    tnr_store(&heap->report.last_wrong, address << 8 | why);
    tnr_add_for_host(&heap->report.wrong_frees, 1);
}

TNR_INLINE void tnr_count_used(struct tenure_heap_root *heap, tnr_u64 segment, int slabs) {
    if (!(segment & TNR_PLANTED))
        tnr_add(&heap->hints.used_slabs, (tnr_u64)(long long)slabs);
}

/* ---- The host's frees, before they are posted ----------------------------------------------- */

/* It is asked early and used late, so that the load costs no time. */
TNR_INLINE tnr_u32 tnr_is_watched(tnr_u64 segment) {
    return tnr_recall32(&tnr_books_of(segment)->watched);
}

/* Whether the notices show a free of the slot, which starts at `offset` in its slab. */
TNR_INLINE int tnr_host_has_freed(tnr_u64 segment, tnr_u32 slab, tnr_u32 slot, tnr_u32 offset) {
    const tnr_u32 *marks =
        (const tnr_u32 *)tnr_load(&tnr_books_of(segment)->notices) + slab * TNR_SLAB_WORDS;
    tnr_u32 grain = offset / TNR_GRAIN;
    if (tnr_load32_acquire(marks + grain / TNR_WORD_SLOTS) >> grain % TNR_WORD_SLOTS & 1)
        return 1;
    tnr_u32 posted = tnr_load32(marks + tnr_notice_words(segment) + slot / TNR_WORD_SLOTS);
    tnr_u64 word = tnr_load(tnr_words_of(segment, slab) + slot / TNR_WORD_SLOTS);
    return (tnr_in_the_mail(word, posted) >> slot % TNR_WORD_SLOTS & 1) != 0;
}

/* ---- Giving room back ----------------------------------------------------------------------- */

/* Ends `count` reservations, and returns the state as it was. */
TNR_INLINE tnr_u64 tnr_release(struct tenure_heap_root *heap, tnr_u64 segment, tnr_u32 slab,
                               tnr_u32 count) {
    struct tnr_books *books = tnr_books_of(segment);
    tnr_u64 old = tnr_add_release(&books->states[slab], 0ULL - count);
    tnr_u32 left = tnr_count(old) - count;
    tnr_u32 slots = tnr_slots(tnr_kind(old));
    tnr_u32 row = slab / TNR_ROW_SLABS;
    tnr_u64 bit = 1ULL << slab % TNR_ROW_SLABS;
    if (!left) {
        tnr_count_used(heap, segment, -1);
        if (count < slots) /* else it was full, or part of a run, and has no bit to clear */
            tnr_and(&books->reopened[tnr_kind(old)][row], ~bit);
    } else if (left < slots && tnr_count(old) >= slots) {
        tnr_or(&books->reopened[tnr_kind(old)][row], bit);
        tnr_or(&books->reopened_rows[tnr_kind(old)], 1ULL << row);
    } else {
        return old;
    }
    tnr_add_release(&books->changes, 1);
    return old;
}

TNR_INLINE void tnr_release_each(struct tenure_heap_root *heap, tnr_u64 segment, tnr_u32 first,
                                 tnr_u32 end) {
    TNR_FOR (tnr_u32 slab = first; slab < end; slab++)
        tnr_release(heap, segment, slab, 1);
}

/* The second half of a free, for `count` slots that have been vacated. Returns the size of one. */
TNR_INLINE tnr_u64 tnr_release_blocks(struct tenure_heap_root *heap, tnr_u64 segment, tnr_u32 slab,
                                      tnr_u32 count) {
    tnr_u64 old = tnr_release(heap, segment, slab, count);
    if (tnr_kind(old) == TNR_HEAD)
        tnr_release_each(heap, segment, slab + 1, slab + tnr_span(old));
    /* An overshoot hides this room, but no verdict that there is none may stand. */
    else if (tnr_count(old) - count >= tnr_slots(tnr_kind(old)))
        tnr_add_release(&tnr_books_of(segment)->changes, 1);
    return tnr_block_bytes(old);
}

/* The first half. Of several threads that free one block, one gets TNR_FREED.
 *
 * Nothing holds the slab for a block that has been freed already, so it can change its kind, and
 * the bit would then be another address's. Hence the second look. A free that has passed it can
 * still be overtaken by a simultaneous one of the same block; to rule that out, each would have to
 * reserve. */
TNR_INLINE tnr_u32 tnr_vacate(tnr_u64 segment, tnr_u32 slab, tnr_u32 offset) {
    const tnr_u64 *states = tnr_books_of(segment)->states;
    tnr_u32 watched = tnr_is_watched(segment);
    tnr_u64 state = tnr_load(states + slab);
    if (!tnr_count(state))
        return TNR_NOT_LIVE;
    if (tnr_kind(state) == TNR_TAIL)
        return TNR_INTERIOR;
    tnr_u32 slot_bytes = tnr_slot_bytes(tnr_kind(state));
    tnr_u32 slot = offset / slot_bytes;
    if (watched && tnr_host_has_freed(segment, slab, slot, offset))
        return TNR_NOT_LIVE;
    tnr_forget(slab);
    tnr_forget(slot);
    tnr_u32 bit = 1U << slot % TNR_WORD_SLOTS;
    tnr_u64 *word = tnr_words_of(segment, slab) + slot / TNR_WORD_SLOTS;
    tnr_u32 posted = tnr_load32(tnr_posted_of(segment, slab) + slot / TNR_WORD_SLOTS);
    if (!(tnr_live_slots(tnr_load_acquire(word), posted) & bit) ||
        tnr_kind(tnr_load(states + slab)) != tnr_kind(state))
        return TNR_NOT_LIVE;
    if (offset != slot * slot_bytes)
        return TNR_INTERIOR;
    return tnr_and_release(word, ~(tnr_u64)bit) & bit ? TNR_FREED : TNR_NOT_LIVE;
}

/* ---- The host's frees ----------------------------------------------------------------------- */

TNR_INLINE int tnr_has_mail(struct tnr_books *books) {
    return tnr_load(&books->deliveries) != tnr_load_acquire(&books->delivered);
}

/* Vacates the slots of one word that the host has freed, and says how many. One step also notes
 * that they were collected, so no slot is ever seen both reused and in the mail. */
TNR_INLINE tnr_u32 tnr_collect_word(struct tenure_heap_root *heap, tnr_u64 segment, tnr_u32 slab,
                                    tnr_u32 index) {
    tnr_u64 *word = tnr_words_of(segment, slab) + index;
    tnr_u32 posted = tnr_load32(tnr_posted_of(segment, slab) + index);
    tnr_u64 old = tnr_load(word);
    TNR_FOR (tnr_u32 tries = 0; tries < TNR_SLOT_TRIES; tries++) {
        tnr_u64 fresh = (tnr_u64)posted << 32 | tnr_live_slots(old, posted);
        tnr_u64 seen = tnr_compare_swap_acquire(word, old, fresh);
        if (seen == old) {
            /* A kernel freed the same block just as the host was posting it. */
            if (tnr_in_the_mail(old, posted) & ~(tnr_u32)old)
                tnr_report_wrong(heap, tnr_slab_address(segment, slab), TNR_NOT_LIVE);
            return tnr_bit_count(tnr_in_the_mail(old, posted) & (tnr_u32)old);
        }
        old = seen;
    }
    return 0;
}

/* Only one thread may collect in a slab, or a stale view of its mail could be applied twice. */
TNR_INLINE void tnr_collect_slab(struct tenure_heap_root *heap, tnr_u64 segment, tnr_u32 slab) {
    struct tnr_books *books = tnr_books_of(segment);
    tnr_u64 seen = tnr_load(&books->collected[slab]);
    if (seen == TNR_COLLECTING || seen == tnr_load32(&books->serials[slab]) ||
        tnr_compare_swap_acquire(&books->collected[slab], seen, TNR_COLLECTING) != seen)
        return;
    tnr_u32 serial = tnr_load32_acquire(&books->serials[slab]);
    tnr_u32 freed = 0;
    TNR_FOR (tnr_u32 first = 0; first < TNR_SLAB_WORDS; first += 32) {
        const tnr_u64 *words = tnr_words_of(segment, slab) + first;
        const tnr_u32 *posted = tnr_posted_of(segment, slab) + first;
        tnr_u32 due = 0;
        TNR_FOR_UNROLLED (int i = 0; i < 32; i++, words++, posted++)
            due |= (tnr_u32)(tnr_in_the_mail(tnr_load(words), tnr_load32(posted)) != 0) << i;
        TNR_FOR (; due; due &= due - 1)
            freed += tnr_collect_word(heap, segment, slab, first + tnr_lowest_bit(due));
    }
    tnr_forget(slab);
    if (freed)
        tnr_release_blocks(heap, segment, slab, freed);
    tnr_swap_release(&books->collected[slab], serial);
}

/* Carries out the host's frees in a segment. The host has counted them. Threads that come together
 * share the slabs, and the segment has mail until one of them finds that none has any. */
TNR_INLINE void tnr_collect(struct tenure_heap_root *heap, tnr_u64 segment) {
    struct tnr_books *books = tnr_books_of(segment);
    tnr_u64 deliveries = tnr_load_acquire(&books->deliveries);
    tnr_u32 groups = tnr_slabs_in(segment) / TNR_GROUP_SLABS;
    tnr_u32 start = tnr_random() % TNR_SEGMENT_GROUPS;
    TNR_FOR (tnr_u32 step = 0; step < groups; step++) {
        tnr_u32 first = (start + step) % groups * TNR_GROUP_SLABS;
        tnr_u32 due = 0;
        TNR_FOR_UNROLLED (int i = 0; i < TNR_GROUP_SLABS; i++)
            due |= (tnr_u32)(tnr_load32(books->serials + first + i) !=
                             tnr_load(books->collected + first + i))
                   << i;
        if (due)
            deliveries = 0;
        TNR_FOR (; due; due &= due - 1)
            tnr_collect_slab(heap, segment, first + tnr_lowest_bit(due));
    }
    tnr_fence();
    if (deliveries)
        tnr_swap_release(&books->delivered, deliveries);
}

/* ---- Taking room ---------------------------------------------------------------------------- */

/* What one thread asks for, on behalf of `count` lanes. Only a single lane asks for a run. */
struct tnr_want {
    tnr_u32 kind, span, count;
};

/* Slots that have been reserved. */
struct tnr_grant {
    tnr_u32 id;    /* of the slab */
    tnr_u32 first; /* where vacant slots would begin, had the slab been filled in order */
    tnr_u32 count; /* zero for none */
};

TNR_INLINE struct tnr_grant tnr_grant_of(tnr_u32 id, tnr_u32 first, tnr_u32 count) {
    struct tnr_grant grant = {id, first, count};
    return grant;
}

#define TNR_NOTHING tnr_grant_of(0, 0, 0)

/* Gives an empty slab a new state. The caller counts it as used. */
TNR_INLINE int tnr_open(tnr_u64 *state, tnr_u64 fresh) {
    tnr_u64 seen = tnr_load(state);
    return !tnr_count(seen) && tnr_compare_swap_acquire(state, seen, fresh) == seen;
}

/* Reserves as many of the slots as the slab has room for, if it is empty or of their class. An add
 * cannot fail as a compare-and-swap would under a crowd, but it may follow others and overshoot, or
 * land after the slab has changed its kind. Then the excess is released like any other reservation.
 */
TNR_INLINE struct tnr_grant tnr_reserve(struct tenure_heap_root *heap, tnr_u64 segment, tnr_u32 id,
                                        struct tnr_want want) {
    tnr_u32 slab = id % TNR_SEGMENT_SLABS;
    tnr_u32 slots = tnr_slots(want.kind);
    tnr_u64 *state = &tnr_books_of(segment)->states[slab];
    tnr_u64 seen = tnr_load(state);
    if (tnr_kind(seen) != want.kind && !tnr_count(seen)) {
        tnr_u64 empty = seen;
        tnr_u32 count = tnr_min(want.count, slots);
        seen = tnr_compare_swap_acquire(state, empty, tnr_state(want.kind, 1, count));
        if (seen == empty) {
            tnr_count_used(heap, segment, 1);
            return tnr_grant_of(id, 0, count);
        }
    }
    if (tnr_kind(seen) != want.kind || tnr_count(seen) >= slots)
        return TNR_NOTHING;

    tnr_u32 asked = tnr_min(want.count, slots - tnr_count(seen));
    seen = tnr_add_acquire(state, asked);
    if (!tnr_count(seen))
        tnr_count_used(heap, segment, 1);
    int fits = tnr_kind(seen) == want.kind && tnr_count(seen) < slots;
    tnr_u32 count = fits ? tnr_min(asked, slots - tnr_count(seen)) : 0;
    if (count < asked)
        tnr_release(heap, segment, slab, asked - count);
    return count ? tnr_grant_of(id, tnr_count(seen), count) : TNR_NOTHING;
}

/* Takes all of the slabs or none. They are taken in rising order, so of two runs that overlap, one
 * goes through. Returns `span`, and the caller counts them as used; or the place of one in the way.
 */
TNR_INLINE tnr_u32 tnr_open_run(struct tenure_heap_root *heap, tnr_u64 segment, tnr_u32 head,
                                tnr_u32 span) {
    struct tnr_books *books = tnr_books_of(segment);
    TNR_FOR (tnr_u32 i = 0; i < span; i++)
        if (tnr_count(tnr_load(&books->states[head + i])))
            return i;
    /* A run that is given up has hidden room, so a search that overlaps this must look again. */
    tnr_add(&books->busy, 1ULL << 32 | 1);
    tnr_fence();
    tnr_u32 taken = 0;
    TNR_FOR (; taken < span; taken++)
        if (!tnr_open(&books->states[head + taken],
                      taken ? tnr_state(TNR_TAIL, taken, 1) : tnr_state(TNR_HEAD, span, 1)))
            break;
    if (taken < span) {
        tnr_count_used(heap, segment, (int)taken);
        tnr_release_each(heap, segment, head, head + taken);
    }
    tnr_add_release(&books->busy, ~0ULL);
    return taken;
}

/* Takes a vacant slot for one reservation, trying `slot` first. Returns `slots` if it cannot. */
TNR_INLINE tnr_u32 tnr_take_slot(tnr_u64 *words, tnr_u32 slots, tnr_u32 slot) {
    tnr_u32 index = slot / TNR_WORD_SLOTS;
    tnr_u32 bit = 1U << slot % TNR_WORD_SLOTS;
    TNR_FOR (tnr_u32 tries = 0; tries < TNR_SLOT_TRIES; tries++) {
        tnr_u32 taken =
            (tnr_u32)(bit ? tnr_or_acquire(words + index, bit) : tnr_load(words + index));
        if (bit & ~taken)
            return index * TNR_WORD_SLOTS + tnr_lowest_bit(bit);
        tnr_u32 in_word = tnr_min(slots - index * TNR_WORD_SLOTS, TNR_WORD_SLOTS);
        tnr_u32 vacant = ~taken & ~0U >> (TNR_WORD_SLOTS - in_word);
        tnr_u32 words_in_use = (slots - 1) / TNR_WORD_SLOTS + 1;
        bit = vacant ? 1U << tnr_pick_bit(vacant, tnr_random() % in_word) : 0;
        /* Lanes that began together part once, and then each goes round in order. */
        if (!vacant)
            index = (tries ? index + 1 : tnr_random()) % words_in_use;
    }
    return slots;
}

#endif
