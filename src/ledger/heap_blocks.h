/* The ledger's side of the in-kernel heap.
 *
 * A block that is `in_heap` is memory that the heap has taken from a pool: questions about its
 * addresses go to the heap, and it is reported there and not with its kind. An offered block is an
 * ordinary one that a kernel may free, so the heap hears of it when the host does. Neither is ever
 * cached.
 *
 * A kernel's free names only an address, and may be queued behind other work. So an offered block
 * neither takes nor leaves its address in stream order, and its offer stands until its fences end.
 */
#ifndef TENURE_LEDGER_HEAP_BLOCKS_H
#define TENURE_LEDGER_HEAP_BLOCKS_H

#include "ledger/ledger.h"
#include "order/fence.h"

/* What is known of a free within a device block of the heap's. */
struct heap_free {
    int device;
    uintptr_t start;
    size_t bytes;
    struct context *context; /* that allocated it */
    fence_id uses;           /* a copy of those declared anywhere in it, for the callee to keep */
    bool safe;               /* false if that copy is incomplete */
    bool waited;             /* the caller has waited for the device, so no fence is needed */
};

enum offer_state { OFFER_GONE, OFFER_OPEN, OFFER_ANSWERED };

struct heap_calls {
    /* No lock is held for these two. `info` says that the device memory is idle so far. */
    void (*describe)(uintptr_t address, tenure_address_info *info);
    tenure_status (*free)(struct heap_free *known, uintptr_t address, CUstream handle);
    /* The account's lock is held for these two. The first is for the block's free, and `strict`
     * makes a later answer a wrong free. The second is for when its fences have finished. */
    enum offer_state (*abandon)(int device, uintptr_t address, bool strict);
    void (*withdraw)(int device, uintptr_t address);
};

/* Set when the library is loaded. */
extern const struct heap_calls *heap_calls;

/* No lock is held for the rest. */

/* The block is live, and only the caller knows it. It must be given back before it is freed. */
void ledger_give_to_heap(uintptr_t address);
void ledger_take_from_heap(uintptr_t address);

/* Returns the block's device; NO_DEVICE if its owner has been released meanwhile. */
int ledger_mark_offered(uintptr_t address, uint64_t generation);

/* If the address is in a block of the heap's, deals with its free and returns true. */
bool ledger_free_in_heap(uintptr_t address, uint64_t generation, CUstream handle, bool waited,
                         tenure_status *status);

#endif
