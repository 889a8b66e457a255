/* What all sources of host memory share: how much there is, mapping it, and pinning it. */
#ifndef TENURE_BACKING_HOST_MEMORY_H
#define TENURE_BACKING_HOST_MEMORY_H

#include "driver/context.h"

/* A multiple of every page size in use, and a negligible part of a slab. */
#define PINNED_GRANULE (64 * KIB)

enum swap { NO_SWAP, WITH_SWAP };

size_t host_total_bytes(enum swap swap);

/* What the system, the process's control group and the NUMA nodes that the thread is bound to can
 * still give without killing anything. */
size_t host_available_bytes(enum swap swap);

/* The same without swap, in the form of a backing's `free_bytes`. */
size_t host_pinnable_bytes(struct context *context);

/* Touching more than is available would end in a signal, so it is refused beforehand. */
tenure_status host_check_available(size_t bytes, enum swap swap);

size_t host_page_bytes(void);

/* Inaccessible addresses, to map over. `bytes` is a multiple of the page size. */
tenure_status host_reserve(size_t bytes, size_t alignment, uintptr_t *address);

/* Registers memory for all contexts and for kernels, in the current context. */
CUresult host_pin(uintptr_t address, size_t bytes, bool read_only);

/* Reports a failure to pin, and the locked-memory limit if that may be its cause. */
tenure_status host_fail_to_pin(CUresult result, const char *call, size_t bytes);

#endif
