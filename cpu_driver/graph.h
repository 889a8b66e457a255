/* Graphs, their executables, and the user objects that they keep alive.
 *
 * A graph is its operations in the order of capture, which is one of the orders that a GPU may
 * choose for them. */
#ifndef TENURE_CPU_DRIVER_GRAPH_H
#define TENURE_CPU_DRIVER_GRAPH_H

#include "graph_memory.h"
#include "queue.h"

/* NULL if there are too many. */
CUgraph graph_open(void);
void graph_append(CUgraph graph, const struct work *work);
struct graph_memory *graph_memory_of(CUgraph graph);
void graph_close(CUgraph graph);

#endif
