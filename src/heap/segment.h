/* Segments: their memory, the chart that tells kernels of them, and pictures of their books. */
#ifndef TENURE_HEAP_SEGMENT_H
#define TENURE_HEAP_SEGMENT_H

#include "heap/watch.h"

/* The host's copy of what it has posted, but for the posted words, which its watch has. */
struct mailbag {
    tnr_u64 deliveries;
    tnr_u32 serials[TNR_SEGMENT_SLABS];
};

/* Memory for a segment with this many bytes of slabs, in whole groups. No lock is held. */
tenure_status segment_make(struct heap *heap, size_t bytes, tnr_u64 *word);
void segment_unmake(struct heap *heap, tnr_u64 word);

/* Where the slabs begin in a block of the heap's of this size, if it is a segment. */
size_t segment_first_slab(size_t bytes);

static inline uintptr_t segment_start(tnr_u64 word) {
    return (uintptr_t)tnr_books_of(word);
}

static inline size_t segment_capacity(tnr_u64 word) {
    return (size_t)tnr_slabs_in(word) * TNR_SLAB_BYTES;
}

/* Of all that comes before the slabs. */
static inline size_t segment_book_bytes(tnr_u64 word) {
    return tnr_slab_address(word, 0) - segment_start(word);
}

static inline uint32_t segment_slab_at(tnr_u64 word, uintptr_t address) {
    return (uint32_t)((address - tnr_slab_address(word, 0)) / TNR_SLAB_BYTES);
}

static inline bool segment_is_charted(const struct segment *segment) {
    return segment->word && !segment->retired;
}

/* A loop in which `each` is every record, used or not. */
#define FOR_EACH_SEGMENT(heap)                                                                     \
    for (struct segment *each = (heap)->segments; each < (heap)->segments + TNR_SEGMENTS; each++)

/* The heap has been entered for the rest, except to look at a picture. */

/* Adds all of the segments, whose books are ready, or none. Kernels learn of them by the chart. */
tenure_status segments_add(struct heap *heap, const tnr_u64 *words, size_t count);

/* The charted segment whose slabs hold the address, or NULL. */
struct segment *segment_at(struct heap *heap, uintptr_t address);

/* Brings the device's chart up to date. After a failure, the next settling tries again. */
tenure_status chart_send(struct heap *heap);

/* Which blocks were live in some slabs at one time. Blocks that kernels are working on may be shown
 * either way, but one that stays live is always shown. */
struct picture {
    tnr_u64 word;
    uint32_t first, end;
    tnr_u64 states[TNR_SEGMENT_SLABS];
    tnr_u64 live[]; /* a word for each 32 slots, with the mail taken out */
};

/* It also covers the head of a run that reaches into the slabs. The caller frees it. */
tenure_status picture_take(struct heap *heap, const struct segment *segment, uint32_t first,
                           uint32_t end, struct picture **taken);

/* Empties the slabs that have changed their kind while the picture was taken, since their slots
 * would be shown at the wrong addresses. No block that stayed live can be in one. */
tenure_status picture_confirm(struct heap *heap, struct picture *picture);

struct slot {
    uintptr_t start;
    size_t bytes;
    uint32_t slab, index;
};

/* The live block that holds the address, if there is one. */
bool picture_find(const struct picture *picture, uintptr_t address, struct slot *slot);

bool picture_is_empty(const struct picture *picture);

#endif
