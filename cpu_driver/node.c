#include "node.h"

#include "entry.h"

#include <stdlib.h>

struct CUgraphNode_st {
    size_t dependency_count;
    CUgraphNode dependencies[];
};

struct branch_nodes {
    CUgraphNode *nodes; /* the Nth is the one that brought the branch's tick to N + 1 */
    size_t count;
    CUgraphNode *answer;
    CUgraphEdgeData *edges;
};

static struct branch_nodes *branch_at(struct nodes *nodes, size_t branch) {
    if (branch >= nodes->branch_count)
        nodes->branches = reallocate(nodes->branches, (branch + 1) * sizeof *nodes->branches);
    while (nodes->branch_count <= branch)
        nodes->branches[nodes->branch_count++] = (struct branch_nodes){0};
    return &nodes->branches[branch];
}

static size_t list_last(const struct nodes *nodes, const struct clock *clock, CUgraphNode *last) {
    size_t count = 0;
    for (size_t i = 0; i < clock->count; i++)
        if (clock->ticks[i])
            last[count++] = nodes->branches[i].nodes[clock->ticks[i] - 1];
    return count;
}

void nodes_add(struct nodes *nodes, const struct clock *clock, size_t branch) {
    CUgraphNode node = allocate(sizeof *node + clock->count * sizeof(CUgraphNode));
    node->dependency_count = list_last(nodes, clock, node->dependencies);
    struct branch_nodes *own = branch_at(nodes, branch);
    own->nodes =
        (CUgraphNode *)reallocate((void *)own->nodes, (own->count + 1) * sizeof(CUgraphNode));
    own->nodes[own->count++] = node;
}

const CUgraphNode *nodes_last(struct nodes *nodes, const struct clock *clock, size_t asking,
                              size_t *count) {
    struct branch_nodes *own = branch_at(nodes, asking);
    own->answer =
        (CUgraphNode *)reallocate((void *)own->answer, (clock->count + 1) * sizeof(CUgraphNode));
    *count = list_last(nodes, clock, own->answer);
    return own->answer;
}

const CUgraphEdgeData *nodes_edges(struct nodes *nodes, size_t asking, size_t count) {
    struct branch_nodes *own = branch_at(nodes, asking);
    free(own->edges);
    own->edges = allocate((count + 1) * sizeof *own->edges);
    return own->edges;
}

void nodes_clear(struct nodes *nodes) {
    for (struct branch_nodes *each = nodes->branches; nodes->branch_count;
         nodes->branch_count--, each++) {
        while (each->count)
            free(each->nodes[--each->count]);
        free((void *)each->nodes);
        free((void *)each->answer);
        free(each->edges);
    }
    free(nodes->branches);
    nodes->branches = NULL;
}

CUresult cu_node_dependencies_v2(CUgraphNode node, CUgraphNode *dependencies,
                                 CUgraphEdgeData *edges, size_t *count) {
    ENTER(node_dependencies);
    if (!node || !count || (edges && !dependencies))
        return CUDA_ERROR_INVALID_VALUE;
    for (size_t i = 0; edges && i < *count; i++)
        edges[i] = (CUgraphEdgeData){0};
    for (size_t i = 0; dependencies && i < *count; i++)
        dependencies[i] = i < node->dependency_count ? node->dependencies[i] : NULL;
    if (!dependencies || *count > node->dependency_count)
        *count = node->dependency_count;
    return CUDA_SUCCESS;
}

CUresult cu_node_dependencies(CUgraphNode node, CUgraphNode *dependencies, size_t *count) {
    return cu_node_dependencies_v2(node, dependencies, NULL, count);
}
