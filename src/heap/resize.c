#include "heap/resize.h"

#include "heap/mail.h"
#include "heap/segment.h"
#include "heap/settle.h"
#include "order/capture.h"
#include "order/deferred.h"
#include "order/watch.h"
#include "serve/pressure.h"

#include <stdlib.h>
#include <string.h>

/* What the segment adds to the size that the program sets. */
static size_t share_of(const struct segment *segment) {
    bool counts = segment_is_charted(segment) && !(segment->word & (TNR_PLANTED | TNR_CLOSED));
    return counts ? segment_capacity(segment->word) : 0;
}

static size_t size_of(struct heap *heap) {
    size_t bytes = 0;
    FOR_EACH_SEGMENT (heap)
        bytes += share_of(each);
    return bytes;
}

/* Afterwards, no kernel is running that began before the call. */
static tenure_status wait_for_device(struct heap *heap) {
    struct context *each;
    tenure_status status = context_current(&each); /* so that it is among those below */
    for (each = context_first(); each && !status; each = context_next(each)) {
        if (each->device != heap->device || context_is_dead(each))
            continue;
        if (capture_is_known(each))
            return fail(TENURE_CAPTURING, "waiting for the in-kernel heap's kernels would break a "
                                          "graph capture; end that first");
        struct context_scope scope;
        if (!context_enter(each, &scope))
            return context_fail(each);
        CUresult result = watch_synchronize(each, each);
        context_leave(&scope);
        status = driver_check(result, "cuCtxSynchronize");
    }
    return status;
}

static tenure_status let_work_finish(struct heap *heap) {
    heap_try_to_settle(heap, WHOLE_CONTEXTS); /* records lazy fences, for the wait to cover */
    return wait_for_device(heap);
}

/* Settles on both sides of the step, so that it sees all frees and kernels see what it does. */
static tenure_status take_step(struct heap *heap, enum reach reach,
                               tenure_status (*step)(struct heap *)) {
    tenure_status status = heap_enter(heap, CREATE_A_CONTEXT);
    if (status)
        return status;
    if (!(status = heap_settle(heap, reach)) && !(status = step(heap)))
        status = heap_settle(heap, STREAMS_ONLY);
    heap_leave(heap);
    return status;
}

static tenure_status wait_then(struct heap *heap, tenure_status (*step)(struct heap *)) {
    tenure_status status = let_work_finish(heap);
    return status ? status : take_step(heap, WHOLE_CONTEXTS, step);
}

/* ---- Shrinking ------------------------------------------------------------------------------ */

/* Other threads may launch kernels meanwhile, so a segment goes in three steps, with a wait for the
 * device between them: it is closed, then taken off the chart if it is still empty, then freed. */

static bool is_surplus(const struct heap *heap, const struct segment *segment, size_t size) {
    return share_of(segment) ? size - share_of(segment) >= heap->wanted_bytes : segment->word != 0;
}

/* `used` gets the slabs that kernels count as in use, because they have not collected the mail. */
static tenure_status is_empty(struct heap *heap, const struct segment *segment, bool *empty,
                              uint32_t *used) {
    struct picture *picture;
    tenure_status status = picture_take(heap, segment, 0, tnr_slabs_in(segment->word), &picture);
    if (status)
        return status;
    *empty = picture_is_empty(picture);
    *used = 0;
    for (uint32_t slab = 0; slab < picture->end && !(segment->word & TNR_PLANTED); slab++)
        *used += tnr_count(picture->states[slab]) != 0;
    free(picture);
    return TENURE_OK;
}

static struct amount planted(struct heap *heap) {
    struct amount sum = {0};
    FOR_EACH_SEGMENT (heap) {
        if (segment_is_charted(each) && (each->word & (TNR_PLANTED | TNR_CLOSED)) == TNR_PLANTED) {
            sum.count++;
            sum.bytes += segment_capacity(each->word);
        }
    }
    return sum;
}

static tenure_status close_segments(struct heap *heap) {
    size_t size = size_of(heap);
    /* The last go first, since kernels fill the first. */
    for (size_t number = TNR_SEGMENTS; number--;) {
        struct segment *each = &heap->segments[number];
        if (!segment_is_charted(each) || !is_surplus(heap, each, size))
            continue;
        bool empty;
        uint32_t used;
        tenure_status status = is_empty(heap, each, &empty, &used);
        if (status)
            return status;
        if (empty) {
            size -= share_of(each);
            each->word |= TNR_CLOSED;
            heap->chart_unsent = true;
        }
    }
    heap->spared = planted(heap);
    return TENURE_OK;
}

static tenure_status retire_segments(struct heap *heap) {
    FOR_EACH_SEGMENT (heap) {
        if (!(each->word & TNR_CLOSED))
            continue;
        bool empty;
        uint32_t used;
        tenure_status status = is_empty(heap, each, &empty, &used);
        if (status)
            return status;
        each->retired = empty && watch_close(heap, each->watch);
        heap->chart.departed_slabs += each->retired ? used : 0;
        each->word &= ~(tnr_u64)TNR_CLOSED;
        heap->chart_unsent = true;
    }
    return TENURE_OK;
}

static tenure_status free_segments(struct heap *heap) {
    FOR_EACH_SEGMENT (heap) {
        if (each->retired) {
            segment_unmake(heap, each->word);
            free(each->mail);
            *each = (struct segment){0};
        }
    }
    return TENURE_OK;
}

static void reopen_segments(struct heap *heap) {
    lock_acquire(&heap->work);
    FOR_EACH_SEGMENT (heap) {
        if (each->word & TNR_CLOSED)
            heap->chart_unsent = true;
        each->word &= ~(tnr_u64)TNR_CLOSED;
    }
    lock_release(&heap->work);
    if (heap->chart_unsent)
        heap_try_to_settle(heap, STREAMS_ONLY);
}

static bool has_surplus(struct heap *heap) {
    bool any = false;
    lock_acquire(&heap->work);
    size_t size = size_of(heap);
    FOR_EACH_SEGMENT (heap)
        any |= is_surplus(heap, each, size);
    lock_release(&heap->work);
    return any;
}

static bool any_is_leaving(struct heap *heap) {
    bool any = false;
    lock_acquire(&heap->work);
    FOR_EACH_SEGMENT (heap)
        any |= each->retired || each->word & TNR_CLOSED;
    lock_release(&heap->work);
    return any;
}

static tenure_status give_back_empty(struct heap *heap, enum reach reach) {
    lock_acquire(&heap->shape);
    tenure_status status = take_step(heap, reach, close_segments);
    if (!status && any_is_leaving(heap))
        status = wait_then(heap, retire_segments);
    if (status)
        reopen_segments(heap);
    else if (any_is_leaving(heap))
        status = wait_then(heap, free_segments);
    lock_release(&heap->shape);
    return status;
}

tenure_status heap_trim(struct heap *heap) {
    tenure_status status = driver_start();
    if (status || !has_surplus(heap) || capture_is_known(NULL))
        return status;
    mail_wait(heap);
    return give_back_empty(heap, WHOLE_CONTEXTS);
}

/* A search reads each segment's books. With a quarter more to search each time, a clone's share of
 * that is constant, and the empty segments are a bounded part of all. */
void heap_make_room(struct heap *heap, size_t count) {
    lock_acquire(&heap->work);
    struct amount now = planted(heap);
    struct amount then = heap->spared;
    FOR_EACH_SEGMENT (heap)
        count += each->word != 0;
    lock_release(&heap->work);
    bool due = count > TNR_SEGMENTS || now.count >= then.count + then.count / 4 ||
               now.bytes >= then.bytes + then.bytes / 4;
    if (due && has_surplus(heap) && !capture_is_known(NULL))
        give_back_empty(heap, STREAMS_ONLY);
}

/* The heap's own growth can get here: it holds no lock, and its new segments are not yet added. */
static bool reclaim(int device) {
    struct heap *heap = heap_at(device);
    if (!heap)
        return false;
    heap_try_to_settle(heap, STREAMS_ONLY);
    if (deferred_can_drain())
        heap_trim(heap);
    return true;
}

AT_LOAD(join_the_ladder) {
    pressure_shrink_heap = reclaim;
}

/* Kernels that are still to run may empty a segment. */
static tenure_status shrink(struct heap *heap) {
    tenure_status status = driver_start();
    if (status || !has_surplus(heap) || (status = let_work_finish(heap)))
        return status;
    return give_back_empty(heap, WHOLE_CONTEXTS);
}

/* ---- Growing -------------------------------------------------------------------------------- */

static tenure_status add_empty(struct heap *heap, const tnr_u64 *words, size_t count) {
    tenure_status status = heap_enter(heap, CREATE_A_CONTEXT);
    if (status)
        return status;
    for (size_t i = 0; i < count && !status; i++)
        status = heap_zero(heap, tnr_books_of(words[i]), segment_book_bytes(words[i]));
    if (!status)
        status = segments_add(heap, words, count);
    heap_leave(heap);
    return status;
}

static tenure_status grow(struct heap *heap, size_t bytes) {
    tnr_u64 words[TNR_SEGMENTS];
    size_t count = 0;
    tenure_status status = TENURE_OK;
    for (size_t left = bytes; left && !status; left = excess(left, SEGMENT_BYTES)) {
        status = segment_make(heap, smaller(left, SEGMENT_BYTES), &words[count]);
        count += !status;
    }
    if (status == TENURE_OUT_OF_MEMORY)
        error_append(". That was for growing the in-kernel heap by %s, of which %s was found",
                     SIZE_TEXT(bytes), SIZE_TEXT(count * SEGMENT_BYTES));
    if (!status)
        status = add_empty(heap, words, count);
    while (status && count)
        segment_unmake(heap, words[--count]);
    return status;
}

/* Swaps the size that is wanted, and returns the size that the heap has. */
static size_t want(struct heap *heap, size_t *bytes) {
    lock_acquire(&heap->work);
    size_t before = heap->wanted_bytes;
    heap->wanted_bytes = *bytes;
    *bytes = before;
    size_t size = size_of(heap);
    lock_release(&heap->work);
    return size;
}

tenure_status heap_resize(struct heap *heap, size_t bytes) {
    size_t other = bytes = round_up(bytes, GROUP_BYTES);
    size_t size = want(heap, &other);
    tenure_status status = TENURE_OK;
    if (bytes != size)
        status = bytes > size ? grow(heap, bytes - size) : shrink(heap);
    if (!status && !(status = heap_enter(heap, CREATE_A_CONTEXT))) {
        status = heap_settle(heap, STREAMS_ONLY);
        heap_leave(heap);
    }
    /* Kernels may have seen the new segments, so those wait for a trim. */
    if (status)
        want(heap, &other);
    return status;
}

/* ---- Clearing ------------------------------------------------------------------------------- */

static tenure_status wipe(struct heap *heap) {
    mail_discard(heap);
    FOR_EACH_SEGMENT (heap) {
        if (!segment_is_charted(each))
            continue;
        size_t kept = offsetof(struct tnr_books, changes); /* the watch's words */
        tenure_status status = heap_zero(heap, (char *)tnr_books_of(each->word) + kept,
                                         segment_book_bytes(each->word) - kept);
        if (status)
            return status;
        memset((void *)watch_posted(each->watch, 0), 0,
               tnr_notice_words(each->word) * sizeof(tnr_u32));
        free(each->mail);
        *each = (struct segment){.word = each->word, .watch = each->watch};
    }
    struct tnr_tally *host = &heap->by_host;
    const struct tnr_tally *kernels = &heap->by_kernels;
    host->frees = host->allocations + kernels->allocations - kernels->frees;
    host->freed_bytes = host->allocated_bytes + kernels->allocated_bytes - kernels->freed_bytes;
    heap->chart.departed_slabs = 0;
    heap->chart_unsent = true;
    return heap_zero(heap, &heap->root->hints, sizeof heap->root->hints);
}

tenure_status heap_clear(struct heap *heap) {
    lock_acquire(&heap->shape);
    tenure_status status = wait_then(heap, wipe);
    lock_release(&heap->shape);
    return status ? status : heap_trim(heap);
}
