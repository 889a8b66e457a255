/* All that the stand-in and the core know of each other: the driver's calls that Tenure hooks.
 *
 * Each row is HOOK(hook, symbol, (parameters), (arguments)). The core's hook is also given the
 * driver's own function, to pass the call on to, and an ASKING one the address that it was called
 * from. In the arguments, `stream_or_default` makes a null stream explicit where it means the
 * per-thread one. */
#ifndef TENURE_INTERCEPT_HOOKS_H
#define TENURE_INTERCEPT_HOOKS_H

#include "driver/behind.h"

#include <cuda.h>
#include <stdint.h>

/* clang-format off */
/* Those by which UCX and MPI libraries learn what a block is, and share it. */
#define TRANSPORT_HOOKS(HOOK) \
    HOOK(address_range, cuMemGetAddressRange_v2, \
         (CUdeviceptr *start, size_t *bytes, CUdeviceptr address), (start, bytes, address)) \
    HOOK(attribute, cuPointerGetAttribute, \
         (void *value, CUpointer_attribute attribute, CUdeviceptr address), \
         (value, attribute, address)) \
    HOOK(attributes, cuPointerGetAttributes, \
         (unsigned count, CUpointer_attribute *attributes, void **values, CUdeviceptr address), \
         (count, attributes, values, address)) \
    HOOK(set_attribute, cuPointerSetAttribute, \
         (const void *value, CUpointer_attribute attribute, CUdeviceptr address), \
         (value, attribute, address)) \
    HOOK(page_retain, cuMemRetainAllocationHandle, \
         (CUmemGenericAllocationHandle *handle, void *address), (handle, address)) \
    HOOK(ipc_get, cuIpcGetMemHandle, (CUipcMemHandle *handle, CUdeviceptr address), \
         (handle, address)) \
    HOOK(ipc_open, cuIpcOpenMemHandle_v2, \
         (CUdeviceptr *block, CUipcMemHandle handle, unsigned flags), (block, handle, flags)) \
    HOOK(ipc_close, cuIpcCloseMemHandle, (CUdeviceptr block), (block))
#define TRANSPORT_VARIANTS(HOOK) \
    HOOK(ipc_open, cuIpcOpenMemHandle, \
         (CUdeviceptr *block, CUipcMemHandle handle, unsigned flags), (block, handle, flags))

#define HOOKS(HOOK, ASKING) \
    ASKING(alloc, cuMemAlloc_v2, (CUdeviceptr *block, size_t bytes), (block, bytes)) \
    ASKING(alloc_pitched, cuMemAllocPitch_v2, \
           (CUdeviceptr *block, size_t *pitch, size_t width, size_t height, unsigned element), \
           (block, pitch, width, height, element)) \
    ASKING(alloc_managed, cuMemAllocManaged, (CUdeviceptr *block, size_t bytes, unsigned flags), \
           (block, bytes, flags)) \
    ASKING(alloc_host, cuMemAllocHost_v2, (void **block, size_t bytes), (block, bytes)) \
    ASKING(host_alloc, cuMemHostAlloc, (void **block, size_t bytes, unsigned flags), \
           (block, bytes, flags)) \
    HOOK(free, cuMemFree_v2, (CUdeviceptr block), (block)) \
    HOOK(free_host, cuMemFreeHost, (void *block), (block)) \
    \
    ASKING(alloc_async, cuMemAllocAsync, (CUdeviceptr *block, size_t bytes, CUstream stream), \
           (block, bytes, stream)) \
    ASKING(alloc_from_pool, cuMemAllocFromPoolAsync, \
           (CUdeviceptr *block, size_t bytes, CUmemoryPool pool, CUstream stream), \
           (block, bytes, pool, stream)) \
    HOOK(free_async, cuMemFreeAsync, (CUdeviceptr block, CUstream stream), (block, stream)) \
    HOOK(pool_create, cuMemPoolCreate, (CUmemoryPool *pool, const CUmemPoolProps *properties), \
         (pool, properties)) \
    HOOK(pool_destroy, cuMemPoolDestroy, (CUmemoryPool pool), (pool)) \
    HOOK(pool_get, cuMemPoolGetAttribute, \
         (CUmemoryPool pool, CUmemPool_attribute attribute, void *value), (pool, attribute, value)) \
    HOOK(pool_set, cuMemPoolSetAttribute, \
         (CUmemoryPool pool, CUmemPool_attribute attribute, void *value), (pool, attribute, value)) \
    HOOK(pool_trim, cuMemPoolTrimTo, (CUmemoryPool pool, size_t kept), (pool, kept)) \
    HOOK(pool_set_access, cuMemPoolSetAccess, \
         (CUmemoryPool pool, const CUmemAccessDesc *access, size_t count), (pool, access, count)) \
    HOOK(graph_add_allocation, cuGraphAddMemAllocNode, \
         (CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count, \
          CUDA_MEM_ALLOC_NODE_PARAMS *parameters), (node, graph, after, count, parameters)) \
    HOOK(add_node, cuGraphAddNode, \
         (CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count, \
          CUgraphNodeParams *parameters), (node, graph, after, count, parameters)) \
    HOOK(add_node_with_edges, cuGraphAddNode_v2, \
         (CUgraphNode *node, CUgraph graph, const CUgraphNode *after, \
          const CUgraphEdgeData *edges, size_t count, CUgraphNodeParams *parameters), \
         (node, graph, after, edges, count, parameters)) \
    HOOK(add_set, cuGraphAddMemsetNode, \
         (CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count, \
          const CUDA_MEMSET_NODE_PARAMS *set, CUcontext context), \
         (node, graph, after, count, set, context)) \
    HOOK(add_copy, cuGraphAddMemcpyNode, \
         (CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count, \
          const CUDA_MEMCPY3D *box, CUcontext context), (node, graph, after, count, box, context)) \
    HOOK(change_node, cuGraphNodeSetParams, (CUgraphNode node, CUgraphNodeParams *parameters), \
         (node, parameters)) \
    HOOK(update_node, cuGraphExecNodeSetParams, \
         (CUgraphExec graph, CUgraphNode node, CUgraphNodeParams *parameters), \
         (graph, node, parameters)) \
    HOOK(update_set, cuGraphExecMemsetNodeSetParams, \
         (CUgraphExec graph, CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS *set, \
          CUcontext context), (graph, node, set, context)) \
    HOOK(update_copy, cuGraphExecMemcpyNodeSetParams, \
         (CUgraphExec graph, CUgraphNode node, const CUDA_MEMCPY3D *box, CUcontext context), \
         (graph, node, box, context)) \
    HOOK(graph_launch, cuGraphLaunch, (CUgraphExec graph, CUstream stream), (graph, stream)) \
    HOOK(graph_trim, cuDeviceGraphMemTrim, (CUdevice device), (device)) \
    \
    ASKING(page_create, cuMemCreate, \
           (CUmemGenericAllocationHandle *handle, size_t bytes, \
            const CUmemAllocationProp *properties, unsigned long long flags), \
           (handle, bytes, properties, flags)) \
    HOOK(page_release, cuMemRelease, (CUmemGenericAllocationHandle handle), (handle)) \
    HOOK(page_map, cuMemMap, \
         (CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle, \
          unsigned long long flags), (address, bytes, offset, handle, flags)) \
    HOOK(page_unmap, cuMemUnmap, (CUdeviceptr address, size_t bytes), (address, bytes)) \
    ASKING(array_create, cuArrayCreate_v2, (CUarray *array, const CUDA_ARRAY_DESCRIPTOR *shape), \
           (array, shape)) \
    ASKING(volume_create, cuArray3DCreate_v2, \
           (CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape), (array, shape)) \
    ASKING(mipmap_create, cuMipmappedArrayCreate, \
           (CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels), \
           (array, shape, levels)) \
    HOOK(array_destroy, cuArrayDestroy, (CUarray array), (array)) \
    HOOK(mipmap_destroy, cuMipmappedArrayDestroy, (CUmipmappedArray array), (array)) \
    HOOK(host_register, cuMemHostRegister_v2, (void *address, size_t bytes, unsigned flags), \
         (address, bytes, flags)) \
    HOOK(host_unregister, cuMemHostUnregister, (void *address), (address)) \
    \
    HOOK(copy, cuMemcpy, (CUdeviceptr target, CUdeviceptr source, size_t bytes), \
         (target, source, bytes)) \
    HOOK(copy_async, cuMemcpyAsync, \
         (CUdeviceptr target, CUdeviceptr source, size_t bytes, CUstream stream), \
         (target, source, bytes, stream)) \
    HOOK(upload, cuMemcpyHtoD_v2, (CUdeviceptr target, const void *source, size_t bytes), \
         (target, source, bytes)) \
    HOOK(upload_async, cuMemcpyHtoDAsync_v2, \
         (CUdeviceptr target, const void *source, size_t bytes, CUstream stream), \
         (target, source, bytes, stream)) \
    HOOK(download, cuMemcpyDtoH_v2, (void *target, CUdeviceptr source, size_t bytes), \
         (target, source, bytes)) \
    HOOK(download_async, cuMemcpyDtoHAsync_v2, \
         (void *target, CUdeviceptr source, size_t bytes, CUstream stream), \
         (target, source, bytes, stream)) \
    HOOK(copy_2d, cuMemcpy2D_v2, (const CUDA_MEMCPY2D *rows), (rows)) \
    HOOK(copy_2d_async, cuMemcpy2DAsync_v2, (const CUDA_MEMCPY2D *rows, CUstream stream), \
         (rows, stream)) \
    HOOK(copy_3d, cuMemcpy3D_v2, (const CUDA_MEMCPY3D *box), (box)) \
    HOOK(copy_3d_async, cuMemcpy3DAsync_v2, (const CUDA_MEMCPY3D *box, CUstream stream), \
         (box, stream)) \
    \
    HOOK(memory_info, cuMemGetInfo_v2, (size_t *free_bytes, size_t *total_bytes), \
         (free_bytes, total_bytes)) \
    TRANSPORT_HOOKS(HOOK) \
    HOOK(range_export, cuMemGetHandleForAddressRange, \
         (void *handle, CUdeviceptr address, size_t bytes, CUmemRangeHandleType type, \
          unsigned long long flags), (handle, address, bytes, type, flags)) \
    HOOK(host_flags, cuMemHostGetFlags, (unsigned *flags, void *address), (flags, address)) \
    HOOK(attach_managed, cuStreamAttachMemAsync, \
         (CUstream stream, CUdeviceptr block, size_t bytes, unsigned flags), \
         (stream, block, bytes, flags)) \
    HOOK(advise, cuMemAdvise, \
         (CUdeviceptr address, size_t bytes, CUmem_advise advice, CUdevice device), \
         (address, bytes, advice, device)) \
    HOOK(advise_place, cuMemAdvise_v2, \
         (CUdeviceptr address, size_t bytes, CUmem_advise advice, CUmemLocation place), \
         (address, bytes, advice, place)) \
    \
    HOOK(stream_create, cuStreamCreate, (CUstream *stream, unsigned flags), (stream, flags)) \
    HOOK(stream_create_ranked, cuStreamCreateWithPriority, \
         (CUstream *stream, unsigned flags, int priority), (stream, flags, priority)) \
    HOOK(stream_destroy, cuStreamDestroy_v2, (CUstream stream), (stream)) \
    HOOK(wait_event, cuStreamWaitEvent, (CUstream stream, CUevent event, unsigned flags), \
         (stream, event, flags)) \
    HOOK(stream_synchronize, cuStreamSynchronize, (CUstream stream), (stream)) \
    HOOK(event_synchronize, cuEventSynchronize, (CUevent event), (event)) \
    HOOK(context_synchronize, cuCtxSynchronize_v2, (CUcontext context), (context)) \
    HOOK(capture, cuStreamBeginCapture, (CUstream stream), (stream)) \
    HOOK(capture_in_mode, cuStreamBeginCapture_v2, (CUstream stream, CUstreamCaptureMode mode), \
         (stream, mode)) \
    HOOK(capture_to_graph, cuStreamBeginCaptureToGraph, \
         (CUstream stream, CUgraph graph, const CUgraphNode *after, const CUgraphEdgeData *edges, \
          size_t count, CUstreamCaptureMode mode), (stream, graph, after, edges, count, mode)) \
    HOOK(capture_again, cuStreamBeginRecaptureToGraph, \
         (CUstream stream, CUstreamCaptureMode mode, CUgraph graph, void *callback, void *data), \
         (stream, mode, graph, callback, data)) \
    HOOK(capture_to_graphics, cuStreamBeginCaptureToCig, (CUstream stream, void *parameters), \
         (stream, parameters)) \
    HOOK(end_capture, cuStreamEndCapture, (CUstream stream, CUgraph *graph), (stream, graph)) \
    \
    HOOK(context_create, cuCtxCreate_v2, (CUcontext *context, unsigned flags, CUdevice device), \
         (context, flags, device)) \
    HOOK(context_create_bound, cuCtxCreate_v3, \
         (CUcontext *context, CUexecAffinityParam *bounds, int count, unsigned flags, \
          CUdevice device), (context, bounds, count, flags, device)) \
    HOOK(context_create_with, cuCtxCreate_v4, \
         (CUcontext *context, CUctxCreateParams *parameters, unsigned flags, CUdevice device), \
         (context, parameters, flags, device)) \
    HOOK(context_destroy, cuCtxDestroy_v2, (CUcontext context), (context)) \
    HOOK(context_detach, cuCtxDetach, (CUcontext context), (context)) \
    HOOK(green_destroy, cuGreenCtxDestroy, (CUgreenCtx context), (context)) \
    HOOK(primary_retain, cuDevicePrimaryCtxRetain, (CUcontext *context, CUdevice device), \
         (context, device)) \
    HOOK(primary_release, cuDevicePrimaryCtxRelease_v2, (CUdevice device), (device)) \
    HOOK(primary_reset, cuDevicePrimaryCtxReset_v2, (CUdevice device), (device)) \
    HOOK(enable_peer, cuCtxEnablePeerAccess, (CUcontext peer, unsigned flags), (peer, flags)) \
    HOOK(disable_peer, cuCtxDisablePeerAccess, (CUcontext peer), (peer))

/* Other symbols that the same hooks serve. */
#define VARIANTS(HOOK, ASKING) \
    ASKING(alloc_async, cuMemAllocAsync_ptsz, (CUdeviceptr *block, size_t bytes, CUstream stream), \
           (block, bytes, stream_or_default(stream))) \
    ASKING(alloc_from_pool, cuMemAllocFromPoolAsync_ptsz, \
           (CUdeviceptr *block, size_t bytes, CUmemoryPool pool, CUstream stream), \
           (block, bytes, pool, stream_or_default(stream))) \
    HOOK(free_async, cuMemFreeAsync_ptsz, (CUdeviceptr block, CUstream stream), \
         (block, stream_or_default(stream))) \
    HOOK(graph_launch, cuGraphLaunch_ptsz, (CUgraphExec graph, CUstream stream), (graph, stream)) \
    HOOK(graph_launch, cuGraphUpload, (CUgraphExec graph, CUstream stream), (graph, stream)) \
    HOOK(graph_launch, cuGraphUpload_ptsz, (CUgraphExec graph, CUstream stream), (graph, stream)) \
    HOOK(copy, cuMemcpyDtoD_v2, (CUdeviceptr target, CUdeviceptr source, size_t bytes), \
         (target, source, bytes)) \
    HOOK(copy, cuMemcpy_ptds, (CUdeviceptr target, CUdeviceptr source, size_t bytes), \
         (target, source, bytes)) \
    HOOK(copy, cuMemcpyDtoD_v2_ptds, (CUdeviceptr target, CUdeviceptr source, size_t bytes), \
         (target, source, bytes)) \
    HOOK(copy_async, cuMemcpyDtoDAsync_v2, \
         (CUdeviceptr target, CUdeviceptr source, size_t bytes, CUstream stream), \
         (target, source, bytes, stream)) \
    HOOK(copy_async, cuMemcpyAsync_ptsz, \
         (CUdeviceptr target, CUdeviceptr source, size_t bytes, CUstream stream), \
         (target, source, bytes, stream_or_default(stream))) \
    HOOK(copy_async, cuMemcpyDtoDAsync_v2_ptsz, \
         (CUdeviceptr target, CUdeviceptr source, size_t bytes, CUstream stream), \
         (target, source, bytes, stream_or_default(stream))) \
    HOOK(upload, cuMemcpyHtoD_v2_ptds, (CUdeviceptr target, const void *source, size_t bytes), \
         (target, source, bytes)) \
    HOOK(upload_async, cuMemcpyHtoDAsync_v2_ptsz, \
         (CUdeviceptr target, const void *source, size_t bytes, CUstream stream), \
         (target, source, bytes, stream_or_default(stream))) \
    HOOK(download, cuMemcpyDtoH_v2_ptds, (void *target, CUdeviceptr source, size_t bytes), \
         (target, source, bytes)) \
    HOOK(download_async, cuMemcpyDtoHAsync_v2_ptsz, \
         (void *target, CUdeviceptr source, size_t bytes, CUstream stream), \
         (target, source, bytes, stream_or_default(stream))) \
    HOOK(copy_2d, cuMemcpy2DUnaligned_v2, (const CUDA_MEMCPY2D *rows), (rows)) \
    HOOK(copy_2d, cuMemcpy2D_v2_ptds, (const CUDA_MEMCPY2D *rows), (rows)) \
    HOOK(copy_2d, cuMemcpy2DUnaligned_v2_ptds, (const CUDA_MEMCPY2D *rows), (rows)) \
    HOOK(copy_2d_async, cuMemcpy2DAsync_v2_ptsz, (const CUDA_MEMCPY2D *rows, CUstream stream), \
         (rows, stream_or_default(stream))) \
    HOOK(copy_3d, cuMemcpy3D_v2_ptds, (const CUDA_MEMCPY3D *box), (box)) \
    HOOK(copy_3d_async, cuMemcpy3DAsync_v2_ptsz, (const CUDA_MEMCPY3D *box, CUstream stream), \
         (box, stream_or_default(stream))) \
    HOOK(host_register, cuMemHostRegister, (void *address, size_t bytes, unsigned flags), \
         (address, bytes, flags)) \
    HOOK(attach_managed, cuStreamAttachMemAsync_ptsz, \
         (CUstream stream, CUdeviceptr block, size_t bytes, unsigned flags), \
         (stream_or_default(stream), block, bytes, flags)) \
    TRANSPORT_VARIANTS(HOOK) \
    HOOK(stream_destroy, cuStreamDestroy, (CUstream stream), (stream)) \
    HOOK(wait_event, cuStreamWaitEvent_ptsz, (CUstream stream, CUevent event, unsigned flags), \
         (stream_or_default(stream), event, flags)) \
    HOOK(stream_synchronize, cuStreamSynchronize_ptsz, (CUstream stream), \
         (stream_or_default(stream))) \
    HOOK(capture, cuStreamBeginCapture_ptsz, (CUstream stream), (stream_or_default(stream))) \
    HOOK(capture_in_mode, cuStreamBeginCapture_v2_ptsz, \
         (CUstream stream, CUstreamCaptureMode mode), (stream_or_default(stream), mode)) \
    HOOK(capture_to_graph, cuStreamBeginCaptureToGraph_ptsz, \
         (CUstream stream, CUgraph graph, const CUgraphNode *after, const CUgraphEdgeData *edges, \
          size_t count, CUstreamCaptureMode mode), \
         (stream_or_default(stream), graph, after, edges, count, mode)) \
    HOOK(capture_again, cuStreamBeginRecaptureToGraph_ptsz, \
         (CUstream stream, CUstreamCaptureMode mode, CUgraph graph, void *callback, void *data), \
         (stream_or_default(stream), mode, graph, callback, data)) \
    HOOK(capture_to_graphics, cuStreamBeginCaptureToCig_ptsz, (CUstream stream, void *parameters), \
         (stream_or_default(stream), parameters)) \
    HOOK(end_capture, cuStreamEndCapture_ptsz, (CUstream stream, CUgraph *graph), \
         (stream_or_default(stream), graph)) \
    HOOK(context_create, cuCtxCreate, (CUcontext *context, unsigned flags, CUdevice device), \
         (context, flags, device)) \
    HOOK(context_destroy, cuCtxDestroy, (CUcontext context), (context)) \
    HOOK(primary_release, cuDevicePrimaryCtxRelease, (CUdevice device), (device)) \
    HOOK(primary_reset, cuDevicePrimaryCtxReset, (CUdevice device), (device))
/* clang-format on */

#define SPREAD(...) __VA_ARGS__

#define CALL_TYPE(hook, symbol, parameters, arguments) typedef CUresult hook##_call parameters;
HOOKS(CALL_TYPE, CALL_TYPE)
#undef CALL_TYPE
/* cuCtxSynchronize is in no list, since it has no parameter to put in one. */
typedef CUresult current_synchronize_call(void);

#define HOOK_TYPE(hook, symbol, parameters, arguments)                                             \
    typedef CUresult hook##_hook(hook##_call *pass_on, SPREAD parameters);
#define ASKING_TYPE(hook, symbol, parameters, arguments)                                           \
    typedef CUresult hook##_hook(hook##_call *pass_on, const void *caller, SPREAD parameters);
HOOKS(HOOK_TYPE, ASKING_TYPE)
#undef HOOK_TYPE
#undef ASKING_TYPE
typedef CUresult current_synchronize_hook(current_synchronize_call *pass_on);

/* The calls that stand_in/gated.h only passes on take up to 16 integers and pointers. Passing on
 * that many words is right for all of them in the C ABIs of 64-bit Linux, where the caller removes
 * the arguments. */
/* clang-format off */
#define WORDS (uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, uintptr_t f, \
               uintptr_t g, uintptr_t h, uintptr_t i, uintptr_t j, uintptr_t k, uintptr_t l, \
               uintptr_t m, uintptr_t n, uintptr_t o, uintptr_t p)
#define THE_WORDS (a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p)
/* clang-format on */
typedef CUresult any_call WORDS;

/* Those of them that a process which can spill wants to see. A set's is the size of its elements.
 */
enum work {
    WORK_UNSEEN,
    WORK_SET_8 = 1,
    WORK_SET_16 = 2,
    WORK_SET_32 = 4,
    WORK_LAUNCH,
    WORK_LAUNCH_COOPERATIVE,
    WORK_LAUNCH_CONFIGURED,
    WORK_INSTANTIATE,

    /* Every process wants to see these copies: see batches.h and rare_copies.h. */
    WORK_RUN,
    WORK_FIRST_COPY = WORK_RUN,
    WORK_RUNS,
    WORK_RUNS_V1,
    WORK_BOX,
    WORK_BOXES,
    WORK_BOXES_V1,
    WORK_FROM_ARRAY,
    WORK_TO_ARRAY,
    WORK_NODE,
    WORK_PEER,

    WORK_PER_THREAD = 0x100 /* added where a null stream is the thread's own */
};

/* It takes the call through the gate itself. */
typedef CUresult work_hook(unsigned work, any_call *pass_on, const uintptr_t *words);

struct hooks {
#define FIELD(hook, symbol, parameters, arguments) hook##_hook *(hook);
    HOOKS(FIELD, FIELD)
#undef FIELD
    current_synchronize_hook *current_synchronize;
    void (*enter_gate)(void), (*leave_gate)(void); /* see driver/gate.h */
    const _Atomic _Bool *sees_work;
    work_hook *work;
};

/* A program may bring a core of another release than the stand-in's. They work together only if
 * this text is the same in both. */
#define LAYOUT_WORD(hook, symbol, parameters, arguments) #hook " "
#define HOOKS_LAYOUT HOOKS(LAYOUT_WORD, LAYOUT_WORD) "gate work"

/* The core's hooks, or NULL if it will not serve that driver, which has been initialised. `driver`
 * is its handle from dlopen(), and `layout` lies in the stand-in. */
typedef const struct hooks *attach_call(const char *layout, const void *driver);
attach_call tenure_attach_stand_in;

#endif
