/* Device blocks that the host allocates and a kernel may free.
 *
 * They are ordinary blocks of the pool. Offering one is a store to pinned memory, with no copy or
 * launch, and the kernel's answer is carried out at settling, by address and generation. */
#ifndef TENURE_HEAP_OFFER_H
#define TENURE_HEAP_OFFER_H

#include "heap/heap.h"

static inline size_t offer_table_bytes(unsigned number) {
    return 2 * sizeof(tnr_u64) * tnr_table_offers(number);
}

/* Allocates a device block and offers it. No lock is held. */
tenure_status offer_alloc(CUstream handle, struct request *request);

/* See struct heap_calls. */
enum offer_state offer_abandon(int device, uintptr_t address, bool strict);
void offer_withdraw(int device, uintptr_t address);

/* Frees the blocks that kernels have answered for. The heap has been entered. */
void offers_collect(struct heap *heap);

#endif
