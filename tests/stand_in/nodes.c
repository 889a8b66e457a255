/* Graphs that are built by hand, which the CPU driver does not offer. */
#include "stand_in/unchanged.h"

#include <string.h>

static CUgraph new_graph(void) {
    CUgraph graph = NULL;
    CHECK_CUDA(((PFN_cuGraphCreate_v10000)find_driver_call("cuGraphCreate", 10000))(&graph, 0));
    return graph;
}

static CUresult add(CUgraphNode *node, CUgraph graph, CUgraphNode after, CUgraphNodeParams *what) {
    PFN_cuGraphAddNode_v12030 add_node = find_driver_call("cuGraphAddNode", 12030);
    if (!add_node)
        skip("needs CUDA 12.3");
    return add_node(node, graph, after ? &after : NULL, NULL, after != NULL, what);
}

static void run(CUgraphExec executable) {
    CHECK_CUDA(cuda.graph_launch(executable, NULL));
    CHECK_CUDA(cuda.context_synchronize());
}

static void set_and_copy(CUdeviceptr first, CUdeviceptr second) {
    CUgraphNodeParams set, copy;
    memset(&set, 0, sizeof set);
    memset(&copy, 0, sizeof copy);
    set.type = CU_GRAPH_NODE_TYPE_MEMSET;
    set.memset = (CUDA_MEMSET_NODE_PARAMS_v2){
        .dst = first, .value = 1, .elementSize = 1, .width = KIB, .height = 1};
    copy.type = CU_GRAPH_NODE_TYPE_MEMCPY;
    copy.memcpy.copyParams = (CUDA_MEMCPY3D){.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                                             .srcDevice = first,
                                             .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                                             .dstDevice = second,
                                             .WidthInBytes = KIB,
                                             .Height = 1,
                                             .Depth = 1};
    CUgraph graph = new_graph();
    CUgraphNode setting = NULL, copying = NULL;
    CUgraphExec executable = NULL;
    CHECK_CUDA(add(&setting, graph, NULL, &set));
    CHECK_CUDA(add(&copying, graph, setting, &copy));
    CHECK_CUDA(cuda.graph_instantiate(&executable, graph, 0));
    run(executable);
    CHECK_FILLED((void *)second, KIB, 1);

    set.memset.value = 2;
    PFN_cuGraphExecNodeSetParams_v12020 update =
        find_driver_call("cuGraphExecNodeSetParams", 12020);
    CHECK_CUDA(update(executable, setting, &set));
    run(executable);
    CHECK_FILLED((void *)second, KIB, 2);
    CHECK(!set.memset.ctx && !copy.memcpy.copyCtx);
}

TEST(set_and_copy_need_not_name_a_context) {
    use_device(0);
    set_and_copy(new_plain(KIB), new_plain(KIB));
}

TEST(copy_reaches_a_peer) {
    use_device(1);
    CUdeviceptr target = new_plain(KIB);
    int possible = 0;
    CHECK_CUDA(cuda.device_can_access_peer(&possible, 0, 1));
    if (!possible)
        skip("the GPUs have no peer access");
    use_device(0);
    set_and_copy(new_plain(KIB), target);
}

TEST(allocation_node_must_fit_the_limit) {
    use_device(0);
    CHECK_OK(tenure_set_option("device_limit", "256MiB"));
    CUgraphNodeParams allocation;
    memset(&allocation, 0, sizeof allocation);
    allocation.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC;
    allocation.alloc.poolProps.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    allocation.alloc.poolProps.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    allocation.alloc.bytesize = 512 * MIB;
    CUgraph graph = new_graph();
    CUgraphNode node = NULL;
    CHECK_RESULT(add(&node, graph, NULL, &allocation), CUDA_ERROR_OUT_OF_MEMORY);
    allocation.alloc.bytesize = 64 * MIB;
    CHECK_CUDA(add(&node, graph, NULL, &allocation));
    CHECK(allocation.alloc.dptr);
    CUgraphExec executable = NULL;
    CHECK_CUDA(cuda.graph_instantiate(&executable, graph, 0));
    run(executable);
    CHECK(reserved_on_card() >= 64 * MIB);
}
