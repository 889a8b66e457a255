#include "heap/segment.h"

#include <stdlib.h>

/* A slab with its slot words and posted words. */
#define SLAB_COST (TNR_SLAB_BYTES + TNR_SLAB_WORDS * (sizeof(tnr_u64) + sizeof(tnr_u32)))

_Static_assert(sizeof(struct tnr_books) % BLOCK_GRAIN == 0, "slabs are aligned like blocks");

tenure_status segment_make(struct heap *heap, size_t bytes, tnr_u64 *word) {
    size_t groups = (bytes + GROUP_BYTES - 1) / GROUP_BYTES;
    size_t total = sizeof(struct tnr_books) + groups * TNR_GROUP_SLABS * SLAB_COST;
    uintptr_t address;
    tenure_status status = heap_take_memory(heap->device, TENURE_DEVICE, total, &address);
    if (status)
        return status;
    *word = (tnr_u64)address << 8 | groups;
    if ((status = watch_make(heap, *word)))
        heap_return_memory(address);
    return status;
}

void segment_unmake(struct heap *heap, tnr_u64 word) {
    watch_unmake(heap, word);
    heap_return_memory(segment_start(word));
}

size_t segment_first_slab(size_t bytes) {
    return bytes - excess(bytes, sizeof(struct tnr_books)) / SLAB_COST * TNR_SLAB_BYTES;
}

tenure_status segments_add(struct heap *heap, const tnr_u64 *words, size_t count) {
    size_t unused = 0;
    FOR_EACH_SEGMENT (heap)
        unused += !each->word;
    if (count > unused)
        return fail(TENURE_OUT_OF_MEMORY,
                    "the in-kernel heap on device %d needs %zu more segments, but has %zu of its "
                    "%d already. Grow it in larger steps, or keep fewer clones with "
                    "TENURE_KERNEL_FREE",
                    heap->device, count, TNR_SEGMENTS - unused, TNR_SEGMENTS);
    for (size_t i = 0; i < count; i++) {
        tenure_status status = watch_link(heap, watch_of(heap, words[i]));
        if (status)
            return status;
    }
    for (struct segment *segment = heap->segments; count; segment++) {
        if (!segment->word) {
            *segment = (struct segment){.word = *words, .watch = watch_of(heap, *words)};
            watch_open(heap, segment->watch);
            words++;
            count--;
        }
    }
    heap->chart_unsent = true;
    return TENURE_OK;
}

struct segment *segment_at(struct heap *heap, uintptr_t address) {
    struct segment *likely =
        &heap->segments[heap->chart.locators[(address >> TNR_LOCATOR_SHIFT) % TNR_LOCATORS]];
    if (segment_is_charted(likely) && tnr_holds(likely->word, address))
        return likely;
    FOR_EACH_SEGMENT (heap)
        if (segment_is_charted(each) && tnr_holds(each->word, address))
            return each;
    return NULL;
}

static void chart_segment(struct tnr_chart *chart, uint32_t number, tnr_u64 word) {
    chart->segment_count = number + 1;
    uintptr_t last = tnr_slab_address(word, tnr_slabs_in(word)) - 1;
    for (uintptr_t place = tnr_slab_address(word, 0) >> TNR_LOCATOR_SHIFT;
         place <= last >> TNR_LOCATOR_SHIFT; place++)
        chart->locators[place % TNR_LOCATORS] = number;
    if (word & (TNR_CLOSED | TNR_PLANTED))
        return;
    for (uint32_t slab = 0; slab < tnr_slabs_in(word); slab += TNR_GROUP_SLABS)
        chart->groups[chart->group_count++] = number * TNR_SEGMENT_SLABS + slab;
}

/* A kernel may see any mixture of the old words and the new, and each word is valid alone. */
tenure_status chart_send(struct heap *heap) {
    struct tnr_chart *chart = &heap->chart;
    chart->segment_count = chart->group_count = 0;
    for (uint32_t number = 0; number < TNR_SEGMENTS; number++) {
        const struct segment *segment = &heap->segments[number];
        if ((chart->segments[number] = segment_is_charted(segment) ? segment->word : 0))
            chart_segment(chart, number, segment->word);
    }
    size_t bytes = offsetof(struct tnr_chart, groups) + chart->group_count * sizeof *chart->groups;
    tenure_status status = heap_copy(heap, &heap->root->chart, chart, bytes);
    heap->chart_unsent = status != TENURE_OK;
    return status;
}

/* A run that is being taken or freed can leave a tail for a moment without its head. */
static uint32_t head_of(const tnr_u64 *states, uint32_t slab) {
    tnr_u64 state = states[slab];
    bool is_tail = tnr_kind(state) == TNR_TAIL && tnr_count(state) && tnr_span(state) <= slab;
    return is_tail ? slab - tnr_span(state) : slab;
}

static size_t word_count(const struct picture *picture) {
    return (size_t)(picture->end - picture->first) * TNR_SLAB_WORDS;
}

tenure_status picture_take(struct heap *heap, const struct segment *segment, uint32_t first,
                           uint32_t end, struct picture **taken) {
    struct picture *states = malloc(sizeof *states);
    if (!states)
        return fail_bookkeeping();
    states->word = segment->word;
    states->end = end;
    tenure_status status = heap_copy(heap, states->states, tnr_books_of(segment->word)->states,
                                     end * sizeof *states->states);
    struct picture *picture = NULL;
    if (!status) {
        states->first = first = head_of(states->states, first);
        size_t bytes = word_count(states) * sizeof *states->live;
        status = (picture = realloc(states, sizeof *states + bytes))
                     ? heap_copy(heap, picture->live, tnr_words_of(segment->word, first), bytes)
                     : fail_bookkeeping();
    }
    if (status) {
        free(picture ? picture : states);
        return status;
    }
    _Atomic tnr_u32 *posted = watch_posted(segment->watch, first);
    for (size_t i = 0; i < word_count(picture); i++)
        picture->live[i] = tnr_live_slots(picture->live[i], load_relaxed(&posted[i]));
    *taken = picture;
    return TENURE_OK;
}

tenure_status picture_confirm(struct heap *heap, struct picture *picture) {
    tnr_u64 now[TNR_SEGMENT_SLABS];
    uint32_t first = picture->first;
    tenure_status status = heap_copy(heap, now + first, tnr_books_of(picture->word)->states + first,
                                     (picture->end - first) * sizeof *now);
    for (uint32_t slab = first; !status && slab < picture->end; slab++)
        if (tnr_kind(now[slab]) != tnr_kind(picture->states[slab]))
            picture->states[slab] = 0;
    return status;
}

bool picture_find(const struct picture *picture, uintptr_t address, struct slot *slot) {
    slot->slab = head_of(picture->states, segment_slab_at(picture->word, address));
    tnr_u64 state = picture->states[slot->slab];
    if (slot->slab < picture->first || !tnr_count(state) || tnr_kind(state) == TNR_TAIL ||
        !tnr_span(state))
        return false;
    uintptr_t slab = tnr_slab_address(picture->word, slot->slab);
    slot->bytes = tnr_block_bytes(state);
    slot->index = (uint32_t)((address - slab) / slot->bytes);
    slot->start = slab + slot->index * slot->bytes;
    const tnr_u64 *row = &picture->live[(slot->slab - picture->first) * TNR_SLAB_WORDS];
    return slot->index < tnr_slots(tnr_kind(state)) &&
           row[slot->index / TNR_WORD_SLOTS] >> slot->index % TNR_WORD_SLOTS & 1;
}

bool picture_is_empty(const struct picture *picture) {
    for (size_t i = 0; i < word_count(picture); i++)
        if (picture->live[i])
            return false;
    return true;
}
