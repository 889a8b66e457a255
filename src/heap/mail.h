/* The host's frees of blocks that kernels made.
 *
 * A free cannot ask the device, so it only notes the address and its fences, and shows it to
 * kernels through the segment's watch. Settling then checks it against the heap's books, counts it,
 * and posts it. A kernel that needs room collects it. */
#ifndef TENURE_HEAP_MAIL_H
#define TENURE_HEAP_MAIL_H

#include "heap/heap.h"

/* No lock is held for these three. */
tenure_status mail_free(struct heap_free *known, uintptr_t address, CUstream handle);
bool mail_is_pending(struct heap *heap, uintptr_t address);
/* Blocks until the work that the pending frees follow has finished, as far as it can. */
void mail_wait(struct heap *heap);

/* The heap has been entered for the rest. */

/* Posts the frees whose work has finished. What a failure leaves undone is done next time. */
tenure_status mail_post(struct heap *heap, enum reach reach);

/* Forgets the frees that have not been posted. */
void mail_discard(struct heap *heap);

#endif
