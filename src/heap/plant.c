#include "heap/plant.h"

#include "heap/resize.h"
#include "heap/segment.h"
#include "heap/settle.h"

#include <stdlib.h>

static uint32_t span_of(const struct seed *seed) {
    return (uint32_t)((seed->bytes - 1) / TNR_SLAB_BYTES + 1);
}

/* The class of a multiple of the alignment has slots that are such multiples too. */
static uint32_t kind_of(const struct seed *seed) {
    return tnr_kind_for(round_up(seed->bytes, seed->alignment));
}

/* Sets each address as if the segments' slabs lay in one row from zero. Returns the row's bytes. */
static size_t lay_out(struct seed *seeds, size_t count) {
    struct {
        uintptr_t next;
        uint32_t left;
    } filling[TNR_HEAD + 1] = {0};
    size_t end = 0;
    for (struct seed *seed = seeds; seed < seeds + count; seed++) {
        uint32_t kind = kind_of(seed);
        if (!filling[kind].left) {
            size_t bytes = (size_t)span_of(seed) * TNR_SLAB_BYTES;
            if (end % SEGMENT_BYTES + bytes > SEGMENT_BYTES)
                end = round_up(end, SEGMENT_BYTES);
            filling[kind].next = end;
            filling[kind].left = tnr_slots(kind);
            end += bytes;
        }
        seed->address = filling[kind].next;
        filling[kind].next += tnr_slot_bytes(kind);
        filling[kind].left--;
    }
    return end;
}

/* Does in the image what a kernel's allocation would do on the device. */
static void sow(struct bed *bed, struct seed *seed) {
    tnr_u64 word = bed->words[seed->address / SEGMENT_BYTES];
    char *image = bed->images[seed->address / SEGMENT_BYTES];
    size_t offset = seed->address % SEGMENT_BYTES;
    uint32_t slab = (uint32_t)(offset / TNR_SLAB_BYTES);
    uint32_t kind = kind_of(seed);
    uint32_t slot = (uint32_t)(offset % TNR_SLAB_BYTES) / tnr_slot_bytes(kind);

    struct tnr_books *books = (struct tnr_books *)image;
    books->states[slab] = tnr_state(kind, span_of(seed), slot + 1);
    for (uint32_t tail = 1; tail < span_of(seed); tail++)
        books->states[slab + tail] = tnr_state(TNR_TAIL, tail, 1);
    tnr_u64 *words =
        (tnr_u64 *)(image + ((uintptr_t)tnr_words_of(word, slab) - segment_start(word)));
    words[slot / TNR_WORD_SLOTS] |= 1U << slot % TNR_WORD_SLOTS;

    bed->tally.allocations++;
    bed->tally.allocated_bytes += tnr_block_bytes(books->states[slab]);
    seed->address = tnr_slab_address(word, 0) + offset;
    seed->image = image + segment_book_bytes(word) + offset;
}

static size_t image_bytes(tnr_u64 word) {
    return segment_book_bytes(word) + segment_capacity(word);
}

tenure_status bed_prepare(struct bed *bed, int device, struct seed *seeds, size_t count) {
    size_t bytes = lay_out(seeds, count);
    if (bytes > TNR_SEGMENTS * SEGMENT_BYTES)
        return fail(TENURE_OUT_OF_MEMORY,
                    "the clone needs %s, more than the in-kernel heap can hold", SIZE_TEXT(bytes));
    tenure_status status = heap_open(device, &bed->heap);
    if (status)
        return status;
    /* Earlier beds that have emptied go first, or a loop would use up the device. */
    heap_make_room(bed->heap, round_up(bytes, SEGMENT_BYTES) / SEGMENT_BYTES);

    for (; bytes; bytes = excess(bytes, SEGMENT_BYTES)) {
        tnr_u64 word;
        if ((status = segment_make(bed->heap, smaller(bytes, SEGMENT_BYTES), &word)))
            return status;
        bed->words[bed->count] = word | TNR_PLANTED;
        if (!(bed->images[bed->count++] = calloc(1, image_bytes(word))))
            return fail_bookkeeping();
    }
    for (size_t i = 0; i < count; i++)
        sow(bed, &seeds[i]);
    return TENURE_OK;
}

/* If the chart cannot be sent, the clone fails. The segments then wait for a trim, since a kernel
 * may have seen them all the same. */
static tenure_status publish(struct bed *bed) {
    struct heap *heap = bed->heap;
    tenure_status status = segments_add(heap, bed->words, bed->count);
    if (status)
        return status;
    bed->planted = true;
    if ((status = chart_send(heap))) {
        for (size_t i = 0; i < bed->count; i++) {
            struct segment *segment = segment_at(heap, tnr_slab_address(bed->words[i], 0));
            segment->retired = watch_close(heap, segment->watch);
        }
        return status;
    }
    heap->by_host.allocations += bed->tally.allocations;
    heap->by_host.allocated_bytes += bed->tally.allocated_bytes;
    heap_settle(heap, STREAMS_ONLY);
    return TENURE_OK;
}

tenure_status bed_plant(struct bed *bed) {
    tenure_status status = heap_enter(bed->heap, CREATE_A_CONTEXT);
    if (status)
        return status;
    for (size_t i = 0; i < bed->count && !status; i++)
        status = heap_copy(bed->heap, tnr_books_of(bed->words[i]), bed->images[i],
                           image_bytes(bed->words[i]));
    if (!status)
        status = publish(bed);
    heap_leave(bed->heap);
    return status;
}

void bed_leave(struct bed *bed) {
    for (size_t i = 0; i < bed->count; i++) {
        free(bed->images[i]);
        if (!bed->planted)
            segment_unmake(bed->heap, bed->words[i]);
    }
}
