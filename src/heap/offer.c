#include "heap/offer.h"

#include "growth/slab.h"
#include "heap/segment.h"
#include "observe/observe.h"
#include "serve/alloc.h"

#include <stdlib.h>
#include <string.h>

/* In place of the generation, once the host has freed the block. No block's is this low. */
enum { ANSWER_IS_WRONG = 1, ANSWER_IS_HARMLESS };

struct place {
    _Atomic tnr_u64 *offer, *answer;
    uint64_t *generation;
};

static struct place place_at(const struct heap *heap, unsigned number, uint32_t index) {
    const struct offer_table *table = &heap->tables[number];
    return (struct place){&table->offers[index], &table->offers[tnr_table_offers(number) + index],
                          &table->generations[index]};
}

/* A place for the address that holds `held`: that address, or zero. The heap's lock is held. */
static bool find(const struct heap *heap, uintptr_t address, uintptr_t held, struct place *place) {
    for (unsigned number = load_relaxed(&heap->table_count); number--;) {
        for (uint32_t i = 0; i < TNR_BUCKET_OFFERS; i++) {
            *place = place_at(heap, number, tnr_bucket(number, address) + i);
            if (tnr_offered_address(load_relaxed(place->offer)) == held)
                return true;
        }
    }
    return false;
}

static bool try_to_offer(struct heap *heap, const struct request *request, unsigned *table_count) {
    lock_acquire(&heap->lock);
    struct place place;
    bool found = find(heap, request->address, request->address, &place) ||
                 find(heap, request->address, 0, &place);
    if (found) {
        tnr_u64 offer;
        do {
            offer = (tnr_u64)request->address << 8 | ++heap->last_serial;
        } while (offer == load_relaxed(place.answer));
        *place.generation = request->generation;
        store_release(place.offer, offer);
    }
    *table_count = load_relaxed(&heap->table_count);
    lock_release(&heap->lock);
    return found;
}

static void install(struct heap *heap, unsigned number, struct offer_table table) {
    heap->chart.tables[number] = (uintptr_t)table.offers;
    heap->chart_unsent = true;
    lock_acquire(&heap->lock);
    heap->tables[number] = table;
    store_release(&heap->table_count, number + 1);
    lock_release(&heap->lock);
}

static tenure_status add_table(struct heap *heap, unsigned number) {
    if (number == TNR_TABLES)
        return fail(TENURE_OUT_OF_MEMORY, "too many live blocks have TENURE_KERNEL_FREE");
    uintptr_t memory;
    tenure_status status =
        heap_take_memory(heap->device, TENURE_PINNED, offer_table_bytes(number), &memory);
    if (status)
        return status;
    struct offer_table table = {memset((void *)memory, 0, offer_table_bytes(number)),
                                calloc(tnr_table_offers(number), sizeof *table.generations)};
    bool used = false;
    if (!(status = table.generations ? heap_enter(heap, CREATE_A_CONTEXT) : fail_bookkeeping())) {
        /* Another thread may have been first. */
        if ((used = load_relaxed(&heap->table_count) == number))
            install(heap, number, table);
        heap_leave(heap);
    }
    if (!used) {
        free(table.generations);
        heap_return_memory(memory);
    }
    return status;
}

/* Kernels must know of every table, and be able to read it. */
static tenure_status reach_kernels(struct heap *heap) {
    tenure_status status = TENURE_OK;
    for (unsigned number = load_acquire(&heap->table_count); number-- && !status;)
        status = slab_revive_if_possible((uintptr_t)heap->tables[number].offers);
    if (status || !heap->chart_unsent || (status = heap_enter(heap, CREATE_A_CONTEXT)))
        return status;
    status = chart_send(heap);
    heap_leave(heap);
    return status;
}

static tenure_status offer_on(int device, const struct request *request) {
    struct heap *heap;
    tenure_status status = heap_open(device, &heap);
    for (unsigned table_count; !status && !try_to_offer(heap, request, &table_count);)
        status = add_table(heap, table_count);
    return status ? status : reach_kernels(heap);
}

SLOW_PATH tenure_status offer_alloc(CUstream handle, struct request *request) {
    request->owner_waits = trace_is_on();
    request->unsent = true;
    tenure_status status = observe_outcome(serve_alloc_clean(TENURE_DEVICE, handle, request),
                                           TENURE_DEVICE, handle, request);
    if (status)
        return status;
    int device = ledger_mark_offered(request->address, request->generation);
    status = device == NO_DEVICE ? TENURE_OK : offer_on(device, request);
    if (status)
        observe_free_if_live(request->address, request->generation, handle);
    return status;
}

static bool is_answered(struct place place) {
    tnr_u64 offer = load_relaxed(place.offer);
    return offer && offer == load_acquire(place.answer);
}

/* A forked child shares the tables' bytes with its parent, and must leave them alone. */
static struct heap *own_heap(int device) {
    return driver_is_ready() ? heap_at(device) : NULL;
}

enum offer_state offer_abandon(int device, uintptr_t address, bool strict) {
    struct heap *heap = own_heap(device);
    if (!heap)
        return OFFER_GONE;
    lock_acquire(&heap->lock);
    struct place place;
    enum offer_state state = OFFER_GONE;
    if (find(heap, address, address, &place)) {
        state = is_answered(place) ? OFFER_ANSWERED : OFFER_OPEN;
        /* The free itself names an answer that is there already. */
        *place.generation = strict && state == OFFER_OPEN ? ANSWER_IS_WRONG : ANSWER_IS_HARMLESS;
    }
    lock_release(&heap->lock);
    return state;
}

static void refuse_answer(struct heap *heap, uintptr_t address) {
    heap_note_wrong(heap, 1, (struct wrong_free){.address = address, .why = TNR_NOT_LIVE});
}

void offer_withdraw(int device, uintptr_t address) {
    struct heap *heap = own_heap(device);
    if (!heap)
        return;
    lock_acquire(&heap->lock);
    struct place place;
    bool found = find(heap, address, address, &place);
    bool wrong = found && is_answered(place) && *place.generation == ANSWER_IS_WRONG;
    if (found)
        store_relaxed(place.offer, 0);
    lock_release(&heap->lock);
    if (wrong) {
        ledger_count_wrong_frees(1);
        refuse_answer(heap, address);
    }
}

/* A kernel that has freed a block is done with it, so the free follows only the heap's stream. */
static void collect(struct heap *heap, struct place place) {
    lock_acquire(&heap->lock);
    uintptr_t address = is_answered(place) ? tnr_offered_address(load_relaxed(place.offer)) : 0;
    uint64_t generation = *place.generation;
    if (address)
        store_relaxed(place.offer, 0);
    lock_release(&heap->lock);
    if (!address || generation == ANSWER_IS_HARMLESS)
        return;
    if (generation == ANSWER_IS_WRONG)
        ledger_count_wrong_frees(1);
    if (generation == ANSWER_IS_WRONG ||
        observe_free_if_live(address, generation, heap->stream) != TENURE_OK)
        refuse_answer(heap, address);
}

void offers_collect(struct heap *heap) {
    for (unsigned number = 0; number < load_relaxed(&heap->table_count); number++)
        for (uint32_t index = 0; index < tnr_table_offers(number); index++)
            if (is_answered(place_at(heap, number, index)))
                collect(heap, place_at(heap, number, index));
}
