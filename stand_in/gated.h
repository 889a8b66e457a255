/* The driver's calls that pass the gate: those that give a device work, those that fail for an
 * address with no page behind it, and those that take memory of the card for themselves. */
#ifndef TENURE_STAND_IN_GATED_H
#define TENURE_STAND_IN_GATED_H

/* clang-format off */
/* The hooks among them. */
#define GATED_HOOKS(GATED) \
    GATED(copy) GATED(copy_async) GATED(upload) GATED(upload_async) GATED(download) \
    GATED(download_async) GATED(copy_2d) GATED(copy_2d_async) GATED(copy_3d) GATED(copy_3d_async) \
    GATED(graph_launch) GATED(capture) GATED(capture_in_mode) GATED(capture_to_graph) \
    GATED(capture_again) GATED(capture_to_graphics) \
    GATED(stream_create) GATED(stream_create_ranked) GATED(add_node) GATED(add_node_with_edges) \
    GATED(add_set) GATED(add_copy) GATED(change_node) GATED(update_node) GATED(update_set) \
    GATED(update_copy) \
    GATED(address_range) GATED(attribute) GATED(attributes) GATED(set_attribute) GATED(range_export)

/* A whole name would be replaced here by what cuda.h has renamed it to. */
#define ON_STREAM(GATED, name) GATED(cu##name) GATED(cu##name##_ptsz)
#define ON_DEFAULT_STREAM(GATED, name) GATED(cu##name) GATED(cu##name##_ptds)

/* The symbols that have no hook, and are only passed on. */
#define GATED_SYMBOLS(GATED) \
    GATED(cuModuleLoad) GATED(cuModuleLoadData) GATED(cuModuleLoadDataEx) \
    GATED(cuModuleLoadFatBinary) GATED(cuModuleGetFunction) GATED(cuModuleGetGlobal_v2) \
    GATED(cuLibraryLoadData) GATED(cuLibraryLoadFromFile) GATED(cuLibraryGetModule) \
    GATED(cuLibraryGetKernel) GATED(cuLibraryGetGlobal) GATED(cuKernelGetFunction) \
    GATED(cuFuncLoad) GATED(cuCtxSetLimit) ON_STREAM(GATED, StreamAddCallback) \
    ON_STREAM(GATED, WaitExternalSemaphoresAsync) ON_STREAM(GATED, LaunchHostFunc_v2) \
    ON_STREAM(GATED, LaunchKernel) ON_STREAM(GATED, LaunchKernelEx) \
    ON_STREAM(GATED, LaunchCooperativeKernel) ON_STREAM(GATED, LaunchHostFunc) \
    ON_STREAM(GATED, Memcpy3DPeerAsync) ON_STREAM(GATED, MemcpyPeerAsync) \
    ON_STREAM(GATED, MemcpyBatchAsync) ON_STREAM(GATED, MemcpyBatchAsync_v2) \
    ON_STREAM(GATED, Memcpy3DBatchAsync) ON_STREAM(GATED, Memcpy3DBatchAsync_v2) \
    ON_STREAM(GATED, MemcpyWithAttributesAsync) ON_STREAM(GATED, Memcpy3DWithAttributesAsync) \
    ON_STREAM(GATED, MemBatchDecompressAsync) ON_STREAM(GATED, MemsetD8Async) \
    ON_STREAM(GATED, MemsetD16Async) ON_STREAM(GATED, MemsetD32Async) \
    ON_STREAM(GATED, MemsetD2D8Async) ON_STREAM(GATED, MemsetD2D16Async) \
    ON_STREAM(GATED, MemsetD2D32Async) ON_STREAM(GATED, StreamWaitValue32) \
    ON_STREAM(GATED, StreamWaitValue64) ON_STREAM(GATED, StreamWriteValue32) \
    ON_STREAM(GATED, StreamWriteValue64) ON_STREAM(GATED, StreamBatchMemOp) \
    ON_STREAM(GATED, StreamWaitValue32_v2) ON_STREAM(GATED, StreamWaitValue64_v2) \
    ON_STREAM(GATED, StreamWriteValue32_v2) ON_STREAM(GATED, StreamWriteValue64_v2) \
    ON_STREAM(GATED, StreamBatchMemOp_v2) ON_STREAM(GATED, GraphInstantiateWithParams) \
    ON_DEFAULT_STREAM(GATED, MemcpyPeer) ON_DEFAULT_STREAM(GATED, Memcpy3DPeer) \
    ON_DEFAULT_STREAM(GATED, MemcpyAtoD_v2) ON_DEFAULT_STREAM(GATED, MemcpyDtoA_v2) \
    ON_DEFAULT_STREAM(GATED, MemsetD8_v2) ON_DEFAULT_STREAM(GATED, MemsetD16_v2) \
    ON_DEFAULT_STREAM(GATED, MemsetD32_v2) ON_DEFAULT_STREAM(GATED, MemsetD2D8_v2) \
    ON_DEFAULT_STREAM(GATED, MemsetD2D16_v2) ON_DEFAULT_STREAM(GATED, MemsetD2D32_v2) \
    GATED(cuLaunch) GATED(cuLaunchGrid) GATED(cuLaunchGridAsync) \
    GATED(cuLaunchCooperativeKernelMultiDevice) GATED(cuGraphAddBatchMemOpNode) \
    GATED(cuGraphAddChildGraphNode) GATED(cuGraphMemcpyNodeSetParams) \
    GATED(cuGraphMemsetNodeSetParams) GATED(cuGraphBatchMemOpNodeSetParams) \
    GATED(cuGraphExecBatchMemOpNodeSetParams) GATED(cuGraphExecChildGraphNodeSetParams) \
    GATED(cuGraphExecUpdate) GATED(cuGraphExecUpdate_v2) GATED(cuGraphClone) \
    GATED(cuGraphInstantiate) GATED(cuGraphInstantiate_v2) GATED(cuGraphInstantiateWithFlags) \
    GATED(cuTexObjectCreate) GATED(cuTexRefSetAddress_v2) GATED(cuTexRefSetAddress2D_v3) \
    GATED(cuTensorMapEncodeTiled) GATED(cuTensorMapEncodeIm2col) \
    GATED(cuTensorMapEncodeIm2colWide) GATED(cuTensorMapReplaceAddress) GATED(cuMemGetAccess) \
    GATED(cuMemSetAccess)

/* Those of them that the core may want to see, as the kinds of `enum work`. */
#define SEEN_ON_STREAM(SEEN, name, work) SEEN(cu##name, work) SEEN(cu##name##_ptsz, (work) | WORK_PER_THREAD)
#define SEEN_SET(SEEN, bits) \
    SEEN_ON_STREAM(SEEN, MemsetD##bits##Async, WORK_SET_##bits) \
    SEEN(cuMemsetD##bits##_v2, WORK_SET_##bits) SEEN(cuMemsetD##bits##_v2_ptds, WORK_SET_##bits)
#define SEEN_SYMBOLS(SEEN) \
    SEEN_ON_STREAM(SEEN, LaunchKernel, WORK_LAUNCH) \
    SEEN_ON_STREAM(SEEN, LaunchCooperativeKernel, WORK_LAUNCH_COOPERATIVE) \
    SEEN_ON_STREAM(SEEN, LaunchKernelEx, WORK_LAUNCH_CONFIGURED) \
    SEEN_ON_STREAM(SEEN, GraphInstantiateWithParams, WORK_INSTANTIATE) \
    SEEN(cuGraphInstantiateWithFlags, WORK_INSTANTIATE) \
    SEEN_SET(SEEN, 8) SEEN_SET(SEEN, 16) SEEN_SET(SEEN, 32) \
    SEEN_ON_STREAM(SEEN, MemcpyBatchAsync, WORK_RUNS_V1) \
    SEEN_ON_STREAM(SEEN, MemcpyBatchAsync_v2, WORK_RUNS) \
    SEEN_ON_STREAM(SEEN, Memcpy3DBatchAsync, WORK_BOXES_V1) \
    SEEN_ON_STREAM(SEEN, Memcpy3DBatchAsync_v2, WORK_BOXES) \
    SEEN_ON_STREAM(SEEN, MemcpyWithAttributesAsync, WORK_RUN) \
    SEEN_ON_STREAM(SEEN, Memcpy3DWithAttributesAsync, WORK_BOX) \
    SEEN(cuMemcpyAtoD_v2, WORK_FROM_ARRAY) SEEN(cuMemcpyAtoD_v2_ptds, WORK_FROM_ARRAY) \
    SEEN(cuMemcpyDtoA_v2, WORK_TO_ARRAY) SEEN(cuMemcpyDtoA_v2_ptds, WORK_TO_ARRAY) \
    SEEN(cuGraphMemcpyNodeSetParams, WORK_NODE) SEEN_ON_STREAM(SEEN, MemcpyPeerAsync, WORK_PEER)
/* clang-format on */

void gated_resolve_all(void);
/* find_original() for any symbol that is no hook. */
void *gated_find_original(const char *symbol);

/* For an answer of cuGetProcAddress: the function to hand out in its place, which may be itself. */
void *gated_swap(const char *name, void *function);

#endif
