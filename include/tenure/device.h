/* Tenure inside kernels: a heap that the host shares.
 *
 *     __global__ void build(tenure_heap heap, int **rows) {
 *         rows[threadIdx.x] = (int *)tenure_heap_alloc(heap, 100 * sizeof(int));
 *     }
 *
 * The host gets the handle from tenure_heap_resize(), and can copy, query and free what kernels
 * allocate. This header is all that a kernel needs: it links to nothing, and under nvcc and NVRTC
 * it includes no system header. A C compiler takes it too, so that host functions can stand in for
 * kernels on the CPU driver. Use it only with the library of the same release. */
#ifndef TENURE_DEVICE_H
#define TENURE_DEVICE_H

#include "heap/search.h"

/* One device's heap. It is a device address, and stays valid until the process ends. */
typedef struct tenure_heap_root *tenure_heap;

/* Returns a block that is aligned to 16 bytes, of up to 128 MiB. With no room it returns NULL, and
 * counts that for the host. Zero bytes give NULL too. Any threads may call it, diverged or not. */
TNR_INLINE void *tenure_heap_alloc(tenure_heap heap, unsigned long long bytes);

/* Frees a block from tenure_heap_alloc(), or one that the host allocated with TENURE_KERNEL_FREE.
 * NULL is ignored. Any other pointer does no harm, and the next tenure_synchronize() names it.
 *
 * The exceptions are second frees, which can end another's block: once the address has been handed
 * out again, and at the same moment as the first. The host's free is first for each kernel that is
 * launched after it and ordered after its stream, or that is launched after the next settling. */
TNR_INLINE void tenure_heap_free(tenure_heap heap, void *block);

/* ---- The rest is not public ----------------------------------------------------------------- */

/* Reserves one slot for each lane that has a want, with one leader for as many that want the same
 * as a slab can hold. The lanes stay together, and none holds anything from one round to the next
 * that another waits for. So it does not matter in which order a warp's branches are scheduled. */
TNR_INLINE struct tnr_grant tnr_reserve_together(tenure_heap heap, struct tnr_want want) {
    tnr_u32 lanes = tnr_lanes();
    tnr_u32 lane = tnr_lane();
    tnr_u32 peers = tnr_match(lanes, (tnr_u64)heap + want.kind);
    peers &= tnr_match(lanes, tnr_bit_count(peers & ((1U << lane) - 1)) / tnr_slots(want.kind));
    struct tnr_grant mine = TNR_NOTHING;
    int waiting = 1;
    TNR_FOR (tnr_u32 round = 0, unserved = lanes; unserved; round++) {
        tnr_u32 group = peers & unserved;
        tnr_u32 leader = waiting ? tnr_lowest_bit(group) : lane;
        struct tnr_grant grant = TNR_NOTHING;
        if (waiting && lane == leader) {
            want.count = tnr_bit_count(group);
            tnr_forget(want.kind);
            tnr_forget(want.span);
            grant = tnr_attempt(heap, want, round);
            struct tnr_tally *tally = tnr_tally(heap);
            if (grant.count) {
                tnr_u64 bytes = tnr_block_bytes(tnr_state(want.kind, want.span, 0));
                tnr_add(&tally->allocations, grant.count);
                tnr_add(&tally->allocated_bytes, grant.count * bytes);
            } else if (grant.first != TNR_COME_AGAIN) {
                tnr_add(&tally->failures, want.count);
            }
        }
        tnr_meet(lanes);
        tnr_u64 news =
            tnr_shuffle(lanes, (tnr_u64)grant.id << 32 | grant.first << 16 | grant.count, leader);
        tnr_u32 first = (tnr_u32)news >> 16;
        tnr_u32 count = (tnr_u32)news & 0xffff;
        tnr_u32 rank = tnr_bit_count(group & ((1U << lane) - 1));
        if (waiting && rank < count)
            mine = tnr_grant_of((tnr_u32)(news >> 32), first + rank, 1);
        waiting = waiting && (count ? rank >= count : first == TNR_COME_AGAIN);
        unserved = tnr_ballot(lanes, waiting);
    }
    return mine;
}

TNR_INLINE void *tenure_heap_alloc(tenure_heap heap, unsigned long long bytes) {
    if (!heap || !bytes)
        return 0;
    if (bytes > (tnr_u64)TNR_SEGMENT_SLABS * TNR_SLAB_BYTES) {
        tnr_add(&tnr_tally(heap)->failures, 1);
        return 0;
    }
    struct tnr_want want = {tnr_kind_for(bytes), (tnr_u32)(bytes - 1) / TNR_SLAB_BYTES + 1, 1};
    TNR_FOR (;;) {
        tnr_forget(want.kind);
        tnr_forget(want.span);
        struct tnr_grant grant = tnr_reserve_together(heap, want);
        if (!grant.count)
            return 0;
        tnr_u64 segment = tnr_recall(&heap->chart.segments[grant.id / TNR_SEGMENT_SLABS]);
        tnr_u32 watched = tnr_is_watched(segment);
        tnr_forget(want.kind);
        tnr_u32 slab = grant.id % TNR_SEGMENT_SLABS;
        tnr_u32 slots = tnr_slots(want.kind);
        tnr_u32 slot = tnr_take_slot(tnr_words_of(segment, slab), slots, grant.first);
        if (slot == slots) {
            /* The slab's books are damaged. The reservation stays, to keep others away. */
            tnr_add(&tnr_tally(heap)->failures, 1);
            return 0;
        }
        tnr_u32 offset = slot * tnr_slot_bytes(want.kind);
        if (!watched || !tnr_host_has_freed(segment, slab, slot, offset))
            return (void *)(tnr_slab_address(segment, slab) + offset);
        /* The host has freed a vacant slot. It stays taken, for that free to end. */
        tnr_report_wrong(heap, tnr_slab_address(segment, slab) + offset, TNR_HOST_WAS_SECOND);
    }
}

/* The segment whose slabs hold the address, or zero. For when the locator has failed. */
TNR_INLINE tnr_u64 tnr_find_segment(tenure_heap heap, tnr_u64 address) {
    tnr_u32 count = tnr_load32_acquire(&heap->chart.segment_count);
    TNR_FOR (tnr_u32 number = 0; number < count; number++) {
        tnr_u64 segment = tnr_load(&heap->chart.segments[number]);
        if (tnr_holds(segment, address))
            return segment;
    }
    return 0;
}

/* Frees a block of the host's, which has it back when it next settles. */
TNR_INLINE tnr_u32 tnr_answer_offer(tenure_heap heap, tnr_u64 address) {
    TNR_FOR (tnr_u32 table = TNR_TABLES; table--;) {
        tnr_u64 *offers = (tnr_u64 *)tnr_load_acquire(&heap->chart.tables[table]);
        tnr_u32 first = tnr_bucket(table, address);
        TNR_FOR (tnr_u32 i = first; offers && i < first + TNR_BUCKET_OFFERS; i++) {
            tnr_u64 offer = tnr_load(&offers[i]);
            if (tnr_offered_address(offer) != address)
                continue;
            if (tnr_swap_for_host(&offers[tnr_table_offers(table) + i], offer) == offer)
                return TNR_NOT_LIVE;
            tnr_add_for_host(&tnr_tally(heap)->answers, 1);
            return TNR_FREED;
        }
    }
    return TNR_NOT_OURS;
}

TNR_INLINE void tenure_heap_free(tenure_heap heap, void *block) {
    if (!heap || !block)
        return;
    tnr_u64 address = (tnr_u64)block;
    const struct tnr_chart *chart = &heap->chart;
    tnr_u32 number = tnr_recall32(&chart->locators[(address >> TNR_LOCATOR_SHIFT) % TNR_LOCATORS]);
    tnr_u64 segment = tnr_recall(&chart->segments[number]);
    if (!tnr_holds(segment, address))
        segment = tnr_find_segment(heap, address);
    tnr_u64 offset = address - tnr_slab_address(segment, 0);
    tnr_u32 slab = (tnr_u32)(offset / TNR_SLAB_BYTES);
    tnr_u32 outcome = segment ? tnr_vacate(segment, slab, (tnr_u32)(offset % TNR_SLAB_BYTES))
                              : tnr_answer_offer(heap, address);
    if (outcome != TNR_FREED)
        tnr_report_wrong(heap, address, outcome);

    int vacated = segment && outcome == TNR_FREED;
    tnr_u32 lanes = tnr_lanes();
    tnr_u32 peers = tnr_match(lanes, vacated ? tnr_slab_address(segment, slab) : 0);
    tnr_meet(lanes);
    if (vacated && tnr_lane() == tnr_lowest_bit(peers)) {
        tnr_u32 count = tnr_bit_count(peers);
        tnr_u64 bytes = tnr_release_blocks(heap, segment, slab, count);
        tnr_add(&tnr_tally(heap)->frees, count);
        tnr_add(&tnr_tally(heap)->freed_bytes, count * bytes);
    }
}

#endif
