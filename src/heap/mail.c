#include "heap/mail.h"

#include "backing/backing.h"
#include "heap/segment.h"
#include "order/follow.h"

#include <stdlib.h>

static tenure_status refuse_repeated(uintptr_t address) {
    return fail(TENURE_ALREADY_FREED, "cannot free %p: it has been freed already", (void *)address);
}

tenure_status mail_free(struct heap_free *known, uintptr_t address, CUstream handle) {
    struct heap *heap = heap_at(known->device);
    if (!heap || known->start == (uintptr_t)heap->root ||
        address - known->start < segment_first_slab(known->bytes))
        return fail(TENURE_UNKNOWN_POINTER,
                    "cannot free %p: it lies in the in-kernel heap's own books. To give the heap's "
                    "memory back, call tenure_heap_resize()",
                    (void *)address);
    if (address % TNR_GRAIN)
        return fail(TENURE_INTERIOR_POINTER,
                    "cannot free %p: blocks of the in-kernel heap start at multiples of %d. Pass "
                    "the block's start",
                    (void *)address, TNR_GRAIN);
    if (mail_is_pending(heap, address))
        return refuse_repeated(address);
    struct watch *watch = watch_hold(heap, known, address, handle);
    struct origin origin = {.context = known->context, .devices = device_reach(known->device)};
    /* As in the pools, a block whose fences cannot be noted is never used again. */
    bool safe = known->safe && (known->waited || follow_free(&known->uses, handle, &origin));

    lock_acquire(&heap->lock);
    bool repeated = map_find(&heap->pending, address);
    uint64_t *fences = safe && !repeated ? map_add(&heap->pending, address) : NULL;
    if (fences) {
        *fences = known->uses;
        known->uses = 0;
    }
    if (watch && fences)
        watch_mark(watch, address);
    else if (watch)
        watch_let_go(watch);
    lock_release(&heap->lock);
    return repeated ? refuse_repeated(address) : TENURE_OK;
}

bool mail_is_pending(struct heap *heap, uintptr_t address) {
    lock_acquire(&heap->lock);
    bool pending = map_find(&heap->pending, address);
    lock_release(&heap->lock);
    return pending;
}

void mail_wait(struct heap *heap) {
    struct map tickets = {0}; /* the last on each timeline */
    lock_acquire(&heap->lock);
    for (size_t place = 0; place < heap->pending.capacity; place++) {
        for (fence_id each = (fence_id)heap->pending.entries[place].value; each;
             each = fence_at(each)->next) {
            uint64_t *last = map_add(&tickets, (uintptr_t)fence_at(each)->timeline);
            if (last)
                *last = larger(*last, fence_at(each)->ticket);
        }
    }
    lock_release(&heap->lock);
    for (size_t place = 0; place < tickets.capacity; place++) {
        struct timeline *timeline = (struct timeline *)tickets.entries[place].key;
        if (timeline && timeline_type(timeline) != TIMELINE_GRAPH)
            timeline_wait(timeline, tickets.entries[place].value);
    }
    map_clear(&tickets);
}

static void drop_fences(uint64_t value) {
    fence_id fences = (fence_id)value;
    fences_clear(&fences);
}

/* The heap's lock is held. */
static void unmark(struct heap *heap, uintptr_t address) {
    const struct segment *segment = segment_at(heap, address);
    if (segment)
        watch_unmark(segment->watch, address);
}

void mail_discard(struct heap *heap) {
    lock_acquire(&heap->lock);
    struct map pending = heap->pending;
    heap->pending = (struct map){0};
    for (size_t place = 0; place < pending.capacity; place++)
        if (pending.entries[place].key)
            unmark(heap, pending.entries[place].key);
    lock_release(&heap->lock);
    for (size_t place = 0; place < pending.capacity; place++)
        drop_fences(pending.entries[place].value);
    map_clear(&pending);
}

static void forget(struct heap *heap, struct map_entry letter) {
    lock_acquire(&heap->lock);
    map_remove(&heap->pending, letter.key);
    unmark(heap, letter.key);
    lock_release(&heap->lock);
    drop_fences(letter.value);
}

static int by_address(const void *a, const void *b) {
    uint64_t first = ((const struct map_entry *)a)->key;
    uint64_t second = ((const struct map_entry *)b)->key;
    return (first > second) - (first < second);
}

/* The pending frees whose work has finished, in order of address. They stay pending. */
static tenure_status gather(struct heap *heap, enum reach reach, struct map_entry **gathered,
                            size_t *count) {
    lock_acquire(&heap->lock);
    const struct map *pending = &heap->pending;
    size_t all = pending->count;
    struct map_entry *letters = *gathered = all ? calloc(all, sizeof *letters) : NULL;
    for (size_t place = 0, next = 0; letters && place < pending->capacity; place++)
        if (pending->entries[place].key)
            letters[next++] = pending->entries[place];
    lock_release(&heap->lock);

    *count = 0;
    if (!letters)
        return all ? fail_bookkeeping() : TENURE_OK;
    for (size_t i = 0; i < all; i++)
        if (fences_pass((fence_id)letters[i].value, ONLY_IF_READY, reach))
            letters[(*count)++] = letters[i];
    qsort(letters, *count, sizeof *letters, by_address);
    return TENURE_OK;
}

static void refuse(struct heap *heap, uintptr_t address, unsigned why) {
    ledger_count_wrong_frees(1);
    heap_note_wrong(heap, 1, (struct wrong_free){address, why, .by_host = true});
}

static void bag(struct heap *heap, struct segment *segment, struct slot slot) {
    _Atomic tnr_u32 *posted = watch_posted(segment->watch, slot.slab) + slot.index / TNR_WORD_SLOTS;
    store_relaxed(posted, load_relaxed(posted) ^ 1U << slot.index % TNR_WORD_SLOTS);
    segment->mail->serials[slot.slab]++;
    segment->first_unsent =
        segment->end_unsent ? (uint32_t)smaller(segment->first_unsent, slot.slab) : slot.slab;
    segment->end_unsent = (uint32_t)larger(segment->end_unsent, slot.slab + 1);
    heap->by_host.frees++;
    heap->by_host.freed_bytes += slot.bytes;
}

/* All of the letters are for this segment. */
static tenure_status bag_all(struct heap *heap, struct segment *segment,
                             const struct map_entry *letters, size_t count) {
    tnr_u64 word = segment->word;
    if (!segment->mail && !(segment->mail = calloc(1, sizeof *segment->mail)))
        return fail_bookkeeping();
    struct picture *picture;
    tenure_status status =
        picture_take(heap, segment, segment_slab_at(word, letters[0].key),
                     segment_slab_at(word, letters[count - 1].key) + 1, &picture);
    if (status)
        return status;
    status = picture_confirm(heap, picture);
    for (size_t i = 0; i < count && !status; i++) {
        struct slot slot;
        if (!picture_find(picture, letters[i].key, &slot))
            refuse(heap, letters[i].key, TNR_NOT_LIVE);
        else if (slot.start != letters[i].key)
            refuse(heap, letters[i].key, TNR_INTERIOR);
        else
            bag(heap, segment, slot);
        forget(heap, letters[i]);
    }
    free(picture);
    return status;
}

/* A kernel that sees one of the three writes sees those before it. Repeating them does no harm. */
static tenure_status send(struct heap *heap, struct segment *segment) {
    struct mailbag *mail = segment->mail;
    struct tnr_books *books = tnr_books_of(segment->word);
    uint32_t first = segment->first_unsent;
    size_t slabs = segment->end_unsent - first;
    mail->deliveries++;
    tenure_status status = heap_copy(heap, tnr_posted_of(segment->word, first),
                                     (void *)watch_posted(segment->watch, first),
                                     slabs * TNR_SLAB_WORDS * sizeof(tnr_u32));
    if (status ||
        (status = heap_copy(heap, &books->serials[first], &mail->serials[first],
                            slabs * sizeof *mail->serials)) ||
        (status = heap_copy(heap, &books->deliveries, &mail->deliveries, sizeof mail->deliveries)))
        return status;
    segment->end_unsent = 0;
    return TENURE_OK;
}

tenure_status mail_post(struct heap *heap, enum reach reach) {
    struct map_entry *letters;
    size_t count;
    tenure_status status = gather(heap, reach, &letters, &count);
    for (size_t first = 0, end; !status && first < count; first = end) {
        struct segment *segment = segment_at(heap, letters[first].key);
        end = first + 1;
        while (segment && end < count && tnr_holds(segment->word, letters[end].key))
            end++;
        if (segment) {
            status = bag_all(heap, segment, letters + first, end - first);
        } else {
            refuse(heap, letters[first].key, TNR_NOT_LIVE);
            forget(heap, letters[first]);
        }
    }
    free(letters);
    FOR_EACH_SEGMENT (heap)
        if (!status && each->end_unsent)
            status = send(heap, each);
    return status;
}
