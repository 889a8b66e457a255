/* Which NUMA nodes host memory comes from. A policy that the user has given the calling thread,
 * with numactl or set_mempolicy(), comes before Tenure's own preference. */
#ifndef TENURE_BACKING_NUMA_H
#define TENURE_BACKING_NUMA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* For a mapping whose pages have not been touched. It is only a preference, so that a full node
 * does not make the allocation fail. A negative node is none. */
void numa_prefer(uintptr_t address, size_t bytes, int node);

/* Whether the thread's policy deals pages out to the nodes in turn. */
bool numa_interleaves(void);

/* What the nodes that the thread is bound to can still give, or SIZE_MAX if it is not bound. */
size_t numa_room(void);

#endif
