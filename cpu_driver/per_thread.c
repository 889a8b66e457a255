#include "per_thread.h"

#include "pitched.h"
#include "transfer.h"

static CUstream own(CUstream stream) {
    return stream ? stream : CU_STREAM_PER_THREAD;
}

/* TWIN(plain function, symbol, parameters, what it does) */
#define TWINS(TWIN)                                                                                \
    TWIN(stream_query, cuStreamQuery_ptsz, (CUstream stream), cu_stream_query(own(stream)))        \
    TWIN(stream_synchronize, cuStreamSynchronize_ptsz, (CUstream stream),                          \
         cu_stream_synchronize(own(stream)))                                                       \
    TWIN(stream_id, cuStreamGetId_ptsz, (CUstream stream, unsigned long long *id),                 \
         cu_stream_id(own(stream), id))                                                            \
    TWIN(stream_flags, cuStreamGetFlags_ptsz, (CUstream stream, unsigned *flags),                  \
         cu_stream_flags(own(stream), flags))                                                      \
    TWIN(stream_priority, cuStreamGetPriority_ptsz, (CUstream stream, int *priority),              \
         cu_stream_priority(own(stream), priority))                                                \
    TWIN(stream_context, cuStreamGetCtx_ptsz, (CUstream stream, CUcontext * context),              \
         cu_stream_context(own(stream), context))                                                  \
    TWIN(stream_context_v2, cuStreamGetCtx_v2_ptsz,                                                \
         (CUstream stream, CUcontext * context, CUgreenCtx * green),                               \
         cu_stream_context_v2(own(stream), context, green))                                        \
    TWIN(stream_wait_event, cuStreamWaitEvent_ptsz,                                                \
         (CUstream stream, CUevent event, unsigned flags),                                         \
         cu_stream_wait_event(own(stream), event, flags))                                          \
    TWIN(stream_begin_capture, cuStreamBeginCapture_v2_ptsz,                                       \
         (CUstream stream, CUstreamCaptureMode mode), cu_stream_begin_capture(own(stream), mode))  \
    TWIN(stream_end_capture, cuStreamEndCapture_ptsz, (CUstream stream, CUgraph * graph),          \
         cu_stream_end_capture(own(stream), graph))                                                \
    TWIN(stream_is_capturing, cuStreamIsCapturing_ptsz,                                            \
         (CUstream stream, CUstreamCaptureStatus * status),                                        \
         cu_stream_is_capturing(own(stream), status))                                              \
    TWIN(stream_capture_info, cuStreamGetCaptureInfo_v2_ptsz,                                      \
         (CUstream stream, CUstreamCaptureStatus * status, cuuint64_t * id, CUgraph * graph,       \
          const CUgraphNode **last, size_t *count),                                                \
         cu_stream_capture_info(own(stream), status, id, graph, last, count))                      \
    TWIN(stream_capture_info_v3, cuStreamGetCaptureInfo_v3_ptsz,                                   \
         (CUstream stream, CUstreamCaptureStatus * status, cuuint64_t * id, CUgraph * graph,       \
          const CUgraphNode **last, const CUgraphEdgeData **edges, size_t *count),                 \
         cu_stream_capture_info_v3(own(stream), status, id, graph, last, edges, count))            \
    TWIN(event_record, cuEventRecord_ptsz, (CUevent event, CUstream stream),                       \
         cu_event_record(event, own(stream)))                                                      \
    TWIN(launch_kernel, cuLaunchKernel_ptsz,                                                       \
         (CUfunction function, unsigned x, unsigned y, unsigned z, unsigned width,                 \
          unsigned height, unsigned depth, unsigned shared_bytes, CUstream stream,                 \
          void **arguments, void **extra),                                                         \
         cu_launch_kernel(function, x, y, z, width, height, depth, shared_bytes, own(stream),      \
                          arguments, extra))                                                       \
    TWIN(graph_launch, cuGraphLaunch_ptsz, (CUgraphExec executable, CUstream stream),              \
         cu_graph_launch(executable, own(stream)))                                                 \
    TWIN(graph_upload, cuGraphUpload_ptsz, (CUgraphExec executable, CUstream stream),              \
         cu_graph_upload(executable, own(stream)))                                                 \
    TWIN(alloc_async, cuMemAllocAsync_ptsz,                                                        \
         (CUdeviceptr * address, size_t bytes, CUstream stream),                                   \
         cu_alloc_async(address, bytes, own(stream)))                                              \
    TWIN(pool_alloc_async, cuMemAllocFromPoolAsync_ptsz,                                           \
         (CUdeviceptr * address, size_t bytes, CUmemoryPool pool, CUstream stream),                \
         cu_pool_alloc_async(address, bytes, pool, own(stream)))                                   \
    TWIN(free_async, cuMemFreeAsync_ptsz, (CUdeviceptr address, CUstream stream),                  \
         cu_free_async(address, own(stream)))                                                      \
    TWIN(managed_attach, cuStreamAttachMemAsync_ptsz,                                              \
         (CUstream stream, CUdeviceptr address, size_t bytes, unsigned flags),                     \
         cu_managed_attach(own(stream), address, bytes, flags))                                    \
    TWIN(launch_host_function, cuLaunchHostFunc_ptsz,                                              \
         (CUstream stream, CUhostFn function, void *argument),                                     \
         cu_launch_host_function(own(stream), function, argument))                                 \
    TWIN(copy_async, cuMemcpyAsync_ptsz,                                                           \
         (CUdeviceptr target, CUdeviceptr source, size_t bytes, CUstream stream),                  \
         cu_copy_async(target, source, bytes, own(stream)))                                        \
    TWIN(upload_async, cuMemcpyHtoDAsync_v2_ptsz,                                                  \
         (CUdeviceptr target, const void *source, size_t bytes, CUstream stream),                  \
         cu_upload_async(target, source, bytes, own(stream)))                                      \
    TWIN(download_async, cuMemcpyDtoHAsync_v2_ptsz,                                                \
         (void *target, CUdeviceptr source, size_t bytes, CUstream stream),                        \
         cu_download_async(target, source, bytes, own(stream)))                                    \
    TWIN(copy_on_device_async, cuMemcpyDtoDAsync_v2_ptsz,                                          \
         (CUdeviceptr target, CUdeviceptr source, size_t bytes, CUstream stream),                  \
         cu_copy_on_device_async(target, source, bytes, own(stream)))                              \
    TWIN(copy_peer_async, cuMemcpyPeerAsync_ptsz,                                                  \
         (CUdeviceptr target, CUcontext to, CUdeviceptr source, CUcontext from, size_t bytes,      \
          CUstream stream),                                                                        \
         cu_copy_peer_async(target, to, source, from, bytes, own(stream)))                         \
    TWIN(copy_2d_async, cuMemcpy2DAsync_v2_ptsz, (const CUDA_MEMCPY2D *copy, CUstream stream),     \
         cu_copy_2d_async(copy, own(stream)))                                                      \
    TWIN(copy_3d_async, cuMemcpy3DAsync_v2_ptsz, (const CUDA_MEMCPY3D *copy, CUstream stream),     \
         cu_copy_3d_async(copy, own(stream)))                                                      \
    TWIN(copy_3d_peer_async, cuMemcpy3DPeerAsync_ptsz,                                             \
         (const CUDA_MEMCPY3D_PEER *copy, CUstream stream),                                        \
         cu_copy_3d_peer_async(copy, own(stream)))                                                 \
    TWIN(copy_2d, cuMemcpy2D_v2_ptds, (const CUDA_MEMCPY2D *copy),                                 \
         pitched_copy_2d(CALL_copy_2d, copy, CU_STREAM_PER_THREAD))                                \
    TWIN(copy_2d_unaligned, cuMemcpy2DUnaligned_v2_ptds, (const CUDA_MEMCPY2D *copy),              \
         pitched_copy_2d(CALL_copy_2d_unaligned, copy, CU_STREAM_PER_THREAD))                      \
    TWIN(copy_3d, cuMemcpy3D_v2_ptds, (const CUDA_MEMCPY3D *copy),                                 \
         pitched_copy_3d(copy, CU_STREAM_PER_THREAD))                                              \
    TWIN(set_bytes_async, cuMemsetD8Async_ptsz,                                                    \
         (CUdeviceptr target, unsigned char value, size_t count, CUstream stream),                 \
         cu_set_bytes_async(target, value, count, own(stream)))                                    \
    TWIN(set_words_async, cuMemsetD32Async_ptsz,                                                   \
         (CUdeviceptr target, unsigned value, size_t count, CUstream stream),                      \
         cu_set_words_async(target, value, count, own(stream)))                                    \
    TWIN(copy, cuMemcpy_ptds, (CUdeviceptr target, CUdeviceptr source, size_t bytes),              \
         transfer_copy(CALL_copy, target, source, bytes, CU_STREAM_PER_THREAD))                    \
    TWIN(upload, cuMemcpyHtoD_v2_ptds, (CUdeviceptr target, const void *source, size_t bytes),     \
         transfer_copy(CALL_upload, target, (uintptr_t)source, bytes, CU_STREAM_PER_THREAD))       \
    TWIN(download, cuMemcpyDtoH_v2_ptds, (void *target, CUdeviceptr source, size_t bytes),         \
         transfer_copy(CALL_download, (uintptr_t)target, source, bytes, CU_STREAM_PER_THREAD))     \
    TWIN(copy_on_device, cuMemcpyDtoD_v2_ptds,                                                     \
         (CUdeviceptr target, CUdeviceptr source, size_t bytes),                                   \
         transfer_copy(CALL_copy_on_device, target, source, bytes, CU_STREAM_PER_THREAD))          \
    TWIN(set_bytes, cuMemsetD8_v2_ptds, (CUdeviceptr target, unsigned char value, size_t count),   \
         transfer_set_bytes(target, value, count, CU_STREAM_PER_THREAD))                           \
    TWIN(set_words, cuMemsetD32_v2_ptds, (CUdeviceptr target, unsigned value, size_t count),       \
         transfer_set_words(target, value, count, CU_STREAM_PER_THREAD))

/* The declaration makes the compiler check that both forms have one signature. */
#define DEFINE_TWIN(function, symbol, parameters, result)                                          \
    extern __typeof__(cu_##function) symbol; /* NOLINT(bugprone-macro-parentheses) */              \
    CUresult symbol parameters {                                                                   \
        return result;                                                                             \
    }
TWINS(DEFINE_TWIN)

#define PAIR(function, symbol, parameters, result)                                                 \
    {(any_function)cu_##function, (any_function)(symbol)},
static const struct {
    any_function plain;
    any_function twin;
} pairs[] = {TWINS(PAIR)};

any_function per_thread_twin(any_function plain) {
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++)
        if (pairs[i].plain == plain)
            return pairs[i].twin;
    return NULL;
}
