/* Allocating and freeing in stream order, from a pool or, in a capture, for the graph. */
#ifndef TENURE_CPU_DRIVER_ORDERED_H
#define TENURE_CPU_DRIVER_ORDERED_H

#include "entry.h"

/* What cuMemFree does with the start of a pooled or graph's block. It waits for nothing. */
CUresult ordered_free_now(const char *start);

#endif
