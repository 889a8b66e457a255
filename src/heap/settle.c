#include "heap/settle.h"

#include "heap/mail.h"
#include "heap/offer.h"
#include "heap/segment.h"
#include "trace/trace.h"

#include <inttypes.h>
#include <stdlib.h>

static void add(struct tnr_tally *sum, const struct tnr_tally *part) {
    sum->allocations += part->allocations;
    sum->allocated_bytes += part->allocated_bytes;
    sum->frees += part->frees;
    sum->freed_bytes += part->freed_bytes;
    sum->failures += part->failures;
    sum->answers += part->answers;
}

/* While kernels run, a free can be seen before its allocation. */
static uint64_t difference(uint64_t a, uint64_t b) {
    return (int64_t)(a - b) > 0 ? a - b : 0;
}

/* Wrong frees are noted under locks that the trace cannot be taken under, so it gets them here. */
static void trace_heap(struct heap *heap, uint64_t allocated_bytes) {
    lock_acquire(&heap->lock);
    tenure_stats stats = heap->stats;
    struct wrong_free last = heap->last_wrong;
    uint64_t refused = heap->failures;
    uint64_t wrong = heap->wrong_frees - heap->wrong_frees_traced;
    heap->wrong_frees_traced = heap->wrong_frees;
    lock_release(&heap->lock);
    trace_reserved_bytes();
    trace_level(TENURE_KERNEL, heap->device, LEVEL_ALLOCATED, allocated_bytes);
    trace_level(TENURE_KERNEL, heap->device, LEVEL_REFUSED, refused);
    trace_totals(TENURE_KERNEL, heap->device, &stats);
    enum misuse what = last.why == TNR_INTERIOR   ? MISUSE_INTERIOR_FREE
                       : last.why == TNR_NOT_OURS ? MISUSE_UNKNOWN_FREE
                                                  : MISUSE_REPEATED_FREE;
    if (wrong)
        trace_misuse(
            (struct incident){what, last.address, last.address, wrong, !last.by_host, true});
}

static void count(struct heap *heap) {
    uint64_t capacity = 0;
    uint64_t reserved = round_up(sizeof *heap->root, BLOCK_GRAIN);
    FOR_EACH_SEGMENT (heap) {
        capacity += segment_is_charted(each) ? segment_capacity(each->word) : 0;
        reserved += each->word ? segment_book_bytes(each->word) + segment_capacity(each->word) : 0;
        reserved += watch_bytes(each->word);
    }
    for (unsigned table = 0; table < load_relaxed(&heap->table_count); table++)
        reserved += offer_table_bytes(table);
    struct tnr_tally sum = heap->by_kernels;
    add(&sum, &heap->by_host);

    lock_acquire(&heap->lock);
    tenure_stats *stats = &heap->stats;
    stats->allocations = sum.allocations;
    stats->live_blocks = difference(sum.allocations, sum.frees);
    stats->live_bytes = smaller(difference(sum.allocated_bytes, sum.freed_bytes), capacity);
    stats->cached_bytes = capacity - stats->live_bytes;
    stats->reserved_bytes = reserved;
    stats->peak_live_bytes = larger(stats->peak_live_bytes, stats->live_bytes);
    stats->peak_reserved_bytes = larger(stats->peak_reserved_bytes, reserved);
    heap->highest_live = larger(heap->highest_live, stats->live_bytes);
    heap->highest_reserved = larger(heap->highest_reserved, reserved);
    heap->capacity = capacity;
    heap->failures = sum.failures;
    lock_release(&heap->lock);
    if (trace_is_on())
        trace_heap(heap, sum.allocated_bytes);
}

static void take_in(struct heap *heap, const struct tnr_report *report) {
    uint64_t answers = heap->by_kernels.answers;
    heap->by_kernels = (struct tnr_tally){0};
    for (size_t i = 0; i < TNR_TALLIES; i++)
        add(&heap->by_kernels, &report->tallies[i]);
    if (heap->by_kernels.answers != answers)
        offers_collect(heap);

    uint64_t wrong = report->wrong_frees - heap->wrong_frees_seen;
    heap->wrong_frees_seen = report->wrong_frees;
    if (wrong) {
        unsigned why = report->last_wrong & 0xff;
        ledger_count_wrong_frees(wrong);
        heap_note_wrong(heap, wrong,
                        (struct wrong_free){report->last_wrong >> 8, why,
                                            .by_host = why == TNR_HOST_WAS_SECOND});
    }
}

tenure_status heap_settle(struct heap *heap, enum reach reach) {
    tenure_status status = heap->chart_unsent ? chart_send(heap) : TENURE_OK;
    if (status ||
        (status = heap_copy(heap, &heap->report, &heap->root->report, sizeof heap->report)))
        return status;
    take_in(heap, &heap->report);
    /* On both sides of the host's frees, so that the peak has the blocks that they end. */
    count(heap);
    uint64_t frees = heap->by_host.frees;
    status = mail_post(heap, reach);
    if (heap->by_host.frees != frees || trace_is_on())
        count(heap);
    FOR_EACH_SEGMENT (heap)
        if (!status && segment_is_charted(each))
            status = watch_settle(heap, each->watch);
    return status;
}

void heap_try_to_settle(struct heap *heap, enum reach reach) {
    if (heap_enter(heap, IF_THERE_IS_A_CONTEXT) != TENURE_OK)
        return;
    heap_settle(heap, reach);
    heap_leave(heap);
}

void heaps_settle(enum reach reach) {
    for (struct heap *heap = heap_first(); heap; heap = heap_next(heap))
        heap_try_to_settle(heap, reach);
}

static tenure_status name_wrong_frees(struct heap *heap) {
    lock_acquire(&heap->lock);
    uint64_t unnamed = heap->unnamed_wrong_frees;
    struct wrong_free last = heap->last_wrong;
    heap->unnamed_wrong_frees = 0;
    lock_release(&heap->lock);
    if (!unnamed)
        return TENURE_OK;

    error_set("the in-kernel heap on device %d ignored %" PRIu64 " wrong free%s %s freed %p, ",
              heap->device, unnamed, unnamed > 1 ? "s. In one," : ":",
              last.by_host ? "the host" : "a kernel", (void *)last.address);
    if (last.why == TNR_INTERIOR) {
        error_append("which lies inside a block. Pass the block's start");
        return TENURE_INTERIOR_POINTER;
    }
    if (last.why == TNR_NOT_OURS) {
        error_append("which is neither in that heap nor a live block with TENURE_KERNEL_FREE. "
                     "Allocate it with that flag, or free it on the host");
        return TENURE_UNKNOWN_POINTER;
    }
    error_append("which had been freed already. Free each block once, on one side");
    return TENURE_ALREADY_FREED;
}

tenure_status heaps_name_wrong_frees(void) {
    tenure_status status = TENURE_OK;
    for (struct heap *heap = heap_first(); heap && !status; heap = heap_next(heap))
        status = name_wrong_frees(heap);
    return status;
}

tenure_stats heap_stats(struct heap *heap, enum peaks peaks) {
    lock_acquire(&heap->lock);
    tenure_stats stats = heap->stats;
    if (peaks == SINCE_THE_START) {
        stats.peak_live_bytes = heap->highest_live;
        stats.peak_reserved_bytes = heap->highest_reserved;
    }
    lock_release(&heap->lock);
    return stats;
}

tenure_heap_info heap_info(struct heap *heap) {
    lock_acquire(&heap->lock);
    tenure_heap_info info = {.heap = heap->root,
                             .capacity_bytes = heap->capacity,
                             .failed_allocations = heap->failures,
                             .wrong_frees = heap->wrong_frees};
    lock_release(&heap->lock);
    return info;
}

void heap_reset_peaks(struct heap *heap) {
    lock_acquire(&heap->lock);
    heap->stats.peak_live_bytes = heap->stats.live_bytes;
    heap->stats.peak_reserved_bytes = heap->stats.reserved_bytes;
    lock_release(&heap->lock);
}
