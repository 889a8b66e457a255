/* Memory that lasts for one call. A deep copy touches tens of bytes for each node, and in small
 * pages the faults would cost more than all its other work, so large arrays ask for huge ones. */
#ifndef TENURE_CLONE_SCRATCH_H
#define TENURE_CLONE_SCRATCH_H

#include <stddef.h>

/* Zeroed, or NULL for lack of memory. `bytes` is not zero. */
void *scratch_alloc(size_t bytes);

/* Like realloc(). */
void *scratch_grow(void *memory, size_t bytes, size_t new_bytes);

/* Takes NULL too. */
void scratch_free(void *memory, size_t bytes);

#endif
