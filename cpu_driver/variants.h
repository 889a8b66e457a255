/* The exported symbols that are not in calls.h or per_thread.c.
 *
 * VARIANT(function, name, version, suffix, parameters) is as CALL there. It spells the parameters
 * out, as cudaTypedefs.h hides the old signatures and an older copy lacks the new ones. A variant
 * of a name in calls.h is counted, failed and paused as that call. The rest are never counted. */
#ifndef TENURE_CPU_DRIVER_VARIANTS_H
#define TENURE_CPU_DRIVER_VARIANTS_H

#include "calls.h"

/* clang-format off */
#define CPU_VARIANTS(VARIANT)                                                                      \
    VARIANT(driver_version, cuDriverGetVersion, 2020, "", (int *))                                 \
    VARIANT(export_table, cuGetExportTable, 3000, "", (const void **, const CUuuid *))             \
    VARIANT(find_v1, cuGetProcAddress, 11030, "", (const char *, void **, int, cuuint64_t))        \
    VARIANT(find, cuGetProcAddress, 12000, "_v2",                                                  \
            (const char *, void **, int, cuuint64_t, CUdriverProcAddressQueryResult *))            \
    VARIANT(primary_release_v1, cuDevicePrimaryCtxRelease, 7000, "", (CUdevice))                   \
    VARIANT(primary_reset_v1, cuDevicePrimaryCtxReset, 7000, "", (CUdevice))                       \
    VARIANT(context_create_v3, cuCtxCreate, 11040, "_v3",                                          \
            (CUcontext *, CUexecAffinityParam *, int, unsigned, CUdevice))                         \
    VARIANT(context_create_v4, cuCtxCreate, 12050, "_v4",                                          \
            (CUcontext *, CUctxCreateParams *, unsigned, CUdevice))                                \
    VARIANT(context_device_v2, cuCtxGetDevice, 13000, "_v2", (CUdevice *, CUcontext))              \
    VARIANT(context_synchronize_v2, cuCtxSynchronize, 13000, "_v2", (CUcontext))                   \
    VARIANT(stream_context_v2, cuStreamGetCtx, 12050, "_v2", (CUstream, CUcontext *, CUgreenCtx *))\
    VARIANT(stream_capture_info_v3, cuStreamGetCaptureInfo, 12030, "_v3",                          \
            (CUstream, CUstreamCaptureStatus *, cuuint64_t *, CUgraph *, const CUgraphNode **,     \
             const CUgraphEdgeData **, size_t *))                                                  \
    VARIANT(node_dependencies_v2, cuGraphNodeGetDependencies, 12030, "_v2",                        \
            (CUgraphNode, CUgraphNode *, CUgraphEdgeData *, size_t *))                             \
    VARIANT(managed_advise_v2, cuMemAdvise, 12020, "_v2",                                          \
            (CUdeviceptr, size_t, CUmem_advise, CUmemLocation))                                    \
    VARIANT(copy_batch, cuMemcpyBatchAsync, 13000, "_v2",                                          \
            (const CUdeviceptr *, const CUdeviceptr *, const size_t *, size_t, void *, void *,     \
             size_t, CUstream))                                                                    \
    VARIANT(copy_3d_batch, cuMemcpy3DBatchAsync, 13000, "_v2",                                     \
            (size_t, const void *, unsigned long long, CUstream))                                  \
    VARIANT(capture_to_graphics, cuStreamBeginCaptureToCig, 13020, "", (CUstream, void *))         \
    VARIANT(slab_import_v1, cuIpcOpenMemHandle, 4010, "", (CUdeviceptr *, CUipcMemHandle, unsigned))
/* clang-format on */

#define VARIANT_DECLARATION(function, name, version, suffix, parameters)                           \
    CUresult cu_##function parameters __asm__(#name suffix);
CPU_VARIANTS(VARIANT_DECLARATION)
#undef VARIANT_DECLARATION

#endif
