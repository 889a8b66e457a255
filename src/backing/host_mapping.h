/* Large mappings of host memory, whose pages several threads fault in and give back. */
#ifndef TENURE_BACKING_HOST_MAPPING_H
#define TENURE_BACKING_HOST_MAPPING_H

#include "base/error.h"

/* All of it is resident on return, near the NUMA node. `huge_pages` asks for a private
 * mapping, which is withheld from forked children. Any other mapping is shared with them, and has
 * huge pages from Linux 6.1 on. */
tenure_status host_map(size_t bytes, bool huge_pages, int node, uintptr_t *address);

/* For a mapping of huge pages that is not pinned. */
void host_unmap_huge(uintptr_t address, size_t bytes);

#endif
