/* The hooks on the nodes of graphs that a program builds by hand.
 *
 * A set or a copy that names no context runs in that of its memory. Mapped pages have none, so the
 * driver is given the block's. */
#include "intercept/attach.h"
#include "intercept/counted.h"
#include "intercept/gauge.h"
#include "intercept/known.h"
#include "intercept/pledge.h"
#include "intercept/rare_copies.h"

static CUcontext or_context_of(CUcontext named, CUdeviceptr address) {
    struct known known = named ? (struct known){.is = THE_DRIVERS} : known_at(address);
    if (known.is == THE_DRIVERS || known.is == PASSED_ON || known.account->kind != TENURE_DEVICE)
        return named;
    /* A stream-ordered block may have outlived its own. */
    struct context *context = known.context && !context_is_dead(known.context)
                                  ? known.context
                                  : context_in_use(known.account->device);
    return context ? context->handle : NULL;
}

static CUcontext for_set(CUcontext named, const CUDA_MEMSET_NODE_PARAMS *set) {
    return set ? or_context_of(named, set->dst) : named;
}

static CUcontext for_copy(CUcontext named, const CUDA_MEMCPY3D *box) {
    if (box && has_device_address(box->srcMemoryType))
        named = or_context_of(named, box->srcDevice);
    if (box && has_device_address(box->dstMemoryType))
        named = or_context_of(named, box->dstDevice);
    return rare_copies_open_for_node(box, named);
}

/* The driver answers in the parameters of other nodes, so only these two kinds go as a copy. */
static CUgraphNodeParams *with_context(CUgraphNodeParams *given, CUgraphNodeParams *copy) {
    if (given && given->type == CU_GRAPH_NODE_TYPE_MEMSET) {
        *copy = *given;
        copy->memset.ctx = or_context_of(given->memset.ctx, given->memset.dst);
    } else if (given && given->type == CU_GRAPH_NODE_TYPE_MEMCPY) {
        *copy = *given;
        copy->memcpy.copyCtx = for_copy(given->memcpy.copyCtx, &given->memcpy.copyParams);
    } else {
        return given;
    }
    return copy;
}

static bool admits(const CUmemPoolProps *properties, size_t bytes) {
    int device = gauge_device_of(properties);
    struct pledge pledge;
    if (device == NO_DEVICE)
        return true;
    if (!pledge_open_for_graph(&pledge, device, bytes)) {
        counted_outcome((struct manner){.library = the_driver}, TENURE_DEVICE, device, bytes,
                        CUDA_ERROR_OUT_OF_MEMORY);
        return false;
    }
    pledge_close(&pledge);
    gauge_add(NULL, device);
    return true;
}

static bool admits_node(const CUgraphNodeParams *given) {
    return !given || given->type != CU_GRAPH_NODE_TYPE_MEM_ALLOC ||
           admits(&given->alloc.poolProps, given->alloc.bytesize);
}

CUresult hook_graph_add_allocation(graph_add_allocation_call *pass_on, CUgraphNode *node,
                                   CUgraph graph, const CUgraphNode *after, size_t count,
                                   CUDA_MEM_ALLOC_NODE_PARAMS *parameters) {
    return !parameters || admits(&parameters->poolProps, parameters->bytesize)
               ? pass_on(node, graph, after, count, parameters)
               : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult hook_add_node(add_node_call *pass_on, CUgraphNode *node, CUgraph graph,
                       const CUgraphNode *after, size_t count, CUgraphNodeParams *parameters) {
    CUgraphNodeParams copy;
    return admits_node(parameters)
               ? pass_on(node, graph, after, count, with_context(parameters, &copy))
               : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult hook_add_node_with_edges(add_node_with_edges_call *pass_on, CUgraphNode *node,
                                  CUgraph graph, const CUgraphNode *after,
                                  const CUgraphEdgeData *edges, size_t count,
                                  CUgraphNodeParams *parameters) {
    CUgraphNodeParams copy;
    return admits_node(parameters)
               ? pass_on(node, graph, after, edges, count, with_context(parameters, &copy))
               : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult hook_add_set(add_set_call *pass_on, CUgraphNode *node, CUgraph graph,
                      const CUgraphNode *after, size_t count, const CUDA_MEMSET_NODE_PARAMS *set,
                      CUcontext context) {
    return pass_on(node, graph, after, count, set, for_set(context, set));
}

CUresult hook_add_copy(add_copy_call *pass_on, CUgraphNode *node, CUgraph graph,
                       const CUgraphNode *after, size_t count, const CUDA_MEMCPY3D *box,
                       CUcontext context) {
    return pass_on(node, graph, after, count, box, for_copy(context, box));
}

CUresult hook_change_node(change_node_call *pass_on, CUgraphNode node,
                          CUgraphNodeParams *parameters) {
    CUgraphNodeParams copy;
    return pass_on(node, with_context(parameters, &copy));
}

CUresult hook_update_node(update_node_call *pass_on, CUgraphExec graph, CUgraphNode node,
                          CUgraphNodeParams *parameters) {
    CUgraphNodeParams copy;
    return pass_on(graph, node, with_context(parameters, &copy));
}

CUresult hook_update_set(update_set_call *pass_on, CUgraphExec graph, CUgraphNode node,
                         const CUDA_MEMSET_NODE_PARAMS *set, CUcontext context) {
    return pass_on(graph, node, set, for_set(context, set));
}

CUresult hook_update_copy(update_copy_call *pass_on, CUgraphExec graph, CUgraphNode node,
                          const CUDA_MEMCPY3D *box, CUcontext context) {
    return pass_on(graph, node, box, for_copy(context, box));
}
