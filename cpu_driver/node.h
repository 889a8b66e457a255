/* The nodes of a graph that is being captured, and what each depends on. They end with the capture.
 */
#ifndef TENURE_CPU_DRIVER_NODE_H
#define TENURE_CPU_DRIVER_NODE_H

#include "capture.h"

struct nodes {
    struct branch_nodes *branches;
    size_t branch_count;
};

/* Adds the branch's next node, which follows all that is in the clock. */
void nodes_add(struct nodes *nodes, const struct clock *clock, size_t branch);

/* The last node of each branch in the clock. It is valid until `asking`, a branch, asks again. */
const CUgraphNode *nodes_last(struct nodes *nodes, const struct clock *clock, size_t asking,
                              size_t *count);
/* The data of that many edges, which are all of the ordinary kind. It is valid for as long. */
const CUgraphEdgeData *nodes_edges(struct nodes *nodes, size_t asking, size_t count);

void nodes_clear(struct nodes *nodes);

#endif
