/* Putting a walk's edges in order of address, in linear time. */
#ifndef TENURE_CLONE_SORT_H
#define TENURE_CLONE_SORT_H

#include "clone/walk.h"

/* Lists the numbers of the edges that have bytes, and counts them. `order` has room for all. */
tenure_status sort_edges(const struct walk *walk, uint32_t *order, size_t *count);

#endif
